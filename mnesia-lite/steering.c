/* Moves the roster towards the plan, by the rules that replica.h states. */
#include "mnesia-lite/raft_parts.h"

struct course {
    struct raft *raft;
    const struct roster *roster;
    struct replica_wish wishes[REPLICA_MAX_SEATS];
    size_t wish_count;
    size_t disk_voters, ram_voters;
    size_t staying_disk_voters;
};

static const struct replica_wish *wish_for(const struct course *course, uint64_t node)
{
    for (size_t i = 0; i < course->wish_count; i++) {
        if (course->wishes[i].node == node)
            return &course->wishes[i];
    }
    return NULL;
}

static bool may_vote(const struct course *course, uint64_t node)
{
    const struct replica_wish *wish = wish_for(course, node);
    return wish && wish->votes;
}

/* False for a voter that the plan excludes, or that has come back without its log. */
static bool stays(const struct course *course, const struct seat *voter)
{
    const struct raft_peer *peer = raft_peer(course->raft, voter->node);
    return may_vote(course, voter->node) && !(peer && peer->life && peer->life != voter->life);
}

static bool can_commit(const struct raft *raft, const struct roster *roster)
{
    size_t in_touch = roster_votes(roster, raft->node, raft->ballot.life);
    for (size_t i = 0; i < raft->leading->peer_count; i++) {
        const struct raft_peer *peer = &raft->leading->peers[i];
        in_touch += roster_votes(roster, peer->node, peer->life) && leader_in_touch(raft, peer);
    }
    return in_touch >= roster_majority(roster);
}

/* A leader does not change its own seat. It hands over, and the next leader does. */
static bool change_seat(const struct course *course, struct seat seat)
{
    struct roster next = *course->roster;
    if (wish_for(course, seat.node))
        roster_put(&next, seat);
    else
        roster_remove(&next, seat.node);
    if (!can_commit(course->raft, &next))
        return false;
    if (seat.node == course->raft->node)
        return raft_hand_over(course->raft, 0);
    raft_append_roster(course->raft, &next);
    return true;
}

/* True if the voter's log will never be counted on again. */
static bool lost_for_good(const struct course *course, const struct seat *voter)
{
    const struct raft_peer *peer = raft_peer(course->raft, voter->node);
    if (!peer)
        return false;
    return (peer->life && peer->life != voter->life) ||
           (!wish_for(course, voter->node) && !leader_in_touch(course->raft, peer));
}

/* RAM voters go before a disk voter does, so that the disk voters stay a majority: otherwise the end of a RAM node's
 * process would destroy it. Only a disk voter that is lost anyway may go first, and leave the two kinds equal. */
static bool must_go(const struct course *course, const struct seat *voter)
{
    if (voter->ram)
        return !stays(course, voter) || course->ram_voters >= course->staying_disk_voters;
    size_t fewest_left = max_u64(course->ram_voters + !lost_for_good(course, voter), 1);
    return !stays(course, voter) && course->disk_voters > fewest_left;
}

static bool demote(const struct course *course, bool ram)
{
    /* Those that are leaving go before those that are not, and within each kind the leader goes last. */
    for (int pass = 0; pass < 4; pass++) {
        for (size_t i = course->roster->count; i-- > 0;) {
            const struct seat *seat = &course->roster->seats[i];
            bool own = seat->node == course->raft->node;
            if (!seat->life || seat->ram != ram || 2 * stays(course, seat) + own != pass || !must_go(course, seat))
                continue;
            if (change_seat(course, (struct seat){.node = seat->node}))
                return true;
        }
    }
    return false;
}

static bool promote(const struct course *course)
{
    const struct raft *raft = course->raft;
    for (size_t i = 0; i < course->roster->count; i++) {
        const struct seat *seat = &course->roster->seats[i];
        const struct raft_peer *peer = raft_peer(raft, seat->node);
        if (seat->life || !peer || !may_vote(course, seat->node) || !leader_in_touch(raft, peer) ||
            !lease_keeping_up(raft, peer) || peer->stored < raft->journal.roster_index ||
            (peer->ram && course->ram_voters + 1 >= course->staying_disk_voters))
            continue;
        if (change_seat(course, (struct seat){.node = peer->node, .life = peer->life, .ram = peer->ram}))
            return true;
    }
    return false;
}

/* Learners are in no majority, so they all come and go in one change. */
static bool change_learners(const struct course *course)
{
    struct roster next = *course->roster;
    bool changed = false;
    for (size_t i = 0; i < course->roster->count; i++) {
        const struct seat *seat = &course->roster->seats[i];
        if (!seat->life && !wish_for(course, seat->node)) {
            roster_remove(&next, seat->node);
            changed = true;
        }
    }
    for (size_t i = 0; i < course->wish_count && next.count < REPLICA_MAX_SEATS; i++) {
        if (!roster_find(&next, course->wishes[i].node)) {
            roster_put(&next, (struct seat){.node = course->wishes[i].node});
            changed = true;
        }
    }
    if (changed)
        raft_append_roster(course->raft, &next);
    return changed;
}

/* Waits for the term's first entry to commit: before that, a change by an earlier leader may still be undecided. */
void steering_step(struct raft *raft)
{
    const struct journal *journal = &raft->journal;
    if (raft->applied < max_u64(raft->leading->first_index, journal->roster_index) || raft->leading->heir)
        return;
    if (!roster_votes(&journal->roster, raft->node, raft->ballot.life)) {
        raft_hand_over(raft, 0);
        return;
    }
    struct course course = {.raft = raft, .roster = &journal->roster};
    course.wish_count = raft->hooks.plan(raft->hooks.owner, course.wishes);
    if (!course.wish_count)
        return;
    for (size_t i = 0; i < course.roster->count; i++) {
        const struct seat *seat = &course.roster->seats[i];
        course.ram_voters += seat->life && seat->ram;
        course.disk_voters += seat->life && !seat->ram;
        course.staying_disk_voters += seat->life && !seat->ram && stays(&course, seat);
    }
    if (!change_learners(&course) && !promote(&course) && !demote(&course, true))
        demote(&course, false);
}

#include "mnesia-lite/raft_parts.h"

enum { SCRATCH_KEEP_BYTES = 16 << 10, ERA_CHOICES = 256 };

struct link_note {
    uint64_t node;
    enum raft_link_state state;
};

/* SplitMix64. */
uint64_t raft_random(struct raft *raft)
{
    uint64_t mixed = raft->random += 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebU;
    return mixed ^ (mixed >> 31);
}

static void begin_life(struct raft *raft)
{
    raft->ballot.life = raft_random(raft) | 1;
}

void raft_init(struct raft *raft)
{
    begin_life(raft);
    raft->started_ms = raft->now_ms;
    election_hasten(raft, 0);
}

void raft_deinit(struct raft *raft)
{
    raft_step_down(raft, raft->ballot.term);
    journal_deinit(&raft->journal);
    ring_deinit(&raft->links);
    buf_deinit(&raft->outgoing);
    buf_deinit(&raft->entries);
}

bool raft_sole_voter(const struct raft *raft)
{
    const struct roster *roster = &raft->journal.roster;
    return roster_votes(roster, raft->node, raft->ballot.life) && roster_voters(roster) == 1 &&
           !raft_log_outdated(raft);
}

bool raft_log_outdated(const struct raft *raft)
{
    uint64_t last_term = journal_term(&raft->journal, journal_last(&raft->journal));
    return !last_term || last_term >> RAFT_ERA_SHIFT != raft->ballot.term >> RAFT_ERA_SHIFT;
}

void raft_recover(struct raft *raft, struct raft_ballot ballot, uint64_t commit)
{
    raft->ballot = raft->stored_ballot = ballot;
    raft->stored = journal_last(&raft->journal);
    /* Nobody can be elected without the only voter, so nothing can replace what it has stored. */
    raft->commit = raft_sole_voter(raft) ? raft->stored : max_u64(commit, raft->journal.base.index);
    election_hasten(raft, 0);
}

static struct seat own_seat(const struct raft *raft)
{
    return (struct seat){.node = raft->node, .life = raft->ballot.life};
}

void raft_found(struct raft *raft)
{
    raft_step_down(raft, 1);
    struct journal_point origin = {.index = 1, .term = raft->ballot.term};
    roster_put(&origin.roster, own_seat(raft));
    journal_restart(&raft->journal, &origin);
    raft->commit = origin.index;
    election_hasten(raft, 0);
}

void raft_append_roster(struct raft *raft, const struct roster *roster)
{
    struct buf data = {0};
    roster_encode(roster, &data);
    journal_append(&raft->journal, raft->ballot.term, JOURNAL_ROSTER, buf_slice(&data));
    buf_deinit(&data);
}

void raft_force(struct raft *raft)
{
    /* The step is random so that two nodes which are both forced will most likely not share an era. */
    uint64_t era = (raft->ballot.term >> RAFT_ERA_SHIFT) + 1 + raft_random(raft) % ERA_CHOICES;
    raft_step_down(raft, era << RAFT_ERA_SHIFT);
    struct roster roster = {0};
    roster_put(&roster, own_seat(raft));
    for (size_t i = 0; i < raft->journal.roster.count && roster.count < REPLICA_MAX_SEATS; i++) {
        uint64_t node = raft->journal.roster.seats[i].node;
        if (node != raft->node)
            roster_put(&roster, (struct seat){.node = node});
    }
    raft_append_roster(raft, &roster);
    election_hasten(raft, 0);
}

void raft_change_storage(struct raft *raft, bool ram)
{
    raft_step_down(raft, raft->ballot.term);
    begin_life(raft);
    raft->ram = ram;
    raft->stored = raft->storing = 0;
}

void raft_step_down(struct raft *raft, uint64_t term)
{
    if (raft->leading)
        leader_end(raft);
    if (term > raft->ballot.term) {
        raft->ballot.term = term;
        raft->ballot.vote = 0;
        raft->vote_reply_due = false;
    }
    raft->role = RAFT_FOLLOWER;
    raft->leader = 0;
    buf_deinit(&raft->following.image);
    raft->following = (struct raft_following){0};
}

static struct link_note *find_link(const struct raft *raft, uint64_t node)
{
    for (size_t i = 0; i < raft->links.count; i++) {
        struct link_note *note = RING_AT(&raft->links, struct link_note, i);
        if (note->node == node)
            return note;
    }
    return NULL;
}

enum raft_link_state raft_link_state(const struct raft *raft, uint64_t node)
{
    const struct link_note *note = find_link(raft, node);
    return note ? note->state : RAFT_LINK_DOWN;
}

void raft_link(struct raft *raft, uint64_t node, enum raft_link_state state)
{
    enum raft_link_state before = raft_link_state(raft, node);
    if (node == raft->node || (state == before && state != RAFT_LINK_GONE) ||
        (state == RAFT_LINK_DOWN && before == RAFT_LINK_GONE))
        return;
    struct link_note *note = find_link(raft, node);
    if (!note)
        note = RING_PUSH(&raft->links, struct link_note);
    *note = (struct link_note){node, state};
    if (raft->leading) {
        leader_on_link(raft, node);
    } else if (node == raft->leader) {
        raft_step_down(raft, raft->ballot.term);
        election_hasten(raft, node);
    } else if (state == RAFT_LINK_UP && !raft->leader && raft->role != RAFT_CANDIDATE) {
        election_hasten(raft, 0);
    }
}

void raft_send(struct raft *raft, uint64_t node, struct raft_message message)
{
    if (raft_link_state(raft, node) != RAFT_LINK_UP)
        return;
    message.term = raft->ballot.term;
    message.life = raft->ballot.life;
    message.ram = raft->ram;
    raft->outgoing.size = 0;
    raft_message_encode(&message, &raft->outgoing);
    raft->hooks.send(raft->hooks.owner, node, buf_slice(&raft->outgoing));
}

static bool append_batch(struct raft *raft, struct slice batch)
{
    struct journal *journal = &raft->journal;
    if (raft->leading->heir || journal_bytes(journal, raft->commit, journal_last(journal)) > raft->tuning.backlog_bytes)
        return false;
    journal_append(journal, raft->ballot.term, JOURNAL_BATCH, batch);
    return true;
}

bool raft_propose(struct raft *raft, struct slice batch)
{
    if (raft->leading)
        return append_batch(raft, batch);
    if (raft->leader)
        raft_send(raft, raft->leader, (struct raft_message){.type = RAFT_PROPOSE, .data = batch});
    return raft->leader != 0;
}

/* A node outside the roster may have been left behind in any term, so its refusals and proposals depose nobody. */
static bool brings_later_term(const struct raft *raft, uint64_t node, const struct raft_message *message)
{
    if (message->term <= raft->ballot.term || message->type == RAFT_PROPOSE)
        return false;
    if (message->type == RAFT_PRE_VOTE)
        return !raft->leader && message->term >> RAFT_ERA_SHIFT == raft->ballot.term >> RAFT_ERA_SHIFT;
    return message->type != RAFT_ACK || roster_find(&raft->journal.roster, node);
}

static bool dispatch(struct raft *raft, uint64_t node, const struct raft_message *message)
{
    bool current = message->term == raft->ballot.term;
    switch (message->type) {
    case RAFT_PRE_VOTE:
    case RAFT_VOTE:
        election_on_request(raft, node, message);
        return true;
    case RAFT_PRE_VOTE_REPLY:
    case RAFT_VOTE_REPLY:
        if (current)
            election_on_reply(raft, node, message);
        return true;
    case RAFT_APPEND:
    case RAFT_SNAPSHOT:
        if (!current) {
            raft_send(raft, node, (struct raft_message){.type = RAFT_ACK});
            return true;
        }
        if (raft->leading)
            return false;
        return message->type == RAFT_APPEND ? follower_on_append(raft, node, message)
                                            : follower_on_snapshot(raft, node, message);
    case RAFT_ACK:
        return !current || !raft->leading || leader_on_ack(raft, node, message);
    case RAFT_TAKE_OVER:
        if (current && node == raft->leader && election_may_stand(raft))
            election_stand(raft);
        return true;
    default:
        if (raft->leading && raft_peer(raft, node))
            append_batch(raft, message->data);
        return true;
    }
}

bool raft_receive(struct raft *raft, uint64_t node, struct slice bytes)
{
    struct raft_message message;
    if (!raft_message_decode(bytes, &message))
        return false;
    if (raft_link_state(raft, node) != RAFT_LINK_UP)
        return true;
    if (brings_later_term(raft, node, &message)) {
        bool led = raft->leader != 0;
        raft_step_down(raft, message.term);
        if (led)
            election_hasten(raft, 0);
    }
    return dispatch(raft, node, &message);
}

void raft_storing(struct raft *raft)
{
    raft->storing = journal_last(&raft->journal);
}

void raft_stored(struct raft *raft, struct raft_ballot ballot)
{
    raft->stored_ballot = ballot;
    raft->stored = raft->storing;
    if (raft->leading)
        leader_count_commits(raft);
}

/* Entries stay while the disk or a peer that is in touch needs them, unless that takes too much memory. */
static void trim_journal(struct raft *raft)
{
    struct journal *journal = &raft->journal;
    uint64_t needed_after = raft->stored;
    for (size_t i = 0; raft->leading && i < raft->leading->peer_count; i++) {
        const struct raft_peer *peer = &raft->leading->peers[i];
        if (leader_in_touch(raft, peer))
            needed_after = min_u64(needed_after, peer->window_from);
    }
    while (journal->base.index < raft->applied) {
        bool needed = journal->base.index >= needed_after;
        uint64_t room = needed ? raft->tuning.backlog_bytes : raft->tuning.keep_bytes;
        if (journal_bytes(journal, journal->base.index, raft->applied) <= room)
            break;
        journal_trim(journal, journal->base.index + 1);
    }
}

static void release_if_large(struct buf *scratch)
{
    if (scratch->capacity > SCRATCH_KEEP_BYTES)
        buf_deinit(scratch);
}

void raft_flush(struct raft *raft)
{
    if (!raft->leading)
        election_flush(raft);
    if (raft->leading)
        leader_flush(raft);
    else
        follower_flush(raft);
    trim_journal(raft);
    release_if_large(&raft->outgoing);
    release_if_large(&raft->entries);
}

uint64_t raft_deadline_ms(const struct raft *raft)
{
    if (raft->leading)
        return leader_deadline_ms(raft);
    return raft->leader || election_may_stand(raft) ? raft->election_due_ms : UINT64_MAX;
}

/* Elections. A node first asks whether it would win, so one that is merely cut off never raises the term. */
#include "mnesia-lite/raft_parts.h"

static void wait_about(struct raft *raft, uint64_t delay_ms)
{
    raft->election_due_ms = raft->now_ms + delay_ms + raft_random(raft) % (delay_ms / 2 + 1);
}

/* A real vote takes two disks, so it is given longer than a pre-vote. */
static void wait_for_votes(struct raft *raft)
{
    raft->patience_ms = max_u64(raft->patience_ms, raft->tuning.heartbeat_ms);
    wait_about(raft, raft->patience_ms);
}

void election_postpone(struct raft *raft)
{
    raft->patience_ms = raft->tuning.stagger_ms;
    wait_about(raft, raft->tuning.election_ms);
}

void election_hasten(struct raft *raft, uint64_t lost)
{
    const struct roster *roster = &raft->journal.roster;
    uint64_t turn = lost || raft_sole_voter(raft) ? 0 : 1;
    for (size_t i = 0; i < roster->count && roster->seats[i].node != raft->node; i++)
        turn += roster->seats[i].life && roster->seats[i].node != lost;
    raft->patience_ms = raft->tuning.stagger_ms;
    raft->election_due_ms = raft->now_ms + turn * raft->tuning.stagger_ms;
}

/* A node whose demotion is not yet committed may be the only one that can win, because only it has that entry. */
bool election_may_stand(const struct raft *raft)
{
    const struct journal *journal = &raft->journal;
    if (raft_log_outdated(raft))
        return false;
    if (roster_votes(&journal->roster, raft->node, raft->ballot.life))
        return true;
    if (journal->roster_index <= raft->commit)
        return false;
    struct roster before;
    journal_roster_at(journal, journal->roster_index - 1, &before);
    return roster_votes(&before, raft->node, raft->ballot.life);
}

static void canvass(struct raft *raft, enum raft_role role)
{
    const struct journal *journal = &raft->journal;
    struct raft_message request = {.type = role == RAFT_CANDIDATE ? RAFT_VOTE : RAFT_PRE_VOTE,
                                   .index = journal_last(journal),
                                   .index_term = journal_term(journal, journal_last(journal))};
    raft->role = role;
    raft->supporters = 0;
    for (size_t i = 0; i < journal->roster.count; i++) {
        if (journal->roster.seats[i].life)
            raft_send(raft, journal->roster.seats[i].node, request);
    }
}

/* The requests leave while our own vote is being written. We do not take office before it is. */
void election_stand(struct raft *raft)
{
    raft_step_down(raft, raft->ballot.term + 1);
    raft->ballot.vote = raft->node;
    wait_for_votes(raft);
    canvass(raft, RAFT_CANDIDATE);
}

static bool has_majority(const struct raft *raft)
{
    const struct roster *roster = &raft->journal.roster;
    size_t votes = (size_t)__builtin_popcount(raft->supporters) + roster_votes(roster, raft->node, raft->ballot.life);
    return votes >= roster_majority(roster);
}

static void tally(struct raft *raft)
{
    if (raft->role == RAFT_PRE_CANDIDATE && has_majority(raft))
        election_stand(raft);
    if (raft->role == RAFT_CANDIDATE && has_majority(raft) && raft_ballot_stored(raft))
        leader_begin(raft);
}

/* Positive if the candidate's log is ahead of ours. */
static int compare_logs(const struct raft *raft, const struct raft_message *request)
{
    uint64_t last = journal_last(&raft->journal), last_term = journal_term(&raft->journal, last);
    if (request->index_term != last_term)
        return request->index_term > last_term ? 1 : -1;
    return (request->index > last) - (request->index < last);
}

static bool leader_alive(const struct raft *raft)
{
    return raft->leading || (raft->leader && raft->now_ms - raft->following.heard_ms < raft->tuning.election_ms);
}

static void on_pre_vote(struct raft *raft, uint64_t node, const struct raft_message *request, bool fit)
{
    if (node == raft->leader && request->term >= raft->ballot.term) {
        raft_step_down(raft, request->term);
        election_hasten(raft, 0);
    }
    bool granted = fit && !leader_alive(raft);
    if (granted && request->term > raft->ballot.term)
        raft_step_down(raft, request->term);
    raft_send(raft, node, (struct raft_message){.type = RAFT_PRE_VOTE_REPLY, .ok = granted});
    if (!granted)
        return;
    /* Of two that ask at once, one gives way, or they would split the vote. */
    if (raft->role == RAFT_PRE_CANDIDATE && (compare_logs(raft, request) > 0 || node < raft->node))
        raft->role = RAFT_FOLLOWER;
    raft->election_due_ms = max_u64(raft->election_due_ms, raft->now_ms + raft->tuning.stagger_ms);
}

/* Answers whether or not we believe that we vote: the candidate may know a later roster than ours. */
void election_on_request(struct raft *raft, uint64_t node, const struct raft_message *request)
{
    bool fit = request->term >= raft->ballot.term && !raft_log_outdated(raft) && compare_logs(raft, request) >= 0 &&
               request->term >> RAFT_ERA_SHIFT == raft->ballot.term >> RAFT_ERA_SHIFT;
    if (request->type == RAFT_PRE_VOTE) {
        on_pre_vote(raft, node, request, fit);
    } else if (fit && !raft->leader && (!raft->ballot.vote || raft->ballot.vote == node)) {
        raft->role = RAFT_FOLLOWER;
        raft->ballot.vote = node;
        raft->vote_reply_due = true;
        wait_for_votes(raft);
    } else {
        raft_send(raft, node, (struct raft_message){.type = RAFT_VOTE_REPLY});
    }
}

void election_on_reply(struct raft *raft, uint64_t node, const struct raft_message *reply)
{
    const struct roster *roster = &raft->journal.roster;
    enum raft_role asker = reply->type == RAFT_VOTE_REPLY ? RAFT_CANDIDATE : RAFT_PRE_CANDIDATE;
    if (!reply->ok || raft->role != asker || !roster_votes(roster, node, reply->life))
        return;
    raft->supporters |= 1U << (roster_find(roster, node) - roster->seats);
    tally(raft);
}

static void on_timeout(struct raft *raft)
{
    uint64_t patience_ms = raft->patience_ms;
    raft->patience_ms = min_u64(2 * patience_ms, raft->tuning.election_ms);
    wait_about(raft, patience_ms);
    /* Another term would only give a slow or full disk more to write. */
    if (raft->role == RAFT_CANDIDATE && !raft_ballot_stored(raft))
        return;
    raft_step_down(raft, raft->ballot.term);
    if (election_may_stand(raft))
        canvass(raft, RAFT_PRE_CANDIDATE);
}

void election_flush(struct raft *raft)
{
    if (raft->vote_reply_due && raft_ballot_stored(raft)) {
        raft->vote_reply_due = false;
        raft_send(raft, raft->ballot.vote, (struct raft_message){.type = RAFT_VOTE_REPLY, .ok = true});
    }
    tally(raft);
    if (!raft->leading && raft->now_ms >= raft->election_due_ms) {
        on_timeout(raft);
        tally(raft);
    }
}

/* Leases, which raft.h describes. No two clocks are compared: a follower counts from a reading of its own clock that
 * the leader has echoed, which is earlier than the moment from which the leader counts. */
#include "mnesia-lite/raft_parts.h"

/* The holder gives up this fraction of a lease, in case its clock runs slower than the leader's. */
enum { DRIFT_DIVISOR = 16 };

static bool leader_ready(const struct raft *raft)
{
    return raft->leading && raft->applied >= raft->leading->first_index;
}

bool raft_holds_lease(const struct raft *raft, uint64_t now_ms)
{
    return now_ms < raft->lease_until_ms ||
           (leader_ready(raft) && raft_sole_voter(raft) && raft->applied >= raft->journal.roster_index);
}

static uint64_t leader_lease_until_ms(const struct raft *raft)
{
    uint64_t acked_ms = leader_majority_value(raft, offsetof(struct raft_peer, acked_ms), raft->now_ms);
    uint64_t lease_ms = raft->tuning.lease_ms;
    return leader_ready(raft) && acked_ms ? acked_ms + lease_ms - lease_ms / DRIFT_DIVISOR : 0;
}

void lease_on_ack(struct raft *raft, struct raft_peer *peer)
{
    if (peer->applied < peer->owed)
        return;
    peer->kept_up_ms = peer->applied >= raft->commit ? raft->now_ms : peer->owed_ms;
    peer->owed = raft->commit;
    peer->owed_ms = raft->now_ms;
}

bool lease_keeping_up(const struct raft *raft, const struct raft_peer *peer)
{
    return peer->kept_up_ms && raft->now_ms - peer->kept_up_ms < raft->tuning.lease_ms / 2;
}

void lease_lead(struct raft *raft)
{
    raft->lease_until_ms = max_u64(raft->lease_until_ms, leader_lease_until_ms(raft));
    if (!leader_ready(raft))
        return;
    uint64_t settled = raft->applied;
    for (size_t i = 0; i < raft->leading->peer_count; i++) {
        const struct raft_peer *peer = &raft->leading->peers[i];
        if (peer->lease_until_ms > raft->now_ms)
            settled = min_u64(settled, peer->applied);
    }
    raft->settled = max_u64(raft->settled, settled);
}

/* A peer that does not keep up gets none, or it would hold up every reply. */
void lease_grant(struct raft *raft, struct raft_peer *peer, struct raft_message *append)
{
    uint64_t until_ms = leader_lease_until_ms(raft);
    if (until_ms <= raft->now_ms || !peer->clock_ms || !lease_keeping_up(raft, peer) ||
        !roster_find(&raft->journal.roster, peer->node))
        return;
    append->echo_ms = peer->clock_ms;
    append->lease_ms = until_ms - raft->now_ms;
    peer->lease_until_ms = max_u64(peer->lease_until_ms, peer->heard_ms + append->lease_ms);
    append->lease_floor = max_u64(raft->settled, raft->leading->first_index);
}

void lease_take_offer(struct raft *raft)
{
    struct raft_following *following = &raft->following;
    if (raft->applied < following->offer_floor)
        return;
    raft->lease_until_ms = max_u64(raft->lease_until_ms, following->offer_until_ms);
    following->offer_until_ms = 0;
}

/* An offer that waits is not replaced, since under load the floor of the latest might always be out of reach. */
void lease_on_offer(struct raft *raft, const struct raft_message *append)
{
    struct raft_following *following = &raft->following;
    lease_take_offer(raft);
    if (!append->lease_ms || append->echo_ms < raft->started_ms || append->echo_ms > raft->now_ms ||
        following->offer_until_ms > raft->now_ms)
        return;
    following->offer_floor = append->lease_floor;
    following->offer_until_ms = append->echo_ms + append->lease_ms - append->lease_ms / DRIFT_DIVISOR;
    lease_take_offer(raft);
}

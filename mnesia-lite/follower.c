/* Taking entries and snapshots from the leader. */
#include "mnesia-lite/raft_parts.h"

static void hear_leader(struct raft *raft, uint64_t node, const struct raft_message *message)
{
    if (raft->leader != node) {
        raft_step_down(raft, message->term);
        raft->leader = node;
    }
    struct raft_following *following = &raft->following;
    following->heard_ms = raft->now_ms;
    following->clock_ms = message->sent_ms;
    following->round = message->round;
    election_postpone(raft);
}

/* Only entries that the leader's messages have covered are acknowledged. Whatever follows them may be another's. */
static uint64_t stored_and_matched(const struct raft *raft)
{
    return min_u64(raft->stored, raft->following.matched);
}

static void acknowledge(struct raft *raft, bool ok, uint64_t index)
{
    struct raft_following *following = &raft->following;
    following->ack_due = false;
    following->told_stored = stored_and_matched(raft);
    following->told_applied = raft->applied;
    raft_send(raft, raft->leader,
              (struct raft_message){.type = RAFT_ACK,
                                    .ok = ok,
                                    .index = index,
                                    .stored = following->told_stored,
                                    .applied = min_u64(raft->applied, following->matched),
                                    .offset = following->image.size,
                                    .round = following->round,
                                    .sent_ms = raft->now_ms,
                                    .echo_ms = following->clock_ms});
}

/* Names the last entry that is worth trying. Zero is before every journal's base, so it asks for a snapshot. */
static void refuse(struct raft *raft, uint64_t refused_index)
{
    uint64_t last = journal_last(&raft->journal);
    uint64_t hint = refused_index > last ? last : raft->commit;
    acknowledge(raft, false, raft_log_outdated(raft) ? 0 : hint);
}

static bool holds(const struct raft *raft, uint64_t index, uint64_t term)
{
    return !raft_log_outdated(raft) &&
           (index < raft->journal.base.index || journal_term(&raft->journal, index) == term);
}

static void forget_stored_after(struct raft *raft, uint64_t index)
{
    raft->stored = min_u64(raft->stored, index);
    raft->storing = min_u64(raft->storing, index);
}

bool follower_on_append(struct raft *raft, uint64_t node, const struct raft_message *append)
{
    struct raft_following *following = &raft->following;
    hear_leader(raft, node, append);
    if (!holds(raft, append->index, append->index_term)) {
        refuse(raft, append->index);
        return true;
    }
    uint64_t index = append->index;
    for (struct cursor c = cursor_over(append->data); cursor_left(&c);) {
        struct raft_wire_entry entry = raft_entry_decode(&c);
        if (holds(raft, ++index, entry.term))
            continue;
        if (index <= max_u64(raft->commit, following->matched))
            return false;
        journal_truncate(&raft->journal, index - 1);
        forget_stored_after(raft, index - 1);
        journal_append(&raft->journal, entry.term, entry.kind, entry.data);
    }
    buf_deinit(&following->image);
    following->matched = max_u64(following->matched, index);
    following->ack_due = true;
    raft->commit = max_u64(raft->commit, min_u64(append->commit, following->matched));
    raft->settled = max_u64(raft->settled, append->settled);
    lease_on_offer(raft, append);
    return true;
}

static bool install(struct raft *raft, const struct raft_message *piece)
{
    struct raft_following *following = &raft->following;
    bool outdated = raft_log_outdated(raft);
    struct journal_point point = {.index = piece->index, .term = piece->index_term};
    bool accepted = (outdated || point.index > max_u64(raft->commit, following->matched)) &&
                    raft->hooks.accept(raft->hooks.owner, buf_slice(&following->image), &point);
    buf_deinit(&following->image);
    if (!accepted)
        return false;
    journal_restart(&raft->journal, &point);
    forget_stored_after(raft, 0);
    raft->commit = following->matched = point.index;
    if (outdated)
        raft->applied = raft->settled = 0;
    return true;
}

bool follower_on_snapshot(struct raft *raft, uint64_t node, const struct raft_message *piece)
{
    struct raft_following *following = &raft->following;
    hear_leader(raft, node, piece);
    if (holds(raft, piece->index, piece->index_term)) {
        following->matched = max_u64(following->matched, piece->index);
        following->ack_due = true;
        return true;
    }
    if (piece->offset == 0) {
        following->image.size = 0;
        following->image_index = piece->index;
    }
    if (piece->index != following->image_index || piece->offset != following->image.size) {
        refuse(raft, piece->index);
        return true;
    }
    buf_put(&following->image, piece->data);
    following->ack_due = true;
    return following->image.size < piece->total || install(raft, piece);
}

void follower_flush(struct raft *raft)
{
    const struct raft_following *following = &raft->following;
    if (!raft->leader)
        return;
    lease_take_offer(raft);
    if (following->ack_due || following->told_stored != stored_and_matched(raft) ||
        following->told_applied != raft->applied)
        acknowledge(raft, true, following->matched);
}

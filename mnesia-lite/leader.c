/* Replication. The leader sends ahead of the acknowledgements, up to a window, and goes back when it is refused. */
#include "mnesia-lite/raft_parts.h"

struct raft_peer *raft_peer(const struct raft *raft, uint64_t node)
{
    for (size_t i = 0; raft->leading && i < raft->leading->peer_count; i++) {
        if (raft->leading->peers[i].node == node)
            return &raft->leading->peers[i];
    }
    return NULL;
}

static void drop_image(struct raft_peer *peer)
{
    blob_unref(peer->image);
    peer->image = NULL;
}

static void send_from(struct raft_peer *peer, uint64_t after)
{
    drop_image(peer);
    peer->next = after + 1;
    peer->window_from = after;
    peer->round++;
    peer->due = true;
}

static void add_peers(struct raft *raft, uint64_t lease_until_ms)
{
    const struct roster *roster = &raft->journal.roster;
    struct raft_leading *leading = raft->leading;
    for (size_t i = 0; i < roster->count; i++) {
        uint64_t node = roster->seats[i].node;
        if (node == raft->node || raft_peer(raft, node))
            continue;
        struct raft_peer *peer = &leading->peers[leading->peer_count++];
        *peer = (struct raft_peer){.node = node, .owed = raft->commit, .owed_ms = raft->now_ms};
        /* Even if it is gone: it may have come back since, out of our reach. Its next refusal ends the lease. */
        peer->lease_until_ms = lease_until_ms;
        send_from(peer, journal_last(&raft->journal));
    }
}

void leader_begin(struct raft *raft)
{
    raft->role = RAFT_LEADER;
    raft->leader = raft->node;
    raft->leading = xcalloc(1, sizeof *raft->leading);
    raft->leading->since_ms = raft->now_ms;
    /* Any of them may still hold a lease from an earlier leader. */
    add_peers(raft, raft->now_ms + raft->tuning.lease_ms);
    journal_append(&raft->journal, raft->ballot.term, JOURNAL_EMPTY, SLICE(""));
    raft->leading->first_index = journal_last(&raft->journal);
}

void leader_end(struct raft *raft)
{
    for (size_t i = 0; i < raft->leading->peer_count; i++)
        drop_image(&raft->leading->peers[i]);
    free(raft->leading);
    raft->leading = NULL;
}

void leader_on_link(struct raft *raft, uint64_t node)
{
    struct raft_peer *peer = raft_peer(raft, node);
    if (!peer)
        return;
    send_from(peer, journal_last(&raft->journal));
    peer->clock_ms = peer->kept_up_ms = 0;
    if (raft_link_state(raft, node) == RAFT_LINK_GONE)
        peer->lease_until_ms = 0;
}

bool leader_in_touch(const struct raft *raft, const struct raft_peer *peer)
{
    return peer->life && raft_link_state(raft, peer->node) == RAFT_LINK_UP &&
           raft->now_ms - peer->heard_ms < raft->tuning.election_ms;
}

uint64_t leader_majority_value(const struct raft *raft, size_t field_offset, uint64_t own)
{
    const struct roster *roster = &raft->journal.roster;
    uint64_t descending[REPLICA_MAX_SEATS] = {0};
    for (size_t i = 0; i < roster->count; i++) {
        const struct seat *seat = &roster->seats[i];
        const struct raft_peer *peer = raft_peer(raft, seat->node);
        uint64_t value = seat->node == raft->node && seat->life == raft->ballot.life ? own : 0;
        if (peer && seat->life && seat->life == peer->life)
            memcpy(&value, (const char *)peer + field_offset, sizeof value);
        size_t at = i;
        for (; at > 0 && descending[at - 1] < value; at--)
            descending[at] = descending[at - 1];
        descending[at] = value;
    }
    return descending[roster_majority(roster) - 1];
}

/* Entries of earlier terms are committed only under one of this term. */
void leader_count_commits(struct raft *raft)
{
    uint64_t index = leader_majority_value(raft, offsetof(struct raft_peer, stored), raft->stored);
    if (index >= raft->leading->first_index)
        raft->commit = max_u64(raft->commit, index);
}

static void on_refusal(struct raft *raft, struct raft_peer *peer, uint64_t hint)
{
    const struct journal *journal = &raft->journal;
    peer->matched = 0;
    send_from(peer, min_u64(hint, journal_last(journal)));
    if (hint >= journal->base.index)
        return;
    /* A snapshot of an earlier era would leave the peer as outdated as it is. Its refusals go on until we have one. */
    uint64_t applied_term = journal_term(journal, raft->applied);
    if (applied_term >> RAFT_ERA_SHIFT != raft->ballot.term >> RAFT_ERA_SHIFT || !applied_term) {
        send_from(peer, journal_last(journal));
        peer->due = false;
        return;
    }
    send_from(peer, raft->applied);
    peer->image = raft->hooks.snapshot(raft->hooks.owner);
    peer->image_index = raft->applied;
    peer->image_term = applied_term;
    peer->image_sent = peer->image_acked = 0;
}

bool leader_on_ack(struct raft *raft, uint64_t node, const struct raft_message *ack)
{
    struct raft_peer *peer = raft_peer(raft, node);
    /* Round zero answers a message of an earlier term. */
    if (!peer || !ack->round)
        return true;
    uint64_t last = journal_last(&raft->journal);
    if ((ack->ok && ack->index > last) || ack->stored > last || ack->applied > last || ack->echo_ms > raft->now_ms)
        return false;
    if (ack->life != peer->life) {
        peer->life = ack->life;
        peer->ram = ack->ram;
        peer->matched = peer->stored = peer->acked_ms = peer->kept_up_ms = 0;
    }
    peer->due = peer->due || !peer->clock_ms; /* It can have its first lease now. */
    peer->heard_ms = raft->now_ms;
    peer->clock_ms = ack->sent_ms;
    peer->acked_ms = max_u64(peer->acked_ms, ack->echo_ms);
    peer->stored = max_u64(peer->stored, ack->stored);
    peer->applied = ack->applied;
    if (ack->ok) {
        peer->matched = max_u64(peer->matched, ack->index);
        peer->window_from = max_u64(peer->window_from, ack->index);
        peer->next = max_u64(peer->next, ack->index + 1);
        if (peer->image && ack->index >= peer->image_index)
            drop_image(peer);
        else if (peer->image && ack->round == peer->round)
            peer->image_acked = min_u64(ack->offset, peer->image_sent);
    } else if (ack->round == peer->round) {
        on_refusal(raft, peer, ack->index);
    }
    lease_on_ack(raft, peer);
    leader_count_commits(raft);
    return true;
}

static void send_to(struct raft *raft, struct raft_peer *peer, struct raft_message message)
{
    message.round = peer->round;
    message.sent_ms = peer->sent_ms = raft->now_ms;
    peer->due = false;
    raft_send(raft, peer->node, message);
}

/* With a full window, an empty piece is the heartbeat. */
static void send_image(struct raft *raft, struct raft_peer *peer)
{
    const struct raft_tuning *tuning = &raft->tuning;
    while (peer->image) {
        bool room = peer->image_sent - peer->image_acked < tuning->window_bytes;
        if (!room && !peer->due)
            return;
        size_t size = room ? min_u64(tuning->message_bytes, peer->image->size - peer->image_sent) : 0;
        send_to(raft, peer,
                (struct raft_message){.type = RAFT_SNAPSHOT,
                                      .index = peer->image_index,
                                      .index_term = peer->image_term,
                                      .offset = peer->image_sent,
                                      .total = peer->image->size,
                                      .data = slice_of(peer->image->data + peer->image_sent, size)});
        peer->image_sent += size;
        if (peer->image_sent == peer->image->size)
            drop_image(peer);
    }
}

static bool may_send_entry(const struct raft *raft, const struct raft_peer *peer)
{
    const struct journal *journal = &raft->journal;
    return peer->next <= journal_last(journal) && peer->window_from >= journal->base.index &&
           journal_bytes(journal, peer->window_from, peer->next - 1) < raft->tuning.window_bytes;
}

static void send_append(struct raft *raft, struct raft_peer *peer)
{
    const struct journal *journal = &raft->journal;
    struct raft_message append = {.type = RAFT_APPEND,
                                  .index = peer->next - 1,
                                  .index_term = journal_term(journal, peer->next - 1),
                                  .commit = raft->commit,
                                  .settled = raft->settled};
    raft->entries.size = 0;
    while (may_send_entry(raft, peer) && raft->entries.size < raft->tuning.message_bytes)
        raft_entry_encode(journal_at(journal, peer->next++), &raft->entries);
    append.data = buf_slice(&raft->entries);
    lease_grant(raft, peer, &append);
    peer->told_commit = raft->commit;
    peer->told_settled = raft->settled;
    send_to(raft, peer, append);
}

static void replicate(struct raft *raft, struct raft_peer *peer)
{
    if (raft_link_state(raft, peer->node) != RAFT_LINK_UP)
        return;
    if (raft->now_ms - peer->sent_ms >= raft->tuning.heartbeat_ms)
        peer->due = true;
    send_image(raft, peer);
    if (peer->image)
        return;
    peer->next = max_u64(peer->next, raft->journal.base.index + 1);
    bool news = peer->told_commit != raft->commit || peer->told_settled != raft->settled;
    if (peer->due || (news && leader_in_touch(raft, peer)))
        send_append(raft, peer);
    while (may_send_entry(raft, peer))
        send_append(raft, peer);
}

/* A removed node is served until its removal is committed, so that it usually hears of it. */
static void drop_removed_peers(struct raft *raft)
{
    struct raft_leading *leading = raft->leading;
    if (raft->journal.roster_index > raft->commit)
        return;
    for (size_t i = leading->peer_count; i-- > 0;) {
        if (!roster_find(&raft->journal.roster, leading->peers[i].node)) {
            drop_image(&leading->peers[i]);
            leading->peers[i] = leading->peers[--leading->peer_count];
        }
    }
}

bool raft_hand_over(struct raft *raft, uint64_t node)
{
    struct raft_leading *leading = raft->leading;
    if (!leading)
        return false;
    const struct raft_peer *heir = NULL;
    for (size_t i = 0; i < leading->peer_count; i++) {
        const struct raft_peer *peer = &leading->peers[i];
        if ((node && peer->node != node) || !roster_votes(&raft->journal.roster, peer->node, peer->life) ||
            !leader_in_touch(raft, peer))
            continue;
        if (!heir || peer->stored > heir->stored || (peer->stored == heir->stored && heir->ram))
            heir = peer;
    }
    if (heir && !leading->heir) {
        leading->heir = heir->node;
        leading->heir_until_ms = raft->now_ms + raft->tuning.election_ms;
        leading->heir_told = false;
    }
    return heir != NULL;
}

/* No proposal is taken meanwhile, so the heir does catch up. */
static void pursue_hand_over(struct raft *raft)
{
    struct raft_leading *leading = raft->leading;
    const struct raft_peer *heir = raft_peer(raft, leading->heir);
    if (!heir || !leader_in_touch(raft, heir) || raft->now_ms >= leading->heir_until_ms) {
        leading->heir = 0;
    } else if (!leading->heir_told && heir->matched == journal_last(&raft->journal)) {
        leading->heir_told = true;
        raft_send(raft, heir->node, (struct raft_message){.type = RAFT_TAKE_OVER});
    }
}

static uint64_t resignation_ms(const struct raft *raft)
{
    uint64_t heard_ms = leader_majority_value(raft, offsetof(struct raft_peer, heard_ms), raft->now_ms);
    return max_u64(heard_ms, raft->leading->since_ms) + raft->tuning.election_ms * 3 / 2;
}

void leader_flush(struct raft *raft)
{
    if (raft->now_ms >= resignation_ms(raft)) {
        raft_step_down(raft, raft->ballot.term);
        election_hasten(raft, 0);
        return;
    }
    lease_lead(raft);
    for (size_t i = 0; i < raft->leading->peer_count; i++)
        replicate(raft, &raft->leading->peers[i]);
    drop_removed_peers(raft);
    uint64_t last = journal_last(&raft->journal);
    steering_step(raft);
    if (journal_last(&raft->journal) != last) {
        add_peers(raft, 0);
        for (size_t i = 0; i < raft->leading->peer_count; i++)
            replicate(raft, &raft->leading->peers[i]);
    }
    pursue_hand_over(raft);
}

uint64_t leader_deadline_ms(const struct raft *raft)
{
    const struct raft_leading *leading = raft->leading;
    uint64_t due_ms = raft_sole_voter(raft) ? UINT64_MAX : resignation_ms(raft);
    for (size_t i = 0; i < leading->peer_count; i++) {
        const struct raft_peer *peer = &leading->peers[i];
        if (raft_link_state(raft, peer->node) == RAFT_LINK_UP)
            due_ms = min_u64(due_ms, peer->sent_ms + raft->tuning.heartbeat_ms);
        if (peer->lease_until_ms > raft->now_ms)
            due_ms = min_u64(due_ms, peer->lease_until_ms);
    }
    return due_ms;
}

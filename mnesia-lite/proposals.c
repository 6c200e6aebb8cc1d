#include "mnesia-lite/proposals.h"

#include "mnesia-lite/txn.h"

struct batch {
    struct list link;
    uint64_t number, deadline_ms;
    size_t txn_count;
    bool sealed;
    struct buf bytes;
    struct list calls;
};

struct mnesia_pending {
    struct list link;
    struct mnesia_call *call;
    size_t position;
    uint64_t index, deadline_ms;
    enum mnesia_wait wait;
    enum mnesia_result result;
};

static struct batch *batch_of(const struct proposals *proposals, struct list *link)
{
    return link == &proposals->batches ? NULL : CONTAINER_OF(link, struct batch, link);
}

static struct batch *oldest_batch(const struct proposals *proposals)
{
    return batch_of(proposals, proposals->batches.next);
}

static struct mnesia_pending *first_call(const struct list *calls)
{
    return list_empty(calls) ? NULL : CONTAINER_OF(calls->next, struct mnesia_pending, link);
}

void proposals_init(struct proposals *proposals, struct raft *raft, uint64_t incarnation, uint64_t timeout_ms)
{
    *proposals = (struct proposals){.raft = raft, .incarnation = incarnation, .timeout_ms = timeout_ms};
    list_init(&proposals->batches);
    list_init(&proposals->settling);
    list_init(&proposals->finished);
    proposals->unsent = &proposals->batches;
}

void mnesia_abandon(struct mnesia_call *call)
{
    if (!call->pending)
        return;
    list_remove(&call->pending->link);
    free(call->pending);
    call->pending = NULL;
}

static struct mnesia_call *take_finished(struct proposals *proposals, enum mnesia_result *result)
{
    struct list *link = list_pop(&proposals->finished);
    if (!link)
        return NULL;
    struct mnesia_pending *pending = CONTAINER_OF(link, struct mnesia_pending, link);
    struct mnesia_call *call = pending->call;
    *result = pending->result;
    mnesia_abandon(call);
    return call;
}

void proposals_deinit(struct proposals *proposals)
{
    proposals_give_up(proposals);
    for (enum mnesia_result ignored; take_finished(proposals, &ignored);)
        continue;
}

static void move_call(struct mnesia_pending *pending, struct list *calls, enum mnesia_result result)
{
    pending->result = result;
    list_remove(&pending->link);
    list_push(calls, &pending->link);
}

/* The head is written again for each sending, because what is oldest changes. */
static void write_head(const struct proposals *proposals, struct batch *batch)
{
    struct batch_head head = {{proposals->raft->node, proposals->incarnation, batch->number},
                              oldest_batch(proposals)->number};
    size_t size = batch->bytes.size;
    batch->bytes.size = 0;
    batch_head_encode(&head, &batch->bytes);
    batch->bytes.size = max_u64(size, batch->bytes.size);
}

static struct batch *open_batch(struct proposals *proposals)
{
    const struct raft *raft = proposals->raft;
    if (list_empty(&proposals->batches)) {
        proposals->progress_ms = raft->now_ms;
    } else {
        struct batch *newest = CONTAINER_OF(proposals->batches.previous, struct batch, link);
        if (!newest->sealed && newest->bytes.size < raft->tuning.message_bytes)
            return newest;
    }
    struct batch *batch = xcalloc(1, sizeof *batch);
    batch->number = ++proposals->last_number;
    batch->deadline_ms = raft->now_ms + proposals->timeout_ms;
    list_init(&batch->calls);
    list_push(&proposals->batches, &batch->link);
    if (proposals->unsent == &proposals->batches)
        proposals->unsent = &batch->link;
    write_head(proposals, batch);
    return batch;
}

void proposals_add(struct proposals *proposals, struct mnesia_txn *txn, enum mnesia_wait wait, struct mnesia_call *call)
{
    struct batch *batch = txn->too_large ? NULL : open_batch(proposals);
    if (call) {
        ASSERT(!call->pending);
        struct mnesia_pending *pending = call->pending = xmalloc(sizeof *pending);
        *pending = (struct mnesia_pending){.call = call, .wait = wait, .position = batch ? batch->txn_count : 0};
        if (batch)
            move_call(pending, &batch->calls, MNESIA_UNAVAILABLE);
        else
            move_call(pending, &proposals->finished, MNESIA_TOO_LARGE);
    }
    if (batch) {
        buf_longstr(&batch->bytes, buf_slice(&txn->steps));
        batch->txn_count++;
    }
    mnesia_txn_free(txn);
}

static void drop_oldest(struct proposals *proposals)
{
    if (proposals->unsent == proposals->batches.next)
        proposals->unsent = proposals->unsent->next;
    struct batch *batch = batch_of(proposals, list_pop(&proposals->batches));
    list_splice(&proposals->finished, &batch->calls);
    buf_deinit(&batch->bytes);
    free(batch);
}

/* A leader's own batches are in its log. Those sent to another may have been lost or dropped. */
static uint64_t resend_ms(const struct proposals *proposals)
{
    const struct raft *raft = proposals->raft;
    bool may_be_lost = raft->leader && !raft->leading && !list_empty(&proposals->batches);
    return may_be_lost ? proposals->progress_ms + raft->tuning.election_ms : UINT64_MAX;
}

void proposals_send(struct proposals *proposals)
{
    struct raft *raft = proposals->raft;
    while (oldest_batch(proposals) && raft->now_ms >= oldest_batch(proposals)->deadline_ms)
        drop_oldest(proposals);
    if (proposals->sent_to != raft->leader || proposals->sent_in_term != raft->ballot.term ||
        raft->now_ms >= resend_ms(proposals)) {
        proposals->unsent = proposals->batches.next;
        proposals->sent_to = raft->leader;
        proposals->sent_in_term = raft->ballot.term;
        proposals->progress_ms = raft->now_ms;
    }
    for (struct batch *batch; (batch = batch_of(proposals, proposals->unsent)); proposals->unsent = batch->link.next) {
        batch->sealed = true;
        write_head(proposals, batch);
        if (!raft_propose(raft, buf_slice(&batch->bytes)))
            break;
    }
}

void proposals_outcome(struct proposals *proposals, uint64_t number, size_t position, bool succeeded)
{
    struct batch *batch = oldest_batch(proposals);
    struct mnesia_pending *pending = batch && batch->number == number ? first_call(&batch->calls) : NULL;
    if (!pending || pending->position != position)
        return;
    pending->index = proposals->raft->applied;
    pending->deadline_ms = batch->deadline_ms;
    move_call(pending, pending->wait == MNESIA_WAIT_HERE ? &proposals->finished : &proposals->settling,
              succeeded ? MNESIA_OK : MNESIA_CONFLICT);
}

void proposals_applied(struct proposals *proposals, uint64_t number)
{
    while (oldest_batch(proposals) && oldest_batch(proposals)->number <= number) {
        drop_oldest(proposals);
        proposals->progress_ms = proposals->raft->now_ms;
    }
}

void proposals_give_up(struct proposals *proposals)
{
    proposals_applied(proposals, UINT64_MAX);
    for (struct mnesia_pending *pending; (pending = first_call(&proposals->settling));)
        move_call(pending, &proposals->finished, MNESIA_UNAVAILABLE);
}

void proposals_complete(struct proposals *proposals)
{
    const struct raft *raft = proposals->raft;
    for (struct mnesia_pending *pending; (pending = first_call(&proposals->settling));) {
        bool settled = pending->index <= raft->settled;
        if (!settled && raft->now_ms < pending->deadline_ms)
            break;
        move_call(pending, &proposals->finished, settled ? pending->result : MNESIA_UNAVAILABLE);
    }
    enum mnesia_result result;
    for (struct mnesia_call *call; (call = take_finished(proposals, &result));)
        call->done(call, result);
}

uint64_t proposals_deadline_ms(const struct proposals *proposals)
{
    const struct batch *batch = oldest_batch(proposals);
    const struct mnesia_pending *pending = first_call(&proposals->settling);
    uint64_t due_ms = batch ? min_u64(batch->deadline_ms, resend_ms(proposals)) : UINT64_MAX;
    return pending ? min_u64(due_ms, pending->deadline_ms) : due_ms;
}

#include "broker/session/transaction.h"

#include "broker/session/lifetime.h"
#include "broker/session/request.h"
#include "broker/session/settle.h"

#include <inttypes.h>

/* A commit hands this many copies to queues in a pass, and waits while as many have yet to be vouched for. */
enum { STEP_COPIES = 32768 };

struct staged {
    struct blob *message;
    unsigned flags;
    struct destinations to; /* Owns the array, and a reference to each queue. */
};

bool transaction_add_publish(struct channel *channel, const struct destinations *to, struct blob *message,
                             unsigned flags, struct error *error)
{
    uint64_t bytes = sizeof(struct staged) + to->count * sizeof(struct handle *) + sizeof *message + message->size;
    uint64_t limit = channel->sessions->options.max_transaction_bytes;
    if (channel->session->transaction_bytes + bytes > limit)
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "uncommitted messages exceed the limit of %" PRIu64 " bytes; commit more often", limit);
    channel->session->transaction_bytes += bytes;
    channel->transaction.bytes += bytes;
    struct handle **queues = to->count ? (struct handle **)xcalloc(to->count, sizeof(struct handle *)) : NULL;
    for (size_t i = 0; i < to->count; i++)
        queues[i] = handle_ref(to->queues[i]);
    *RING_PUSH(&channel->transaction.publishes, struct staged) =
        (struct staged){blob_ref(message), flags, {queues, to->count, to->in_doubt}};
    return true;
}

static struct staged take_publish(struct transaction *transaction)
{
    struct staged staged = *RING_AT(&transaction->publishes, struct staged, 0);
    ring_pop(&transaction->publishes);
    return staged;
}

static void release(struct staged staged)
{
    for (size_t i = 0; i < staged.to.count; i++)
        handle_unref(staged.to.queues[i]);
    free((void *)staged.to.queues);
    blob_unref(staged.message);
}

static void dispatch(struct channel *channel, uint64_t most_copies)
{
    for (uint64_t copies = 0; channel->transaction.publishes.count && copies < most_copies;) {
        struct staged staged = take_publish(&channel->transaction);
        struct message message;
        copies += staged.to.count + 1;
        if (message_decode(blob_slice(staged.message), &message))
            publish_dispatch(channel, &staged.to, staged.message, &message, staged.flags);
        release(staged);
    }
}

static void step(struct task *task)
{
    struct channel *channel = CONTAINER_OF(task, struct channel, transaction.step);
    dispatch(channel, STEP_COPIES);
    transaction_continue(channel);
    if (channel->closed && !channel->transaction.publishes.count) {
        transaction_deinit(channel);
        channel_reap_if_idle(channel);
    }
}

void transaction_continue(struct channel *channel)
{
    if (channel->transaction.publishes.count && channel->pending < STEP_COPIES)
        loop_yield(channel->sessions->options.loop, &channel->transaction.step, step);
}

void transaction_deinit(struct channel *channel)
{
    struct transaction *transaction = &channel->transaction;
    task_cancel(&transaction->step);
    if (transaction->committing)
        dispatch(channel, UINT64_MAX);
    while (transaction->publishes.count)
        release(take_publish(transaction));
    ring_deinit(&transaction->publishes);
    channel->session->transaction_bytes -= transaction->bytes;
    *transaction = (struct transaction){0};
}

void transaction_discard(struct channel *channel)
{
    struct transaction *transaction = &channel->transaction;
    unacked_restore(&channel->unacked, &transaction->settlements);
    ring_deinit(&transaction->settlements);
    if (!transaction->committing || !transaction->publishes.count)
        transaction_deinit(channel);
}

void transaction_conclude(struct channel *channel)
{
    bool refused = channel->transaction.refused;
    if (!refused)
        settle_staged(channel);
    transaction_discard(channel);
    struct error error;
    if (refused)
        error_set(&error, REPLY_PRECONDITION_FAILED, "partial tx completion");
    request_reply(channel, &(struct channel_reply){.error = refused ? &error : NULL});
}

/* False if it is not, and the request has failed. */
static bool transactional(struct channel *channel)
{
    if (channel->mode == MODE_TRANSACTION)
        return true;
    struct error error;
    error_set(&error, REPLY_PRECONDITION_FAILED, "channel is not transactional");
    request_reject(channel, &error);
    return false;
}

void channel_commit(struct channel *channel)
{
    if (!transactional(channel))
        return;
    channel->transaction.committing = true;
    receipts_report(channel);
    step(&channel->transaction.step);
}

void channel_rollback(struct channel *channel)
{
    if (!transactional(channel))
        return;
    transaction_discard(channel);
    request_succeed(channel);
}

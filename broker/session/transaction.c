#include "broker/session/transaction.h"

#include "broker/session/publish.h"
#include "broker/session/request.h"
#include "broker/session/settle.h"

#include <inttypes.h>

struct staged {
    struct blob *message;
    unsigned flags;
};

bool transaction_add_publish(struct channel *channel, struct blob *message, unsigned flags, struct error *error)
{
    uint64_t bytes = sizeof(struct staged) + sizeof *message + message->size;
    uint64_t limit = channel->sessions->options.max_transaction_bytes;
    if (channel->session->transaction_bytes + bytes > limit)
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "uncommitted messages exceed the limit of %" PRIu64 " bytes; commit more often", limit);
    channel->session->transaction_bytes += bytes;
    channel->transaction.bytes += bytes;
    *RING_PUSH(&channel->transaction.publishes, struct staged) = (struct staged){blob_ref(message), flags};
    return true;
}

static struct staged take_publish(struct transaction *transaction)
{
    struct staged staged = *RING_AT(&transaction->publishes, struct staged, 0);
    ring_pop(&transaction->publishes);
    return staged;
}

void transaction_discard(struct channel *channel)
{
    struct transaction *transaction = &channel->transaction;
    while (transaction->publishes.count)
        blob_unref(take_publish(transaction).message);
    unacked_restore(&channel->unacked, &transaction->settlements);
    ring_deinit(&transaction->publishes);
    ring_deinit(&transaction->settlements);
    channel->session->transaction_bytes -= transaction->bytes;
    *transaction = (struct transaction){0};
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
    while (channel->transaction.publishes.count) {
        struct staged staged = take_publish(&channel->transaction);
        struct message message;
        if (message_decode(blob_slice(staged.message), &message))
            publish_dispatch(
                channel,
                exchange_find(channel->sessions->options.router, channel->session->who.vhost, message.exchange),
                staged.message, &message, staged.flags);
        blob_unref(staged.message);
    }
}

void channel_rollback(struct channel *channel)
{
    if (!transactional(channel))
        return;
    transaction_discard(channel);
    request_succeed(channel);
}

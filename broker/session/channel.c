#include "broker/session/consume.h"
#include "broker/session/direct_reply.h"
#include "broker/session/lifetime.h"
#include "broker/session/receipts.h"
#include "broker/session/request.h"
#include "broker/session/settle.h"
#include "broker/session/transaction.h"

struct channel *channel_new(struct session *session, uint16_t number, const struct channel_ops *ops, void *owner)
{
    ASSERT(session->open);
    struct channel *channel = xmalloc(sizeof *channel);
    *channel = (struct channel){
        .session = session,
        .sessions = session->sessions,
        .ops = ops,
        .owner = owner,
        .number = number,
        .publisher.on_outcome = receipts_on_outcome,
        .target.router_generation = router_generation(session->sessions->options.router),
    };
    list_init(&channel->subscriptions);
    list_init(&channel->leaving);
    list_push(&session->channels, &channel->link);
    session->channel_count++;
    meter_init(&channel->meter, session->sessions->options.stats, METER_CHANNEL, session->who.vhost);
    meter_add_above(&session->meter, STAT_CHANNEL_OPENED, 1);
    return channel;
}

/* Consumers go first, so that what is requeued is not delivered back to them. */
static void release(struct channel *channel, bool await_deletions)
{
    consume_cancel_all(channel, await_deletions);
    transaction_discard(channel);
    settle_release(channel);
}

void channel_finish(struct channel *channel)
{
    release(channel, true);
    if (list_empty(&channel->leaving))
        request_succeed(channel);
}

void channel_close(struct channel *channel)
{
    if (channel->closed)
        return;
    channel->closed = true;
    request_abandon(channel);
    direct_reply_stop_probe(channel);
    release(channel, false);
    receipts_deinit(&channel->receipts);
    list_remove(&channel->link);
    list_push(&channel->session->closed_channels, &channel->link);
    channel->session->channel_count--;
    meter_add_above(&channel->session->meter, STAT_CHANNEL_CLOSED, 1);
    meter_deinit(&channel->meter);
    channel_reap_if_idle(channel);
}

void channel_note_oversized(struct channel *channel)
{
    meter_refuse(&channel->meter, STAT_REFUSED_TOO_LARGE, 1);
}

void channel_free(struct channel *channel)
{
    transaction_deinit(channel);
    task_cancel(&channel->reap);
    list_remove(&channel->link);
    slice_free(channel->last_queue);
    free(channel);
}

static void reap(struct task *task)
{
    struct channel *channel = CONTAINER_OF(task, struct channel, reap);
    struct session *session = channel->session;
    channel_free(channel);
    session_reap_if_idle(session);
}

void channel_reap_if_idle(struct channel *channel)
{
    if (channel->closed && !channel->pending && !channel->transaction.publishes.count)
        loop_defer(channel->sessions->options.loop, &channel->reap, reap);
}

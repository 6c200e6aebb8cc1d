#include "broker/session/publish.h"

#include "broker/session/direct_reply.h"
#include "broker/session/permits.h"
#include "broker/session/transaction.h"

/* A node without a lease may have missed a new exchange or binding, so it cannot vouch that there is no route. */
static bool must_refuse_unroutable(const struct channel *channel)
{
    return channel->mode != MODE_PLAIN && !mnesia_current(channel->sessions->db);
}

static void note_unroutable(struct channel *channel, const struct destinations *to, uint64_t token,
                            const struct blob *blob, unsigned flags)
{
    if (to->in_doubt) {
        meter_refuse(&channel->meter, STAT_REFUSED_NO_MAJORITY, 1);
        receipts_note(channel, token, blob, OUTCOME_REFUSED);
    } else if (!flags) {
        meter_add(&channel->meter, STAT_DROP, 1);
    }
}

void publish_dispatch(struct channel *channel, const struct destinations *to, struct blob *blob,
                      const struct message *message, unsigned flags)
{
    uint64_t token = receipts_open(channel, flags);
    meter_add(&channel->meter, STAT_PUBLISH, 1);
    buckets_add(stats_body_sizes(channel->sessions->options.stats), message->body.size);
    for (size_t i = 0; i < to->count; i++) {
        meter_add(handle_meter(to->queues[i]), STAT_PUBLISH, 1);
        receipts_note(channel, token, blob,
                      handle_publish(to->queues[i], blob, flags & PUBLISH_IMMEDIATE, &channel->publisher, token));
    }
    struct slice address;
    if (UNLIKELY(direct_reply_addressed(message, &address)))
        receipts_note(channel, token, blob, direct_reply_send(channel->session, address, blob, message));
    else if (UNLIKELY(!to->count))
        note_unroutable(channel, to, token, blob, flags);
    receipts_close(channel, token, blob);
}

static struct destinations route(const struct channel *channel, const struct message *message)
{
    struct handle *const *queues = NULL;
    size_t count = 0;
    if (LIKELY(channel->target.exchange)) {
        count = router_route(channel->sessions->options.router, channel->target.exchange, message, &queues);
        meter_add(channel->target.meter, STAT_PUBLISH, 1);
        meter_add(channel->target.meter, STAT_ROUTED, (int64_t)count);
    }
    return (struct destinations){queues, count, !count && must_refuse_unroutable(channel)};
}

/* Leaves the target without an exchange if the publish is to be nacked. */
static bool aim(struct channel *channel, struct slice name, struct error *error)
{
    struct session *session = channel->session;
    struct publish_target *target = &channel->target;
    *target = (struct publish_target){.router_generation = target->router_generation};
    if (!permit(session, PERMISSION_WRITE, RESOURCE_EXCHANGE, name, error))
        return false;
    const struct exchange *exchange = exchange_find(channel->sessions->options.router, session->who.vhost, name);
    if (!exchange)
        return must_refuse_unroutable(channel) ||
               error_set(error, REPLY_NOT_FOUND, "no exchange '%.*s' in vhost '%.*s'", SLICE_ARGS(name),
                         SLICE_ARGS(session->who.vhost));
    if (exchange_spec(exchange)->internal)
        return error_set(error, REPLY_ACCESS_REFUSED, "cannot publish to internal exchange '%.*s' in vhost '%.*s'",
                         SLICE_ARGS(name), SLICE_ARGS(session->who.vhost));
    target->exchange = exchange;
    target->meter = stats_exchange(channel->sessions->options.stats, exchange_identity(exchange), session->who.vhost);
    target->name = exchange_spec(exchange)->name;
    target->router_seen = *target->router_generation;
    target->access_seen = access_generation(channel->sessions->options.access);
    target->topics_limited = permit_limits_topics(session, exchange);
    return true;
}

static bool permit_copies(struct channel *channel, struct slice keys, struct error *error)
{
    struct cursor c = cursor_over(keys);
    struct slice key;
    while (router_next_key(&c, &key))
        if (!permit_topic(channel->session, PERMISSION_WRITE, channel->target.exchange, key, error))
            return false;
    return true;
}

static bool may_publish(struct channel *channel, const struct message *message, struct error *error)
{
    const struct publish_target *target = &channel->target;
    bool aimed = target->access_seen == access_generation(channel->sessions->options.access) &&
                 target->router_seen == *target->router_generation && slice_equal(target->name, message->exchange);
    if (!aimed && !aim(channel, message->exchange, error))
        return false;
    return !target->topics_limited ||
           (permit_topic(channel->session, PERMISSION_WRITE, target->exchange, message->routing_key, error) &&
            permit_copies(channel, router_copy_keys(message), error) &&
            permit_copies(channel, message->blind_keys, error));
}

bool channel_publish(struct channel *channel, struct blob *message, bool mandatory, bool immediate, struct error *error)
{
    unsigned flags = (mandatory ? PUBLISH_MANDATORY : 0U) | (immediate ? PUBLISH_IMMEDIATE : 0U);
    struct message decoded;
    bool ok = message_decode(blob_slice(message), &decoded);
    ASSERT(ok);
    ok = may_publish(channel, &decoded, error);
    if (ok) {
        struct destinations to = route(channel, &decoded);
        if (channel->mode == MODE_TRANSACTION)
            ok = transaction_add_publish(channel, &to, message, flags, error);
        else
            publish_dispatch(channel, &to, message, &decoded, flags);
    } else {
        meter_refuse(&channel->meter, error->code == REPLY_NOT_FOUND ? STAT_REFUSED_NO_EXCHANGE : STAT_REFUSED_ACCESS,
                     1);
    }
    blob_unref(message);
    return ok;
}

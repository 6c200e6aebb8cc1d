#include "broker/session/consume.h"

#include "broker/amqp/rewrite.h"
#include "broker/filter/filter.h"
#include "broker/queue/definition.h"
#include "broker/queue/stream_arguments.h"
#include "broker/session/direct_reply.h"
#include "broker/session/request.h"
#include "broker/session/settle.h"

/* A congested session pauses each consumer at its next delivery, so that a brief congestion costs nothing for idle
 * consumers. Once this much more has gone out, it pauses all of them. Direct replies cannot wait, and are dropped. */
enum { STALL_ALL_BYTES = 256 << 10, DROP_REPLIES_BYTES = 64 << 20, FRAMING_BYTES = 64 };

enum { RETUNE_MS = 300 };

/* Each get brings a message, however congested the session is by then. */
enum { CONCURRENT_GETS = 8 };

static bool may_get(const struct session *session)
{
    return !session->congested && session->gets < CONCURRENT_GETS;
}

static void admit_gets(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, admit_gets);
    for (struct list *link; may_get(session) && (link = list_pop(&session->getters));) {
        struct channel *channel = CONTAINER_OF(link, struct channel, get_wait);
        channel->request->step(channel);
    }
}

static void admit_gets_soon(struct session *session)
{
    if (!list_empty(&session->getters))
        loop_defer(session->sessions->options.loop, &session->admit_gets, admit_gets);
}

static void end_get(struct channel *channel)
{
    channel->session->gets -= channel->getting;
    channel->getting = false;
    list_remove(&channel->get_wait);
    admit_gets_soon(channel->session);
}

static void update_pause(struct subscription *subscription)
{
    const struct channel *channel = subscription->channel;
    bool paused = channel->flow_stopped || list_linked(&subscription->stall) ||
                  (channel->prefetch_reached && !subscription->no_ack);
    if (subscription->consumer && paused != subscription->paused)
        consumer_pause(subscription->consumer, paused);
    subscription->paused = paused;
}

static void update_pauses(struct channel *channel)
{
    list_each(link, &channel->subscriptions)
        update_pause(CONTAINER_OF(link, struct subscription, link));
}

static void stall(struct subscription *subscription)
{
    if (!list_linked(&subscription->stall))
        list_push(&subscription->channel->session->stalled, &subscription->stall);
    update_pause(subscription);
}

static void stall_all(struct session *session)
{
    list_each(channel, &session->channels)
        list_each(link, &CONTAINER_OF(channel, struct channel, link)->subscriptions)
            stall(CONTAINER_OF(link, struct subscription, link));
}

void session_set_congested(struct session *session, bool congested)
{
    if (session->congested == congested)
        return;
    session->congested = congested;
    session->overshoot_bytes = 0;
    admit_gets_soon(session);
    for (struct list *link; !congested && (link = list_pop(&session->stalled));)
        update_pause(CONTAINER_OF(link, struct subscription, stall));
}

static void overshoot(struct subscription *subscription, const struct message *message)
{
    struct session *session = subscription->channel->session;
    bool within = session->overshoot_bytes <= STALL_ALL_BYTES;
    session->overshoot_bytes += FRAMING_BYTES + message->properties.size + message->body.size;
    stall(subscription);
    if (within && session->overshoot_bytes > STALL_ALL_BYTES)
        stall_all(session);
}

void consume_apply_prefetch(struct channel *channel)
{
    bool reached = channel->global_prefetch && channel->prefetched >= channel->global_prefetch;
    if (LIKELY(reached == channel->prefetch_reached))
        return;
    channel->prefetch_reached = reached;
    update_pauses(channel);
}

/* Holds each consumer to the lower of its own limit and `cap`. Zero is no limit. */
static void cap_consumers(struct channel *channel, uint32_t cap)
{
    list_each(link, &channel->subscriptions) {
        const struct subscription *subscription = CONTAINER_OF(link, struct subscription, link);
        uint32_t own = subscription->prefetch;
        if (subscription->consumer && !subscription->no_ack)
            consumer_set_prefetch(subscription->consumer, own && (!cap || own < cap) ? own : cap);
    }
}

static void retune(struct timer *timer)
{
    struct channel *channel = CONTAINER_OF(timer, struct channel, retune);
    channel->retunes = true;
    list_each(link, &channel->subscriptions)
        CONTAINER_OF(link, struct subscription, link)->prefetch = channel->prefetch;
    cap_consumers(channel, 0);
}

/* Clients written for RabbitMQ set a limit for the consumer that they start next. Those that follow the specification,
 * as Celery does for any other product, mean the running ones. Whether a basic.consume follows tells them apart. */
void channel_set_prefetch(struct channel *channel, uint16_t count, bool global)
{
    channel->global_prefetch = global ? count : 0;
    if (!global) {
        channel->prefetch = count;
        if (channel->retunes) {
            retune(&channel->retune);
        } else if (!list_empty(&channel->subscriptions)) {
            cap_consumers(channel, count);
            if (!timer_pending(&channel->retune))
                timer_start(channel->sessions->options.loop, &channel->retune, RETUNE_MS, retune);
        }
    }
    consume_apply_prefetch(channel);
}

void channel_set_flow(struct channel *channel, bool active)
{
    channel->flow_stopped = !active;
    update_pauses(channel);
}

/* Gives the delivery its tag. *out may point into `scratch`. */
INLINE void prepare(struct channel *channel, struct handle *queue, const struct delivery *delivery,
                    struct channel_delivery *out, struct buf *scratch)
{
    if (UNLIKELY(delivery->redelivered))
        channel_count(channel, queue, STAT_REDELIVER);
    out->tag = ++channel->last_tag;
    out->redelivered = delivery->redelivered;
    if (UNLIKELY(!message_decode(blob_slice(delivery->message), &out->message))) {
        log_error(channel->sessions->options.log, "a message in queue '%.*s' is malformed; delivering its raw bytes",
                  SLICE_ARGS(handle_spec(queue)->name));
        out->message = (struct message){.properties = SLICE("\0\0"), .body = blob_slice(delivery->message)};
    }
    if (UNLIKELY(delivery->deliveries) && handle_counts_deliveries(queue)) {
        rewrite_with_header(out->message.properties, SLICE("x-delivery-count"), delivery->deliveries, scratch);
        out->message.properties = buf_slice(scratch);
    } else if (UNLIKELY(handle_type(queue)->retains)) {
        rewrite_with_header(out->message.properties, SLICE(ARGUMENT_OFFSET), (int64_t)delivery->offset, scratch);
        out->message.properties = buf_slice(scratch);
    }
}

INLINE void hand_over(struct subscription *subscription, struct channel_delivery *delivery)
{
    struct channel *channel = subscription->channel;
    delivery->consumer_tag = subscription->tag;
    if (UNLIKELY(channel->session->congested))
        overshoot(subscription, &delivery->message);
    channel->ops->on_deliver(channel->owner, delivery);
}

FLAT static void on_delivery(void *owner, const struct delivery *delivery)
{
    struct subscription *subscription = owner;
    struct channel_delivery out;
    struct buf scratch = {0};
    prepare(subscription->channel, subscription->queue, delivery, &out, &scratch);
    channel_count(subscription->channel, subscription->queue,
                  subscription->no_ack ? STAT_DELIVER_NO_ACK : STAT_DELIVER);
    if (!subscription->no_ack)
        settle_await(subscription->channel, subscription->queue, delivery->hold, true);
    if (UNLIKELY(subscription->channel->prefetch_reached)) {
        /* Consumers resume in order, so those that share a limit take turns. */
        list_remove(&subscription->link);
        list_push(&subscription->channel->subscriptions, &subscription->link);
    }
    hand_over(subscription, &out);
    if (UNLIKELY(scratch.data))
        buf_deinit(&scratch);
}

bool consume_direct_reply(struct channel *channel, const struct message *message)
{
    if (channel->session->overshoot_bytes > DROP_REPLIES_BYTES)
        return false;
    meter_add(&channel->meter, STAT_DELIVER_NO_ACK, 1);
    hand_over(channel->inbox, &(struct channel_delivery){.tag = ++channel->last_tag, .message = *message});
    return true;
}

/* Takes it out of the channel's consumers. */
static void detach(struct subscription *subscription)
{
    struct channel *channel = subscription->channel;
    if (map_get(&channel->by_tag, subscription->tag) == subscription) {
        map_remove(&channel->by_tag, subscription->tag);
        meter_add_above(&channel->meter, STAT_CONSUMERS, -1);
    }
    if (channel->inbox == subscription)
        direct_reply_close_inbox(channel);
    list_remove(&subscription->link);
    list_remove(&subscription->stall);
    handle_abandon(&subscription->call);
}

static void subscription_free(struct subscription *subscription)
{
    if (subscription->queue)
        handle_unref(subscription->queue);
    slice_free(subscription->tag);
    slice_free(subscription->arguments);
    free(subscription);
}

static void on_queue_cancel(void *owner)
{
    struct subscription *subscription = owner;
    detach(subscription);
    subscription->channel->ops->on_cancel(subscription->channel->owner, subscription->tag);
    subscription_free(subscription);
}

static void reply_with_tag(struct channel *channel)
{
    request_reply(channel, &(struct channel_reply){.name = channel->request ? channel->request->key : SLICE("")});
}

static void on_left(struct handle_call *call, UNUSED const struct handle_reply *reply)
{
    struct subscription *subscription = CONTAINER_OF(call, struct subscription, call);
    struct channel *channel = subscription->channel;
    list_remove(&subscription->link);
    subscription_free(subscription);
    if (list_empty(&channel->leaving))
        reply_with_tag(channel);
}

static void cancel(struct subscription *subscription, bool await)
{
    struct consumer *consumer = subscription->consumer;
    subscription->consumer = NULL;
    detach(subscription);
    subscription->call.done = on_left;
    if (consumer)
        consumer_cancel(consumer, await ? &subscription->call : NULL);
    if (consumer && await)
        list_push(&subscription->channel->leaving, &subscription->link);
    else
        subscription_free(subscription);
}

void consume_cancel_all(struct channel *channel, bool await_deletions)
{
    end_get(channel);
    for (struct list *link; (link = list_pop(&channel->leaving));)
        cancel(CONTAINER_OF(link, struct subscription, link), false);
    for (struct list *link; (link = list_pop(&channel->subscriptions));) {
        struct subscription *subscription = CONTAINER_OF(link, struct subscription, link);
        cancel(subscription, await_deletions && subscription->queue && handle_spec(subscription->queue)->auto_delete);
    }
    map_deinit(&channel->by_tag);
    timer_stop(&channel->retune);
}

static void cancel_by_tag(struct channel *channel)
{
    struct subscription *subscription = map_get(&channel->by_tag, channel->request->key);
    if (subscription)
        cancel(subscription, true);
    if (list_empty(&channel->leaving))
        reply_with_tag(channel);
}

void channel_cancel(struct channel *channel, struct slice consumer_tag)
{
    request_start(channel, &(struct channel_request){.step = cancel_by_tag, .key = consumer_tag});
}

static struct subscription *subscribe(struct channel *channel)
{
    const struct channel_request *request = channel->request;
    if (timer_pending(&channel->retune))
        cap_consumers(channel, 0);
    timer_stop(&channel->retune);
    channel->retunes = false;
    struct subscription *subscription = xmalloc(sizeof *subscription);
    *subscription = (struct subscription){.channel = channel,
                                          .tag = slice_copy(request->key),
                                          .arguments = slice_copy(request->arguments),
                                          .prefetch = channel->prefetch,
                                          .no_ack = request->no_ack,
                                          .exclusive = request->exclusive};
    list_push(&channel->subscriptions, &subscription->link);
    map_put(&channel->by_tag, subscription->tag, subscription);
    meter_add_above(&channel->meter, STAT_CONSUMERS, 1);
    return subscription;
}

static void on_consuming(struct handle_call *call, const struct handle_reply *reply)
{
    struct subscription *subscription = CONTAINER_OF(call, struct subscription, call);
    struct channel *channel = subscription->channel;
    if (!reply->error) {
        reply_with_tag(channel);
        return;
    }
    subscription->consumer = NULL;
    cancel(subscription, false);
    request_reject(channel, reply->error);
}

static bool refuse_argument(const struct channel *channel, const char *name, const char *expected, struct field field,
                            struct error *error)
{
    return error_set(error, REPLY_PRECONDITION_FAILED,
                     "invalid arg '%s' for queue '%.*s' in vhost '%.*s': \"expected %s, got %s\"", name,
                     SLICE_ARGS(channel->request->name), SLICE_ARGS(channel->session->who.vhost), expected,
                     field_type_name(field));
}

static bool read_arguments(const struct channel *channel, struct consumer_options *options, struct error *error)
{
    struct slice arguments = channel->request->arguments;
    struct field field;
    int64_t priority = 0;
    if (table_find(arguments, SLICE("x-priority"), &field) && !field_integer(field, &priority))
        return refuse_argument(channel, "x-priority", "integer", field, error);
    priority = priority < INT32_MIN ? INT32_MIN : priority;
    options->priority = priority > INT32_MAX ? INT32_MAX : (int32_t)priority;
    return !table_find(arguments, SLICE("x-cancel-on-ha-failover"), &field) ||
           field_bool(field, &options->cancel_on_failover) ||
           refuse_argument(channel, "x-cancel-on-ha-failover", "boolean", field, error);
}

/* Ignoring one would have the consumer take messages that it meant to leave, or to share with only its group. */
static bool lacks_stream_arguments(struct slice arguments, const struct handle *queue, struct error *error)
{
    static const char *const names[] = {ARGUMENT_OFFSET, ARGUMENT_GROUP, "x-stream-filter-expression"};
    struct field field;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (table_find(arguments, slice_from(names[i]), &field))
            return error_set(error, REPLY_PRECONDITION_FAILED,
                             "invalid arg '%s' for " QUEUE_TITLE " of queue type rabbit_%s_queue", names[i],
                             QUEUE_TITLE_ARGS(handle_spec(queue)), handle_type(queue)->name);
    return true;
}

static bool suits_type(const struct channel *channel, const struct handle *queue, struct error *error)
{
    const struct queue_spec *spec = handle_spec(queue);
    struct stream_arguments wanted;
    if (!handle_type(queue)->retains)
        return lacks_stream_arguments(channel->request->arguments, queue, error);
    if (!channel->prefetch)
        return error_set(error, REPLY_PRECONDITION_FAILED, "consumer prefetch count is not set for stream " QUEUE_TITLE,
                         QUEUE_TITLE_ARGS(spec));
    if (channel->request->no_ack)
        return error_set(error, REPLY_NOT_IMPLEMENTED, "automatic acknowledgement not supported by stream " QUEUE_TITLE,
                         QUEUE_TITLE_ARGS(spec));
    if (!stream_arguments_read(channel->request->arguments, &wanted, error))
        return false;
    filter_free(wanted.filter);
    return true;
}

static void consume_queue(struct channel *channel)
{
    struct handle *queue = request_queue(channel, PERMISSION_READ, NULL);
    if (!queue)
        return;
    const struct channel_request *request = channel->request;
    struct consumer_options options = {.prefetch = request->no_ack ? 0 : channel->prefetch,
                                       .no_ack = request->no_ack,
                                       .exclusive = request->exclusive,
                                       .arguments = request->arguments,
                                       .on_delivery = on_delivery,
                                       .on_cancel = on_queue_cancel};
    struct error error;
    if (!read_arguments(channel, &options, &error) || !suits_type(channel, queue, &error)) {
        request_reject(channel, &error);
        return;
    }
    struct subscription *subscription = subscribe(channel);
    options.owner = subscription;
    subscription->queue = handle_ref(queue);
    subscription->call.done = on_consuming;
    subscription->consumer = handle_consume(queue, &options, &subscription->call);
    update_pause(subscription);
}

static void consume_replies(struct channel *channel)
{
    if (!channel->inbox && channel->request->no_ack) {
        direct_reply_open_inbox(subscribe(channel));
        reply_with_tag(channel);
        return;
    }
    struct error error;
    error_set(&error, REPLY_PRECONDITION_FAILED, "reply consumer %s",
              channel->inbox ? "already set" : "cannot acknowledge");
    request_reject(channel, &error);
}

void channel_consume(struct channel *channel, const struct consume_request *request)
{
    struct name_room room;
    struct channel_request start = {
        .step = slice_equal(request->queue, SLICE(DIRECT_REPLY_QUEUE)) ? consume_replies : consume_queue,
        .name = request->queue,
        .key = request->tag.size ? request->tag : request_random_name(channel, &room, SLICE("amq.ctag-")),
        .arguments = request->arguments,
        .no_ack = request->no_ack,
        .exclusive = request->exclusive,
    };
    if (map_get(&channel->by_tag, start.key)) {
        struct error error;
        error_set(&error, REPLY_NOT_ALLOWED, "attempt to reuse consumer tag '%.*s'", SLICE_ARGS(start.key));
        request_reject(channel, &error);
    } else if (request_name_queue(channel, &start.name)) {
        request_start(channel, &start);
    }
}

static void on_got(struct handle_call *call, const struct handle_reply *reply)
{
    struct channel *channel = CONTAINER_OF(call, struct channel, call);
    end_get(channel);
    if (!reply->error)
        channel_count(channel, channel->called,
                      !reply->delivery           ? STAT_GET_EMPTY
                      : channel->request->no_ack ? STAT_GET_NO_ACK
                                                 : STAT_GET);
    if (reply->error || !reply->delivery) {
        request_reply(channel, &(struct channel_reply){.error = reply->error});
        return;
    }
    struct channel_delivery out = {0};
    struct buf scratch = {0};
    prepare(channel, channel->called, reply->delivery, &out, &scratch);
    if (!channel->request->no_ack)
        settle_await(channel, channel->called, reply->delivery->hold, false);
    request_reply(channel, &(struct channel_reply){.messages = reply->messages, .delivery = &out});
    buf_deinit(&scratch);
}

static void get_message(struct channel *channel)
{
    if (!may_get(channel->session)) {
        list_push(&channel->session->getters, &channel->get_wait);
        return;
    }
    struct handle *queue = request_queue(channel, PERMISSION_READ, NULL);
    if (!queue)
        return;
    channel->getting = true;
    channel->session->gets++;
    handle_get(queue, channel->request->no_ack, request_call(channel, queue, on_got));
}

void channel_get(struct channel *channel, struct slice queue, bool no_ack)
{
    if (request_name_queue(channel, &queue))
        request_start(channel, &(struct channel_request){.step = get_message, .name = queue, .no_ack = no_ack});
}

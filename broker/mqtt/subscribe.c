/* Each filter of a packet takes a few requests in turn: declare and consume the queue of its QoS, bind, and unbind
 * what it replaces. Deliveries rest meanwhile, so that the retained messages come first. */
#include "broker/amqp/table.h"
#include "broker/mqtt/connection.h"
#include "broker/mqtt/topic.h"
#include "broker/session/inquiry.h"

#define ARGUMENT_OPTIONS SLICE("x-mqtt-subscription-opts")
#define OPTION_NO_LOCAL SLICE("no-local")
#define OPTION_RETAIN_AS_PUBLISHED SLICE("retain-as-published")
#define OPTION_ID SLICE("id")

enum { MAX_SUBSCRIPTIONS = 4096, MAX_FILTERS_BYTES = 64 << 10 };

static bool has_options(const struct mqtt_subscription *subscription)
{
    return subscription->no_local || subscription->retain_as_published || subscription->id;
}

static bool option_set(struct slice options, struct slice name)
{
    struct field field;
    bool value;
    return table_find(options, name, &field) && field_bool(field, &value) && value;
}

static struct mqtt_subscription *subscription_new(struct slice key, struct slice arguments, uint8_t qos)
{
    struct field field;
    int64_t id;
    struct slice options = table_find(arguments, ARGUMENT_OPTIONS, &field) ? field.bytes : SLICE("");
    bool numbered = table_find(options, OPTION_ID, &field) && field_integer(field, &id) && id > 0;
    struct mqtt_subscription *subscription = xmalloc(sizeof *subscription);
    *subscription = (struct mqtt_subscription){.key = slice_copy(key),
                                               .arguments = slice_copy(arguments),
                                               .qos = qos,
                                               .no_local = option_set(options, OPTION_NO_LOCAL),
                                               .retain_as_published = option_set(options, OPTION_RETAIN_AS_PUBLISHED),
                                               .id = numbered && id <= MQTT_MAX_LENGTH ? (uint32_t)id : 0};
    return subscription;
}

static void enlist(struct mqtt_connection *conn, struct mqtt_subscription *subscription)
{
    struct slice key = subscription->key;
    subscription->listed = true;
    subscription->older = map_remove(&conn->subscriptions, key);
    map_put(&conn->subscriptions, key, subscription);
    if (memchr(key.data, '*', key.size) || memchr(key.data, '#', key.size))
        list_push(&conn->wildcards, &subscription->wildcard);
    conn->subscription_count++;
    conn->with_options += has_options(subscription);
}

static void delist(struct mqtt_connection *conn, struct mqtt_subscription *subscription)
{
    struct mqtt_subscription *newest = map_remove(&conn->subscriptions, subscription->key), **place = &newest;
    while (*place != subscription)
        place = &(*place)->older;
    *place = subscription->older;
    if (newest)
        map_put(&conn->subscriptions, newest->key, newest);
    conn->subscription_count--;
    conn->with_options -= has_options(subscription);
}

static void subscription_free(struct mqtt_subscription *subscription)
{
    list_remove(&subscription->wildcard);
    list_remove(&subscription->replay);
    retained_walk_end(&subscription->walk);
    slice_free(subscription->key);
    slice_free(subscription->arguments);
    free(subscription);
}

const struct mqtt_subscription *mqtt_next_match(const struct mqtt_connection *conn, struct slice key,
                                                const struct mqtt_subscription *previous)
{
    struct list *link = conn->wildcards.next;
    if (previous && list_linked(&previous->wildcard)) {
        link = previous->wildcard.next;
    } else {
        const struct mqtt_subscription *exact = previous ? previous->older : map_get(&conn->subscriptions, key);
        if (exact && !list_linked(&exact->wildcard))
            return exact;
    }
    for (; link != &conn->wildcards; link = link->next)
        if (topic_matches(CONTAINER_OF(link, struct mqtt_subscription, wildcard)->key, key))
            return CONTAINER_OF(link, struct mqtt_subscription, wildcard);
    return NULL;
}

bool mqtt_shuns_own(const struct mqtt_connection *conn, struct slice key)
{
    for (const struct mqtt_subscription *match = NULL; (match = mqtt_next_match(conn, key, match));)
        if (match->no_local)
            return true;
    return false;
}

/* Queues */

static void consume(struct mqtt_connection *conn, uint8_t qos)
{
    struct queue_name_room room;
    channel_consume(conn->client.channel,
                    &(struct consume_request){.queue = registry_queue_name(&room, conn->client.id, qos),
                                              .tag = qos ? MQTT_QOS1_CONSUMER : MQTT_QOS0_CONSUMER,
                                              .no_ack = !qos});
}

struct adoption {
    struct mqtt_connection *conn;
    uint8_t qos;
};

static void adopt(void *owner, const struct binding_spec *binding)
{
    const struct adoption *adoption = owner;
    if (slice_equal(binding->source, adoption->conn->server->exchange))
        enlist(adoption->conn, subscription_new(binding->key, binding->arguments, adoption->qos));
}

void mqtt_resume_queue(struct mqtt_connection *conn, uint8_t qos)
{
    struct queue_name_room room;
    session_visit_bindings(conn->client.session, registry_queue_name(&room, conn->client.id, qos), adopt,
                           &(struct adoption){conn, qos});
    consume(conn, qos);
}

static void declare(struct mqtt_connection *conn, uint8_t qos)
{
    struct queue_name_room room;
    struct buf arguments = {0};
    if (conn->expiry_s) {
        table_put_text(&arguments, SLICE("x-queue-type"), slice_from(conn->server->options.queue_type));
        /* A connection that takes over must not overtake what the old one, on another node, has yet to give back. */
        table_put_bool(&arguments, SLICE("x-single-active-consumer"), true);
    }
    channel_declare_queue(conn->client.channel,
                          &(struct queue_declaration){.name = registry_queue_name(&room, conn->client.id, qos),
                                                      .arguments = buf_slice(&arguments),
                                                      .durable = conn->expiry_s != 0,
                                                      .exclusive = !conn->expiry_s});
    buf_deinit(&arguments);
}

static void request_binding(struct mqtt_connection *conn, const struct mqtt_subscription *subscription,
                            void (*request)(struct channel *channel, const struct binding_request *request))
{
    struct queue_name_room room;
    request(conn->client.channel,
            &(struct binding_request){.source = conn->server->exchange,
                                      .destination = registry_queue_name(&room, conn->client.id, subscription->qos),
                                      .key = subscription->key,
                                      .arguments = subscription->arguments});
}

/* The course of a change */

static void next_filter(struct mqtt_connection *conn);
static void drop_replaced(struct mqtt_connection *conn);

static void note_reason(struct mqtt_connection *conn, uint8_t reason)
{
    bool vague = conn->version != MQTT_5 && reason > MQTT_UNSPECIFIED;
    buf_u8(&conn->change->reasons, vague ? MQTT_UNSPECIFIED : reason);
}

/* The new subscription is not yet the connection's own until it is listed. */
static void forget_added(struct mqtt_connection *conn)
{
    struct mqtt_change *change = conn->change;
    if (change->added && !change->added->listed)
        subscription_free(change->added);
    change->added = NULL;
}

/* True if the present filter has failed, and has been dealt with. */
static bool failed(struct caller *client, const struct error *error)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    if (!error)
        return false;
    /* After any other error, what was done is not known. The client will connect again and find out. */
    if (error->code != REPLY_ACCESS_REFUSED && error->code != REPLY_NOT_FOUND &&
        error->code != REPLY_PRECONDITION_FAILED) {
        caller_reject(client, error);
        return true;
    }
    log_gated(&client->options->logs->faults, LOG_LEVEL_WARNING,
              "MQTT connection %.*s cannot change its subscription to '%.*s': %s", SLICE_ARGS(client->name),
              SLICE_ARGS(conn->change->filter.topic), error->text);
    note_reason(conn, mqtt_reason_of(error));
    next_filter(conn);
    return true;
}

static void on_unbound(struct caller *client, const struct error *error)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    if (failed(client, error))
        return;
    delist(conn, conn->change->doomed);
    subscription_free(conn->change->doomed);
    drop_replaced(conn);
}

static bool same_binding(const struct mqtt_subscription *a, const struct mqtt_subscription *b)
{
    return a->qos == b->qos && slice_equal(a->arguments, b->arguments);
}

static void drop_replaced(struct mqtt_connection *conn)
{
    struct mqtt_change *change = conn->change;
    struct topic_room room;
    change->doomed =
        change->added ? change->added->older : map_get(&conn->subscriptions, topic_to_key(&room, change->filter.topic));
    if (change->doomed) {
        caller_await(&conn->client, on_unbound);
        if (change->added && same_binding(change->added, change->doomed))
            caller_answer(&conn->client, NULL);
        else
            request_binding(conn, change->doomed, channel_unbind);
        return;
    }
    enum mqtt_retain_handling handling = change->filter.retain_handling;
    if (change->added && handling != MQTT_RETAINED_NEVER && (handling == MQTT_RETAINED_ALWAYS || !change->existed)) {
        list_remove(&change->added->replay);
        list_push(&conn->replays, &change->added->replay);
        change->added->replaying = false;
    }
    note_reason(conn, change->added ? change->added->qos : MQTT_SUCCESS);
    next_filter(conn);
}

static void on_bound(struct caller *client, const struct error *error)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    struct mqtt_subscription *added = conn->change->added;
    if (failed(client, error))
        return;
    enlist(conn, added);
    drop_replaced(conn);
}

static void on_consuming(struct caller *client, const struct error *error)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    if (failed(client, error))
        return;
    conn->consuming[conn->change->added->qos] = true;
    caller_await(client, on_bound);
    request_binding(conn, conn->change->added, channel_bind);
}

static void on_declared(struct caller *client, const struct error *error)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    if (failed(client, error))
        return;
    caller_await(client, on_consuming);
    consume(conn, conn->change->added->qos);
}

static void put_arguments(const struct mqtt_change *change, struct buf *out)
{
    struct buf options = {0};
    if (change->filter.no_local)
        table_put_bool(&options, OPTION_NO_LOCAL, true);
    if (change->filter.retain_as_published)
        table_put_bool(&options, OPTION_RETAIN_AS_PUBLISHED, true);
    if (change->subscription_id)
        table_put_integer(&options, OPTION_ID, change->subscription_id);
    if (options.size)
        table_put(out, ARGUMENT_OPTIONS, (struct field){'F', buf_slice(&options)});
    buf_deinit(&options);
}

static void subscribe(struct mqtt_connection *conn, struct slice key)
{
    struct mqtt_change *change = conn->change;
    struct buf arguments = {0};
    put_arguments(change, &arguments);
    change->added = subscription_new(key, buf_slice(&arguments), change->filter.qos != 0);
    buf_deinit(&arguments);
    if (conn->consuming[change->added->qos]) {
        on_consuming(&conn->client, NULL);
    } else {
        caller_await(&conn->client, on_declared);
        declare(conn, change->added->qos);
    }
}

/* Starts on the present filter and returns zero, or returns why there is nothing to do. */
static uint8_t start_filter(struct mqtt_connection *conn)
{
    struct mqtt_change *change = conn->change;
    struct topic_room room;
    if (!topic_filter_valid(change->filter.topic))
        return MQTT_BAD_FILTER;
    struct slice key = topic_to_key(&room, change->filter.topic);
    change->existed = map_get(&conn->subscriptions, key) != NULL;
    if (change->type == MQTT_UNSUBSCRIBE) {
        if (!change->existed)
            return MQTT_NO_SUBSCRIPTION;
        drop_replaced(conn);
    } else if (conn->version == MQTT_5 && slice_starts_with(change->filter.topic, SLICE("$share/"))) {
        return MQTT_SHARING_UNSUPPORTED;
    } else if (!change->existed && conn->subscription_count >= MAX_SUBSCRIPTIONS) {
        return MQTT_QUOTA_EXCEEDED;
    } else {
        subscribe(conn, key);
    }
    return 0;
}

static void change_free(struct mqtt_connection *conn)
{
    forget_added(conn);
    mnesia_abandon(&conn->change->barrier);
    slice_free(conn->change->filters);
    buf_deinit(&conn->change->reasons);
    free(conn->change);
    conn->change = NULL;
}

static void conclude(struct caller *client, UNUSED const struct error *error)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    const struct mqtt_change *change = conn->change;
    struct buf body = {0};
    buf_u16(&body, change->packet_id);
    mqtt_put_properties(&body, conn->version, SLICE(""));
    if (change->type == MQTT_SUBSCRIBE || conn->version == MQTT_5)
        buf_put(&body, buf_slice(&change->reasons));
    mqtt_reply(conn, change->type == MQTT_SUBSCRIBE ? MQTT_SUBACK : MQTT_UNSUBACK, buf_slice(&body));
    buf_deinit(&body);
    change_free(conn);
    mqtt_replay(client);
}

static void on_caught_up(struct mnesia_call *call, UNUSED enum mnesia_result result)
{
    caller_answer(CONTAINER_OF(call, struct mqtt_change, barrier)->client, NULL);
}

static void next_filter(struct mqtt_connection *conn)
{
    struct mqtt_change *change = conn->change;
    forget_added(conn);
    while (mqtt_filter_next(&change->rest, change->type, conn->version, &change->filter)) {
        uint8_t reason = start_filter(conn);
        if (!reason)
            return;
        note_reason(conn, reason);
    }
    if (list_empty(&conn->replays)) {
        conclude(&conn->client, NULL);
        return;
    }
    /* A message that was routed just before the binding came may still be on its way to being retained. */
    caller_await(&conn->client, conclude);
    retained_catch_up(conn->server->retained, &change->barrier);
}

void mqtt_change_subscriptions(struct mqtt_connection *conn, const struct mqtt_packet *packet)
{
    if (packet->filters.size > MAX_FILTERS_BYTES) {
        caller_fail(&conn->client, MQTT_TOO_LARGE, "a packet's filters take more than %d bytes", MAX_FILTERS_BYTES);
        return;
    }
    struct mqtt_change *change = conn->change = xmalloc(sizeof *change);
    *change = (struct mqtt_change){.client = &conn->client,
                                   .type = packet->type,
                                   .packet_id = packet->id,
                                   .subscription_id = mqtt_property_number(packet->properties, MQTT_SUBSCRIPTION_ID, 0),
                                   .filters = slice_copy(packet->filters),
                                   .barrier.done = on_caught_up};
    change->rest = cursor_over(change->filters);
    channel_set_flow(conn->client.channel, false);
    next_filter(conn);
}

void mqtt_subscriptions_deinit(struct mqtt_connection *conn)
{
    if (conn->change)
        change_free(conn);
    size_t position = 0;
    for (struct mqtt_subscription *each, *older; (each = map_next(&conn->subscriptions, &position));)
        for (; each; each = older) {
            older = each->older;
            subscription_free(each);
        }
    map_deinit(&conn->subscriptions);
}

#include "broker/mqtt/connection.h"
#include "broker/mqtt/mapping.h"

enum { REPLAY_STEPS_PER_PASS = 4096 };

/* What `in_flight` holds for a packet id: one more than the delivery tag, which is zero for a retained message. */
static void *flight_of(uint64_t tag)
{
    return (void *)(uintptr_t)(tag + 1); // NOLINT(performance-no-int-to-ptr)
}

static void settle(struct mqtt_connection *conn, uint64_t tag, enum settlement settlement)
{
    struct error error;
    if (!channel_settle(conn->client.channel, tag, false, settlement, &error))
        caller_reject(&conn->client, &error);
}

/* False if the client takes no packet of that size. */
static bool send_message(struct mqtt_connection *conn, const struct mqtt_message *message, uint64_t tag)
{
    uint16_t id = 0;
    while (message->qos && (!id || idmap_get(&conn->in_flight, id)))
        id = ++conn->last_packet_id;
    if (!mqtt_put_publish(stream_output(conn->client.stream), conn->version, message, id, conn->max_delivery_bytes))
        return false;
    if (id)
        idmap_put(&conn->in_flight, id, flight_of(tag));
    caller_delivered(&conn->client);
    return true;
}

static void put_subscription_id(struct buf *properties, const struct mqtt_subscription *subscription)
{
    if (subscription->id)
        mqtt_property_put(properties, (struct mqtt_property){MQTT_SUBSCRIPTION_ID, .number = subscription->id});
}

/* Applies the options of the queue's matching subscriptions. False if all of them turn the message down. One that none
 * matches is delivered: it was queued before an UNSUBSCRIBE, or came by a binding that an operator made. */
static bool apply_options(const struct mqtt_connection *conn, uint8_t qos, const struct message *message,
                          struct buf *properties, bool *keep_retain)
{
    bool own = slice_equal(mapping_publisher(message), conn->client.id), matched = false, wanted = false;
    const struct mqtt_subscription *subscription = NULL;
    while ((subscription = mqtt_next_match(conn, message->routing_key, subscription))) {
        if (subscription->qos != qos)
            continue;
        matched = true;
        if ((own && subscription->no_local) || topic_hidden_from(subscription->key, message->routing_key))
            continue;
        wanted = true;
        *keep_retain |= subscription->retain_as_published;
        put_subscription_id(properties, subscription);
    }
    return wanted || !matched;
}

void mqtt_on_deliver(void *owner, const struct channel_delivery *delivery)
{
    struct mqtt_connection *conn = mqtt_connection_of(owner);
    const struct message *message = &delivery->message;
    uint8_t qos = slice_equal(delivery->consumer_tag, MQTT_QOS1_CONSUMER);
    struct mapping_room room;
    struct mqtt_message out;
    room.properties = (struct buf){0};
    bool keep_retain = false, wanted = true;
    if (UNLIKELY(conn->with_options || slice_starts_with(message->routing_key, SLICE("$"))))
        wanted = apply_options(conn, qos, message, &room.properties, &keep_retain);
    mapping_to_mqtt(&room, message, conn->version, loop_wall_ms(conn->client.options->loop), &out);
    out.qos &= qos;
    out.retain &= keep_retain;
    out.duplicate = out.qos && delivery->redelivered;
    bool sent = wanted && send_message(conn, &out, delivery->tag);
    if (room.properties.data)
        buf_deinit(&room.properties);
    if (qos && !(sent && out.qos))
        settle(conn, delivery->tag, wanted && !sent ? SETTLE_REJECT : SETTLE_ACK);
}

void mqtt_on_acknowledged(struct mqtt_connection *conn, uint16_t packet_id, uint8_t reason)
{
    /* A client may acknowledge what it got on an earlier connection. That message comes again. */
    uintptr_t flight = (uintptr_t)idmap_remove(&conn->in_flight, packet_id);
    if (flight > 1)
        settle(conn, flight - 1, reason < MQTT_UNSPECIFIED ? SETTLE_ACK : SETTLE_REJECT);
    conn->retained_in_flight -= flight == 1;
    if (flight == 1 || !list_empty(&conn->replays))
        mqtt_replay(&conn->client);
}

static void replay_one(struct mqtt_connection *conn, struct mqtt_subscription *subscription)
{
    struct retained *retained = conn->server->retained;
    struct message message;
    if (!subscription->replaying)
        retained_walk_start(retained, &subscription->walk, conn->client.vhost);
    subscription->replaying = true;
    if (!subscription->walk.next) {
        list_remove(&subscription->replay);
    } else if (retained_walk_step(retained, &subscription->walk, subscription->key, &message)) {
        struct mapping_room room = {0};
        struct mqtt_message out = {0};
        put_subscription_id(&room.properties, subscription);
        mapping_to_mqtt(&room, &message, conn->version, loop_wall_ms(conn->client.options->loop), &out);
        out.qos &= subscription->qos;
        out.retain = true;
        conn->retained_in_flight += send_message(conn, &out, 0) && out.qos;
        buf_deinit(&room.properties);
    }
}

static void replay_more(struct task *task)
{
    struct mqtt_connection *conn = CONTAINER_OF(task, struct mqtt_connection, replay);
    if (!conn->connected || conn->change)
        return;
    for (size_t steps = 0; !list_empty(&conn->replays); steps++) {
        struct mqtt_subscription *first = CONTAINER_OF(conn->replays.next, struct mqtt_subscription, replay);
        if (steps == REPLAY_STEPS_PER_PASS)
            loop_yield(conn->client.options->loop, task, replay_more);
        if (steps == REPLAY_STEPS_PER_PASS || stream_congested(conn->client.stream) ||
            (first->qos && conn->in_flight.count >= conn->window))
            return;
        replay_one(conn, first);
    }
    /* The queue's prefetch limit does not count retained messages, so it waits until they have left the window. */
    channel_set_flow(conn->client.channel, !conn->retained_in_flight);
}

void mqtt_replay(struct caller *client)
{
    loop_defer(client->options->loop, &mqtt_connection_of(client)->replay, replay_more);
}

void mqtt_deliver_deinit(struct mqtt_connection *conn)
{
    task_cancel(&conn->replay);
    idmap_deinit(&conn->in_flight);
}

#include "broker/mqtt/connection.h"
#include "broker/mqtt/mapping.h"

enum { MAX_OWED = UINT16_MAX };

/* An acknowledgement waits for its publish's confirm, for its retained copy, and for all earlier ones. */
struct owed {
    uint64_t publish_number;
    uint16_t packet_id;
    uint8_t type, reason;
    bool retaining;
};

static struct owed *owed_at(const struct mqtt_connection *conn, size_t index)
{
    return RING_AT(&conn->owed, struct owed, index);
}

static void send_ack(struct mqtt_connection *conn, enum mqtt_type type, uint16_t packet_id, uint8_t reason)
{
    uint8_t body[] = {(uint8_t)(packet_id >> 8), (uint8_t)packet_id, reason};
    mqtt_reply(conn, type, slice_of(body, reason && conn->version == MQTT_5 ? sizeof body : sizeof packet_id));
}

static void send_owed(struct mqtt_connection *conn)
{
    if (conn->owed.count == MAX_OWED)
        caller_wake(&conn->client);
    for (; conn->owed.count; ring_pop(&conn->owed), conn->owed_serial++) {
        const struct owed *owed = owed_at(conn, 0);
        if (owed->retaining || owed->publish_number > conn->client.confirmed)
            return;
        /* Before version 5, the only way to refuse a message is never to acknowledge it. */
        if (owed->reason >= MQTT_UNSPECIFIED && conn->version != MQTT_5) {
            caller_fail(&conn->client, owed->reason, "a publish was refused: %s",
                        owed->reason == MQTT_QUOTA_EXCEEDED ? "there is no room to retain it"
                                                            : "a queue is full or out of reach");
            return;
        }
        send_ack(conn, owed->type, owed->packet_id, owed->reason);
    }
    ring_trim(&conn->owed);
}

void mqtt_on_confirm(struct caller *client, bool accepted)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    for (size_t i = 0; !accepted && i < conn->owed.count && owed_at(conn, i)->publish_number <= client->confirmed; i++)
        if (owed_at(conn, i)->publish_number == client->confirmed)
            owed_at(conn, i)->reason = MQTT_IMPLEMENTATION_ERROR;
    send_owed(conn);
}

/* The token is zero for QoS 0, and otherwise one more than the acknowledgement's serial. */
void mqtt_on_retained(struct retainer *retainer, uint64_t token, bool stored)
{
    struct mqtt_connection *conn = CONTAINER_OF(retainer, struct mqtt_connection, retainer);
    caller_wake(&conn->client);
    if (!token)
        return;
    struct owed *owed = owed_at(conn, token - 1 - conn->owed_serial);
    owed->retaining = false;
    if (!stored)
        owed->reason = MQTT_IMPLEMENTATION_ERROR;
    send_owed(conn);
}

void mqtt_on_return(void *owner, UNUSED int code, UNUSED const struct message *message)
{
    mqtt_connection_of(owner)->unroutable = true;
}

void mqtt_on_release(struct mqtt_connection *conn, uint16_t packet_id)
{
    if (conn->version == MQTT_5)
        caller_fail(&conn->client, MQTT_PROTOCOL_ERROR, "PUBREL belongs to QoS 2, which is not supported");
    else
        send_ack(conn, MQTT_PUBCOMP, packet_id, MQTT_SUCCESS);
}

/* Sets the message's alias, or takes its topic from it. */
static bool resolve_alias(struct mqtt_connection *conn, struct mqtt_message *message, struct error *error)
{
    struct mqtt_property alias;
    if (!mqtt_property_find(message->properties, MQTT_TOPIC_ALIAS, &alias))
        return true;
    if (!alias.number || alias.number > conn->server->options.max_topic_alias)
        return error_set(error, MQTT_BAD_ALIAS, "topic alias %u is out of range", alias.number);
    if (message->topic.size) {
        free(idmap_put(&conn->aliases, alias.number, (void *)slice_copy(message->topic).data));
        return true;
    }
    const char *topic = idmap_get(&conn->aliases, alias.number);
    message->topic = slice_from(topic ? topic : "");
    return topic || error_set(error, MQTT_PROTOCOL_ERROR, "topic alias %u was never set", alias.number);
}

static bool check_publish(struct mqtt_connection *conn, struct mqtt_message *message, struct error *error)
{
    if (message->qos > 1 && conn->version == MQTT_5)
        return error_set(error, MQTT_QOS_UNSUPPORTED, "QoS 2 is not supported");
    return (!message->properties.size || resolve_alias(conn, message, error)) &&
           (topic_name_valid(message->topic) ||
            error_set(error, MQTT_BAD_TOPIC, "a topic has 1 to 255 bytes and no wildcard, unlike '%.*s'",
                      SLICE_ARGS(message->topic)));
}

static void owe(struct mqtt_connection *conn, const struct mqtt_packet *packet, uint64_t publish_number, uint8_t reason)
{
    *RING_PUSH(&conn->owed, struct owed) = (struct owed){
        .publish_number = publish_number,
        .packet_id = packet->id,
        .type = packet->message.qos == 1 ? MQTT_PUBACK : MQTT_PUBREC,
        .reason = reason,
        .retaining = packet->message.retain && reason < MQTT_UNSPECIFIED,
    };
}

static void dispatch(struct mqtt_connection *conn, const struct mqtt_packet *packet, struct publication *publication)
{
    struct caller *client = &conn->client;
    const struct mqtt_message *message = &packet->message;
    struct retained *retained = conn->server->retained;
    bool fits = !message->retain || retained_has_room(retained, client->vhost, publication);
    if (!fits)
        log_gated(&client->options->logs->faults, LOG_LEVEL_WARNING,
                  "cannot retain an MQTT message on topic '%.*s': it is larger than %d MiB, or "
                  "mqtt.max_retained_size is reached",
                  SLICE_ARGS(message->topic), RETAINED_MAX_MESSAGE_BYTES >> 20);
    if (!fits && message->qos) {
        owe(conn, packet, 0, MQTT_QUOTA_EXCEEDED);
        send_owed(conn);
        return;
    }
    if (message->qos)
        caller_select_confirms(client);
    conn->unroutable = false;
    if (!caller_publish(client, client->channel, publication, message->qos && conn->version == MQTT_5))
        return;
    if (message->qos)
        owe(conn, packet, client->published, conn->unroutable ? MQTT_NO_SUBSCRIBERS : MQTT_SUCCESS);
    /* A message of QoS 0 need not be retained, but the topic's older one must go. */
    if (!fits)
        publication->body.size = 0;
    if (message->retain)
        retained_put(retained, client->vhost, publication, &conn->retainer,
                     message->qos ? conn->owed_serial + conn->owed.count : 0);
}

bool mqtt_publish(struct mqtt_connection *conn, struct mqtt_packet *packet)
{
    struct mqtt_message *message = &packet->message;
    struct error error;
    if (!caller_may_publish(&conn->client) || conn->owed.count == MAX_OWED ||
        (message->retain && retainer_must_wait(&conn->retainer, conn->server->retained)))
        return false;
    if (!check_publish(conn, message, &error)) {
        caller_reject(&conn->client, &error);
        return true;
    }
    struct mapping_room room;
    room.properties = (struct buf){0};
    bool shunned = conn->with_options && mqtt_shuns_own(conn, topic_to_key(&room.topic, message->topic));
    struct publication publication =
        mapping_to_amqp(&room, message, conn->server->exchange, shunned ? conn->client.id : SLICE(""),
                        loop_wall_ms(conn->client.options->loop));
    dispatch(conn, packet, &publication);
    if (room.properties.data)
        buf_deinit(&room.properties);
    return true;
}

void mqtt_publish_deinit(struct mqtt_connection *conn)
{
    size_t position = 0;
    for (char *topic; (topic = idmap_next(&conn->aliases, &position));)
        free(topic);
    idmap_deinit(&conn->aliases);
    ring_deinit(&conn->owed);
}

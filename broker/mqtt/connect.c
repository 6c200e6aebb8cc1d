#include "broker/mqtt/connection.h"
#include "broker/mqtt/topic.h"
#include "broker/session/inquiry.h"

#include <inttypes.h>

enum { OLD_BAD_VERSION = 1, OLD_BAD_CLIENT_ID, OLD_UNAVAILABLE, OLD_BAD_LOGIN, OLD_NOT_AUTHORIZED };

static void send_connack(struct mqtt_connection *conn, uint8_t code, struct slice properties)
{
    struct buf body = {0};
    buf_u8(&body, !code && conn->session_present && conn->version != MQTT_3_1);
    buf_u8(&body, code);
    mqtt_put_properties(&body, conn->version, properties);
    mqtt_reply(conn, MQTT_CONNACK, buf_slice(&body));
    buf_deinit(&body);
}

/* Zero where earlier versions have no code, and just close. */
static uint8_t old_code(uint8_t reason)
{
    switch (reason) {
    case MQTT_BAD_VERSION:
        return OLD_BAD_VERSION;
    case MQTT_BAD_CLIENT_ID:
        return OLD_BAD_CLIENT_ID;
    case MQTT_UNAVAILABLE:
        return OLD_UNAVAILABLE;
    case MQTT_BAD_LOGIN:
        return OLD_BAD_LOGIN;
    case MQTT_NOT_AUTHORIZED:
        return OLD_NOT_AUTHORIZED;
    default:
        return 0;
    }
}

void mqtt_refuse_connect(struct mqtt_connection *conn, const struct error *error)
{
    uint8_t reason = mqtt_reason_of(error);
    if (reason == MQTT_NOT_AUTHORIZED && !(conn->client.session && session_has_vhost(conn->client.session)))
        reason = MQTT_BAD_LOGIN;
    else if (reason != MQTT_NOT_AUTHORIZED && conn->client.state >= CALLER_LOGGING_IN)
        reason = MQTT_UNAVAILABLE;
    uint8_t code = conn->version == MQTT_5 ? reason : old_code(reason);
    if (conn->version && code)
        send_connack(conn, code, SLICE(""));
}

static void accept_connect(struct mqtt_connection *conn)
{
    const struct mqtt_options *options = &conn->server->options;
    const struct mqtt_property facts[] = {
        {MQTT_MAXIMUM_PACKET_SIZE, .number = options->max_packet_bytes},
        {MQTT_SHARING_AVAILABLE, .number = 0},
        {MQTT_TOPIC_ALIAS_MAXIMUM, .number = options->max_topic_alias},
        {MQTT_MAXIMUM_QOS, .number = 1},
        {MQTT_SESSION_EXPIRY, .number = conn->expiry_s},
    };
    struct buf properties = {0};
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        mqtt_property_put(&properties, facts[i]);
    if (conn->id_assigned)
        mqtt_property_put(&properties, (struct mqtt_property){MQTT_ASSIGNED_CLIENT_ID, .bytes = conn->client.id});
    send_connack(conn, MQTT_SUCCESS, buf_slice(&properties));
    buf_deinit(&properties);
    conn->connected = conn->will_due = true;
    caller_expect_within(&conn->client, conn->keep_alive_s * UINT64_C(1500));
    mqtt_replay(&conn->client);
}

static void resume_queues(struct caller *client, const struct error *error)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    struct queue_name_room room;
    if (error) {
        caller_reject(client, error);
        return;
    }
    while (conn->opening_qos < COUNT_OF(conn->consuming)) {
        uint8_t qos = conn->opening_qos++;
        if (session_has_queue(client->session, registry_queue_name(&room, conn->client.id, qos))) {
            conn->consuming[qos] = true;
            /* A late PUBACK for the last connection's packet must not settle another message. */
            loop_random(client->options->loop, &conn->last_packet_id, sizeof conn->last_packet_id);
            caller_await(client, resume_queues);
            mqtt_resume_queue(conn, qos);
            return;
        }
    }
    accept_connect(conn);
}

static void on_claimed(void *owner, const struct error *error, bool present)
{
    struct mqtt_connection *conn = owner;
    conn->session_present = present;
    caller_answer(&conn->client, error);
}

static void on_ousted(void *owner)
{
    struct mqtt_connection *conn = owner;
    caller_fail(&conn->client, MQTT_TAKEN_OVER, "another connection took over the client id '%.*s'",
                SLICE_ARGS(conn->client.id));
}

/* A claim ousts another client and may delete its queues, so it takes the right to use them. */
static bool may_claim(struct mqtt_connection *conn, struct error *error)
{
    struct session *session = conn->client.session;
    struct queue_name_room room;
    for (uint8_t qos = 0; qos <= 1; qos++) {
        struct slice queue = registry_queue_name(&room, conn->client.id, qos);
        if (session_has_queue(session, queue) &&
            !session_may_use_queue(session, conn->clean ? PERMISSION_CONFIGURE : PERMISSION_READ, queue, error))
            return false;
    }
    return true;
}

void mqtt_on_open(struct caller *client)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    struct error error;
    channel_set_flow(client->channel, false);
    channel_set_prefetch(client->channel, conn->window, false);
    struct claim_request request = {.vhost = client->vhost,
                                    .client_id = conn->client.id,
                                    .will = buf_slice(&conn->will),
                                    .clean = conn->clean,
                                    .expiry_s = conn->expiry_s,
                                    .owner = conn,
                                    .on_claimed = on_claimed,
                                    .on_ousted = on_ousted};
    conn->claim = may_claim(conn, &error) ? claim_new(conn->server->registry, &request, &error) : NULL;
    buf_deinit(&conn->will);
    if (conn->claim)
        caller_await(client, resume_queues);
    else
        caller_reject(client, &error);
}

static bool check_connect(const struct mqtt_packet *packet, struct error *error)
{
    struct slice id = packet->connect.client_id;
    struct mqtt_property method;
    bool modern = packet->connect.version == MQTT_5;
    if (mqtt_property_find(packet->properties, MQTT_AUTHENTICATION_METHOD, &method))
        return error_set(error, MQTT_BAD_AUTHENTICATION_METHOD, "extended authentication is not supported");
    /* Queue names lose line ends, so two such ids could share a queue. */
    if (id.size > REGISTRY_MAX_CLIENT_ID_BYTES || memchr(id.data, '\n', id.size) || memchr(id.data, '\r', id.size))
        return error_set(error, MQTT_BAD_CLIENT_ID, "a client id has at most %d bytes and no line end",
                         REGISTRY_MAX_CLIENT_ID_BYTES);
    if (!id.size && !packet->connect.clean && !modern)
        return error_set(error, MQTT_BAD_CLIENT_ID, "a persistent session needs a client id");
    if (packet->connect.has_will && !topic_name_valid(packet->message.topic))
        return error_set(error, MQTT_BAD_TOPIC, "the will's topic is empty, too long or has a wildcard");
    return !modern || packet->message.qos < 2 ||
           error_set(error, MQTT_QOS_UNSUPPORTED, "the will has QoS 2, which is not supported");
}

static struct slice assign_client_id(struct loop *loop)
{
    uint64_t random[2];
    char text[2 * sizeof random + 1];
    loop_random(loop, random, sizeof random);
    snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    return slice_copy(slice_from(text));
}

static void take_terms(struct mqtt_connection *conn, const struct mqtt_packet *packet)
{
    const struct mqtt_options *options = &conn->server->options;
    bool lasting = conn->version != MQTT_5 && !packet->connect.clean;
    uint32_t expiry_s =
        mqtt_property_number(packet->properties, MQTT_SESSION_EXPIRY, lasting ? REGISTRY_NEVER_EXPIRES : 0);
    conn->expiry_s = (uint32_t)min_u64(expiry_s, options->max_session_expiry_s);
    conn->clean = packet->connect.clean;
    conn->keep_alive_s = packet->connect.keep_alive_s;
    conn->window = (uint16_t)min_u64(options->prefetch,
                                     mqtt_property_number(packet->properties, MQTT_RECEIVE_MAXIMUM, UINT16_MAX));
    conn->max_delivery_bytes = mqtt_property_number(packet->properties, MQTT_MAXIMUM_PACKET_SIZE, UINT32_MAX);
    conn->id_assigned = !packet->connect.client_id.size;
    conn->client.id =
        conn->id_assigned ? assign_client_id(options->client.loop) : slice_copy(packet->connect.client_id);
}

void mqtt_connect(struct mqtt_connection *conn, const struct mqtt_packet *packet)
{
    const struct mqtt_options *options = &conn->server->options;
    struct error error;
    if (!check_connect(packet, &error)) {
        caller_reject(&conn->client, &error);
        return;
    }
    take_terms(conn, packet);
    struct slice vhost = slice_from(options->vhost), user = packet->connect.user;
    const uint8_t *colon = user.size && !options->colons_in_user ? memrchr(user.data, ':', user.size) : NULL;
    if (colon) {
        struct cursor c = cursor_over(user);
        vhost = cursor_bytes(&c, (size_t)(colon - user.data));
        cursor_skip(&c, 1);
        user = cursor_rest(&c);
    }
    caller_log_in(&conn->client, user, packet->connect.password, vhost, options->certificate_login);
    if (packet->connect.has_will)
        will_encode(&packet->message, conn->client.user, conn->server->exchange, &conn->will);
}

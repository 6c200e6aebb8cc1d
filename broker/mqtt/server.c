#include "broker/amqp/describe.h"
#include "broker/amqp/table_json.h"
#include "broker/mqtt/connection.h"

void mqtt_reply(struct mqtt_connection *conn, enum mqtt_type type, struct slice body)
{
    struct buf *packet = &conn->server->scratch;
    packet->size = 0;
    mqtt_put_packet(packet, type, body);
    caller_reply(&conn->client, buf_slice(packet));
}

uint8_t mqtt_reason_of(const struct error *error)
{
    switch (error->code) {
    case CALLER_SILENT:
        return MQTT_KEEP_ALIVE_TIMEOUT;
    case REPLY_ACCESS_REFUSED:
    case REPLY_NOT_ALLOWED:
        return MQTT_NOT_AUTHORIZED;
    case REPLY_CONTENT_TOO_LARGE:
        return MQTT_TOO_LARGE;
    case REPLY_CONNECTION_FORCED:
        return MQTT_ADMINISTRATIVE_ACTION;
    default:
        return error->code < REPLY_SUCCESS ? (uint8_t)error->code : MQTT_IMPLEMENTATION_ERROR;
    }
}

static void on_error(struct caller *client, const struct error *error)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    bool stopping = conn->server->stopping;
    if (!conn->connected)
        mqtt_refuse_connect(conn, error);
    else if (conn->version == MQTT_5)
        mqtt_reply(conn, MQTT_DISCONNECT,
                   slice_of((uint8_t[]){stopping ? MQTT_SHUTTING_DOWN : mqtt_reason_of(error), 0}, 2));
}

static void disconnect(struct mqtt_connection *conn, const struct mqtt_packet *packet)
{
    uint32_t expiry_s = mqtt_property_number(packet->properties, MQTT_SESSION_EXPIRY, conn->expiry_s);
    if (expiry_s && !conn->expiry_s) {
        caller_fail(&conn->client, MQTT_PROTOCOL_ERROR, "a session that had no expiry interval cannot be given one");
        return;
    }
    conn->expiry_s = (uint32_t)min_u64(expiry_s, conn->server->options.max_session_expiry_s);
    conn->will_due = packet->reason != MQTT_SUCCESS;
    caller_close(&conn->client);
}

static size_t read_packet(struct caller *client, struct slice input)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    const struct mqtt_options *options = &conn->server->options;
    struct mqtt_packet packet;
    struct error error;
    size_t size;
    bool valid =
        mqtt_decode(input, conn->version, conn->version ? options->max_packet_bytes : options->max_connect_bytes,
                    &packet, &size, &error);
    if (!conn->version)
        conn->version = packet.connect.version;
    if (!valid)
        caller_reject(client, &error);
    if (!valid || !size)
        return 0;
    switch (packet.type) {
    case MQTT_CONNECT:
        mqtt_connect(conn, &packet);
        break;
    case MQTT_PUBLISH:
        return mqtt_publish(conn, &packet) ? size : caller_wait(client);
    case MQTT_PUBACK:
        mqtt_on_acknowledged(conn, packet.id, packet.reason);
        break;
    case MQTT_PUBREL:
        mqtt_on_release(conn, packet.id);
        break;
    case MQTT_PINGREQ:
        mqtt_reply(conn, MQTT_PINGRESP, SLICE(""));
        break;
    case MQTT_DISCONNECT:
        disconnect(conn, &packet);
        break;
    default:
        mqtt_change_subscriptions(conn, &packet);
    }
    return size;
}

static void on_cancel(void *owner, UNUSED struct slice consumer_tag)
{
    caller_fail(owner, MQTT_UNSPECIFIED, "the session's queue was deleted or lost");
}

static void on_close(struct caller *client)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    retainer_deinit(&conn->retainer);
    mqtt_subscriptions_deinit(conn);
    mqtt_deliver_deinit(conn);
    if (conn->connected)
        claim_note_queues(conn->claim, conn->consuming);
    if (conn->claim)
        claim_release(conn->claim, conn->expiry_s, conn->will_due);
}

static void connection_free(struct caller *client)
{
    struct mqtt_connection *conn = mqtt_connection_of(client);
    mqtt_publish_deinit(conn);
    buf_deinit(&conn->will);
    free(conn);
}

static void describe(struct caller *client, json_t *row)
{
    static const char *const names[] = {[MQTT_3_1] = "3-1-0", [MQTT_3_1_1] = "3-1-1", [MQTT_5] = "5-0"};
    const struct mqtt_connection *conn = mqtt_connection_of(client);
    describe_protocol(client->stream, "MQTT", names[conn->version], row);
    json_object_set_new(row, "timeout", json_integer(conn->keep_alive_s));
    json_object_set_new(row, "client_properties", json_pack("{so}", "client_id", text_to_json(conn->client.id)));
}

void mqtt_server_accept(void *server, struct stream *stream, SSL *tls)
{
    static const struct channel_ops channel_ops = {.on_reply = caller_on_reply,
                                                   .on_deliver = mqtt_on_deliver,
                                                   .on_cancel = on_cancel,
                                                   .on_return = mqtt_on_return,
                                                   .on_confirm = caller_on_confirm,
                                                   .on_failure = caller_on_failure};
    static const struct caller_ops ops = {.protocol = "MQTT",
                                          .channel = &channel_ops,
                                          .read = read_packet,
                                          .on_open = mqtt_on_open,
                                          .on_confirm = mqtt_on_confirm,
                                          .on_drain = mqtt_replay,
                                          .on_error = on_error,
                                          .on_close = on_close,
                                          .free = connection_free,
                                          .describe = describe};
    struct mqtt_connection *conn = xcalloc(1, sizeof *conn);
    conn->server = server;
    conn->retainer.done = mqtt_on_retained;
    list_init(&conn->retainer.changes);
    list_init(&conn->wildcards);
    list_init(&conn->replays);
    caller_accept(&conn->client, &conn->server->options.client, &ops, &conn->server->clients, stream, tls);
}

void mqtt_server_stop(void *server, const char *reason)
{
    struct mqtt_server *mqtt = server;
    mqtt->stopping = true;
    callers_stop(&mqtt->clients, reason);
    mqtt->stopping = false;
}

void *mqtt_server_new(const struct mqtt_options *options)
{
    const struct caller_options *client = &options->client;
    struct mqtt_server *server = xcalloc(1, sizeof *server);
    server->options = *options;
    server->exchange = slice_from(options->exchange);
    server->retained = retained_new(client->loop, cluster_db(options->cluster), options->max_retained_bytes);
    server->registry = registry_new(options->cluster, &(struct will_options){client->loop, &client->logs->faults,
                                                                             client->sessions, server->retained});
    list_init(&server->clients);
    return server;
}

void mqtt_server_free(void *server)
{
    struct mqtt_server *mqtt = server;
    registry_free(mqtt->registry);
    retained_free(mqtt->retained);
    buf_deinit(&mqtt->scratch);
    free(mqtt);
}

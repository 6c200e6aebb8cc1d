#include "broker/amqp/handshake.h"

#include "broker/amqp/input.h"
#include "broker/amqp/sasl.h"
#include "broker/amqp/table.h"

static void put_server_properties(const struct amqp_options *options, struct buf *out)
{
    static const char *const capabilities[] = {
        "publisher_confirms",     "exchange_exchange_bindings", "basic.nack",
        "consumer_cancel_notify", "connection.blocked",         "authentication_failure_close",
        "per_consumer_qos",       "consumer_priorities",        "direct_reply_to",
    };
    struct buf table = {0};
    for (size_t i = 0; i < COUNT_OF(capabilities); i++)
        table_put_bool(&table, slice_from(capabilities[i]), true);
    table_put(out, SLICE("capabilities"), (struct field){'F', buf_slice(&table)});
    buf_deinit(&table);
    table_put_text(out, SLICE("cluster_name"), slice_from(options->cluster_name));
    table_put_text(out, SLICE("platform"), SLICE("C"));
    table_put_text(out, SLICE("product"), SLICE("Warren"));
    table_put_text(out, SLICE("version"), slice_from(options->version));
}

static void send_start(struct connection *conn)
{
    struct buf properties = {0};
    struct buf mechanisms = {0};
    put_server_properties(conn->options, &properties);
    sasl_list(conn->options, stream_tls(conn->stream), &mechanisms);
    connection_send(conn, 0,
                    &(struct method){.id = CONNECTION_START,
                                     .version_minor = 9,
                                     .table = buf_slice(&properties),
                                     .mechanisms = buf_slice(&mechanisms),
                                     .locale = SLICE("en_US")});
    buf_deinit(&properties);
    buf_deinit(&mechanisms);
    conn->state = CONNECTION_AWAITS_START_OK;
}

size_t handshake_greet(struct connection *conn, struct slice input)
{
    if (input.size < PROTOCOL_HEADER.size)
        return 0;
    /* Some clients of 0-9-1 send the header of 0-9, and RabbitMQ accepts it. */
    if (slice_starts_with(input, PROTOCOL_HEADER) || slice_starts_with(input, SLICE("AMQP\1\1\0\x09"))) {
        send_start(conn);
    } else {
        bool tls = slice_starts_with(input, SLICE("\x16\x03"));
        log_gated(&conn->options->logs->faults, LOG_LEVEL_WARNING, "closing AMQP connection %.*s: %s",
                  SLICE_ARGS(conn->name),
                  tls ? "the client speaks TLS to a plain listener" : "the client does not speak AMQP 0-9-1");
        buf_put(stream_output(conn->stream), PROTOCOL_HEADER);
        connection_hang_up(conn);
    }
    return PROTOCOL_HEADER.size;
}

static void refuse_login(struct connection *conn, const char *why)
{
    log_gated(&conn->options->logs->logins, LOG_LEVEL_WARNING, "AMQP connection %.*s: %s login refused: %s",
              SLICE_ARGS(conn->name), conn->mechanism, why);
    if (conn->hears_refusal)
        connection_fail(conn, REPLY_ACCESS_REFUSED, 0,
                        "Login was refused using authentication mechanism %s. For details see the broker logfile.",
                        conn->mechanism);
    connection_hang_up(conn);
}

static void on_login(struct login *login, const struct error *refusal)
{
    struct connection *conn = CONTAINER_OF(login, struct connection, login);
    if (refusal) {
        refuse_login(conn, refusal->text);
        return;
    }
    conn->state = CONNECTION_AWAITS_TUNE_OK;
    connection_send(conn, 0,
                    &(struct method){.id = CONNECTION_TUNE,
                                     .channel_max = conn->options->channel_max,
                                     .frame_max = conn->options->frame_max,
                                     .heartbeat_s = conn->options->heartbeat_s});
    input_wake(conn);
}

static bool has_capability(struct slice client_properties, struct slice name)
{
    struct field capabilities;
    struct field value;
    bool present;
    return table_find(client_properties, SLICE("capabilities"), &capabilities) && capabilities.type == 'F' &&
           table_find(capabilities.bytes, name, &value) && field_bool(value, &present) && present;
}

static void on_start_ok(struct connection *conn, const struct method *method)
{
    conn->client_properties = slice_copy(method->table);
    conn->hears_cancel = has_capability(method->table, SLICE("consumer_cancel_notify"));
    conn->hears_blocked = has_capability(method->table, SLICE("connection.blocked"));
    conn->hears_refusal = has_capability(method->table, SLICE("authentication_failure_close"));

    const SSL *tls = stream_tls(conn->stream);
    const struct sasl_mechanism *mechanism = sasl_find(conn->options, tls, method->mechanisms);
    if (!mechanism) {
        connection_fail(conn, REPLY_COMMAND_INVALID, method->id, "unknown authentication mechanism '%.*s'",
                        SLICE_ARGS(method->mechanisms));
        return;
    }
    conn->mechanism = mechanism->name;
    struct sasl_exchange exchange = {.tls = tls, .tls_options = &conn->options->tls, .response = method->secret};
    const char *fault = mechanism->read(&exchange);
    if (fault) {
        refuse_login(conn, fault);
    } else {
        exchange.credentials.loopback = stream_peer(conn->stream).loopback;
        conn->user = slice_copy(exchange.credentials.user);
        conn->state = CONNECTION_LOGGING_IN;
        conn->login.done = on_login;
        login_start(conn->options->logins, &exchange.credentials, &conn->login);
    }
    buf_deinit(&exchange.storage);
}

/* Zero from the client means that it sets no limit of its own. */
static bool agree(struct connection *conn, const char *name, uint32_t least, uint32_t most, uint32_t *value)
{
    if (*value == 0)
        *value = most;
    if (*value >= least && *value <= most)
        return true;
    bool low = *value < least;
    connection_fail(conn, REPLY_NOT_ALLOWED, CONNECTION_TUNE_OK, "negotiated %s = %u is %s allowed value (%u)", name,
                    *value, low ? "lower than the minimum" : "higher than the maximum", low ? least : most);
    return false;
}

static void on_tune_ok(struct connection *conn, const struct method *method)
{
    const struct amqp_options *options = conn->options;
    uint32_t frame_max = method->frame_max;
    uint32_t channel_max = method->channel_max;
    if (!agree(conn, "frame_max", FRAME_MIN_SIZE, options->frame_max, &frame_max) ||
        !agree(conn, "channel_max", 1, options->channel_max ? options->channel_max : UINT16_MAX, &channel_max))
        return;
    conn->frame_max = frame_max;
    conn->channel_max = (uint16_t)channel_max;
    conn->heartbeat_s = method->heartbeat_s;
    conn->state = CONNECTION_AWAITS_OPEN;
    connection_start_heartbeats(conn);
}

void handshake_step(struct connection *conn, const struct method *method)
{
    if (conn->state == CONNECTION_AWAITS_START_OK && method->id == CONNECTION_START_OK)
        on_start_ok(conn, method);
    else if (conn->state == CONNECTION_AWAITS_TUNE_OK && method->id == CONNECTION_TUNE_OK)
        on_tune_ok(conn, method);
    else if (conn->state == CONNECTION_AWAITS_OPEN && method->id == CONNECTION_OPEN)
        connection_open(conn, method->vhost);
    else
        connection_fail(conn, REPLY_CHANNEL_ERROR, method->id, "unexpected method '%s' during the handshake",
                        method_name(method->id));
}

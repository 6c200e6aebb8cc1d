#include "broker/amqp/describe.h"
#include "broker/front/fields.h"
#include "broker/stomp/connection.h"

#include <ctype.h>
#include <inttypes.h>

enum {
    ERROR_TITLED = CALLER_SILENT + 1,
    MIN_HEARTBEAT_MS = 1000,
    MAX_CONNECT_BODY_BYTES = 1024,
    MAX_RECEIPT_BYTES = 4 << 20,
    RECEIPT_OVERHEAD_BYTES = 64,
    MAX_CHANNELS = 8192,
};

static const char *const version_names[] = {"1.0", "1.1", "1.2"};

static struct buf *start_reply(struct stomp_connection *conn, struct slice start)
{
    struct buf *out = &conn->server->scratch;
    out->size = 0;
    buf_put(out, start);
    return out;
}

static void send_reply(struct stomp_connection *conn, struct slice body)
{
    stomp_put_body(&conn->server->scratch, body, body.size != 0);
    caller_reply(&conn->client, buf_slice(&conn->server->scratch));
}

/* Errors */

static void explain(const struct stomp_connection *conn, const struct error *error, struct buf *title, struct buf *text)
{
    const struct caller *client = &conn->client;
    if (error->code == ERROR_TITLED) {
        buf_printf(title, "%s", conn->error_title);
        buf_printf(text, "%s", error->text);
    } else if (error->code == CALLER_SILENT) {
        buf_printf(title, "Heart-beat timeout");
        buf_printf(text, "%s", error->text);
    } else if (!conn->connected && error->code != REPLY_CONNECTION_FORCED) {
        buf_printf(title, "Bad CONNECT");
        if (client->state == CALLER_LOGGING_IN)
            buf_printf(text, "Access refused for user '%.*s'", SLICE_ARGS(client->user));
        else
            buf_printf(text, "Virtual host '%.*s' access denied", SLICE_ARGS(client->vhost));
    } else {
        for (const char *letter = reply_name(error->code); *letter; letter++)
            buf_u8(title, (uint8_t)tolower(*letter));
        buf_printf(text, "%s - %s", reply_name(error->code), error->text);
    }
}

static void on_error(struct caller *client, const struct error *error)
{
    struct stomp_connection *conn = stomp_connection_of(client);
    struct buf title = {0}, text = {0};
    explain(conn, error, &title, &text);
    struct buf *out = start_reply(conn, SLICE("ERROR\n"));
    stomp_put_header(out, conn->reader.version, SLICE("message"), buf_slice(&title));
    if (conn->wants_receipt)
        stomp_put_header(out, conn->reader.version, SLICE("receipt-id"), buf_slice(&conn->receipt));
    buf_put(out, SLICE("content-type:text/plain\nversion:1.0,1.1,1.2\n"));
    send_reply(conn, buf_slice(&text));
    buf_deinit(&title);
    buf_deinit(&text);
}

enum stomp_progress stomp_fail(struct stomp_connection *conn, const char *title, const char *format, ...)
{
    struct buf text = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);
    conn->error_title = title;
    caller_fail(&conn->client, ERROR_TITLED, "%.*s", SLICE_ARGS(buf_slice(&text)));
    buf_deinit(&text);
    return STOMP_AGAIN;
}

/* Receipts */

struct receipt {
    uint64_t publish_number;
    bool for_publish;
    struct slice id;
};

static void send_receipts(struct stomp_connection *conn)
{
    if (conn->receipt_bytes > MAX_RECEIPT_BYTES)
        caller_wake(&conn->client);
    for (; conn->receipts.count; ring_pop(&conn->receipts)) {
        const struct receipt *receipt = RING_AT(&conn->receipts, struct receipt, 0);
        if (receipt->publish_number > conn->client.confirmed)
            return;
        stomp_put_header(start_reply(conn, SLICE("RECEIPT\n")), conn->reader.version, SLICE("receipt-id"), receipt->id);
        send_reply(conn, SLICE(""));
        conn->receipt_bytes -= RECEIPT_OVERHEAD_BYTES + receipt->id.size;
        slice_free(receipt->id);
    }
    ring_trim(&conn->receipts);
    if (conn->leaving)
        caller_close(&conn->client);
}

void stomp_queue_receipt(struct stomp_connection *conn, struct slice id, bool for_publish)
{
    *RING_PUSH(&conn->receipts, struct receipt) = (struct receipt){conn->client.published, for_publish, slice_copy(id)};
    conn->receipt_bytes += RECEIPT_OVERHEAD_BYTES + id.size;
}

/* A refused message that asked for no receipt is dropped, as one that is published without confirms is. */
static void on_confirm(struct caller *client, bool accepted)
{
    struct stomp_connection *conn = stomp_connection_of(client);
    if (!conn->receipts.count)
        return;
    const struct receipt *first = RING_AT(&conn->receipts, struct receipt, 0);
    if (accepted || !first->for_publish || first->publish_number != client->confirmed) {
        send_receipts(conn);
        return;
    }
    conn->wants_receipt = true;
    conn->receipt.size = 0;
    buf_put(&conn->receipt, first->id);
    stomp_fail(conn, "Message refused", "A queue is full or out of reach.\n");
}

/* CONNECT */

static void beat(struct timer *timer)
{
    struct stomp_connection *conn = CONTAINER_OF(timer, struct stomp_connection, heartbeat);
    if (!stream_congested(conn->client.stream))
        caller_reply(&conn->client, SLICE("\n"));
    timer_start(conn->client.options->loop, timer, conn->send_every_ms / 2, beat);
}

static void on_open(struct caller *client)
{
    struct stomp_connection *conn = stomp_connection_of(client);
    const struct stomp_options *options = &conn->server->options;
    uint64_t random;
    loop_random(client->options->loop, &random, sizeof random);
    snprintf(conn->session_id, sizeof conn->session_id, "session-%016" PRIx64, random);
    struct buf *out = start_reply(conn, SLICE("CONNECTED\n"));
    if (!options->hide_server)
        buf_printf(out, "server:Warren/%s\n", options->version);
    buf_printf(out, "session:%s\nheart-beat:%" PRIu64 ",%" PRIu64 "\nversion:%s\n", conn->session_id,
               conn->send_every_ms, conn->expect_every_ms, version_names[conn->reader.version]);
    send_reply(conn, SLICE(""));
    conn->connected = true;
    caller_select_confirms(client);
    caller_expect_within(client, 2 * conn->expect_every_ms);
    if (conn->send_every_ms)
        timer_start(client->options->loop, &conn->heartbeat, conn->send_every_ms / 2, beat);
}

static bool agree_version(struct slice accepted, enum stomp_version *out)
{
    bool any = !accepted.data;
    for (struct cursor c = cursor_over(accepted); cursor_left(&c);) {
        struct slice name = fields_next_item(&c, ',');
        for (enum stomp_version version = *out; version < COUNT_OF(version_names); version++) {
            if (slice_equal(name, slice_from(version_names[version]))) {
                *out = version;
                any = true;
            }
        }
    }
    return any;
}

static bool read_interval(struct cursor *c, uint64_t *out)
{
    if (!slice_to_u64(fields_next_item(c, ','), out) || *out > UINT32_MAX)
        return false;
    *out = *out ? max_u64(*out, MIN_HEARTBEAT_MS) : 0;
    return true;
}

static enum stomp_progress on_connect(struct stomp_connection *conn, const struct stomp_frame *frame)
{
    const struct stomp_options *options = &conn->server->options;
    struct slice vhost = stomp_header(frame, SLICE("host")), beats = stomp_header(frame, SLICE("heart-beat"));
    struct cursor c = cursor_over(beats);
    if (conn->greeted)
        return stomp_fail(conn, "Illegal command", "The connection has already logged in");
    conn->greeted = true;
    conn->wants_receipt = false;
    if (!agree_version(stomp_header(frame, SLICE("accept-version")), &conn->reader.version))
        return stomp_fail(conn, "Version mismatch", "Supported versions are 1.0,1.1,1.2\n");
    if (beats.data && !(read_interval(&c, &conn->expect_every_ms) && read_interval(&c, &conn->send_every_ms)))
        return stomp_fail(conn, "Invalid header", "'heart-beat' must be two numbers with a comma between them\n");
    caller_log_in(&conn->client, stomp_header(frame, SLICE("login")), stomp_header(frame, SLICE("passcode")),
                  vhost.data ? vhost : slice_from(options->vhost), options->certificate_login);
    return STOMP_DONE;
}

static enum stomp_progress on_disconnect(struct stomp_connection *conn, UNUSED const struct stomp_frame *frame)
{
    conn->leaving = true;
    return STOMP_DONE;
}

/* Frames */

static void next_stage(struct caller *client, const struct error *error)
{
    stomp_connection_of(client)->stage++;
    if (error)
        caller_reject(client, error);
}

void stomp_await(struct stomp_connection *conn)
{
    caller_await(&conn->client, next_stage);
}

bool stomp_destination(struct stomp_connection *conn, const struct stomp_frame *frame, struct destination *out)
{
    struct slice text = stomp_header(frame, SLICE("destination"));
    struct error error;
    if (!text.data)
        stomp_fail(conn, "Missing destination", "\"%.*s\" must include a 'destination' header\n",
                   SLICE_ARGS(frame->command));
    else if (!destination_parse(text, conn->server->topic_exchange, out, &error))
        stomp_fail(conn, error.code == DESTINATION_UNKNOWN ? "Unknown destination" : "Invalid destination", "%s",
                   error.text);
    else if (out->kind == DESTINATION_TEMPORARY)
        stomp_fail(conn, "Invalid destination", "'%.*s' is not a valid destination for '%.*s'\n", SLICE_ARGS(text),
                   SLICE_ARGS(frame->command));
    else
        return true;
    return false;
}

struct channel *stomp_open_channel(struct stomp_connection *conn, const struct channel_ops *ops, void *owner)
{
    struct error error;
    if (conn->by_serial.count + conn->transactions.count >= MAX_CHANNELS)
        caller_fail(&conn->client, REPLY_RESOURCE_ERROR, "a connection has at most %d subscriptions and transactions",
                    MAX_CHANNELS);
    else if (!session_may_add_channel(conn->client.session, &error))
        caller_reject(&conn->client, &error);
    else
        return channel_new(conn->client.session, (uint16_t)(++conn->last_serial % (UINT16_MAX - 1) + 1), ops, owner);
    return NULL;
}

static enum stomp_progress dispatch(struct stomp_connection *conn, const struct stomp_frame *frame)
{
    static const struct {
        const char *name;
        enum stomp_progress (*run)(struct stomp_connection *conn, const struct stomp_frame *frame);
    } commands[] = {
        {"SEND", stomp_send},           {"ACK", stomp_acknowledge},         {"NACK", stomp_acknowledge},
        {"BEGIN", stomp_begin},         {"COMMIT", stomp_commit},           {"ABORT", stomp_abort},
        {"SUBSCRIBE", stomp_subscribe}, {"UNSUBSCRIBE", stomp_unsubscribe}, {"CONNECT", on_connect},
        {"STOMP", on_connect},          {"DISCONNECT", on_disconnect},
    };
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (!slice_equal(frame->command, slice_from(commands[i].name)))
            continue;
        return conn->connected || commands[i].run == on_connect
                   ? commands[i].run(conn, frame)
                   : stomp_fail(conn, "Illegal command", "You must log in using CONNECT first");
    }
    return stomp_fail(conn, "Bad command", "Could not interpret command \"%.*s\"\n", SLICE_ARGS(frame->command));
}

static size_t read_frame(struct caller *client, struct slice input)
{
    struct stomp_connection *conn = stomp_connection_of(client);
    struct stomp_frame frame;
    struct error error;
    size_t size;
    if (conn->leaving || conn->receipt_bytes > MAX_RECEIPT_BYTES)
        return caller_wait(client);
    size_t max_bytes = conn->connected ? conn->server->options.max_body_bytes : MAX_CONNECT_BODY_BYTES;
    if (!stomp_decode(&conn->reader, input, max_bytes, &frame, &size, &error)) {
        stomp_fail(conn, "Bad frame", "%s\n", error.text);
        return 0;
    }
    if (!frame.command.size)
        return size;
    struct slice receipt = stomp_header(&frame, SLICE("receipt"));
    conn->wants_receipt = receipt.data != NULL;
    conn->receipt.size = 0;
    if (receipt.data)
        buf_put(&conn->receipt, receipt);
    enum stomp_progress progress = dispatch(conn, &frame);
    if (progress == STOMP_AGAIN || client->state == CALLER_CLOSED)
        return caller_wait(client);
    if (conn->wants_receipt)
        stomp_queue_receipt(conn, buf_slice(&conn->receipt), progress == STOMP_PUBLISHED);
    conn->wants_receipt = false;
    conn->stage = 0;
    if (conn->receipts.count || conn->leaving)
        send_receipts(conn);
    return size;
}

/* Life */

static void on_close(struct caller *client)
{
    timer_stop(&stomp_connection_of(client)->heartbeat);
}

static void connection_free(struct caller *client)
{
    struct stomp_connection *conn = stomp_connection_of(client);
    stomp_subscriptions_deinit(conn);
    stomp_transactions_deinit(conn);
    for (; conn->receipts.count; ring_pop(&conn->receipts))
        slice_free(RING_AT(&conn->receipts, struct receipt, 0)->id);
    ring_deinit(&conn->receipts);
    buf_deinit(&conn->receipt);
    buf_deinit(&conn->reader.unescaped);
    free(conn);
}

static void describe(struct caller *client, json_t *row)
{
    const struct stomp_connection *conn = stomp_connection_of(client);
    describe_protocol(client->stream, "STOMP", version_names[conn->reader.version], row);
    json_object_set_new(row, "timeout", json_integer((json_int_t)conn->expect_every_ms / 1000));
    json_object_set_new(row, "client_properties", json_pack("{ss}", "product", "STOMP client"));
}

void stomp_server_accept(void *server, struct stream *stream, SSL *tls)
{
    static const struct channel_ops channel_ops = {.on_reply = caller_on_reply, .on_confirm = caller_on_confirm};
    static const struct caller_ops ops = {.protocol = "STOMP",
                                          .channel = &channel_ops,
                                          .read = read_frame,
                                          .on_open = on_open,
                                          .on_confirm = on_confirm,
                                          .on_error = on_error,
                                          .on_close = on_close,
                                          .free = connection_free,
                                          .describe = describe};
    struct stomp_connection *conn = xcalloc(1, sizeof *conn);
    conn->server = server;
    caller_accept(&conn->client, &conn->server->options.client, &ops, &conn->server->clients, stream, tls);
}

void stomp_server_stop(void *server, const char *reason)
{
    callers_stop(&((struct stomp_server *)server)->clients, reason);
}

void *stomp_server_new(const struct stomp_options *options)
{
    struct stomp_server *server = xcalloc(1, sizeof *server);
    server->options = *options;
    server->topic_exchange = slice_from(options->topic_exchange);
    list_init(&server->clients);
    return server;
}

void stomp_server_free(void *server)
{
    buf_deinit(&((struct stomp_server *)server)->scratch);
    free(server);
}

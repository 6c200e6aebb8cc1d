#include "broker/amqp/client.h"

#include "broker/amqp/reply.h"
#include "broker/amqp/table.h"
#include "broker/node/version.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <time.h>

enum { FRAME_MAX = 128 * 1024, MAX_PAYLOAD = 16 * 1024 * 1024, KEPT_BODY_BYTES = 4 * 1024 * 1024, PULSES_PER_BEAT = 2 };

uint64_t clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static bool is_set(const char *text)
{
    return text && *text;
}

/* Reading anything but a plain file could block for ever. */
static bool use_file(SSL_CTX *context, int (*use)(SSL_CTX *, const char *), const char *what, const char *file,
                     struct error *error)
{
    struct stat facts;
    if (!is_set(file))
        return true;
    const char *reason = stat(file, &facts) != 0 ? strerror(errno) : S_ISREG(facts.st_mode) ? NULL : "it is no file";
    if (!reason && use(context, file))
        return true;
    unsigned long cause = ERR_peek_error();
    ERR_clear_error();
    if (!reason)
        reason = ERR_SYSTEM_ERROR(cause) ? strerror(ERR_GET_REASON(cause)) : ERR_reason_error_string(cause);
    return error_set(error, 0, "cannot use %s as the %s: %s", file, what, reason ? reason : "unknown format");
}

static int use_key(SSL_CTX *context, const char *file)
{
    return SSL_CTX_use_PrivateKey_file(context, file, SSL_FILETYPE_PEM);
}

SSL_CTX *client_tls_context(const struct client_tls *options, struct error *error)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    ASSERT(context);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, options->insecure ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
    /* Even an empty password keeps OpenSSL from asking the terminal for one. */
    SSL_CTX_set_default_passwd_cb_userdata(context, (char *)(options->password ? options->password : ""));
    if (!is_set(options->cacertfile) && !options->insecure)
        SSL_CTX_set_default_verify_paths(context);
    if (use_file(context, SSL_CTX_load_verify_file, "authority", options->cacertfile, error) &&
        use_file(context, SSL_CTX_use_certificate_chain_file, "certificate", options->certfile, error) &&
        use_file(context, use_key, "key", is_set(options->keyfile) ? options->keyfile : options->certfile, error))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

void clients_fail(struct clients *all, const char *format, ...)
{
    if (all->failed)
        return;
    all->failed = true;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(all->failure.text, sizeof all->failure.text, format, arguments);
    va_end(arguments);
    if (all->on_failure)
        all->on_failure(all);
}

void client_fail(struct client *client, const char *format, ...)
{
    struct buf text = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);
    const struct url *url = client->url;
    clients_fail(client->all, strchr(url->host, ':') ? "[%s]:%u: %.*s" : "%s:%u: %.*s", url->host, url->port,
                 SLICE_ARGS(buf_slice(&text)));
    buf_deinit(&text);
    client_drop(client);
}

void client_send(struct client *client, const struct method *method)
{
    if (client->stream)
        method_put(stream_output(client->stream), method->id < CHANNEL_OPEN ? 0 : CLIENT_CHANNEL, method);
}

static void set_state(struct client *client, enum client_state state)
{
    struct clients *all = client->all;
    all->opening -= client->state == CLIENT_OPENING;
    all->open -= client->state != CLIENT_CLOSED;
    client->state = state;
    all->opening += state == CLIENT_OPENING;
    all->open += state != CLIENT_CLOSED;
}

static void set_blocked(struct client *client, bool blocked)
{
    client->all->blocked += (uint64_t)blocked - client->blocked;
    client->blocked = blocked;
}

void client_drop(struct client *client)
{
    if (!client->stream)
        return;
    stream_close(client->stream);
    client->stream = NULL;
    set_state(client, CLIENT_CLOSED);
    set_blocked(client, false);
    buf_deinit(&client->body);
    buf_deinit(&client->envelope);
    timer_stop(&client->pulse);
    free(client->refusal);
    client->refusal = NULL;
}

void client_close(struct client *client)
{
    if (client->state == CLIENT_OPEN) {
        set_state(client, CLIENT_CLOSING);
        client_send(client, &(struct method){.id = CHANNEL_CLOSE, .reply_code = REPLY_SUCCESS});
    } else if (client->state == CLIENT_OPENING) {
        client_drop(client);
    }
}

void client_pause(struct client *client, bool paused)
{
    if (!client->stream || client->paused == paused)
        return;
    client->paused = paused;
    (paused ? stream_wait : stream_resume)(client->stream);
}

static struct slice text_in(struct slice table, struct slice name)
{
    struct field field;
    struct slice text;
    return table_find(table, name, &field) && field_text(field, &text) ? text : SLICE("unknown");
}

static void log_in(struct client *client, const struct method *start)
{
    struct clients *all = client->all;
    if (!all->product[0])
        snprintf(all->product, sizeof all->product, "%.*s %.*s", SLICE_ARGS(text_in(start->table, SLICE("product"))),
                 SLICE_ARGS(text_in(start->table, SLICE("version"))));
    snprintf(all->cluster_name, sizeof all->cluster_name, "%.*s",
             SLICE_ARGS(text_in(start->table, SLICE("cluster_name"))));
    static const char *const abilities[] = {"authentication_failure_close", "basic.nack", "connection.blocked",
                                            "consumer_cancel_notify", "publisher_confirms"};
    struct buf capabilities = {0}, table = {0}, secret = {0};
    for (size_t i = 0; i < COUNT_OF(abilities); i++)
        table_put_bool(&capabilities, slice_from(abilities[i]), true);
    table_put_text(&table, SLICE("product"), slice_from(all->own_product));
    if (all->connection_name)
        table_put_text(&table, SLICE("connection_name"), slice_from(all->connection_name));
    table_put_text(&table, SLICE("version"), SLICE(WARREN_VERSION));
    table_put(&table, SLICE("capabilities"), (struct field){'F', buf_slice(&capabilities)});
    bool external = all->external;
    if (!external)
        buf_printf(&secret, "%c%s%c%s", 0, client->url->user, 0, client->url->password);
    client_send(client, &(struct method){.id = CONNECTION_START_OK,
                                         .table = buf_slice(&table),
                                         .mechanisms = slice_from(external ? "EXTERNAL" : "PLAIN"),
                                         .secret = buf_slice(&secret),
                                         .locale = SLICE("en_US")});
    buf_deinit(&capabilities);
    buf_deinit(&table);
    buf_deinit(&secret);
}

static void on_pulse(struct timer *timer)
{
    struct client *client = CONTAINER_OF(timer, struct client, pulse);
    uint64_t heard_bytes = stream_bytes_read(client->stream);
    client->silent_pulses = heard_bytes != client->heard_bytes || client->paused ? 0 : client->silent_pulses + 1;
    client->heard_bytes = heard_bytes;
    if (client->silent_pulses >= 2 * PULSES_PER_BEAT) {
        client_fail(client, "lost the connection: the broker missed two heartbeats");
        return;
    }
    if (!stream_congested(client->stream))
        frame_put(stream_output(client->stream), FRAME_HEARTBEAT, 0, SLICE(""));
    timer_start(client->all->loop, timer, client->all->heartbeat_s * UINT64_C(1000) / PULSES_PER_BEAT, on_pulse);
}

static void tune(struct client *client, const struct method *offer)
{
    client->frame_max =
        offer->frame_max ? (uint32_t)max_u64(min_u64(offer->frame_max, FRAME_MAX), FRAME_MIN_SIZE) : FRAME_MAX;
    client_send(client, &(struct method){.id = CONNECTION_TUNE_OK,
                                         .channel_max = 1,
                                         .frame_max = client->frame_max,
                                         .heartbeat_s = client->all->heartbeat_s});
    client_send(client, &(struct method){.id = CONNECTION_OPEN, .vhost = slice_from(client->url->vhost)});
    if (client->all->heartbeat_s)
        on_pulse(&client->pulse);
}

static void reopen_channel(struct client *client, const struct method *close)
{
    client->refusal = xmalloc(sizeof *client->refusal);
    error_set(client->refusal, close->reply_code, "%.*s", SLICE_ARGS(close->text));
    client_send(client, &(struct method){.id = CHANNEL_CLOSE_OK});
    client_send(client, &(struct method){.id = CHANNEL_OPEN});
}

static void report_refusal(struct client *client)
{
    struct error *refusal = client->refusal;
    client->refusal = NULL;
    client->ops->on_refusal(client, refusal);
    free(refusal);
}

static void finish_closing(struct client *client)
{
    client_drop(client);
    if (client->ops->on_closed)
        client->ops->on_closed(client);
}

static void handle_rare_method(struct client *client, const struct method *m)
{
    client->all->replies += m->id != BASIC_GET_EMPTY;
    if (m->id == CONNECTION_START) {
        log_in(client, m);
    } else if (m->id == CONNECTION_TUNE) {
        tune(client, m);
    } else if (m->id == CONNECTION_OPEN_OK) {
        client_send(client, &(struct method){.id = CHANNEL_OPEN});
    } else if (m->id == CHANNEL_OPEN_OK && client->state == CLIENT_OPENING) {
        set_state(client, CLIENT_OPEN);
        if (client->ops->on_open)
            client->ops->on_open(client);
    } else if (m->id == CHANNEL_OPEN_OK && client->refusal) {
        report_refusal(client);
    } else if (m->id == CHANNEL_CLOSE && client->state == CLIENT_OPEN && client->ops->expects_refusal &&
               !client->refusal && client->ops->expects_refusal(client)) {
        reopen_channel(client, m);
    } else if (m->id == CONNECTION_CLOSE || m->id == CHANNEL_CLOSE) {
        client_fail(client, "the broker closed the %s: %u %.*s", m->id == CHANNEL_CLOSE ? "channel" : "connection",
                    m->reply_code, SLICE_ARGS(m->text));
    } else if (m->id == CONNECTION_BLOCKED || m->id == CONNECTION_UNBLOCKED) {
        set_blocked(client, m->id == CONNECTION_BLOCKED);
    } else if (m->id == CHANNEL_CLOSE_OK && client->state == CLIENT_CLOSING) {
        client_send(client, &(struct method){.id = CONNECTION_CLOSE, .reply_code = REPLY_SUCCESS});
    } else if (m->id == CONNECTION_CLOSE_OK && client->state == CLIENT_CLOSING) {
        finish_closing(client);
    } else if (m->id == BASIC_CANCEL && client->state == CLIENT_OPEN) {
        client_fail(client, "the broker cancelled a consumer: its queue was deleted or is down");
    } else if (client->state == CLIENT_OPEN && client->ops->on_method) {
        client->ops->on_method(client, m);
    }
}

INLINE void confirm(struct client *client, const struct method *m)
{
    if (client->ops->on_confirm)
        client->ops->on_confirm(client, m->delivery_tag, m->multiple, m->id == BASIC_ACK);
}

INLINE void expect_content(struct client *client, const struct method *m, uint64_t consumer)
{
    client->arrival.method = m->id;
    client->arrival.redelivered = m->redelivered;
    client->arrival.delivery_tag = m->delivery_tag;
    client->arrival.consumer = consumer;
    client->next_frame = FRAME_HEADER;
    if (client->keep_envelope) {
        client->envelope.size = 0;
        buf_shortstr(&client->envelope, m->exchange);
        buf_shortstr(&client->envelope, m->routing_key);
    }
}

static bool handle_any_method(struct client *client, struct slice payload)
{
    struct method m;
    if (!method_decode(payload, &m))
        return false;
    if (m.id == BASIC_GET_OK || m.id == BASIC_RETURN)
        expect_content(client, &m, 0);
    else if (m.id == BASIC_NACK)
        confirm(client, &m);
    else
        handle_rare_method(client, &m);
    return true;
}

INLINE bool handle_method(struct client *client, struct slice payload)
{
    uint32_t id = method_peek(payload);
    struct method m = {0};
    uint64_t consumer;
    if (id == BASIC_DELIVER) {
        if (!method_decode_inline(BASIC_DELIVER, payload, &m))
            return false;
        expect_content(client, &m, slice_to_u64(m.consumer_tag, &consumer) ? consumer : UINT64_MAX);
    } else if (id == BASIC_ACK) {
        if (!method_decode_inline(BASIC_ACK, payload, &m))
            return false;
        confirm(client, &m);
    } else {
        return handle_any_method(client, payload);
    }
    return true;
}

INLINE void complete(struct client *client, struct slice body)
{
    client->next_frame = FRAME_METHOD;
    client->arrival.body = body;
    client->body.size = 0;
    if (client->state == CLIENT_OPEN && client->ops->on_message)
        client->ops->on_message(client, &client->arrival);
    if (UNLIKELY(client->body.capacity > KEPT_BODY_BYTES))
        buf_deinit(&client->body);
}

INLINE bool handle_header(struct client *client, struct slice payload)
{
    struct content_header header;
    if (!content_header_decode(payload, &header))
        return false;
    if (UNLIKELY(header.body_bytes > client->all->max_body_bytes)) {
        client_fail(client, "a message of %" PRIu64 " bytes is larger than the limit of %u", header.body_bytes,
                    client->all->max_body_bytes);
        return true;
    }
    if (client->keep_envelope) {
        buf_put(&client->envelope, header.properties);
        struct cursor c = cursor_over(buf_slice(&client->envelope));
        client->arrival.exchange = cursor_shortstr(&c);
        client->arrival.routing_key = cursor_shortstr(&c);
        client->arrival.properties = cursor_rest(&c);
    }
    client->body_bytes = header.body_bytes;
    client->next_frame = FRAME_BODY;
    if (!header.body_bytes)
        complete(client, SLICE(""));
    return true;
}

INLINE bool handle_body(struct client *client, struct slice payload)
{
    if (UNLIKELY(client->body.size || payload.size != client->body_bytes)) {
        buf_put(&client->body, payload);
        payload = buf_slice(&client->body);
    }
    if (payload.size != client->body_bytes)
        return payload.size < client->body_bytes;
    complete(client, payload);
    return true;
}

INLINE bool handle_frame(struct client *client, const struct frame *frame)
{
    if (UNLIKELY(frame->channel != CLIENT_CHANNEL))
        return frame->type == FRAME_HEARTBEAT ||
               (frame->type == FRAME_METHOD && handle_any_method(client, frame->payload));
    if (frame->type != client->next_frame)
        return false;
    if (frame->type == FRAME_METHOD)
        return handle_method(client, frame->payload);
    return frame->type == FRAME_HEADER ? handle_header(client, frame->payload) : handle_body(client, frame->payload);
}

static size_t on_data(void *owner, struct slice data)
{
    struct client *client = owner;
    const struct stream *stream = client->stream;
    if (!client->greeted && data.data[0] != FRAME_METHOD) {
        client_fail(client, "this is not an AMQP 0-9-1 port; one with TLS needs amqps://");
        return data.size;
    }
    client->greeted = true;
    client->read_ns = clock_ns();
    size_t used = 0;
    while (client->stream == stream && !client->paused) {
        struct frame frame;
        enum frame_status status = frame_decode(slice_of(data.data + used, data.size - used), MAX_PAYLOAD, &frame);
        if (status == FRAME_NO_START || status == FRAME_PARTIAL)
            break;
        if (status != FRAME_WHOLE || !handle_frame(client, &frame))
            client_fail(client, "the broker sent a malformed or unexpected frame");
        else
            used += frame.size + FRAME_OVERHEAD;
    }
    return used;
}

static void on_drain(void *owner)
{
    struct client *client = owner;
    if (client->state == CLIENT_OPEN && client->ops->on_drain)
        client->ops->on_drain(client);
}

static void on_end(void *owner, const char *why)
{
    struct client *client = owner;
    client_fail(client, "%s: %s", client->state == CLIENT_OPENING ? "cannot connect" : "lost the connection", why);
}

static SSL *tls_for(const struct clients *all, const char *host)
{
    SSL *tls = SSL_new(all->tls);
    ASSERT(tls);
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host)) {
        bool named = SSL_set1_host(tls, host) && SSL_set_tlsext_host_name(tls, host);
        ASSERT(named); /* It has 1 to 255 bytes. */
    }
    return tls;
}

void client_open(struct client *client, struct clients *all, const struct url *url, const struct client_ops *ops)
{
    static const struct stream_ops stream_ops = {.on_data = on_data, .on_drain = on_drain, .on_end = on_end};
    *client = (struct client){.all = all, .ops = ops, .url = url, .next_frame = FRAME_METHOD};
    set_state(client, CLIENT_OPENING);
    client->stream = stream_connect(all->net, url->host, url->port);
    stream_start(client->stream,
                 url->tls ? tls_for(all, is_set(all->server_name) ? all->server_name : url->host) : NULL, &stream_ops,
                 client);
    buf_put(stream_output(client->stream), PROTOCOL_HEADER);
}

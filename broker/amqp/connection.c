#include "broker/amqp/connection.h"

#include "broker/amqp/amqp_channel.h"
#include "broker/amqp/describe.h"
#include "broker/amqp/handshake.h"
#include "broker/amqp/input.h"
#include "broker/amqp/table.h"
#include "broker/session/session.h"
#include "common/utf8.h"

#include <stdarg.h>

enum {
    CLOSE_OK_TIMEOUT_MS = 3000,
    TICKS_PER_HEARTBEAT = 2,
    SILENT_TICKS_ALLOWED = 2 * TICKS_PER_HEARTBEAT,
};

static void reap(struct task *task)
{
    struct connection *conn = CONTAINER_OF(task, struct connection, reap);
    size_t position = 0;
    for (struct amqp_channel *ch; (ch = idmap_next(&conn->channels, &position));)
        amqp_channel_free(ch);
    idmap_deinit(&conn->channels);
    slice_free(conn->name);
    slice_free(conn->user);
    slice_free(conn->client_properties);
    free(conn);
}

/* After this nothing calls back but the stream. */
static void end_session(struct connection *conn)
{
    login_abandon(&conn->login);
    timer_stop(&conn->heartbeat);
    if (conn->session)
        session_close(conn->session);
    conn->session = NULL;
}

static void release(struct connection *conn, void (*close_stream)(struct stream *stream))
{
    if (conn->state == CONNECTION_CLOSED)
        return;
    conn->state = CONNECTION_CLOSED;
    end_session(conn);
    timer_stop(&conn->deadline);
    task_cancel(&conn->wake);
    task_cancel(&conn->next_turn);
    list_remove(&conn->link);
    close_stream(conn->stream);
    loop_defer(conn->options->loop, &conn->reap, reap);
}

void connection_hang_up(struct connection *conn)
{
    release(conn, stream_finish);
}

/* Channel zero stands for the connection. */
static void log_closing(const struct connection *conn, uint16_t channel, enum log_level level, struct slice why)
{
    struct client_logs *logs = conn->options->logs;
    char part[sizeof "channel 65535 of "] = "";
    if (channel)
        (void)snprintf(part, sizeof part, "channel %u of ", channel);
    log_gated(level == LOG_LEVEL_WARNING ? &logs->faults : &logs->connections, level,
              "closing %sAMQP connection %.*s%s%.*s%s: %.*s", part, SLICE_ARGS(conn->name),
              conn->user.size ? " of user '" : "", SLICE_ARGS(conn->user), conn->user.size ? "'" : "", SLICE_ARGS(why));
}

void connection_drop(struct connection *conn, const char *why)
{
    /* Health checks connect and leave, and a client that was told to close need not answer. */
    bool expected = stream_bytes_read(conn->stream) == 0 || conn->state > CONNECTION_RUNNING;
    log_closing(conn, 0, expected ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARNING, slice_from(why));
    release(conn, stream_close);
}

void connection_note_reply(struct connection *conn, size_t bytes)
{
    if (stream_congested(conn->stream))
        conn->unread_reply_bytes += bytes;
}

void connection_send(struct connection *conn, uint16_t channel, const struct method *method)
{
    struct buf *out = stream_output(conn->stream);
    size_t before = out->size;
    method_put(out, channel, method);
    connection_note_reply(conn, out->size - before);
}

void connection_send_close(struct connection *conn, uint16_t channel, uint32_t cause, const struct error *error)
{
    struct buf text = {0};
    buf_printf(&text, "%s - %s", reply_name(error->code), error->text);
    bool login_refused = error->code == REPLY_ACCESS_REFUSED && conn->state < CONNECTION_AWAITS_TUNE_OK;
    if (!login_refused) /* That has its own line, which says more. */
        log_closing(conn, channel, error->code == REPLY_CONNECTION_FORCED ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING,
                    buf_slice(&text));
    if (text.size > UINT8_MAX || !utf8_valid(buf_slice(&text))) {
        struct slice ellipsis = SLICE("...");
        text.size = utf8_valid_bytes(slice_of(text.data, min_u64(text.size, UINT8_MAX - ellipsis.size)));
        buf_put(&text, ellipsis);
    }
    connection_send(conn, channel,
                    &(struct method){.id = channel ? CHANNEL_CLOSE : CONNECTION_CLOSE,
                                     .reply_code = (uint16_t)error->code,
                                     .text = buf_slice(&text),
                                     .failed_method = cause});
    buf_deinit(&text);
}

static void on_deadline(struct timer *timer)
{
    struct connection *conn = CONTAINER_OF(timer, struct connection, deadline);
    if (conn->state == CONNECTION_AWAITS_CLOSE_OK)
        connection_hang_up(conn);
    else
        connection_drop(conn, "the handshake took too long");
}

void connection_fail(struct connection *conn, int code, uint32_t cause, const char *format, ...)
{
    if (conn->state >= CONNECTION_AWAITS_CLOSE_OK)
        return;
    struct error error = {.code = code};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error.text, sizeof error.text, format, arguments);
    va_end(arguments);

    bool can_wait = conn->state >= CONNECTION_AWAITS_TUNE_OK && !conn->ended;
    if (conn->state != CONNECTION_AWAITS_HEADER)
        connection_send_close(conn, 0, cause, &error);
    if (!can_wait) {
        connection_hang_up(conn);
        return;
    }
    conn->state = CONNECTION_AWAITS_CLOSE_OK;
    end_session(conn);
    timer_start(conn->options->loop, &conn->deadline, CLOSE_OK_TIMEOUT_MS, on_deadline);
    input_wake(conn);
}

static void on_finished(void *owner)
{
    struct connection *conn = owner;
    connection_send(conn, 0, &(struct method){.id = CONNECTION_CLOSE_OK});
    log_closing(conn, 0, LOG_LEVEL_INFO, SLICE("the client closed it"));
    connection_hang_up(conn);
}

void connection_finish(struct connection *conn)
{
    bool was_open = conn->state == CONNECTION_RUNNING;
    conn->state = CONNECTION_FINISHING;
    if (was_open)
        session_finish(conn->session, on_finished);
    else
        on_finished(conn);
}

static void on_tick(struct timer *timer)
{
    struct connection *conn = CONTAINER_OF(timer, struct connection, heartbeat);
    /* A client cannot be heard while we do not read, and one that is blocked may be stuck in a write.
     * One that we wait for shows that it is alive by reading. */
    bool awaited = input_awaits_reader(conn);
    bool excused = conn->blocked || (conn->waiting && !awaited);
    uint64_t progress = awaited ? stream_bytes_written(conn->stream) : stream_bytes_read(conn->stream);
    conn->silent_ticks = excused || progress != conn->progress_at_tick ? 0 : conn->silent_ticks + 1;
    conn->progress_at_tick = progress;
    if (conn->silent_ticks >= SILENT_TICKS_ALLOWED) {
        connection_drop(conn, "missed heartbeats from the client");
        return;
    }
    if (!stream_congested(conn->stream))
        frame_put(stream_output(conn->stream), FRAME_HEARTBEAT, 0, SLICE(""));
    connection_start_heartbeats(conn);
}

void connection_start_heartbeats(struct connection *conn)
{
    if (conn->heartbeat_s)
        timer_start(conn->options->loop, &conn->heartbeat, conn->heartbeat_s * UINT64_C(1000) / TICKS_PER_HEARTBEAT,
                    on_tick);
}

static void log_opening(const struct connection *conn)
{
    struct field field;
    struct slice title = {0};
    bool titled = table_find(conn->client_properties, SLICE("connection_name"), &field) && field_text(field, &title);
    log_gated(&conn->options->logs->connections, LOG_LEVEL_INFO,
              "AMQP connection %.*s opened by user '%.*s' in vhost '%.*s'%s%.*s%s", SLICE_ARGS(conn->name),
              SLICE_ARGS(conn->user), SLICE_ARGS(session_vhost(conn->session)), titled ? ", named '" : "",
              SLICE_ARGS(title), titled ? "'" : "");
}

static void on_open(void *owner, const struct error *error)
{
    struct connection *conn = owner;
    if (error) {
        connection_fail(conn, error->code, CONNECTION_OPEN, "%s", error->text);
        return;
    }
    conn->state = CONNECTION_RUNNING;
    log_opening(conn);
    connection_send(conn, 0, &(struct method){.id = CONNECTION_OPEN_OK});
    input_wake(conn);
}

static void on_evict(void *owner, const struct error *error)
{
    connection_fail(owner, error->code, 0, "%s", error->text);
}

static void on_resume(void *owner)
{
    input_wake_starved(owner);
}

static void on_blocked(void *owner, const char *reason)
{
    struct connection *conn = owner;
    conn->blocked = reason != NULL;
    if (conn->hears_blocked) {
        struct slice text = slice_from(reason ? reason : "");
        text.size = min_u64(text.size, UINT8_MAX);
        connection_send(conn, 0,
                        &(struct method){.id = reason ? CONNECTION_BLOCKED : CONNECTION_UNBLOCKED, .text = text});
    }
    input_wake(conn);
}

void connection_open(struct connection *conn, struct slice vhost)
{
    static const struct session_ops ops = {.on_open = on_open,
                                           .on_evict = on_evict,
                                           .on_resume = on_resume,
                                           .on_blocked = on_blocked,
                                           .describe = describe_connection};
    timer_stop(&conn->deadline);
    conn->state = CONNECTION_OPENING;
    conn->session =
        session_new(conn->options->sessions,
                    &(struct session_options){.name = conn->name, .user = conn->user, .ops = &ops, .owner = conn});
    session_open(conn->session, vhost);
}

static void on_drain(void *owner)
{
    struct connection *conn = owner;
    conn->unread_reply_bytes = 0;
    if (conn->state == CONNECTION_RUNNING && !conn->ended)
        session_set_congested(conn->session, false);
    input_wake_starved(conn);
}

static void on_traffic(void *owner)
{
    const struct connection *conn = owner;
    if (conn->session)
        session_note_octets(conn->session, stream_bytes_read(conn->stream), stream_bytes_written(conn->stream));
}

static void on_end(void *owner, const char *why)
{
    struct connection *conn = owner;
    if (conn->state != CONNECTION_RUNNING || !conn->held_bytes) {
        connection_drop(conn, why);
        return;
    }
    /* A client may send a no-wait request, publish and leave. Its messages still count. */
    conn->ended = true;
    session_set_congested(conn->session, true);
    input_wake_starved(conn);
}

void connection_accept(const struct amqp_options *options, struct list *list, struct stream *stream, SSL *tls)
{
    static const struct stream_ops ops = {
        .on_data = input_receive, .on_drain = on_drain, .on_traffic = on_traffic, .on_end = on_end};
    struct connection *conn = xcalloc(1, sizeof *conn);
    conn->options = options;
    conn->stream = stream;
    conn->name = describe_ends(stream);
    conn->frame_max = HANDSHAKE_FRAME_MAX;
    list_init(&conn->ready);
    list_init(&conn->starved);
    list_push(list, &conn->link);
    timer_start(options->loop, &conn->deadline, options->handshake_timeout_ms, on_deadline);
    stream_start(stream, tls, &ops, conn);
}

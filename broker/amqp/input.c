#include "broker/amqp/input.h"

#include "broker/amqp/amqp_channel.h"
#include "broker/amqp/handshake.h"
#include "broker/amqp/table.h"
#include "broker/session/session.h"
#include "common/utf8.h"

enum {
    MAX_HELD_BYTES = 256 * 1024,
    MAX_UNREAD_REPLY_BYTES = 4 * 1024 * 1024,
    /* A body frame is handled in pieces as it arrives, so that the stream need not keep it. */
    MIN_PIECE_BYTES = 2048,
    TURN_MS = 10,
    FRAMES_PER_CLOCK_READING = 64,
};

bool input_awaits_reader(const struct connection *conn)
{
    return conn->unread_reply_bytes > MAX_UNREAD_REPLY_BYTES && !conn->ended;
}

static void on_next_turn(struct task *task)
{
    input_wake_starved(CONTAINER_OF(task, struct connection, next_turn));
}

/* A turn is timed from its first look at the clock, so what others did earlier in the pass does not shorten it. */
__attribute__((noinline)) static bool turn_is_over(struct connection *conn)
{
    struct loop *loop = conn->options->loop;
    uint64_t age_ms = loop_pass_age_ms(loop);
    if (conn->turn_pass_ms != loop_now_ms(loop)) {
        conn->turn_pass_ms = loop_now_ms(loop);
        conn->turn_end_ms = age_ms + TURN_MS;
    }
    bool over = age_ms >= conn->turn_end_ms;
    conn->unclocked_frames = over ? 0 : FRAMES_PER_CLOCK_READING;
    if (over)
        loop_yield(loop, &conn->next_turn, on_next_turn);
    return over;
}

/* Ask before each frame that may have a reply. After a yes, input_wake_starved follows. */
static inline bool must_wait(struct connection *conn)
{
    return input_awaits_reader(conn) || (UNLIKELY(!conn->unclocked_frames--) && turn_is_over(conn));
}

void input_refuse_method(struct connection *conn, struct slice payload)
{
    uint32_t id = method_peek(payload);
    if (method_name(id))
        connection_fail(conn, REPLY_FRAME_ERROR, id, "cannot decode '%s'", method_name(id));
    else
        connection_fail(conn, REPLY_FRAME_ERROR, id, "unknown method %u of class %u", id & UINT16_MAX,
                        method_class(id));
}

static bool names_valid(const struct method *m)
{
    return utf8_valid(m->queue) && utf8_valid(m->exchange) && utf8_valid(m->destination) &&
           utf8_valid(m->routing_key) && utf8_valid(m->type) && utf8_valid(m->consumer_tag) && utf8_valid(m->vhost);
}

bool input_decode_method(struct connection *conn, struct slice payload, struct method *out)
{
    if (!method_decode(payload, out))
        input_refuse_method(conn, payload);
    else if (!table_valid(out->table))
        connection_fail(conn, REPLY_FRAME_ERROR, out->id, "field table is malformed or nested more than %d deep",
                        TABLE_MAX_DEPTH);
    else if (!names_valid(out))
        connection_fail(conn, REPLY_FRAME_ERROR, out->id, "Malformed UTF-8 in shortstr");
    else
        return true;
    return false;
}

/* Each handle_* function returns false to leave the frame unread. */

static bool handle_connection_method(struct connection *conn, struct slice payload)
{
    struct method method;
    if (!input_decode_method(conn, payload, &method))
        return true;
    if (method.id == CONNECTION_CLOSE) {
        if (conn->held_bytes || conn->requests) /* What the client sent before comes first. */
            return false;
        connection_finish(conn);
    } else if (conn->state != CONNECTION_RUNNING) {
        handshake_step(conn, &method);
    } else if (method.id == CONNECTION_UPDATE_SECRET) {
        if (must_wait(conn))
            return false;
        /* A password does not expire, so there is nothing to renew. */
        connection_send(conn, 0, &(struct method){.id = CONNECTION_UPDATE_SECRET_OK});
    } else {
        connection_fail(conn, REPLY_CHANNEL_ERROR, method.id, "unexpected method in connection state running");
    }
    return true;
}

static void handle_while_closing(struct connection *conn, const struct frame *frame)
{
    uint32_t id = frame->type == FRAME_METHOD && frame->channel == 0 ? method_peek(frame->payload) : 0;
    if (id == CONNECTION_CLOSE)
        connection_send(conn, 0, &(struct method){.id = CONNECTION_CLOSE_OK});
    if (id == CONNECTION_CLOSE || id == CONNECTION_CLOSE_OK)
        connection_hang_up(conn);
}

static bool for_channel(const struct frame *frame)
{
    return frame->channel != 0 && frame->type >= FRAME_METHOD && frame->type <= FRAME_BODY;
}

/* Everything but the frames of a running connection's channels. */
__attribute__((noinline)) static bool handle_other(struct connection *conn, const struct frame *frame)
{
    if (conn->state == CONNECTION_LOGGING_IN || conn->state == CONNECTION_OPENING)
        return false;
    if (conn->state == CONNECTION_FINISHING)
        return true;
    if (conn->state == CONNECTION_AWAITS_CLOSE_OK)
        handle_while_closing(conn, frame);
    else if (frame->channel == 0 && frame->type == FRAME_METHOD)
        return handle_connection_method(conn, frame->payload);
    else if (for_channel(frame))
        connection_fail(conn, REPLY_CHANNEL_ERROR, 0, "frame on channel %u before 'connection.open'", frame->channel);
    else if (frame->type == FRAME_HEARTBEAT ? frame->payload.size > 0
                                            : frame->type != FRAME_HEADER && frame->type != FRAME_BODY)
        connection_fail(conn, REPLY_FRAME_ERROR, 0, "type %u: unknown_frame", frame->type);
    else if (frame->type != FRAME_HEARTBEAT || frame->channel != 0 || conn->state == CONNECTION_AWAITS_START_OK)
        connection_fail(conn, REPLY_UNEXPECTED_FRAME, 0, "type %u on channel %u", frame->type, frame->channel);
    return true;
}

static bool is_settlement(uint32_t id)
{
    return id == BASIC_ACK || id == BASIC_NACK || id == BASIC_REJECT;
}

__attribute__((noinline)) static bool hold(struct amqp_channel *ch, const struct frame *frame)
{
    struct connection *conn = ch->conn;
    uint32_t id = frame->type == FRAME_METHOD ? method_peek(frame->payload) : BASIC_PUBLISH;
    /* Consumers are what ends an alarm. */
    if (conn->blocked && is_settlement(id) && amqp_channel_may_settle(ch) && !ch->holds_commands)
        return amqp_channel_handle(ch, frame);
    if (conn->held_bytes >= MAX_HELD_BYTES)
        return false;
    ch->holds_commands |= id != BASIC_PUBLISH;
    frame_put(&ch->held, frame->type, frame->channel, frame->payload);
    conn->held_bytes += frame->payload.size + FRAME_OVERHEAD;
    return true;
}

static void starve(struct amqp_channel *ch)
{
    list_remove(&ch->link);
    list_push(&ch->conn->starved, &ch->link);
}

static struct amqp_channel *find_channel(struct connection *conn, uint16_t number)
{
    struct amqp_channel *ch = idmap_get(&conn->channels, number);
    if (!ch) {
        ch = amqp_channel_new(conn, number);
        idmap_put(&conn->channels, number, ch);
    }
    conn->recent = ch;
    return ch;
}

INLINE bool handle_frame(struct connection *conn, const struct frame *frame)
{
    if (UNLIKELY(conn->state != CONNECTION_RUNNING || !for_channel(frame)))
        return handle_other(conn, frame);
    if (UNLIKELY(must_wait(conn)))
        return false;
    struct amqp_channel *ch = conn->recent;
    if (UNLIKELY(!ch || ch->number != frame->channel))
        ch = find_channel(conn, frame->channel);
    if (UNLIKELY(ch->request || ch->held.size))
        return hold(ch, frame);
    if (LIKELY(amqp_channel_handle(ch, frame)))
        return true;
    if (!conn->blocked || !conn->receives || !hold(ch, frame))
        return false;
    starve(ch);
    return true;
}

/* The frames that follow cannot be found, so close-ok cannot be awaited. */
static void lose_framing(struct connection *conn, enum frame_status status, const struct frame *frame)
{
    if (status == FRAME_TOO_LARGE)
        connection_fail(conn, REPLY_FRAME_ERROR, 0, "type %u: {frame_too_large,%u,%u}", frame->type, frame->size,
                        conn->frame_max - FRAME_OVERHEAD);
    else
        connection_fail(conn, REPLY_FRAME_ERROR, 0, "type %u: invalid_frame_end_marker", frame->type);
    connection_hang_up(conn);
}

/* Each take_* function returns how much input it used: none if it needs more, or if the connection must wait. */

INLINE size_t take(struct connection *conn, const struct frame *frame, size_t bytes)
{
    if (LIKELY(handle_frame(conn, frame)))
        return bytes;
    conn->waiting = true;
    return 0;
}

/* Handles the start of a body frame's payload as a frame of its own. The last byte waits for the end marker. */
__attribute__((noinline)) static size_t take_piece(struct connection *conn, struct frame frame, size_t start_bytes)
{
    if (frame.type != FRAME_BODY || frame.payload.size < MIN_PIECE_BYTES)
        return 0;
    frame.payload.size = min_u64(frame.payload.size, frame.size - 1);
    size_t used = take(conn, &frame, start_bytes + frame.payload.size);
    if (used) {
        conn->body_frame_left = frame.size - (uint32_t)frame.payload.size;
        conn->body_frame_channel = frame.channel;
    }
    return used;
}

__attribute__((noinline)) static size_t take_rest_of_body_frame(struct connection *conn, struct slice input)
{
    struct frame frame = {FRAME_BODY, conn->body_frame_channel, conn->body_frame_left, input};
    if (input.size <= frame.size)
        return take_piece(conn, frame, 0);
    struct cursor c = cursor_over(input);
    frame.payload = cursor_bytes(&c, frame.size);
    if (cursor_u8(&c) != FRAME_END) {
        lose_framing(conn, FRAME_BAD_END, &frame);
        return 0;
    }
    size_t used = take(conn, &frame, (size_t)frame.size + 1);
    if (used)
        conn->body_frame_left = 0;
    return used;
}

INLINE size_t take_next(struct connection *conn, struct slice input)
{
    if (UNLIKELY(conn->state == CONNECTION_AWAITS_HEADER))
        return handshake_greet(conn, input);
    if (UNLIKELY(conn->body_frame_left))
        return take_rest_of_body_frame(conn, input);
    struct frame frame;
    /* Like RabbitMQ, tolerate the clients that forget to count the framing towards frame_max. */
    enum frame_status status = frame_decode(input, conn->frame_max, &frame);
    if (LIKELY(status == FRAME_WHOLE))
        return take(conn, &frame, (size_t)frame.size + FRAME_OVERHEAD);
    if (status == FRAME_PARTIAL)
        return take_piece(conn, frame, FRAME_START_BYTES);
    if (status != FRAME_NO_START)
        lose_framing(conn, status, &frame);
    return 0;
}

size_t input_receive(void *owner, struct slice input)
{
    struct connection *conn = owner;
    struct cursor c = cursor_over(input);
    size_t used = 1;
    while (used && conn->state != CONNECTION_CLOSED) {
        used = take_next(conn, slice_of(c.at, cursor_left(&c)));
        cursor_skip(&c, used);
    }
    content_return_input(conn);
    if (conn->waiting && conn->state != CONNECTION_CLOSED) {
        /* An alarm may last, so a client that leaves meanwhile is not kept for the sake of its unread messages. */
        if (conn->blocked)
            stream_pause(conn->stream);
        else
            stream_wait(conn->stream);
    }
    return input.size - cursor_left(&c);
}

static void replay(struct amqp_channel *ch)
{
    struct connection *conn = ch->conn;
    struct cursor c = cursor_over(buf_slice(&ch->held));
    cursor_skip(&c, ch->replayed_bytes);
    struct frame frame;
    while (!ch->request && conn->state == CONNECTION_RUNNING &&
           frame_decode(slice_of(c.at, cursor_left(&c)), UINT32_MAX, &frame) == FRAME_WHOLE) {
        if (must_wait(conn) || !amqp_channel_handle(ch, &frame)) {
            starve(ch);
            break;
        }
        cursor_skip(&c, (size_t)frame.size + FRAME_OVERHEAD);
        conn->held_bytes -= (size_t)frame.size + FRAME_OVERHEAD;
    }
    content_return_input(conn);
    ch->replayed_bytes = ch->held.size - cursor_left(&c);
    if (!cursor_left(&c)) {
        buf_deinit(&ch->held);
        ch->replayed_bytes = 0;
        ch->holds_commands = false;
    } else if (ch->replayed_bytes > cursor_left(&c)) {
        buf_drop(&ch->held, ch->replayed_bytes);
        ch->replayed_bytes = 0;
    }
}

static void forget_channel(struct amqp_channel *ch)
{
    struct connection *conn = ch->conn;
    if (conn->recent == ch)
        conn->recent = NULL;
    list_remove(&ch->link);
    idmap_remove(&conn->channels, ch->number);
    amqp_channel_free(ch);
}

static void on_wake(struct task *task)
{
    struct connection *conn = CONTAINER_OF(task, struct connection, wake);
    for (struct list *link; conn->state == CONNECTION_RUNNING && (link = list_pop(&conn->ready));) {
        struct amqp_channel *ch = CONTAINER_OF(link, struct amqp_channel, link);
        replay(ch);
        if (ch->state == CHANNEL_IS_CLOSED && !ch->held.size)
            forget_channel(ch);
    }
    if (conn->state == CONNECTION_CLOSED)
        return;
    if (conn->ended) {
        if (!conn->held_bytes || conn->blocked)
            connection_drop(conn, "the client closed its socket");
    } else if (conn->waiting) {
        conn->waiting = false;
        stream_resume(conn->stream);
    }
}

void input_wake(struct connection *conn)
{
    if (conn->state != CONNECTION_CLOSED)
        loop_defer(conn->options->loop, &conn->wake, on_wake);
}

void input_wake_starved(struct connection *conn)
{
    list_splice(&conn->ready, &conn->starved);
    input_wake(conn);
}

void input_wake_channel(struct amqp_channel *ch)
{
    list_remove(&ch->link);
    list_push(&ch->conn->ready, &ch->link);
    input_wake(ch->conn);
}

#include "broker/amqp/amqp_channel.h"

#include "broker/amqp/command.h"
#include "broker/amqp/input.h"
#include "broker/amqp/output.h"

struct amqp_channel *amqp_channel_new(struct connection *conn, uint16_t number)
{
    struct amqp_channel *ch = xcalloc(1, sizeof *ch);
    ch->conn = conn;
    ch->number = number;
    return ch;
}

void amqp_channel_free(struct amqp_channel *ch)
{
    content_reset(ch);
    buf_deinit(&ch->held);
    free(ch);
}

static void answer(struct amqp_channel *ch, uint32_t id)
{
    connection_send(ch->conn, ch->number, &(struct method){.id = id});
}

static void leave_session(struct amqp_channel *ch, enum amqp_channel_state state)
{
    if (ch->channel)
        channel_close(ch->channel);
    ch->channel = NULL;
    ch->transactional = false;
    ch->state = state;
    if (state == CHANNEL_IS_CLOSED)
        ch->conn->open_channels--;
    content_reset(ch);
    input_wake_channel(ch);
}

uint32_t amqp_channel_end_request(struct amqp_channel *ch)
{
    uint32_t id = ch->request;
    ch->request = 0;
    ch->conn->requests--;
    if (id == CHANNEL_CLOSE)
        leave_session(ch, CHANNEL_IS_CLOSED);
    else if (ch->held.size || ch->conn->waiting)
        input_wake_channel(ch);
    return id;
}

void amqp_channel_fail(struct amqp_channel *ch, uint32_t cause, const struct error *error)
{
    if (reply_closes_connection(error->code)) {
        connection_fail(ch->conn, error->code, cause, "%s", error->text);
        return;
    }
    if (ch->request && amqp_channel_end_request(ch) == CHANNEL_CLOSE) {
        answer(ch, CHANNEL_CLOSE_OK);
        return;
    }
    leave_session(ch, CHANNEL_AWAITS_CLOSE_OK);
    connection_send_close(ch->conn, ch->number, cause, error);
}

static void start_request(struct amqp_channel *ch, const struct method *m)
{
    ch->request = m->id;
    ch->no_wait = m->no_wait;
    ch->conn->requests++;
}

static void ask_session(struct amqp_channel *ch, const struct method *m)
{
    start_request(ch, m);
    ch->conn->receives |= m->id == BASIC_CONSUME || m->id == BASIC_GET;
    if (!command_run(ch->channel, m))
        connection_fail(ch->conn, REPLY_COMMAND_INVALID, m->id, "unimplemented method");
}

static void set_prefetch(struct amqp_channel *ch, const struct method *m)
{
    if (m->prefetch_size) {
        connection_fail(ch->conn, REPLY_NOT_IMPLEMENTED, m->id, "prefetch_size!=0 (%u)", m->prefetch_size);
        return;
    }
    answer(ch, BASIC_QOS_OK);
    channel_set_prefetch(ch->channel, m->prefetch_count, m->global);
}

static void recover(struct amqp_channel *ch, const struct method *m)
{
    if (!m->requeue) {
        connection_fail(ch->conn, REPLY_NOT_IMPLEMENTED, m->id, "requeue=false");
        return;
    }
    if (m->id == BASIC_RECOVER)
        answer(ch, BASIC_RECOVER_OK);
    channel_recover(ch->channel);
}

static void select_mode(struct amqp_channel *ch, const struct method *m)
{
    struct error error;
    bool transactional = m->id == TX_SELECT;
    if (!(transactional ? channel_select_transactions : channel_select_confirms)(ch->channel, &error)) {
        amqp_channel_fail(ch, m->id, &error);
        return;
    }
    ch->transactional = transactional;
    if (!m->no_wait)
        answer(ch, transactional ? TX_SELECT_OK : CONFIRM_SELECT_OK);
}

static void run_command(struct amqp_channel *ch, const struct method *m)
{
    switch (m->id) {
    case CHANNEL_OPEN:
        connection_fail(ch->conn, REPLY_CHANNEL_ERROR, m->id, "second 'channel.open' seen");
        break;
    case CHANNEL_FLOW:
        connection_send(ch->conn, ch->number, &(struct method){.id = CHANNEL_FLOW_OK, .active = m->active});
        channel_set_flow(ch->channel, m->active);
        break;
    case ACCESS_REQUEST: /* A leftover of AMQP 0-8 that some clients still send. */
        answer(ch, ACCESS_REQUEST_OK);
        break;
    case BASIC_CANCEL_OK: /* Some clients answer our basic.cancel, though it says no-wait. */
        break;
    case BASIC_QOS:
        set_prefetch(ch, m);
        break;
    case BASIC_RECOVER:
    case BASIC_RECOVER_ASYNC:
        recover(ch, m);
        break;
    case CONFIRM_SELECT:
    case TX_SELECT:
        select_mode(ch, m);
        break;
    default:
        ask_session(ch, m);
    }
}

INLINE void settle(struct amqp_channel *ch, uint32_t id, struct slice payload)
{
    struct method m = {0};
    if (UNLIKELY(!method_decode_inline(id, payload, &m))) {
        input_refuse_method(ch->conn, payload);
        return;
    }
    enum settlement refusal = m.requeue ? SETTLE_REQUEUE : SETTLE_REJECT;
    struct error error;
    if (UNLIKELY(
            !channel_settle(ch->channel, m.delivery_tag, m.multiple, id == BASIC_ACK ? SETTLE_ACK : refusal, &error)))
        amqp_channel_fail(ch, id, &error);
}

bool amqp_channel_may_settle(const struct amqp_channel *ch)
{
    return ch->state == CHANNEL_IS_OPEN && !ch->request && !ch->transactional && ch->content.state == CONTENT_NONE;
}

static void open_channel(struct amqp_channel *ch)
{
    struct connection *conn = ch->conn;
    if (conn->open_channels >= conn->channel_max) {
        connection_fail(conn, REPLY_NOT_ALLOWED, CHANNEL_OPEN,
                        "number of channels opened (%u) has reached the negotiated channel_max (%u)",
                        conn->open_channels, conn->channel_max);
        return;
    }
    struct error error;
    if (!session_may_add_channel(conn->session, &error)) {
        connection_fail(conn, error.code, CHANNEL_OPEN, "%s", error.text);
        return;
    }
    conn->open_channels++;
    ch->state = CHANNEL_IS_OPEN;
    ch->channel = channel_new(conn->session, ch->number, &output_ops, ch);
    answer(ch, CHANNEL_OPEN_OK);
}

static void discard(struct amqp_channel *ch, uint32_t id)
{
    /* When both ends close at once, each answers the other and still awaits its own answer. */
    if (id == CHANNEL_CLOSE)
        answer(ch, CHANNEL_CLOSE_OK);
    else if (id == CHANNEL_CLOSE_OK)
        leave_session(ch, CHANNEL_IS_CLOSED);
}

/* Out of line, so that publishes and acks do not pay for its stack and registers. */
__attribute__((noinline)) static void handle_command(struct amqp_channel *ch, const struct frame *frame, uint32_t id)
{
    struct method method;
    if (ch->state == CHANNEL_AWAITS_CLOSE_OK)
        discard(ch, id);
    else if (frame->type != FRAME_METHOD)
        connection_fail(ch->conn, REPLY_UNEXPECTED_FRAME, 0, "expected method frame, got non method frame instead");
    else if (ch->state == CHANNEL_IS_CLOSED && id != CHANNEL_OPEN)
        connection_fail(ch->conn, REPLY_CHANNEL_ERROR, id, "expected 'channel.open'");
    else if (!input_decode_method(ch->conn, frame->payload, &method))
        return;
    else if (ch->state == CHANNEL_IS_CLOSED)
        open_channel(ch);
    else
        run_command(ch, &method);
}

bool amqp_channel_handle(struct amqp_channel *ch, const struct frame *frame)
{
    if (ch->content.state != CONTENT_NONE) {
        content_continue(ch, frame);
        return true;
    }
    uint32_t id = frame->type == FRAME_METHOD ? method_peek(frame->payload) : 0;
    switch (ch->state == CHANNEL_IS_OPEN ? id : 0) {
    case BASIC_PUBLISH:
        if (UNLIKELY(!session_may_publish(ch->conn->session)))
            return false;
        content_begin(ch, frame->payload);
        break;
    case BASIC_ACK:
        settle(ch, BASIC_ACK, frame->payload);
        break;
    case BASIC_NACK:
        settle(ch, BASIC_NACK, frame->payload);
        break;
    case BASIC_REJECT:
        settle(ch, BASIC_REJECT, frame->payload);
        break;
    default:
        handle_command(ch, frame, id);
    }
    return true;
}

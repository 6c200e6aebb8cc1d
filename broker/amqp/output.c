#include "broker/amqp/output.h"

#include "broker/amqp/amqp_channel.h"

/* The specification numbers each answer one above its request, but for exchange.unbind. */
static uint32_t answer_to(uint32_t request)
{
    return request == EXCHANGE_UNBIND ? EXCHANGE_UNBIND_OK : request + 1;
}

static void send_with_content(struct amqp_channel *ch, struct method *method, const struct message *message)
{
    struct connection *conn = ch->conn;
    method->exchange = message->exchange;
    method->routing_key = message->routing_key;
    connection_send(conn, ch->number, method);
    frame_put_content(stream_output(conn->stream), ch->number, conn->frame_max, message->properties, message->body);
    connection_note_reply(conn, message->properties.size + message->body.size);
    if (stream_congested(conn->stream))
        session_set_congested(conn->session, true);
}

static void on_reply(void *owner, const struct channel_reply *reply)
{
    struct amqp_channel *ch = owner;
    uint32_t request = amqp_channel_end_request(ch);
    if (reply->error) {
        amqp_channel_fail(ch, request, reply->error);
        return;
    }
    if (ch->no_wait)
        return;
    struct method method = {.id = answer_to(request),
                            .queue = reply->name,
                            .consumer_tag = reply->name,
                            .message_count = (uint32_t)min_u64(reply->messages, UINT32_MAX),
                            .consumer_count = reply->consumers};
    if (request == BASIC_GET && reply->delivery) {
        method.delivery_tag = reply->delivery->tag;
        method.redelivered = reply->delivery->redelivered;
        send_with_content(ch, &method, &reply->delivery->message);
        return;
    }
    if (request == BASIC_GET)
        method.id = BASIC_GET_EMPTY;
    connection_send(ch->conn, ch->number, &method);
}

FLAT static void on_deliver(void *owner, const struct channel_delivery *delivery)
{
    const struct amqp_channel *ch = owner;
    const struct connection *conn = ch->conn;
    const struct message *message = &delivery->message;
    struct method method = {.consumer_tag = delivery->consumer_tag,
                            .delivery_tag = delivery->tag,
                            .redelivered = delivery->redelivered,
                            .exchange = message->exchange,
                            .routing_key = message->routing_key};
    struct buf *out = stream_output(conn->stream);
    method_put_inline(out, ch->number, BASIC_DELIVER, &method);
    frame_put_content(out, ch->number, conn->frame_max, message->properties, message->body);
    if (UNLIKELY(stream_congested(conn->stream)))
        session_set_congested(conn->session, true);
}

static void on_cancel(void *owner, struct slice consumer_tag)
{
    struct amqp_channel *ch = owner;
    if (ch->conn->hears_cancel)
        connection_send(ch->conn, ch->number,
                        &(struct method){.id = BASIC_CANCEL, .consumer_tag = consumer_tag, .no_wait = true});
}

static void on_return(void *owner, int code, const struct message *message)
{
    struct method method = {.id = BASIC_RETURN, .reply_code = (uint16_t)code, .text = slice_from(reply_name(code))};
    send_with_content(owner, &method, message);
}

static void on_confirm(void *owner, uint64_t number, bool multiple, bool accepted)
{
    struct amqp_channel *ch = owner;
    struct method method = {.delivery_tag = number, .multiple = multiple};
    struct buf *out = stream_output(ch->conn->stream);
    size_t before = out->size;
    if (accepted)
        method_put_inline(out, ch->number, BASIC_ACK, &method);
    else
        method_put_inline(out, ch->number, BASIC_NACK, &method);
    connection_note_reply(ch->conn, out->size - before);
}

static void on_failure(void *owner, const struct error *error)
{
    amqp_channel_fail(owner, 0, error);
}

const struct channel_ops output_ops = {.on_reply = on_reply,
                                       .on_deliver = on_deliver,
                                       .on_cancel = on_cancel,
                                       .on_return = on_return,
                                       .on_confirm = on_confirm,
                                       .on_failure = on_failure};

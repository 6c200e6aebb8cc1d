#include "broker/amqp/method.h"

static const struct {
    uint32_t id;
    const char *name;
} names[] = {
    {CONNECTION_START, "connection.start"},
    {CONNECTION_START_OK, "connection.start_ok"},
    {CONNECTION_SECURE, "connection.secure"},
    {CONNECTION_SECURE_OK, "connection.secure_ok"},
    {CONNECTION_TUNE, "connection.tune"},
    {CONNECTION_TUNE_OK, "connection.tune_ok"},
    {CONNECTION_OPEN, "connection.open"},
    {CONNECTION_OPEN_OK, "connection.open_ok"},
    {CONNECTION_CLOSE, "connection.close"},
    {CONNECTION_CLOSE_OK, "connection.close_ok"},
    {CONNECTION_BLOCKED, "connection.blocked"},
    {CONNECTION_UNBLOCKED, "connection.unblocked"},
    {CONNECTION_UPDATE_SECRET, "connection.update_secret"},
    {CONNECTION_UPDATE_SECRET_OK, "connection.update_secret_ok"},
    {CHANNEL_OPEN, "channel.open"},
    {CHANNEL_OPEN_OK, "channel.open_ok"},
    {CHANNEL_FLOW, "channel.flow"},
    {CHANNEL_FLOW_OK, "channel.flow_ok"},
    {CHANNEL_CLOSE, "channel.close"},
    {CHANNEL_CLOSE_OK, "channel.close_ok"},
    {ACCESS_REQUEST, "access.request"},
    {ACCESS_REQUEST_OK, "access.request_ok"},
    {EXCHANGE_DECLARE, "exchange.declare"},
    {EXCHANGE_DECLARE_OK, "exchange.declare_ok"},
    {EXCHANGE_DELETE, "exchange.delete"},
    {EXCHANGE_DELETE_OK, "exchange.delete_ok"},
    {EXCHANGE_BIND, "exchange.bind"},
    {EXCHANGE_BIND_OK, "exchange.bind_ok"},
    {EXCHANGE_UNBIND, "exchange.unbind"},
    {EXCHANGE_UNBIND_OK, "exchange.unbind_ok"},
    {QUEUE_DECLARE, "queue.declare"},
    {QUEUE_DECLARE_OK, "queue.declare_ok"},
    {QUEUE_BIND, "queue.bind"},
    {QUEUE_BIND_OK, "queue.bind_ok"},
    {QUEUE_PURGE, "queue.purge"},
    {QUEUE_PURGE_OK, "queue.purge_ok"},
    {QUEUE_DELETE, "queue.delete"},
    {QUEUE_DELETE_OK, "queue.delete_ok"},
    {QUEUE_UNBIND, "queue.unbind"},
    {QUEUE_UNBIND_OK, "queue.unbind_ok"},
    {BASIC_QOS, "basic.qos"},
    {BASIC_QOS_OK, "basic.qos_ok"},
    {BASIC_CONSUME, "basic.consume"},
    {BASIC_CONSUME_OK, "basic.consume_ok"},
    {BASIC_CANCEL, "basic.cancel"},
    {BASIC_CANCEL_OK, "basic.cancel_ok"},
    {BASIC_PUBLISH, "basic.publish"},
    {BASIC_RETURN, "basic.return"},
    {BASIC_DELIVER, "basic.deliver"},
    {BASIC_GET, "basic.get"},
    {BASIC_GET_OK, "basic.get_ok"},
    {BASIC_GET_EMPTY, "basic.get_empty"},
    {BASIC_ACK, "basic.ack"},
    {BASIC_REJECT, "basic.reject"},
    {BASIC_RECOVER_ASYNC, "basic.recover_async"},
    {BASIC_RECOVER, "basic.recover"},
    {BASIC_RECOVER_OK, "basic.recover_ok"},
    {BASIC_NACK, "basic.nack"},
    {CONFIRM_SELECT, "confirm.select"},
    {CONFIRM_SELECT_OK, "confirm.select_ok"},
    {TX_SELECT, "tx.select"},
    {TX_SELECT_OK, "tx.select_ok"},
    {TX_COMMIT, "tx.commit"},
    {TX_COMMIT_OK, "tx.commit_ok"},
    {TX_ROLLBACK, "tx.rollback"},
    {TX_ROLLBACK_OK, "tx.rollback_ok"},
};

const char *method_name(uint32_t id)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].id == id)
            return names[i].name;
    return NULL;
}

bool method_decode(struct slice payload, struct method *out)
{
    *out = (struct method){0};
    return method_decode_inline(method_peek(payload), payload, out) && method_name(out->id);
}

void method_put(struct buf *out, uint16_t channel, const struct method *method)
{
    struct method copy = *method;
    method_put_inline(out, channel, copy.id, &copy);
}

#include "broker/amqp/command.h"

static void change_binding(struct channel *channel, const struct method *m)
{
    struct binding_request request = {.source = m->exchange,
                                      .destination = m->destination,
                                      .key = m->routing_key,
                                      .arguments = m->table,
                                      .to_exchange = m->id == EXCHANGE_BIND || m->id == EXCHANGE_UNBIND};
    if (m->id == EXCHANGE_BIND || m->id == QUEUE_BIND)
        channel_bind(channel, &request);
    else
        channel_unbind(channel, &request);
}

bool command_run(struct channel *channel, const struct method *m)
{
    switch (m->id) {
    case CHANNEL_CLOSE:
        channel_finish(channel);
        break;
    case EXCHANGE_DECLARE:
        channel_declare_exchange(channel, &(struct exchange_declaration){.name = m->exchange,
                                                                         .type = m->type,
                                                                         .arguments = m->table,
                                                                         .passive = m->passive,
                                                                         .durable = m->durable,
                                                                         .auto_delete = m->auto_delete,
                                                                         .internal = m->internal});
        break;
    case EXCHANGE_DELETE:
        channel_delete_exchange(channel, m->exchange, m->if_unused);
        break;
    case EXCHANGE_BIND:
    case EXCHANGE_UNBIND:
    case QUEUE_BIND:
    case QUEUE_UNBIND:
        change_binding(channel, m);
        break;
    case QUEUE_DECLARE:
        channel_declare_queue(channel, &(struct queue_declaration){.name = m->queue,
                                                                   .arguments = m->table,
                                                                   .passive = m->passive,
                                                                   .durable = m->durable,
                                                                   .exclusive = m->exclusive,
                                                                   .auto_delete = m->auto_delete});
        break;
    case QUEUE_PURGE:
        channel_purge_queue(channel, m->queue);
        break;
    case QUEUE_DELETE:
        channel_delete_queue(channel, m->queue, m->if_unused, m->if_empty);
        break;
    case BASIC_CONSUME:
        channel_consume(channel, &(struct consume_request){.queue = m->queue,
                                                           .tag = m->consumer_tag,
                                                           .arguments = m->table,
                                                           .no_ack = m->no_ack,
                                                           .exclusive = m->exclusive});
        break;
    case BASIC_CANCEL:
        channel_cancel(channel, m->consumer_tag);
        break;
    case BASIC_GET:
        channel_get(channel, m->queue, m->no_ack);
        break;
    case TX_COMMIT:
        channel_commit(channel);
        break;
    case TX_ROLLBACK:
        channel_rollback(channel);
        break;
    default:
        return false;
    }
    return true;
}

/* The methods of AMQP 0-9-1 with RabbitMQ's extensions, for both ends of a connection.
 *
 * One struct holds the arguments of any method, and method_layout says which of them each method has. Slices point into
 * the frame. Where the id is a constant, the *_inline functions compile to that method's few loads and stores. */
#pragma once
#include "broker/amqp/frame.h"

#define METHOD_ID(class_id, method_id) ((class_id) << 16 | (method_id))

enum method_id {
    CONNECTION_START = METHOD_ID(10, 10),
    CONNECTION_START_OK = METHOD_ID(10, 11),
    CONNECTION_SECURE = METHOD_ID(10, 20),
    CONNECTION_SECURE_OK = METHOD_ID(10, 21),
    CONNECTION_TUNE = METHOD_ID(10, 30),
    CONNECTION_TUNE_OK = METHOD_ID(10, 31),
    CONNECTION_OPEN = METHOD_ID(10, 40),
    CONNECTION_OPEN_OK = METHOD_ID(10, 41),
    CONNECTION_CLOSE = METHOD_ID(10, 50),
    CONNECTION_CLOSE_OK = METHOD_ID(10, 51),
    CONNECTION_BLOCKED = METHOD_ID(10, 60),
    CONNECTION_UNBLOCKED = METHOD_ID(10, 61),
    CONNECTION_UPDATE_SECRET = METHOD_ID(10, 70),
    CONNECTION_UPDATE_SECRET_OK = METHOD_ID(10, 71),
    CHANNEL_OPEN = METHOD_ID(20, 10),
    CHANNEL_OPEN_OK = METHOD_ID(20, 11),
    CHANNEL_FLOW = METHOD_ID(20, 20),
    CHANNEL_FLOW_OK = METHOD_ID(20, 21),
    CHANNEL_CLOSE = METHOD_ID(20, 40),
    CHANNEL_CLOSE_OK = METHOD_ID(20, 41),
    ACCESS_REQUEST = METHOD_ID(30, 10),
    ACCESS_REQUEST_OK = METHOD_ID(30, 11),
    EXCHANGE_DECLARE = METHOD_ID(40, 10),
    EXCHANGE_DECLARE_OK = METHOD_ID(40, 11),
    EXCHANGE_DELETE = METHOD_ID(40, 20),
    EXCHANGE_DELETE_OK = METHOD_ID(40, 21),
    EXCHANGE_BIND = METHOD_ID(40, 30),
    EXCHANGE_BIND_OK = METHOD_ID(40, 31),
    EXCHANGE_UNBIND = METHOD_ID(40, 40),
    EXCHANGE_UNBIND_OK = METHOD_ID(40, 51),
    QUEUE_DECLARE = METHOD_ID(50, 10),
    QUEUE_DECLARE_OK = METHOD_ID(50, 11),
    QUEUE_BIND = METHOD_ID(50, 20),
    QUEUE_BIND_OK = METHOD_ID(50, 21),
    QUEUE_PURGE = METHOD_ID(50, 30),
    QUEUE_PURGE_OK = METHOD_ID(50, 31),
    QUEUE_DELETE = METHOD_ID(50, 40),
    QUEUE_DELETE_OK = METHOD_ID(50, 41),
    QUEUE_UNBIND = METHOD_ID(50, 50),
    QUEUE_UNBIND_OK = METHOD_ID(50, 51),
    BASIC_QOS = METHOD_ID(60, 10),
    BASIC_QOS_OK = METHOD_ID(60, 11),
    BASIC_CONSUME = METHOD_ID(60, 20),
    BASIC_CONSUME_OK = METHOD_ID(60, 21),
    BASIC_CANCEL = METHOD_ID(60, 30),
    BASIC_CANCEL_OK = METHOD_ID(60, 31),
    BASIC_PUBLISH = METHOD_ID(60, 40),
    BASIC_RETURN = METHOD_ID(60, 50),
    BASIC_DELIVER = METHOD_ID(60, 60),
    BASIC_GET = METHOD_ID(60, 70),
    BASIC_GET_OK = METHOD_ID(60, 71),
    BASIC_GET_EMPTY = METHOD_ID(60, 72),
    BASIC_ACK = METHOD_ID(60, 80),
    BASIC_REJECT = METHOD_ID(60, 90),
    BASIC_RECOVER_ASYNC = METHOD_ID(60, 100),
    BASIC_RECOVER = METHOD_ID(60, 110),
    BASIC_RECOVER_OK = METHOD_ID(60, 111),
    BASIC_NACK = METHOD_ID(60, 120),
    CONFIRM_SELECT = METHOD_ID(85, 10),
    CONFIRM_SELECT_OK = METHOD_ID(85, 11),
    TX_SELECT = METHOD_ID(90, 10),
    TX_SELECT_OK = METHOD_ID(90, 11),
    TX_COMMIT = METHOD_ID(90, 20),
    TX_COMMIT_OK = METHOD_ID(90, 21),
    TX_ROLLBACK = METHOD_ID(90, 30),
    TX_ROLLBACK_OK = METHOD_ID(90, 31),
};

struct method {
    uint32_t id;
    uint32_t failed_method; /* The id of what caused a close, or 0. */
    struct slice queue, exchange, routing_key, consumer_tag, vhost, locale;
    struct slice destination; /* Of a binding: a queue or an exchange. Its source is `exchange`. */
    struct slice type;        /* Of an exchange. */
    struct slice table;       /* Arguments, or a peer's properties. Not checked here: see table_valid. */
    struct slice text;        /* A reply text or a reason. */
    struct slice mechanisms;  /* Those offered, or the one chosen. */
    struct slice secret;      /* A challenge, a response or a new secret. */
    uint64_t delivery_tag;
    uint32_t frame_max, message_count, consumer_count, prefetch_size;
    uint16_t reply_code, channel_max, heartbeat_s, prefetch_count;
    uint8_t version_major, version_minor;
    bool active, passive, durable, exclusive, auto_delete, internal, no_wait, if_unused, if_empty, global, no_local,
        no_ack, mandatory, immediate, redelivered, multiple, requeue;
};

/* False if the method is unknown or its arguments do not fill the payload exactly. The id is set either way. */
MUST_USE bool method_decode(struct slice payload, struct method *out);
/* Appends the method's frame. */
void method_put(struct buf *out, uint16_t channel, const struct method *method);
/* Such as "queue.declare_ok". NULL if there is no such method. */
const char *method_name(uint32_t id);

/* The id of the method in a frame's payload. 0 if the payload is too short. */
INLINE uint32_t method_peek(struct slice payload)
{
    struct cursor c = cursor_over(payload);
    return cursor_u32(&c);
}

static inline uint32_t method_class(uint32_t id)
{
    return id >> 16;
}

/* In the layouts, literal zeroes stand for reserved fields. */
INLINE void connection_method_layout(struct wire *w, uint32_t id, struct method *m)
{
    switch (id) {
    case CONNECTION_START:
        wire_u8(w, &m->version_major);
        wire_u8(w, &m->version_minor);
        wire_longstr(w, &m->table);
        wire_longstr(w, &m->mechanisms);
        wire_longstr(w, &m->locale);
        break;
    case CONNECTION_START_OK:
        wire_longstr(w, &m->table);
        wire_shortstr(w, &m->mechanisms);
        wire_longstr(w, &m->secret);
        wire_shortstr(w, &m->locale);
        break;
    case CONNECTION_SECURE:
    case CONNECTION_SECURE_OK:
        wire_longstr(w, &m->secret);
        break;
    case CONNECTION_TUNE:
    case CONNECTION_TUNE_OK:
        wire_u16(w, &m->channel_max);
        wire_u32(w, &m->frame_max);
        wire_u16(w, &m->heartbeat_s);
        break;
    case CONNECTION_OPEN:
        wire_shortstr(w, &m->vhost);
        wire_shortstr(w, &(struct slice){0});
        wire_u8(w, &(uint8_t){0});
        break;
    case CONNECTION_OPEN_OK:
    case CHANNEL_OPEN:
        wire_shortstr(w, &(struct slice){0});
        break;
    case CONNECTION_CLOSE:
    case CHANNEL_CLOSE:
        wire_u16(w, &m->reply_code);
        wire_shortstr(w, &m->text);
        wire_u32(w, &m->failed_method);
        break;
    case CONNECTION_BLOCKED:
        wire_shortstr(w, &m->text);
        break;
    case CONNECTION_UPDATE_SECRET:
        wire_longstr(w, &m->secret);
        wire_shortstr(w, &m->text);
        break;
    case CHANNEL_OPEN_OK:
        wire_longstr(w, &(struct slice){0});
        break;
    case CHANNEL_FLOW:
    case CHANNEL_FLOW_OK:
        WIRE_FLAGS(w, &m->active);
        break;
    case ACCESS_REQUEST:
        wire_shortstr(w, &(struct slice){0});
        wire_u8(w, &(uint8_t){0});
        break;
    case ACCESS_REQUEST_OK:
        wire_u16(w, &(uint16_t){0});
        break;
    default:
        break;
    }
}

INLINE void topology_method_layout(struct wire *w, uint32_t id, struct method *m)
{
    switch (id) {
    case EXCHANGE_DECLARE:
        wire_u16(w, &(uint16_t){0});
        wire_shortstr(w, &m->exchange);
        wire_shortstr(w, &m->type);
        WIRE_FLAGS(w, &m->passive, &m->durable, &m->auto_delete, &m->internal, &m->no_wait);
        wire_longstr(w, &m->table);
        break;
    case EXCHANGE_DELETE:
        wire_u16(w, &(uint16_t){0});
        wire_shortstr(w, &m->exchange);
        WIRE_FLAGS(w, &m->if_unused, &m->no_wait);
        break;
    case EXCHANGE_BIND:
    case EXCHANGE_UNBIND:
    case QUEUE_BIND:
        wire_u16(w, &(uint16_t){0});
        wire_shortstr(w, &m->destination);
        wire_shortstr(w, &m->exchange);
        wire_shortstr(w, &m->routing_key);
        WIRE_FLAGS(w, &m->no_wait);
        wire_longstr(w, &m->table);
        break;
    case QUEUE_UNBIND:
        wire_u16(w, &(uint16_t){0});
        wire_shortstr(w, &m->destination);
        wire_shortstr(w, &m->exchange);
        wire_shortstr(w, &m->routing_key);
        wire_longstr(w, &m->table);
        break;
    case QUEUE_DECLARE:
        wire_u16(w, &(uint16_t){0});
        wire_shortstr(w, &m->queue);
        WIRE_FLAGS(w, &m->passive, &m->durable, &m->exclusive, &m->auto_delete, &m->no_wait);
        wire_longstr(w, &m->table);
        break;
    case QUEUE_DECLARE_OK:
        wire_shortstr(w, &m->queue);
        wire_u32(w, &m->message_count);
        wire_u32(w, &m->consumer_count);
        break;
    case QUEUE_PURGE:
        wire_u16(w, &(uint16_t){0});
        wire_shortstr(w, &m->queue);
        WIRE_FLAGS(w, &m->no_wait);
        break;
    case QUEUE_DELETE:
        wire_u16(w, &(uint16_t){0});
        wire_shortstr(w, &m->queue);
        WIRE_FLAGS(w, &m->if_unused, &m->if_empty, &m->no_wait);
        break;
    case QUEUE_PURGE_OK:
    case QUEUE_DELETE_OK:
        wire_u32(w, &m->message_count);
        break;
    default:
        break;
    }
}

INLINE void message_method_layout(struct wire *w, uint32_t id, struct method *m)
{
    switch (id) {
    case BASIC_QOS:
        wire_u32(w, &m->prefetch_size);
        wire_u16(w, &m->prefetch_count);
        WIRE_FLAGS(w, &m->global);
        break;
    case BASIC_CONSUME:
        wire_u16(w, &(uint16_t){0});
        wire_shortstr(w, &m->queue);
        wire_shortstr(w, &m->consumer_tag);
        WIRE_FLAGS(w, &m->no_local, &m->no_ack, &m->exclusive, &m->no_wait);
        wire_longstr(w, &m->table);
        break;
    case BASIC_CONSUME_OK:
    case BASIC_CANCEL_OK:
        wire_shortstr(w, &m->consumer_tag);
        break;
    case BASIC_CANCEL:
        wire_shortstr(w, &m->consumer_tag);
        WIRE_FLAGS(w, &m->no_wait);
        break;
    case BASIC_PUBLISH:
        wire_u16(w, &(uint16_t){0});
        wire_shortstr(w, &m->exchange);
        wire_shortstr(w, &m->routing_key);
        WIRE_FLAGS(w, &m->mandatory, &m->immediate);
        break;
    case BASIC_RETURN:
        wire_u16(w, &m->reply_code);
        wire_shortstr(w, &m->text);
        wire_shortstr(w, &m->exchange);
        wire_shortstr(w, &m->routing_key);
        break;
    case BASIC_DELIVER:
        wire_shortstr(w, &m->consumer_tag);
        wire_u64(w, &m->delivery_tag);
        WIRE_FLAGS(w, &m->redelivered);
        wire_shortstr(w, &m->exchange);
        wire_shortstr(w, &m->routing_key);
        break;
    case BASIC_GET:
        wire_u16(w, &(uint16_t){0});
        wire_shortstr(w, &m->queue);
        WIRE_FLAGS(w, &m->no_ack);
        break;
    case BASIC_GET_OK:
        wire_u64(w, &m->delivery_tag);
        WIRE_FLAGS(w, &m->redelivered);
        wire_shortstr(w, &m->exchange);
        wire_shortstr(w, &m->routing_key);
        wire_u32(w, &m->message_count);
        break;
    case BASIC_GET_EMPTY:
        wire_shortstr(w, &(struct slice){0});
        break;
    case BASIC_ACK:
        wire_u64(w, &m->delivery_tag);
        WIRE_FLAGS(w, &m->multiple);
        break;
    case BASIC_REJECT:
        wire_u64(w, &m->delivery_tag);
        WIRE_FLAGS(w, &m->requeue);
        break;
    case BASIC_NACK:
        wire_u64(w, &m->delivery_tag);
        WIRE_FLAGS(w, &m->multiple, &m->requeue);
        break;
    case BASIC_RECOVER_ASYNC:
    case BASIC_RECOVER:
        WIRE_FLAGS(w, &m->requeue);
        break;
    case CONFIRM_SELECT:
        WIRE_FLAGS(w, &m->no_wait);
        break;
    default:
        break;
    }
}

INLINE void method_layout(struct wire *w, uint32_t id, struct method *m)
{
    wire_u32(w, &m->id);
    if (id < EXCHANGE_DECLARE)
        connection_method_layout(w, id, m);
    else if (id < BASIC_QOS)
        topology_method_layout(w, id, m);
    else
        message_method_layout(w, id, m);
}

/* As method_decode, for a payload whose id is known. Sets only the arguments that the method has. */
MUST_USE INLINE bool method_decode_inline(uint32_t id, struct slice payload, struct method *out)
{
    struct wire w = wire_reader(payload);
    method_layout(&w, id, out);
    return cursor_done(&w.in);
}

/* As method_put. Reads only the arguments that the method has. */
INLINE void method_put_inline(struct buf *out, uint16_t channel, uint32_t id, struct method *method)
{
    method->id = id;
    struct wire measurer = wire_measurer();
    method_layout(&measurer, id, method);
    struct wire writer = frame_writer(out, FRAME_METHOD, channel, measurer.size);
    method_layout(&writer, id, method);
}

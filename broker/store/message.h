/* The bytes of a message, the same in memory, on disk and on links.
 *
 *   flags u8 | priority u8 | exchange shortstr | routing key shortstr | properties longstr
 *            | ttl_ms u64, if flagged | blind keys longstr, if flagged | body
 *
 * Properties stay in AMQP's wire form, from the flag word on. */
#pragma once
#include "common/blob.h"
#include "common/cursor.h"

enum { MESSAGE_PERSISTENT = 1, MESSAGE_EXPIRES = 2, MESSAGE_BLIND_KEYS = 4 };

/* Ten years, as in RabbitMQ. */
#define MESSAGE_MAX_TTL_MS INT64_C(315360000000)

struct message {
    struct slice exchange, routing_key, properties;
    struct slice blind_keys; /* The items of the BCC header, which is not among the properties. */
    struct slice body;
    uint64_t ttl_ms; /* The expiration property, if `expires`. */
    uint8_t priority;
    bool persistent, expires;
};

/* NULL if there is no memory. The pool may be NULL. The body comes last, so blob_resize can make room for more of it.
 */
MUST_USE struct blob *message_encode(struct blob_pool *pool, const struct message *message);

/* *out points into the bytes. False if they are no message, which only bytes from a peer or a disk can be. */
INLINE bool message_decode(struct slice bytes, struct message *out)
{
    struct cursor c = cursor_over(bytes);
    uint8_t flags = cursor_u8(&c);
    out->persistent = (flags & MESSAGE_PERSISTENT) != 0;
    out->expires = (flags & MESSAGE_EXPIRES) != 0;
    out->priority = cursor_u8(&c);
    out->exchange = cursor_shortstr(&c);
    out->routing_key = cursor_shortstr(&c);
    out->properties = cursor_longstr(&c);
    out->ttl_ms = out->expires ? cursor_u64(&c) : 0;
    out->blind_keys = flags & MESSAGE_BLIND_KEYS ? cursor_longstr(&c) : SLICE("");
    out->body = cursor_rest(&c);
    return cursor_ok(&c);
}

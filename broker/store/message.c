#include "broker/store/message.h"

#include "common/buf.h"

struct blob *message_encode(struct blob_pool *pool, const struct message *message)
{
    bool blind = message->blind_keys.size > 0;
    size_t size = 2 + 1 + message->exchange.size + 1 + message->routing_key.size + 4 + message->properties.size +
                  (message->expires ? 8 : 0) + (blind ? 4 + message->blind_keys.size : 0) + message->body.size;
    struct blob *blob = blob_from(pool, size);
    if (!blob)
        return NULL;
    struct buf out = {blob->data, 0, size}; /* Exactly large enough, so it never grows. */
    buf_u8(&out, (uint8_t)((message->persistent ? MESSAGE_PERSISTENT : 0) | (message->expires ? MESSAGE_EXPIRES : 0) |
                           (blind ? MESSAGE_BLIND_KEYS : 0)));
    buf_u8(&out, message->priority);
    buf_shortstr(&out, message->exchange);
    buf_shortstr(&out, message->routing_key);
    buf_longstr(&out, message->properties);
    if (message->expires)
        buf_u64(&out, message->ttl_ms);
    if (blind)
        buf_longstr(&out, message->blind_keys);
    buf_put(&out, message->body);
    return blob;
}

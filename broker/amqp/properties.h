/* The fourteen basic properties, between their wire form (from the flag word on) and a struct. */
#pragma once
#include "common/buf.h"
#include "common/cursor.h"

enum property_flag {
    PROPERTY_CONTENT_TYPE = 1 << 15,
    PROPERTY_CONTENT_ENCODING = 1 << 14,
    PROPERTY_HEADERS = 1 << 13,
    PROPERTY_DELIVERY_MODE = 1 << 12,
    PROPERTY_PRIORITY = 1 << 11,
    PROPERTY_CORRELATION_ID = 1 << 10,
    PROPERTY_REPLY_TO = 1 << 9,
    PROPERTY_EXPIRATION = 1 << 8,
    PROPERTY_MESSAGE_ID = 1 << 7,
    PROPERTY_TIMESTAMP = 1 << 6,
    PROPERTY_TYPE = 1 << 5,
    PROPERTY_USER_ID = 1 << 4,
    PROPERTY_APP_ID = 1 << 3,
    PROPERTY_CLUSTER_ID = 1 << 2,
};

enum delivery_mode { DELIVERY_MODE_TRANSIENT = 1, DELIVERY_MODE_PERSISTENT = 2 };

/* A property that is not in `present` is zero or empty. */
struct properties {
    uint16_t present;
    uint8_t delivery_mode, priority;
    uint64_t timestamp;
    struct slice content_type, content_encoding, headers, correlation_id, reply_to, expiration, message_id, type,
        user_id, app_id, cluster_id;
};

/* *out points into `wire`. It does not look inside the headers table. */
MUST_USE bool properties_decode(struct slice wire, struct properties *out);
void properties_encode(const struct properties *properties, struct buf *out);

/* The headers table, which is empty if there is none. */
static inline struct slice properties_headers(struct slice wire)
{
    struct cursor c = cursor_over(wire);
    struct properties properties;
    return (cursor_u16(&c) & PROPERTY_HEADERS) && properties_decode(wire, &properties) ? properties.headers : SLICE("");
}

#include "broker/admin/message_json.h"

#include "broker/admin/values.h"
#include "broker/amqp/properties.h"
#include "broker/amqp/utf8.h"

#include <openssl/evp.h>
#include <stdlib.h>

enum { UTF8_MAX_TRAILING_BYTES = 3 };

static const struct {
    const char *name;
    enum property_flag flag;
    size_t offset;
} texts[] = {
    {"content_type", PROPERTY_CONTENT_TYPE, offsetof(struct properties, content_type)},
    {"content_encoding", PROPERTY_CONTENT_ENCODING, offsetof(struct properties, content_encoding)},
    {"correlation_id", PROPERTY_CORRELATION_ID, offsetof(struct properties, correlation_id)},
    {"reply_to", PROPERTY_REPLY_TO, offsetof(struct properties, reply_to)},
    {"expiration", PROPERTY_EXPIRATION, offsetof(struct properties, expiration)},
    {"message_id", PROPERTY_MESSAGE_ID, offsetof(struct properties, message_id)},
    {"type", PROPERTY_TYPE, offsetof(struct properties, type)},
    {"user_id", PROPERTY_USER_ID, offsetof(struct properties, user_id)},
    {"app_id", PROPERTY_APP_ID, offsetof(struct properties, app_id)},
    {"cluster_id", PROPERTY_CLUSTER_ID, offsetof(struct properties, cluster_id)},
};

static struct slice *text_property(struct properties *properties, size_t index)
{
    return (struct slice *)(void *)((char *)properties + texts[index].offset);
}

/* RabbitMQ shows no properties as an empty list. */
static json_t *properties_to_json(struct slice wire)
{
    struct properties properties;
    if (!properties_decode(wire, &properties) || !properties.present)
        return json_array();
    json_t *object = json_object();
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (properties.present & texts[i].flag)
            json_object_set_new(object, texts[i].name, text_to_json(*text_property(&properties, i)));
    }
    if (properties.present & PROPERTY_DELIVERY_MODE)
        json_object_set_new(object, "delivery_mode", json_integer(properties.delivery_mode));
    if (properties.present & PROPERTY_PRIORITY)
        json_object_set_new(object, "priority", json_integer(properties.priority));
    if (properties.present & PROPERTY_TIMESTAMP)
        json_object_set_new(object, "timestamp", value_count(properties.timestamp));
    if (properties.present & PROPERTY_HEADERS)
        json_object_set_new(object, "headers", table_to_json(properties.headers));
    return object;
}

static json_t *base64_to_json(struct slice bytes)
{
    uint8_t *text = xmalloc((bytes.size + 2) / 3 * 4 + 1);
    json_t *string = json_stringn_nocheck((char *)text, (size_t)EVP_EncodeBlock(text, bytes.data, (int)bytes.size));
    free(text);
    return string;
}

json_t *message_to_json(const struct message *message, bool redelivered, size_t truncate, bool base64)
{
    struct slice body = message->body, shown = slice_of(body.data, min_u64(body.size, truncate));
    /* Text that is cut inside a character stays text, and loses that character. */
    struct slice reach = slice_of(body.data, min_u64(body.size, shown.size + UTF8_MAX_TRAILING_BYTES));
    bool text = !base64 && utf8_valid_bytes(reach) >= shown.size;
    return json_pack("{so sb so so so so ss}", "payload_bytes", value_count(body.size), "redelivered", redelivered,
                     "exchange", text_to_json(message->exchange), "routing_key", text_to_json(message->routing_key),
                     "properties", properties_to_json(message->properties), "payload",
                     text ? text_to_json(slice_of(body.data, utf8_valid_bytes(shown))) : base64_to_json(shown),
                     "payload_encoding", text ? "string" : "base64");
}

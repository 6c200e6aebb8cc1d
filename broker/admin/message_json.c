#include "broker/admin/message_json.h"

#include "broker/admin/values.h"
#include "broker/amqp/properties.h"
#include "broker/auth/document.h"
#include "common/utf8.h"

#include <openssl/evp.h>
#include <stdlib.h>

enum {
    UTF8_MAX_TRAILING_BYTES = 3,
    MAX_PROPERTIES_BYTES = 120 * 1024, /* A consumer gets them in one frame, which is 128 KiB by default. */
};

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

static bool read_number(const json_t *object, const char *name, enum property_flag flag, json_int_t most,
                        struct properties *properties, uint64_t *out, struct error *error)
{
    const json_t *value = json_object_get(object, name);
    if (!value)
        return true;
    *out = (uint64_t)json_integer_value(value);
    properties->present |= (uint16_t)flag;
    return (json_is_integer(value) && json_integer_value(value) >= 0 && json_integer_value(value) <= most) ||
           error_set(error, 0, "the property %s must be an integer from 0 to %lld", name, most);
}

bool message_set_properties(const json_t *object, struct properties *properties, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        const json_t *value = json_object_get(object, texts[i].name);
        if (!value)
            continue;
        if (!json_is_string(value) || json_string_length(value) > UINT8_MAX)
            return error_set(error, 0, "the property %s must be text of at most 255 bytes", texts[i].name);
        properties->present |= (uint16_t)texts[i].flag;
        *text_property(properties, i) = document_text(object, texts[i].name);
    }
    uint64_t mode = properties->delivery_mode, priority = properties->priority;
    bool ok =
        read_number(object, "delivery_mode", PROPERTY_DELIVERY_MODE, UINT8_MAX, properties, &mode, error) &&
        read_number(object, "priority", PROPERTY_PRIORITY, UINT8_MAX, properties, &priority, error) &&
        read_number(object, "timestamp", PROPERTY_TIMESTAMP, INT64_MAX, properties, &properties->timestamp, error);
    properties->delivery_mode = (uint8_t)mode;
    properties->priority = (uint8_t)priority;
    return ok;
}

static bool properties_from_json(const json_t *object, struct buf *wire, struct error *error)
{
    struct properties properties = {0};
    struct buf headers = {0};
    bool ok = message_set_properties(object, &properties, error) &&
              (value_to_table(json_object_get(object, "headers"), &headers) ||
               error_set(error, 0, "the property headers cannot be a field table"));
    if (json_object_get(object, "headers"))
        properties.present |= PROPERTY_HEADERS;
    properties.headers = buf_slice(&headers);
    if (ok)
        properties_encode(&properties, wire);
    buf_deinit(&headers);
    return ok && (wire->size <= MAX_PROPERTIES_BYTES ||
                  error_set(error, 0, "the properties are larger than %d bytes", MAX_PROPERTIES_BYTES));
}

bool message_from_json(const json_t *row, struct buf *properties, struct buf *body, struct error *error)
{
    struct slice encoding = document_text(row, "payload_encoding"), payload = document_text(row, "payload");
    if (slice_equal(encoding, SLICE("string")))
        buf_put(body, payload);
    else if (!slice_equal(encoding, SLICE("base64")))
        return error_set(error, 0, "<payload_encoding> must be string or base64");
    else if (!value_from_base64(payload, body))
        return error_set(error, 0, "<payload> is not base64");
    return properties_from_json(json_object_get(row, "properties"), properties, error);
}

#include "broker/filter/value.h"

struct value value_of_field(struct field field)
{
    struct slice text;
    int64_t integer;
    double real;
    bool truth;
    struct cursor c = cursor_over(field.bytes);
    if (field_text(field, &text))
        return value_of_text(text);
    if (field_integer(field, &integer))
        return value_of_number(integer);
    if (field_real(field, &real) || field_decimal(field, &real))
        return value_of_number(real);
    if (field_bool(field, &truth))
        return value_of_truth(truth);
    if (field.type == 'T')
        return value_of_number(cursor_u64(&c));
    return (struct value){.type = field.type == 'V' ? VALUE_NULL : VALUE_OTHER};
}

#define TEXT(member, bit) #member, VALUE_TEXT, bit, .offset = offsetof(struct properties, member)

static const struct property known[] = {
    {TEXT(content_type, PROPERTY_CONTENT_TYPE)},
    {TEXT(content_encoding, PROPERTY_CONTENT_ENCODING)},
    {TEXT(correlation_id, PROPERTY_CORRELATION_ID)},
    {TEXT(reply_to, PROPERTY_REPLY_TO)},
    {TEXT(message_id, PROPERTY_MESSAGE_ID)},
    {TEXT(type, PROPERTY_TYPE)},
    {TEXT(user_id, PROPERTY_USER_ID)},
    {TEXT(app_id, PROPERTY_APP_ID)},
    {TEXT(cluster_id, PROPERTY_CLUSTER_ID)},
    {"exchange", VALUE_TEXT, .offset = offsetof(struct message, exchange)},
    {"routing_key", VALUE_TEXT, .offset = offsetof(struct message, routing_key)},
    {"delivery_mode", VALUE_NUMBER, PROPERTY_DELIVERY_MODE, .unit = 1},
    {"priority", VALUE_NUMBER, PROPERTY_PRIORITY, .unit = 1},
    {"expiration", VALUE_NUMBER, PROPERTY_EXPIRATION, .unit = 1},
    {"timestamp", VALUE_NUMBER, PROPERTY_TIMESTAMP, .unit = 1},
    {"creation_time", VALUE_NUMBER, PROPERTY_TIMESTAMP, .unit = 1000},
};

const struct property *value_find_property(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (slice_equal(name, slice_from(known[i].name)))
            return &known[i];
    return NULL;
}

static uint64_t number_of(uint16_t flag, const struct message *message, const struct properties *properties)
{
    switch (flag) {
    case PROPERTY_DELIVERY_MODE:
        return properties->delivery_mode;
    case PROPERTY_PRIORITY:
        return properties->priority;
    case PROPERTY_EXPIRATION:
        return message->ttl_ms;
    default:
        return properties->timestamp;
    }
}

struct value value_of_property(const struct property *property, const struct message *message,
                               const struct properties *properties)
{
    if (property->flag & ~properties->present)
        return (struct value){0};
    if (property->type == VALUE_NUMBER)
        return value_of_number((long double)number_of(property->flag, message, properties) * property->unit);
    const char *owner = property->flag ? (const char *)properties : (const char *)message;
    return value_of_text(*(const struct slice *)(const void *)(owner + property->offset));
}

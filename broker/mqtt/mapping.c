#include "broker/mqtt/mapping.h"

#include "broker/amqp/properties.h"
#include "broker/front/fields.h"

#include <inttypes.h>

#define HEADER_PREFIX "x-mqtt-"
#define HEADER_TOPIC SLICE(HEADER_PREFIX "topic")
#define HEADER_RETAIN SLICE(HEADER_PREFIX "retain")
#define HEADER_PUBLISHER SLICE(HEADER_PREFIX "publisher")
#define HEADER_PROPERTIES SLICE(HEADER_PREFIX "properties")
#define HEADER_REPLY_TOPIC SLICE("x-reply-to-topic")
#define HEADER_CORRELATION SLICE("x-correlation-id")

enum { MAX_USER_HEADERS = 128, MAX_HEADER_NAME_BYTES = 128 };

static bool has_dot(struct slice topic)
{
    return topic.size && memchr(topic.data, '.', topic.size);
}

/* Headers that do not stand for a user property. */
static bool header_reserved(struct slice name)
{
    return slice_starts_with(name, SLICE(HEADER_PREFIX)) || slice_equal(name, HEADER_REPLY_TOPIC) ||
           slice_equal(name, HEADER_CORRELATION) || slice_equal(name, SLICE("CC")) || slice_equal(name, SLICE("BCC")) ||
           slice_equal(name, SLICE("x-delivery-count"));
}

/* The others are about one hop, or are worked out anew. */
static bool is_forwarded(uint8_t id)
{
    return id != MQTT_MESSAGE_EXPIRY && id != MQTT_TOPIC_ALIAS && id != MQTT_WILL_DELAY;
}

static void put_forwarded(struct buf *out, struct slice properties)
{
    struct mqtt_property each;
    for (struct cursor c = cursor_over(properties); mqtt_property_next(&c, &each);)
        if (is_forwarded(each.id))
            mqtt_property_put(out, each);
}

struct translation {
    struct properties properties;
    struct buf headers;
    size_t user_headers;
    char expiration[24];
};

static bool add_user_header(struct translation *to, const struct mqtt_property *property)
{
    struct field earlier;
    if (to->user_headers == MAX_USER_HEADERS || property->name.size > MAX_HEADER_NAME_BYTES ||
        header_reserved(property->name) || table_find(buf_slice(&to->headers), property->name, &earlier))
        return false;
    to->user_headers++;
    table_put_text(&to->headers, property->name, property->bytes);
    return true;
}

/* False if it could not be read back as it is. */
static bool add_property(struct translation *to, const struct mqtt_property *property, uint64_t wall_ms)
{
    struct properties *p = &to->properties;
    struct topic_room room;
    bool is_short = property->bytes.size <= UINT8_MAX;
    switch (property->id) {
    case MQTT_MESSAGE_EXPIRY:
        snprintf(to->expiration, sizeof to->expiration, "%" PRIu64,
                 min_u64(property->number * UINT64_C(1000), MESSAGE_MAX_TTL_MS));
        p->present |= PROPERTY_EXPIRATION | PROPERTY_TIMESTAMP;
        p->expiration = slice_from(to->expiration);
        p->timestamp = wall_ms / 1000;
        return true;
    case MQTT_CONTENT_TYPE:
        p->present |= is_short ? PROPERTY_CONTENT_TYPE : 0;
        p->content_type = property->bytes;
        return is_short;
    case MQTT_RESPONSE_TOPIC:
        if (is_short)
            table_put_text(&to->headers, HEADER_REPLY_TOPIC, topic_to_key(&room, property->bytes));
        return is_short && !has_dot(property->bytes);
    case MQTT_CORRELATION_DATA:
        p->correlation_id = property->bytes;
        if (is_short && mqtt_text_valid(property->bytes))
            p->present |= PROPERTY_CORRELATION_ID;
        else
            table_put_text(&to->headers, HEADER_CORRELATION, property->bytes);
        return true;
    case MQTT_USER_PROPERTY:
        return add_user_header(to, property);
    default:
        return !is_forwarded(property->id);
    }
}

static void translate(const struct mqtt_message *message, struct slice publisher, uint64_t wall_ms, struct buf *out)
{
    struct translation to = {
        .properties = {.present = PROPERTY_DELIVERY_MODE,
                       .delivery_mode = message->qos ? DELIVERY_MODE_PERSISTENT : DELIVERY_MODE_TRANSIENT}};
    bool exact = true;
    struct mqtt_property each;
    for (struct cursor c = cursor_over(message->properties); mqtt_property_next(&c, &each);)
        exact &= add_property(&to, &each, wall_ms);
    if (!exact) {
        struct buf forwarded = {0};
        put_forwarded(&forwarded, message->properties);
        table_put_text(&to.headers, HEADER_PROPERTIES, buf_slice(&forwarded));
        buf_deinit(&forwarded);
    }
    if (has_dot(message->topic))
        table_put_text(&to.headers, HEADER_TOPIC, message->topic);
    if (message->retain)
        table_put_bool(&to.headers, HEADER_RETAIN, true);
    if (publisher.size)
        table_put_text(&to.headers, HEADER_PUBLISHER, publisher);
    to.properties.present |= to.headers.size ? PROPERTY_HEADERS : 0;
    to.properties.headers = buf_slice(&to.headers);
    properties_encode(&to.properties, out);
    buf_deinit(&to.headers);
}

struct publication mapping_to_amqp(struct mapping_room *room, const struct mqtt_message *message, struct slice exchange,
                                   struct slice publisher, uint64_t wall_ms)
{
    /* Most messages have only a delivery mode. */
    struct slice properties = message->qos ? SLICE("\x10\0\2") : SLICE("\x10\0\1");
    if (message->properties.size || message->retain || publisher.size || has_dot(message->topic)) {
        translate(message, publisher, wall_ms, &room->properties);
        properties = buf_slice(&room->properties);
    }
    return (struct publication){exchange, topic_to_key(&room->topic, message->topic), properties, message->payload};
}

static bool find_text(struct slice headers, struct slice name, struct slice *out)
{
    struct field field;
    return headers.size && table_find(headers, name, &field) && field_text(field, out);
}

static void put_text(struct buf *out, uint8_t id, struct slice name, struct slice text)
{
    if (mqtt_text_valid(name) && mqtt_text_valid(text))
        mqtt_property_put(out, (struct mqtt_property){.id = id, .name = name, .bytes = text});
}

static void put_user_properties(struct buf *out, struct slice headers)
{
    struct slice name;
    struct field value;
    struct buf text = {0};
    for (struct cursor c = cursor_over(headers); table_next(&c, &name, &value); text.size = 0) {
        if (header_reserved(name) || !field_is_scalar(value))
            continue;
        field_print(value, &text);
        put_text(out, MQTT_USER_PROPERTY, name, buf_slice(&text));
    }
    buf_deinit(&text);
}

static void put_translated(struct buf *out, const struct properties *p)
{
    struct topic_room room;
    struct slice text;
    put_user_properties(out, p->headers);
    if (find_text(p->headers, HEADER_REPLY_TOPIC, &text) && text.size <= UINT8_MAX)
        put_text(out, MQTT_RESPONSE_TOPIC, SLICE(""), topic_from_key(&room, text));
    text = p->correlation_id;
    if (((p->present & PROPERTY_CORRELATION_ID) || find_text(p->headers, HEADER_CORRELATION, &text)) &&
        text.size <= UINT16_MAX)
        mqtt_property_put(out, (struct mqtt_property){.id = MQTT_CORRELATION_DATA, .bytes = text});
    if (p->present & PROPERTY_CONTENT_TYPE)
        put_text(out, MQTT_CONTENT_TYPE, SLICE(""), p->content_type);
}

static uint64_t deadline_ms(const struct properties *p)
{
    uint64_t ttl_ms;
    bool expires = (p->present & PROPERTY_TIMESTAMP) && p->timestamp <= UINT32_MAX &&
                   slice_to_u64(p->expiration, &ttl_ms) && ttl_ms <= MESSAGE_MAX_TTL_MS;
    return expires ? p->timestamp * 1000 + ttl_ms : UINT64_MAX;
}

uint64_t mapping_deadline_ms(struct slice properties)
{
    struct properties p;
    uint64_t deadline = properties_decode(properties, &p) ? deadline_ms(&p) : UINT64_MAX;
    return deadline == UINT64_MAX ? deadline : deadline + 999; /* The timestamp was rounded down. */
}

static void put_properties(struct buf *out, const struct properties *p, uint64_t wall_ms)
{
    struct slice exact;
    if (find_text(p->headers, HEADER_PROPERTIES, &exact) && mqtt_properties_valid(exact, MQTT_PUBLISH))
        put_forwarded(out, exact);
    else
        put_translated(out, p);
    uint64_t deadline_s = deadline_ms(p) / 1000, now_s = wall_ms / 1000;
    if (deadline_ms(p) != UINT64_MAX)
        mqtt_property_put(out, (struct mqtt_property){.id = MQTT_MESSAGE_EXPIRY,
                                                      .number = (uint32_t)(deadline_s - min_u64(deadline_s, now_s))});
}

/* The publisher's own spelling counts only if it stands for the key, which is what permissions were checked on. */
static struct slice topic_of(struct topic_room *room, struct slice key, struct slice headers)
{
    struct slice spelled;
    if (find_text(headers, HEADER_TOPIC, &spelled) && topic_name_valid(spelled) && mqtt_text_valid(spelled) &&
        slice_equal(topic_to_key(room, spelled), key))
        return spelled;
    return topic_from_key(room, key);
}

void mapping_to_mqtt(struct mapping_room *room, const struct message *message, uint8_t version, uint64_t wall_ms,
                     struct mqtt_message *out)
{
    struct properties p;
    struct field retain;
    if (!properties_decode(message->properties, &p))
        p = (struct properties){0};
    if (version == MQTT_5 && (p.present & ~PROPERTY_DELIVERY_MODE))
        put_properties(&room->properties, &p, wall_ms);
    out->topic = topic_of(&room->topic, message->routing_key, p.headers);
    out->properties = buf_slice(&room->properties);
    out->payload = message->body;
    out->qos = p.delivery_mode == DELIVERY_MODE_PERSISTENT;
    out->retain = p.headers.size && table_find(p.headers, HEADER_RETAIN, &retain);
}

struct slice mapping_publisher(const struct message *message)
{
    struct properties p;
    struct slice id;
    return properties_decode(message->properties, &p) && find_text(p.headers, HEADER_PUBLISHER, &id) ? id : SLICE("");
}

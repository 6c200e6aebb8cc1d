#include "broker/mqtt/packet.h"

#include "common/utf8.h"

enum { VARINT_MAX_BYTES = 4, VARINT_MORE = 0x80 };
enum { PUBLISH_RETAIN = 1, PUBLISH_QOS_SHIFT = 1, PUBLISH_DUPLICATE = 8 };
enum {
    CONNECT_RESERVED = 1,
    CONNECT_CLEAN = 2,
    CONNECT_WILL = 4,
    CONNECT_WILL_QOS_SHIFT = 3,
    CONNECT_WILL_RETAIN = 0x20,
    CONNECT_PASSWORD = 0x40,
    CONNECT_USER = 0x80,
};

enum form { FORM_NONE, FORM_FLAG, FORM_U16, FORM_U32, FORM_VARINT, FORM_TEXT, FORM_BYTES, FORM_PAIR };

#define IN(type) (1U << MQTT_##type)
#define IN_MESSAGES (IN(PUBLISH) | IN(WILL))

static const struct {
    enum form form;
    unsigned places; /* Where a client may send it. */
    bool positive;
} rules[] = {
    [MQTT_PAYLOAD_FORMAT] = {FORM_FLAG, .places = IN_MESSAGES},
    [MQTT_MESSAGE_EXPIRY] = {FORM_U32, .places = IN_MESSAGES},
    [MQTT_CONTENT_TYPE] = {FORM_TEXT, .places = IN_MESSAGES},
    [MQTT_RESPONSE_TOPIC] = {FORM_TEXT, .places = IN_MESSAGES},
    [MQTT_CORRELATION_DATA] = {FORM_BYTES, .places = IN_MESSAGES},
    [MQTT_SUBSCRIPTION_ID] = {FORM_VARINT, .places = IN(SUBSCRIBE), .positive = true},
    [MQTT_SESSION_EXPIRY] = {FORM_U32, .places = IN(CONNECT) | IN(DISCONNECT)},
    [MQTT_ASSIGNED_CLIENT_ID] = {.form = FORM_TEXT},
    [MQTT_AUTHENTICATION_METHOD] = {FORM_TEXT, .places = IN(CONNECT)},
    [MQTT_AUTHENTICATION_DATA] = {FORM_BYTES, .places = IN(CONNECT)},
    [MQTT_REQUEST_PROBLEM_INFORMATION] = {FORM_FLAG, .places = IN(CONNECT)},
    [MQTT_WILL_DELAY] = {FORM_U32, .places = IN(WILL)},
    [MQTT_REQUEST_RESPONSE_INFORMATION] = {FORM_FLAG, .places = IN(CONNECT)},
    [MQTT_SERVER_REFERENCE] = {FORM_TEXT, .places = IN(DISCONNECT)},
    [MQTT_REASON_STRING] = {FORM_TEXT, .places = IN(PUBACK) | IN(PUBREL) | IN(DISCONNECT)},
    [MQTT_RECEIVE_MAXIMUM] = {FORM_U16, .places = IN(CONNECT), .positive = true},
    [MQTT_TOPIC_ALIAS_MAXIMUM] = {FORM_U16, .places = IN(CONNECT)},
    [MQTT_TOPIC_ALIAS] = {FORM_U16, .places = IN(PUBLISH)},
    [MQTT_MAXIMUM_QOS] = {.form = FORM_FLAG},
    [MQTT_USER_PROPERTY] = {FORM_PAIR, .places = ~0U},
    [MQTT_MAXIMUM_PACKET_SIZE] = {FORM_U32, .places = IN(CONNECT), .positive = true},
    [MQTT_SHARING_AVAILABLE] = {.form = FORM_FLAG},
};

static uint32_t read_varint(struct cursor *c)
{
    uint32_t value = 0;
    for (unsigned i = 0; i < VARINT_MAX_BYTES; i++) {
        uint8_t byte = cursor_u8(c);
        value |= (uint32_t)(byte & ~VARINT_MORE) << 7 * i;
        if (!(byte & VARINT_MORE))
            return value;
    }
    cursor_fail(c);
    return 0;
}

static size_t varint_bytes(size_t value)
{
    size_t bytes = 1;
    while (value >>= 7)
        bytes++;
    return bytes;
}

static void put_varint(struct buf *out, size_t value)
{
    for (; value >= VARINT_MORE; value >>= 7)
        buf_u8(out, (uint8_t)(value | VARINT_MORE));
    buf_u8(out, (uint8_t)value);
}

bool mqtt_text_valid(struct slice text)
{
    return !text.size || (text.size <= UINT16_MAX && !memchr(text.data, 0, text.size) && utf8_valid(text));
}

static struct slice read_bytes(struct cursor *c)
{
    return cursor_bytes(c, cursor_u16(c));
}

static struct slice read_text(struct cursor *c)
{
    struct slice text = read_bytes(c);
    if (!mqtt_text_valid(text))
        cursor_fail(c);
    return text;
}

static void put_bytes(struct buf *out, struct slice bytes)
{
    ASSERT(bytes.size <= UINT16_MAX);
    buf_u16(out, (uint16_t)bytes.size);
    buf_put(out, bytes);
}

/* Properties */

bool mqtt_property_next(struct cursor *c, struct mqtt_property *out)
{
    if (!cursor_left(c))
        return false;
    *out = (struct mqtt_property){.id = cursor_u8(c)};
    switch (out->id < COUNT_OF(rules) ? rules[out->id].form : FORM_NONE) {
    case FORM_FLAG:
        out->number = cursor_u8(c);
        break;
    case FORM_U16:
        out->number = cursor_u16(c);
        break;
    case FORM_U32:
        out->number = cursor_u32(c);
        break;
    case FORM_VARINT:
        out->number = read_varint(c);
        break;
    case FORM_PAIR:
        out->name = read_text(c);
        /* fallthrough */
    case FORM_TEXT:
        out->bytes = read_text(c);
        break;
    case FORM_BYTES:
        out->bytes = read_bytes(c);
        break;
    case FORM_NONE:
        cursor_fail(c);
    }
    return cursor_ok(c);
}

void mqtt_property_put(struct buf *out, struct mqtt_property property)
{
    buf_u8(out, property.id);
    switch (rules[property.id].form) {
    case FORM_FLAG:
        buf_u8(out, (uint8_t)property.number);
        break;
    case FORM_U16:
        buf_u16(out, (uint16_t)property.number);
        break;
    case FORM_U32:
        buf_u32(out, property.number);
        break;
    case FORM_VARINT:
        put_varint(out, property.number);
        break;
    case FORM_PAIR:
        put_bytes(out, property.name);
        /* fallthrough */
    default:
        put_bytes(out, property.bytes);
    }
}

bool mqtt_properties_valid(struct slice properties, enum mqtt_type type)
{
    struct cursor c = cursor_over(properties);
    uint64_t seen = 0;
    for (struct mqtt_property each; mqtt_property_next(&c, &each);) {
        bool repeated = each.id != MQTT_USER_PROPERTY && (seen >> each.id & 1);
        if (repeated || !(rules[each.id].places >> type & 1) || (rules[each.id].positive && !each.number) ||
            (rules[each.id].form == FORM_FLAG && each.number > 1))
            return false;
        seen |= UINT64_C(1) << each.id;
    }
    return cursor_ok(&c);
}

bool mqtt_property_find(struct slice properties, enum mqtt_property_id id, struct mqtt_property *out)
{
    for (struct cursor c = cursor_over(properties); mqtt_property_next(&c, out);)
        if (out->id == id)
            return true;
    return false;
}

uint32_t mqtt_property_number(struct slice properties, enum mqtt_property_id id, uint32_t fallback)
{
    struct mqtt_property property;
    return mqtt_property_find(properties, id, &property) ? property.number : fallback;
}

static struct slice read_properties(struct cursor *c, uint8_t version, enum mqtt_type type)
{
    struct slice properties = cursor_bytes(c, version == MQTT_5 ? read_varint(c) : 0);
    if (properties.size && !mqtt_properties_valid(properties, type))
        cursor_fail(c);
    return properties;
}

void mqtt_put_properties(struct buf *out, uint8_t version, struct slice properties)
{
    if (version != MQTT_5)
        return;
    put_varint(out, properties.size);
    buf_put(out, properties);
}

/* Packets */

static uint16_t read_id(struct cursor *c)
{
    uint16_t id = cursor_u16(c);
    if (!id)
        cursor_fail(c);
    return id;
}

static bool read_connect(struct cursor *c, struct mqtt_packet *out, struct error *error)
{
    struct slice protocol = read_bytes(c);
    uint8_t version = cursor_u8(c);
    bool old = slice_equal(protocol, SLICE("MQIsdp"));
    if (!old && !slice_equal(protocol, SLICE("MQTT")))
        return error_set(error, MQTT_MALFORMED, "the client does not speak MQTT");
    bool known = old ? version == MQTT_3_1 : version == MQTT_3_1_1 || version == MQTT_5;
    out->connect.version = known ? version : MQTT_3_1_1;
    if (!known)
        return error_set(error, MQTT_BAD_VERSION, "unknown protocol level %u", version);

    uint8_t flags = cursor_u8(c);
    struct mqtt_message *will = &out->message;
    out->connect.clean = flags & CONNECT_CLEAN;
    out->connect.has_will = flags & CONNECT_WILL;
    will->qos = flags >> CONNECT_WILL_QOS_SHIFT & 3;
    will->retain = flags & CONNECT_WILL_RETAIN;
    if ((flags & CONNECT_RESERVED) || will->qos > 2 || (!out->connect.has_will && (will->qos || will->retain)))
        cursor_fail(c);
    out->connect.keep_alive_s = cursor_u16(c);
    out->properties = read_properties(c, version, MQTT_CONNECT);
    out->connect.client_id = read_text(c);
    if (out->connect.has_will) {
        will->properties = read_properties(c, version, MQTT_WILL);
        will->topic = read_text(c);
        will->payload = read_bytes(c);
    }
    if (flags & CONNECT_USER)
        out->connect.user = read_text(c);
    if (flags & CONNECT_PASSWORD)
        out->connect.password = read_bytes(c);
    return true;
}

static void read_publish(struct cursor *c, uint8_t flags, uint8_t version, struct mqtt_packet *out)
{
    struct mqtt_message *message = &out->message;
    message->retain = flags & PUBLISH_RETAIN;
    message->qos = flags >> PUBLISH_QOS_SHIFT & 3;
    message->duplicate = flags & PUBLISH_DUPLICATE;
    if (message->qos > 2)
        cursor_fail(c);
    message->topic = read_text(c);
    out->id = message->qos ? read_id(c) : 0;
    message->properties = read_properties(c, version, MQTT_PUBLISH);
    message->payload = cursor_rest(c);
}

bool mqtt_filter_next(struct cursor *c, enum mqtt_type type, uint8_t version, struct mqtt_filter *out)
{
    if (!cursor_left(c))
        return false;
    out->topic = read_text(c);
    uint8_t options = type == MQTT_SUBSCRIBE ? cursor_u8(c) : 0;
    out->qos = options & 3;
    out->no_local = options & 4;
    out->retain_as_published = options & 8;
    out->retain_handling = options >> 4;
    if (out->qos > 2 || out->retain_handling > MQTT_RETAINED_NEVER || (version != MQTT_5 && options != out->qos))
        cursor_fail(c);
    return cursor_ok(c);
}

static void read_filters(struct cursor *c, uint8_t version, struct mqtt_packet *out)
{
    out->id = read_id(c);
    out->properties = read_properties(c, version, out->type);
    out->filters = slice_of(c->at, cursor_left(c));
    if (!out->filters.size)
        cursor_fail(c);
    for (struct mqtt_filter filter; mqtt_filter_next(c, out->type, version, &filter);)
        continue;
}

/* A packet may end before its reason, or before its properties. */
static void read_reason(struct cursor *c, uint8_t version, struct mqtt_packet *out)
{
    if (version == MQTT_5 && cursor_left(c))
        out->reason = cursor_u8(c);
    if (cursor_left(c))
        out->properties = read_properties(c, version, out->type);
}

static bool read_body(struct cursor *c, uint8_t flags, uint8_t version, struct mqtt_packet *out, struct error *error)
{
    switch (out->type) {
    case MQTT_CONNECT:
        return read_connect(c, out, error);
    case MQTT_PUBLISH:
        read_publish(c, flags, version, out);
        return true;
    case MQTT_PUBACK:
    case MQTT_PUBREL:
        out->id = read_id(c);
        /* fallthrough */
    case MQTT_DISCONNECT:
        read_reason(c, version, out);
        return true;
    case MQTT_SUBSCRIBE:
    case MQTT_UNSUBSCRIBE:
        read_filters(c, version, out);
        return true;
    case MQTT_PINGREQ:
        return true;
    default:
        return error_set(error, MQTT_PROTOCOL_ERROR, "unexpected packet of type %u", out->type);
    }
}

static bool flags_valid(enum mqtt_type type, uint8_t flags, uint8_t version)
{
    if (type == MQTT_PUBREL || type == MQTT_SUBSCRIBE || type == MQTT_UNSUBSCRIBE)
        return (version == MQTT_3_1 ? flags & ~PUBLISH_DUPLICATE : flags) == 1 << PUBLISH_QOS_SHIFT;
    return type == MQTT_PUBLISH || !flags;
}

bool mqtt_decode(struct slice input, uint8_t version, uint32_t max_bytes, struct mqtt_packet *out, size_t *size,
                 struct error *error)
{
    struct cursor c = cursor_over(input);
    uint8_t first = cursor_u8(&c), flags = first & 0xF;
    *out = (struct mqtt_packet){.type = first >> 4};
    *size = 0;
    if (input.size && (out->type == MQTT_CONNECT) == (version != 0))
        return error_set(error, MQTT_PROTOCOL_ERROR, version ? "a second CONNECT" : "the client does not speak MQTT");
    uint32_t length = read_varint(&c);
    if (!cursor_ok(&c))
        return input.size <= VARINT_MAX_BYTES || error_set(error, MQTT_MALFORMED, "malformed packet length");
    size_t whole = input.size - cursor_left(&c) + length;
    if (whole > max_bytes)
        return error_set(error, MQTT_TOO_LARGE, "a packet of %zu bytes is larger than the limit of %u", whole,
                         max_bytes);
    if (whole > input.size)
        return true;
    struct cursor body = cursor_over(cursor_bytes(&c, length));
    *size = whole;
    return read_body(&body, flags, version, out, error) &&
           ((cursor_done(&body) && flags_valid(out->type, flags, version)) ||
            error_set(error, MQTT_MALFORMED, "malformed packet of type %u", out->type));
}

void mqtt_put_packet(struct buf *out, enum mqtt_type type, struct slice body)
{
    buf_u8(out, (uint8_t)(type << 4));
    put_varint(out, body.size);
    buf_put(out, body);
}

bool mqtt_put_publish(struct buf *out, uint8_t version, const struct mqtt_message *message, uint16_t id,
                      uint32_t max_bytes)
{
    size_t length = sizeof(uint16_t) + message->topic.size + (message->qos ? sizeof id : 0) + message->payload.size;
    if (version == MQTT_5)
        length += varint_bytes(message->properties.size) + message->properties.size;
    if (length > MQTT_MAX_LENGTH || 1 + varint_bytes(length) + length > max_bytes)
        return false;
    buf_u8(out, (uint8_t)(MQTT_PUBLISH << 4 | (message->duplicate ? PUBLISH_DUPLICATE : 0) |
                          message->qos << PUBLISH_QOS_SHIFT | message->retain));
    put_varint(out, length);
    put_bytes(out, message->topic);
    if (message->qos)
        buf_u16(out, id);
    mqtt_put_properties(out, version, message->properties);
    buf_put(out, message->payload);
    return true;
}

#include "broker/stomp/mapping.h"

#include "broker/amqp/properties.h"
#include "broker/front/fields.h"
#include "common/utf8.h"

#define REPLY_QUEUE SLICE("/reply-queue/")

static bool skip_prefix(struct cursor *c, struct slice prefix)
{
    bool found = slice_starts_with(slice_of(c->at, cursor_left(c)), prefix);
    cursor_skip(c, found ? prefix.size : 0);
    return found;
}

/* Destinations */

/* Reads up to a slash, or with `whole` to the end, and turns "%2F" into one. Fails the cursor on what no name may be.
 */
static struct slice read_name(struct cursor *c, uint8_t room[UINT8_MAX], bool whole)
{
    size_t size = 0;
    while (cursor_left(c) && (whole || *c->at != '/')) {
        uint8_t byte = *c->at == '%' && skip_prefix(c, SLICE("%2F")) ? '/' : cursor_u8(c);
        if (size == UINT8_MAX || byte == '\n' || byte == '\r')
            cursor_fail(c);
        else
            room[size++] = byte;
    }
    if (!utf8_valid(slice_of(room, size)))
        cursor_fail(c);
    return slice_of(room, size);
}

bool destination_parse(struct slice text, struct slice topic_exchange, struct destination *out, struct error *error)
{
    struct cursor c = cursor_over(text);
    bool whole = !slice_starts_with(text, SLICE("/"));
    out->exchange = SLICE("");
    if (whole || skip_prefix(&c, SLICE("/queue/"))) {
        out->kind = DESTINATION_QUEUE;
    } else if (skip_prefix(&c, SLICE("/topic/"))) {
        out->kind = DESTINATION_TOPIC;
        out->exchange = topic_exchange;
    } else if (skip_prefix(&c, SLICE("/exchange/"))) {
        out->kind = DESTINATION_EXCHANGE;
        out->exchange = read_name(&c, out->rooms[0], false);
        skip_prefix(&c, SLICE("/"));
    } else if (skip_prefix(&c, SLICE("/amq/queue/")) || (whole = skip_prefix(&c, REPLY_QUEUE))) {
        out->kind = DESTINATION_EXISTING;
    } else if (skip_prefix(&c, STOMP_TEMP_QUEUE)) {
        out->kind = DESTINATION_TEMPORARY;
    } else {
        return error_set(error, DESTINATION_UNKNOWN,
                         "'%.*s' is not a valid destination.\nValid destination types are: /temp-queue, /exchange, "
                         "/topic, /queue, /amq/queue, /reply-queue/.\n",
                         SLICE_ARGS(text));
    }
    out->key = read_name(&c, out->rooms[1], whole);
    return (cursor_done(&c) && (out->kind == DESTINATION_EXCHANGE ? out->exchange.size : out->key.size)) ||
           error_set(error, DESTINATION_INVALID,
                     "'%.*s' is not a valid destination: a name is 1 to 255 bytes of UTF-8, with %%2F for a slash\n",
                     SLICE_ARGS(text));
}

static void put_name(struct buf *out, enum stomp_version version, struct slice name)
{
    for (struct cursor c = cursor_over(name); cursor_left(&c);) {
        size_t plain = 0;
        while (plain < c.left && c.at[plain] && c.at[plain] != '/')
            plain++;
        stomp_put_text(out, version, cursor_bytes(&c, plain));
        if (cursor_left(&c))
            buf_put(out, cursor_u8(&c) ? SLICE("%2F") : SLICE("%00"));
    }
}

static void put_destination(struct buf *out, enum stomp_version version, const struct message *message,
                            struct slice topic_exchange)
{
    if (!message->exchange.size) {
        buf_put(out, SLICE("destination:/queue/"));
    } else if (slice_equal(message->exchange, topic_exchange)) {
        buf_put(out, SLICE("destination:/topic/"));
    } else {
        buf_put(out, SLICE("destination:/exchange/"));
        put_name(out, version, message->exchange);
        buf_put(out, slice_of("/", message->routing_key.size != 0));
    }
    put_name(out, version, message->routing_key);
    buf_u8(out, '\n');
}

/* Arguments */

bool stomp_flag(const struct stomp_frame *frame, struct slice name, bool fallback)
{
    struct slice value = stomp_header(frame, name);
    return value.data ? slice_equal(value, SLICE("true")) || slice_equal(value, SLICE("True")) : fallback;
}

static bool refuse_header(struct slice name, const char *expected, struct error *error)
{
    return error_set(error, 0, "'%.*s' must be %s\n", SLICE_ARGS(name), expected);
}

static bool put_integer(struct buf *out, struct slice name, struct slice text, struct error *error)
{
    struct cursor c = cursor_over(text);
    bool negative = skip_prefix(&c, SLICE("-"));
    uint64_t value;
    if (!slice_to_u64(cursor_rest(&c), &value) || value > INT64_MAX)
        return refuse_header(name, "an integer", error);
    table_put_integer(out, name, negative ? -(int64_t)value : (int64_t)value);
    return true;
}

bool stomp_queue_arguments(const struct stomp_frame *frame, struct buf *out, struct error *error)
{
    static const struct {
        const char *name;
        bool integer;
    } known[] = {
        {"x-dead-letter-exchange", false},
        {"x-dead-letter-routing-key", false},
        {"x-expires", true},
        {"x-max-age", false},
        {"x-max-length", true},
        {"x-max-length-bytes", true},
        {"x-max-priority", true},
        {"x-message-ttl", true},
        {"x-overflow", false},
        {"x-queue-type", false},
        {"x-stream-max-segment-size-bytes", true},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        struct slice name = slice_from(known[i].name), value = stomp_header(frame, name);
        if (value.data && !known[i].integer)
            table_put_text(out, name, value);
        else if (value.data && !put_integer(out, name, value, error))
            return false;
    }
    return true;
}

static bool put_offset(struct buf *out, struct slice name, struct slice text, struct error *error)
{
    struct cursor c = cursor_over(text);
    uint64_t seconds;
    if (skip_prefix(&c, SLICE("offset=")))
        return put_integer(out, name, cursor_rest(&c), error);
    if (!skip_prefix(&c, SLICE("timestamp=")))
        table_put_text(out, name, text);
    else if (slice_to_u64(cursor_rest(&c), &seconds))
        table_put_timestamp(out, name, seconds);
    else
        return refuse_header(name, "a time in seconds", error);
    return true;
}

static void put_list(struct buf *out, struct slice name, struct slice text)
{
    struct buf items = {0};
    for (struct cursor c = cursor_over(text); cursor_left(&c);)
        array_put(&items, (struct field){'S', fields_next_item(&c, ',')});
    table_put(out, name, (struct field){'A', buf_slice(&items)});
    buf_deinit(&items);
}

bool stomp_consumer_arguments(const struct stomp_frame *frame, struct buf *out, struct error *error)
{
    for (size_t i = 0; i < frame->header_count; i++) {
        struct slice name = frame->headers[i].name, value = frame->headers[i].value;
        if (slice_equal(name, SLICE("x-stream-filter")))
            put_list(out, name, value);
        else if (slice_equal(name, SLICE("x-stream-match-unfiltered")))
            table_put_bool(out, name, stomp_flag(frame, name, false));
        else if ((slice_equal(name, SLICE("x-priority")) && !put_integer(out, name, value, error)) ||
                 (slice_equal(name, SLICE("x-stream-offset")) && !put_offset(out, name, value, error)))
            return false;
    }
    return true;
}

/* Properties */

#define NAME(literal)                                   \
    {                                                   \
        (const uint8_t *)(literal), sizeof(literal) - 1 \
    }

static const struct text_property {
    struct slice header;
    uint16_t flag;
    size_t offset;
} text_properties[] = {
    {NAME("content-type"), PROPERTY_CONTENT_TYPE, offsetof(struct properties, content_type)},
    {NAME("content-encoding"), PROPERTY_CONTENT_ENCODING, offsetof(struct properties, content_encoding)},
    {NAME("correlation-id"), PROPERTY_CORRELATION_ID, offsetof(struct properties, correlation_id)},
    {NAME("reply-to"), PROPERTY_REPLY_TO, offsetof(struct properties, reply_to)},
    {NAME("expiration"), PROPERTY_EXPIRATION, offsetof(struct properties, expiration)},
    {NAME("amqp-message-id"), PROPERTY_MESSAGE_ID, offsetof(struct properties, message_id)},
    {NAME("type"), PROPERTY_TYPE, offsetof(struct properties, type)},
    {NAME("user-id"), PROPERTY_USER_ID, offsetof(struct properties, user_id)},
    {NAME("app-id"), PROPERTY_APP_ID, offsetof(struct properties, app_id)},
};

/* Headers that belong to a frame, not to its message. */
static const struct slice framing[] = {NAME("destination"), NAME("content-length"), NAME("receipt"),
                                       NAME("transaction"), NAME("message-id"),     NAME("subscription"),
                                       NAME("ack"),         NAME("redelivered")};
static const struct slice numeric[] = {NAME("persistent"), NAME("priority"), NAME("timestamp")};

static bool among(struct slice name, const struct slice *names, size_t count)
{
    while (count && !slice_equal(name, names[count - 1]))
        count--;
    return count != 0;
}

static const struct text_property *text_property_of(struct slice header)
{
    for (size_t i = 0; i < COUNT_OF(text_properties); i++)
        if (slice_equal(header, text_properties[i].header))
            return &text_properties[i];
    return NULL;
}

static struct slice *text_in(struct properties *p, const struct text_property *which)
{
    return (struct slice *)(void *)((char *)p + which->offset);
}

static bool read_header(const struct stomp_frame *frame, struct stomp_header header, struct properties *p,
                        struct buf *table, struct error *error)
{
    if (among(header.name, framing, COUNT_OF(framing)))
        return true;
    const struct text_property *text = text_property_of(header.name);
    uint64_t priority;
    if (text) {
        p->present |= text->flag;
        *text_in(p, text) = header.value;
        return header.value.size <= UINT8_MAX || refuse_header(header.name, "at most 255 bytes long", error);
    }
    if (slice_equal(header.name, SLICE("persistent"))) {
        p->present |= PROPERTY_DELIVERY_MODE;
        p->delivery_mode = stomp_flag(frame, header.name, false) ? DELIVERY_MODE_PERSISTENT : DELIVERY_MODE_TRANSIENT;
    } else if (slice_equal(header.name, SLICE("priority"))) {
        if (!slice_to_u64(header.value, &priority) || priority > UINT8_MAX)
            return refuse_header(header.name, "a number from 0 to 255", error);
        p->present |= PROPERTY_PRIORITY;
        p->priority = (uint8_t)priority;
    } else if (slice_equal(header.name, SLICE("timestamp"))) {
        p->present |= PROPERTY_TIMESTAMP;
        return slice_to_u64(header.value, &p->timestamp) || refuse_header(header.name, "a number", error);
    } else if (header.name.size > UINT8_MAX || !utf8_valid(header.name)) {
        return error_set(error, 0, "a header's name is at most 255 bytes of UTF-8\n");
    } else {
        p->present |= PROPERTY_HEADERS;
        table_put_text(table, header.name, header.value);
    }
    return true;
}

bool stomp_to_properties(const struct stomp_frame *frame, struct slice reply_queue, struct buf *out,
                         struct error *error)
{
    struct properties p = {0};
    struct buf table = {0};
    bool valid = true;
    for (size_t i = 0; valid && i < frame->header_count; i++)
        valid = read_header(frame, frame->headers[i], &p, &table, error);
    if (reply_queue.data)
        p.reply_to = reply_queue;
    p.headers = buf_slice(&table);
    if (valid)
        properties_encode(&p, out);
    buf_deinit(&table);
    return valid;
}

static void put_table(struct buf *out, enum stomp_version version, struct slice table)
{
    struct slice name, text;
    struct field value;
    struct buf printed = {0};
    for (struct cursor c = cursor_over(table); table_next(&c, &name, &value); printed.size = 0) {
        if (!field_is_scalar(value) || among(name, framing, COUNT_OF(framing)) ||
            among(name, numeric, COUNT_OF(numeric)) || text_property_of(name))
            continue;
        if (!field_text(value, &text)) {
            field_print(value, &printed);
            text = buf_slice(&printed);
        }
        stomp_put_header(out, version, name, text);
    }
    buf_deinit(&printed);
}

static void put_number_header(struct buf *out, struct slice start, uint64_t number)
{
    buf_put(out, start);
    stomp_put_number(out, number);
    buf_u8(out, '\n');
}

void stomp_put_message_headers(struct buf *out, enum stomp_version version, const struct message *message,
                               struct slice topic_exchange)
{
    struct properties p;
    put_destination(out, version, message, topic_exchange);
    if (!properties_decode(message->properties, &p) || !p.present)
        return;
    if ((p.present & PROPERTY_REPLY_TO) && !slice_starts_with(p.reply_to, SLICE("/"))) {
        buf_put(out, SLICE("reply-to:"));
        buf_put(out, REPLY_QUEUE);
        put_name(out, version, p.reply_to);
        buf_u8(out, '\n');
        p.present &= (uint16_t)~PROPERTY_REPLY_TO;
    }
    for (size_t i = 0; i < COUNT_OF(text_properties); i++)
        if (p.present & text_properties[i].flag)
            stomp_put_header(out, version, text_properties[i].header, *text_in(&p, &text_properties[i]));
    if (p.present & PROPERTY_DELIVERY_MODE)
        buf_put(out,
                p.delivery_mode == DELIVERY_MODE_PERSISTENT ? SLICE("persistent:true\n") : SLICE("persistent:false\n"));
    if (p.present & PROPERTY_PRIORITY)
        put_number_header(out, SLICE("priority:"), p.priority);
    if (p.present & PROPERTY_TIMESTAMP)
        put_number_header(out, SLICE("timestamp:"), p.timestamp);
    put_table(out, version, p.headers);
}

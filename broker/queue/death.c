#include "broker/queue/death.h"

#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"

static struct slice reason_name(enum death_reason reason)
{
    static const char *const names[] = {"rejected", "expired", "maxlen", "delivery_limit"};
    return slice_from(names[reason]);
}

static bool has_text(struct slice table, struct slice name, struct slice wanted)
{
    struct field field;
    struct slice text;
    return table_find(table, name, &field) && field_text(field, &text) && slice_equal(text, wanted);
}

/* The items of an array header. Anything else that a client put there counts as none. */
static struct slice items_of(struct slice headers, struct slice name)
{
    struct field field;
    return table_find(headers, name, &field) && field.type == 'A' ? field.bytes : SLICE("");
}

static bool is_same_death(struct field item, const struct death *death)
{
    return item.type == 'F' && has_text(item.bytes, SLICE("queue"), death->queue) &&
           has_text(item.bytes, SLICE("reason"), reason_name(death->reason));
}

static void put_recount(struct slice record, struct buf *out)
{
    struct cursor c = cursor_over(record);
    struct slice name;
    struct field value;
    int64_t count = 1;
    if (table_find(record, SLICE("count"), &value) && !field_integer(value, &count))
        count = 1;
    table_put_integer(out, SLICE("count"), count < INT64_MAX ? count + 1 : count);
    while (table_next(&c, &name, &value))
        if (!slice_equal(name, SLICE("count")))
            table_put(out, name, value);
}

static void put_first_count(const struct message *message, const struct properties *properties,
                            const struct death *death, struct buf *out)
{
    table_put_integer(out, SLICE("count"), 1);
    table_put_text(out, SLICE("reason"), reason_name(death->reason));
    table_put_text(out, SLICE("queue"), death->queue);
    table_put_timestamp(out, SLICE("time"), death->wall_ms / 1000);
    table_put_text(out, SLICE("exchange"), message->exchange);
    buf_shortstr(out, SLICE("routing-keys"));
    buf_u8(out, 'A');
    size_t keys_at = buf_open_length(out);
    array_put(out, (struct field){'S', message->routing_key});
    struct cursor copies = cursor_over(items_of(properties->headers, SLICE("CC")));
    struct slice key;
    for (struct field item; array_next(&copies, &item);)
        if (field_text(item, &key))
            array_put(out, (struct field){'S', key});
    buf_close_length(out, keys_at);
    if (properties->present & PROPERTY_EXPIRATION)
        table_put_text(out, SLICE("original-expiration"), properties->expiration);
}

static void put_history(const struct message *message, const struct properties *properties, const struct death *death,
                        struct buf *out)
{
    struct slice history = items_of(properties->headers, SLICE("x-death"));
    struct cursor c = cursor_over(history);
    struct field item;
    bool repeated = false;
    while (!repeated && array_next(&c, &item))
        repeated = is_same_death(item, death);

    buf_shortstr(out, SLICE("x-death"));
    buf_u8(out, 'A');
    size_t history_at = buf_open_length(out);
    buf_u8(out, 'F');
    size_t record_at = buf_open_length(out);
    if (repeated)
        put_recount(item.bytes, out);
    else
        put_first_count(message, properties, death, out);
    buf_close_length(out, record_at);
    for (c = cursor_over(history); array_next(&c, &item);)
        if (item.type == 'F' && !is_same_death(item, death))
            array_put(out, item);
    buf_close_length(out, history_at);
}

static void put_unless_present(struct slice headers, struct slice name, struct slice text, struct buf *out)
{
    struct field present;
    if (!table_find(headers, name, &present))
        table_put_text(out, name, text);
}

static void put_headers(const struct message *message, const struct properties *properties, const struct death *death,
                        struct buf *out)
{
    struct cursor c = cursor_over(properties->headers);
    struct slice name;
    struct field value;
    while (table_next(&c, &name, &value)) {
        bool replaced = slice_equal(name, SLICE("x-death")) || slice_starts_with(name, SLICE("x-last-death-"));
        if (!replaced && !(death->routing_key.data && slice_equal(name, SLICE("CC"))))
            table_put(out, name, value);
    }
    put_history(message, properties, death, out);
    put_unless_present(properties->headers, SLICE("x-first-death-exchange"), message->exchange, out);
    put_unless_present(properties->headers, SLICE("x-first-death-queue"), death->queue, out);
    put_unless_present(properties->headers, SLICE("x-first-death-reason"), reason_name(death->reason), out);
    table_put_text(out, SLICE("x-last-death-exchange"), message->exchange);
    table_put_text(out, SLICE("x-last-death-queue"), death->queue);
    table_put_text(out, SLICE("x-last-death-reason"), reason_name(death->reason));
}

struct blob *death_letter(const struct message *message, const struct death *death)
{
    struct properties properties;
    if (!properties_decode(message->properties, &properties))
        properties = (struct properties){0};
    struct buf headers = {0};
    struct buf wire = {0};
    put_headers(message, &properties, death, &headers);
    properties.headers = buf_slice(&headers);
    properties.present = (uint16_t)((properties.present | PROPERTY_HEADERS) & ~PROPERTY_EXPIRATION);
    properties_encode(&properties, &wire);

    struct message letter = *message;
    letter.exchange = death->exchange;
    letter.properties = buf_slice(&wire);
    letter.expires = false;
    if (death->routing_key.data) {
        letter.routing_key = death->routing_key;
        letter.blind_keys = SLICE("");
    }
    struct blob *blob = message_encode(NULL, &letter);
    buf_deinit(&wire);
    buf_deinit(&headers);
    return blob;
}

bool death_cycles(const struct message *letter, struct slice queue)
{
    struct properties properties;
    if (!properties_decode(letter->properties, &properties))
        return false;
    struct cursor c = cursor_over(items_of(properties.headers, SLICE("x-death")));
    for (struct field item; array_next(&c, &item);) {
        if (has_text(item.bytes, SLICE("reason"), reason_name(DEATH_REJECTED)))
            return false;
        if (has_text(item.bytes, SLICE("queue"), queue))
            return true;
    }
    return false;
}

#include "broker/amqp/rewrite.h"

void rewrite_without(struct slice table, struct slice name, struct buf *out)
{
    struct cursor c = cursor_over(table);
    struct slice other;
    struct field value;
    while (table_next(&c, &other, &value))
        if (!slice_equal(other, name))
            table_put(out, other, value);
}

void rewrite_with_field(struct slice wire, struct slice name, struct field value, struct buf *out)
{
    struct properties properties;
    if (!properties_decode(wire, &properties)) {
        buf_put(out, wire);
        return;
    }
    struct buf headers = {0};
    rewrite_without(properties.headers, name, &headers);
    table_put(&headers, name, value);
    properties.headers = buf_slice(&headers);
    properties.present |= PROPERTY_HEADERS;
    properties_encode(&properties, out);
    buf_deinit(&headers);
}

void rewrite_with_header(struct slice wire, struct slice name, int64_t value, struct buf *out)
{
    uint64_t bytes = htobe64((uint64_t)value);
    rewrite_with_field(wire, name, (struct field){'l', slice_of(&bytes, sizeof bytes)}, out);
}

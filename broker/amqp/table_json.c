#include "broker/amqp/table_json.h"

#include "broker/amqp/table.h"
#include "common/utf8.h"

#include <math.h>

json_t *text_to_json(struct slice text)
{
    struct buf clean = {0};
    buf_reserve(&clean, text.size);
    for (struct cursor c = cursor_over(text); cursor_left(&c);) {
        buf_put(&clean, cursor_bytes(&c, utf8_valid_bytes(slice_of(c.at, cursor_left(&c)))));
        if (cursor_left(&c)) {
            cursor_skip(&c, 1);
            buf_put(&clean, SLICE("\xEF\xBF\xBD"));
        }
    }
    json_t *string = json_stringn_nocheck((const char *)clean.data, clean.size);
    buf_deinit(&clean);
    return string;
}

static json_t *field_to_json(struct field field, unsigned depth);

static json_t *object_of(struct cursor c, unsigned depth)
{
    json_t *object = json_object();
    struct slice name;
    struct field value;
    while (table_next(&c, &name, &value)) {
        json_t *key = text_to_json(name);
        if (!json_object_get(object, json_string_value(key)))
            json_object_set_new(object, json_string_value(key), field_to_json(value, depth + 1));
        json_decref(key);
    }
    return object;
}

static json_t *array_of(struct cursor c, unsigned depth)
{
    json_t *array = json_array();
    struct field value;
    while (array_next(&c, &value))
        json_array_append_new(array, field_to_json(value, depth + 1));
    return array;
}

static json_t *field_to_json(struct field field, unsigned depth)
{
    int64_t integer;
    struct slice text;
    bool truth;
    double real;
    struct cursor c = cursor_over(field.bytes);
    if (field_integer(field, &integer))
        return json_integer(integer);
    if (field_text(field, &text))
        return text_to_json(text);
    if (field_bool(field, &truth))
        return json_boolean(truth);
    if ((field_real(field, &real) || field_decimal(field, &real)) && isfinite(real))
        return json_real(real);
    if (field.type == 'T')
        return json_integer((json_int_t)min_u64(cursor_u64(&c), INT64_MAX));
    if (field.type == 'F' && depth <= TABLE_MAX_DEPTH)
        return object_of(c, depth);
    if (field.type == 'A' && depth <= TABLE_MAX_DEPTH)
        return array_of(c, depth);
    return json_null();
}

json_t *table_to_json(struct slice table)
{
    return object_of(cursor_over(table), 1);
}

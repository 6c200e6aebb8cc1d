#include "broker/admin/packed.h"

#include "broker/admin/values.h"
#include "common/cursor.h"

#include <stdlib.h>

enum { MARK = 0xFF, MAX_DEPTH = 4 /* Of the objects that packed_load looks into. */ };

json_t *packed_new(const json_t *row, struct slice key)
{
    struct buf bytes = {0};
    buf_u8(&bytes, MARK);
    buf_put(&bytes, key);
    buf_u8(&bytes, MARK);
    value_dump(row, &bytes);
    json_t *packed = json_stringn_nocheck((const char *)bytes.data, bytes.size);
    buf_deinit(&bytes);
    return packed;
}

bool packed_is(const json_t *value)
{
    return json_is_string(value) && (uint8_t)json_string_value(value)[0] == MARK;
}

static struct slice key_of(const json_t *row)
{
    const char *key = json_string_value(row) + 1;
    return slice_of(key, (size_t)((const char *)memchr(key, MARK, json_string_length(row) - 1) - key));
}

static struct slice text_of(const json_t *row)
{
    size_t skipped = key_of(row).size + 2;
    return slice_of(json_string_value(row) + skipped, json_string_length(row) - skipped);
}

json_t *packed_open(json_t *value)
{
    return packed_is(value) ? value_load(text_of(value)) : json_incref(value);
}

static int compare(const void *a, const void *b)
{
    return slice_compare(key_of(*(json_t *const *)a), key_of(*(json_t *const *)b));
}

void packed_sort(json_t *rows)
{
    size_t count = json_array_size(rows);
    json_t **sorted = (json_t **)xcalloc(count + 1, sizeof(void *));
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_incref(json_array_get(rows, i));
    qsort((void *)sorted, count, sizeof(void *), compare);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(rows, i, sorted[i]);
    free((void *)sorted);
}

void packed_dump(const json_t *value, struct buf *out)
{
    if (!json_is_array(value) && !json_is_object(value)) {
        value_dump(value, out);
        return;
    }
    buf_u8(out, json_is_array(value) ? '[' : '{');
    size_t first_at = out->size, index;
    const char *name;
    json_t *item;
    json_array_foreach(value, index, item) {
        buf_put(out, index ? SLICE(",") : SLICE(""));
        if (packed_is(item))
            buf_put(out, text_of(item));
        else
            value_dump(item, out);
    }
    json_object_foreach((json_t *)value, name, item) {
        json_t *key = json_string(name);
        buf_put(out, out->size > first_at ? SLICE(",") : SLICE(""));
        value_dump(key, out);
        buf_u8(out, ':');
        packed_dump(item, out);
        json_decref(key);
    }
    buf_u8(out, json_is_array(value) ? ']' : '}');
}

/* Passes over white space, and then over the byte if that comes next. */
static bool take(struct cursor *c, char wanted)
{
    struct cursor ahead = *c;
    char next;
    do
        next = (char)cursor_u8(&ahead);
    while (next && strchr(" \t\r\n", next));
    if (next == wanted)
        *c = ahead;
    return next == wanted;
}

/* Has the library read one value. Null, with the cursor failed, if it cannot. */
static json_t *load_whole(struct cursor *c, bool pack)
{
    struct cursor ahead = *c;
    struct slice rest = cursor_rest(&ahead);
    json_error_t end;
    json_t *value =
        json_loadb((const char *)rest.data, rest.size, JSON_ALLOW_NUL | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &end);
    if (!value) {
        cursor_fail(c);
        return json_null();
    }
    cursor_skip(c, (size_t)end.position);
    json_t *kept = pack && json_is_object(value) ? packed_new(value, SLICE("")) : json_incref(value);
    json_decref(value);
    return kept;
}

static json_t *load(struct cursor *c, unsigned depth)
{
    bool array = take(c, '[');
    if (!array && (depth == MAX_DEPTH || !take(c, '{')))
        return load_whole(c, false);
    json_t *all = array ? json_array() : json_object();
    char closer = array ? ']' : '}';
    for (bool first = true; cursor_ok(c) && !take(c, closer); first = false) {
        if (!first && !take(c, ','))
            cursor_fail(c);
        json_t *next = load_whole(c, array);
        if (array)
            json_array_append(all, next);
        else if (value_is_text(next) && take(c, ':'))
            json_object_set_new(all, json_string_value(next), load(c, depth + 1));
        else
            cursor_fail(c);
        json_decref(next);
    }
    return all;
}

json_t *packed_load(struct slice text)
{
    struct cursor c = cursor_over(text);
    json_t *value = load(&c, 0);
    struct cursor after = c;
    /* Only the end of the text reads as a NUL and fails the cursor. */
    if (cursor_ok(&c) && take(&after, '\0') && !cursor_ok(&after) && (json_is_object(value) || json_is_array(value)))
        return value;
    json_decref(value);
    return NULL;
}

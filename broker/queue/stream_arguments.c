#include "broker/queue/stream_arguments.h"

#include "broker/amqp/reply.h"
#include "broker/filter/filter.h"
#include "common/utf8.h"

enum { SECOND_MS = 1000, DAY_S = 86400, MOST_INTERVAL_DIGITS = 12 };

static uint64_t scale(uint64_t count, uint64_t unit_ms)
{
    return min_u64(count, INT64_MAX / unit_ms) * unit_ms;
}

bool stream_interval(struct slice text, uint64_t *out_ms)
{
    static const char units[] = {'s', 'm', 'h', 'D', 'M', 'Y'};
    static const uint64_t seconds[] = {1, 60, 3600, DAY_S, UINT64_C(30) * DAY_S, UINT64_C(365) * DAY_S};
    if (text.size < 2 || text.size > MOST_INTERVAL_DIGITS + 1)
        return false;
    uint64_t count = 0;
    for (size_t i = 0; i < text.size - 1; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
        count = count * 10 + (uint64_t)(text.data[i] - '0');
    }
    const char *unit = memchr(units, text.data[text.size - 1], sizeof units);
    if (unit)
        *out_ms = scale(count, seconds[unit - units] * SECOND_MS);
    return unit && count;
}

bool start_read(struct field field, struct start *out)
{
    static const char *const words[] = {[START_NEXT] = "next", [START_FIRST] = "first", [START_LAST] = "last"};
    struct slice text;
    int64_t offset;
    if (field.type == 'T') {
        struct cursor c = cursor_over(field.bytes);
        *out = (struct start){START_TIME, scale(cursor_u64(&c), SECOND_MS)};
        return true;
    }
    if (field_integer(field, &offset)) {
        *out = (struct start){START_OFFSET, offset < 0 ? 0 : (uint64_t)offset};
        return true;
    }
    if (!field_text(field, &text))
        return false;
    for (*out = (struct start){0}; out->kind < COUNT_OF(words); out->kind++)
        if (slice_equal(text, slice_from(words[out->kind])))
            return true;
    out->kind = START_AGE;
    return stream_interval(text, &out->value);
}

static bool group_name_valid(struct slice name)
{
    return name.size && name.size <= UINT8_MAX && utf8_valid(name) && !memchr(name.data, 0, name.size);
}

bool stream_arguments_read(struct slice table, struct stream_arguments *out, struct error *error)
{
    struct field field;
    *out = (struct stream_arguments){0};
    if (table_find(table, SLICE(ARGUMENT_OFFSET), &field) && !start_read(field, &out->start))
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "invalid arg '" ARGUMENT_OFFSET
                         "': expected first, last, next, an offset, a timestamp or an interval such as 15m");
    if (table_find(table, SLICE(ARGUMENT_GROUP), &field) &&
        !(field_text(field, &out->group) && group_name_valid(out->group)))
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "invalid arg '" ARGUMENT_GROUP "': expected a name of 1 to 255 bytes of UTF-8");
    return filter_compile(table, &out->filter, error);
}

bool stream_filters_equal(struct slice table, struct slice other)
{
    static const char *const names[] = {"x-stream-filter", "x-stream-match-unfiltered", "x-stream-filter-expression"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct field a;
        struct field b;
        bool given = table_find(table, slice_from(names[i]), &a);
        if (given != table_find(other, slice_from(names[i]), &b) || (given && !field_equal(a, b)))
            return false;
    }
    return true;
}

#include "broker/bridge/trail.h"

#include "broker/amqp/rewrite.h"

struct slice trail_of(struct slice table, struct slice name)
{
    struct field trail;
    return table_find(table, name, &trail) && trail.type == 'A' ? trail.bytes : SLICE("");
}

size_t trail_length(struct slice stops)
{
    size_t length = 0;
    struct field stop;
    for (struct cursor c = cursor_over(stops); array_next(&c, &stop);)
        length++;
    return length;
}

struct slice stop_text(struct slice stop, struct slice name)
{
    struct field field;
    struct slice text;
    return table_find(stop, name, &field) && field_text(field, &text) ? text : SLICE("");
}

int64_t stop_integer(struct slice stop, struct slice name)
{
    struct field field;
    int64_t value;
    return table_find(stop, name, &field) && field_integer(field, &value) ? value : 0;
}

bool trail_passes(struct slice stops, struct slice cluster_name, struct slice vhost)
{
    struct field stop;
    for (struct cursor c = cursor_over(stops); array_next(&c, &stop);)
        if (stop.type == 'F' && slice_equal(stop_text(stop.bytes, SLICE("cluster-name")), cluster_name) &&
            slice_equal(stop_text(stop.bytes, SLICE("vhost")), vhost))
            return true;
    return false;
}

void trail_put(struct buf *out, struct slice table, struct slice name, struct slice stop, struct slice earlier)
{
    struct buf stops = {0};
    array_put(&stops, (struct field){'F', stop});
    buf_put(&stops, earlier);
    rewrite_without(table, name, out);
    table_put(out, name, (struct field){'A', buf_slice(&stops)});
    buf_deinit(&stops);
}

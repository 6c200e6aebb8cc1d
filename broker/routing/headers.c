/* Headers exchanges.
 *
 * A binding's *conditions* are its arguments, less `x-match` and, unless the mode says "with-x", the other `x-` ones.
 * A void value asks only that the header be present. A binding is filed under a digest of each condition that could
 * make it match: all of them for "any", and the least crowded one for "all". A message is compared only with the
 * bindings filed under its own headers. */
#include "broker/amqp/table.h"
#include "broker/routing/visit.h"

#include <xxhash.h>

enum {
    MAX_ARGUMENTS = 1024,
    /* Once finding a message's headers by scanning may have read this much, they are hashed. */
    MAX_SCANNED_BYTES = 64 * 1024,
};

struct mode {
    const char *name;
    bool any, with_x;
};

static const struct mode modes[] = {
    {"all", false, false}, {"any", true, false}, {"all-with-x", false, true}, {"any-with-x", true, true}};

struct shelf {
    struct list anchors;
    size_t count;
    uint64_t mark;
};

struct anchor {
    struct list link;
    struct matcher *matcher;
    uint64_t digest;
};

struct matcher {
    const struct binding *binding;
    const struct mode *mode;
    uint64_t mark;
    size_t count;
    struct anchor anchors[];
};

struct headers_index {
    struct idmap shelves;      /* By digest. */
    struct list unconditional; /* Bindings that want all of nothing. */
};

/* One message's headers. */
struct lookup {
    struct slice headers;
    size_t scanned_bytes;
    struct map by_name; /* To the start of the first field of that name. */
};

/* NULL if `x-match` is invalid. */
static const struct mode *mode_of(struct slice arguments)
{
    struct field field;
    struct slice name = SLICE("all");
    if (table_find(arguments, SLICE("x-match"), &field) && !field_text(field, &name))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(modes); i++)
        if (slice_equal(name, slice_from(modes[i].name)))
            return &modes[i];
    return NULL;
}

static bool next_condition(struct cursor *c, const struct mode *mode, struct slice *name, struct field *value)
{
    while (table_next(c, name, value))
        if (mode->with_x ? !slice_equal(*name, SLICE("x-match")) : !slice_starts_with(*name, SLICE("x-")))
            return true;
    return false;
}

static size_t count_conditions(struct slice arguments, const struct mode *mode)
{
    struct cursor c = cursor_over(arguments);
    struct slice name;
    struct field value;
    size_t count = 0;
    while (next_condition(&c, mode, &name, &value))
        count++;
    return count;
}

static bool headers_accept(const struct binding_spec *spec, struct error *error)
{
    struct slice arguments = spec->arguments;
    const struct mode *mode = mode_of(arguments);
    if (mode)
        return count_conditions(arguments, mode) <= MAX_ARGUMENTS ||
               error_set(error, REPLY_PRECONDITION_FAILED, "a binding may match at most %d headers", MAX_ARGUMENTS);
    struct field field = {0};
    struct slice text;
    table_find(arguments, SLICE("x-match"), &field);
    if (field_text(field, &text))
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "Invalid x-match field value <<\"%.*s\">>; expected all, any, all-with-x, or any-with-x",
                         SLICE_ARGS(text));
    return error_set(error, REPLY_PRECONDITION_FAILED, "Invalid x-match field type %s; expected longstr",
                     field_type_name(field));
}

static uint64_t name_digest(struct slice name)
{
    return XXH3_64bits(name.data, name.size);
}

/* Equal values have equal digests. Kinds other than text and integers are filed by name alone, as void is. */
static uint64_t value_digest(uint64_t of_name, struct field value)
{
    struct slice text;
    int64_t integer;
    if (field_text(value, &text))
        return XXH3_64bits_withSeed(text.data, text.size, of_name);
    return field_integer(value, &integer) ? XXH3_64bits_withSeed(&integer, sizeof integer, of_name) : of_name;
}

static void file_under(struct headers_index *index, struct matcher *matcher, uint64_t digest)
{
    struct shelf *shelf = idmap_get(&index->shelves, digest);
    if (!shelf) {
        shelf = xcalloc(1, sizeof *shelf);
        list_init(&shelf->anchors);
        idmap_put(&index->shelves, digest, shelf);
    }
    struct anchor *anchor = &matcher->anchors[matcher->count++];
    *anchor = (struct anchor){.matcher = matcher, .digest = digest};
    list_push(&shelf->anchors, &anchor->link);
    shelf->count++;
}

static void headers_bind(void *state, struct binding *binding)
{
    struct headers_index *index = state;
    if (!list_linked(&index->unconditional))
        list_init(&index->unconditional);
    const struct mode *mode = mode_of(binding->spec.arguments);
    if (!mode)
        return;
    size_t conditions = count_conditions(binding->spec.arguments, mode);
    if (!conditions) {
        if (!mode->any)
            list_push(&index->unconditional, &binding->link);
        return;
    }

    struct matcher *matcher = xcalloc(1, sizeof *matcher + (mode->any ? conditions : 1) * sizeof(struct anchor));
    matcher->binding = binding;
    matcher->mode = mode;
    binding->place = matcher;
    struct cursor c = cursor_over(binding->spec.arguments);
    struct slice name;
    struct field value;
    uint64_t best = 0;
    size_t least = SIZE_MAX;
    while (next_condition(&c, mode, &name, &value)) {
        uint64_t digest = value_digest(name_digest(name), value);
        const struct shelf *shelf = idmap_get(&index->shelves, digest);
        size_t crowd = shelf ? shelf->count : 0;
        if (mode->any) {
            file_under(index, matcher, digest);
        } else if (crowd < least) {
            least = crowd;
            best = digest;
        }
    }
    if (!mode->any)
        file_under(index, matcher, best);
}

static void headers_unbind(void *state, struct binding *binding)
{
    struct headers_index *index = state;
    struct matcher *matcher = binding->place;
    list_remove(&binding->link);
    for (size_t i = 0; matcher && i < matcher->count; i++) {
        struct anchor *anchor = &matcher->anchors[i];
        struct shelf *shelf = idmap_get(&index->shelves, anchor->digest);
        list_remove(&anchor->link);
        if (!--shelf->count)
            free(idmap_remove(&index->shelves, anchor->digest));
    }
    free(matcher);
    if (!index->shelves.count)
        idmap_deinit(&index->shelves);
}

static void hash_headers(struct lookup *lookup)
{
    struct cursor c = cursor_over(lookup->headers);
    struct slice name;
    struct field value;
    for (const uint8_t *start = c.at; table_next(&c, &name, &value); start = c.at)
        if (!map_get(&lookup->by_name, name))
            map_put(&lookup->by_name, name, (void *)start);
}

static bool find_header(struct lookup *lookup, struct slice name, struct field *out)
{
    struct cursor c = cursor_over(lookup->headers);
    if (LIKELY(lookup->scanned_bytes <= MAX_SCANNED_BYTES)) {
        lookup->scanned_bytes += lookup->headers.size;
    } else {
        if (!lookup->by_name.count)
            hash_headers(lookup);
        const uint8_t *start = map_get(&lookup->by_name, name);
        if (!start)
            return false;
        cursor_skip(&c, (size_t)(start - c.at));
    }
    return table_find(cursor_rest(&c), name, out);
}

static bool matches(const struct matcher *matcher, struct lookup *lookup)
{
    struct cursor c = cursor_over(matcher->binding->spec.arguments);
    struct slice name;
    struct field wanted;
    struct field found;
    while (next_condition(&c, matcher->mode, &name, &wanted)) {
        bool met = find_header(lookup, name, &found) && (wanted.type == 'V' || field_equal(wanted, found));
        if (met == matcher->mode->any)
            return met;
    }
    return !matcher->mode->any;
}

static void search_shelf(const struct headers_index *index, uint64_t digest, struct lookup *lookup, struct route *route)
{
    struct shelf *shelf = idmap_get(&index->shelves, digest);
    if (!shelf || !route_first_visit(route, &shelf->mark))
        return;
    list_each(link, &shelf->anchors) {
        struct matcher *matcher = CONTAINER_OF(link, struct anchor, link)->matcher;
        if (route_first_visit(route, &matcher->mark) && matches(matcher, lookup))
            route_follow(route, matcher->binding);
    }
}

static void headers_match(void *state, UNUSED struct slice key, struct route *route)
{
    const struct headers_index *index = state;
    route_follow_all(route, &index->unconditional);
    struct lookup lookup = {.headers = route->headers};
    struct cursor c = cursor_over(route->headers);
    struct slice name;
    struct field value;
    while (table_next(&c, &name, &value)) {
        uint64_t of_name = name_digest(name);
        uint64_t of_value = value_digest(of_name, value);
        search_shelf(index, of_name, &lookup, route);
        if (of_value != of_name)
            search_shelf(index, of_value, &lookup, route);
    }
    if (UNLIKELY(lookup.by_name.count))
        map_deinit(&lookup.by_name);
}

const struct exchange_type headers_exchange = {
    .name = "headers",
    .accepts = headers_accept,
    .index_bytes = sizeof(struct headers_index),
    .bind = headers_bind,
    .unbind = headers_unbind,
    .match = headers_match,
};

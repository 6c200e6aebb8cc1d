#include "broker/http/listing.h"

#include "broker/admin/packed.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/auth/pattern.h"

#include <stdlib.h>
#include <time.h>

enum { FILTER_LIMIT_S = 2 };

/* Offsets. In `keys`, a row's name and a NUL follow the bytes that it sorts by. */
struct entry {
    size_t text_at, key_at;
    uint32_t text_size, key_size;
};

struct listing {
    json_t *columns; /* A tree of objects whose leaves are true, or NULL for all. */
    char *sort, *name;
    struct pattern *pattern;
    bool reverse;
    uint64_t page, page_size; /* No page is zero. */
    enum { ROUND_ONLY, ROUND_SCOUTING, ROUND_FILLING } round;
    size_t total, filtered;
    struct buf entries, text, keys;
};

const char *listing_fault_name(int fault)
{
    static const char *const names[] = {"bad_request", "invalid_pagination_parameters", "page_out_of_range"};
    return names[fault];
}

bool listing_reads(const char *parameter)
{
    static const char *const names[] = {"columns", "sort", "sort_reverse", "name", "use_regex", "page", "page_size"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(names[i], parameter) == 0)
            return true;
    }
    return false;
}

static void add_column(json_t *tree, const char *path)
{
    enum { MAX_DEPTH = 16 };
    for (int depth = 1; json_is_object(tree); depth++) {
        size_t length = strcspn(path, ".");
        if (!path[length] || depth == MAX_DEPTH) {
            json_object_setn_new(tree, path, length, json_true());
            return;
        }
        if (!json_object_getn(tree, path, length))
            json_object_setn_new(tree, path, length, json_object());
        tree = json_object_getn(tree, path, length);
        path += length + 1;
    }
}

static json_t *read_columns(const char *text)
{
    if (!text)
        return NULL;
    json_t *tree = json_object(), *paths = json_array();
    value_add_words(paths, text);
    for (size_t i = 0; i < json_array_size(paths); i++)
        add_column(tree, json_string_value(json_array_get(paths, i)));
    json_decref(paths);
    return tree;
}

static bool read_page(struct listing *listing, const struct http_call *call, struct error *error)
{
    const char *page = http_query(call, "page"), *size = http_query(call, "page_size");
    listing->page_size = LISTING_PAGE_ROWS;
    if (!page)
        return true;
    if (!slice_to_u64(slice_from(page), &listing->page) ||
        (size && !slice_to_u64(slice_from(size), &listing->page_size)))
        return error_set(error, LISTING_MALFORMED, "Pagination parameters are invalid");
    return (listing->page && listing->page <= UINT32_MAX && listing->page_size &&
            listing->page_size <= LISTING_MAX_PAGE_ROWS) ||
           error_set(error, LISTING_BAD_PAGE, "Invalid pagination parameters: page number %s, page size %s", page,
                     size ? size : "undefined");
}

static bool is_true(const struct http_call *call, const char *name)
{
    return http_query(call, name) && strcmp(http_query(call, name), "true") == 0;
}

static bool read_filter(struct listing *listing, const struct http_call *call, struct error *error)
{
    const char *name = http_query(call, "name");
    if (!name || !*name)
        return true;
    listing->name = xstrdup(name);
    if (!is_true(call, "use_regex"))
        return true;
    struct buf caseless = {0};
    buf_printf(&caseless, "(?i)%s", name);
    listing->pattern = pattern_new(buf_slice(&caseless), error);
    buf_deinit(&caseless);
    error->code = LISTING_MALFORMED;
    return listing->pattern;
}

struct listing *listing_new(const struct http_call *call, struct error *error)
{
    struct listing *listing = xmalloc(sizeof *listing);
    *listing = (struct listing){.columns = read_columns(http_query(call, "columns")),
                                .sort = xstrdup(http_query(call, "sort") ? http_query(call, "sort") : ""),
                                .reverse = is_true(call, "sort_reverse")};
    if (read_page(listing, call, error) && read_filter(listing, call, error))
        return listing;
    listing_free(listing);
    return NULL;
}

static void forget_rows(struct listing *listing)
{
    buf_deinit(&listing->entries);
    buf_deinit(&listing->text);
    buf_deinit(&listing->keys);
}

void listing_free(struct listing *listing)
{
    if (!listing)
        return;
    forget_rows(listing);
    json_decref(listing->columns);
    pattern_free(listing->pattern);
    free(listing->sort);
    free(listing->name);
    free(listing);
}

bool listing_scout(struct listing *listing)
{
    if (listing->page)
        listing->round = ROUND_SCOUTING;
    return listing->page;
}

bool listing_needs(const struct listing *listing, const char *field)
{
    if (strcmp(field, "vhost") == 0 || strcmp(field, "name") == 0 ||
        slice_equal(slice_from(field), slice_of(listing->sort, strcspn(listing->sort, "."))))
        return true;
    return listing->round != ROUND_SCOUTING && (!listing->columns || json_object_get(listing->columns, field));
}

/* A new reference. */
static json_t *project(json_t *value, const json_t *columns)
{
    if (!json_is_object(columns) || !(json_is_object(value) || json_is_array(value)))
        return json_incref(value);
    json_t *kept = json_is_array(value) ? json_array() : json_object(), *item;
    const char *field;
    size_t index;
    json_array_foreach(value, index, item) {
        json_t *row = packed_open(item);
        json_array_append_new(kept, project(row, columns));
        json_decref(row);
    }
    json_object_foreach(value, field, item) {
        if (json_object_get(columns, field))
            json_object_set_new(kept, field, project(item, json_object_get(columns, field)));
    }
    return kept;
}

void listing_write_value(const struct listing *listing, json_t *value, struct buf *out)
{
    json_t *kept = project(value, listing->columns);
    packed_dump(kept, out);
    json_decref(kept);
}

/* Appends bytes that order as RabbitMQ orders values: numbers, with a missing value as zero, then the rest as text. */
static void put_key(const json_t *value, struct buf *key)
{
    if (!value || json_is_number(value)) {
        double number = json_number_value(value);
        uint64_t bits;
        memcpy(&bits, &number, sizeof bits);
        buf_u8(key, 0);
        buf_u64(key, number < 0 ? ~bits : bits | UINT64_C(1) << 63);
        return;
    }
    buf_u8(key, json_is_string(value) ? 2 : 1);
    if (json_is_string(value))
        buf_put(key, slice_from(json_string_value(value)));
    else
        value_dump(value, key);
    buf_u8(key, 0);
}

static const json_t *follow(const json_t *value, const char *path)
{
    for (size_t length; value && *path; path += length + (path[length] != '\0')) {
        length = strcspn(path, ".");
        value = json_object_getn(value, path, length);
    }
    return value;
}

void listing_add(struct listing *listing, json_t *row)
{
    static const char *const ties[] = {"priority",       "vhost",      "name",        "user",
                                       "exchange",       "source",     "destination", "routing_key",
                                       "properties_key", "queue.name", "consumer_tag"};
    struct entry entry = {.text_at = listing->text.size, .key_at = listing->keys.size};
    if (*listing->sort)
        put_key(follow(row, listing->sort), &listing->keys);
    for (size_t i = 0; i < COUNT_OF(ties); i++) {
        const json_t *value = follow(row, ties[i]);
        if (json_is_string(value) || json_is_integer(value))
            put_key(value, &listing->keys);
    }
    entry.key_size = (uint32_t)(listing->keys.size - entry.key_at);
    buf_put(&listing->keys, document_text(row, "name"));
    buf_u8(&listing->keys, 0);
    if (listing->round == ROUND_SCOUTING) {
        json_t *name =
            json_pack("{sO sO}", "vhost", json_object_get(row, "vhost"), "name", json_object_get(row, "name"));
        value_dump(name, &listing->text);
        json_decref(name);
    } else {
        json_t *kept = project(row, listing->columns);
        value_dump(kept, &listing->text);
        json_decref(kept);
    }
    entry.text_size = (uint32_t)(listing->text.size - entry.text_at);
    buf_put(&listing->entries, slice_of(&entry, sizeof entry));
}

size_t listing_size(const struct listing *listing)
{
    return listing->entries.size / sizeof(struct entry);
}

size_t listing_bytes(const struct listing *listing)
{
    return listing->round == ROUND_SCOUTING ? 0 : listing->entries.size + listing->keys.size + 2 * listing->text.size;
}

static struct entry *entries_of(const struct listing *listing)
{
    return (struct entry *)(void *)listing->entries.data;
}

static int compare(const void *a, const void *b, void *argument)
{
    const struct listing *listing = argument;
    const struct entry *one = listing->reverse ? b : a, *other = listing->reverse ? a : b;
    return slice_compare(slice_of(listing->keys.data + one->key_at, one->key_size),
                         slice_of(listing->keys.data + other->key_at, other->key_size));
}

static bool filter(struct listing *listing, struct error *error)
{
    struct entry *entries = entries_of(listing);
    size_t kept = 0;
    time_t started = time(NULL);
    for (size_t i = 0; i < listing_size(listing); i++) {
        const char *name = (const char *)listing->keys.data + entries[i].key_at + entries[i].key_size;
        if (listing->pattern ? pattern_matches(listing->pattern, slice_from(name)) : !!strcasestr(name, listing->name))
            entries[kept++] = entries[i];
        if (time(NULL) - started > FILTER_LIMIT_S)
            return error_set(error, LISTING_MALFORMED, "the regular expression takes too long");
    }
    listing->entries.size = kept * sizeof *entries;
    return true;
}

static void put_row(const struct listing *listing, size_t index, struct buf *out)
{
    const struct entry *entry = &entries_of(listing)[index];
    buf_put(out, slice_of(listing->text.data + entry->text_at, entry->text_size));
}

void listing_write_first(const struct listing *listing, struct buf *out)
{
    put_row(listing, 0, out);
}

static void put_rows(const struct listing *listing, size_t first, size_t count, struct buf *out)
{
    buf_u8(out, '[');
    for (size_t i = 0; i < count; i++) {
        buf_put(out, i ? SLICE(",") : SLICE(""));
        put_row(listing, first + i, out);
    }
    buf_u8(out, ']');
}

bool listing_write(struct listing *listing, struct buf *out, struct error *error)
{
    size_t first = 0, page = listing->page, page_size = listing->page_size;
    if (listing->round != ROUND_FILLING) {
        listing->total = listing_size(listing);
        if (listing->name && !filter(listing, error))
            return false;
        listing->filtered = listing_size(listing);
        first = page ? (page - 1) * page_size : 0;
        if (first && first >= listing->filtered)
            return error_set(error, LISTING_PAST_END, "Page out of range, page: %zu page size: %zu, len: %zu", page,
                             page_size, listing->filtered);
    }
    size_t count = min_u64(listing_size(listing) - first, page ? page_size : SIZE_MAX);
    if (count)
        qsort_r(entries_of(listing), listing_size(listing), sizeof(struct entry), compare, listing);
    bool wrapped = page && page_size && listing->round != ROUND_SCOUTING;
    if (wrapped)
        buf_printf(out,
                   "{\"filtered_count\":%zu,\"item_count\":%zu,\"page\":%zu,\"page_count\":%zu,\"page_size\":%zu,"
                   "\"total_count\":%zu,\"items\":",
                   listing->filtered, count, page, (listing->filtered + page_size - 1) / page_size, page_size,
                   listing->total);
    put_rows(listing, first, count, out);
    if (wrapped)
        buf_u8(out, '}');
    forget_rows(listing);
    listing->round = ROUND_FILLING;
    return true;
}

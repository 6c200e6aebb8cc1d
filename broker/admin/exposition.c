/* Writes a scrape in Prometheus's text format, version 0.0.4. */
#include "broker/admin/scrape.h"
#include "broker/admin/values.h"
#include "broker/node/version.h"
#include "broker/stats/stats.h"
#include "common/utf8.h"

#include <inttypes.h>

enum { PASS_BYTES = 256 << 10 };

bool scrape_wants(const struct scrape *scrape, const char *groups)
{
    if (scrape->detail != SCRAPE_DETAILED)
        return true;
    json_t *words = json_array();
    value_add_words(words, groups);
    bool wanted = false;
    for (size_t i = 0; i < json_array_size(words); i++)
        wanted |= value_lists(scrape->groups, json_string_value(json_array_get(words, i)));
    json_decref(words);
    return wanted;
}

/* The format has no way to write a malformed byte, so that and a control character are spelled out as \xNN. */
void exposition_put_label(struct buf *labels, const char *name, struct slice value)
{
    buf_put(labels, slice_from(name));
    buf_put(labels, SLICE("=\""));
    for (size_t at = 0, size; at < value.size; at += max_u64(size, 1)) {
        uint32_t point;
        size = utf8_first(slice_of(value.data + at, value.size - at), &point);
        if (size && (point == '\n' || point == '"' || point == '\\'))
            buf_printf(labels, "\\%c", point == '\n' ? 'n' : (int)point);
        else if (!size || point < ' ' || point == 0x7f)
            buf_printf(labels, "\\\\x%02x", value.data[at]);
        else
            buf_put(labels, slice_of(value.data + at, size));
    }
    buf_u8(labels, '"');
}

static bool ends_with(const char *text, const char *ending)
{
    size_t size = strlen(text), ending_size = strlen(ending);
    return size >= ending_size && strcmp(text + size - ending_size, ending) == 0;
}

struct family_name {
    char text[96];
};

static struct family_name name_of(const struct scrape *scrape, const struct family *family)
{
    struct family_name name;
    (void)snprintf(name.text, sizeof name.text, "%s_%s%s", family->prefix,
                   scrape->detail == SCRAPE_DETAILED ? "detailed_" : "", family->name);
    return name;
}

static void put_head(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# TYPE %s %s\n# HELP %s %s\n", name, type, name, help);
}

/* Several times as fast as printf, of which a large scrape would make a million calls. */
static void put_number(struct buf *out, uint64_t value)
{
    char digits[20];
    size_t at = sizeof digits;
    do
        digits[--at] = (char)('0' + value % 10);
    while (value /= 10);
    buf_put(out, slice_of(digits + at, sizeof digits - at));
}

static void put_series(struct buf *out, struct slice name, struct slice labels, int64_t value, bool in_ms)
{
    buf_put(out, name);
    if (labels.size) {
        buf_u8(out, '{');
        buf_put(out, labels);
        buf_u8(out, '}');
    }
    buf_u8(out, ' ');
    put_number(out, (uint64_t)(in_ms ? value / 1000 : value));
    if (in_ms && value % 1000)
        buf_printf(out, ".%03d", (int)(value % 1000));
    buf_u8(out, '\n');
}

/* False if the pass has done its share before the table's end. */
static bool put_table(struct scrape *scrape, struct slice name, bool in_ms, struct buf *out)
{
    const struct series_table *table = &scrape->tables[scrape->family->subject];
    size_t column = 0;
    while (table->measures[column] != scrape->family->measure)
        column++;
    struct cursor rows = cursor_over(buf_slice(&table->rows));
    cursor_skip(&rows, scrape->written_bytes);
    while (cursor_left(&rows) && out->size < PASS_BYTES) {
        struct slice labels = cursor_longstr(&rows);
        struct cursor values = cursor_over(cursor_bytes(&rows, table->width * sizeof(int64_t)));
        cursor_skip(&values, column * sizeof(int64_t));
        int64_t value = (int64_t)cursor_u64(&values);
        if (value != MEASURE_ABSENT)
            put_series(out, name, labels, value, in_ms);
    }
    scrape->written_bytes = cursor_left(&rows) ? table->rows.size - cursor_left(&rows) : 0;
    return !cursor_left(&rows);
}

static bool put_family(struct scrape *scrape, struct buf *out)
{
    const struct family *family = scrape->family;
    const struct family_name room = name_of(scrape, family);
    const char *name = room.text;
    bool in_ms = ends_with(name, "_seconds");
    if (family->help && !scrape->written_bytes)
        put_head(out, name, ends_with(name, "_total") ? "counter" : "gauge", family->help);
    if (scrape->tables[family->subject].width)
        return put_table(scrape, slice_from(name), in_ms, out);
    put_series(out, slice_from(name), slice_from(family->labels ? family->labels : ""), scrape->node[family->measure],
               in_ms);
    return true;
}

static void add_text(struct request *request, struct buf *text)
{
    if (text->size)
        json_array_append_new(request->result, json_stringn_nocheck((const char *)text->data, text->size));
    buf_deinit(text);
}

/* A family starts only in the first half of a pass's text, so that it always gets past its first row. */
static void put_families(struct request *request)
{
    struct scrape *scrape = request->state;
    struct buf text = {0};
    size_t scanned_bytes = 0;
    while (scrape->family->name && text.size < PASS_BYTES / 2 && scanned_bytes < PASS_BYTES) {
        if (scrape_wants(scrape, scrape->family->groups) && !put_family(scrape, &text))
            break;
        scanned_bytes += scrape->tables[scrape->family++->subject].rows.size;
    }
    add_text(request, &text);
    if (scrape->family->name)
        request_yield(request, put_families);
    else
        request_done(request);
}

/* RabbitMQ's dashboards join every series with the first of these. */
static void put_identity(const struct request *request, struct buf *out)
{
    static const char *const endpoints[] = {"aggregated", "per-object", "detailed"};
    const struct scrape *scrape = request->state;
    const struct node *node = request->node;
    put_head(out, "rabbitmq_identity_info", "gauge", "The node and its cluster");
    buf_put(out, SLICE("rabbitmq_identity_info{"));
    exposition_put_label(out, "rabbitmq_node", slice_from(settings_text(node->settings, "node.name")));
    buf_u8(out, ',');
    exposition_put_label(out, "rabbitmq_cluster", slice_from(request->broker->cluster_name));
    buf_printf(out, ",rabbitmq_cluster_permanent_id=\"warren-cluster-id-%016" PRIx64 "\",rabbitmq_endpoint=\"%s\"} 1\n",
               cluster_id(node->cluster), endpoints[scrape->detail]);
    put_head(out, "rabbitmq_build_info", "gauge", "The product and its version");
    buf_put(out, SLICE("rabbitmq_build_info{product_name=\"Warren\",rabbitmq_version=\"" WARREN_VERSION "\"} 1\n"));
}

/* `unit` is how many of the buckets' units make one of the family's. */
static void put_histogram(const struct scrape *scrape, const struct family *family, double unit,
                          const struct buckets *buckets, struct buf *out)
{
    if (!scrape_wants(scrape, family->groups))
        return;
    struct family_name name = name_of(scrape, family);
    put_head(out, name.text, "histogram", family->help);
    uint64_t count = 0;
    size_t at = 0;
    for (; buckets->limits[at] != UINT64_MAX; at++) {
        count += buckets->counts[at];
        buf_printf(out, "%s_bucket{le=\"%.15g\"} %" PRIu64 "\n", name.text, (double)buckets->limits[at] / unit, count);
    }
    count += buckets->counts[at];
    buf_printf(out, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n%s_sum %.15g\n%s_count %" PRIu64 "\n", name.text, count,
               name.text, (double)buckets->sum / unit, name.text, count);
}

void exposition_start(struct request *request)
{
    struct scrape *scrape = request->state;
    struct buf text = {0};
    request->result = json_array();
    put_identity(request, &text);
    put_histogram(scrape, &sync_family, 1e6, store_status(request->node->store).syncs, &text);
    put_histogram(scrape, &size_family, 1, stats_body_sizes(request->broker->stats), &text);
    add_text(request, &text);
    scrape->family = families_all();
    put_families(request);
}

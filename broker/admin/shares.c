#include "broker/admin/shares.h"

#include "broker/queue/steering.h"
#include "common/map.h"

#include <stdlib.h>

enum { VERSION = 1, PATIENCE_MS = 500, MAX_POINTS = 1000, TOPIC_CHART = TOPIC_QUEUE + 1 };

struct shares {
    struct chart charts[CHARTS];
    size_t count;
    struct share {
        struct slice bytes;
        struct map values; /* By key. Each points at a length and a value in `bytes`. */
    } items[CLUSTER_MAX_MEMBERS];
};

struct key_room {
    uint8_t bytes[1 + UINT8_MAX];
};

static struct slice key_by_name(struct key_room *room, uint8_t topic, struct slice name)
{
    struct buf key = {room->bytes, 0, sizeof room->bytes}; /* Large enough, so it never grows. */
    buf_u8(&key, topic);
    buf_put(&key, slice_of(name.data, min_u64(name.size, UINT8_MAX)));
    return buf_slice(&key);
}

static struct slice key_by_identity(struct key_room *room, uint8_t topic, uint64_t identity)
{
    identity = htobe64(identity);
    return key_by_name(room, topic, slice_of(&identity, sizeof identity));
}

union rate {
    double value;
    uint64_t bits;
};

/* Leaves the value's length open. */
static size_t put_meter(struct buf *out, struct slice key, const struct meter *meter)
{
    buf_longstr(out, key);
    size_t opened_at = buf_open_length(out);
    uint64_t set = 0;
    buf_u64(out, set);
    for (enum statistic stat = 0; stat < meter_width(meter); stat++) {
        int64_t total = meter_total(meter, stat);
        union rate rate = {meter_rate(meter, stat)};
        if (!total && !rate.bits)
            continue;
        set |= UINT64_C(1) << stat;
        buf_u64(out, (uint64_t)total);
        buf_u64(out, rate.bits);
    }
    set = htobe64(set);
    memcpy(out->data + opened_at, &set, sizeof set);
    return opened_at;
}

static void put_totals(const struct node *node, struct buf *out)
{
    struct stats *stats = node->broker->stats;
    struct key_room room;
    struct slice name;
    buf_close_length(
        out, put_meter(out, key_by_identity(&room, TOPIC_NODE, cluster_self(node->cluster)), stats_node(stats)));
    const struct meter *meter;
    for (size_t at = 0; (meter = stats_next_vhost(stats, &at, &name));)
        buf_close_length(out, put_meter(out, key_by_name(&room, TOPIC_VHOST, name), meter));
}

static void put_exchanges(const struct broker *broker, uint64_t only, struct buf *out)
{
    struct key_room room;
    const struct exchange *exchange;
    for (size_t at = 0; (exchange = exchange_next(broker->router, &at));) {
        uint64_t identity = exchange_identity(exchange);
        const struct meter *meter = !only || only == identity ? stats_find_exchange(broker->stats, identity) : NULL;
        if (meter)
            buf_close_length(out, put_meter(out, key_by_identity(&room, TOPIC_EXCHANGE, identity), meter));
    }
}

static void put_queue(struct handle *queue, struct buf *out)
{
    if (!queue || !meter_used(handle_meter(queue)))
        return;
    struct key_room room;
    struct queue_figures figures;
    handle_figures(queue, &figures);
    size_t opened_at = put_meter(out, key_by_identity(&room, TOPIC_QUEUE, handle_identity(queue)), handle_meter(queue));
    buf_u64(out, figures.ready_age_ms);
    buf_u64(out, figures.unacked_age_ms);
    buf_close_length(out, opened_at);
}

static void put_chart(struct stats *stats, enum chart_kind kind, struct cursor *query, struct buf *out)
{
    struct key_room room;
    uint64_t age_ms = cursor_u32(query);
    uint64_t step_ms = cursor_u32(query) * UINT64_C(1000);
    buf_longstr(out, key_by_identity(&room, TOPIC_CHART, kind));
    size_t opened_at = buf_open_length(out);
    for (size_t points = min_u64(cursor_u16(query), MAX_POINTS); points; points--, age_ms += step_ms) {
        int64_t totals[HISTORY_STATS];
        stats_recall(stats, age_ms, totals);
        for (size_t i = 0; i < HISTORY_STATS; i++)
            buf_u64(out, (uint64_t)totals[i]);
    }
    buf_close_length(out, opened_at);
}

static void on_query(void *owner, struct rpc_request *rpc, struct slice body)
{
    const struct node *node = owner;
    struct cursor query = cursor_over(body);
    struct buf out = {0};
    if (cursor_u8(&query) == VERSION && node->broker) {
        unsigned subjects = cursor_u8(&query);
        uint64_t only = cursor_u64(&query);
        if (subjects & RATES_TOTALS) {
            stats_flush(node->broker->stats);
            put_totals(node, &out);
        }
        for (enum chart_kind kind = 0; kind < CHARTS; kind++)
            put_chart(node->broker->stats, kind, &query, &out);
        if (subjects & RATES_EXCHANGES)
            put_exchanges(node->broker, only, &out);
        while (cursor_left(&query))
            put_queue(queues_find_identity(node->broker->queues, cursor_u64(&query)), &out);
    }
    rpc_reply(rpc, buf_slice(&out));
    buf_deinit(&out);
}

void shares_serve(struct node *node)
{
    rpc_serve(node->cluster, RPC_METERS, on_query, node);
}

/* Empty if the share has no such entry. */
static struct cursor find(const struct share *share, struct slice key)
{
    const uint8_t *at = map_get(&share->values, key);
    struct cursor c = cursor_over(at ? slice_of(at, (size_t)(share->bytes.data + share->bytes.size - at)) : SLICE(""));
    return cursor_over(cursor_longstr(&c));
}

static void add_charts(struct shares *shares, const struct share *share)
{
    for (enum chart_kind kind = 0; kind < CHARTS; kind++) {
        struct key_room room;
        struct cursor c = find(share, key_by_identity(&room, TOPIC_CHART, kind));
        for (size_t point = 0; point < shares->charts[kind].points; point++)
            for (size_t i = 0; i < HISTORY_STATS; i++)
                shares->charts[kind].totals[point][i] += (int64_t)cursor_u64(&c);
    }
}

static void take_share(struct request *request, UNUSED uint64_t node, struct slice reply)
{
    struct shares *shares = request->shares;
    struct share *share = &shares->items[shares->count++];
    share->bytes = slice_copy(reply);
    for (struct cursor c = cursor_over(share->bytes); cursor_left(&c);) {
        struct slice key = cursor_longstr(&c);
        cursor_longstr(&c);
        if (cursor_ok(&c) && key.size)
            map_put(&share->values, key, (void *)(key.data + key.size));
    }
    add_charts(shares, share);
}

/* Points fall on whole steps of the wall clock, so that they stay put from one query to the next. */
static void ask_chart(struct rates_chart wanted, uint64_t wall_ms, struct chart *chart, struct buf *query)
{
    if (wanted.age_s && wanted.step_s) {
        chart->step_ms = wanted.step_s * UINT64_C(1000);
        chart->points = min_u64(wanted.age_s / wanted.step_s + UINT64_C(1), MAX_POINTS);
        chart->points = min_u64(chart->points, wall_ms / chart->step_ms);
        chart->newest_wall_ms = wall_ms - wall_ms % chart->step_ms;
        chart->totals = xcalloc(chart->points + 1, sizeof *chart->totals);
    }
    buf_u32(query, (uint32_t)min_u64(wall_ms - chart->newest_wall_ms, UINT32_MAX));
    buf_u32(query, wanted.step_s);
    buf_u16(query, (uint16_t)chart->points);
}

void rates_gather(struct request *request, struct rates_query query, operation_step *next)
{
    shares_free(request->shares);
    struct shares *shares = request->shares = xcalloc(1, sizeof *shares);
    uint64_t wall_ms = loop_wall_ms(request->node->loop);
    struct buf body = {0};
    buf_u8(&body, VERSION);
    buf_u8(&body, (uint8_t)query.subjects);
    buf_u64(&body, query.only);
    ask_chart(query.lengths, wall_ms, &shares->charts[CHART_LENGTHS], &body);
    ask_chart(query.rates, wall_ms, &shares->charts[CHART_RATES], &body);
    for (size_t i = 0; i < query.queue_count; i++)
        buf_u64(&body, query.queues[i]);
    request_ask_all(request, RPC_METERS, buf_slice(&body), PATIENCE_MS, take_share, next);
    buf_deinit(&body);
}

void shares_free(struct shares *shares)
{
    if (!shares)
        return;
    for (size_t i = 0; i < shares->count; i++) {
        map_deinit(&shares->items[i].values);
        slice_free(shares->items[i].bytes);
    }
    for (enum chart_kind kind = 0; kind < CHARTS; kind++)
        free(shares->charts[kind].totals);
    free(shares);
}

void reading_add_meter(struct reading *sum, const struct meter *meter)
{
    for (enum statistic stat = 0; stat < meter_width(meter); stat++) {
        sum->totals[stat] += meter_total(meter, stat);
        sum->rates[stat] += meter_rate(meter, stat);
    }
}

static void add_by_key(const struct shares *shares, struct slice key, struct reading *sum)
{
    for (size_t i = 0; i < shares->count; i++) {
        struct cursor c = find(&shares->items[i], key);
        uint64_t set = cursor_u64(&c);
        for (enum statistic stat = 0; stat < STATS && set >> stat; stat++) {
            if (!(set >> stat & 1))
                continue;
            sum->totals[stat] += (int64_t)cursor_u64(&c);
            sum->rates[stat] += (union rate){.bits = cursor_u64(&c)}.value;
        }
        sum->ready_age_ms = max_u64(sum->ready_age_ms, cursor_u64(&c));
        sum->unacked_age_ms = max_u64(sum->unacked_age_ms, cursor_u64(&c));
    }
}

void shares_add(const struct shares *shares, enum topic topic, uint64_t identity, struct reading *sum)
{
    struct key_room room;
    add_by_key(shares, key_by_identity(&room, (uint8_t)topic, identity), sum);
}

void shares_add_vhost(const struct shares *shares, struct slice name, struct reading *sum)
{
    struct key_room room;
    add_by_key(shares, key_by_name(&room, TOPIC_VHOST, name), sum);
}

const struct chart *shares_chart(const struct shares *shares, enum chart_kind kind)
{
    return &shares->charts[kind];
}

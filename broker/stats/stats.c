#include "broker/stats/state.h"
#include "broker/store/tables.h"

#include <stdlib.h>

enum { HISTORY_SAMPLES = 720 };

struct sample {
    uint64_t taken_ms;
    int64_t totals[HISTORY_STATS];
};

struct meter_scope *scope_ref(struct stats *stats, struct slice vhost)
{
    struct meter_scope *scope = map_get(&stats->vhosts, vhost);
    if (!scope) {
        scope = xmalloc(sizeof *scope);
        *scope = (struct meter_scope){{.scope = &stats->node, .kind = METER_SCOPE}, stats, slice_copy(vhost), 0};
        map_put(&stats->vhosts, scope->name, scope);
    }
    scope->refs++;
    return scope;
}

void scope_unref(struct meter_scope *scope)
{
    if (scope == &scope->stats->node || --scope->refs)
        return;
    map_remove(&scope->stats->vhosts, scope->name);
    meter_deinit(&scope->meter);
    slice_free(scope->name);
    free(scope);
}

static void on_vhost(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                     const struct mnesia_record *after)
{
    struct stats *stats = CONTAINER_OF(subscriber, struct stats, vhost_subscriber);
    if (!before)
        scope_ref(stats, after->key);
    else if (!after)
        scope_unref(map_get(&stats->vhosts, before->key));
}

static void free_exchange(struct meter *meter)
{
    if (meter)
        meter_deinit(meter);
    free(meter);
}

static void on_exchange(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                        const struct mnesia_record *after)
{
    struct stats *stats = CONTAINER_OF(subscriber, struct stats, exchange_subscriber);
    if (!after)
        free_exchange(idmap_remove(&stats->exchanges, before->created));
}

struct stats *stats_new(struct loop *loop, struct mnesia *db, uint64_t interval_ms)
{
    static const uint64_t size_limits[] = {100,      1000,     10000,     100000,    1000000,
                                           10000000, 50000000, 100000000, UINT64_MAX};
    struct stats *stats = xmalloc(sizeof *stats);
    *stats = (struct stats){.loop = loop,
                            .interval_ms = interval_ms,
                            .body_sizes.limits = size_limits,
                            .node = {.meter = {.scope = &stats->node, .kind = METER_SCOPE}, .stats = stats},
                            .vhost_subscriber.on_change = on_vhost,
                            .exchange_subscriber.on_change = on_exchange};
    list_init(&stats->active);
    mnesia_subscribe(db, TABLE_VHOSTS, &stats->vhost_subscriber);
    mnesia_subscribe(db, TABLE_EXCHANGES, &stats->exchange_subscriber);
    return stats;
}

void stats_free(struct stats *stats)
{
    mnesia_unsubscribe(&stats->exchange_subscriber);
    mnesia_unsubscribe(&stats->vhost_subscriber);
    struct meter *meter;
    for (size_t at = 0; (meter = idmap_next(&stats->exchanges, &at));)
        free_exchange(meter);
    idmap_deinit(&stats->exchanges);
    struct map vhosts = stats->vhosts;
    stats->vhosts = (struct map){0};
    struct meter_scope *scope;
    for (size_t at = 0; (scope = map_next(&vhosts, &at));) {
        ASSERT(scope->refs == 1);
        scope_unref(scope);
    }
    map_deinit(&vhosts);
    meter_deinit(&stats->node.meter);
    timer_stop(&stats->tick);
    ring_deinit(&stats->history);
    free(stats);
}

const struct meter *stats_node(const struct stats *stats)
{
    return &stats->node.meter;
}

const struct meter *stats_next_vhost(const struct stats *stats, size_t *position, struct slice *name)
{
    const struct meter_scope *scope = map_next(&stats->vhosts, position);
    if (!scope)
        return NULL;
    *name = scope->name;
    return &scope->meter;
}

struct meter *stats_exchange(struct stats *stats, uint64_t identity, struct slice vhost)
{
    struct meter *meter = idmap_get(&stats->exchanges, identity);
    if (!meter) {
        meter = xmalloc(sizeof *meter);
        meter_init(meter, stats, METER_EXCHANGE, vhost);
        idmap_put(&stats->exchanges, identity, meter);
    }
    return meter;
}

const struct meter *stats_find_exchange(const struct stats *stats, uint64_t identity)
{
    return idmap_get(&stats->exchanges, identity);
}

struct buckets *stats_body_sizes(struct stats *stats)
{
    return &stats->body_sizes;
}

static struct sample sample_now(struct stats *stats)
{
    struct sample sample = {.taken_ms = loop_now_ms(stats->loop)};
    for (unsigned i = 0; i < HISTORY_STATS; i++)
        sample.totals[i] = meter_total(stats_node(stats), i);
    return sample;
}

void stats_remember(struct stats *stats)
{
    if (stats->history.count == HISTORY_SAMPLES)
        ring_pop(&stats->history);
    *RING_PUSH(&stats->history, struct sample) = sample_now(stats);
}

void stats_recall(struct stats *stats, uint64_t age_ms, int64_t out[HISTORY_STATS])
{
    const struct sample now = sample_now(stats), *before = &now, *after = &now;
    uint64_t wanted_ms = now.taken_ms - min_u64(age_ms, now.taken_ms);
    for (size_t i = stats->history.count; i && before->taken_ms > wanted_ms; i--) {
        after = before;
        before = RING_AT(&stats->history, struct sample, i - 1);
    }
    double share = before->taken_ms < wanted_ms
                       ? (double)(wanted_ms - before->taken_ms) / (double)(after->taken_ms - before->taken_ms)
                       : 0;
    for (unsigned i = 0; i < HISTORY_STATS; i++)
        out[i] = before->totals[i] + (int64_t)(share * (double)(after->totals[i] - before->totals[i]));
}

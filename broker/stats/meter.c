#include "broker/stats/state.h"

#include <stdlib.h>

#define BIT(stat) (UINT64_C(1) << (stat))

enum row { ROW_FRESH, ROW_CURRENT, ROW_LAST, ROWS };

/* A message is counted by its channel, its exchange and its queue, and only one of them passes each stat up. */
static const struct {
    unsigned width;
    uint64_t passed_up;
} kinds[] = {
    [METER_CONNECTION] = {STAT_SENT_OCTETS + 1, UINT64_MAX},
    [METER_EXCHANGE] = {STAT_ROUTED + 1, BIT(STAT_ROUTED)},
    [METER_QUEUE] = {STAT_UNACKED + 1, BIT(STAT_REFUSED) | BIT(STAT_READY) | BIT(STAT_UNACKED)},
    [METER_CHANNEL] = {STAT_DROP + 1, UINT64_MAX},
    [METER_SCOPE] = {STATS, UINT64_MAX},
};

_Static_assert(STATS <= 64, "a set of stats is one word");

unsigned meter_width(const struct meter *meter)
{
    return kinds[meter->kind].width;
}

static int64_t *row_of(const struct meter *meter, enum row row)
{
    return meter->window->counts + (size_t)row * meter_width(meter);
}

static void credit(struct meter *meter, enum statistic stat, int64_t count)
{
    for (;; meter = &meter->scope->meter) {
        meter_wake(meter);
        meter->totals[stat] += count;
        row_of(meter, ROW_CURRENT)[stat] += count;
        if (meter == &meter->scope->meter || !(kinds[meter->kind].passed_up & BIT(stat)))
            return;
    }
}

static void flush(struct meter *meter)
{
    int64_t *fresh = row_of(meter, ROW_FRESH);
    for (enum statistic stat = 0; stat < meter_width(meter); stat++) {
        if (fresh[stat])
            credit(meter, stat, fresh[stat]);
        fresh[stat] = 0;
    }
}

void stats_flush(struct stats *stats)
{
    list_each(link, &stats->active)
        flush(CONTAINER_OF(link, struct meter_window, link)->meter);
}

static void rest(struct meter *meter)
{
    list_remove(&meter->window->link);
    free(meter->window);
    meter->window = NULL;
}

static void end_interval(struct meter *meter)
{
    int64_t *current = row_of(meter, ROW_CURRENT), *last = row_of(meter, ROW_LAST);
    bool counted = false;
    for (unsigned i = 0; i < meter_width(meter); i++) {
        counted |= current[i] != 0;
        last[i] = current[i];
        current[i] = 0;
    }
    if (!counted)
        rest(meter);
}

static void on_tick(struct timer *timer);

static void begin_interval(struct stats *stats)
{
    stats->began_ms = loop_now_ms(stats->loop);
    timer_start(stats->loop, &stats->tick, stats->interval_ms, on_tick);
    stats_remember(stats);
}

static void on_tick(struct timer *timer)
{
    struct stats *stats = CONTAINER_OF(timer, struct stats, tick);
    stats_flush(stats);
    stats->lasted_ms = loop_now_ms(stats->loop) - stats->began_ms;
    for (struct list *link = stats->active.next; link != &stats->active;) {
        struct meter *meter = CONTAINER_OF(link, struct meter_window, link)->meter;
        link = link->next;
        end_interval(meter);
    }
    if (!list_empty(&stats->active))
        begin_interval(stats);
}

bool meter_wake(struct meter *meter)
{
    if (meter->window || !meter->scope)
        return meter->window;
    struct stats *stats = meter->scope->stats;
    if (!meter->totals)
        meter->totals = xcalloc(meter_width(meter), sizeof *meter->totals);
    meter->window = xcalloc(1, sizeof *meter->window + (size_t)ROWS * meter_width(meter) * sizeof(int64_t));
    meter->window->meter = meter;
    bool first = list_empty(&stats->active);
    list_push(&stats->active, &meter->window->link);
    if (first && !timer_pending(&stats->tick))
        begin_interval(stats);
    return true;
}

void meter_init(struct meter *meter, struct stats *stats, enum meter_kind kind, struct slice vhost)
{
    *meter = (struct meter){.scope = stats ? scope_ref(stats, vhost) : NULL, .kind = kind};
}

void meter_deinit(struct meter *meter)
{
    struct meter_scope *scope = meter->scope;
    if (meter->window) {
        flush(meter);
        rest(meter);
    }
    free(meter->totals);
    *meter = (struct meter){0};
    if (scope)
        scope_unref(scope);
}

void meter_add_above(const struct meter *meter, enum statistic stat, int64_t count)
{
    if (meter->scope)
        meter_add(&meter->scope->meter, stat, count);
}

void meter_refuse(struct meter *meter, enum statistic reason, int64_t count)
{
    meter_add(meter, STAT_REFUSED, count);
    meter_add_above(meter, reason, count);
}

bool meter_used(const struct meter *meter)
{
    return meter->totals;
}

int64_t meter_total(const struct meter *meter, enum statistic stat)
{
    if (!meter->totals || stat >= meter_width(meter))
        return 0;
    return meter->totals[stat] + (meter->window ? row_of(meter, ROW_FRESH)[stat] : 0);
}

double meter_rate(const struct meter *meter, enum statistic stat)
{
    int64_t count = meter->window && stat < meter_width(meter) ? row_of(meter, ROW_LAST)[stat] : 0;
    return count ? (double)count * 1000 / (double)meter->scope->stats->lasted_ms : 0;
}

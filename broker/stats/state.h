/* What the files of this folder share. */
#pragma once
#include "broker/stats/stats.h"
#include "common/map.h"
#include "common/ring.h"

/* A virtual host or the node. A virtual host's lasts while its record or any meter refers to it. */
struct meter_scope {
    struct meter meter;
    struct stats *stats;
    struct slice name;
    size_t refs;
};

struct stats {
    struct loop *loop;
    uint64_t interval_ms;
    uint64_t began_ms, lasted_ms; /* The start of this interval, and the length of the last. */
    struct timer tick;
    struct list active; /* Of struct meter_window. */
    struct meter_scope node;
    struct map vhosts;
    struct idmap exchanges;
    struct ring history;
    struct buckets body_sizes;
    struct mnesia_subscriber vhost_subscriber, exchange_subscriber;
};

/* stats.c */
struct meter_scope *scope_ref(struct stats *stats, struct slice vhost);
void scope_unref(struct meter_scope *scope);
/* Adds the node's totals to the history. */
void stats_remember(struct stats *stats);

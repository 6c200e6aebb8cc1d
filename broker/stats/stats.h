/* The meters of one node that belong to no other object: its own, and those of its virtual hosts and exchanges.
 * It also keeps a history of the node's totals. No timer runs while no meter is active. */
#pragma once
#include "broker/stats/meter.h"
#include "common/buckets.h"
#include "common/loop.h"
#include "mnesia-lite/mnesia.h"

struct stats *stats_new(struct loop *loop, struct mnesia *db, uint64_t interval_ms);
/* Deinit every other meter first. */
void stats_free(struct stats *stats);

/* Passes all counts up. Takes time for each active meter. */
void stats_flush(struct stats *stats);

const struct meter *stats_node(const struct stats *stats);
/* Yields each virtual host's meter and name once, then NULL. Start with *position = 0, and finish in the same pass. */
const struct meter *stats_next_vhost(const struct stats *stats, size_t *position, struct slice *name);

/* The meter of the exchange with this identity, which lasts until the exchange is deleted. */
struct meter *stats_exchange(struct stats *stats, uint64_t identity, struct slice vhost);
/* NULL if nothing was published to it on this node. */
const struct meter *stats_find_exchange(const struct stats *stats, uint64_t identity);

/* Of all that is published on this node, with the limits that RabbitMQ reports. */
struct buckets *stats_body_sizes(struct stats *stats);

/* The history has the stats that a channel has, at the end of each of the last 720 intervals that saw any count. */
enum { HISTORY_STATS = STAT_DROP + 1 };

/* The node's totals some time ago, on a straight line between the samples. Call stats_flush first. */
void stats_recall(struct stats *stats, uint64_t age_ms, int64_t out[HISTORY_STATS]);

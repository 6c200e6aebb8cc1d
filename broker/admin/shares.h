/* The meters of every node, brought to one. They travel in binary, since 50,000 queues may each have one.
 *
 *   query   version u8 | subjects u8 | only u64 | two charts, each: newest age_ms u32 | step_s u32 | points u16
 *   share   entries, each: key longstr | value longstr
 *   key     topic u8 | an identity u64, or a name
 *   value   of a meter: set of stats u64 | total i64 and rate f64 of each | for a queue, two ages u64
 *           of a chart: HISTORY_STATS totals for each point */
#pragma once
#include "broker/admin/rates.h"
#include "broker/stats/stats.h"

enum topic { TOPIC_NODE, TOPIC_VHOST, TOPIC_EXCHANGE, TOPIC_QUEUE };

struct reading {
    int64_t totals[STATS];
    double rates[STATS];
    uint64_t ready_age_ms, unacked_age_ms;
};

enum chart_kind { CHART_LENGTHS, CHART_RATES, CHARTS };

struct chart {
    uint64_t newest_wall_ms, step_ms;
    size_t points;
    int64_t (*totals)[HISTORY_STATS]; /* The newest first. */
};

/* Answers other nodes' queries from now on. */
void shares_serve(struct node *node);
/* Safe on NULL. */
void shares_free(struct shares *shares);

void reading_add_meter(struct reading *sum, const struct meter *meter);
/* These add what the nodes said to *sum. A node's identity is its member id. */
void shares_add(const struct shares *shares, enum topic topic, uint64_t identity, struct reading *sum);
void shares_add_vhost(const struct shares *shares, struct slice name, struct reading *sum);
const struct chart *shares_chart(const struct shares *shares, enum chart_kind kind);

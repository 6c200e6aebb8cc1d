/* Counts and rates of one thing on this node: a connection, exchange, queue, channel or virtual host, or the node.
 *
 * Counting is one addition. A meter holds no memory until it first counts, and only its totals while it is idle. Once
 * an interval, the meters that are active get their rates, and pass their counts up to their virtual host and the node.
 * A zeroed meter counts nothing. */
#pragma once
#include "common/list.h"
#include "common/slice.h"

struct stats;

/* A kind of meter has every stat up to its last one. A *level* also falls, and its rate may be negative. */
enum statistic {
    STAT_RECEIVED_OCTETS,
    STAT_SENT_OCTETS, /* A connection's last. */
    STAT_PUBLISH,
    STAT_ROUTED, /* Copies for queues. An exchange's last. */
    STAT_DELIVER,
    STAT_DELIVER_NO_ACK,
    STAT_GET,
    STAT_GET_NO_ACK,
    STAT_GET_EMPTY,
    STAT_ACK,
    STAT_REDELIVER,
    STAT_REFUSED,
    STAT_READY,   /* A level, as is the next. Both are counted on the master's node. */
    STAT_UNACKED, /* A queue's last. */
    STAT_CONFIRM_WANTED,
    STAT_CONFIRM,
    STAT_RETURN,
    STAT_DROP, /* A channel's last. */
    STAT_CONNECTION_OPENED,
    STAT_CONNECTION_CLOSED,
    STAT_CHANNEL_OPENED,
    STAT_CHANNEL_CLOSED,
    STAT_CONSUMERS, /* A level. */
    STAT_QUEUE_DECLARED,
    STAT_QUEUE_CREATED,
    STAT_QUEUE_DELETED,
    STAT_DEAD_REJECTED, /* These four are in the order of enum death_reason. */
    STAT_DEAD_EXPIRED,
    STAT_DEAD_MAXLEN,
    STAT_DEAD_DELIVERY_LIMIT,
    STAT_REFUSED_FULL,
    STAT_REFUSED_DISK,
    STAT_REFUSED_UNREACHABLE,
    STAT_REFUSED_NO_MAJORITY,
    STAT_REFUSED_ACCESS,
    STAT_REFUSED_NO_EXCHANGE,
    STAT_REFUSED_TOO_LARGE,
    STAT_FAILOVER,
    STAT_HAND_OVER,
    STATS,
};

enum meter_kind { METER_CONNECTION, METER_EXCHANGE, METER_QUEUE, METER_CHANNEL, METER_SCOPE };

/* What an active meter keeps. */
struct meter_window {
    struct list link;
    struct meter *meter;
    /* Three rows: what is not yet in the totals, the count of this interval, and that of the last. */
    int64_t counts[];
};

struct meter {
    struct meter_window *window; /* NULL while idle. */
    int64_t *totals;             /* NULL until it first counts. */
    struct meter_scope *scope;   /* What it passes its counts up to. */
    enum meter_kind kind;
};

/* `stats` may be NULL, which leaves the meter zeroed. */
void meter_init(struct meter *meter, struct stats *stats, enum meter_kind kind, struct slice vhost);
/* Leaves it zeroed. Its counts stay in those above it, so bring its levels back to zero first. */
void meter_deinit(struct meter *meter);

/* The slow half of meter_add. False for a zeroed meter. */
bool meter_wake(struct meter *meter);

static inline void meter_add(struct meter *meter, enum statistic stat, int64_t count)
{
    if (LIKELY(meter->window) || meter_wake(meter))
        meter->window->counts[stat] += count;
}

/* Counts a stat that only the meter's virtual host and the node have. */
void meter_add_above(const struct meter *meter, enum statistic stat, int64_t count);
/* Counts refused publishes, on a queue's or a channel's meter. The reason is one of STAT_REFUSED_. */
void meter_refuse(struct meter *meter, enum statistic reason, int64_t count);

/* How many stats it has, and whether it has ever counted. */
unsigned meter_width(const struct meter *meter);
bool meter_used(const struct meter *meter);
/* Each is zero for a stat that the meter does not have. Call stats_flush before reading a virtual host or the node. */
int64_t meter_total(const struct meter *meter, enum statistic stat);
/* Per second, over the last complete interval. */
double meter_rate(const struct meter *meter, enum statistic stat);

/* The table of Prometheus metric families. Those that RabbitMQ has keep its names, and the others start with warren. */
#pragma once
#include "broker/stats/meter.h"

/* What is measured of one object, or summed over all: every statistic, and then these. */
enum measure {
    MEASURE_DELIVERED = STATS,
    MEASURE_UPTIME_MS,
    MEASURE_RESIDENT_BYTES,
    MEASURE_MEMORY_LIMIT,
    MEASURE_DISK_FREE,
    MEASURE_DISK_LIMIT,
    MEASURE_MEMORY_ALARM,
    MEASURE_DISK_ALARM,
    MEASURE_DESCRIPTORS,
    MEASURE_DESCRIPTOR_LIMIT,
    MEASURE_STORE_BYTES,
    MEASURE_STORE_CACHED,
    MEASURE_STORE_FAILING,
    MEASURE_NODES,
    MEASURE_NODES_RUNNING,
    MEASURE_MAJORITY,
    MEASURE_SPARE_FAILURES,
    MEASURE_LOGINS_REFUSED,
    MEASURE_LOG_LOSSES,

    MEASURE_CONNECTIONS,
    MEASURE_CONNECTION_CHANNELS,

    MEASURE_PUBLISHERS,
    MEASURE_CHANNEL_CONSUMERS,
    MEASURE_CHANNEL_UNACKED,
    MEASURE_CHANNEL_UNCONFIRMED,
    MEASURE_CHANNEL_UNCOMMITTED,
    MEASURE_CHANNEL_ACKS_UNCOMMITTED,
    MEASURE_CHANNEL_PREFETCH,
    MEASURE_CONSUMER_PREFETCH,

    MEASURE_DELAYED,

    MEASURE_MASTERS,
    MEASURE_READY,
    MEASURE_UNACKED,
    MEASURE_MESSAGES,
    MEASURE_READY_BYTES,
    MEASURE_UNACKED_BYTES,
    MEASURE_BYTES,
    MEASURE_QUEUE_CONSUMERS,
    MEASURE_SLAVES,
    MEASURE_SLAVES_BEHIND,
    MEASURE_LAG_MESSAGES,
    MEASURE_LAG_BYTES,
    MEASURE_READY_AGE_MS, /* From here on, the node's is the greatest, not the sum. */
    MEASURE_UNACKED_AGE_MS,
    MEASURES,
};

enum subject { SUBJECT_NODE, SUBJECT_CONNECTION, SUBJECT_CHANNEL, SUBJECT_EXCHANGE, SUBJECT_QUEUE, SUBJECTS };

/* A name that ends in _total is a counter's, and one that ends in _seconds has a measure in milliseconds. */
struct family {
    const char *prefix, *name;
    unsigned measure;
    const char *help; /* NULL for another series of the family before. */
    enum subject subject;
    const char *groups; /* The values of `family` that select it in a detailed scrape, joined by spaces. */
    const char *labels; /* Fixed ones, or NULL. */
};

/* Ends with an unnamed one. */
const struct family *families_all(void);
/* The histograms, which have no measure. */
extern const struct family sync_family, size_family;

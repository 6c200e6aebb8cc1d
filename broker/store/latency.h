/* A histogram of how long the store's batches take to write and sync. A zeroed one is empty. */
#pragma once
#include "common/base.h"

enum { LATENCY_BUCKETS = 17 };

struct latencies {
    uint64_t counts[LATENCY_BUCKETS]; /* Each has those above the limit of the one before, up to its own. */
    uint64_t total_us;
};

/* From 100 µs to 10 s. The last bucket's is UINT64_MAX. */
uint64_t latency_limit_us(size_t bucket);
void latencies_add(struct latencies *latencies, uint64_t took_us);

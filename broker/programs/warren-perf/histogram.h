/* Percentiles of durations, to within 1%, in constant space. A zeroed histogram is empty. */
#pragma once
#include "common/base.h"

enum { HISTOGRAM_BITS = 7, HISTOGRAM_BUCKETS = (65 - HISTOGRAM_BITS) << HISTOGRAM_BITS };

struct histogram {
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

/* Each power of two is cut into 2^HISTOGRAM_BITS buckets. */
static inline void histogram_add(struct histogram *h, uint64_t ns)
{
    uint64_t shift = (uint64_t)(63 - HISTOGRAM_BITS - __builtin_clzll(ns | 1U << HISTOGRAM_BITS));
    h->buckets[(shift << HISTOGRAM_BITS) + (ns >> shift)]++;
}

uint64_t histogram_count(const struct histogram *h);
/* The least duration that this percentage of all are at or under. 0 if there are none. */
uint64_t histogram_percentile_ns(const struct histogram *h, double percent);
/* Adds `from` to `to`, and empties it. */
void histogram_move(struct histogram *to, struct histogram *from);

/* A histogram with a few fixed limits, as Prometheus wants one. Set `limits`, and leave the rest zeroed. */
#pragma once
#include "common/base.h"

enum { MAX_BUCKETS = 17 };

struct buckets {
    const uint64_t *limits; /* At most MAX_BUCKETS, rising, and the last is UINT64_MAX. */
    uint64_t sum;
    uint64_t counts[MAX_BUCKETS]; /* Of the values above the limit before, up to this one. */
};

static inline void buckets_add(struct buckets *buckets, uint64_t value)
{
    size_t at = 0;
    while (value > buckets->limits[at])
        at++;
    buckets->counts[at]++;
    buckets->sum += value;
}

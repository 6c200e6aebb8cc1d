#include "broker/programs/warren-perf/histogram.h"

#include <math.h>

uint64_t histogram_count(const struct histogram *h)
{
    uint64_t count = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        count += h->buckets[i];
    return count;
}

static uint64_t middle_of(uint64_t bucket)
{
    uint64_t shift = max_u64(bucket >> HISTOGRAM_BITS, 1) - 1;
    return ((bucket - (shift << HISTOGRAM_BITS)) << shift) + (UINT64_C(1) << shift) / 2;
}

uint64_t histogram_percentile_ns(const struct histogram *h, double percent)
{
    uint64_t rank = max_u64((uint64_t)ceil((double)histogram_count(h) * (percent / 100)), 1), seen = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += h->buckets[i];
        if (seen >= rank)
            return middle_of(i);
    }
    return 0;
}

void histogram_move(struct histogram *to, struct histogram *from)
{
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        to->buckets[i] += from->buckets[i];
        from->buckets[i] = 0;
    }
}

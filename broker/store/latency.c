#include "broker/store/latency.h"

uint64_t latency_limit_us(size_t bucket)
{
    static const uint64_t limits_us[LATENCY_BUCKETS] = {100,     250,     500,     1000,     2500,      5000,
                                                        10000,   25000,   50000,   100000,   250000,    500000,
                                                        1000000, 2500000, 5000000, 10000000, UINT64_MAX};
    return limits_us[bucket];
}

void latencies_add(struct latencies *latencies, uint64_t took_us)
{
    size_t bucket = 0;
    while (took_us > latency_limit_us(bucket))
        bucket++;
    latencies->counts[bucket]++;
    latencies->total_us += took_us;
}

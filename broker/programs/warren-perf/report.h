/* What a run prints: a line at each interval, and a summary as text or JSON. */
#pragma once
#include "broker/programs/warren-perf/run.h"

struct report {
    struct run *run;
    struct timer timer;
    struct counts before; /* At the last line. */
    uint64_t before_ns;
    struct histogram latency, confirm_latency; /* Up to the last line. */
};

/* Prints a heading, and then lines until report_stop. */
void report_start(struct report *report, struct run *run);
void report_stop(struct report *report);

/* `lost` is NULL if the run cannot tell. `failure` is NULL unless it was cut short. */
void report_summary(struct report *report, const uint64_t *lost, const char *failure);

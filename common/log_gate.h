/* Bounds one kind of log line that clients or thousands of queues can cause, so that a flood hides nothing else.
 * A gate passes 500 lines in ten seconds, and then says how many it left out. It belongs to the loop's thread. */
#pragma once
#include "common/log.h"
#include "common/loop.h"

/* Set the first three fields, and `level` if need be. */
struct log_gate {
    const struct log *log;
    struct loop *loop;
    const char *subject;  /* Completes "left out 5 lines about". */
    enum log_level level; /* A line must reach this, as well as the log's. */
    uint64_t offered;     /* All its lines so far, written or not. */
    uint64_t period_ends_ms, lines;
    struct timer summary;
};

/* Writes the summary that is due. */
void log_gate_deinit(struct log_gate *gate);

PRINTF_LIKE(3, 4) void log_gated(struct log_gate *gate, enum log_level level, const char *format, ...);

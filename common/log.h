/* One line per event, as text or JSON. Control characters and bad UTF-8 are escaped, so a client's names cannot forge
 * a line. A line is cut to 4,096 bytes. log_gate.h bounds the lines that can come in floods. */
#pragma once
#include "common/base.h"

#include <stdio.h>

enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR, LOG_LEVEL_NONE };

/* RabbitMQ's names. `notice` and `critical` stand for `warning` and `error`. */
#define LOG_LEVEL_NAMES "debug, info, notice, warning, error, critical, none"

MUST_USE bool log_level_named(const char *name, enum log_level *out);

/* What became of the lines that a pipe, socket or terminal had no room for. Start with a zeroed one. */
struct log_losses {
    _Atomic uint64_t total;
    uint64_t reported, next_wait_ms;
};

struct log {
    FILE *file;
    _Atomic enum log_level level; /* The lowest that is written. */
    bool json;
    /* With this, a writer waits for room for 50 ms in a second at most, and otherwise drops the line. */
    struct log_losses *losses;
};

/* Safe on any thread. */
PRINTF_LIKE(3, 4) void log_write(const struct log *log, enum log_level level, const char *format, ...);

#define log_debug(log, ...) log_write(log, LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(log, ...) log_write(log, LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(log, ...) log_write(log, LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(log, ...) log_write(log, LOG_LEVEL_ERROR, __VA_ARGS__)

/* One line per event. Control characters in the text are escaped, so a client's names cannot forge a line. */
#pragma once
#include "common/base.h"

#include <stdio.h>

enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR, LOG_LEVEL_NONE };

struct log {
    FILE *file;
    enum log_level level; /* The lowest that is written. */
};

/* Safe on any thread. */
PRINTF_LIKE(3, 4) void log_write(const struct log *log, enum log_level level, const char *format, ...);

#define log_debug(log, ...) log_write(log, LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(log, ...) log_write(log, LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(log, ...) log_write(log, LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(log, ...) log_write(log, LOG_LEVEL_ERROR, __VA_ARGS__)

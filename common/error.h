/* The cause of a failure, in words for the person who must act on it. */
#pragma once
#include "common/base.h"

struct error {
    int code; /* The reporting module's own; an AMQP reply code in the broker. 0 where none applies. */
    char text[768];
};

/* Fills *error, cutting text that does not fit. Returns false, for `return error_set(...)`. */
COLD PRINTF_LIKE(3, 4) bool error_set(struct error *error, int code, const char *format, ...);

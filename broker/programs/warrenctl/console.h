/* warrenctl's standard output and error. Functions that return an int return the exit status. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

#include <sysexits.h>

/* Writes one line to standard error. */
void console_say(const char *label, const char *text);
int console_fail(int status, const struct error *error);

/* Writes and empties the text. `path` is NULL for standard output. */
int console_emit(struct buf *text, const char *path);

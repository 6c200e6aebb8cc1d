/* Values and lists of rows as text. Control characters are escaped, so a row is always one line. */
#pragma once
#include "broker/programs/warrenctl/options.h"
#include "common/buf.h"

#include <jansson.h>

/* Appends nothing for NULL or null. */
void table_put_value(json_t *value, struct buf *out);

/* The rows are objects with the same fields in the same order, and there is at least one. */
void table_put_rows(json_t *rows, enum format format, bool headers, struct buf *out);

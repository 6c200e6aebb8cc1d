/* Changes to a message's properties. */
#pragma once
#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"

/* Appends a table's fields, except those of this name. */
void rewrite_without(struct slice table, struct slice name, struct buf *out);

/* Appends the properties with a header added or replaced, or unchanged if they are malformed. */
void rewrite_with_field(struct slice wire, struct slice name, struct field value, struct buf *out);
/* The same, for a 64-bit integer. */
void rewrite_with_header(struct slice wire, struct slice name, int64_t value, struct buf *out);

/* Field tables and arrays, read in place. A table or array is the slice of its contents, without the length before it.
 * Type octets are those of RabbitMQ's errata. */
#pragma once
#include "common/buf.h"
#include "common/cursor.h"

enum { TABLE_MAX_DEPTH = 64 };

struct field {
    uint8_t type;
    struct slice bytes; /* The value, without the length that the types S, x, A and F have. */
};

/* Checks every value, nested ones too. Other functions here are safe on any input, and stop where it goes wrong. */
MUST_USE bool table_valid(struct slice table);

/* Each reads one item. False at the end, or with the cursor failed. */
bool table_next(struct cursor *c, struct slice *name, struct field *value);
bool array_next(struct cursor *c, struct field *value);

/* The first field of this name. */
bool table_find(struct slice table, struct slice name, struct field *out);

/* False if the field is of another kind. Every integer type is an integer; S and x are text. */
bool field_integer(struct field field, int64_t *out);
bool field_text(struct field field, struct slice *out);
bool field_bool(struct field field, bool *out);
bool field_real(struct field field, double *out);
bool field_decimal(struct field field, double *out);

/* Integers of different widths are equal if their values are; so are reals, and texts. Order counts in a table. */
bool field_equal(struct field a, struct field b);
/* RabbitMQ's name for the type, such as "longstr". */
const char *field_type_name(struct field field);
/* Appends the value as RabbitMQ shows it in an error, without quotes or its type. */
void field_print(struct field field, struct buf *out);

void array_put(struct buf *out, struct field value);
void table_put(struct buf *out, struct slice name, struct field value);
void table_put_text(struct buf *out, struct slice name, struct slice text);
void table_put_integer(struct buf *out, struct slice name, int64_t value);
void table_put_bool(struct buf *out, struct slice name, bool value);
void table_put_timestamp(struct buf *out, struct slice name, uint64_t seconds);

/* Orders and answers as they travel on RPC_ADMIN. Both are JSON objects, and unknown fields are ignored.
 *
 *   order    {"version": 1, "operation": NAME, "arguments": {...}, "timeout_ms": N, "local": BOOL}
 *   answer   {"result": VALUE, "warnings": [TEXT...]}  or  {"fault": admin_fault, "error": TEXT} */
#pragma once
#include "broker/admin/admin.h"

void envelope_put_order(const struct admin_order *order, struct buf *out);
void envelope_put_answer(const struct admin_answer *answer, struct buf *out);

/* Each fills *out with values borrowed from the returned reference, which may be NULL. */
/* The operation is NULL, and *error is set, if the order cannot be run. */
json_t *envelope_read_order(struct slice body, struct admin_order *out, struct error *error);
/* An answer that is malformed reads as a failure. `room` holds the error. */
json_t *envelope_read_answer(struct slice body, struct admin_answer *out, struct error *room);

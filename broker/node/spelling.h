/* Text that people type and read. */
#pragma once
#include "common/buf.h"

/* The insertions, deletions and changes that turn one into the other, ignoring case. Reads 127 bytes of each at most.
 */
size_t spelling_distance(struct slice a, struct slice b);

/* Appends text with its control characters escaped, so that it can neither split a line nor steer a terminal. */
void spelling_put_visible(struct buf *out, struct slice text);

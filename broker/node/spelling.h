/* Text that people type and read. */
#pragma once
#include "common/buf.h"

/* The insertions, deletions and changes that turn one into the other, ignoring case. Reads 127 bytes of each at most.
 */
size_t spelling_distance(struct slice a, struct slice b);

/* True if `typed` is close enough to `known` to be a slip of the fingers, and so worth a suggestion. */
bool spelling_resembles(struct slice typed, struct slice known);

/* Appends text with its control characters escaped, so that it can neither split a line nor steer a terminal. */
void spelling_put_visible(struct buf *out, struct slice text);

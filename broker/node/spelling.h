/* Text that people type and read. */
#pragma once
#include "common/buf.h"

/* The insertions, deletions and changes that turn one into the other, ignoring case. Reads 127 bytes of each at most.
 */
size_t spelling_distance(struct slice a, struct slice b);

/* True if `typed` is close enough to `known` to be a slip of the fingers, and so worth a suggestion. */
bool spelling_resembles(struct slice typed, struct slice known);

/* A search for what was meant. Start with only `typed`. */
struct suggestion {
    struct slice typed;
    const char *nearest; /* NULL while nothing resembles it or holds it. */
    size_t distance;
};

void spelling_consider(struct suggestion *suggestion, const char *known);

/* Appends text with its control characters escaped, so that it can neither split a line nor steer a terminal. */
void spelling_put_visible(struct buf *out, struct slice text);

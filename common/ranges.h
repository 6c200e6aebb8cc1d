/* A set of 64-bit integers, kept as sorted runs. A zeroed set is empty.
 *
 * Memory follows the number of runs, and a set of one run allocates nothing. Changes at either end take constant time,
 * and others stay quick with millions of runs. */
#pragma once
#include "common/buf.h"
#include "common/cursor.h"

struct range {
    uint64_t first, last; /* Both are in the range. */
};

struct ranges {
    uint64_t count; /* Of integers. The other fields are private. */
    struct range only;
    struct ranges_tree *tree;
};

/* Leaves the set empty and usable. */
void ranges_deinit(struct ranges *set);

/* Each returns how many integers entered or left the set. */
uint64_t ranges_add(struct ranges *set, uint64_t first, uint64_t last);
uint64_t ranges_remove(struct ranges *set, uint64_t first, uint64_t last);

bool ranges_contain(const struct ranges *set, uint64_t value);

/* The first run that has members at or above `from`, cut to start no lower. False if there is none. */
bool ranges_next(const struct ranges *set, uint64_t from, struct range *out);
/* The highest member at or below `from`. False if there is none. */
bool ranges_previous(const struct ranges *set, uint64_t from, uint64_t *out);

/* Adds to *out the members of `set` that are not in `without`. */
void ranges_difference(const struct ranges *set, const struct ranges *without, struct ranges *out);

/* A u32 number of runs, then each run's first and last as u64. Members are below UINT64_MAX. */
void ranges_encode(const struct ranges *set, struct buf *out);
/* Adds to *out, which the caller deinits either way. Fails the cursor on runs that are cut short or out of order. */
void ranges_decode(struct cursor *c, struct ranges *out);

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

/* The slow halves of the three functions below. */
uint64_t ranges_tree_add(struct ranges *set, uint64_t first, uint64_t last);
uint64_t ranges_tree_remove(struct ranges *set, uint64_t first, uint64_t last);
const struct range *ranges_tree_find(const struct ranges *set, uint64_t from);

/* Adding and removing return how many integers entered or left the set. If first > last, none do. */
INLINE uint64_t ranges_add(struct ranges *set, uint64_t first, uint64_t last)
{
    if (UNLIKELY(first > last))
        return 0;
    if (!set->count)
        set->only.first = first;
    else if (set->tree || !first || first - 1 != set->only.last)
        return ranges_tree_add(set, first, last);
    set->only.last = last;
    set->count += last - first + 1;
    return last - first + 1;
}

INLINE uint64_t ranges_remove(struct ranges *set, uint64_t first, uint64_t last)
{
    if (UNLIKELY(first > last) || !set->count)
        return 0;
    if (set->tree || first > set->only.first)
        return ranges_tree_remove(set, first, last);
    if (last < set->only.first)
        return 0;
    uint64_t removed = min_u64(last, set->only.last) - set->only.first + 1;
    set->only.first += removed;
    set->count -= removed;
    return removed;
}

/* The first run that has members at or above `from`, cut to start no lower. False if there is none. */
INLINE bool ranges_next(const struct ranges *set, uint64_t from, struct range *out)
{
    const struct range *run = set->tree ? ranges_tree_find(set, from) : &set->only;
    if (!set->count || run->last < from)
        return false;
    *out = (struct range){max_u64(run->first, from), run->last};
    return true;
}

static inline bool ranges_contain(const struct ranges *set, uint64_t value)
{
    struct range run;
    return ranges_next(set, value, &run) && run.first == value;
}

/* The highest member at or below `from`. False if there is none. */
bool ranges_previous(const struct ranges *set, uint64_t from, uint64_t *out);

/* Adds to *out the members of `set` that are not in `without`. */
void ranges_difference(const struct ranges *set, const struct ranges *without, struct ranges *out);

/* A u32 number of runs, then each run's first and last as u64. Members are below UINT64_MAX. */
void ranges_encode(const struct ranges *set, struct buf *out);
/* Adds to *out, which the caller deinits either way. Fails the cursor on runs that are cut short or out of order. */
void ranges_decode(struct cursor *c, struct ranges *out);

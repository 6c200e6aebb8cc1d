/* A set of two or more runs is a tree of two levels: a ring of leaves, each a ring of runs that is never empty.
 * Rings make both ends cheap, and a change in the middle moves at most half of one leaf. Runs never touch. */
#include "common/ranges.h"

#include "common/ring.h"

#include <stdlib.h>

enum { LEAF_RUNS = 256, ENCODED_RUN_BYTES = 16 };

struct ranges_tree {
    struct ring leaves;
};

/* Where a run is. The place past the last run is {number of leaves, 0}. */
struct place {
    size_t leaf, index;
};

static struct ring *leaf_at(const struct ranges_tree *tree, size_t index)
{
    return RING_AT(&tree->leaves, struct ring, index);
}

static struct range *run_in(const struct ring *leaf, size_t index)
{
    return RING_AT(leaf, struct range, index);
}

static struct range *last_in(const struct ring *leaf)
{
    return run_in(leaf, leaf->count - 1);
}

/* NULL past the last run. */
static struct range *run_at(const struct ranges_tree *tree, struct place at)
{
    return at.leaf < tree->leaves.count ? run_in(leaf_at(tree, at.leaf), at.index) : NULL;
}

static struct place step(const struct ranges_tree *tree, struct place at)
{
    return ++at.index < leaf_at(tree, at.leaf)->count ? at : (struct place){at.leaf + 1, 0};
}

static uint64_t size_of(struct range run)
{
    return run.last - run.first + 1;
}

/* True if a run that ends at `last` overlaps or adjoins a later one that starts at `first`. */
static bool reaches(uint64_t last, uint64_t first)
{
    return first <= last || first - 1 == last;
}

/* The first run that ends at or above `value`. */
static struct place find(const struct ranges_tree *tree, uint64_t value)
{
    if (run_in(leaf_at(tree, 0), 0)->last >= value)
        return (struct place){0, 0};
    struct place low = {0, 0};
    struct place high = {tree->leaves.count - 1, 0};
    const struct ring *leaf = leaf_at(tree, high.leaf);
    if (last_in(leaf)->first <= value)
        return last_in(leaf)->last < value ? (struct place){high.leaf + 1, 0}
                                           : (struct place){high.leaf, leaf->count - 1};
    while (low.leaf < high.leaf) {
        size_t middle = (low.leaf + high.leaf) / 2;
        if (last_in(leaf_at(tree, middle))->last < value)
            low.leaf = middle + 1;
        else
            high.leaf = middle;
    }
    leaf = leaf_at(tree, low.leaf);
    for (high.index = leaf->count - 1; low.index < high.index;) {
        size_t middle = (low.index + high.index) / 2;
        if (run_in(leaf, middle)->last < value)
            low.index = middle + 1;
        else
            high.index = middle;
    }
    return low;
}

/* Appends to one leaf the runs of another, from `index` on. */
static void move_runs(struct ring *to, struct ring *from, size_t index)
{
    for (size_t i = index; i < from->count; i++)
        *RING_PUSH(to, struct range) = *run_in(from, i);
    ring_erase(from, sizeof(struct range), index, from->count - index);
}

static void insert(struct ranges_tree *tree, struct place at, struct range run)
{
    if (at.leaf == tree->leaves.count)
        at = (struct place){at.leaf - 1, leaf_at(tree, at.leaf - 1)->count};
    if (leaf_at(tree, at.leaf)->count == LEAF_RUNS) {
        size_t kept = at.index == LEAF_RUNS ? LEAF_RUNS : LEAF_RUNS / 2; /* Appending leaves full leaves behind. */
        struct ring *upper = ring_insert(&tree->leaves, sizeof *upper, at.leaf + 1);
        *upper = (struct ring){0};
        move_runs(upper, leaf_at(tree, at.leaf), kept);
        if (at.index >= kept)
            at = (struct place){at.leaf + 1, at.index - kept};
    }
    *(struct range *)ring_insert(leaf_at(tree, at.leaf), sizeof run, at.index) = run;
}

static void drop_leaves(struct ranges_tree *tree, size_t index, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ring_deinit(leaf_at(tree, index + i));
    ring_erase(&tree->leaves, sizeof(struct ring), index, count);
}

/* Joins a leaf and the one before it if both are sparse, so that memory follows the number of runs. */
static void join_sparse(struct ranges_tree *tree, size_t index)
{
    if (!index || index >= tree->leaves.count)
        return;
    if (leaf_at(tree, index - 1)->count + leaf_at(tree, index)->count <= LEAF_RUNS / 2) {
        move_runs(leaf_at(tree, index - 1), leaf_at(tree, index), 0);
        drop_leaves(tree, index, 1);
    }
}

/* Removes the runs at and after `from` and before `to`. */
static void erase(struct ranges_tree *tree, struct place from, struct place to)
{
    if (from.leaf == to.leaf) {
        if (from.index == to.index)
            return;
        ring_erase(leaf_at(tree, from.leaf), sizeof(struct range), from.index, to.index - from.index);
    } else {
        struct ring *leaf = leaf_at(tree, from.leaf);
        ring_erase(leaf, sizeof(struct range), from.index, leaf->count - from.index);
        if (to.index)
            ring_erase(leaf_at(tree, to.leaf), sizeof(struct range), 0, to.index);
        size_t first_empty = from.index ? from.leaf + 1 : from.leaf;
        drop_leaves(tree, first_empty, to.leaf - first_empty);
    }
    join_sparse(tree, from.leaf + 1);
    join_sparse(tree, from.leaf);
}

/* Makes the tree for a set of one run that is about to gain another. */
static void plant(struct ranges *set)
{
    set->tree = xcalloc(1, sizeof *set->tree);
    struct ring *leaf = RING_PUSH(&set->tree->leaves, struct ring);
    *leaf = (struct ring){0};
    *RING_PUSH(leaf, struct range) = set->only;
}

static void fell(struct ranges *set)
{
    drop_leaves(set->tree, 0, set->tree->leaves.count);
    ring_deinit(&set->tree->leaves);
    free(set->tree);
    set->tree = NULL;
}

static void fell_if_single(struct ranges *set)
{
    if (set->count) {
        set->only = *run_in(leaf_at(set->tree, 0), 0);
        if (size_of(set->only) != set->count)
            return;
    }
    fell(set);
}

void ranges_deinit(struct ranges *set)
{
    if (set->tree)
        fell(set);
    *set = (struct ranges){0};
}

uint64_t ranges_tree_add(struct ranges *set, uint64_t first, uint64_t last)
{
    uint64_t before = set->count;
    if (!set->tree && reaches(set->only.last, first) && reaches(last, set->only.first)) {
        set->only = (struct range){min_u64(first, set->only.first), max_u64(last, set->only.last)};
        set->count = size_of(set->only);
        return set->count - before;
    }
    if (!set->tree)
        plant(set);
    struct ranges_tree *tree = set->tree;
    struct range joined = {first, last};
    struct place at = find(tree, first ? first - 1 : 0);
    struct place end = at;
    for (const struct range *run; (run = run_at(tree, end)) && reaches(last, run->first); end = step(tree, end)) {
        joined = (struct range){min_u64(joined.first, run->first), max_u64(last, run->last)};
        set->count -= size_of(*run);
    }
    set->count += size_of(joined);
    if (end.leaf == at.leaf && end.index == at.index) {
        insert(tree, at, joined);
    } else {
        *run_at(tree, at) = joined;
        erase(tree, step(tree, at), end);
        fell_if_single(set);
    }
    return set->count - before;
}

/* Ends a run just below `first`, and returns how many integers it lost. */
static uint64_t cut_tail(struct range *run, uint64_t first)
{
    if (first > run->last)
        return 0;
    uint64_t removed = run->last - first + 1;
    run->last = first - 1;
    return removed;
}

uint64_t ranges_tree_remove(struct ranges *set, uint64_t first, uint64_t last)
{
    uint64_t before = set->count;
    if (!set->tree && last >= set->only.last) {
        set->count -= cut_tail(&set->only, first);
        return before - set->count;
    }
    if (!set->tree)
        plant(set);
    struct ranges_tree *tree = set->tree;
    struct place at = find(tree, first);
    struct range *run = run_at(tree, at);
    if (run && run->first < first) {
        struct range rest = {last + 1, run->last};
        set->count -= cut_tail(run, first);
        at = step(tree, at);
        if (rest.last > last) {
            insert(tree, at, rest);
            set->count += size_of(rest);
            return before - set->count;
        }
    }
    struct place end = at;
    for (; (run = run_at(tree, end)) && run->last <= last; end = step(tree, end))
        set->count -= size_of(*run);
    if (run && run->first <= last) {
        set->count -= last - run->first + 1;
        run->first = last + 1;
    }
    erase(tree, at, end);
    fell_if_single(set);
    return before - set->count;
}

/* The last run of all if none ends at or above `from`. */
const struct range *ranges_tree_find(const struct ranges *set, uint64_t from)
{
    struct place at = find(set->tree, from);
    const struct range *run = run_at(set->tree, at);
    return run ? run : last_in(leaf_at(set->tree, at.leaf - 1));
}

bool ranges_previous(const struct ranges *set, uint64_t from, uint64_t *out)
{
    const struct range *run = &set->only;
    if (set->tree) {
        struct place at = find(set->tree, from);
        run = run_at(set->tree, at);
        if (at.index && run->first > from)
            run = run_in(leaf_at(set->tree, at.leaf), at.index - 1);
        else if (!run || (at.leaf && run->first > from))
            run = last_in(leaf_at(set->tree, at.leaf - 1));
    }
    if (!set->count || run->first > from)
        return false;
    *out = min_u64(from, run->last);
    return true;
}

void ranges_difference(const struct ranges *set, const struct ranges *without, struct ranges *out)
{
    struct range run;
    for (uint64_t from = 0; ranges_next(set, from, &run); from = run.last + 1) {
        struct range hole;
        bool overlaps = ranges_next(without, run.first, &hole) && hole.first <= run.last;
        if (!overlaps)
            ranges_add(out, run.first, run.last);
        else if (hole.first > run.first)
            ranges_add(out, run.first, hole.first - 1);
        if (overlaps)
            run.last = hole.last;
        if (run.last == UINT64_MAX)
            break;
    }
}

void ranges_encode(const struct ranges *set, struct buf *out)
{
    size_t opened_at = buf_open_length(out);
    struct range run;
    for (uint64_t from = 0; ranges_next(set, from, &run); from = run.last + 1) {
        ASSERT(run.last < UINT64_MAX);
        buf_u64(out, run.first);
        buf_u64(out, run.last);
    }
    uint32_t runs = htobe32((uint32_t)((out->size - opened_at) / ENCODED_RUN_BYTES));
    memcpy(out->data + opened_at - sizeof runs, &runs, sizeof runs);
}

void ranges_decode(struct cursor *c, struct ranges *out)
{
    uint64_t lowest = 0;
    for (uint32_t runs = cursor_u32(c); runs; runs--) {
        uint64_t first = cursor_u64(c);
        uint64_t last = cursor_u64(c);
        if (!cursor_ok(c) || first < lowest || last < first || last == UINT64_MAX) {
            cursor_fail(c);
            return;
        }
        ranges_add(out, first, last);
        lowest = last + 1;
    }
}

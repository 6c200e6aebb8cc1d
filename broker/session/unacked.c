#include "broker/session/unacked.h"

static struct unsettled *at(const struct unacked *set, size_t index)
{
    return RING_AT(&set->ring, struct unsettled, index);
}

void unacked_deinit(struct unacked *set)
{
    ring_deinit(&set->ring);
    set->count = 0;
}

static void squeeze(struct unacked *set)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < set->ring.count; i++)
        if (at(set, i)->queue)
            *at(set, kept++) = *at(set, i);
    set->ring.count = kept;
}

struct unsettled *unacked_add(struct unacked *set)
{
    if (UNLIKELY(set->ring.count == set->ring.capacity) && set->count <= set->ring.count / 2)
        squeeze(set);
    set->count++;
    return RING_PUSH(&set->ring, struct unsettled);
}

struct unsettled *unacked_first(const struct unacked *set)
{
    return set->count ? at(set, 0) : NULL;
}

struct unsettled *unacked_find(const struct unacked *set, uint64_t tag)
{
    if (!set->count)
        return NULL;
    /* Tags rise by at least one a place, so the distances to the ends bound the place. */
    uint64_t last = set->ring.count - 1;
    if (tag < at(set, 0)->tag || tag > at(set, last)->tag)
        return NULL;
    uint64_t high = min_u64(last, tag - at(set, 0)->tag);
    uint64_t low = at(set, high)->tag == tag ? high : last - min_u64(last, at(set, last)->tag - tag);
    while (low < high && at(set, low)->tag < tag) {
        uint64_t middle = low + (high - low) / 2;
        if (at(set, middle)->tag < tag)
            low = middle + 1;
        else
            high = middle;
    }
    struct unsettled *found = at(set, low);
    return found->tag == tag && found->queue ? found : NULL;
}

struct unsettled *unacked_next(const struct unacked *set, size_t *position)
{
    while (*position < set->ring.count) {
        struct unsettled *delivery = at(set, (*position)++);
        if (delivery->queue)
            return delivery;
    }
    return NULL;
}

struct unsettled unacked_take(struct unacked *set, struct unsettled *delivery)
{
    struct unsettled taken = *delivery;
    delivery->queue = NULL;
    set->count--;
    while (set->ring.count && !at(set, 0)->queue)
        ring_pop(&set->ring);
    return taken;
}

static int by_tag(const void *a, const void *b)
{
    uint64_t left = ((const struct unsettled *)a)->tag;
    uint64_t right = ((const struct unsettled *)b)->tag;
    return (left > right) - (left < right);
}

void unacked_restore(struct unacked *set, struct ring *taken)
{
    if (!taken->count)
        return;
    size_t count = 0;
    struct unsettled *all = xcalloc((size_t)set->count + taken->count, sizeof *all);
    while (set->count)
        all[count++] = unacked_take(set, unacked_first(set));
    for (; taken->count; ring_pop(taken))
        all[count++] = *RING_AT(taken, struct unsettled, 0);
    qsort(all, count, sizeof *all, by_tag);
    for (size_t i = 0; i < count; i++)
        *unacked_add(set) = all[i];
    free(all);
}

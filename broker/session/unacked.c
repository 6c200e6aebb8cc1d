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

/* The delivery with this tag, or the hole that it left. NULL if there is neither. */
static inline struct unsettled *place_of(const struct unacked *set, uint64_t tag)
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
    return found->tag == tag ? found : NULL;
}

struct unsettled *unacked_find(const struct unacked *set, uint64_t tag)
{
    struct unsettled *found = place_of(set, tag);
    return found && found->queue ? found : NULL;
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

/* Each goes back to its hole. Those whose holes are gone are sorted with the deliveries before them. */
void unacked_restore(struct unacked *set, struct ring *taken)
{
    struct ring front = {0}; /* Never popped, so its items are one array. */
    uint64_t last_tag = 0;
    for (; taken->count; ring_pop(taken)) {
        const struct unsettled *delivery = RING_AT(taken, struct unsettled, 0);
        struct unsettled *hole = place_of(set, delivery->tag);
        if (hole) {
            *hole = *delivery;
            set->count++;
        } else {
            *RING_PUSH(&front, struct unsettled) = *delivery;
            last_tag = max_u64(last_tag, delivery->tag);
        }
    }
    if (!front.count)
        return;
    while (set->count && unacked_first(set)->tag < last_tag)
        *RING_PUSH(&front, struct unsettled) = unacked_take(set, unacked_first(set));
    qsort(front.items, front.count, sizeof(struct unsettled), by_tag);
    for (size_t i = front.count; i--; set->count++)
        *(struct unsettled *)ring_insert(&set->ring, sizeof(struct unsettled), 0) =
            *RING_AT(&front, struct unsettled, i);
    ring_deinit(&front);
}

/* A channel's unsettled deliveries, in the order of their tags. A zeroed set is empty.
 *
 * Removal leaves a hole, and holes are squeezed out before the set grows, so one old delivery pins no memory. A tag is
 * found by its distance from either end, and by bisection only if there are gaps on both sides. */
#pragma once
#include "broker/queue/handle.h"
#include "common/ring.h"

struct unsettled {
    uint64_t tag;
    struct handle *queue; /* A reference. NULL in a hole. */
    struct hold hold;
    uint64_t delivered_ms;
    bool prefetched;            /* It went to a consumer, not to a get. */
    enum settlement settlement; /* While it waits in a transaction. */
};

struct unacked {
    struct ring ring; /* Its first item is never a hole. */
    uint32_t count;
};

void unacked_deinit(struct unacked *set);

/* Room for a delivery whose tag is greater than any in the set. Earlier pointers into the set become invalid. */
struct unsettled *unacked_add(struct unacked *set);
/* Each is NULL if there is none. */
struct unsettled *unacked_find(const struct unacked *set, uint64_t tag);
struct unsettled *unacked_first(const struct unacked *set);
/* Yields each delivery in order. Start with *position = 0. */
struct unsettled *unacked_next(const struct unacked *set, size_t *position);

/* Returns the delivery and removes it from the set. */
struct unsettled unacked_take(struct unacked *set, struct unsettled *delivery);
/* Puts back deliveries that were taken, and empties the ring that holds them. */
void unacked_restore(struct unacked *set, struct ring *taken);

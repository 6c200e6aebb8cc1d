/* The messages that a bridge has taken from its source and not yet acknowledged there.
 *
 * They are published in order. One that the destination refuses is kept and published again, not given back: each
 * return would count towards a delivery limit at the source. Nothing newer is published meanwhile. */
#pragma once
#include "broker/store/message.h"
#include "common/ring.h"

/* A zeroed cargo is empty. */
struct cargo {
    struct ring items;
    size_t bytes;
    size_t sent;            /* So many of the first items have been published. */
    size_t awaited;         /* Of those, the ones without a confirm, */
    size_t refused;         /* and the ones with a nack. */
    uint64_t past_confirms; /* The first item's confirm has the next number. */
    uint64_t safe_tag;      /* Every delivery up to this one has been dealt with. */
};

void cargo_deinit(struct cargo *cargo);

/* Takes the reference. Without a message, the delivery is only to be acknowledged in its turn. */
void cargo_add(struct cargo *cargo, uint64_t tag, struct blob *message);

static inline bool cargo_has_next(const struct cargo *cargo)
{
    return cargo->sent < cargo->items.count && !cargo->refused;
}

/* The message to publish, which borrows from the cargo. Its confirm has the number `past_confirms + sent` afterwards.
 */
struct message cargo_next(struct cargo *cargo);

/* Returns how many messages this made safe. A number that is not awaited is ignored. */
size_t cargo_confirm(struct cargo *cargo, uint64_t number, bool multiple, bool accepted);

/* Has the refused messages published again. Nothing may be awaited. */
void cargo_retry(struct cargo *cargo);

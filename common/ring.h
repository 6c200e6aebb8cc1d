/* A first-in, first-out array of items of one size. A zeroed ring is empty and holds no memory.
 * Pointers to items last until the next push or trim. */
#pragma once
#include "common/base.h"

struct ring {
    uint8_t *items;
    uint32_t head, count, capacity; /* The capacity is zero or a power of two. */
};

void ring_deinit(struct ring *r);

/* The slow half of ring_push. */
void ring_grow(struct ring *r, size_t item_bytes);

/* Gives back the memory of an empty ring. */
static inline void ring_trim(struct ring *r)
{
    if (!r->count && r->items)
        ring_deinit(r);
}

static inline void *ring_at(const struct ring *r, size_t item_bytes, size_t index)
{
    return r->items + ((r->head + index) & (r->capacity - 1)) * item_bytes;
}

/* Adds an item, not yet set, at the end. */
static inline void *ring_push(struct ring *r, size_t item_bytes)
{
    if (UNLIKELY(r->count == r->capacity))
        ring_grow(r, item_bytes);
    return ring_at(r, item_bytes, r->count++);
}

/* Removes the first item. */
static inline void ring_pop(struct ring *r)
{
    r->head = (r->head + 1) & (r->capacity - 1);
    r->count--;
}

/* Adds an item, not yet set, before `index`. Like ring_erase, it moves the items on the shorter side. */
void *ring_insert(struct ring *r, size_t item_bytes, size_t index);
/* Removes `count` items, starting at `index`. */
void ring_erase(struct ring *r, size_t item_bytes, size_t index, size_t count);

#define RING_AT(r, type, index) ((type *)ring_at(r, sizeof(type), index))
#define RING_PUSH(r, type) ((type *)ring_push(r, sizeof(type)))

#include "common/ring.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 4 };

void ring_deinit(struct ring *r)
{
    free(r->items);
    *r = (struct ring){0};
}

void ring_grow(struct ring *r, size_t item_bytes)
{
    ASSERT(r->capacity <= UINT32_MAX / 2);
    size_t old = r->capacity;
    r->capacity = old ? r->capacity * 2 : FIRST_CAPACITY;
    r->items = xrealloc(r->items, r->capacity * item_bytes);
    size_t end = (size_t)r->head + r->count;
    if (end > old)
        memcpy(r->items + old * item_bytes, r->items, (end - old) * item_bytes);
}

/* Moves items in pieces that wrap at neither the source nor the target. */
static void shift(struct ring *r, size_t item_bytes, size_t to, size_t from, size_t count)
{
    size_t mask = r->capacity - 1;
    for (size_t piece; count && to < from; to += piece, from += piece, count -= piece) {
        piece = min_u64(count, r->capacity - max_u64((r->head + to) & mask, (r->head + from) & mask));
        memmove(ring_at(r, item_bytes, to), ring_at(r, item_bytes, from), piece * item_bytes);
    }
    while (count) {
        size_t last = r->head + count - 1;
        size_t piece = min_u64(count, min_u64((last + to) & mask, (last + from) & mask) + 1);
        count -= piece;
        memmove(ring_at(r, item_bytes, to + count), ring_at(r, item_bytes, from + count), piece * item_bytes);
    }
}

void *ring_insert(struct ring *r, size_t item_bytes, size_t index)
{
    ASSERT(index <= r->count);
    size_t after = r->count - index;
    ring_push(r, item_bytes);
    if (index < after) {
        r->head = (r->head - 1) & (r->capacity - 1);
        shift(r, item_bytes, 0, 1, index);
    } else {
        shift(r, item_bytes, index + 1, index, after);
    }
    return ring_at(r, item_bytes, index);
}

void ring_erase(struct ring *r, size_t item_bytes, size_t index, size_t count)
{
    ASSERT(index + count <= r->count);
    if (!count)
        return;
    size_t after = r->count - index - count;
    if (index < after) {
        shift(r, item_bytes, count, 0, index);
        r->head = (r->head + (uint32_t)count) & (r->capacity - 1);
    } else {
        shift(r, item_bytes, index, index + count, after);
    }
    r->count -= (uint32_t)count;
}

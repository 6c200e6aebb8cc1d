/* Seeded choices for the property tests. */
#pragma once
#include "common/buf.h"

#include <stdlib.h>

struct dice {
    unsigned short state[3];
};

static inline struct dice dice_seeded(int seed)
{
    return (struct dice){{0x330E, (unsigned short)seed, 1}};
}

/* From 0 to sides - 1. */
static inline uint32_t roll(struct dice *dice, uint32_t sides)
{
    return (uint32_t)nrand48(dice->state) % sides;
}

static inline void roll_bytes(struct dice *dice, size_t count, struct buf *out)
{
    while (count--)
        buf_u8(out, (uint8_t)roll(dice, UINT8_MAX + 1));
}

/* The start of `whole` in a block of just that size, so that a sanitizer sees any read past it. Release with free(). */
static inline uint8_t *exact_copy(struct slice whole, size_t size)
{
    return memcpy(xmalloc(size ? size : 1), whole.data, size);
}

/* Repeatable random numbers for the property tests. */
#pragma once
#include <stdlib.h>

static inline size_t roll(unsigned *seed, size_t sides)
{
    return (size_t)rand_r(seed) % sides;
}

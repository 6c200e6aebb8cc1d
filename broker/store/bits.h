/* A set of the numbers below BITS. */
#pragma once
#include "common/base.h"

enum { BITS = 256, BITS_PER_WORD = 64, BITS_WORDS = BITS / BITS_PER_WORD };

struct bits {
    uint64_t word[BITS_WORDS];
};

static inline bool bits_has(const struct bits *set, unsigned at)
{
    return (set->word[at / BITS_PER_WORD] >> at % BITS_PER_WORD & 1) != 0;
}

static inline void bits_add(struct bits *set, unsigned at)
{
    set->word[at / BITS_PER_WORD] |= UINT64_C(1) << at % BITS_PER_WORD;
}

static inline void bits_remove(struct bits *set, unsigned at)
{
    set->word[at / BITS_PER_WORD] &= ~(UINT64_C(1) << at % BITS_PER_WORD);
}

static inline bool bits_empty(const struct bits *set)
{
    uint64_t any = 0;
    for (unsigned i = 0; i < BITS_WORDS; i++)
        any |= set->word[i];
    return !any;
}

/* The lowest member at or above `from`, or BITS. */
static inline unsigned bits_next(const struct bits *set, unsigned from)
{
    for (; from < BITS; from = (from / BITS_PER_WORD + 1) * BITS_PER_WORD) {
        uint64_t rest = set->word[from / BITS_PER_WORD] >> from % BITS_PER_WORD;
        if (rest)
            return from + (unsigned)__builtin_ctzll(rest);
    }
    return BITS;
}

/* The highest member of a set that has one. */
static inline unsigned bits_last(const struct bits *set)
{
    unsigned i = BITS_WORDS - 1;
    while (i > 0 && !set->word[i])
        i--;
    return (i + 1) * BITS_PER_WORD - 1 - (unsigned)__builtin_clzll(set->word[i]);
}

/* The body may remove members. */
#define bits_each(at, set) for (unsigned(at) = bits_next(set, 0); (at) < BITS; (at) = bits_next(set, (at) + 1))

static inline struct bits bits_and(struct bits a, struct bits b)
{
    for (unsigned i = 0; i < BITS_WORDS; i++)
        a.word[i] &= b.word[i];
    return a;
}

static inline struct bits bits_or(struct bits a, struct bits b)
{
    for (unsigned i = 0; i < BITS_WORDS; i++)
        a.word[i] |= b.word[i];
    return a;
}

static inline struct bits bits_without(struct bits a, struct bits b)
{
    for (unsigned i = 0; i < BITS_WORDS; i++)
        a.word[i] &= ~b.word[i];
    return a;
}

static inline bool bits_within(struct bits part, struct bits whole)
{
    struct bits outside = bits_without(part, whole);
    return bits_empty(&outside);
}

static inline struct bits bits_range(unsigned first, unsigned last)
{
    struct bits set = {0};
    for (unsigned i = first / BITS_PER_WORD; i <= last / BITS_PER_WORD; i++)
        set.word[i] = UINT64_MAX;
    set.word[first / BITS_PER_WORD] &= UINT64_MAX << first % BITS_PER_WORD;
    set.word[last / BITS_PER_WORD] &= UINT64_MAX >> (BITS_PER_WORD - 1 - last % BITS_PER_WORD);
    return set;
}

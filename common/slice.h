/* Borrowed bytes with their length. A slice has no trailing NUL, and an empty one may have no pointer. */
#pragma once
#include "common/base.h"

#include <string.h>

struct slice {
    const uint8_t *data;
    size_t size;
};

#define SLICE(literal) ((struct slice){(const uint8_t *)("" literal), sizeof(literal) - 1})
/* The arguments for "%.*s". */
#define SLICE_ARGS(slice) (int)(slice).size, (slice).size ? (const char *)(slice).data : ""

static inline struct slice slice_of(const void *data, size_t size)
{
    return (struct slice){data, size};
}

static inline struct slice slice_from(const char *text)
{
    return slice_of(text, strlen(text));
}

/* Whether two runs of `part` to twice as many bytes are equal: their first and last parts cover them. */
INLINE bool ends_equal(const uint8_t *a, const uint8_t *b, size_t size, size_t part)
{
    return memcmp(a, b, part) == 0 && memcmp(a + size - part, b + size - part, part) == 0;
}

/* Most names are short, and a comparison of a constant size needs no call. */
INLINE bool slice_equal(struct slice a, struct slice b)
{
    if (a.size != b.size)
        return false;
    if (a.size <= 1)
        return !a.size || *a.data == *b.data;
    if (a.size < 8)
        return a.size < 4 ? ends_equal(a.data, b.data, a.size, 2) : ends_equal(a.data, b.data, a.size, 4);
    return a.size <= 16 ? ends_equal(a.data, b.data, a.size, 8) : memcmp(a.data, b.data, a.size) == 0;
}

INLINE bool slice_starts_with(struct slice whole, struct slice prefix)
{
    return whole.size >= prefix.size && slice_equal(slice_of(whole.data, prefix.size), prefix);
}

/* Orders as memcmp does, a prefix first. */
int slice_compare(struct slice a, struct slice b);

/* A copy on the heap, followed by a NUL that its size does not count. Release with slice_free. */
struct slice slice_copy(struct slice source);
void slice_free(struct slice copy);

/* Reads the whole slice as decimal digits. False if it is empty, holds anything else or overflows. */
MUST_USE bool slice_to_u64(struct slice digits, uint64_t *out);

/* Bounded reading of input. Integers are big-endian.
 *
 * A read past the end yields zero or an empty slice and marks the cursor failed, so a decoder checks cursor_ok once,
 * before it uses anything. A failed cursor has nothing left, which ends loops. */
#pragma once
#include "common/slice.h"

#include <endian.h>

struct cursor {
    const uint8_t *at;
    size_t left;
    bool failed;
};

INLINE struct cursor cursor_over(struct slice input)
{
    return (struct cursor){input.data, input.size, false};
}

INLINE bool cursor_ok(const struct cursor *c)
{
    return !c->failed;
}

INLINE size_t cursor_left(const struct cursor *c)
{
    return c->left;
}

/* True if every read succeeded and nothing is left over. */
INLINE bool cursor_done(const struct cursor *c)
{
    return !c->failed && c->left == 0;
}

INLINE void cursor_fail(struct cursor *c)
{
    c->failed = true;
    c->left = 0;
}

INLINE struct slice cursor_bytes(struct cursor *c, size_t size)
{
    if (UNLIKELY(size > c->left)) {
        cursor_fail(c);
        return SLICE("");
    }
    struct slice bytes = {c->at, size};
    if (size)
        c->at += size;
    c->left -= size;
    return bytes;
}

INLINE void cursor_skip(struct cursor *c, size_t size)
{
    cursor_bytes(c, size);
}

INLINE struct slice cursor_rest(struct cursor *c)
{
    return cursor_bytes(c, c->left);
}

/* Copies the next `size` bytes to out, which stays as it was if there are fewer. */
INLINE void cursor_copy(struct cursor *c, void *out, size_t size)
{
    if (UNLIKELY(size > c->left))
        cursor_fail(c);
    else if (size)
        memcpy(out, cursor_bytes(c, size).data, size);
}

INLINE uint8_t cursor_u8(struct cursor *c)
{
    uint8_t value = 0;
    cursor_copy(c, &value, sizeof value);
    return value;
}

INLINE uint16_t cursor_u16(struct cursor *c)
{
    uint16_t value = 0;
    cursor_copy(c, &value, sizeof value);
    return be16toh(value);
}

INLINE uint32_t cursor_u32(struct cursor *c)
{
    uint32_t value = 0;
    cursor_copy(c, &value, sizeof value);
    return be32toh(value);
}

INLINE uint64_t cursor_u64(struct cursor *c)
{
    uint64_t value = 0;
    cursor_copy(c, &value, sizeof value);
    return be64toh(value);
}

/* Bytes after a one-byte length. */
INLINE struct slice cursor_shortstr(struct cursor *c)
{
    return cursor_bytes(c, cursor_u8(c));
}

/* Bytes after a four-byte length. */
INLINE struct slice cursor_longstr(struct cursor *c)
{
    return cursor_bytes(c, cursor_u32(c));
}

/* A growing run of bytes, written in the forms that cursor.h reads. A zeroed buf is empty and holds no memory. */
#pragma once
#include "common/slice.h"

#include <endian.h>
#include <stdarg.h>

struct buf {
    uint8_t *data;
    size_t size, capacity;
};

/* Frees the memory and leaves the buf empty and usable. */
void buf_deinit(struct buf *b);

/* The slow half of buf_reserve. */
COLD void buf_grow(struct buf *b, size_t extra);

/* Returns room for `extra` bytes at the end, without counting them. Earlier pointers into the buf become invalid. */
INLINE uint8_t *buf_reserve(struct buf *b, size_t extra)
{
    if (UNLIKELY(b->capacity - b->size < extra || !b->data))
        buf_grow(b, extra);
    return b->data + b->size;
}

INLINE struct slice buf_slice(const struct buf *b)
{
    return slice_of(b->data, b->size);
}

INLINE void buf_put(struct buf *b, struct slice bytes)
{
    if (bytes.size)
        memcpy(buf_reserve(b, bytes.size), bytes.data, bytes.size);
    b->size += bytes.size;
}

INLINE void buf_u8(struct buf *b, uint8_t value)
{
    buf_put(b, slice_of(&value, sizeof value));
}

INLINE void buf_u16(struct buf *b, uint16_t value)
{
    value = htobe16(value);
    buf_put(b, slice_of(&value, sizeof value));
}

INLINE void buf_u32(struct buf *b, uint32_t value)
{
    value = htobe32(value);
    buf_put(b, slice_of(&value, sizeof value));
}

INLINE void buf_u64(struct buf *b, uint64_t value)
{
    value = htobe64(value);
    buf_put(b, slice_of(&value, sizeof value));
}

INLINE void buf_shortstr(struct buf *b, struct slice text)
{
    ASSERT(text.size <= UINT8_MAX);
    buf_u8(b, (uint8_t)text.size);
    buf_put(b, text);
}

INLINE void buf_longstr(struct buf *b, struct slice text)
{
    ASSERT(text.size <= UINT32_MAX);
    buf_u32(b, (uint32_t)text.size);
    buf_put(b, text);
}

/* Starts a run of bytes with a four-byte length before it. Pass the result to buf_close_length when it is complete. */
INLINE size_t buf_open_length(struct buf *b)
{
    buf_u32(b, 0);
    return b->size;
}

INLINE void buf_close_length(struct buf *b, size_t opened_at)
{
    uint32_t length = htobe32((uint32_t)(b->size - opened_at));
    memcpy(b->data + opened_at - sizeof length, &length, sizeof length);
}

/* Appends text. A NUL follows it, which the size does not count. */
PRINTF_LIKE(2, 3) void buf_printf(struct buf *b, const char *format, ...);
PRINTF_LIKE(2, 0) void buf_vprintf(struct buf *b, const char *format, va_list arguments);

/* Removes the first `size` bytes. */
void buf_drop(struct buf *b, size_t size);

#include "common/buf.h"

#include <stdio.h>
#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

void buf_deinit(struct buf *b)
{
    free(b->data);
    *b = (struct buf){0};
}

void buf_grow(struct buf *b, size_t extra)
{
    ASSERT(extra <= SIZE_MAX / 2 - b->size);
    b->capacity = max_u64(b->size + extra, max_u64(b->capacity * 2, FIRST_CAPACITY));
    b->data = xrealloc(b->data, b->capacity);
}

void buf_vprintf(struct buf *b, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    char *end = (char *)buf_reserve(b, 1);
    size_t room = b->capacity - b->size;
    int printed = vsnprintf(end, room, format, arguments);
    ASSERT(printed >= 0);
    size_t size = (size_t)printed;
    if (size >= room)
        (void)vsnprintf((char *)buf_reserve(b, size + 1), size + 1, format, again);
    va_end(again);
    b->size += size;
}

void buf_printf(struct buf *b, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(b, format, arguments);
    va_end(arguments);
}

void buf_drop(struct buf *b, size_t size)
{
    ASSERT(size <= b->size);
    b->size -= size;
    if (size && b->size)
        memmove(b->data, b->data + size, b->size);
}

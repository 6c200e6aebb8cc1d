/* One description of a layout serves to read it, to measure it and to write it.
 *
 * A layout is a function that calls wire_* on each of its fields in order. Everything here is inlined, so where the
 * mode is a constant the compiler keeps only that mode's code. */
#pragma once
#include "common/buf.h"
#include "common/cursor.h"

enum wire_mode { WIRE_READ, WIRE_MEASURE, WIRE_WRITE };

struct wire {
    enum wire_mode mode;
    struct cursor in; /* For WIRE_READ. */
    uint8_t *out;     /* For WIRE_WRITE: room for as much as was measured. */
    size_t size;      /* Measured or written so far. */
};

INLINE struct wire wire_reader(struct slice input)
{
    return (struct wire){.mode = WIRE_READ, .in = cursor_over(input)};
}

INLINE struct wire wire_measurer(void)
{
    return (struct wire){.mode = WIRE_MEASURE};
}

/* Adds `size` bytes to the buf, which the layout must then fill. */
INLINE struct wire wire_writer(struct buf *out, size_t size)
{
    struct wire w = {.mode = WIRE_WRITE, .out = buf_reserve(out, size)};
    out->size += size;
    return w;
}

INLINE void wire_put(struct wire *w, const void *data, size_t size)
{
    if (w->mode == WIRE_WRITE && size)
        memcpy(w->out + w->size, data, size);
    w->size += size;
}

INLINE void wire_u8(struct wire *w, uint8_t *value)
{
    if (w->mode == WIRE_READ)
        *value = cursor_u8(&w->in);
    else
        wire_put(w, value, sizeof *value);
}

INLINE void wire_u16(struct wire *w, uint16_t *value)
{
    if (w->mode == WIRE_READ)
        *value = cursor_u16(&w->in);
    else
        wire_put(w, &(uint16_t){htobe16(*value)}, sizeof *value);
}

INLINE void wire_u32(struct wire *w, uint32_t *value)
{
    if (w->mode == WIRE_READ)
        *value = cursor_u32(&w->in);
    else
        wire_put(w, &(uint32_t){htobe32(*value)}, sizeof *value);
}

INLINE void wire_u64(struct wire *w, uint64_t *value)
{
    if (w->mode == WIRE_READ)
        *value = cursor_u64(&w->in);
    else
        wire_put(w, &(uint64_t){htobe64(*value)}, sizeof *value);
}

INLINE void wire_shortstr(struct wire *w, struct slice *value)
{
    if (w->mode == WIRE_READ) {
        *value = cursor_shortstr(&w->in);
        return;
    }
    ASSERT(value->size <= UINT8_MAX);
    wire_u8(w, &(uint8_t){(uint8_t)value->size});
    wire_put(w, value->data, value->size);
}

/* A long string, or the contents of a table. */
INLINE void wire_longstr(struct wire *w, struct slice *value)
{
    if (w->mode == WIRE_READ) {
        *value = cursor_longstr(&w->in);
        return;
    }
    wire_u32(w, &(uint32_t){(uint32_t)value->size});
    wire_put(w, value->data, value->size);
}

/* The flags that share an octet, lowest bit first. NULL where there is none. */
struct wire_flags {
    bool *bits[5];
};

INLINE void wire_flag(const struct wire *w, uint8_t *octet, unsigned place, bool *flag)
{
    if (flag && w->mode == WIRE_READ)
        *flag = (*octet >> place & 1) != 0;
    else if (flag)
        *octet |= (uint8_t)(*flag << place);
}

/* It has no loop, because one would keep the whole struct that the flags are in from living in registers. */
INLINE void wire_flags(struct wire *w, struct wire_flags flags)
{
    uint8_t octet = 0;
    if (w->mode == WIRE_READ)
        wire_u8(w, &octet);
    wire_flag(w, &octet, 0, flags.bits[0]);
    wire_flag(w, &octet, 1, flags.bits[1]);
    wire_flag(w, &octet, 2, flags.bits[2]);
    wire_flag(w, &octet, 3, flags.bits[3]);
    wire_flag(w, &octet, 4, flags.bits[4]);
    if (w->mode != WIRE_READ)
        wire_u8(w, &octet);
}

#define WIRE_FLAGS(w, ...) wire_flags(w, (struct wire_flags){{__VA_ARGS__}})

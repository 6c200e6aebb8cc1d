/* AMQP 0-9-1 frames, for both ends of a connection.
 *
 *   type u8 | channel u16 | size u32 | payload | 0xCE
 *
 * A message is a method frame (method.h), a header frame and as many body frames as its body needs. */
#pragma once
#include "broker/amqp/wire.h"

#define PROTOCOL_HEADER SLICE("AMQP\0\0\x09\x01")

enum frame_type { FRAME_METHOD = 1, FRAME_HEADER = 2, FRAME_BODY = 3, FRAME_HEARTBEAT = 8 };

enum {
    FRAME_START_BYTES = 7,
    FRAME_OVERHEAD = FRAME_START_BYTES + 1, /* It counts towards frame_max. */
    FRAME_END = 0xCE,
    FRAME_MIN_SIZE = 4096, /* The least frame_max. */
    CONTENT_CLASS = 60,    /* Only the class `basic` has content. */
    CONTENT_HEADER_BYTES = 12,
};

struct frame {
    uint8_t type;
    uint16_t channel;
    uint32_t size; /* Of the payload, as announced. */
    struct slice payload;
};

enum frame_status {
    FRAME_WHOLE,     /* It takes size + FRAME_OVERHEAD bytes of the input. */
    FRAME_NO_START,  /* Too little input to tell anything. */
    FRAME_PARTIAL,   /* The payload is what has arrived of it. */
    FRAME_TOO_LARGE, /* There is no payload. */
    FRAME_BAD_END,
};

INLINE void frame_start_layout(struct wire *w, struct frame *frame)
{
    wire_u8(w, &frame->type);
    wire_u16(w, &frame->channel);
    wire_u32(w, &frame->size);
}

/* Reads the frame that the input starts with. *out points into the input. */
MUST_USE INLINE enum frame_status frame_decode(struct slice input, uint32_t max_payload, struct frame *out)
{
    if (UNLIKELY(input.size < FRAME_START_BYTES))
        return FRAME_NO_START;
    *out = (struct frame){0};
    struct wire w = wire_reader(input);
    frame_start_layout(&w, out);
    if (UNLIKELY(out->size > max_payload))
        return FRAME_TOO_LARGE;
    if (UNLIKELY(cursor_left(&w.in) <= out->size)) {
        out->payload = cursor_rest(&w.in);
        return FRAME_PARTIAL;
    }
    out->payload = cursor_bytes(&w.in, out->size);
    return cursor_u8(&w.in) == FRAME_END ? FRAME_WHOLE : FRAME_BAD_END;
}

/* Appends a frame whose payload the caller must then write through the result. */
INLINE struct wire frame_writer(struct buf *out, enum frame_type type, uint16_t channel, size_t payload_bytes)
{
    struct wire w = wire_writer(out, payload_bytes + FRAME_OVERHEAD);
    frame_start_layout(&w, &(struct frame){.type = (uint8_t)type, .channel = channel, .size = (uint32_t)payload_bytes});
    w.out[FRAME_START_BYTES + payload_bytes] = FRAME_END;
    return w;
}

INLINE void frame_put(struct buf *out, enum frame_type type, uint16_t channel, struct slice payload)
{
    struct wire w = frame_writer(out, type, channel, payload.size);
    wire_put(&w, payload.data, payload.size);
}

struct content_header {
    uint16_t class_id;
    uint64_t body_bytes;
    struct slice properties; /* From the flag word on; see properties.h. */
};

INLINE void content_header_layout(struct wire *w, struct content_header *header)
{
    wire_u16(w, &header->class_id);
    wire_u16(w, &(uint16_t){0}); /* The weight, which is unused. */
    wire_u64(w, &header->body_bytes);
}

/* Does not look inside the properties. */
MUST_USE INLINE bool content_header_decode(struct slice payload, struct content_header *out)
{
    *out = (struct content_header){0};
    struct wire w = wire_reader(payload);
    content_header_layout(&w, out);
    out->properties = cursor_rest(&w.in);
    return cursor_ok(&w.in);
}

/* Appends a header frame and the body's frames. The protocol cannot split a header, so frame_max does not bound it. */
INLINE void frame_put_content(struct buf *out, uint16_t channel, uint32_t frame_max, struct slice properties,
                              struct slice body)
{
    struct wire w = frame_writer(out, FRAME_HEADER, channel, CONTENT_HEADER_BYTES + properties.size);
    content_header_layout(&w, &(struct content_header){.class_id = CONTENT_CLASS, .body_bytes = body.size});
    wire_put(&w, properties.data, properties.size);
    for (struct cursor c = cursor_over(body); cursor_left(&c);)
        frame_put(out, FRAME_BODY, channel, cursor_bytes(&c, min_u64(cursor_left(&c), frame_max - FRAME_OVERHEAD)));
}

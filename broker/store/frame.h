/* A frame is what one sync makes last: a run of whole blocks, in a segment or as a checkpoint file.
 *
 *   | header | body | body | ... | records | zeros |          body: | size u32 | checksum u64 | bytes |
 *
 * A *position* counts bytes from the log's beginning and is never used twice; a body's *place* is its position.
 * Checksums are seeded with the position and the store's secret salt, so neither what a reused file held before nor
 * what a client put in a message can pass for a frame. Calls block, and return as file.h's do. */
#pragma once
#include "broker/store/file.h"
#include "common/blob.h"
#include "common/buf.h"

enum { FRAME_VERSION = 2, FRAME_HEADER_BYTES = 56, BODY_HEADER_BYTES = 12 };

struct frame_header {
    uint16_t version, shard;
    uint64_t position;
    uint64_t body_bytes, record_bytes;
    uint64_t body_sum; /* The bodies' checksums, added up. */
    uint64_t record_checksum;
};

struct frame_body {
    struct blob *bytes;
    uint64_t checksum; /* Set while it is written. */
};

/* A frame to write. */
struct frame {
    uint64_t position;
    struct frame_body *bodies;
    size_t body_count, body_capacity;
    uint64_t body_bytes;
    struct buf records;
};

/* Takes a reference to the body, and returns its place. */
uint64_t frame_add_body(struct frame *frame, struct blob *bytes);
/* Drops the contents. Small arrays are kept for the next frame. */
void frame_clear(struct frame *frame);
void frame_deinit(struct frame *frame);

static inline uint64_t frame_length(uint64_t body_bytes, uint64_t record_bytes)
{
    return disk_round_up(FRAME_HEADER_BYTES + body_bytes + record_bytes);
}

/* Writes and syncs the frame, with zeros after it up to the offset `fill`. */
MUST_USE int frame_write(struct frame *frame, struct file *file, uint64_t offset, uint64_t salt, uint64_t fill);

/* Even when it fails, out->version is the version that the bytes claim, or zero. Any version's header can be read. */
MUST_USE int frame_read_header(struct file *file, uint64_t offset, uint64_t salt, struct frame_header *out);
/* `offset` is the frame's. Replaces the contents of *out. */
MUST_USE int frame_read_records(struct file *file, uint64_t offset, uint64_t salt, const struct frame_header *header,
                                struct buf *out);
MUST_USE int frame_check_bodies(struct file *file, uint64_t offset, uint64_t salt, const struct frame_header *header);

/* Fills `out`, which has the body's size. `offset` is the body's, and `ahead` is as for file_read. */
MUST_USE int frame_read_body(struct file *file, uint64_t offset, uint64_t salt, uint64_t place, struct blob *out,
                             uint64_t ahead);

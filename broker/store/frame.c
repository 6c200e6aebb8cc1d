#include "broker/store/frame.h"

#include "common/cursor.h"

#include <xxhash.h>
/* Where it is installed, this picks the processor's widest vectors. The checksums are the same. */
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

enum {
    MAGIC = 0x57524E53, /* "WRNS" */
    SHARD = 0,
    CHECKED_HEADER_BYTES = FRAME_HEADER_BYTES - sizeof(uint64_t),
    FIRST_BODIES = 16,
    KEPT_BYTES = 256 << 10,
};

static uint64_t checksum(struct slice bytes, uint64_t salt, uint64_t position)
{
    return XXH3_64bits_withSeed(bytes.data, bytes.size, salt + position);
}

uint64_t frame_add_body(struct frame *frame, struct blob *bytes)
{
    if (frame->body_count == frame->body_capacity) {
        frame->body_capacity = max_u64(FIRST_BODIES, 2 * frame->body_capacity);
        frame->bodies = xrealloc(frame->bodies, frame->body_capacity * sizeof *frame->bodies);
    }
    frame->bodies[frame->body_count++].bytes = blob_ref(bytes);
    uint64_t place = frame->position + FRAME_HEADER_BYTES + frame->body_bytes;
    frame->body_bytes += BODY_HEADER_BYTES + (uint64_t)bytes->size;
    return place;
}

static void drop_bodies(struct frame *frame)
{
    for (size_t i = 0; i < frame->body_count; i++)
        blob_unref(frame->bodies[i].bytes);
    frame->body_count = 0;
    frame->body_bytes = 0;
}

void frame_deinit(struct frame *frame)
{
    drop_bodies(frame);
    free(frame->bodies);
    buf_deinit(&frame->records);
    *frame = (struct frame){0};
}

void frame_clear(struct frame *frame)
{
    drop_bodies(frame);
    frame->records.size = 0;
    if (frame->records.capacity + frame->body_capacity * sizeof *frame->bodies > KEPT_BYTES)
        frame_deinit(frame);
}

static uint64_t sum_bodies(struct frame *frame, uint64_t salt)
{
    uint64_t sum = 0;
    uint64_t place = frame->position + FRAME_HEADER_BYTES;
    for (size_t i = 0; i < frame->body_count; i++) {
        struct frame_body *body = &frame->bodies[i];
        body->checksum = checksum(blob_slice(body->bytes), salt, place);
        sum += body->checksum;
        place += BODY_HEADER_BYTES + (uint64_t)body->bytes->size;
    }
    return sum;
}

int frame_write(struct frame *frame, struct file *file, uint64_t offset, uint64_t salt, uint64_t fill)
{
    uint8_t room[FRAME_HEADER_BYTES];
    struct buf header = {room, 0, sizeof room}; /* Large enough, so it never grows. */
    buf_u32(&header, MAGIC);
    buf_u16(&header, FRAME_VERSION);
    buf_u16(&header, SHARD);
    buf_u64(&header, frame->position);
    buf_u64(&header, frame->body_bytes);
    buf_u64(&header, frame->records.size);
    buf_u64(&header, sum_bodies(frame, salt));
    buf_u64(&header, checksum(buf_slice(&frame->records), salt, frame->position));
    buf_u64(&header, checksum(buf_slice(&header), salt, 0));

    file_begin_write(file, offset);
    file_put(file, buf_slice(&header));
    for (size_t i = 0; i < frame->body_count; i++) {
        header.size = 0;
        buf_u32(&header, frame->bodies[i].bytes->size);
        buf_u64(&header, frame->bodies[i].checksum);
        file_put(file, buf_slice(&header));
        file_put(file, blob_slice(frame->bodies[i].bytes));
    }
    file_put(file, buf_slice(&frame->records));
    return file_end_write(file, fill);
}

int frame_read_header(struct file *file, uint64_t offset, uint64_t salt, struct frame_header *out)
{
    *out = (struct frame_header){0};
    uint8_t bytes[FRAME_HEADER_BYTES];
    int status = file_read(file, offset, bytes, sizeof bytes, UINT64_MAX);
    if (status)
        return status;
    struct cursor c = cursor_over(slice_of(bytes, sizeof bytes));
    if (cursor_u32(&c) != MAGIC)
        return FILE_CORRUPT;
    out->version = cursor_u16(&c);
    out->shard = cursor_u16(&c);
    out->position = cursor_u64(&c);
    out->body_bytes = cursor_u64(&c);
    out->record_bytes = cursor_u64(&c);
    out->body_sum = cursor_u64(&c);
    out->record_checksum = cursor_u64(&c);
    return cursor_u64(&c) == checksum(slice_of(bytes, CHECKED_HEADER_BYTES), salt, 0) ? 0 : FILE_CORRUPT;
}

/* The size is checked against the file's before anything is allocated. */
static int read_into(struct file *file, uint64_t offset, uint64_t size, struct buf *out)
{
    if (size > file->bytes)
        return FILE_CORRUPT;
    out->size = 0;
    uint8_t *room = buf_reserve(out, size);
    out->size = size;
    return file_read(file, offset, room, size, UINT64_MAX);
}

int frame_read_records(struct file *file, uint64_t offset, uint64_t salt, const struct frame_header *header,
                       struct buf *out)
{
    if (!header->version || header->version > FRAME_VERSION || header->shard != SHARD ||
        header->body_bytes > file->bytes)
        return FILE_CORRUPT;
    int status = read_into(file, offset + FRAME_HEADER_BYTES + header->body_bytes, header->record_bytes, out);
    if (!status && checksum(buf_slice(out), salt, header->position) != header->record_checksum)
        return FILE_CORRUPT;
    return status;
}

static int read_body_header(struct file *file, uint64_t offset, uint64_t ahead, uint32_t *size, uint64_t *sum)
{
    uint8_t bytes[BODY_HEADER_BYTES] = {0};
    int status = file_read(file, offset, bytes, sizeof bytes, ahead);
    struct cursor c = cursor_over(slice_of(bytes, sizeof bytes));
    *size = cursor_u32(&c);
    *sum = cursor_u64(&c);
    return status;
}

int frame_check_bodies(struct file *file, uint64_t offset, uint64_t salt, const struct frame_header *header)
{
    struct buf body = {0};
    uint64_t total = 0;
    int status = 0;
    for (uint64_t at = FRAME_HEADER_BYTES; !status && at < FRAME_HEADER_BYTES + header->body_bytes;) {
        uint32_t size;
        uint64_t sum;
        status = read_body_header(file, offset + at, UINT64_MAX, &size, &sum);
        if (!status)
            status = read_into(file, offset + at + BODY_HEADER_BYTES, size, &body);
        if (!status && checksum(buf_slice(&body), salt, header->position + at) != sum)
            status = FILE_CORRUPT;
        total += sum;
        at += BODY_HEADER_BYTES + (uint64_t)size;
    }
    buf_deinit(&body);
    return !status && total != header->body_sum ? FILE_CORRUPT : status;
}

int frame_read_body(struct file *file, uint64_t offset, uint64_t salt, uint64_t place, struct blob *out, uint64_t ahead)
{
    uint32_t size;
    uint64_t sum;
    int status = read_body_header(file, offset, ahead, &size, &sum);
    if (!status)
        status = file_read(file, offset + BODY_HEADER_BYTES, out->data, out->size, ahead);
    if (!status && (size != out->size || checksum(blob_slice(out), salt, place) != sum))
        return FILE_CORRUPT;
    return status;
}

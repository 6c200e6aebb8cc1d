/* One open file with an aligned buffer, through which any run of bytes can be read or written. For one thread at a
 * time. Calls block, and return zero, an errno value, or FILE_CORRUPT. */
#pragma once
#include "broker/store/disk.h"
#include "common/slice.h"

#include <errno.h>

enum {
    FILE_CORRUPT = EBADMSG, /* The bytes are missing, or are not what was written. */
    FILE_BUFFER_BYTES = 1 << 20,
    FILE_READERS = 2,
};

/* The buffers of the busy files. Together they can be one huge page, which halves the cost of direct I/O. */
struct file_buffers {
    uint8_t writing[FILE_BUFFER_BYTES], reading[FILE_READERS][FILE_BUFFER_BYTES / FILE_READERS];
};

/* Release with free(). */
struct file_buffers *file_buffers_new(void);

struct file {
    struct disk *disk;
    int handle;
    uint64_t bytes; /* The file's length. */
    uint8_t *buffer;
    uint64_t buffer_offset; /* The buffer holds `buffered` bytes that belong at this offset. */
    size_t buffered, capacity;
    int write_status;
    struct file_buffers *shared; /* NULL if the buffer is its own. */
    unsigned bulk_transfers;
};

void file_init(struct file *file, struct disk *disk);
/* Each borrows one of the buffers. */
void file_init_writer(struct file *file, struct disk *disk, struct file_buffers *buffers);
void file_init_reader(struct file *file, struct disk *disk, struct file_buffers *buffers, unsigned which);
void file_deinit(struct file *file);

/* Closes what was open. The buffer stays. */
MUST_USE int file_open(struct file *file, const char *name, enum disk_mode mode);
void file_close(struct file *file);

/* If it must go to the disk, it also buffers what follows, up to the offset `ahead`. */
MUST_USE int file_read(struct file *file, uint64_t offset, void *out, size_t size, uint64_t ahead);

/* A write starts at a block's edge. Its first failure is reported at the end. */
void file_begin_write(struct file *file, uint64_t offset);
void file_put(struct file *file, struct slice bytes);
/* Adds zeros up to a block's edge and at least to the offset `fill`, then syncs. */
MUST_USE int file_end_write(struct file *file, uint64_t fill);

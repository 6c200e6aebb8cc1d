/* The store's only way to the file system: one flat directory. Tests put a fake in its place.
 *
 * Every call blocks, is safe on any thread, and returns zero or an errno value. Offsets, sizes and buffers of reads
 * and writes are aligned to DISK_BLOCK. A write lasts once its file is synced; a name, once the directory is. */
#pragma once
#include "common/error.h"

enum { DISK_BLOCK = 4096, DISK_NO_FILE = -1 };

enum disk_mode {
    DISK_EXISTING,
    DISK_CREATE, /* If it is missing. */
    DISK_CACHED, /* For small reads of a file that is no longer written, whose neighbours will be read soon. */
};

struct disk {
    int (*list)(struct disk *disk, void (*each)(void *owner, const char *name, uint64_t bytes), void *owner);
    int (*open)(struct disk *disk, const char *name, enum disk_mode mode, int *file, uint64_t *bytes);
    void (*close)(struct disk *disk, int file);
    /* *got is less than `size` only at the end of the file. */
    int (*read)(struct disk *disk, int file, uint64_t offset, void *out, size_t size, size_t *got);
    int (*write)(struct disk *disk, int file, uint64_t offset, const void *data, size_t size);
    /* Even if it fails, later reads see only what did last. */
    int (*sync)(struct disk *disk, int file);
    int (*rename)(struct disk *disk, const char *from, const char *to);
    int (*remove)(struct disk *disk, const char *name);
    int (*sync_directory)(struct disk *disk);
};

/* A real directory, which is created if its parent exists. NULL on failure. */
struct disk *disk_new(const char *directory, struct error *error);
/* Accepts NULL. */
void disk_free(struct disk *disk);

static inline uint64_t disk_round_up(uint64_t bytes)
{
    return (bytes + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK;
}

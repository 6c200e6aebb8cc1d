#include "broker/store/file.h"

#include <linux/mman.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { READ_ATTEMPTS = 3, BULK_BYTES = 128 << 10, BULKS_PER_ADVICE = 64 };

void file_init(struct file *file, struct disk *disk)
{
    *file = (struct file){.disk = disk, .handle = DISK_NO_FILE, .capacity = FILE_BUFFER_BYTES};
}

struct file_buffers *file_buffers_new(void)
{
    struct file_buffers *buffers = aligned_alloc(sizeof *buffers, sizeof *buffers);
    if (!buffers)
        system_failed("aligned_alloc", ENOMEM);
    return buffers;
}

void file_init_writer(struct file *file, struct disk *disk, struct file_buffers *buffers)
{
    file_init(file, disk);
    file->shared = buffers;
    file->buffer = buffers->writing;
}

void file_init_reader(struct file *file, struct disk *disk, struct file_buffers *buffers, unsigned which)
{
    file_init(file, disk);
    file->shared = buffers;
    file->buffer = buffers->reading[which];
    file->capacity = sizeof buffers->reading[which];
}

/* The huge page is asked for only once it is worth its memory, and again in case the kernel had none. */
static void note_transfer(struct file *file, size_t bytes)
{
    if (!file->shared || bytes < BULK_BYTES || ++file->bulk_transfers % BULKS_PER_ADVICE)
        return;
#ifdef MADV_COLLAPSE
    (void)madvise(file->shared, sizeof *file->shared, MADV_COLLAPSE);
#endif
}

void file_deinit(struct file *file)
{
    file_close(file);
    if (!file->shared && file->buffer)
        munmap(file->buffer, file->capacity);
    file->buffer = NULL;
}

int file_open(struct file *file, const char *name, enum disk_mode mode)
{
    file_close(file);
    if (!file->buffer) {
        /* A heap that hands out and takes back many aligned blocks of this size keeps growing. */
        void *buffer = mmap(NULL, file->capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (buffer == MAP_FAILED)
            return errno;
        file->buffer = buffer;
    }
    return file->disk->open(file->disk, name, mode, &file->handle, &file->bytes);
}

void file_close(struct file *file)
{
    if (file->handle != DISK_NO_FILE)
        file->disk->close(file->disk, file->handle);
    file->handle = DISK_NO_FILE;
    file->buffered = 0;
}

static int fill_buffer(struct file *file, uint64_t offset, uint64_t end)
{
    file->buffer_offset = offset - offset % DISK_BLOCK;
    size_t size = min_u64(disk_round_up(end - file->buffer_offset), file->capacity);
    note_transfer(file, size);
    int status = file->disk->read(file->disk, file->handle, file->buffer_offset, file->buffer, size, &file->buffered);
    if (status)
        file->buffered = 0;
    else if (file->buffer_offset + file->buffered <= offset)
        status = FILE_CORRUPT;
    return status;
}

int file_read(struct file *file, uint64_t offset, void *out, size_t size, uint64_t ahead)
{
    if (offset > file->bytes || size > file->bytes - offset)
        return FILE_CORRUPT;
    uint8_t *to = out;
    while (size) {
        if (offset < file->buffer_offset || offset >= file->buffer_offset + file->buffered) {
            int status = fill_buffer(file, offset, max_u64(offset + size, min_u64(ahead, file->bytes)));
            /* Asking for less keeps a bad sector from costing its neighbours. */
            for (int attempt = 1; status == EIO && attempt < READ_ATTEMPTS; attempt++)
                status = fill_buffer(file, offset, offset + size);
            if (status)
                return status == EIO ? FILE_CORRUPT : status;
        }
        size_t skip = offset - file->buffer_offset;
        size_t part = min_u64(size, file->buffered - skip);
        memcpy(to, file->buffer + skip, part);
        to += part;
        offset += part;
        size -= part;
    }
    return 0;
}

void file_begin_write(struct file *file, uint64_t offset)
{
    ASSERT(offset % DISK_BLOCK == 0);
    file->buffer_offset = offset;
    file->buffered = 0;
    file->write_status = 0;
}

static void write_buffer(struct file *file)
{
    note_transfer(file, file->buffered);
    if (!file->write_status && file->buffered)
        file->write_status =
            file->disk->write(file->disk, file->handle, file->buffer_offset, file->buffer, file->buffered);
    file->buffer_offset += file->buffered;
    file->buffered = 0;
}

/* Returns where the next *size bytes go, having cut *size to what fits. */
static uint8_t *take_room(struct file *file, size_t *size)
{
    if (file->buffered == file->capacity)
        write_buffer(file);
    uint8_t *room = file->buffer + file->buffered;
    *size = min_u64(*size, file->capacity - file->buffered);
    file->buffered += *size;
    return room;
}

void file_put(struct file *file, struct slice bytes)
{
    for (size_t done = 0, part; done < bytes.size; done += part) {
        part = bytes.size - done;
        uint8_t *room = take_room(file, &part);
        memcpy(room, bytes.data + done, part);
    }
}

int file_end_write(struct file *file, uint64_t fill)
{
    uint64_t at = file->buffer_offset + file->buffered;
    uint64_t end = disk_round_up(max_u64(at, fill));
    for (size_t part; at < end; at += part) {
        part = end - at;
        uint8_t *room = take_room(file, &part);
        memset(room, 0, part);
    }
    write_buffer(file);
    if (file->write_status)
        return file->write_status;
    file->bytes = max_u64(file->bytes, end);
    return file->disk->sync(file->disk, file->handle);
}

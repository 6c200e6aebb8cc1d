#include "broker/store/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* A small cached read brings in this much, which takes hardly longer. The rest belongs to other queues. */
enum { NEIGHBOURHOOD_BYTES = 64 << 10 };

struct real_disk {
    struct disk disk;
    int directory;
};

static int directory_of(struct disk *disk)
{
    return CONTAINER_OF(disk, struct real_disk, disk)->directory;
}

static int status_of(int result)
{
    return result < 0 ? errno : 0;
}

static int real_list(struct disk *disk, void (*each)(void *owner, const char *name, uint64_t bytes), void *owner)
{
    struct dirent **names;
    int count = scandirat(directory_of(disk), ".", &names, NULL, NULL);
    if (count < 0)
        return errno;
    int status = 0;
    for (int i = 0; i < count; i++) {
        struct stat facts;
        if (fstatat(directory_of(disk), names[i]->d_name, &facts, 0) < 0)
            status = errno;
        else if (S_ISREG(facts.st_mode))
            each(owner, names[i]->d_name, (uint64_t)facts.st_size);
        free(names[i]);
    }
    free((void *)names);
    return status;
}

static int real_open(struct disk *disk, const char *name, enum disk_mode mode, int *file, uint64_t *bytes)
{
    int opened =
        openat(directory_of(disk), name, O_RDWR | O_CLOEXEC | (mode == DISK_CREATE ? O_CREAT : 0), S_IRUSR | S_IWUSR);
    if (opened < 0)
        return errno;
    struct stat facts;
    if (fstat(opened, &facts) < 0) {
        int status = errno;
        close(opened);
        return status;
    }
    /* Only a hint: it saves a copy and keeps backlogs out of the page cache. Syncs make writes last either way. */
    if (mode != DISK_CACHED)
        (void)fcntl(opened, F_SETFL, O_DIRECT);
    *file = opened;
    *bytes = (uint64_t)facts.st_size;
    return 0;
}

static void real_close(UNUSED struct disk *disk, int file)
{
    close(file);
}

static int real_read(UNUSED struct disk *disk, int file, uint64_t offset, void *out, size_t size, size_t *got)
{
    *got = size;
    if (size < NEIGHBOURHOOD_BYTES &&
        preadv2(file, &(struct iovec){out, size}, 1, (off_t)offset, RWF_NOWAIT) == (ssize_t)size)
        return 0; /* A neighbour's read brought it in. */
    if (size < NEIGHBOURHOOD_BYTES && !(fcntl(file, F_GETFL) & O_DIRECT))
        (void)posix_fadvise(file, (off_t)(offset - offset % NEIGHBOURHOOD_BYTES), NEIGHBOURHOOD_BYTES,
                            POSIX_FADV_WILLNEED);
    for (*got = 0; *got < size && *got % DISK_BLOCK == 0;) {
        ssize_t count = pread(file, (char *)out + *got, size - *got, (off_t)(offset + *got));
        if (count <= 0)
            return count < 0 ? errno : 0;
        *got += (size_t)count;
    }
    return 0;
}

static int real_write(UNUSED struct disk *disk, int file, uint64_t offset, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(file, (const char *)data + done, size - done, (off_t)(offset + done));
        if (count <= 0)
            return count < 0 ? errno : ENOSPC;
        done += (size_t)count;
    }
    return 0;
}

static int real_sync(UNUSED struct disk *disk, int file)
{
    int status = status_of(fdatasync(file));
    /* Linux keeps the pages of a failed sync as if they were written, and recovery must not believe them. */
    (void)posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    return status;
}

static int real_rename(struct disk *disk, const char *from, const char *to)
{
    return status_of(renameat(directory_of(disk), from, directory_of(disk), to));
}

static int real_remove(struct disk *disk, const char *name)
{
    return status_of(unlinkat(directory_of(disk), name, 0));
}

static int real_sync_directory(struct disk *disk)
{
    return status_of(fsync(directory_of(disk)));
}

static int sync_parent(int directory)
{
    int parent = openat(directory, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return errno;
    int status = status_of(fsync(parent));
    close(parent);
    return status;
}

struct disk *disk_new(const char *directory, struct error *error)
{
    int status = status_of(mkdir(directory, S_IRWXU));
    bool created = status == 0;
    int opened = -1;
    if (created || status == EEXIST) {
        opened = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        status = status_of(opened);
    }
    if (!status && created)
        status = sync_parent(opened);
    if (status) {
        if (opened >= 0)
            close(opened);
        error_set(error, 0, "cannot open the message store in %s: %s", directory, strerror(status));
        return NULL;
    }
    struct real_disk *real = xmalloc(sizeof *real);
    real->directory = opened;
    real->disk = (struct disk){real_list, real_open,   real_close,  real_read,          real_write,
                               real_sync, real_rename, real_remove, real_sync_directory};
    return &real->disk;
}

void disk_free(struct disk *disk)
{
    if (!disk)
        return;
    close(directory_of(disk));
    free(CONTAINER_OF(disk, struct real_disk, disk));
}

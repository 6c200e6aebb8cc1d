#include "tests/support/fake_disk.h"

#include "common/buf.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { SECTOR = 512, NAME_BYTES = 64 };

struct inode {
    struct buf cached, medium;
    struct buf dirty; /* One byte for each cached sector. */
    unsigned holders; /* Names, in any version of the directory, and open handles. */
};

struct name {
    char text[NAME_BYTES];
    size_t inode;
};

struct directory {
    struct name *names;
    size_t count;
};

struct fake_disk {
    struct disk disk;
    pthread_mutex_t lock;
    unsigned short random[3];
    struct inode *inodes; /* A handle is an index here. */
    size_t inode_count;
    struct directory *versions; /* The first is synced, and the last is what a process sees. */
    size_t version_count;
    uint64_t die_at, fail_at, fail_count, capacity;
    int fail_status;
    struct fake_disk_counts counts;
};

static size_t random_below(struct fake_disk *fake, size_t bound)
{
    return (size_t)nrand48(fake->random) % bound;
}

static void extend(struct buf *b, size_t size)
{
    if (size <= b->size)
        return;
    memset(buf_reserve(b, size - b->size), 0, size - b->size);
    b->size = size;
}

static void release(struct fake_disk *fake, size_t number)
{
    struct inode *inode = &fake->inodes[number];
    if (--inode->holders)
        return;
    buf_deinit(&inode->cached);
    buf_deinit(&inode->medium);
    buf_deinit(&inode->dirty);
}

static struct directory *visible(struct fake_disk *fake)
{
    return &fake->versions[fake->version_count - 1];
}

static struct inode *look_up(struct fake_disk *fake, const char *text)
{
    const struct directory *directory = visible(fake);
    for (size_t i = 0; i < directory->count; i++)
        if (strcmp(directory->names[i].text, text) == 0)
            return &fake->inodes[directory->names[i].inode];
    return NULL;
}

/* Adds a version of the directory without one name and with another. Either may be "". */
static void change_names(struct fake_disk *fake, const char *without, const char *with, const struct inode *inode)
{
    const struct directory *old = visible(fake);
    struct directory next = {xcalloc(old->count + 1, sizeof *next.names), 0};
    for (size_t i = 0; i < old->count; i++)
        if (strcmp(old->names[i].text, without) != 0 && strcmp(old->names[i].text, with) != 0)
            next.names[next.count++] = old->names[i];
    if (*with) {
        (void)snprintf(next.names[next.count].text, NAME_BYTES, "%s", with);
        next.names[next.count++].inode = (size_t)(inode - fake->inodes);
    }
    for (size_t i = 0; i < next.count; i++)
        fake->inodes[next.names[i].inode].holders++;
    fake->versions = xrealloc(fake->versions, (fake->version_count + 1) * sizeof next);
    fake->versions[fake->version_count++] = next;
}

/* A number past the last keeps none. */
static void keep_version(struct fake_disk *fake, size_t kept)
{
    for (size_t v = 0; v < fake->version_count; v++) {
        if (v == kept) {
            fake->versions[0] = fake->versions[v];
            continue;
        }
        for (size_t i = 0; i < fake->versions[v].count; i++)
            release(fake, fake->versions[v].names[i].inode);
        free(fake->versions[v].names);
    }
    fake->version_count = 1;
}

static uint64_t total_bytes(struct fake_disk *fake)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < visible(fake)->count; i++)
        bytes += fake->inodes[visible(fake)->names[i].inode].cached.size;
    return bytes;
}

static bool is_dead(const struct fake_disk *fake)
{
    return fake->counts.calls >= fake->die_at;
}

/* Locks, and decides the call's fate. */
static struct fake_disk *enter(struct disk *disk, int *status)
{
    struct fake_disk *fake = CONTAINER_OF(disk, struct fake_disk, disk);
    pthread_mutex_lock(&fake->lock);
    uint64_t call = ++fake->counts.calls;
    bool fails = call >= fake->fail_at && call - fake->fail_at < fake->fail_count;
    *status = fails ? fake->fail_status : 0;
    if (is_dead(fake))
        *status = ESHUTDOWN;
    return fake;
}

static int leave(struct fake_disk *fake, int status)
{
    fake->counts.failures += status && status != ENOENT;
    pthread_mutex_unlock(&fake->lock);
    return status;
}

static int fake_list(struct disk *disk, void (*each)(void *owner, const char *name, uint64_t bytes), void *owner)
{
    int status;
    struct fake_disk *fake = enter(disk, &status);
    for (size_t i = 0; !status && i < visible(fake)->count; i++)
        each(owner, visible(fake)->names[i].text, fake->inodes[visible(fake)->names[i].inode].cached.size);
    return leave(fake, status);
}

static int fake_open(struct disk *disk, const char *name, enum disk_mode mode, int *file, uint64_t *bytes)
{
    int status;
    struct fake_disk *fake = enter(disk, &status);
    struct inode *inode = look_up(fake, name);
    if (status || (!inode && mode != DISK_CREATE))
        return leave(fake, status ? status : ENOENT);
    if (!inode) {
        fake->inodes = xrealloc(fake->inodes, (fake->inode_count + 1) * sizeof *inode);
        inode = &fake->inodes[fake->inode_count++];
        *inode = (struct inode){0};
        change_names(fake, "", name, inode);
    }
    inode->holders++;
    *file = (int)(inode - fake->inodes);
    *bytes = inode->cached.size;
    return leave(fake, 0);
}

static void fake_close(struct disk *disk, int file)
{
    struct fake_disk *fake = CONTAINER_OF(disk, struct fake_disk, disk);
    pthread_mutex_lock(&fake->lock);
    release(fake, (size_t)file);
    leave(fake, 0);
}

static void check_alignment(uint64_t offset, const void *memory, size_t size)
{
    ASSERT((offset | (uintptr_t)memory | size) % DISK_BLOCK == 0);
}

static int fake_read(struct disk *disk, int file, uint64_t offset, void *out, size_t size, size_t *got)
{
    check_alignment(offset, out, size);
    int status;
    struct fake_disk *fake = enter(disk, &status);
    const struct buf *cached = &fake->inodes[file].cached;
    *got = status || offset >= cached->size ? 0 : min_u64(size, cached->size - offset);
    if (*got)
        memcpy(out, cached->data + offset, *got);
    fake->counts.reads++;
    return leave(fake, status);
}

static int fake_write(struct disk *disk, int file, uint64_t offset, const void *data, size_t size)
{
    check_alignment(offset, data, size);
    int status;
    struct fake_disk *fake = enter(disk, &status);
    struct inode *inode = &fake->inodes[file];
    if (status) {
        size = is_dead(fake) ? 0 : random_below(fake, size / SECTOR + 1) * SECTOR;
    } else if (offset + size > inode->cached.size &&
               total_bytes(fake) + (offset + size - inode->cached.size) > fake->capacity) {
        size = inode->cached.size - min_u64(offset, inode->cached.size);
        status = ENOSPC;
    }
    if (size) {
        extend(&inode->cached, offset + size);
        extend(&inode->dirty, inode->cached.size / SECTOR);
        memcpy(inode->cached.data + offset, data, size);
        memset(inode->dirty.data + offset / SECTOR, 1, size / SECTOR);
    }
    fake->counts.written_bytes += size;
    return leave(fake, status);
}

/* Each dirty sector reaches the medium with a chance of `percent`, and is clean afterwards. */
static void write_back(struct fake_disk *fake, struct inode *inode, size_t percent, bool garbles)
{
    for (size_t sector = 0; sector < inode->dirty.size; sector++) {
        if (!inode->dirty.data[sector])
            continue;
        inode->dirty.data[sector] = 0;
        if (percent < 100 && random_below(fake, 100) >= percent)
            continue;
        extend(&inode->medium, (sector + 1) * SECTOR);
        memcpy(inode->medium.data + sector * SECTOR, inode->cached.data + sector * SECTOR, SECTOR);
        if (garbles && !random_below(fake, 16))
            inode->medium.data[sector * SECTOR + random_below(fake, SECTOR)] ^= 1;
    }
}

static void drop_cache(struct inode *inode)
{
    inode->cached.size = 0;
    buf_put(&inode->cached, buf_slice(&inode->medium));
}

static int fake_sync(struct disk *disk, int file)
{
    int status;
    struct fake_disk *fake = enter(disk, &status);
    struct inode *inode = &fake->inodes[file];
    if (!is_dead(fake))
        write_back(fake, inode, status ? 50 : 100, false);
    if (!is_dead(fake) && status)
        drop_cache(inode);
    fake->counts.syncs++;
    return leave(fake, status);
}

static int fake_rename(struct disk *disk, const char *from, const char *to)
{
    int status;
    struct fake_disk *fake = enter(disk, &status);
    const struct inode *inode = look_up(fake, from);
    if (!status && inode)
        change_names(fake, from, to, inode);
    return leave(fake, status || inode ? status : ENOENT);
}

static int fake_remove(struct disk *disk, const char *name)
{
    return fake_rename(disk, name, "");
}

static int fake_sync_directory(struct disk *disk)
{
    int status;
    struct fake_disk *fake = enter(disk, &status);
    if (!status)
        keep_version(fake, fake->version_count - 1);
    return leave(fake, status);
}

struct fake_disk *fake_disk_new(uint64_t seed)
{
    struct fake_disk *fake = xcalloc(1, sizeof *fake);
    fake->disk = (struct disk){fake_list, fake_open,   fake_close,  fake_read,          fake_write,
                               fake_sync, fake_rename, fake_remove, fake_sync_directory};
    pthread_mutex_init(&fake->lock, NULL);
    memcpy(fake->random, &seed, sizeof fake->random);
    fake->versions = xcalloc(1, sizeof *fake->versions);
    fake->version_count = 1;
    fake->die_at = fake->capacity = UINT64_MAX;
    return fake;
}

void fake_disk_free(struct fake_disk *fake)
{
    keep_version(fake, fake->version_count);
    for (size_t i = 0; i < fake->inode_count; i++)
        ASSERT(!fake->inodes[i].holders);
    pthread_mutex_destroy(&fake->lock);
    free(fake->versions);
    free(fake->inodes);
    free(fake);
}

struct disk *fake_disk_interface(struct fake_disk *fake)
{
    return &fake->disk;
}

void fake_disk_die_at(struct fake_disk *fake, uint64_t nth)
{
    pthread_mutex_lock(&fake->lock);
    fake->die_at = min_u64(fake->die_at, fake->counts.calls + nth);
    leave(fake, 0);
}

bool fake_disk_dead(struct fake_disk *fake)
{
    pthread_mutex_lock(&fake->lock);
    bool dead = is_dead(fake);
    leave(fake, 0);
    return dead;
}

static void lose_power(struct fake_disk *fake)
{
    static const size_t kept_percent[] = {0, 50, 95, 100};
    keep_version(fake, random_below(fake, fake->version_count));
    for (size_t i = 0; i < fake->inode_count; i++) {
        struct inode *inode = &fake->inodes[i];
        write_back(fake, inode, kept_percent[random_below(fake, COUNT_OF(kept_percent))], random_below(fake, 2));
        drop_cache(inode);
    }
}

void fake_disk_restart(struct fake_disk *fake, bool power_lost)
{
    pthread_mutex_lock(&fake->lock);
    fake->die_at = UINT64_MAX;
    fake->fail_count = 0;
    if (power_lost)
        lose_power(fake);
    leave(fake, 0);
}

void fake_disk_fail(struct fake_disk *fake, uint64_t nth, uint64_t count, int status)
{
    pthread_mutex_lock(&fake->lock);
    fake->fail_at = fake->counts.calls + nth;
    fake->fail_count = count;
    fake->fail_status = status;
    leave(fake, 0);
}

void fake_disk_set_capacity(struct fake_disk *fake, uint64_t bytes)
{
    pthread_mutex_lock(&fake->lock);
    fake->capacity = bytes;
    leave(fake, 0);
}

struct fake_disk_counts fake_disk_counts(struct fake_disk *fake)
{
    pthread_mutex_lock(&fake->lock);
    struct fake_disk_counts counts = fake->counts;
    counts.files = visible(fake)->count;
    counts.bytes = total_bytes(fake);
    leave(fake, 0);
    return counts;
}

bool fake_disk_flip(struct fake_disk *fake, const char *name, uint64_t offset, uint8_t mask)
{
    pthread_mutex_lock(&fake->lock);
    struct inode *inode = look_up(fake, name);
    bool there = inode && offset < inode->cached.size;
    if (there)
        inode->cached.data[offset] ^= mask;
    if (there && offset < inode->medium.size)
        inode->medium.data[offset] ^= mask;
    leave(fake, 0);
    return there;
}

bool fake_disk_find(struct fake_disk *fake, const char *name, struct slice bytes, uint64_t *offset)
{
    pthread_mutex_lock(&fake->lock);
    const struct inode *inode = look_up(fake, name);
    const uint8_t *found =
        inode && inode->cached.size ? memmem(inode->cached.data, inode->cached.size, bytes.data, bytes.size) : NULL;
    if (found)
        *offset = (uint64_t)(found - inode->cached.data);
    leave(fake, 0);
    return found != NULL;
}

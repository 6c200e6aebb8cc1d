#include "cluster/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#define MAGIC "WARRENID"
#define FILE_NAME "identity"
#define DRAFT_NAME "identity.new"
enum { FORMAT = 1, MAX_FILE_BYTES = 16384, FLAG_RAM = 1, FLAG_WIPING = 2 };

void contacts_encode(const struct contacts *contacts, struct buf *out)
{
    buf_u8(out, (uint8_t)contacts->count);
    for (size_t i = 0; i < contacts->count; i++) {
        buf_u64(out, contacts->items[i].node);
        address_encode(&contacts->items[i].address, out);
    }
}

void contacts_decode(struct cursor *c, struct contacts *out)
{
    size_t count = cursor_u8(c);
    if (count > COUNT_OF(out->items))
        cursor_fail(c);
    for (out->count = 0; out->count < count && cursor_ok(c); out->count++) {
        out->items[out->count].node = cursor_u64(c);
        address_decode(c, &out->items[out->count].address);
    }
}

bool contacts_equal(const struct contacts *a, const struct contacts *b)
{
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = a->items[i].node == b->items[i].node && address_equal(&a->items[i].address, &b->items[i].address);
    return equal;
}

static void encode(const struct identity *identity, struct buf *out)
{
    buf_put(out, SLICE(MAGIC));
    buf_u16(out, FORMAT);
    buf_u64(out, identity->node);
    buf_u64(out, identity->incarnation);
    buf_u64(out, identity->cluster);
    buf_u8(out, (uint8_t)identity->standing);
    buf_u8(out, (uint8_t)((identity->ram ? FLAG_RAM : 0) | (identity->wiping ? FLAG_WIPING : 0)));
    contacts_encode(&identity->peers, out);
    buf_u64(out, XXH3_64bits(out->data, out->size));
}

static bool decode(struct slice bytes, const char *path, struct identity *out, struct error *error)
{
    struct cursor c = cursor_over(bytes);
    bool ours = slice_equal(cursor_bytes(&c, sizeof MAGIC - 1), SLICE(MAGIC));
    uint16_t format = cursor_u16(&c);
    if (ours && format > FORMAT)
        return error_set(error, 0, "%s has format %u, and this release reads only %d: run a newer one", path, format,
                         FORMAT);
    out->node = cursor_u64(&c);
    out->incarnation = cursor_u64(&c);
    out->cluster = cursor_u64(&c);
    uint8_t standing = cursor_u8(&c), flags = cursor_u8(&c);
    contacts_decode(&c, &out->peers);
    uint64_t checksum = XXH3_64bits(bytes.data, bytes.size - cursor_left(&c));
    if (!ours || cursor_u64(&c) != checksum || !cursor_done(&c) || !out->node || standing > STANDING_OUTDATED)
        return error_set(error, 0, "%s is damaged: restore it, or start with an empty data directory", path);
    out->standing = (enum standing)standing;
    out->ram = flags & FLAG_RAM;
    out->wiping = flags & FLAG_WIPING;
    return true;
}

bool identity_load(const char *directory, struct identity *out, struct error *error)
{
    *out = (struct identity){0};
    struct buf path = {0};
    buf_printf(&path, "%s/" FILE_NAME, directory);
    uint8_t bytes[MAX_FILE_BYTES];
    int fd = open((char *)path.data, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, bytes, sizeof bytes);
    bool loaded = size >= 0 ? decode(slice_of(bytes, (size_t)size), (char *)path.data, out, error)
                            : errno == ENOENT || error_set(error, 0, "cannot read %s: %s", path.data, strerror(errno));
    if (fd >= 0)
        close(fd);
    buf_deinit(&path);
    return loaded;
}

static bool write_all(int fd, struct slice bytes)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = write(fd, bytes.data + done, bytes.size - done);
        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

bool identity_save(const char *directory, const struct identity *identity, struct error *error)
{
    struct buf bytes = {0};
    encode(identity, &bytes);
    int folder = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int fd = folder < 0 ? -1 : openat(folder, DRAFT_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
    bool saved = fd >= 0 && write_all(fd, buf_slice(&bytes)) && fdatasync(fd) == 0 &&
                 renameat(folder, DRAFT_NAME, folder, FILE_NAME) == 0 && fsync(folder) == 0;
    if (!saved)
        error_set(error, 0, "cannot write %s/" FILE_NAME ": %s", directory, strerror(errno));
    if (fd >= 0)
        close(fd);
    if (folder >= 0)
        close(folder);
    buf_deinit(&bytes);
    return saved;
}

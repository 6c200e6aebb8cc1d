#include "cluster/cookie.h"

#include "common/buf.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The salt and the count are part of the link protocol: every node must derive the same key. */
#define SALT "warren cluster link 1"
enum { ITERATIONS = 100000, RANDOM_BYTES = 24, RANDOM_TEXT_BYTES = RANDOM_BYTES / 3 * 4 };

void cookie_derive(struct slice cookie, struct cookie_key *key)
{
    int derived = PKCS5_PBKDF2_HMAC((const char *)cookie.data, (int)cookie.size, (const uint8_t *)SALT, sizeof SALT - 1,
                                    ITERATIONS, EVP_sha256(), sizeof key->bytes, key->bytes);
    ASSERT(derived == 1);
}

/* The file appears whole or not at all, and the first of several racing processes wins. */
static bool create(const char *path, struct error *error)
{
    uint8_t random[RANDOM_BYTES], text[RANDOM_TEXT_BYTES + 1];
    if (RAND_bytes(random, sizeof random) != 1)
        return error_set(error, 0, "cannot create the cookie file %s: the system gave no random bytes", path);
    EVP_EncodeBlock(text, random, sizeof random);
    text[RANDOM_TEXT_BYTES] = '\n';

    struct buf draft = {0};
    buf_printf(&draft, "%s.XXXXXX", path);
    int fd = mkostemp((char *)draft.data, O_CLOEXEC);
    bool created = fd >= 0 && write(fd, text, sizeof text) == (ssize_t)sizeof text && fsync(fd) == 0 &&
                   (link((char *)draft.data, path) == 0 || errno == EEXIST);
    if (!created)
        error_set(error, 0, "cannot create the cookie file %s: %s", path, strerror(errno));
    if (fd >= 0) {
        close(fd);
        unlink((char *)draft.data);
    }
    buf_deinit(&draft);
    return created;
}

static struct slice trim(struct slice text)
{
    const struct slice mark = SLICE("\xEF\xBB\xBF");
    size_t first = slice_starts_with(text, mark) ? mark.size : 0, end = text.size;
    while (first < end && isspace(text.data[first]))
        first++;
    while (first < end && isspace(text.data[end - 1]))
        end--;
    return slice_of(text.data + first, end - first);
}

static bool read_key(int fd, const char *path, struct cookie_key *key, struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return error_set(error, 0, "the cookie file %s is not a regular file", path);
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return error_set(error, 0, "the cookie file %s is open to other users (mode %03o): run chmod 600 on it", path,
                         status.st_mode & ACCESSPERMS);

    uint8_t text[COOKIE_MAX_BYTES + 1];
    ssize_t size = read(fd, text, sizeof text);
    if (size < 0)
        return error_set(error, 0, "cannot read the cookie file %s: %s", path, strerror(errno));
    if (size > COOKIE_MAX_BYTES)
        return error_set(error, 0, "the cookie file %s is longer than %d bytes", path, COOKIE_MAX_BYTES);
    struct slice cookie = trim(slice_of(text, (size_t)size));
    if (!cookie.size)
        return error_set(error, 0, "the cookie file %s is empty: put the cluster's cookie in it", path);
    cookie_derive(cookie, key);
    OPENSSL_cleanse(text, sizeof text);
    return true;
}

bool cookie_load(const char *path, enum cookie_missing missing, struct cookie_key *key, struct error *error)
{
    if (missing == COOKIE_CREATE && access(path, F_OK) != 0 && errno == ENOENT && !create(path, error))
        return false;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return error_set(error, 0, "cannot read the cookie file %s: %s; name the cluster's with --cookie-file", path,
                         strerror(errno));
    bool loaded = read_key(fd, path, key, error);
    close(fd);
    return loaded;
}

#include "broker/node/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_BYTES = 16384 };

static bool failed(const char *action, const char *path, struct error *error)
{
    return error_set(error, 0, "cannot %s %s: %s", action, path, strerror(errno));
}

bool files_read(const char *path, size_t max_bytes, struct buf *out, struct error *error)
{
    int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return failed("read", path, error);
    ssize_t got = 0;
    size_t start = out->size;
    while (out->size - start <= max_bytes && (got = read(fd, buf_reserve(out, READ_BYTES), READ_BYTES)) > 0)
        out->size += (size_t)got;
    if (got < 0)
        failed("read", path, error);
    else if (got > 0)
        error_set(error, 0, "%s is larger than %zu bytes", path, max_bytes);
    close(fd);
    return got == 0;
}

struct slice files_without_bom(struct slice text)
{
    const struct slice mark = SLICE("\xEF\xBB\xBF");
    return slice_starts_with(text, mark) ? slice_of(text.data + mark.size, text.size - mark.size) : text;
}

bool files_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool files_each(const char *folder, const char *ending, files_visitor *visit, void *owner, struct error *error)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return failed("read", folder, error);
    bool ok = true;
    struct buf path = {0};
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name, *dot = strrchr(name, '.');
        path.size = 0;
        buf_printf(&path, "%s/%s", folder, name);
        if (ok && name[0] != '.' && dot && strcmp(dot, ending) == 0)
            ok = visit(owner, (const char *)path.data, error);
        free(entries[i]);
    }
    buf_deinit(&path);
    free((void *)entries);
    return ok;
}

bool files_in_home(const char *name, struct buf *out, struct error *error)
{
    const char *home = getenv("HOME");
    if (!home || !*home) {
        const struct passwd *user = getpwuid(getuid());
        if (!user)
            return error_set(error, 0, "cannot find ~/%s, because HOME is not set", name);
        home = user->pw_dir;
    }
    buf_printf(out, "%s/%s", home, name);
    return true;
}

static bool sync_parent(const char *path)
{
    char *copy = xstrdup(path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(copy);
    if (fd < 0)
        return false;
    bool synced = fsync(fd) == 0;
    close(fd);
    return synced;
}

static bool make_directories(const char *path)
{
    char *part = xstrdup(path);
    bool ok = true;
    for (size_t end = 1; ok && end <= strlen(path); end++) {
        if (path[end] && path[end] != '/')
            continue;
        part[end] = '\0';
        ok = mkdir(part, S_IRWXU) == 0 ? sync_parent(part) : errno == EEXIST;
        part[end] = path[end];
    }
    free(part);
    return ok;
}

int files_lock_directory(const char *path, struct error *error)
{
    int fd = make_directories(path) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0) {
        failed("use the data directory", path, error);
        return -1;
    }
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;
    if (errno == EWOULDBLOCK)
        error_set(error, 0, "the data directory %s is locked by another node; stop it or choose another --data-dir",
                  path);
    else
        failed("lock the data directory", path, error);
    close(fd);
    return -1;
}

bool files_any_in(const char *directory)
{
    DIR *listing = opendir(directory);
    if (!listing)
        return false;
    bool found = false;
    struct stat status;
    for (const struct dirent *entry; !found && (entry = readdir(listing));)
        found = fstatat(dirfd(listing), entry->d_name, &status, 0) == 0 && S_ISREG(status.st_mode);
    closedir(listing);
    return found;
}

bool files_create(const char *path, struct error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return (fd < 0 ? errno == EEXIST : close(fd) == 0 && sync_parent(path)) || failed("create", path, error);
}

bool files_remove(const char *path, struct error *error)
{
    return ((unlink(path) == 0 || errno == ENOENT) && sync_parent(path)) || failed("remove", path, error);
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type, struct FTW *place)
{
    return place->level ? remove(path) : 0;
}

bool files_empty_directory(const char *path, struct error *error)
{
    struct buf inside = {0};
    buf_printf(&inside, "%s/.", path);
    const char *top = (const char *)inside.data;
    bool empty = nftw(top, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 ? sync_parent(top) : errno == ENOENT;
    empty = empty || failed("empty", path, error);
    buf_deinit(&inside);
    return empty;
}

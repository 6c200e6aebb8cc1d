#include "mnesia-lite/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sqlite3.h>
#include <unistd.h>
#include <xxhash.h>

enum { FORMAT_VERSION = 1, APPLICATION_ID = 0x57524e54, IMAGE_PIECE_BYTES = 1 << 20 };

/* Every table has the same columns, and every row a checksum, since SQLite keeps none. */
enum shelf { SHELF_BALLOT, SHELF_IMAGE, SHELF_LOG, SHELVES };
static const char *const SHELF_NAMES[] = {"ballot", "image", "log"};

/* Exclusive locking does without the shared-memory file. A short log is soon reused, and syncing bytes that overwrite
 * others is cheaper than syncing a file that grows. */
static const char SETTINGS[] = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; PRAGMA cache_size = 32;"
                               "PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 2097152;"
                               "PRAGMA secure_delete = OFF";

struct disk {
    char *path;
    sqlite3 *sql;
    bool ready; /* The schema exists, and the statements are prepared. */
    sqlite3_stmt *begin, *commit, *put[SHELVES], *cut[SHELVES];
};

struct disk *disk_new(const char *path)
{
    struct disk *disk = xcalloc(1, sizeof *disk);
    disk->path = xstrdup(path);
    return disk;
}

static void disconnect(struct disk *disk)
{
    sqlite3_finalize(disk->begin);
    sqlite3_finalize(disk->commit);
    for (size_t i = 0; i < SHELVES; i++) {
        sqlite3_finalize(disk->put[i]);
        sqlite3_finalize(disk->cut[i]);
    }
    sqlite3_close(disk->sql);
    *disk = (struct disk){.path = disk->path};
}

void disk_free(struct disk *disk)
{
    disconnect(disk);
    free(disk->path);
    free(disk);
}

static bool sql_failed(const struct disk *disk, const char *verb, struct error *error)
{
    int code = sqlite3_errcode(disk->sql), cause = sqlite3_system_errno(disk->sql);
    bool explained = cause && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN);
    return error_set(error, 0, "cannot %s %s: %s", verb, disk->path,
                     explained ? strerror(cause) : sqlite3_errmsg(disk->sql));
}

static bool execute(const struct disk *disk, const char *text)
{
    return sqlite3_exec(disk->sql, text, NULL, NULL, NULL) == SQLITE_OK;
}

/* `format` names the shelf with one %s, or not at all. */
static bool prepare(const struct disk *disk, const char *format, enum shelf shelf, sqlite3_stmt **out)
{
    char text[128];
    sqlite3_snprintf(sizeof text, text, format, SHELF_NAMES[shelf]);
    return sqlite3_prepare_v2(disk->sql, text, -1, out, NULL) == SQLITE_OK;
}

static bool run(sqlite3_stmt *statement)
{
    bool done = sqlite3_step(statement) == SQLITE_DONE;
    sqlite3_reset(statement);
    return done;
}

static bool query_number(const struct disk *disk, const char *text, int *out)
{
    sqlite3_stmt *query = NULL;
    bool found = prepare(disk, text, 0, &query) && sqlite3_step(query) == SQLITE_ROW;
    if (found)
        *out = sqlite3_column_int(query, 0);
    sqlite3_finalize(query);
    return found;
}

static bool spare_at_close(const struct disk *disk, bool spare)
{
    return sqlite3_db_config(disk->sql, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, (int)spare, NULL) == SQLITE_OK;
}

/* Changes nothing in the file. `empty` tells whether it still lacks its schema. */
static bool connect_to_file(struct disk *disk, bool *empty, struct error *error)
{
    int version = 0, application = 0, objects = 0;
    if (sqlite3_open_v2(disk->path, &disk->sql, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK ||
        !spare_at_close(disk, true) || !execute(disk, SETTINGS) ||
        !query_number(disk, "PRAGMA user_version", &version) ||
        !query_number(disk, "PRAGMA application_id", &application) ||
        !query_number(disk, "SELECT count(*) FROM sqlite_schema", &objects))
        return sql_failed(disk, "open", error);
    *empty = !version && !application && !objects;
    if (!*empty && application != APPLICATION_ID)
        return error_set(error, 0, "%s is not a file of Warren's tables", disk->path);
    if (!*empty && version != FORMAT_VERSION)
        return error_set(error, 0, "%s has format version %d, and this Warren reads version %d: use a newer Warren",
                         disk->path, version, FORMAT_VERSION);
    return true;
}

static bool create_schema(const struct disk *disk)
{
    struct buf text = {0};
    buf_printf(&text, "PRAGMA journal_mode = WAL; BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d;",
               APPLICATION_ID, FORMAT_VERSION);
    for (size_t i = 0; i < SHELVES; i++)
        buf_printf(&text, "CREATE TABLE %s (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL);",
                   SHELF_NAMES[i]);
    buf_printf(&text, "COMMIT");
    bool created = execute(disk, (const char *)text.data);
    buf_deinit(&text);
    return created;
}

static bool make_ready(struct disk *disk)
{
    bool ready = spare_at_close(disk, false) && prepare(disk, "BEGIN", 0, &disk->begin) &&
                 prepare(disk, "COMMIT", 0, &disk->commit);
    for (enum shelf shelf = 0; ready && shelf < SHELVES; shelf++)
        ready = prepare(disk, "INSERT INTO %s VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET checksum = ?2, data = ?3",
                        shelf, &disk->put[shelf]) &&
                prepare(disk, "DELETE FROM %s WHERE id >= ?", shelf, &disk->cut[shelf]);
    disk->ready = ready;
    return ready;
}

/* The tables hold password hashes. SQLite gives its other files the mode of this one. */
static bool create_file(struct disk *disk, struct error *error)
{
    int fd = open(disk->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(error, 0, "cannot create %s: %s", disk->path, strerror(errno));
    close(fd);
    bool empty = false;
    bool created = connect_to_file(disk, &empty, error) &&
                   (((!empty || create_schema(disk)) && make_ready(disk)) || sql_failed(disk, "create", error));
    if (!created)
        disconnect(disk);
    return created;
}

static sqlite3_int64 checksum_of(uint64_t id, struct slice data)
{
    return (sqlite3_int64)(XXH3_64bits_withSeed(data.data, data.size, id) >> 1);
}

static bool put_row(const struct disk *disk, enum shelf shelf, uint64_t id, struct slice data)
{
    sqlite3_stmt *put = disk->put[shelf];
    return sqlite3_bind_int64(put, 1, (sqlite3_int64)id) == SQLITE_OK &&
           sqlite3_bind_int64(put, 2, checksum_of(id, data)) == SQLITE_OK &&
           sqlite3_bind_blob64(put, 3, data.data, data.size, SQLITE_STATIC) == SQLITE_OK && run(put);
}

static bool cut_rows(const struct disk *disk, enum shelf shelf, uint64_t first_id)
{
    return sqlite3_bind_int64(disk->cut[shelf], 1, (sqlite3_int64)first_id) == SQLITE_OK && run(disk->cut[shelf]);
}

static bool put_image(const struct disk *disk, const struct blob *image)
{
    bool written = cut_rows(disk, SHELF_IMAGE, 0) && cut_rows(disk, SHELF_LOG, 0);
    struct cursor c = cursor_over(blob_slice(image));
    for (uint64_t id = 1; written && cursor_left(&c); id++)
        written = put_row(disk, SHELF_IMAGE, id, cursor_bytes(&c, min_u64(cursor_left(&c), IMAGE_PIECE_BYTES)));
    return written;
}

static bool put_rows(const struct disk *disk, const struct engine_write *write)
{
    struct buf row = {0};
    buf_u64(&row, write->ballot.life);
    buf_u64(&row, write->ballot.term);
    buf_u64(&row, write->ballot.vote);
    buf_u64(&row, write->commit);
    bool written = put_row(disk, SHELF_BALLOT, 1, buf_slice(&row)) &&
                   (write->image ? put_image(disk, write->image) : cut_rows(disk, SHELF_LOG, write->first));
    for (size_t i = 0; written && i < write->entry_count; i++) {
        row.size = 0;
        raft_entry_encode(&write->entries[i], &row);
        written = put_row(disk, SHELF_LOG, write->first + i, buf_slice(&row));
    }
    buf_deinit(&row);
    return written;
}

/* The connection is kept after a failure. It then writes over the frames whose sync failed, where a new connection
 * would find them in the page cache and build on them. */
bool disk_write(struct disk *disk, const struct engine_write *write, struct error *error)
{
    if (!disk->ready && !create_file(disk, error))
        return false;
    if (run(disk->begin) && put_rows(disk, write) && run(disk->commit))
        return true;
    sql_failed(disk, "write", error);
    if (!sqlite3_get_autocommit(disk->sql))
        execute(disk, "ROLLBACK");
    return false;
}

struct loading {
    struct mnesia *db;
    struct buf ballot, image;
    size_t rows;
};

static bool take_row(struct loading *loading, enum shelf shelf, uint64_t id, struct slice data)
{
    loading->rows++;
    if (shelf != SHELF_LOG) {
        buf_put(shelf == SHELF_BALLOT ? &loading->ballot : &loading->image, data);
        return true;
    }
    struct cursor c = cursor_over(data);
    struct raft_wire_entry entry = raft_entry_decode(&c);
    return cursor_done(&c) && engine_load_entry(loading->db, id, &entry);
}

static bool damaged(const struct disk *disk, enum shelf shelf, struct error *error)
{
    return error_set(error, 0,
                     "%s is damaged in its %s: restore it from a backup or, if the cluster has a majority without this "
                     "node, move it away to fetch a new copy",
                     disk->path, SHELF_NAMES[shelf]);
}

static bool read_shelf(const struct disk *disk, enum shelf shelf, struct loading *loading, struct error *error)
{
    sqlite3_stmt *query = NULL;
    if (!prepare(disk, "SELECT id, checksum, data FROM %s ORDER BY id", shelf, &query))
        return sql_failed(disk, "read", error);
    int step = SQLITE_ROW;
    bool intact = true;
    while (intact && (step = sqlite3_step(query)) == SQLITE_ROW) {
        uint64_t id = (uint64_t)sqlite3_column_int64(query, 0);
        struct slice data = {.data = sqlite3_column_blob(query, 2)};
        data.size = (size_t)sqlite3_column_bytes(query, 2);
        intact = sqlite3_column_int64(query, 1) == checksum_of(id, data) && take_row(loading, shelf, id, data);
    }
    bool read = intact ? step == SQLITE_DONE || sql_failed(disk, "read", error) : damaged(disk, shelf, error);
    sqlite3_finalize(query);
    return read;
}

static bool load_ballot(struct mnesia *db, struct slice row)
{
    struct cursor c = cursor_over(row);
    struct raft_ballot ballot = {.life = cursor_u64(&c)};
    ballot.term = raft_read_count(&c);
    ballot.vote = cursor_u64(&c);
    uint64_t commit = raft_read_count(&c);
    return cursor_done(&c) && engine_load_ballot(db, ballot, commit);
}

static bool load_rows(const struct disk *disk, struct mnesia *db, struct error *error)
{
    struct loading loading = {.db = db};
    bool loaded = read_shelf(disk, SHELF_BALLOT, &loading, error) && read_shelf(disk, SHELF_IMAGE, &loading, error);
    if (loaded && loading.rows)
        loaded = engine_load_image(db, buf_slice(&loading.image)) || damaged(disk, SHELF_IMAGE, error);
    buf_deinit(&loading.image);
    loaded = loaded && read_shelf(disk, SHELF_LOG, &loading, error);
    if (loaded && loading.rows)
        loaded = load_ballot(db, buf_slice(&loading.ballot)) || damaged(disk, SHELF_BALLOT, error);
    buf_deinit(&loading.ballot);
    return loaded;
}

bool disk_load(struct disk *disk, struct mnesia *db, struct error *error)
{
    if (access(disk->path, F_OK) != 0 && errno == ENOENT)
        return true;
    bool empty = false;
    bool loaded = connect_to_file(disk, &empty, error) &&
                  (empty || (load_rows(disk, db, error) && (make_ready(disk) || sql_failed(disk, "open", error))));
    if (!disk->ready)
        disconnect(disk);
    return loaded;
}

static bool sync_directory_of(const char *path)
{
    char *copy = xstrdup(path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = fd >= 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    free(copy);
    return synced;
}

/* The main file goes first. SQLite discards a log that has lost its database, but would accept the reverse. */
bool disk_remove(struct disk *disk, struct error *error)
{
    static const char *const SUFFIXES[] = {"", "-wal", "-journal"};
    disconnect(disk);
    bool removed = true, found = false;
    struct buf name = {0};
    for (size_t i = 0; removed && i < COUNT_OF(SUFFIXES); i++) {
        name.size = 0;
        buf_printf(&name, "%s%s", disk->path, SUFFIXES[i]);
        bool unlinked = unlink((const char *)name.data) == 0;
        found = found || unlinked;
        removed = unlinked || errno == ENOENT;
    }
    if (!removed || (found && !sync_directory_of(disk->path)))
        removed = error_set(error, 0, "cannot remove %s: %s", disk->path, strerror(errno));
    buf_deinit(&name);
    return removed;
}

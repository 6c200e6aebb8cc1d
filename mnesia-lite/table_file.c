#include "mnesia-lite/table_file.h"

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

struct table_file {
    char *path;
    sqlite3 *sql;
    bool ready; /* The schema exists, and the statements are prepared. */
    sqlite3_stmt *begin, *commit, *put[SHELVES], *cut[SHELVES];
};

struct table_file *table_file_new(const char *path)
{
    struct table_file *file = xcalloc(1, sizeof *file);
    file->path = xstrdup(path);
    return file;
}

static void disconnect(struct table_file *file)
{
    sqlite3_finalize(file->begin);
    sqlite3_finalize(file->commit);
    for (size_t i = 0; i < SHELVES; i++) {
        sqlite3_finalize(file->put[i]);
        sqlite3_finalize(file->cut[i]);
    }
    sqlite3_close(file->sql);
    *file = (struct table_file){.path = file->path};
}

void table_file_free(struct table_file *file)
{
    disconnect(file);
    free(file->path);
    free(file);
}

static bool sql_failed(const struct table_file *file, const char *verb, struct error *error)
{
    int code = sqlite3_errcode(file->sql), cause = sqlite3_system_errno(file->sql);
    bool explained = cause && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN);
    return error_set(error, 0, "cannot %s %s: %s", verb, file->path,
                     explained ? strerror(cause) : sqlite3_errmsg(file->sql));
}

static bool execute(const struct table_file *file, const char *text)
{
    return sqlite3_exec(file->sql, text, NULL, NULL, NULL) == SQLITE_OK;
}

/* `format` names the shelf with one %s, or not at all. */
static bool prepare(const struct table_file *file, const char *format, enum shelf shelf, sqlite3_stmt **out)
{
    char text[128];
    sqlite3_snprintf(sizeof text, text, format, SHELF_NAMES[shelf]);
    return sqlite3_prepare_v2(file->sql, text, -1, out, NULL) == SQLITE_OK;
}

static bool run(sqlite3_stmt *statement)
{
    bool done = sqlite3_step(statement) == SQLITE_DONE;
    sqlite3_reset(statement);
    return done;
}

static bool query_number(const struct table_file *file, const char *text, int *out)
{
    sqlite3_stmt *query = NULL;
    bool found = prepare(file, text, 0, &query) && sqlite3_step(query) == SQLITE_ROW;
    if (found)
        *out = sqlite3_column_int(query, 0);
    sqlite3_finalize(query);
    return found;
}

static bool spare_at_close(const struct table_file *file, bool spare)
{
    return sqlite3_db_config(file->sql, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, (int)spare, NULL) == SQLITE_OK;
}

/* Changes nothing in the file. `empty` tells whether it still lacks its schema. */
static bool connect_to_file(struct table_file *file, bool *empty, struct error *error)
{
    int version = 0, application = 0, objects = 0;
    if (sqlite3_open_v2(file->path, &file->sql, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK ||
        !spare_at_close(file, true) || !execute(file, SETTINGS) ||
        !query_number(file, "PRAGMA user_version", &version) ||
        !query_number(file, "PRAGMA application_id", &application) ||
        !query_number(file, "SELECT count(*) FROM sqlite_schema", &objects))
        return sql_failed(file, "open", error);
    *empty = !version && !application && !objects;
    if (!*empty && application != APPLICATION_ID)
        return error_set(error, 0, "%s is not a file of Warren's tables", file->path);
    if (!*empty && version != FORMAT_VERSION)
        return error_set(error, 0, "%s has format version %d, and this Warren reads version %d: use a newer Warren",
                         file->path, version, FORMAT_VERSION);
    return true;
}

static bool create_schema(const struct table_file *file)
{
    struct buf text = {0};
    buf_printf(&text, "PRAGMA journal_mode = WAL; BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d;",
               APPLICATION_ID, FORMAT_VERSION);
    for (size_t i = 0; i < SHELVES; i++)
        buf_printf(&text, "CREATE TABLE %s (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL);",
                   SHELF_NAMES[i]);
    buf_printf(&text, "COMMIT");
    bool created = execute(file, (const char *)text.data);
    buf_deinit(&text);
    return created;
}

static bool make_ready(struct table_file *file)
{
    bool ready = spare_at_close(file, false) && prepare(file, "BEGIN", 0, &file->begin) &&
                 prepare(file, "COMMIT", 0, &file->commit);
    for (enum shelf shelf = 0; ready && shelf < SHELVES; shelf++)
        ready = prepare(file, "INSERT INTO %s VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET checksum = ?2, data = ?3",
                        shelf, &file->put[shelf]) &&
                prepare(file, "DELETE FROM %s WHERE id >= ?", shelf, &file->cut[shelf]);
    file->ready = ready;
    return ready;
}

/* The tables hold password hashes. SQLite gives its other files the mode of this one. */
static bool create_file(struct table_file *file, struct error *error)
{
    int fd = open(file->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(error, 0, "cannot create %s: %s", file->path, strerror(errno));
    close(fd);
    bool empty = false;
    bool created = connect_to_file(file, &empty, error) &&
                   (((!empty || create_schema(file)) && make_ready(file)) || sql_failed(file, "create", error));
    if (!created)
        disconnect(file);
    return created;
}

static sqlite3_int64 checksum_of(uint64_t id, struct slice data)
{
    return (sqlite3_int64)(XXH3_64bits_withSeed(data.data, data.size, id) >> 1);
}

static bool put_row(const struct table_file *file, enum shelf shelf, uint64_t id, struct slice data)
{
    sqlite3_stmt *put = file->put[shelf];
    return sqlite3_bind_int64(put, 1, (sqlite3_int64)id) == SQLITE_OK &&
           sqlite3_bind_int64(put, 2, checksum_of(id, data)) == SQLITE_OK &&
           sqlite3_bind_blob64(put, 3, data.data, data.size, SQLITE_STATIC) == SQLITE_OK && run(put);
}

static bool cut_rows(const struct table_file *file, enum shelf shelf, uint64_t first_id)
{
    return sqlite3_bind_int64(file->cut[shelf], 1, (sqlite3_int64)first_id) == SQLITE_OK && run(file->cut[shelf]);
}

static bool put_image(const struct table_file *file, const struct blob *image)
{
    bool written = cut_rows(file, SHELF_IMAGE, 0) && cut_rows(file, SHELF_LOG, 0);
    struct cursor c = cursor_over(blob_slice(image));
    for (uint64_t id = 1; written && cursor_left(&c); id++)
        written = put_row(file, SHELF_IMAGE, id, cursor_bytes(&c, min_u64(cursor_left(&c), IMAGE_PIECE_BYTES)));
    return written;
}

static bool put_rows(const struct table_file *file, const struct engine_write *write)
{
    struct buf row = {0};
    buf_u64(&row, write->ballot.life);
    buf_u64(&row, write->ballot.term);
    buf_u64(&row, write->ballot.vote);
    buf_u64(&row, write->commit);
    bool written = put_row(file, SHELF_BALLOT, 1, buf_slice(&row)) &&
                   (write->image ? put_image(file, write->image) : cut_rows(file, SHELF_LOG, write->first));
    for (size_t i = 0; written && i < write->entry_count; i++) {
        row.size = 0;
        raft_entry_encode(&write->entries[i], &row);
        written = put_row(file, SHELF_LOG, write->first + i, buf_slice(&row));
    }
    buf_deinit(&row);
    return written;
}

/* The connection is kept after a failure. It then writes over the frames whose sync failed, where a new connection
 * would find them in the page cache and build on them. */
bool table_file_write(struct table_file *file, const struct engine_write *write, struct error *error)
{
    if (!file->ready && !create_file(file, error))
        return false;
    if (run(file->begin) && put_rows(file, write) && run(file->commit))
        return true;
    sql_failed(file, "write", error);
    if (!sqlite3_get_autocommit(file->sql))
        execute(file, "ROLLBACK");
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

static bool damaged(const struct table_file *file, enum shelf shelf, struct error *error)
{
    return error_set(error, 0,
                     "%s is damaged in its %s: restore it from a backup or, if the cluster has a majority without this "
                     "node, move it away to fetch a new copy",
                     file->path, SHELF_NAMES[shelf]);
}

static bool read_shelf(const struct table_file *file, enum shelf shelf, struct loading *loading, struct error *error)
{
    sqlite3_stmt *query = NULL;
    if (!prepare(file, "SELECT id, checksum, data FROM %s ORDER BY id", shelf, &query))
        return sql_failed(file, "read", error);
    int step = SQLITE_ROW;
    bool intact = true;
    while (intact && (step = sqlite3_step(query)) == SQLITE_ROW) {
        uint64_t id = (uint64_t)sqlite3_column_int64(query, 0);
        struct slice data = {.data = sqlite3_column_blob(query, 2)};
        data.size = (size_t)sqlite3_column_bytes(query, 2);
        intact = sqlite3_column_int64(query, 1) == checksum_of(id, data) && take_row(loading, shelf, id, data);
    }
    bool read = intact ? step == SQLITE_DONE || sql_failed(file, "read", error) : damaged(file, shelf, error);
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

static bool load_rows(const struct table_file *file, struct mnesia *db, struct error *error)
{
    struct loading loading = {.db = db};
    bool loaded = read_shelf(file, SHELF_BALLOT, &loading, error) && read_shelf(file, SHELF_IMAGE, &loading, error);
    if (loaded && loading.rows)
        loaded = engine_load_image(db, buf_slice(&loading.image)) || damaged(file, SHELF_IMAGE, error);
    buf_deinit(&loading.image);
    loaded = loaded && read_shelf(file, SHELF_LOG, &loading, error);
    if (loaded && loading.rows)
        loaded = load_ballot(db, buf_slice(&loading.ballot)) || damaged(file, SHELF_BALLOT, error);
    buf_deinit(&loading.ballot);
    return loaded;
}

bool table_file_load(struct table_file *file, struct mnesia *db, struct error *error)
{
    if (access(file->path, F_OK) != 0 && errno == ENOENT)
        return true;
    bool empty = false;
    bool loaded = connect_to_file(file, &empty, error) &&
                  (empty || (load_rows(file, db, error) && (make_ready(file) || sql_failed(file, "open", error))));
    if (!file->ready)
        disconnect(file);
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
bool table_file_remove(struct table_file *file, struct error *error)
{
    static const char *const SUFFIXES[] = {"", "-wal", "-journal"};
    disconnect(file);
    bool removed = true, found = false;
    struct buf name = {0};
    for (size_t i = 0; removed && i < COUNT_OF(SUFFIXES); i++) {
        name.size = 0;
        buf_printf(&name, "%s%s", file->path, SUFFIXES[i]);
        bool unlinked = unlink((const char *)name.data) == 0;
        found = found || unlinked;
        removed = unlinked || errno == ENOENT;
    }
    if (!removed || (found && !sync_directory_of(file->path)))
        removed = error_set(error, 0, "cannot remove %s: %s", file->path, strerror(errno));
    buf_deinit(&name);
    return removed;
}

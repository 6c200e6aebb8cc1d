/* Defines a node's table file and identity file in memory. Like the real ones, a write is synced and all or nothing.
 * Include it in one file. */
#pragma once
#include "mnesia-lite/table_file.h"
#include "tests/sim/sim.h"

/* The rest of that file is wanted as it is. */
#define identity_load identity_load_unused
#define identity_save identity_save_unused
#include "cluster/identity.c" /* NOLINT(bugprone-suspicious-include) */
#undef identity_load
#undef identity_save

bool identity_load(const char *directory, struct identity *out, struct error *error)
{
    const struct buf *stored = &sim.current->machine.identity;
    *out = (struct identity){0};
    return !stored->size || decode(buf_slice(stored), directory, out, error);
}

bool identity_save(UNUSED const char *directory, const struct identity *identity, UNUSED struct error *error)
{
    struct buf *stored = &sim.current->machine.identity;
    stored->size = 0;
    encode(identity, stored);
    return true;
}

struct table_file {
    struct machine machine;
};

struct table_file *table_file_new(UNUSED const char *path)
{
    return CONTAINER_OF(&sim.current->machine, struct table_file, machine);
}

void table_file_free(UNUSED struct table_file *file)
{
}

bool table_file_load(struct table_file *file, struct mnesia *db, UNUSED struct error *error)
{
    const struct stored_tables *tables = &file->machine.tables;
    if (!tables->image)
        return true;
    bool loaded = engine_load_image(db, blob_slice(tables->image));
    uint64_t index = tables->first;
    for (struct cursor c = cursor_over(buf_slice(&tables->entries)); loaded && cursor_left(&c); index++) {
        struct cursor row = cursor_over(cursor_longstr(&c));
        struct raft_wire_entry entry = raft_entry_decode(&row);
        loaded = engine_load_entry(db, index, &entry);
    }
    EXPECT(loaded && engine_load_ballot(db, tables->ballot, tables->commit), "the stored tables do not load");
    return true;
}

static void store_tables(struct stored_tables *tables, const struct engine_write *write)
{
    tables->ballot = write->ballot;
    tables->commit = write->commit;
    if (write->image) {
        blob_unref(tables->image);
        tables->image = blob_ref(write->image);
    }
    if (write->image || !tables->entries.size || write->first < tables->first)
        tables->first = write->first;
    struct cursor c = cursor_over(buf_slice(&tables->entries));
    for (uint64_t index = tables->first; index < write->first; index++)
        cursor_longstr(&c);
    ASSERT(cursor_ok(&c));
    tables->entries.size -= cursor_left(&c);
    for (size_t i = 0; i < write->entry_count; i++) {
        size_t at = buf_open_length(&tables->entries);
        raft_entry_encode(&write->entries[i], &tables->entries);
        buf_close_length(&tables->entries, at);
    }
}

bool table_file_write(struct table_file *file, const struct engine_write *write, struct error *error)
{
    struct machine *machine = &file->machine;
    if (!machine->crashing && (!machine->tables_failing || (!sim.plain && sim_one_in(4))))
        store_tables(&machine->tables, write);
    return !machine->tables_failing || error_set(error, 0, "cannot write the tables");
}

static void erase_tables(struct stored_tables *tables)
{
    blob_unref(tables->image);
    buf_deinit(&tables->entries);
    *tables = (struct stored_tables){0};
}

bool table_file_remove(struct table_file *file, UNUSED struct error *error)
{
    erase_tables(&file->machine.tables);
    return true;
}

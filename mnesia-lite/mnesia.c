/* The reading and submitting side of an engine. */
#include "mnesia-lite/engine.h"

const struct mnesia_record *mnesia_get(const struct mnesia *db, uint8_t table, struct slice key)
{
    ASSERT(tables_number_valid(table));
    const struct record *record = tables_find(&db->state.tables, table, key);
    return record ? &record->view : NULL;
}

const struct mnesia_record *mnesia_next(const struct mnesia *db, uint8_t table, size_t *position)
{
    ASSERT(tables_number_valid(table));
    const struct record *record = map_next(&db->state.tables.by_key[table], position);
    return record ? &record->view : NULL;
}

size_t mnesia_count(const struct mnesia *db, uint8_t table)
{
    ASSERT(tables_number_valid(table));
    return db->state.tables.by_key[table].count;
}

uint64_t mnesia_applied(const struct mnesia *db)
{
    return db->raft.applied;
}

uint64_t mnesia_remembered(const struct mnesia *db)
{
    const struct raft *raft = &db->raft;
    return raft->ram ? raft->applied : min_u64(raft->applied, raft_sole_voter(raft) ? raft->stored : db->stored_commit);
}

bool mnesia_current(const struct mnesia *db)
{
    return raft_holds_lease(&db->raft, db->setup.clock_ms(db));
}

void mnesia_subscribe(struct mnesia *db, uint8_t table, struct mnesia_subscriber *subscriber)
{
    ASSERT(tables_number_valid(table));
    tables_subscribe(&db->state.tables, table, subscriber);
}

void mnesia_unsubscribe(struct mnesia_subscriber *subscriber)
{
    list_remove(&subscriber->link);
}

void mnesia_submit(struct mnesia *db, struct mnesia_txn *txn, enum mnesia_wait wait, struct mnesia_call *call)
{
    db->raft.now_ms = db->setup.clock_ms(db);
    proposals_add(&db->proposals, txn, wait, call);
    db->setup.wake(db);
}

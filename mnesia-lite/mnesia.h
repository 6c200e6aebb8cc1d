/* Replicated tables, as their users see them. replica.h is the side that the cluster drives.
 *
 * A table maps keys to versioned records. Reads are local. A transaction is a list of guards and writes, applied in
 * the same order on every node, all or nothing.
 *
 * A record may name up to two parents, which are fixed when it is created. It cannot be created without them, and it
 * is deleted with either. So nothing refers to a record that is gone. */
#pragma once
#include "common/list.h"
#include "common/slice.h"

struct mnesia;
struct mnesia_txn;

enum { MNESIA_TABLES = 32, MNESIA_PARENTS = 2, MNESIA_MAX_TXN_BYTES = 16 << 20 };

/* Stamps are never zero, never repeat in a cluster, are the same on every node, and grow with the log's index. */
struct mnesia_record {
    struct slice key, value;
    uint64_t created; /* The stamp of the write that created it: its identity. */
    uint64_t version; /* The stamp of its last write. */
};

/* Borrowed until control returns to the loop. NULL if there is none. */
const struct mnesia_record *mnesia_get(const struct mnesia *db, uint8_t table, struct slice key);
/* Yields each record once, in no order, then NULL. Start with *position = 0, and finish in the same pass. */
const struct mnesia_record *mnesia_next(const struct mnesia *db, uint8_t table, size_t *position);
/* The record of this table that follows `previous` among those whose second parent is `parent`, oldest first. Start
 * with NULL, which is also the end. */
const struct mnesia_record *mnesia_next_second_child(const struct mnesia_record *parent, uint8_t table,
                                                     const struct mnesia_record *previous);
size_t mnesia_count(const struct mnesia *db, uint8_t table);

/* The index of the last log entry that this node applied. */
uint64_t mnesia_applied(const struct mnesia *db);
/* This node will never serve from tables older than this index, even after a crash. It soon reaches the applied one. */
uint64_t mnesia_remembered(const struct mnesia *db);
/* True while this node holds a lease: it has applied every change whose author was told of success. */
bool mnesia_current(const struct mnesia *db);

/* Hears of each change to one table, just after it is made: `before` is NULL for a creation and `after` for a deletion.
 * A record that is replaced by a namesake is deleted, then created. A parent is created before its children and deleted
 * after them, also when a snapshot or a reset changes many records at once. The callback may read and submit. */
struct mnesia_subscriber {
    struct list link;
    void (*on_change)(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                      const struct mnesia_record *after);
};

/* First reports the table's present records as creations, oldest first. */
void mnesia_subscribe(struct mnesia *db, uint8_t table, struct mnesia_subscriber *subscriber);
void mnesia_unsubscribe(struct mnesia_subscriber *subscriber);

/* A transaction copies its arguments. Guards and parents see the tables as its earlier steps left them. */
struct mnesia_txn *mnesia_txn_new(void);
/* Only for one that was not submitted. */
void mnesia_txn_free(struct mnesia_txn *txn);
/* What counts towards MNESIA_MAX_TXN_BYTES. */
size_t mnesia_txn_bytes(const struct mnesia_txn *txn);

void mnesia_guard_absent(struct mnesia_txn *txn, uint8_t table, struct slice key);
void mnesia_guard_created(struct mnesia_txn *txn, uint8_t table, struct slice key, uint64_t created);
void mnesia_guard_version(struct mnesia_txn *txn, uint8_t table, struct slice key, uint64_t version);
/* No record has this one as its first parent. */
void mnesia_guard_unused(struct mnesia_txn *txn, uint8_t table, struct slice key);
/* At most `limit` records of child_table have this one as their first parent. */
void mnesia_guard_children(struct mnesia_txn *txn, uint8_t table, struct slice key, uint8_t child_table,
                           uint64_t limit);

struct mnesia_ref {
    uint8_t table; /* 0 names no record. */
    struct slice key;
};

struct mnesia_ties {
    struct mnesia_ref parents[MNESIA_PARENTS];
    bool while_used; /* Deleted when the last record that has it as first parent is deleted. */
};

/* Creates a record with these ties, which may be NULL, or changes the value of the one that exists. */
void mnesia_put(struct mnesia_txn *txn, uint8_t table, struct slice key, struct slice value,
                const struct mnesia_ties *ties);
/* Deleting what is not there succeeds. */
void mnesia_delete(struct mnesia_txn *txn, uint8_t table, struct slice key);

enum mnesia_result {
    MNESIA_OK,
    MNESIA_CONFLICT,    /* A guard failed or a parent is missing. This node has applied the change that caused it. */
    MNESIA_UNAVAILABLE, /* No majority answered in a bounded time. It may still take effect, at most once. */
    MNESIA_TOO_LARGE,
};

enum mnesia_wait {
    MNESIA_WAIT_HERE,       /* Until this node has applied it. */
    MNESIA_WAIT_EVERYWHERE, /* Also until each other member has, or has lost its lease. */
};

/* Embed a call in its owner. A zeroed call is idle, and it is idle again when `done` runs. */
struct mnesia_call {
    struct mnesia_pending *pending; /* NULL while idle. */
    void (*done)(struct mnesia_call *call, enum mnesia_result result);
};

/* Takes the transaction, and carries it across changes of leader. `call` may be NULL; its `done` never runs inside this
 * function. Transactions of one pass share a commit. One without steps is a barrier. */
void mnesia_submit(struct mnesia *db, struct mnesia_txn *txn, enum mnesia_wait wait, struct mnesia_call *call);
/* The transaction goes on, but `done` will not run. Safe on an idle call. */
void mnesia_abandon(struct mnesia_call *call);

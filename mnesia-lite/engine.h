/* A whole replica without its loop and its disk: the Raft core, the state that it orders and this process's
 * transactions. It implements mnesia.h. replica.c is one host for it, and the simulator is another.
 *
 * The host sets raft.now_ms before each call, passes links and messages to the raft, and then calls engine_run. */
#pragma once
#include "mnesia-lite/proposals.h"

struct engine_tuning {
    struct raft_tuning raft;
    uint64_t txn_timeout_ms;
    uint64_t apply_bytes;   /* Of entries, in one run. */
    uint64_t compact_bytes; /* The stored log is replaced by an image when it outgrows both this and the tables. */
};

struct engine_setup {
    uint64_t node, incarnation, seed;
    bool ram;
    struct engine_tuning tuning;
    struct replica_hooks hooks;
    void (*wake)(struct mnesia *db); /* Asks for an engine_run, which must not happen inside this call. */
    uint64_t (*clock_ms)(const struct mnesia *db);
};

/* One atomic change to what is stored. It holds references, so it stays valid whatever happens to the log. */
struct engine_write {
    struct raft_ballot ballot;
    uint64_t commit;
    struct blob *image; /* If present, it replaces the stored image and every stored entry. */
    uint64_t first;     /* The entries replace all that are stored from this index on. */
    size_t entry_count;
    struct journal_entry *entries;
};

struct mnesia {
    struct engine_setup setup;
    struct raft raft;
    struct state state;
    struct roster roster; /* As of the applied index. */
    struct proposals proposals;
    struct state *incoming; /* A leader's snapshot that is not yet in force. */
    struct replica_status status;
    bool trusted, status_changed, applied_changed;

    bool writing, disk_failing;
    uint64_t stored_commit, stored_log_bytes;
    uint64_t write_due_ms; /* Of a retry, or of a write that only records the commit index. Zero if there is none. */
};

struct engine_tuning engine_default_tuning(void);

/* The replica is then blank. */
void engine_init(struct mnesia *db, const struct engine_setup *setup);
void engine_deinit(struct mnesia *db);

/* To load a blank replica, give it the image, each entry after that, and then the ballot. False if one does not fit. */
MUST_USE bool engine_load_image(struct mnesia *db, struct slice image);
MUST_USE bool engine_load_entry(struct mnesia *db, uint64_t index, const struct raft_wire_entry *entry);
MUST_USE bool engine_load_ballot(struct mnesia *db, struct raft_ballot ballot, uint64_t commit);

/* As in replica.h. No write may be in progress for the last two. */
void engine_found(struct mnesia *db);
void engine_reset(struct mnesia *db, uint64_t node);
void engine_set_ram(struct mnesia *db, bool ram);

/* Applies, sends and runs callbacks. True if it should run again without waiting. */
bool engine_run(struct mnesia *db);
/* When to run it if nothing else happens. UINT64_MAX for never. */
uint64_t engine_deadline_ms(const struct mnesia *db);
/* True from when this node's promotion is in its log until its demotion is applied: while others may count on it. */
bool engine_votes(const struct mnesia *db);
/* Brings the status up to date. The hook hears of it in the next run. */
void engine_review_status(struct mnesia *db);

/* False if nothing needs writing yet. With `hurry`, nothing is put off. Report each write before asking for another. */
bool engine_begin_write(struct mnesia *db, bool hurry, struct engine_write *out);
/* A write that failed may have taken effect or not. */
void engine_end_write(struct mnesia *db, struct engine_write *write, bool succeeded);

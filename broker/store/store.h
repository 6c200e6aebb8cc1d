/* The node's message store: one checksummed log in segments, shared by every queue. backlog.h is one queue's part.
 *
 * Writes gather during a pass and go to a worker thread as one batch with one sync. A *ticket* names a batch. The
 * tickets of a failed write or sync stay failed; what is still live is written again, so a synced ticket means
 * that everything before it is on disk too. */
#pragma once
#include "cluster/entry.h"
#include "common/buckets.h"
#include "common/error.h"
#include "common/log.h"
#include "common/loop.h"

struct store;
struct disk;

struct store_options {
    const char *directory; /* Created if missing. */
    size_t segment_bytes;  /* Zero means the default, here and below. */
    size_t cache_bytes;    /* Of messages and index kept in memory, over all backlogs. */
    struct disk *disk;     /* Borrowed, and used in place of the directory. NULL except in tests. */
};

/* Recovers what is stored, blocking. NULL on failure, such as a newer format, with nothing on disk changed. */
struct store *store_open(struct loop *loop, const struct log *log, const struct store_options *options,
                         struct error *error);
/* Writes everything out and records a clean stop, blocking. Runs no callbacks. Frees every backlog. */
void store_close(struct store *store);

/* A ticket that covers all that was written so far, removals included. */
uint64_t store_barrier(struct store *store);
enum ticket_state store_ticket_state(const struct store *store, uint64_t ticket);

/* Embed a waiter in its owner. A zeroed waiter is idle, and it is idle again when `on_ticket` runs. */
struct store_waiter {
    struct list link;
    uint64_t ticket;
    void (*on_ticket)(struct store_waiter *waiter);
};

/* Calls back once the ticket, which is pending, no longer is. A waiter that already waits keeps the earlier ticket. */
void store_wait(struct store *store, struct store_waiter *waiter, uint64_t ticket);

static inline void store_cancel_wait(struct store_waiter *waiter)
{
    list_remove(&waiter->link);
}

/* Deletes, in the background, the settled segments that are kept for reuse. */
void store_drop_spares(struct store *store);

struct store_status {
    uint64_t disk_bytes, cached_bytes;
    uint64_t reserve_bytes;      /* Free space that the store needs to go on settling and compacting. */
    const struct buckets *syncs; /* Microseconds to write and sync each batch. Borrowed. */
    bool failing;                /* The last write failed. The store keeps trying. */
};

struct store_status store_status(const struct store *store);

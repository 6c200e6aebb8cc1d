/* One copy of one queue: a set of entries in the order of their ids, on a master or on a slave.
 *
 * An entry is *live* from add to remove. A live entry is *ready* or *held*; holding is not stored, so all are ready
 * after a restart. The store decides what stays in memory: messages and index alike are paged out, held or not,
 * persistent or not. After a crash every recovered entry is `redelivered`.
 *
 * No function here blocks or runs a callback, and each takes effect at once, even on entries that are paged out. */
#pragma once
#include "broker/store/store.h"
#include "common/ranges.h"

struct backlog;

struct backlog_key {
    uint64_t queue; /* The queue's identity. */
    uint64_t copy;  /* Tells this copy from an earlier one on the same node. */
};

/* The recovered backlog of this key, or a new empty one, which costs no I/O. `on_loaded` runs, never inside a call,
 * when a read that gave ENTRY_LOADING is worth repeating, and when damage is found. Opening an open backlog only
 * replaces the callback. */
struct backlog *backlog_open(struct store *store, struct backlog_key key, void (*on_loaded)(void *owner), void *owner);
/* Says that its entries stay long and are never counted as delivered, so compaction should seldom move them. */
void backlog_set_lasting(struct backlog *backlog);
/* Ends the callback. What is stored stays, and may be opened again. */
void backlog_close(struct backlog *backlog);
/* Removes every entry and frees the backlog. */
void backlog_destroy(struct backlog *backlog);
/* Destroys each recovered backlog that nobody has opened. */
void backlog_destroy_unopened(struct store *store);

/* True if stored entries were found unreadable, at recovery or since. They are no longer live, and were logged.
 * The mark is stored, and stays until backlog_mend. */
bool backlog_damaged(const struct backlog *backlog);
void backlog_mend(struct backlog *backlog);

/* True while the disk takes nothing and the cache is full. An entry whose ticket fails stays live, so add none now. */
bool backlog_refuses(const struct backlog *backlog);
/* Adds a ready entry, whose id is not live, and takes its own reference to the message. Fastest at the end of a lane.
 * Returns the ticket to wait for before vouching for the entry. A transient one gets zero, unless paging has fallen
 * behind and this backlog adds to that: waiting then is what slows its publisher. */
uint64_t backlog_add(struct backlog *backlog, const struct entry *entry);

/* Both borrow out->message until the entry is removed or control returns to the loop, and both read ahead. */
/* The ready entry with the lowest id. */
MUST_USE enum entry_read backlog_peek(struct backlog *backlog, struct entry *out);
/* Any live entry. */
MUST_USE enum entry_read backlog_read(struct backlog *backlog, uint64_t id, struct entry *out);
/* As backlog_read, for a reader that jumps about: it reads ahead only what costs next to nothing. */
MUST_USE enum entry_read backlog_pick(struct backlog *backlog, uint64_t id, struct entry *out);

/* An entry's id, deadline and weight, without reading its message. */
MUST_USE enum entry_read backlog_describe(struct backlog *backlog, uint64_t id, struct entry *out);
/* The id after the fewest entries that weigh so much, counted from `id`, which starts a lane. It may stop short at an
 * index that is on disk, and `on_loaded` then follows. */
uint64_t backlog_skip(struct backlog *backlog, uint64_t id, uint64_t weight);

/* Each of these passes over ids in the range that are in the wrong state or not live. */
/* Makes ready entries held. */
void backlog_hold(struct backlog *backlog, uint64_t first, uint64_t last);
/* Makes held entries ready, in their old places. */
void backlog_release(struct backlog *backlog, uint64_t first, uint64_t last);
/* Sets `redelivered` and adds one to `deliveries`. Stored, like a removal, without waiting for a sync. */
void backlog_count_delivery(struct backlog *backlog, uint64_t first, uint64_t last);
void backlog_remove(struct backlog *backlog, uint64_t first, uint64_t last);

/* Borrowed; they follow every change. */
const struct ranges *backlog_live(const struct backlog *backlog);
const struct ranges *backlog_ready(const struct backlog *backlog);

/* Sums of weights. After a change to part of a paged-out run, they may lag until its index has been read. */
uint64_t backlog_live_weight(const struct backlog *backlog);
uint64_t backlog_ready_weight(const struct backlog *backlog);

/* The wall time at which the oldest of these live entries came to this copy, as closely as arrivals.h keeps it. */
uint64_t backlog_oldest_ms(const struct backlog *backlog, const struct ranges *ids);

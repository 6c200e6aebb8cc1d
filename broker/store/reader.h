/* Reads indexes and messages back on a worker thread: ahead of a queue's owner, and as background chores.
 * A page has at most one read under way. What turns out to be unreadable is removed, and its backlog marked. */
#pragma once
#include "broker/store/state.h"

struct reader *reader_new(struct store *store);
/* Waits for the reads that are under way. */
void reader_drain(struct reader *reader);
/* After the last page is freed. */
void reader_free(struct reader *reader);

/* Starts reading a live entry, if it is not in memory, and those that follow it. */
void reader_look_ahead(struct backlog *backlog, uint64_t id, bool ready_only);
/* Starts reading a page's index and nothing else, for an owner that waits. */
void reader_await_index(struct page *page);
/* What was read ahead is being used, so more is worth reading. */
void reader_widen(struct backlog *backlog);
/* Calls a waiting owner back later in this pass. */
void reader_notify(struct backlog *backlog);

/* Starts the reads that waited for room. Call after the owners of finished reads have had the chance to go on. */
void reader_give_turns(struct reader *reader);

void reader_add_chore(struct page *page);
/* Starts as many chores as may run at once. */
void reader_run_chores(struct reader *reader);
bool reader_has_chores(const struct reader *reader);
/* Lets reads that the system refused be tried again. */
void reader_tick(struct reader *reader);

/* The page is being freed. */
void reader_forget(struct page *page);

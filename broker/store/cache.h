/* Keeps each pool within its limit: first by giving up messages, then by writing out slots as an index. */
#pragma once
#include "broker/store/state.h"

void cache_init(struct store *store, size_t cache_bytes);
uint64_t cache_bytes(const struct store *store);

/* Frees what is on disk already, and asks for the rest to be written. Borrowed messages become invalid. */
void cache_trim(struct store *store);
/* For a page between two reads. One that is read without a pause would otherwise never be trimmed. */
void cache_trim_page(struct page *page);
/* Adds the indexes that should leave memory to the frame that is being sealed, after its messages. */
void cache_seal(struct store *store, struct frame *frame);
/* Frees what was waiting for the batch that is now synced. */
void cache_synced(struct store *store);
/* Takes back what the frame that is not synced holds, to be written again. False, with nothing changed, if that would
 * leave a message that compaction was moving with no place at all. */
MUST_USE bool cache_unseal(struct store *store);
/* Frees the empty pages that were kept in case their queues filled again. */
void cache_sweep(struct store *store);

/* Whether its publishers must wait for the disk, transient or not. */
bool cache_must_slow(const struct backlog *backlog);

/* Messages are coming faster than the disk takes them. */
static inline bool cache_congested(const struct store *store)
{
    const struct pool *fresh = &store->pools[POOL_FRESH];
    return fresh->bytes + store->pools[POOL_DRAINING].bytes > fresh->limit + store->cache_bytes / 16;
}

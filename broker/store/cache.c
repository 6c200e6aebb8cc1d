#include "broker/store/cache.h"

#include "broker/store/page.h"
#include "broker/store/reader.h"
#include "broker/store/records.h"

enum { RECENT_TICKS = 3 };

void cache_init(struct store *store, size_t cache_bytes)
{
    for (unsigned kind = 0; kind < POOL_COUNT; kind++)
        list_init(&store->pools[kind].pages);
    store->pools[POOL_LOADED].limit = cache_bytes / 4;
    store->pools[POOL_BARE].limit = cache_bytes / 6;
    store->pools[POOL_FRESH].limit = cache_bytes / 3;
    store->cache_bytes = cache_bytes;
}

uint64_t cache_bytes(const struct store *store)
{
    uint64_t bytes = 0;
    for (unsigned kind = 0; kind < POOL_COUNT; kind++)
        bytes += store->pools[kind].bytes;
    return bytes;
}

static bool is_synced(const struct page *page, const struct slot *slot)
{
    return slot->place && slot->place < page->backlog->store->synced;
}

static void shed_messages(struct page *page)
{
    if (page_empty(page)) {
        page_free(page);
        return;
    }
    bool waits = false;
    bool wasted = false;
    bits_each(at, &page->resident) {
        struct slot *slot = page_slot(page, at);
        if (is_synced(page, slot)) {
            page_detach(page, slot);
            wasted |= (slot->flags & SLOT_UNREAD) != 0;
            slot->flags &= ~(uint32_t)(SLOT_UNREAD | SLOT_TRIGGER);
        } else if (!slot->place) {
            page_write(page, at);
            store_hurry(page->backlog->store);
        }
        waits |= slot->message != NULL;
    }
    if (wasted)
        page->backlog->ahead_bytes /= 8;
    page_move(page, waits ? POOL_DRAINING : POOL_BARE);
}

/* Gives up the messages that have been asked for, except the queue's head, which is asked for again and again.
 * Returns whether the page has some left. */
static bool shed_read_messages(struct page *page)
{
    struct range head = {0};
    ranges_next(&page->backlog->ready, 0, &head);
    bool keeps = false;
    bits_each(at, &page->resident) {
        struct slot *slot = page_slot(page, at);
        if (!(slot->flags & SLOT_UNREAD) && page->first_id + at != head.first && is_synced(page, slot))
            page_detach(page, slot);
        keeps |= slot->message != NULL;
    }
    return keeps;
}

void cache_trim_page(struct page *page)
{
    if (page->bytes > page->backlog->store->pools[POOL_LOADED].limit / 4)
        shed_read_messages(page);
}

static void trim_loaded(struct pool *loaded)
{
    while (loaded->bytes > loaded->limit) {
        struct page *page = pool_oldest(loaded);
        size_t before = page->bytes;
        bool keeps = shed_read_messages(page);
        if (keeps && page->bytes < before)
            page_move(page, POOL_LOADED);
        else if (keeps && page->bytes == loaded->bytes)
            return; /* One message may be larger than the whole pool. */
        else
            shed_messages(page);
    }
}

static bool is_recent(const struct store *store, uint32_t tick)
{
    return tick && (uint32_t)store->tick - tick <= RECENT_TICKS;
}

static uint64_t queued_bytes(const struct backlog *backlog)
{
    return backlog->live_weight + backlog->live.count * MESSAGE_OVERHEAD_BYTES;
}

/* A queue that its consumers keep short is not to blame, and is spared until the cache is far over its size. */
bool cache_must_slow(const struct backlog *backlog)
{
    const struct store *store = backlog->store;
    if (!cache_congested(store))
        return false;
    bool flowing = backlog->live.count <= 1 || is_recent(store, backlog->removed_tick);
    return !flowing || queued_bytes(backlog) > store->cache_bytes / 16 || cache_bytes(store) > 2 * store->cache_bytes;
}

/* It is young, and its queue is short and being consumed. */
static bool is_due(const struct store *store, const struct page *page)
{
    const struct backlog *backlog = page->backlog;
    return is_recent(store, page->pooled_tick) && is_recent(store, backlog->removed_tick) &&
           queued_bytes(backlog) < 2 * store->cache_bytes;
}

/* The oldest pages go, unless a consumer is about to reach them. Then the pool borrows the room that the others leave,
 * and beyond that the newest go, so that only the overflow meets the disk. */
static void trim_fresh(struct store *store)
{
    struct pool *fresh = &store->pools[POOL_FRESH];
    size_t share = store->cache_bytes / 3;
    size_t others = cache_bytes(store) - fresh->bytes - store->pools[POOL_DRAINING].bytes;
    for (struct page *oldest; (oldest = pool_oldest(fresh));) {
        bool due = is_due(store, oldest);
        fresh->limit = due && others + share < store->cache_bytes ? store->cache_bytes - others : share;
        if (fresh->bytes <= fresh->limit)
            return;
        shed_messages(due ? CONTAINER_OF(fresh->pages.previous, struct page, pool_link) : oldest);
    }
}

/* Gives up the slots for the index that is on disk. The page may be freed. */
static void leave(struct page *page)
{
    if (page_empty(page)) {
        page_free(page);
        return;
    }
    struct index *index = page_describe(page, page->leaving_place, page->leaving_size);
    index->redelivered = page->unchanged && page->all_redelivered;
    page_install_index(page, index);
    shelf_put(page);
}

static bool may_leave_at_once(const struct page *page)
{
    return page_empty(page) || (page->unchanged && !page->chore);
}

void cache_trim(struct store *store)
{
    trim_loaded(&store->pools[POOL_LOADED]);
    trim_fresh(store);
    struct pool *bare = &store->pools[POOL_BARE];
    while (bare->bytes > bare->limit && may_leave_at_once(pool_oldest(bare)))
        leave(pool_oldest(bare));
    if (bare->bytes > bare->limit)
        store_hurry(store);
}

static void write_index(struct page *page, struct frame *frame, struct buf *scratch)
{
    scratch->size = 0;
    slots_encode(page, &page->resident, scratch);
    struct blob *body = blob_copy(buf_slice(scratch));
    ASSERT(body);
    page->leaving_size = body->size;
    page->leaving_place = frame_add_body(frame, body);
    blob_unref(body);
    if (!bits_empty(&page->logged)) {
        struct index *index = page_describe(page, page->leaving_place, page->leaving_size);
        records_index(&page->backlog->store->records, page, index);
        index_free(index);
    }
    page_move(page, POOL_LEAVING);
}

void cache_seal(struct store *store, struct frame *frame)
{
    struct pool *bare = &store->pools[POOL_BARE];
    if (bare->bytes <= bare->limit)
        return;
    /* Going well below the limit lets one sync serve many pages. */
    size_t target = bare->limit - bare->limit / 8;
    struct buf scratch = {0};
    for (struct list *link = bare->pages.next; link != &bare->pages && bare->bytes > target;) {
        struct page *page = CONTAINER_OF(link, struct page, pool_link);
        link = link->next;
        if (may_leave_at_once(page))
            leave(page);
        else if (!page->index && !page->chore)
            write_index(page, frame, &scratch);
    }
    buf_deinit(&scratch);
    /* A page has one index, so an old one must be read and merged in first. That is dear, so it is the last resort. */
    while (bare->bytes > target) {
        struct page *page = pool_oldest(bare);
        page_move(page, POOL_READING);
        reader_add_chore(page);
    }
}

void cache_synced(struct store *store)
{
    for (struct page *page; (page = pool_oldest(&store->pools[POOL_LEAVING]));)
        leave(page);
    struct list draining;
    list_init(&draining);
    list_splice(&draining, &store->pools[POOL_DRAINING].pages);
    for (struct list *link; (link = list_pop(&draining));)
        shed_messages(CONTAINER_OF(link, struct page, pool_link));
}

static bool is_moving(const struct page *page)
{
    bits_each(at, &page->resident)
        if (page_slot(page, at)->flags & SLOT_MOVED && !is_synced(page, page_slot(page, at)))
            return true;
    return false;
}

static void unseal_page(struct page *page)
{
    bits_each(at, &page->resident) {
        struct slot *slot = page_slot(page, at);
        if (slot->place && !is_synced(page, slot)) {
            slot->place = 0;
            bits_remove(&page->logged, at);
            page_write(page, at);
        }
    }
}

bool cache_unseal(struct store *store)
{
    for (unsigned kind = 0; kind < POOL_COUNT; kind++)
        list_each(link, &store->pools[kind].pages)
            if (is_moving(CONTAINER_OF(link, struct page, pool_link)))
                return false;
    for (struct page *page; (page = pool_oldest(&store->pools[POOL_LEAVING]));)
        page_move(page, POOL_BARE);
    for (unsigned kind = 0; kind < POOL_COUNT; kind++)
        list_each(link, &store->pools[kind].pages)
            unseal_page(CONTAINER_OF(link, struct page, pool_link));
    return true;
}

void cache_sweep(struct store *store)
{
    for (struct list *link; (link = list_pop(&store->lingering));) {
        struct page *tail = CONTAINER_OF(link, struct backlog, linger_link)->tail;
        if (tail && page_empty(tail))
            page_free(tail);
    }
}

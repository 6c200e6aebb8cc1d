#include "broker/store/cache.h"

#include "broker/store/page.h"
#include "broker/store/reader.h"
#include "broker/store/records.h"

void cache_init(struct store *store, size_t cache_bytes)
{
    for (unsigned kind = 0; kind < POOL_COUNT; kind++)
        list_init(&store->pools[kind].pages);
    store->pools[POOL_LOADED].limit = cache_bytes / 4;
    store->pools[POOL_BARE].limit = cache_bytes / 6;
    store->pools[POOL_FRESH].limit = cache_bytes - cache_bytes / 4 - cache_bytes / 6;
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

void cache_trim(struct store *store)
{
    struct pool *fresh = &store->pools[POOL_FRESH];
    while (fresh->bytes > fresh->limit)
        shed_messages(pool_oldest(fresh));
    trim_loaded(&store->pools[POOL_LOADED]);
    if (store->pools[POOL_BARE].bytes > store->pools[POOL_BARE].limit)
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
    struct buf scratch = {0};
    /* Going well below the limit lets one sync serve many pages. */
    while (bare->bytes > bare->limit - bare->limit / 8) {
        struct page *page = pool_oldest(bare);
        if (page_empty(page)) {
            page_free(page);
        } else if (page->index || page->chore) {
            page_move(page, POOL_READING); /* A page has one index, so the old one is merged in first. */
            reader_add_chore(page);
        } else {
            write_index(page, frame, &scratch);
        }
    }
    buf_deinit(&scratch);
}

void cache_synced(struct store *store)
{
    for (struct page *page; (page = pool_oldest(&store->pools[POOL_LEAVING]));) {
        if (page_empty(page))
            page_free(page);
        else
            page_install_index(page, page_describe(page, page->leaving_place, page->leaving_size));
    }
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

/* Pages and their slots. These calls keep the backlog's weights and the pools' bytes, but not its sets of ids. */
#pragma once
#include "broker/store/shelf.h"

enum { MESSAGE_OVERHEAD_BYTES = sizeof(struct blob) + 16 };

struct page *page_new(struct backlog *backlog, uint64_t id);
void page_free(struct page *page);

static inline bool page_covers(const struct page *page, uint64_t id)
{
    return page && id - page->first_id < PAGE_IDS;
}

/* NULL if there is none. */
static inline struct page *page_find(struct backlog *backlog, uint64_t id)
{
    if (LIKELY(page_covers(backlog->recent, id)))
        return backlog->recent;
    if (page_covers(backlog->tail, id))
        return backlog->tail;
    struct page *page = idmap_get(&backlog->pages, id / PAGE_IDS);
    return backlog->recent = page ? page : shelf_take(backlog, id);
}

static inline struct page *page_get(struct backlog *backlog, uint64_t id)
{
    struct page *page = page_find(backlog, id);
    return page ? page : page_new(backlog, id);
}

static inline bool page_empty(const struct page *page)
{
    return !page->index && bits_empty(&page->resident);
}

static inline struct bits page_live(const struct page *page)
{
    return page->index ? bits_or(page->resident, page->index->ids) : page->resident;
}

static inline struct slot *page_slot(const struct page *page, unsigned at)
{
    return &page->slots[at & (page->capacity - 1U)];
}

static inline struct page *pool_oldest(const struct pool *pool)
{
    return list_empty(&pool->pages) ? NULL : CONTAINER_OF(pool->pages.next, struct page, pool_link);
}

static inline bool page_is_in(const struct page *page, enum pool_kind kind)
{
    return page->pool == &page->backlog->store->pools[kind];
}

/* Makes it the pool's most recently used page. */
void page_move(struct page *page, enum pool_kind kind);

/* Makes room for the slots of these ids. */
void page_widen(struct page *page, struct bits ids);

/* Makes an id resident. The page must be in a pool, and its `ready` bit already right. The caller fills the slot, with
 * this weight and no message. */
static inline struct slot *page_insert(struct page *page, unsigned at, uint32_t weight)
{
    if (UNLIKELY(at - page->base >= page->capacity))
        page_widen(page, bits_range(at, at));
    bits_add(&page->resident, at);
    page->backlog->live_weight += weight;
    if (bits_has(&page->ready, at))
        page->backlog->ready_weight += weight;
    return page_slot(page, at);
}

/* Takes over a reference to the message. */
static inline void page_attach(struct page *page, struct slot *slot, struct blob *message)
{
    slot->message = message;
    page->bytes += MESSAGE_OVERHEAD_BYTES + (size_t)slot->size;
    page->pool->bytes += MESSAGE_OVERHEAD_BYTES + (size_t)slot->size;
}

static inline void page_detach(struct page *page, struct slot *slot)
{
    if (!slot->message)
        return;
    blob_unref(slot->message);
    slot->message = NULL;
    page->bytes -= MESSAGE_OVERHEAD_BYTES + (size_t)slot->size;
    page->pool->bytes -= MESSAGE_OVERHEAD_BYTES + (size_t)slot->size;
}

/* Puts a resident slot, which has its message, into the next batch, whenever that is. */
static inline void page_write(struct page *page, unsigned at)
{
    bits_add(&page->unwritten, at);
    if (!list_linked(&page->write_link))
        list_push(&page->backlog->store->unwritten, &page->write_link);
}

/* Calls back for each run of the log that the page needs, perhaps several times for one segment. */
void page_each_use(const struct page *page, void (*each)(void *owner, struct use use), void *owner);

/* Describes the resident slots as an index at this place. The caller frees or installs it. */
struct index *page_describe(const struct page *page, uint64_t place, uint32_t size);
/* Drops every resident slot, which the index replaces. The page owns it from now on. */
void page_install_index(struct page *page, struct index *index);
void page_drop_index(struct page *page);
/* Corrects what it can after indexed ids were held, released or removed, and has the index read for the rest. */
void page_index_changed(struct page *page);
void page_add_mark(struct page *page, struct mark mark);
void index_free(struct index *index);

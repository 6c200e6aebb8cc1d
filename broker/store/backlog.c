#include "broker/store/cache.h"
#include "broker/store/commit.h"
#include "broker/store/lookup_state.h"
#include "broker/store/page.h"
#include "broker/store/reader.h"
#include "broker/store/records.h"

/* While the disk takes nothing, delivery counts beyond this wait for a checkpoint instead of piling up. */
enum { MAX_WAITING_RECORD_BYTES = 8 << 20 };
enum { PICK_AHEAD_BYTES = 16 << 10 };

static struct slice key_bytes(const struct backlog_key *key)
{
    return slice_of(key, sizeof *key);
}

struct backlog *backlog_get(struct store *store, struct backlog_key key)
{
    struct backlog *backlog = map_get(&store->backlogs, key_bytes(&key));
    if (backlog)
        return backlog;
    backlog = xcalloc(1, sizeof *backlog);
    backlog->store = store;
    backlog->key = key;
    map_put(&store->backlogs, key_bytes(&backlog->key), backlog);
    return backlog;
}

struct backlog *backlog_open(struct store *store, struct backlog_key key, void (*on_loaded)(void *owner), void *owner)
{
    struct backlog *backlog = backlog_get(store, key);
    if (store->loss && !backlog->opened && !backlog->logged)
        backlog_set_damaged(backlog, true);
    backlog->opened = true;
    backlog->on_loaded = on_loaded;
    backlog->owner = owner;
    return backlog;
}

void backlog_set_lasting(struct backlog *backlog)
{
    backlog->lasting = true;
}

void backlog_close(struct backlog *backlog)
{
    backlog->opened = backlog->waiting = false;
    backlog->on_loaded = NULL;
    list_remove(&backlog->loaded_link);
}

/* The part of a range of ids that lies in one page. */
struct span {
    struct page *page;
    unsigned first, last;
    uint64_t next_id, last_id;
};

static inline struct span span_over(uint64_t first, uint64_t last)
{
    return (struct span){.next_id = first, .last_id = min_u64(last, UINT64_MAX - 1)};
}

/* Moves to the next page that may have members of `set`. The page before it may have been freed. */
static inline bool span_next(struct span *span, struct backlog *backlog, const struct ranges *set)
{
    uint64_t id = span->next_id;
    if (id > span->last_id)
        return false;
    if (!page_covers(backlog->recent, id)) {
        struct range run;
        if (!ranges_next(set, id, &run) || run.first > span->last_id)
            return false;
        id = run.first;
        backlog->recent = page_find(backlog, id);
    }
    span->page = backlog->recent;
    uint64_t last = min_u64(span->last_id, span->page->first_id + (PAGE_IDS - 1));
    span->first = id % PAGE_IDS;
    span->last = last % PAGE_IDS;
    span->next_id = last + 1;
    return true;
}

/* Whether the span has any indexed ids; *out is then those. */
static inline bool span_indexed(const struct span *span, struct bits *out)
{
    if (LIKELY(!span->page->index))
        return false;
    *out = bits_and(span->page->index->ids, bits_range(span->first, span->last));
    return !bits_empty(out);
}

void backlog_free(struct backlog *backlog)
{
    struct store *store = backlog->store;
    backlog->waiting = false;
    lookup_close(backlog);
    for (struct span span = span_over(0, UINT64_MAX); span_next(&span, backlog, &backlog->live);)
        page_free(span.page);
    if (backlog->tail)
        page_free(backlog->tail);
    if (store->records.selected == backlog)
        store->records.selected = NULL;
    list_remove(&backlog->removed_link);
    list_remove(&backlog->loaded_link);
    list_remove(&backlog->linger_link);
    list_remove(&backlog->turn_link);
    arrivals_deinit(&backlog->arrivals);
    map_remove(&store->backlogs, key_bytes(&backlog->key));
    idmap_deinit(&backlog->pages);
    idmap_deinit(&backlog->shelves);
    ranges_deinit(&backlog->live);
    ranges_deinit(&backlog->ready);
    ranges_deinit(&backlog->removed);
    free(backlog);
}

void backlog_destroy(struct backlog *backlog)
{
    struct store *store = backlog->store;
    if (backlog->logged)
        records_destroy(&store->records, backlog);
    store_note_garbage(store);
    store_wake(store);
    lookup_stop(backlog);
    backlog_free(backlog);
}

void backlog_destroy_unopened(struct store *store)
{
    struct list unopened;
    list_init(&unopened);
    size_t position = 0;
    for (struct backlog *backlog; (backlog = map_next(&store->backlogs, &position));)
        if (!backlog->opened)
            list_push(&unopened, &backlog->loaded_link);
    for (struct list *link; (link = list_pop(&unopened));)
        backlog_destroy(CONTAINER_OF(link, struct backlog, loaded_link));
    if (store->loss) {
        store->loss = false;
        records_loss(&store->records, false);
        store_wake(store);
    }
}

bool backlog_damaged(const struct backlog *backlog)
{
    return backlog->damaged;
}

void backlog_set_damaged(struct backlog *backlog, bool damaged)
{
    if (backlog->damaged == damaged)
        return;
    backlog->damaged = damaged;
    records_damage(&backlog->store->records, backlog);
    store_wake(backlog->store);
}

void backlog_mend(struct backlog *backlog)
{
    backlog_set_damaged(backlog, false);
}

static struct page *change_tail(struct backlog *backlog, uint64_t id)
{
    struct page *old = backlog->tail;
    bool busy = page_covers(old, id - 1) && old->capacity == PAGE_IDS && page_is_in(old, POOL_FRESH);
    if (old && page_empty(old))
        page_free(old);
    struct page *page = backlog->tail = page_get(backlog, id);
    if (busy) { /* It would otherwise double its slots eight times. */
        page_move(page, POOL_FRESH);
        page_widen(page, bits_range(0, PAGE_IDS - 1));
    }
    return page;
}

bool backlog_refuses(const struct backlog *backlog)
{
    return UNLIKELY(commit_failing(backlog->store->commit)) && cache_must_slow(backlog);
}

uint64_t backlog_add(struct backlog *backlog, const struct entry *entry)
{
    struct store *store = backlog->store;
    uint64_t added = ranges_add(&backlog->live, entry->id, entry->id);
    ASSERT(added == 1);
    ranges_add(&backlog->ready, entry->id, entry->id);
    arrivals_note(&backlog->arrivals, &backlog->live, (struct arrival){entry->id, loop_wall_ms(store->loop)});

    struct page *page = LIKELY(page_covers(backlog->tail, entry->id)) ? backlog->tail : change_tail(backlog, entry->id);
    struct pool *fresh = &store->pools[POOL_FRESH];
    if (UNLIKELY(page->pool != fresh))
        page_move(page, POOL_FRESH);
    unsigned at = entry->id % PAGE_IDS;
    bits_add(&page->ready, at);
    struct slot *slot = page_insert(page, at, entry->weight);
    *slot = (struct slot){
        .deadline_ms = entry->deadline_ms,
        .size = entry->message->size,
        .weight = entry->weight,
        .deliveries = entry->deliveries,
        .flags = (entry->persistent ? SLOT_PERSISTENT : 0U) | (entry->redelivered ? SLOT_REDELIVERED : 0U),
    };
    page_attach(page, slot, blob_ref(entry->message));
    if (UNLIKELY(backlog->lookup))
        lookup_add(backlog->lookup, entry);

    if (entry->persistent) {
        page_write(page, at);
        return store_hurry(store);
    }
    if (LIKELY(fresh->bytes + store->pools[POOL_DRAINING].bytes <= fresh->limit))
        return 0;
    store_schedule(store);
    return cache_must_slow(backlog) ? store_hurry(store) : 0;
}

static inline enum entry_read read_entry(struct page *page, uint64_t id, bool ready_only, struct entry *out)
{
    unsigned at = id % PAGE_IDS;
    struct slot *slot = bits_has(&page->resident, at) ? page_slot(page, at) : NULL;
    if (UNLIKELY(!slot || !slot->message)) {
        page->backlog->waiting = true;
        reader_look_ahead(page->backlog, id, ready_only);
        return ENTRY_LOADING;
    }
    *out = (struct entry){
        .id = id,
        .message = slot->message,
        .deadline_ms = slot->deadline_ms,
        .weight = slot->weight,
        .deliveries = slot->deliveries,
        .persistent = (slot->flags & SLOT_PERSISTENT) != 0,
        .redelivered = (slot->flags & SLOT_REDELIVERED) != 0,
    };
    if (UNLIKELY(slot->flags & SLOT_UNREAD)) {
        bool trigger = (slot->flags & SLOT_TRIGGER) != 0;
        slot->flags &= ~(uint32_t)(SLOT_UNREAD | SLOT_TRIGGER);
        if (trigger) {
            reader_widen(page->backlog);
            reader_look_ahead(page->backlog, id, ready_only);
        }
    }
    return ENTRY_FOUND;
}

enum entry_read backlog_peek(struct backlog *backlog, struct entry *out)
{
    struct range run;
    if (!backlog->ready.count || !ranges_next(&backlog->ready, 0, &run))
        return ENTRY_NONE;
    return read_entry(page_find(backlog, run.first), run.first, true, out);
}

enum entry_read backlog_read(struct backlog *backlog, uint64_t id, struct entry *out)
{
    struct page *page = page_find(backlog, id);
    unsigned at = id % PAGE_IDS;
    if (!page || !(bits_has(&page->resident, at) || (page->index && bits_has(&page->index->ids, at))))
        return ENTRY_NONE;
    return read_entry(page, id, false, out);
}

enum entry_read backlog_pick(struct backlog *backlog, uint64_t id, struct entry *out)
{
    struct page *page = page_find(backlog, id);
    unsigned at = id % PAGE_IDS;
    struct slot *slot = page && bits_has(&page->resident, at) ? page_slot(page, at) : NULL;
    if (slot && slot->message)
        slot->flags &= ~(uint32_t)SLOT_TRIGGER;
    else
        backlog->ahead_bytes = PICK_AHEAD_BYTES;
    return backlog_read(backlog, id, out);
}

void backlog_hold(struct backlog *backlog, uint64_t first, uint64_t last)
{
    for (struct span span = span_over(first, last); span_next(&span, backlog, &backlog->ready);) {
        struct page *page = span.page;
        struct bits indexed;
        if (span_indexed(&span, &indexed)) {
            page->ready = bits_without(page->ready, indexed);
            page_index_changed(page);
        }
        for (unsigned at = span.first; at <= span.last && page->slots; at++) {
            if (bits_has(&page->ready, at)) {
                bits_remove(&page->ready, at);
                backlog->ready_weight -= page_slot(page, at)->weight;
            }
        }
    }
    ranges_remove(&backlog->ready, first, last);
}

static void add_runs(struct ranges *set, const struct page *page, const struct bits *ids)
{
    struct bits gaps = bits_without(bits_range(0, BITS - 1), *ids);
    for (unsigned first = bits_next(ids, 0), end; first < BITS; first = bits_next(ids, end)) {
        end = bits_next(&gaps, first);
        ranges_add(set, page->first_id + first, page->first_id + end - 1);
    }
}

void backlog_admit(struct page *page, const struct bits *ids)
{
    add_runs(&page->backlog->live, page, ids);
    add_runs(&page->backlog->ready, page, ids);
    page->ready = bits_or(page->ready, *ids);
}

void backlog_release(struct backlog *backlog, uint64_t first, uint64_t last)
{
    for (struct span span = span_over(first, last); span_next(&span, backlog, &backlog->live);) {
        struct page *page = span.page;
        struct bits held = bits_without(bits_and(page_live(page), bits_range(span.first, span.last)), page->ready);
        add_runs(&backlog->ready, page, &held);
        page->ready = bits_or(page->ready, held);
        struct bits resident = bits_and(held, page->resident);
        bits_each(at, &resident)
            backlog->ready_weight += page_slot(page, at)->weight;
        if (!bits_within(held, resident))
            page_index_changed(page);
    }
}

bool backlog_mark(struct backlog *backlog, uint64_t first, uint64_t last, uint8_t deliveries)
{
    bool logged = false;
    for (struct span span = span_over(first, last); span_next(&span, backlog, &backlog->live);) {
        struct page *page = span.page;
        struct bits range = bits_range(span.first, span.last);
        struct bits ids = bits_and(range, page->logged);
        logged |= !bits_empty(&ids);
        if (span_indexed(&span, &ids))
            page_add_mark(page, (struct mark){(uint8_t)span.first, (uint8_t)span.last, deliveries});
        ids = bits_and(range, page->resident);
        bits_each(at, &ids) {
            page_slot(page, at)->flags |= SLOT_REDELIVERED;
            page_slot(page, at)->deliveries += deliveries;
        }
        if (page_is_in(page, POOL_LEAVING))
            page_move(page, POOL_BARE); /* The index that is being written is out of date. */
        page->unchanged = false;
        shelf_put(page);
    }
    return logged;
}

void backlog_count_delivery(struct backlog *backlog, uint64_t first, uint64_t last)
{
    struct store *store = backlog->store;
    if (!backlog->lasting && backlog_mark(backlog, first, last, 1) &&
        store->records.bytes.size < MAX_WAITING_RECORD_BYTES) {
        records_count(&store->records, backlog, first, last);
        store_wake(store);
    }
}

/* Each returns whether any of the ids was logged. */
static bool remove_indexed(struct page *page, struct bits ids)
{
    struct bits logged = bits_and(ids, page->logged);
    page->ready = bits_without(page->ready, ids);
    page->logged = bits_without(page->logged, ids);
    page->index->ids = bits_without(page->index->ids, ids);
    page->index->inexact = true;
    store_note_garbage(page->backlog->store);
    page_index_changed(page);
    return !bits_empty(&logged);
}

static inline bool remove_resident(struct page *page, unsigned at)
{
    struct slot *slot = page_slot(page, at);
    page->backlog->live_weight -= slot->weight;
    if (bits_has(&page->ready, at))
        page->backlog->ready_weight -= slot->weight;
    page_detach(page, slot);
    bits_remove(&page->resident, at);
    bits_remove(&page->ready, at);
    bits_remove(&page->unwritten, at);
    if (slot->place)
        store_note_garbage(page->backlog->store);
    if (!bits_has(&page->logged, at))
        return false;
    bits_remove(&page->logged, at);
    return true;
}

void backlog_remove(struct backlog *backlog, uint64_t first, uint64_t last)
{
    struct store *store = backlog->store;
    bool logged = false;
    for (struct span span = span_over(first, last); span_next(&span, backlog, &backlog->live);) {
        struct page *page = span.page;
        struct bits indexed;
        if (span_indexed(&span, &indexed))
            logged |= remove_indexed(page, indexed);
        for (unsigned at = span.first; at <= span.last && page->slots; at++)
            if (bits_has(&page->resident, at))
                logged |= remove_resident(page, at);
        if (!page_empty(page))
            continue;
        /* A queue that keeps running empty would otherwise allocate a page for each message. */
        if (page != backlog->tail || !page->slots)
            page_free(page);
        else if (!list_linked(&backlog->linger_link))
            list_push(&store->lingering, &backlog->linger_link);
    }
    ranges_remove(&backlog->live, first, last);
    if (backlog->ready.count)
        ranges_remove(&backlog->ready, first, last);
    if (logged) {
        ranges_add(&backlog->removed, first, min_u64(last, UINT64_MAX - 1));
        if (!list_linked(&backlog->removed_link))
            list_push(&store->removed, &backlog->removed_link);
    }
    backlog->removed_tick = (uint32_t)store->tick;
    if (UNLIKELY(backlog->waiting))
        reader_notify(backlog); /* What the owner waits for may be gone. */
    store_wake(store);
}

const struct ranges *backlog_live(const struct backlog *backlog)
{
    return &backlog->live;
}

const struct ranges *backlog_ready(const struct backlog *backlog)
{
    return &backlog->ready;
}

uint64_t backlog_live_weight(const struct backlog *backlog)
{
    return backlog->live_weight;
}

uint64_t backlog_ready_weight(const struct backlog *backlog)
{
    return backlog->ready_weight;
}

uint64_t backlog_oldest_ms(const struct backlog *backlog, const struct ranges *ids)
{
    return arrivals_oldest(&backlog->arrivals, ids, backlog->store->opened_wall_ms);
}

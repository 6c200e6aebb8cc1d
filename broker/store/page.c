#include "broker/store/page.h"

#include "broker/store/reader.h"

enum { MARKS_BEFORE_READ = 16 };

struct page *page_new(struct backlog *backlog, uint64_t id)
{
    struct page *page = xmalloc(sizeof *page);
    *page = (struct page){.backlog = backlog, .first_id = id - id % PAGE_IDS};
    idmap_put(&backlog->pages, id / PAGE_IDS, page);
    return page;
}

static void leave_pool(struct page *page)
{
    if (page->pool)
        page->pool->bytes -= page->bytes;
    page->pool = NULL;
    list_remove(&page->pool_link);
}

void page_move(struct page *page, enum pool_kind kind)
{
    leave_pool(page);
    page->pool = &page->backlog->store->pools[kind];
    page->pool->bytes += page->bytes;
    page->unchanged &= kind != POOL_FRESH;
    page->pooled_tick = (uint32_t)page->backlog->store->tick;
    list_push(&page->pool->pages, &page->pool_link);
}

static void drop_slots(struct page *page)
{
    bits_each(at, &page->resident) {
        struct slot *slot = page_slot(page, at);
        page_detach(page, slot);
        page->backlog->live_weight -= slot->weight;
        if (bits_has(&page->ready, at))
            page->backlog->ready_weight -= slot->weight;
    }
    leave_pool(page);
    free(page->slots);
    page->slots = NULL;
    page->resident = (struct bits){0};
    page->capacity = 0;
    page->bytes = 0;
}

void page_free(struct page *page)
{
    struct backlog *backlog = page->backlog;
    reader_forget(page);
    drop_slots(page);
    page_drop_index(page);
    list_remove(&page->write_link);
    idmap_remove(&backlog->pages, page->first_id / PAGE_IDS);
    if (backlog->tail == page)
        backlog->tail = NULL;
    if (backlog->recent == page)
        backlog->recent = NULL;
    free(page);
}

void page_widen(struct page *page, struct bits ids)
{
    ids = bits_or(ids, page->resident);
    unsigned first = bits_next(&ids, 0);
    unsigned last = bits_last(&ids);
    page->base = (uint16_t)first;
    if (last - first < page->capacity)
        return;

    unsigned capacity = 1;
    while (capacity <= last - first)
        capacity *= 2;
    struct slot *slots = xmalloc(capacity * sizeof *slots);
    bits_each(moved, &page->resident)
        slots[moved & (capacity - 1)] = *page_slot(page, moved);
    free(page->slots);
    size_t grown = (capacity - page->capacity) * sizeof *slots;
    page->bytes += grown;
    page->pool->bytes += grown;
    page->slots = slots;
    page->capacity = (uint16_t)capacity;
}

/* Neighbouring slots in one segment make one use. */
static uint32_t find_uses(const struct page *page, struct use uses[PAGE_IDS])
{
    uint32_t count = 0;
    const struct segment *segment = NULL;
    bits_each(at, &page->resident) {
        const struct slot *slot = page_slot(page, at);
        if (!slot->place)
            continue;
        if (!segment || slot->place < segment->base || slot->place >= segment->end) {
            segment = segments_find(&page->backlog->store->segments, slot->place);
            uses[count++] = (struct use){slot->place, 0};
        }
        uses[count - 1].bytes += BODY_HEADER_BYTES + (uint64_t)slot->size;
    }
    return count;
}

void page_each_use(const struct page *page, void (*each)(void *owner, struct use use), void *owner)
{
    struct use uses[PAGE_IDS];
    uint32_t count = find_uses(page, uses);
    for (uint32_t i = 0; i < count; i++)
        each(owner, uses[i]);
    if (page->unchanged)
        each(owner, (struct use){page->leaving_place, BODY_HEADER_BYTES + (uint64_t)page->leaving_size});
    const struct index *index = page->index;
    if (!index)
        return;
    each(owner, (struct use){index->place, BODY_HEADER_BYTES + (uint64_t)index->size});
    for (uint32_t i = 0; i < index->use_count; i++)
        each(owner, index->uses[i]);
}

struct index *page_describe(const struct page *page, uint64_t place, uint32_t size)
{
    struct use uses[PAGE_IDS];
    uint32_t count = find_uses(page, uses);
    struct index *index = xmalloc(sizeof *index + count * sizeof *uses);
    *index = (struct index){.ids = page->resident, .place = place, .size = size, .use_count = count};
    memcpy(index->uses, uses, count * sizeof *uses);
    bits_each(at, &page->resident) {
        uint32_t weight = page_slot(page, at)->weight;
        index->weight += weight;
        index->ready_weight += bits_has(&page->ready, at) ? weight : 0;
        index->logged_weight += bits_has(&page->logged, at) ? weight : 0;
    }
    return index;
}

void page_install_index(struct page *page, struct index *index)
{
    ASSERT(!page->index && bits_empty(&page->unwritten));
    drop_slots(page);
    page->index = index;
    page->unchanged = false;
    page->backlog->live_weight += index->weight;
    page->backlog->ready_weight += index->ready_weight;
}

void index_free(struct index *index)
{
    free(index->marks);
    free(index);
}

void page_drop_index(struct page *page)
{
    if (!page->index)
        return;
    page->backlog->live_weight -= page->index->weight;
    page->backlog->ready_weight -= page->index->ready_weight;
    index_free(page->index);
    page->index = NULL;
}

void page_index_changed(struct page *page)
{
    struct index *index = page->index;
    if (bits_empty(&index->ids)) {
        page_drop_index(page);
        return;
    }
    struct bits ready = bits_and(index->ids, page->ready);
    bool uniform = bits_empty(&ready) || bits_within(index->ids, ready);
    if (uniform) {
        page->backlog->ready_weight -= index->ready_weight;
        index->ready_weight = bits_empty(&ready) ? 0 : index->weight;
        page->backlog->ready_weight += index->ready_weight;
    }
    if (!uniform || index->inexact)
        reader_add_chore(page);
}

void page_add_mark(struct page *page, struct mark mark)
{
    struct index *index = page->index;
    if (!mark.deliveries && bits_within(index->ids, bits_range(mark.first, mark.last))) {
        index->redelivered = true;
        return;
    }
    index->marks = xrealloc(index->marks, (index->mark_count + 1) * sizeof mark);
    index->marks[index->mark_count++] = mark;
    if (index->mark_count > MARKS_BEFORE_READ)
        reader_add_chore(page);
}

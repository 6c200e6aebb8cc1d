#include "broker/store/shelf.h"

#include "broker/store/page.h"

enum { SHELF_PAGES = 32, SHELF_IDS = SHELF_PAGES * PAGE_IDS };

/* What is left of a page and its index. */
struct spine {
    uint64_t index_place, use_place;
    uint32_t index_size, use_bytes, weight; /* The size is zero where there is no page. */
    bool redelivered;
};

struct shelf {
    uint64_t first_id;
    unsigned count;
    struct spine spines[SHELF_PAGES];
};

static bool is_plain(const struct page *page)
{
    const struct index *index = page->index;
    if (!index || page == page->backlog->tail || page->chore || page->fetch)
        return false;
    return bits_within(bits_range(0, BITS - 1), bits_and(index->ids, bits_and(page->ready, page->logged))) &&
           !page->pool && !index->inexact && !index->mark_count && index->use_count == 1 && index->size &&
           index->ready_weight == index->weight && (index->weight | index->uses[0].bytes) <= UINT32_MAX;
}

void shelf_put(struct page *page)
{
    if (!is_plain(page))
        return;
    struct backlog *backlog = page->backlog;
    struct shelf *shelf = idmap_get(&backlog->shelves, page->first_id / SHELF_IDS);
    if (!shelf) {
        shelf = xcalloc(1, sizeof *shelf);
        shelf->first_id = page->first_id - page->first_id % SHELF_IDS;
        idmap_put(&backlog->shelves, page->first_id / SHELF_IDS, shelf);
    }
    struct index *index = page->index;
    shelf->count++;
    shelf->spines[page->first_id % SHELF_IDS / PAGE_IDS] = (struct spine){.index_place = index->place,
                                                                          .use_place = index->uses[0].place,
                                                                          .index_size = index->size,
                                                                          .use_bytes = (uint32_t)index->uses[0].bytes,
                                                                          .weight = (uint32_t)index->weight,
                                                                          .redelivered = index->redelivered};
    page->index = NULL; /* So that its weight stays the backlog's. */
    index_free(index);
    page_free(page);
}

static struct index *index_new(void)
{
    return xmalloc(sizeof(struct index) + sizeof(struct use));
}

static void unfold(const struct spine *spine, struct page *page)
{
    page->ready = page->logged = bits_range(0, BITS - 1);
    *page->index = (struct index){.ids = page->ready,
                                  .place = spine->index_place,
                                  .size = spine->index_size,
                                  .use_count = 1,
                                  .redelivered = spine->redelivered,
                                  .weight = spine->weight,
                                  .ready_weight = spine->weight,
                                  .logged_weight = spine->weight};
    page->index->uses[0] = (struct use){spine->use_place, spine->use_bytes};
}

struct page *shelf_take(struct backlog *backlog, uint64_t id)
{
    struct shelf *shelf = idmap_get(&backlog->shelves, id / SHELF_IDS);
    struct spine *spine = shelf ? &shelf->spines[id % SHELF_IDS / PAGE_IDS] : NULL;
    if (!spine || !spine->index_size)
        return NULL;
    struct page *page = page_new(backlog, id);
    page->index = index_new();
    unfold(spine, page);
    spine->index_size = 0;
    if (!--shelf->count)
        free(idmap_remove(&backlog->shelves, id / SHELF_IDS));
    return page;
}

void shelf_each_page(struct backlog *backlog, void (*each)(void *owner, const struct page *page), void *owner)
{
    const struct page *page;
    for (size_t at = 0; (page = idmap_next(&backlog->pages, &at));)
        each(owner, page);
    if (!backlog->shelves.count)
        return;
    struct page shown = {.backlog = backlog, .index = index_new()};
    const struct shelf *shelf;
    for (size_t at = 0; (shelf = idmap_next(&backlog->shelves, &at));) {
        for (uint64_t i = 0; i < SHELF_PAGES; i++) {
            if (!shelf->spines[i].index_size)
                continue;
            shown.first_id = shelf->first_id + i * PAGE_IDS;
            unfold(&shelf->spines[i], &shown);
            each(owner, &shown);
        }
    }
    index_free(shown.index);
}

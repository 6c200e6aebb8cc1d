/* Questions that slots answer, so that at most an index is read, and no message. */
#include "broker/store/page.h"
#include "broker/store/reader.h"

enum entry_read backlog_describe(struct backlog *backlog, uint64_t id, struct entry *out)
{
    if (!ranges_contain(&backlog->live, id))
        return ENTRY_NONE;
    struct page *page = page_find(backlog, id);
    if (!bits_has(&page->resident, id % PAGE_IDS)) {
        reader_await_index(page);
        return ENTRY_LOADING;
    }
    const struct slot *slot = page_slot(page, id % PAGE_IDS);
    *out = (struct entry){.id = id, .deadline_ms = slot->deadline_ms, .weight = slot->weight};
    return ENTRY_FOUND;
}

uint64_t backlog_skip(struct backlog *backlog, uint64_t id, uint64_t weight)
{
    for (struct range run; weight && ranges_next(&backlog->live, id, &run);) {
        struct page *page = page_find(backlog, run.first);
        unsigned at = run.first % PAGE_IDS;
        const struct index *index = page->index;
        if (!index) {
            weight -= min_u64(weight, page_slot(page, at)->weight);
            id = run.first + 1;
        } else if (!index->inexact && index->weight <= weight && bits_empty(&page->resident)) {
            weight -= index->weight;
            id = page->first_id + PAGE_IDS;
        } else {
            reader_await_index(page);
            break;
        }
    }
    return id;
}

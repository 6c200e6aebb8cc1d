/* Shelves keep the cold pages of a long backlog in a fourteenth of their memory.
 *
 * A page can be shelved when nothing about it is unusual: all its ids are ready, logged and indexed, and its messages
 * lie in one segment. page_find takes it off its shelf again, without any reading, so only what walks over all of a
 * backlog's pages needs to know. Shelving changes no weights and no sets of ids. */
#pragma once
#include "broker/store/state.h"

/* Frees the page if it can be shelved. */
void shelf_put(struct page *page);
/* NULL if the id's page is not on a shelf. */
struct page *shelf_take(struct backlog *backlog, uint64_t id);

/* Calls back for each page, shelved or not, in no order. The callback must not change the backlog or keep the page. */
void shelf_each_page(struct backlog *backlog, void (*each)(void *owner, const struct page *page), void *owner);

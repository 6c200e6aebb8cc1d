/* What a request's query asks of an answer: `columns`, and for a list `sort`, `sort_reverse`, `name`, `use_regex`,
 * `page` and `page_size`. Rows are kept as text, which is far smaller than they are.
 *
 * A listing touches nothing but itself, so it may be used on any one thread at a time. */
#pragma once
#include "broker/http/server.h"

struct listing;

enum { LISTING_PAGE_ROWS = 100, LISTING_MAX_PAGE_ROWS = 500 };

/* The codes of errors. listing_fault_name gives RabbitMQ's word for each. */
enum listing_fault { LISTING_MALFORMED, LISTING_BAD_PAGE, LISTING_PAST_END };
const char *listing_fault_name(int fault);

/* True for the names above. */
bool listing_reads(const char *parameter);

/* NULL if the query is invalid. */
struct listing *listing_new(const struct http_call *call, struct error *error);
/* Accepts NULL. */
void listing_free(struct listing *listing);

/* False if the answer would be the same without this field of the rows. */
bool listing_needs(const struct listing *listing, const char *field);

/* Borrows the row. */
void listing_add(struct listing *listing, json_t *row);
size_t listing_size(const struct listing *listing);
/* The most memory that writing its rows will take. The names that a scout keeps do not count. */
size_t listing_bytes(const struct listing *listing);

/* Appends the rows as an array, or as a page of them. */
MUST_USE bool listing_write(struct listing *listing, struct buf *out, struct error *error);
/* Appends the first row alone. There must be one. */
void listing_write_first(const struct listing *listing, struct buf *out);
/* Appends the columns of a value that is no list. */
void listing_write_value(const struct listing *listing, json_t *value, struct buf *out);

/* Makes a page in two rounds, so that only its own rows are built in full. In the first, rows need only what finds
 * and sorts them, and listing_write gives an array of the page's `vhost` and `name`. Then add those rows, in full, and
 * write again. False, with nothing changed, if the query asks for no page. */
bool listing_scout(struct listing *listing);

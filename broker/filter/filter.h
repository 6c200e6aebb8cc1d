/* Which of a stream's messages a consumer wants, compiled from its arguments. docs/filters.md has the language.
 *
 *   x-stream-filter              A text or a list of texts, one of which the x-stream-filter-value header must be.
 *   x-stream-match-unfiltered    With that, whether messages without the header pass too.
 *   x-stream-filter-expression   A condition in SQL's syntax, which must be true. */
#pragma once
#include "broker/store/message.h"
#include "common/error.h"

struct filter;

/* Ignores other arguments, and borrows nothing. *out is NULL if the arguments ask for every message.
 * False, with a reply code in *error and *out NULL, if one is invalid. */
MUST_USE bool filter_compile(struct slice arguments, struct filter **out, struct error *error);
/* Accepts NULL. */
void filter_free(struct filter *filter);

/* Allocates nothing. `wall_ms` is the value of UTC(). Takes from *budget_bytes the work
 * that it did, as a number of bytes that would take as long to deliver, so that the caller can cap a pass. */
bool filter_matches(const struct filter *filter, const struct message *message, uint64_t wall_ms,
                    int64_t *budget_bytes);

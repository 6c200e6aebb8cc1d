/* Which requests a group has already acted on, so that one that is sent again after a failover counts once.
 *
 * Each session numbers its requests to a group in rising order, and has at most ORIGIN_WINDOW numbers unanswered. So it
 * is enough to keep its last number, and the recent ones that were refused. A zeroed table is empty. */
#pragma once
#include "common/ranges.h"

enum { ORIGIN_WINDOW = 1 << 16, ORIGIN_VERDICTS = 2 };

struct origin {
    uint64_t session; /* Zero for a request that is never sent again. */
    uint64_t number;
};

struct origins {
    struct origin_record *records;
    uint32_t count;
};

void origins_deinit(struct origins *table);

/* `verdict` is zero for an accepted request, or else at most ORIGIN_VERDICTS. */
void origins_record(struct origins *table, struct origin origin, uint8_t verdict);
bool origins_find(const struct origins *table, struct origin origin, uint8_t *verdict);

/* Forgets the sessions that have ended. */
void origins_retain(struct origins *table, bool (*alive)(const void *context, uint64_t session), const void *context);

void origins_encode(const struct origins *table, struct buf *out);
/* Adds to the table, which the caller deinits either way. Fails the cursor on malformed input. */
void origins_decode(struct cursor *c, struct origins *table);

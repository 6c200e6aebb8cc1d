/* The replicated state: the tables, and how far each node's batches have been applied. An *image* is that state and
 * its place in the log as bytes, which is the form of a snapshot on disk and on a link.
 *
 * A *batch* is the transactions that one process submitted in one pass. A process numbers its batches, and sends each
 * until it sees it applied. One is applied only in its turn, so a repeat or one that has overtaken another is skipped.
 */
#pragma once
#include "mnesia-lite/journal.h"
#include "mnesia-lite/tables.h"

struct batch_id {
    uint64_t node, incarnation, number;
};

struct batch_head {
    struct batch_id id;
    uint64_t oldest; /* The author waits for no batch with a lower number. */
};

struct state {
    struct tables tables;
    struct ring authors; /* The batch_id last applied for each node. */
};

void state_init(struct state *state);
void state_deinit(struct state *state);

/* A batch is its head, then each transaction as a long string. */
void batch_head_encode(const struct batch_head *head, struct buf *out);
struct batch_head batch_head_decode(struct cursor *c);

/* True if it is this batch's turn, which it has then had. */
bool state_admit(struct state *state, const struct batch_head *head);
/* The number of the last batch of this process that was applied, or zero. */
uint64_t state_last_batch(const struct state *state, uint64_t node, uint64_t incarnation);

/* Subscribers hear the difference. */
void state_become(struct state *state, const struct state *goal);

struct blob *state_encode(const struct state *state, const struct journal_point *point);
/* Fills an empty state. On failure that holds part of the image. */
MUST_USE bool state_decode(struct state *state, struct journal_point *point, struct slice image);

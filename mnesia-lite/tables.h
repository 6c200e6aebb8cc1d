/* The records of one replica in memory, with their ties and subscribers. It knows nothing of logs or peers.
 * A parent is always older than its children, so the order of creation is also an order of dependence. */
#pragma once
#include "common/map.h"
#include "common/ring.h"
#include "mnesia-lite/mnesia.h"

struct record {
    struct mnesia_record view;
    struct list age;
    struct record *parents[MNESIA_PARENTS];
    struct list siblings[MNESIA_PARENTS];
    struct family *family; /* NULL until it first has a child. */
    uint8_t table;
    bool while_used, deleted;
    uint8_t key[];
};

struct tables {
    struct map by_key[MNESIA_TABLES];
    struct list subscribers[MNESIA_TABLES];
    struct list by_age;
    uint64_t stamp;      /* The last that was given out. */
    uint64_t bytes;      /* What the records take in an image (state.h). */
    struct ring retired; /* Memory that a reader may still be borrowing. */
    struct ring undo;
    bool on_trial;
    uint64_t stamp_before_trial;
};

static inline bool tables_number_valid(uint8_t table)
{
    return table != 0 && table < MNESIA_TABLES;
}

void tables_init(struct tables *tables);
/* Subscribers hear nothing, and are unsubscribed. */
void tables_deinit(struct tables *tables);
/* Frees what was deleted or overwritten. Call it when no record is being borrowed. */
void tables_sweep(struct tables *tables);

struct record *tables_find(const struct tables *tables, uint8_t table, struct slice key);
/* The record that was created next, the oldest if `record` is NULL, and NULL after the youngest. */
struct record *tables_younger(const struct tables *tables, const struct record *record);
/* How many records of child_table have this first parent. Table 0 stands for all tables. */
uint64_t record_children(const struct record *parent, uint8_t child_table);

void tables_subscribe(struct tables *tables, uint8_t table, struct mnesia_subscriber *subscriber);

/* Copies the view, table, parents and while_used of the model. Its key must be free, and its stamp the newest. */
struct record *tables_create(struct tables *tables, const struct record *model);
void tables_update(struct tables *tables, struct record *record, struct slice value, uint64_t version);
/* Also deletes its descendants, and whatever lived only while those used it. */
void tables_delete(struct tables *tables, struct record *record);

/* Changes that are made on trial are not announced, and are all undone at its end. Values are not updated on trial. */
void tables_begin_trial(struct tables *tables);
void tables_end_trial(struct tables *tables);

/* Makes `tables` equal to `goal`, announcing only what differs: deletions youngest first, then the rest oldest first.
 */
void tables_become(struct tables *tables, const struct tables *goal);

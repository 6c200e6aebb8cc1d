/* Readings take turns at the stream, so that neither a fast consumer nor one that waits for the disk holds up others.
 */
#include "broker/queue/readings.h"

#include "broker/filter/filter.h"

enum { TURN_BYTES = 128 << 10 };

struct readings *readings_new(struct queue *queue, bool fresh)
{
    struct readings *readings = xmalloc(sizeof *readings);
    *readings = (struct readings){.queue = queue, .history = queue->history, .loaded = fresh};
    struct list *lists[] = {&readings->due, &readings->loading, &readings->waiting, &readings->petitions,
                            &readings->unsaved};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    loop_random(queue->loop, &readings->groups.seed, sizeof readings->groups.seed);
    return readings;
}

void readings_free(struct readings *readings, bool stopping)
{
    if (stopping)
        cohorts_save(readings);
    cohorts_free(readings);
    free(readings);
}

void readings_load(struct readings *readings)
{
    if (readings->loaded || !history_load(readings->history, cohorts_read_note, readings))
        return;
    readings->loaded = true;
    cohorts_loaded(readings);
    roll_call_join(readings->queue->handle->queues, &readings->queue->roll_call);
}

struct reading *reading_new(struct readings *readings, uint64_t offset)
{
    struct reading *reading = xmalloc(sizeof *reading);
    *reading = (struct reading){.readings = readings, .number = READING_ALONE};
    list_init(&reading->hungry);
    ranges_add(&reading->ready, offset, LAST_OFFSET);
    return reading;
}

void reading_free(struct reading *reading)
{
    list_remove(&reading->turn);
    list_remove(&reading->unsaved);
    ranges_deinit(&reading->ready);
    ranges_deinit(&reading->owed);
    ranges_deinit(&reading->seen);
    slice_free(reading->name);
    free(reading);
}

void reading_wake(struct reading *reading)
{
    list_remove(&reading->turn);
    list_push(&reading->readings->due, &reading->turn);
    queue_work_soon(reading->readings->queue);
}

void reading_join(struct reading *reading, struct taker *taker, struct blob *arguments, struct filter *filter)
{
    if (reading->members++) {
        filter_free(filter);
    } else {
        reading->arguments = blob_ref(arguments);
        reading->filter = filter;
    }
    taker->reading = reading;
    taker->line = &reading->hungry;
    taker_review(taker);
}

void reading_leave(struct taker *taker)
{
    struct reading *reading = taker->reading;
    if (--reading->members)
        return;
    blob_unref(reading->arguments);
    filter_free(reading->filter);
    reading->arguments = NULL;
    reading->filter = NULL;
    if (reading->name.size)
        cohort_rest(reading);
    else
        reading_free(reading);
}

static void pass_over(struct reading *reading, struct range offsets)
{
    ranges_remove(&reading->ready, offsets.first, offsets.last);
    if (reading->name.size)
        cohort_finish(reading, offsets);
}

static bool wants(const struct reading *reading, const struct entry *entry)
{
    struct queue *queue = reading->readings->queue;
    struct message message;
    return !reading->filter ||
           (message_decode(blob_slice(entry->message), &message) &&
            filter_matches(reading->filter, &message, loop_wall_ms(queue->loop), &queue->budget_bytes));
}

static void deliver(struct reading *reading, struct taker *taker, uint64_t offset, struct blob *message)
{
    ranges_remove(&reading->ready, offset, offset);
    struct entry entry = {.id = reading_id(reading->number, offset), .message = message};
    if (reading->name.size)
        entry.redelivered = cohort_deliver(reading, taker->attachment, offset);
    reading->readings->queue->budget_bytes -= message->size;
    taker_send(taker, &entry);
}

/* Returns the list in which the reading waits for its next turn, or NULL if no consumer has room. */
static struct list *take_turn(struct reading *reading)
{
    struct readings *readings = reading->readings;
    struct queue *queue = readings->queue;
    for (int64_t until = queue->budget_bytes - TURN_BYTES; queue->budget_bytes > until;) {
        struct taker *taker = taker_next(&reading->hungry);
        struct range ready;
        struct entry entry;
        if (!taker)
            return NULL;
        if (!ranges_next(&reading->ready, 0, &ready) || ready.first >= history_visible(readings->history))
            return &readings->waiting;
        uint64_t offset = ready.first;
        enum entry_read read = history_read(readings->history, offset, &entry);
        queue->budget_bytes -= DELIVERY_OVERHEAD_BYTES;
        if (read == ENTRY_LOADING)
            return &readings->loading;
        if (read == ENTRY_NONE)
            pass_over(reading, (struct range){offset, history_next(readings->history, offset) - 1});
        else if (!wants(reading, &entry))
            pass_over(reading, (struct range){offset, offset});
        else if (!reading->name.size || cohort_may_deliver(reading, offset))
            deliver(reading, taker, offset, entry.message);
        else
            return &readings->waiting;
    }
    return &readings->due;
}

void readings_work(struct readings *readings)
{
    /* Those that waited for a read go first, before the store drops what it has read for them. */
    list_splice(&readings->loading, &readings->due);
    list_splice(&readings->due, &readings->loading);
    if (history_advance(readings->history))
        list_splice(&readings->due, &readings->waiting);
    if (!list_empty(&readings->petitions))
        petitions_work(readings);
    for (struct list *link; readings->queue->budget_bytes > 0 && (link = list_pop(&readings->due));) {
        struct list *next = take_turn(CONTAINER_OF(link, struct reading, turn));
        if (next && !list_linked(link))
            list_push(next, link);
    }
}

#include "broker/queue/history.h"

#include "broker/queue/master_state.h"

#include <errno.h>

/* The second bounds the harm of a clock that is set forward. */
enum { SHORTEST_EXPIRY_MS = 1000, LONGEST_EXPIRY_MS = 60000 };

struct run {
    uint64_t id, offset;
};

/* What becomes safe once the ticket is synced here and the slaves have synced the position. */
struct batch {
    uint64_t ticket, position;
    uint64_t end, note, weight;
};

struct superseded {
    uint64_t old, successor;
};

struct history {
    struct queue *queue;
    struct store *store;
    const struct ranges *live;
    struct ring runs; /* Rising in both fields. */
    uint64_t runs_note;
    uint64_t end, next_id; /* The next offset, and the id that would have it without a new run. */
    uint64_t newest_ms;
    uint64_t last_note; /* That was read or added. */

    struct ring batches, superseded;
    struct store_waiter stored;
    bool settled; /* What an earlier master left is safe. */
    uint64_t visible, safe_note;
    uint64_t unsafe_weight;

    struct timer expiry;
    struct seek expiring; /* Its time is zero unless it is under way. */
};

static const uint64_t FIRST_MESSAGE_ID = (uint64_t)HISTORY_MESSAGE_LANE << ENTRY_SEQUENCE_BITS;

static void on_stored(struct store_waiter *waiter)
{
    queue_work_soon(CONTAINER_OF(waiter, struct history, stored)->queue);
}

struct history *history_new(struct queue *queue, bool fresh)
{
    struct history *history = xmalloc(sizeof *history);
    *history = (struct history){.queue = queue,
                                .store = queue->handle->queues->options.store,
                                .live = backlog_live(queue->backlog),
                                .stored.on_ticket = on_stored,
                                .settled = fresh};
    return history;
}

void history_free(struct history *history)
{
    store_cancel_wait(&history->stored);
    timer_stop(&history->expiry);
    ring_deinit(&history->runs);
    ring_deinit(&history->batches);
    ring_deinit(&history->superseded);
    free(history);
}

static const struct run *run_at(const struct history *history, size_t index)
{
    return RING_AT(&history->runs, struct run, index);
}

/* The last run that starts at or before both fields of `place`, or else the first. */
static const struct run *find_run(const struct history *history, struct run place)
{
    size_t low = 0;
    for (size_t high = history->runs.count; low + 1 < high;) {
        size_t middle = low + (high - low) / 2;
        if (run_at(history, middle)->id <= place.id && run_at(history, middle)->offset <= place.offset)
            low = middle;
        else
            high = middle;
    }
    return run_at(history, low);
}

uint64_t history_id(const struct history *history, uint64_t offset)
{
    if (!history->runs.count)
        return FIRST_MESSAGE_ID;
    const struct run *run = find_run(history, (struct run){UINT64_MAX, offset});
    return run->id + (max_u64(offset, run->offset) - run->offset);
}

uint64_t history_offset(const struct history *history, uint64_t id)
{
    const struct run *run = find_run(history, (struct run){id, UINT64_MAX});
    return run->offset + (id - run->id);
}

bool history_shows(const struct history *history, uint64_t id)
{
    return history->settled && entry_lane(id) == HISTORY_MESSAGE_LANE && history_offset(history, id) < history->visible;
}

uint64_t history_next(const struct history *history, uint64_t offset)
{
    struct range ids;
    if (offset >= history->end || !ranges_next(history->live, history_id(history, offset), &ids))
        return history->end;
    return history_offset(history, ids.first);
}

enum entry_read history_read(struct history *history, uint64_t offset, struct entry *out)
{
    if (!history->runs.count || offset < run_at(history, 0)->offset)
        return ENTRY_NONE;
    return backlog_read(history->queue->backlog, history_id(history, offset), out);
}

uint64_t history_visible(const struct history *history)
{
    return history->visible;
}

uint64_t history_count(const struct history *history)
{
    return history->end - history_next(history, 0);
}

/* Makes the batch of this pass cover all that has been added. */
static struct batch *cover(struct history *history)
{
    uint64_t ticket = store_barrier(history->store);
    uint64_t position = mirror_position(history->queue->group);
    struct ring *batches = &history->batches;
    struct batch *batch = batches->count ? RING_AT(batches, struct batch, batches->count - 1) : NULL;
    if (!batch || batch->ticket != ticket || batch->position != position) {
        batch = RING_PUSH(batches, struct batch);
        *batch = (struct batch){.ticket = ticket, .position = position};
        queue_work_soon(history->queue);
    }
    batch->end = history->end;
    batch->note = history->last_note;
    return batch;
}

uint64_t history_note(struct history *history, struct slice name, struct slice value)
{
    struct queue *queue = history->queue;
    struct entry entry = {.id = mirror_next_id(queue->group, HISTORY_NOTE_LANE), .persistent = true};
    if (!entry.id)
        return 0;
    entry.message =
        message_encode(NULL, &(struct message){.routing_key = name, .properties = SLICE("\0\0"), .body = value});
    if (!entry.message)
        system_failed("malloc", ENOMEM);
    backlog_add(queue->backlog, &entry);
    mirror_add(queue->group, &entry, (struct origin){0});
    blob_unref(entry.message);
    history->last_note = entry.id;
    cover(history);
    return entry.id;
}

/* A slave that starts to catch up drops what its master has removed, and might take over before it has the rest. */
void history_supersede(struct history *history, uint64_t old, uint64_t successor)
{
    if (old)
        *RING_PUSH(&history->superseded, struct superseded) = (struct superseded){old, successor};
}

bool history_safe(const struct history *history, uint64_t note)
{
    return history->settled && note <= history->safe_note;
}

/* Keeps the runs that have messages, so that the next message can start another. */
static void prune_runs(struct history *history)
{
    struct range ids = {0};
    uint64_t last = 0;
    if (ranges_next(history->live, FIRST_MESSAGE_ID, &ids))
        ranges_previous(history->live, UINT64_MAX - 1, &last);
    while (history->runs.count > 1 && run_at(history, 1)->id <= ids.first)
        ring_pop(&history->runs);
    while (history->runs.count && run_at(history, history->runs.count - 1)->id > last)
        history->runs.count--;
}

static bool start_run(struct history *history, uint64_t id)
{
    struct buf value = {0};
    prune_runs(history);
    *RING_PUSH(&history->runs, struct run) = (struct run){id, history->end};
    for (size_t i = 0; i < history->runs.count; i++) {
        buf_u64(&value, run_at(history, i)->id);
        buf_u64(&value, run_at(history, i)->offset);
    }
    uint64_t note = history_note(history, SLICE(""), buf_slice(&value));
    buf_deinit(&value);
    if (!note) {
        history->runs.count--;
        return false;
    }
    history_supersede(history, history->runs_note, note);
    history->runs_note = note;
    return true;
}

void history_admit(struct history *history, struct entry *entry)
{
    uint64_t id = mirror_next_id(history->queue->group, HISTORY_MESSAGE_LANE);
    if (UNLIKELY(!id || (id != history->next_id && !start_run(history, id))))
        return;
    entry->id = id;
    history->next_id = id + 1;
    history->end++;
    entry->deadline_ms = history->newest_ms = max_u64(history->newest_ms, loop_wall_ms(history->queue->loop));
    entry->weight = entry->message->size;
    history->unsafe_weight += entry->weight;
    cover(history)->weight += entry->weight;
}

static void read_runs(struct history *history, uint64_t id, struct slice value)
{
    ring_deinit(&history->runs);
    for (struct cursor c = cursor_over(value); cursor_left(&c) >= sizeof(struct run);) {
        struct run *run = RING_PUSH(&history->runs, struct run);
        run->id = cursor_u64(&c);
        run->offset = cursor_u64(&c);
    }
    history_supersede(history, history->runs_note, id);
    history->runs_note = id;
}

/* Messages have no run only if its note was lost to damage. They are then numbered anew. */
static void account_for_messages(struct history *history)
{
    history->end = history->runs.count ? run_at(history, 0)->offset : 0;
    prune_runs(history);
    bool lost = !history->runs.count;
    for (struct range ids = {.last = FIRST_MESSAGE_ID}; ranges_next(history->live, ids.last + 1, &ids);
         history->next_id = ids.last + 1) {
        if (lost)
            *RING_PUSH(&history->runs, struct run) = (struct run){ids.first, history->end};
        history->end = history_offset(history, ids.last) + 1;
    }
}

bool history_load(struct history *history, history_note_reader *on_note, void *owner)
{
    struct backlog *backlog = history->queue->backlog;
    struct entry entry = {0};
    struct message note;
    for (struct range ids; ranges_next(history->live, history->last_note + 1, &ids) && ids.first < FIRST_MESSAGE_ID;) {
        if (backlog_read(backlog, ids.first, &entry) != ENTRY_FOUND)
            return false;
        history->last_note = entry.id;
        if (!message_decode(blob_slice(entry.message), &note))
            continue;
        if (note.routing_key.size)
            on_note(owner, entry.id, note.routing_key, note.body);
        else
            read_runs(history, entry.id, note.body);
    }
    uint64_t last = 0;
    if (ranges_previous(history->live, UINT64_MAX - 1, &last) && backlog_describe(backlog, last, &entry) != ENTRY_FOUND)
        return false;
    history->newest_ms = entry.deadline_ms;
    account_for_messages(history);
    return true;
}

static void remove_superseded(struct history *history)
{
    for (; history->superseded.count; ring_pop(&history->superseded)) {
        const struct superseded *note = RING_AT(&history->superseded, struct superseded, 0);
        if (note->successor > history->safe_note)
            break;
        queue_remove(history->queue, (struct range){note->old, note->old});
    }
}

bool history_advance(struct history *history)
{
    bool advanced = false;
    if (UNLIKELY(!history->settled && !history->batches.count))
        cover(history);
    while (history->batches.count) {
        struct batch batch = *RING_AT(&history->batches, struct batch, 0);
        enum ticket_state state = store_ticket_state(history->store, batch.ticket);
        if (state == TICKET_PENDING)
            store_wait(history->store, &history->stored, batch.ticket);
        if (state == TICKET_PENDING ||
            (state == TICKET_SYNCED && !mirror_reached(history->queue->group, batch.position, true)))
            break;
        ring_pop(&history->batches);
        if (state == TICKET_FAILED) { /* The store writes it again, so a later ticket will do. */
            cover(history)->weight += batch.weight;
            continue;
        }
        history->visible = batch.end;
        history->safe_note = batch.note;
        history->unsafe_weight -= batch.weight;
        history->settled = advanced = true;
    }
    if (advanced)
        remove_superseded(history);
    return advanced;
}

struct seek history_seek(const struct history *history, struct start start)
{
    uint64_t first = min_u64(history_next(history, 0), history->visible);
    uint64_t now_ms = loop_wall_ms(history->queue->loop);
    uint64_t offset = start.value;
    switch (start.kind) {
    case START_TIME:
        return (struct seek){start.value, first, history->visible, history->visible};
    case START_AGE:
        return (struct seek){now_ms - min_u64(start.value, now_ms), first, history->visible, history->visible};
    case START_NEXT:
        offset = history->visible;
        break;
    case START_LAST:
        offset = history->visible - (history->visible > 0);
        break;
    case START_FIRST:
        offset = first;
        break;
    case START_OFFSET:
        break;
    }
    offset = min_u64(max_u64(offset, first), history->visible);
    return (struct seek){.low = offset, .high = offset};
}

bool history_find(struct history *history, struct seek *seek)
{
    while (seek->low < seek->high) {
        uint64_t probe = seek->low + min_u64(seek->stride, (seek->high - seek->low) / 2);
        uint64_t offset = history_next(history, probe);
        struct entry entry = {.deadline_ms = UINT64_MAX};
        if (offset < seek->high &&
            backlog_describe(history->queue->backlog, history_id(history, offset), &entry) == ENTRY_LOADING)
            return false;
        if (entry.deadline_ms >= seek->time_ms) {
            seek->high = probe;
        } else {
            seek->low = offset + 1;
            seek->stride = min_u64(2 * seek->stride, seek->high);
        }
    }
    return true;
}

static void remove_before(struct history *history, uint64_t id)
{
    struct range ids;
    uint64_t last = min_u64(id, history_id(history, history->visible - 1)) - 1;
    if (ranges_next(history->live, FIRST_MESSAGE_ID, &ids) && ids.first <= last)
        queue_remove(history->queue, (struct range){ids.first, last});
}

static void on_expiry(struct timer *timer)
{
    queue_work_soon(CONTAINER_OF(timer, struct history, expiry)->queue);
}

static void expire_in(struct history *history, uint64_t delay_ms)
{
    timer_start(history->queue->loop, &history->expiry,
                min_u64(max_u64(delay_ms, SHORTEST_EXPIRY_MS), LONGEST_EXPIRY_MS), on_expiry);
}

static void expire(struct history *history, uint64_t first, uint64_t age_ms)
{
    uint64_t now_ms = loop_wall_ms(history->queue->loop);
    if (!history->expiring.time_ms) {
        struct entry oldest;
        if (backlog_describe(history->queue->backlog, history_id(history, first), &oldest) != ENTRY_FOUND)
            return;
        if (oldest.deadline_ms + age_ms > now_ms) {
            expire_in(history, oldest.deadline_ms + age_ms - now_ms);
            return;
        }
        history->expiring = (struct seek){now_ms - age_ms + 1, first, history->visible, .stride = 1};
    }
    if (!history_find(history, &history->expiring))
        return;
    history->expiring.time_ms = 0;
    remove_before(history, history_id(history, history->expiring.low));
    expire_in(history, 0);
}

void history_retain(struct history *history)
{
    const struct queue *queue = history->queue;
    uint64_t weight = backlog_live_weight(queue->backlog);
    weight -= min_u64(weight, history->unsafe_weight);
    if (history->visible && weight > queue->rules->max_bytes)
        remove_before(history, backlog_skip(queue->backlog, FIRST_MESSAGE_ID, weight - queue->rules->max_bytes));
    if (queue->rules->max_age_ms == RULE_NONE || timer_pending(&history->expiry))
        return;
    uint64_t first = history_next(history, 0);
    if (first + 1 < history->visible)
        expire(history, first, queue->rules->max_age_ms);
}

void history_rules_changed(struct history *history)
{
    timer_stop(&history->expiry);
    history->expiring.time_ms = 0;
}

/* The master of a delayed exchange's hidden queue. An entry's deadline is the time at which it is due.
 *
 * The queue's lanes are a timing wheel of eight *levels*. A level cuts time into *slots*, sixteen times as wide as
 * those of the level below, and gives each of the next 32 a lane. A message enters the lowest level that reaches far
 * enough. Shortly before a slot begins its lane *wakes*, and its entries move to the level below, or from the lowest
 * into memory:
 *
 *   level 2: 33 s --> level 1: 2 s --> level 0: 128 ms --> near, sorted --> letters --> the bound queues
 *
 * So lanes are only read from the head, which the store pages well, and all that a new master needs is in the entries.
 * Messages with equal delays take the same path, which keeps them in order. One that has no lane below any more, as
 * after an outage, takes a *shortcut* into memory and stays stored on its level. A new master would find it after those
 * on lower levels, so until it has been sent, none with the same delay moves down. */
#include "broker/amqp/properties.h"
#include "broker/queue/delay.h"
#include "broker/queue/master_state.h"

enum {
    LEVELS = 8,
    SLOTS = ENTRY_LANES / LEVELS,
    LOWEST_SLOT_MS = 128,
    LEAST_LEAD_MS = 512, /* For a lane to be read from disk. */
    NEAR_BYTES = 8 << 20,
    MOVING_BYTES = 1 << 20,
    ENTRY_COST_BYTES = 160,
    MARK_AHEAD = 4096,
    MOST_SHORTCUT_DELAYS = 65536,
    TURN_BITS = 20,      /* Of a key in `near`: the order among messages that are due in the same millisecond. */
    POLL_MS = 10,        /* While something other than a slave or the store is awaited. */
    MAX_SLEEP_MS = 1000, /* The wall clock may be set. */
};

#define NEVER UINT64_MAX

/* A held entry that is due soon, as it will be sent. */
struct near {
    uint64_t id;
    struct blob *message;
    bool repeat;
};

/* Held entries whose copies are on a lower level. They go once the ticket is synced and the slaves are at the position.
 */
struct moves {
    struct ranges ids;
    uint64_t bytes, ticket, position;
};

struct delays {
    struct queue *queue;
    uint64_t wake_ms[ENTRY_LANES]; /* For each lane's first ready entry. Zero if that has yet to be looked at. */
    struct ranges near_keys;
    struct idmap near; /* By key. */
    uint64_t near_bytes;
    struct moves making, awaited;
    uint64_t slot;                 /* The number of the lowest level's present one. */
    uint64_t shortcuts;            /* That have yet to be sent. */
    struct ranges shortcut_delays; /* Of those taken since there were none. */
    struct store_waiter stored;
    struct timer timer;
};

static uint64_t slot_ms(unsigned level)
{
    return (uint64_t)LOWEST_SLOT_MS << 4 * level;
}

/* The lead and the slot together are as long as 30 slots of the level below, so that one has a lane for each entry. */
static uint64_t wake_time(unsigned level, uint64_t due_ms)
{
    uint64_t start_ms = due_ms - due_ms % slot_ms(level);
    return start_ms - min_u64(start_ms, max_u64(slot_ms(level) / 8 * 7, LEAST_LEAD_MS));
}

/* False if there are no ids left. */
static bool place(struct delays *delays, unsigned level, struct entry *entry)
{
    uint8_t lane = (uint8_t)(level * SLOTS + entry->deadline_ms / slot_ms(level) % SLOTS);
    delays->wake_ms[lane] = min_u64(delays->wake_ms[lane], wake_time(level, entry->deadline_ms));
    entry->id = mirror_next_id(delays->queue->group, lane);
    return entry->id;
}

struct delays *delays_new(struct queue *queue)
{
    struct delays *delays = xcalloc(1, sizeof *delays);
    delays->queue = queue;
    return delays;
}

void delays_free(struct delays *delays)
{
    if (!delays)
        return;
    struct near *near;
    for (size_t at = 0; (near = idmap_next(&delays->near, &at)); free(near))
        blob_unref(near->message);
    idmap_deinit(&delays->near);
    ranges_deinit(&delays->near_keys);
    ranges_deinit(&delays->shortcut_delays);
    ranges_deinit(&delays->making.ids);
    ranges_deinit(&delays->awaited.ids);
    store_cancel_wait(&delays->stored);
    timer_stop(&delays->timer);
    free(delays);
}

void delays_admit(struct delays *delays, const struct message *message, struct entry *entry)
{
    uint64_t delay_ms = delay_asked_ms(properties_headers(message->properties));
    unsigned level = 0;
    while (delay_ms + 1 >= (SLOTS - 1) * slot_ms(level))
        level++;
    /* The message may have come after this pass read the clock, and a reading drops up to a millisecond. */
    entry->deadline_ms = loop_fresh_wall_ms(delays->queue->loop) + 1 + delay_ms;
    entry->persistent = delays->queue->durable;
    place(delays, level, entry);
}

uint64_t delays_count(const struct delays *delays)
{
    return backlog_live(delays->queue->backlog)->count - delays->making.ids.count - delays->awaited.ids.count;
}

static uint64_t cost(const struct blob *message)
{
    return message->size + (uint64_t)ENTRY_COST_BYTES;
}

static uint64_t delay_of(const struct entry *entry)
{
    struct message message;
    bool valid = message_decode(blob_slice(entry->message), &message);
    return valid ? delay_asked_ms(properties_headers(message.properties)) : 0;
}

void delays_sent(struct delays *delays, uint64_t id)
{
    if (entry_lane(id) >= SLOTS && !--delays->shortcuts)
        ranges_deinit(&delays->shortcut_delays);
}

/* Half of the room is kept for what is due first, since a short delay may come at any time. */
static bool bring_near(struct delays *delays, const struct entry *entry)
{
    struct queue *queue = delays->queue;
    bool urgent = entry->deadline_ms / LOWEST_SLOT_MS <= loop_wall_ms(queue->loop) / LOWEST_SLOT_MS + 1;
    struct message message;
    if (delays->near_bytes >= (urgent ? NEAR_BYTES : NEAR_BYTES / 2))
        return false;
    if (!message_decode(blob_slice(entry->message), &message)) {
        queue_remove(queue, (struct range){entry->id, entry->id});
        return true;
    }
    struct blob *served = delay_served(&message);
    if (!served)
        return false;
    struct near *near = xmalloc(sizeof *near);
    *near = (struct near){entry->id, served, entry->redelivered};
    struct range taken;
    uint64_t key = entry->deadline_ms << TURN_BITS;
    if (ranges_next(&delays->near_keys, key, &taken) && taken.first >> TURN_BITS == entry->deadline_ms)
        key = taken.last + 1;
    ranges_add(&delays->near_keys, key, key);
    idmap_put(&delays->near, key, near);
    delays->near_bytes += cost(served);
    backlog_hold(queue->backlog, entry->id, entry->id);
    if (entry_lane(entry->id) >= SLOTS) {
        uint64_t delay_ms = delay_of(entry);
        ranges_add(&delays->shortcut_delays, delay_ms, delay_ms);
        delays->shortcuts++;
    }
    return true;
}

/* A slave may take over with a removal and without the copy, so there the original stays until the copy is safe.
 * Alone, both reach the log together. */
static bool move(struct delays *delays, const struct entry *entry, unsigned level)
{
    struct queue *queue = delays->queue;
    struct entry copy = *entry;
    copy.deliveries = 0; /* Or its flag would pass for that of a requeue. */
    if (delays->shortcuts && ranges_contain(&delays->shortcut_delays, delay_of(entry)))
        return false;
    if (delays->making.bytes >= MOVING_BYTES || backlog_refuses(queue->backlog) || !place(delays, level, &copy))
        return false;
    delays->making.bytes += cost(copy.message);
    delays->making.ticket = max_u64(delays->making.ticket, backlog_add(queue->backlog, &copy));
    mirror_add(queue->group, &copy, (struct origin){0});
    queue_work_soon(queue); /* Its new lane may be the next to wake. */
    if (mirror_has_slaves(queue->group)) {
        backlog_hold(queue->backlog, entry->id, entry->id);
        ranges_add(&delays->making.ids, entry->id, entry->id);
    } else {
        queue_remove(queue, (struct range){entry->id, entry->id});
    }
    return true;
}

static void on_stored(struct store_waiter *waiter)
{
    queue_work_soon(CONTAINER_OF(waiter, struct delays, stored)->queue);
}

/* False, with the queue's work to be called again, while they are not yet safe. */
static bool finish_moves(struct delays *delays)
{
    struct queue *queue = delays->queue;
    struct moves *moves = &delays->awaited;
    struct store *store = queue->handle->queues->options.store;
    if (store_ticket_state(store, moves->ticket) == TICKET_FAILED)
        moves->ticket = store_barrier(store);
    if (store_ticket_state(store, moves->ticket) == TICKET_PENDING) {
        delays->stored.on_ticket = on_stored;
        store_wait(store, &delays->stored, moves->ticket);
        return false;
    }
    if (!mirror_reached(queue->group, moves->position, queue->durable))
        return false;
    for (struct range run = {0}; ranges_next(&moves->ids, run.last + 1, &run);)
        queue_remove(queue, run);
    ranges_deinit(&moves->ids);
    *moves = (struct moves){0};
    return true;
}

static void review_moves(struct delays *delays)
{
    while (finish_moves(delays) && delays->making.bytes) {
        delays->awaited = delays->making;
        delays->awaited.position = mirror_position(delays->queue->group);
        delays->making = (struct moves){0};
        queue_work_soon(delays->queue);
    }
}

/* An entry that is late passes over the levels where it would wake at once, unless it might overtake others there. */
static bool descend(struct delays *delays, const struct entry *entry, unsigned level, bool clear_below)
{
    if (!level)
        return bring_near(delays, entry);
    for (; level > 1; level--) {
        if (wake_time(level - 1, entry->deadline_ms) > loop_wall_ms(delays->queue->loop))
            return move(delays, entry, level - 1);
        if (!clear_below)
            return false;
    }
    if (entry->deadline_ms / LOWEST_SLOT_MS >= delays->slot)
        return move(delays, entry, 0);
    return clear_below && delays->shortcut_delays.count < MOST_SHORTCUT_DELAYS && bring_near(delays, entry);
}

/* Deals with the lane's first entry, or finds that it wakes later than was thought. False if that has to wait. */
static bool advance(struct delays *delays, uint8_t lane, bool clear_below)
{
    struct queue *queue = delays->queue;
    struct range run;
    struct entry entry;
    if (!ranges_next(queue->ready, entry_id(lane, 0), &run) || entry_lane(run.first) != lane) {
        delays->wake_ms[lane] = NEVER;
        return true;
    }
    if (queue->budget_bytes <= 0 || backlog_read(queue->backlog, run.first, &entry) != ENTRY_FOUND)
        return false;
    uint64_t wake_ms = wake_time(lane / SLOTS, entry.deadline_ms);
    if (wake_ms > delays->wake_ms[lane]) {
        delays->wake_ms[lane] = wake_ms;
        return true;
    }
    if (!letters_clear(queue, &entry, (uint32_t)min_u64(run.last - run.first, MARK_AHEAD)))
        return false;
    queue->budget_bytes -= (int64_t)cost(entry.message);
    return descend(delays, &entry, lane / SLOTS, clear_below);
}

/* Empties the level's lanes that are awake, the earliest first. Returns when it next wakes, which is past if it is
 * stuck. */
static uint64_t turn(struct delays *delays, unsigned level, bool clear_below)
{
    for (;;) {
        unsigned first = level * SLOTS;
        for (unsigned lane = first; lane < (level + 1) * SLOTS; lane++)
            first = delays->wake_ms[lane] < delays->wake_ms[first] ? lane : first;
        uint64_t wake_ms = delays->wake_ms[first];
        if (wake_ms > loop_wall_ms(delays->queue->loop))
            return wake_ms;
        while (delays->wake_ms[first] == wake_ms)
            if (!advance(delays, (uint8_t)first, clear_below))
                return wake_ms;
    }
}

static uint64_t first_due_ms(const struct delays *delays, uint64_t *key)
{
    struct range keys = {0};
    *key = ranges_next(&delays->near_keys, 0, &keys) ? keys.first : 0;
    return *key ? *key >> TURN_BITS : NEVER;
}

/* A master without a lease may have been replaced, or may have missed a binding. */
static void send_due(struct delays *delays)
{
    struct queue *queue = delays->queue;
    uint64_t key;
    if (mirror_has_slaves(queue->group) && !mnesia_current(cluster_db(queue->handle->queues->options.cluster)))
        return;
    while (first_due_ms(delays, &key) <= loop_wall_ms(queue->loop) && letters_have_room(queue)) {
        struct near *near = idmap_remove(&delays->near, key);
        ranges_remove(&delays->near_keys, key, key);
        delays->near_bytes -= cost(near->message);
        letters_forward(queue, near->id, near->message, near->repeat);
        free(near);
    }
}

static void on_timer(struct timer *timer)
{
    queue_work_soon(CONTAINER_OF(timer, struct delays, timer)->queue);
}

void delays_work(struct delays *delays)
{
    struct loop *loop = delays->queue->loop;
    uint64_t now_ms = loop_wall_ms(loop);
    uint64_t wake_ms = NEVER;
    uint64_t key;
    delays->slot = loop_fresh_wall_ms(loop) / LOWEST_SLOT_MS; /* No older than any reading in delays_admit. */
    send_due(delays);
    for (unsigned level = 0; level < LEVELS; level++)
        wake_ms = min_u64(wake_ms, turn(delays, level, wake_ms > now_ms));
    review_moves(delays);
    send_due(delays);
    uint64_t due_ms = first_due_ms(delays, &key);
    uint64_t next_ms =
        min_u64(wake_ms > now_ms ? wake_ms : now_ms + POLL_MS, due_ms > now_ms ? due_ms : now_ms + POLL_MS);
    if (next_ms == NEVER)
        timer_stop(&delays->timer);
    else
        timer_start(loop, &delays->timer, min_u64(next_ms - now_ms, MAX_SLEEP_MS), on_timer);
}

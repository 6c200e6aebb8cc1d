/* Who gets the next entry: basic.get first, then the consumers that have room, by priority and in turn. */
#include "broker/queue/readings.h"

enum {
    UNLIMITED_APPETITE = 65536,
    MARK_AHEAD = 4096, /* At most this many entries per lane are flagged redelivered at a failover without cause. */
};

static struct taker *taker_of(struct list *link)
{
    return CONTAINER_OF(link, struct taker, link);
}

static struct taker *hungry_of(struct list *link)
{
    return CONTAINER_OF(link, struct taker, hungry);
}

static inline bool has_room(const struct taker *taker)
{
    const struct attachment *attachment = taker->attachment;
    return !(taker->flags & OP_PAUSED) && (!taker->terms.prefetch || taker->outstanding < taker->terms.prefetch) &&
           (attachment->local || (attachment->wire.link && taker->sent_bytes < taker->terms.window_bytes));
}

/* Puts it behind the others of its priority. */
static void line_up(struct taker *taker)
{
    struct list *place = taker->line;
    while (place->previous != taker->line && hungry_of(place->previous)->terms.priority < taker->terms.priority)
        place = place->previous;
    list_push(place, &taker->hungry);
}

void taker_review(struct taker *taker)
{
    struct queue *queue = taker->attachment->queue;
    if (!has_room(taker) || (queue->rules->single_active && queue->takers.next != &taker->link)) {
        list_remove(&taker->hungry);
    } else if (!list_linked(&taker->hungry) && taker->line) {
        line_up(taker);
        if (UNLIKELY(taker->reading))
            reading_wake(taker->reading);
        queue_work_soon(queue);
    }
}

struct taker *taker_new(struct attachment *attachment, const struct restoration *restoration)
{
    struct queue *queue = attachment->queue;
    const struct op *op = &restoration->op;
    struct taker *first = queue->taker_count ? taker_of(queue->takers.next) : NULL;
    if (op->flags & OP_EXCLUSIVE ? first || queue->rules->single_active : first && (first->flags & OP_EXCLUSIVE))
        return NULL;
    uint64_t next_rank = max_u64(loop_wall_ms(queue->loop), first ? taker_of(queue->takers.previous)->rank + 1 : 1);
    struct taker *taker = xmalloc(sizeof *taker);
    *taker = (struct taker){.attachment = attachment,
                            .line = queue->readings ? NULL : &queue->hungry,
                            .id = op->consumer,
                            .outstanding = restoration->outstanding,
                            .terms = op->terms,
                            .rank = restoration->rank ? restoration->rank : next_rank,
                            .flags = op->flags};
    /* Only a single active consumer needs the whole order. Otherwise it is enough that the last has the highest rank.
     */
    struct list *place = &queue->takers;
    while (place->previous != &queue->takers && taker_of(place->previous)->rank > taker->rank &&
           (queue->rules->single_active || place == &queue->takers))
        place = place->previous;
    list_push(place, &taker->link);
    idmap_put(&attachment->takers, taker->id, taker);
    queue->taker_count++;
    mirror_set_used(queue->group);
    if (queue->readings)
        petition_consume(taker, restoration);
    if (first)
        taker_review(first);
    taker_review(taker);
    return taker;
}

void taker_free(struct taker *taker)
{
    struct attachment *attachment = taker->attachment;
    struct queue *queue = attachment->queue;
    list_remove(&taker->link);
    list_remove(&taker->hungry);
    idmap_remove(&attachment->takers, taker->id);
    attachment->recent = NULL;
    if (taker->petition)
        petition_withdraw(taker);
    if (taker->reading)
        reading_leave(taker);
    free(taker);
    if (--queue->taker_count)
        taker_review(taker_of(queue->takers.next));
    queue_work_soon(queue); /* Its appetite no longer offsets the limits. */
}

uint64_t queue_appetite(const struct queue *queue, uint64_t enough)
{
    uint64_t appetite = 0;
    for (struct list *link = queue->hungry.next; link != &queue->hungry && appetite < enough; link = link->next) {
        const struct taker *taker = hungry_of(link);
        appetite += taker->terms.prefetch ? taker->terms.prefetch - taker->outstanding : UNLIMITED_APPETITE;
    }
    return appetite;
}

/* ENTRY_LOADING also stands for waiting on slaves or on the next pass. The queue's work is called again after each. */
static inline enum entry_read next_entry(struct queue *queue, uint32_t ahead, struct entry *out)
{
    while (queue->budget_bytes > 0) {
        enum entry_read read = backlog_peek(queue->backlog, out);
        if (read != ENTRY_FOUND)
            return read;
        if (UNLIKELY(out->deadline_ms || out->deliveries) && queue_drop_spent(queue, out))
            continue;
        if (!mirror_may_deliver(queue->group, out->id, ahead))
            break;
        out->redelivered |= mirror_deliver(queue->group, out->id);
        queue->budget_bytes -= out->message->size + DELIVERY_OVERHEAD_BYTES;
        if (UNLIKELY(queue->prompt.count))
            ranges_remove(&queue->prompt, out->id, out->id);
        return ENTRY_FOUND;
    }
    return ENTRY_LOADING;
}

static void hold(struct attachment *attachment, uint64_t id)
{
    backlog_hold(attachment->queue->backlog, id, id);
    ranges_add(&attachment->held, id, id);
}

static void serve_getters(struct queue *queue)
{
    while (queue->getters.count) {
        struct getter getter = *RING_AT(&queue->getters, struct getter, 0);
        struct entry entry;
        bool wanted = getter.attachment && (getter.attachment->wire.link || queue->handle->local == getter.attachment);
        enum entry_read read = wanted ? next_entry(queue, 0, &entry) : ENTRY_NONE;
        if (read == ENTRY_LOADING)
            return;
        ring_pop(&queue->getters);
        if (read == ENTRY_FOUND)
            hold(getter.attachment, entry.id);
        if (wanted)
            attachment_answer(getter.attachment,
                              &(struct answer){.number = getter.number, .messages = queue->ready->count},
                              read == ENTRY_FOUND ? &entry : NULL);
    }
    ring_trim(&queue->getters);
}

/* Whatever makes it false is followed by a review of the taker. */
static inline bool reachable(struct taker *taker, bool *at_once)
{
    struct attachment *attachment = taker->attachment;
    if (attachment->local)
        return attachment->local->local && handle_wants(attachment->local, taker->id, at_once);
    if (!link_congested(attachment->wire.link))
        return true;
    if (!list_linked(&attachment->choked))
        list_push(&attachment->queue->handle->queues->choked, &attachment->choked);
    return false;
}

static inline void end_turn(struct taker *taker)
{
    struct list *next = taker->hungry.next;
    if (!has_room(taker)) {
        list_remove(&taker->hungry);
    } else if (next != taker->line && hungry_of(next)->terms.priority == taker->terms.priority) {
        list_remove(&taker->hungry);
        line_up(taker);
    }
}

/* Takes over a reference to the message. */
INLINE void send_entry(struct taker *taker, const struct entry *entry, bool settled)
{
    struct attachment *attachment = taker->attachment;
    taker->outstanding += !settled;
    taker->sent_bytes += entry->message->size + (uint64_t)DELIVERY_OVERHEAD_BYTES;
    end_turn(taker);
    if (attachment->local) {
        handle_on_delivery(attachment->local, taker->id, entry, settled);
    } else {
        struct buf *out = protocol_begin(&attachment->wire, EVENT_DELIVERY);
        buf_u32(out, taker->id);
        protocol_put_entry(out, entry);
        link_end(attachment->wire.link);
    }
    blob_unref(entry->message);
}

static inline void deliver(struct queue *queue, struct taker *taker, const struct entry *entry, bool at_once)
{
    /* With slaves, the handle settles it, and so would tell a new master that had not heard of the removal. */
    bool settled = at_once && (taker->flags & OP_NO_ACK) && !mirror_has_slaves(queue->group);
    blob_ref(entry->message);
    if (settled)
        queue_remove(queue, (struct range){entry->id, entry->id});
    else
        hold(taker->attachment, entry->id);
    send_entry(taker, entry, settled);
}

struct taker *taker_next(struct list *line)
{
    for (bool at_once; !list_empty(line); list_pop(line))
        if (reachable(hungry_of(line->next), &at_once))
            return hungry_of(line->next);
    return NULL;
}

void taker_send(struct taker *taker, const struct entry *entry)
{
    blob_ref(entry->message);
    send_entry(taker, entry, false);
}

void queue_deliver(struct queue *queue)
{
    if (UNLIKELY(queue->getters.count))
        serve_getters(queue);
    while (queue->ready->count && !list_empty(&queue->hungry) && !queue->getters.count && !queue->parting) {
        struct taker *taker = hungry_of(queue->hungry.next);
        uint64_t prefetch = taker->terms.prefetch ? taker->terms.prefetch : MARK_AHEAD;
        bool at_once = false;
        struct entry entry;
        if (UNLIKELY(!reachable(taker, &at_once)))
            list_remove(&taker->hungry);
        else if (next_entry(queue, (uint32_t)min_u64(2 * prefetch * queue->taker_count, MARK_AHEAD), &entry) ==
                 ENTRY_FOUND)
            deliver(queue, taker, &entry, at_once);
        else
            return;
    }
}

/* Dead letters. An entry stays held until each of its targets has confirmed its letter, so a crash may repeat one but
 * cannot lose it. A target that refuses is offered it again. Letters take no publisher's credit. */
#include "broker/queue/master_state.h"

enum { SENT_LIMIT_BYTES = 8 << 20, LETTER_OVERHEAD_BYTES = 512, RETRY_MS = 1000 };

struct dying {
    struct range ids;
    struct blob *refused; /* In place of ids, a message that never became an entry. */
    enum death_reason reason;
};

struct letter {
    struct queue *queue; /* NULL once the master has gone. */
    struct list link;
    uint64_t id; /* Zero for a refused message. */
    struct blob *message;
    struct list parcels;
};

/* A letter's copy for one target that has not yet accepted it. */
struct parcel {
    struct publisher publisher;
    struct list link, in_letter;
    struct letter *letter;
    struct handle *target;
    bool pending;
};

static uint64_t cost(const struct blob *message)
{
    return message->size + (uint64_t)LETTER_OVERHEAD_BYTES;
}

static struct letters *letters_of(struct queue *queue)
{
    if (!queue->letters) {
        queue->letters = xcalloc(1, sizeof *queue->letters);
        list_init(&queue->letters->sent);
    }
    return queue->letters;
}

static struct dying *push(struct queue *queue)
{
    queue_work_soon(queue);
    return RING_PUSH(&letters_of(queue)->waiting, struct dying);
}

void letters_add(struct queue *queue, struct range ids, enum death_reason reason)
{
    meter_add_above(&queue->handle->meter, STAT_DEAD_REJECTED + reason, (int64_t)(ids.last - ids.first + 1));
    if (!queue->rules->dead_letter_exchange.data) {
        queue_remove(queue, ids);
        return;
    }
    backlog_hold(queue->backlog, ids.first, ids.last);
    const struct ring *waiting = queue->letters ? &queue->letters->waiting : NULL;
    struct dying *last = waiting && waiting->count ? RING_AT(waiting, struct dying, waiting->count - 1) : NULL;
    if (last && !last->refused && last->reason == reason && last->ids.last + 1 == ids.first)
        last->ids.last = ids.last;
    else
        *push(queue) = (struct dying){.ids = ids, .reason = reason};
}

void letters_add_refused(struct queue *queue, struct blob *message)
{
    meter_add_above(&queue->handle->meter, STAT_DEAD_MAXLEN, 1);
    if (!queue->rules->dead_letter_exchange.data ||
        (queue->letters && queue->letters->refused_bytes > SENT_LIMIT_BYTES))
        return;
    *push(queue) = (struct dying){.refused = blob_ref(message), .reason = DEATH_MAXLEN};
    queue->letters->refused_bytes += cost(message);
}

static void end_if_delivered(struct letter *letter)
{
    struct queue *queue = letter->queue;
    if (!list_empty(&letter->parcels))
        return;
    if (queue) {
        if (letter->id)
            queue_remove(queue, (struct range){letter->id, letter->id});
        queue->letters->sent_bytes -= cost(letter->message);
        queue_work_soon(queue);
    }
    list_remove(&letter->link);
    blob_unref(letter->message);
    free(letter);
}

static void parcel_free(struct parcel *parcel)
{
    list_remove(&parcel->link);
    list_remove(&parcel->in_letter);
    handle_unref(parcel->target);
    free(parcel);
}

static void on_retry(struct timer *timer);

/* A target under reject-publish-dlx has dead-lettered what it refused, so offering it again would multiply it. */
static void note_outcome(struct parcel *parcel, enum outcome outcome)
{
    struct queue *queue = parcel->letter->queue;
    const struct handle *target = parcel->target;
    bool passed_on = target->rules.overflow == OVERFLOW_REJECT_AND_DEAD_LETTER && target->state == HANDLE_OPEN;
    parcel->pending = outcome == OUTCOME_PENDING;
    if (parcel->pending)
        return;
    if (outcome != OUTCOME_REFUSED || !queue || !parcel->letter->id || passed_on)
        parcel_free(parcel);
    else if (!timer_pending(&queue->letters->retry))
        timer_start(queue->loop, &queue->letters->retry, RETRY_MS, on_retry);
}

static void on_outcome(struct publisher *publisher, UNUSED uint64_t token, UNUSED struct blob *message,
                       enum outcome outcome)
{
    struct parcel *parcel = CONTAINER_OF(publisher, struct parcel, publisher);
    struct letter *letter = parcel->letter;
    note_outcome(parcel, outcome);
    end_if_delivered(letter);
}

/* Offers the letter to each target that is not considering it, or without a queue, gives those up. */
static void offer(struct letter *letter)
{
    for (struct list *link = letter->parcels.next; link != &letter->parcels;) {
        struct parcel *parcel = CONTAINER_OF(link, struct parcel, in_letter);
        link = link->next;
        if (!parcel->pending && letter->queue)
            note_outcome(parcel, handle_publish(parcel->target, letter->message, false, &parcel->publisher, 0));
        else if (!parcel->pending)
            parcel_free(parcel);
    }
    end_if_delivered(letter);
}

static void on_retry(struct timer *timer)
{
    struct letters *letters = CONTAINER_OF(timer, struct letters, retry);
    for (struct list *link = letters->sent.next; link != &letters->sent;) {
        struct letter *letter = CONTAINER_OF(link, struct letter, link);
        link = link->next;
        offer(letter);
    }
}

static void address(struct letter *letter)
{
    const struct handle *source = letter->queue->handle;
    struct queues *queues = source->queues;
    struct message message;
    struct handle *const *targets = NULL;
    bool valid = message_decode(blob_slice(letter->message), &message);
    ASSERT(valid);
    bool delayed = letter->queue->delays;
    if (delayed)
        message.exchange = source->spec.name; /* It may have been published to another. */
    size_t count = queues->options.route(queues->options.owner, source->spec.vhost, &message, &targets);
    for (size_t i = 0; i < count; i++) {
        if (!delayed && targets[i]->rules.type->kind != QUEUE_DELAYS && death_cycles(&message, targets[i]->spec.name))
            continue;
        struct parcel *parcel = xmalloc(sizeof *parcel);
        *parcel = (struct parcel){.publisher = {on_outcome}, .letter = letter, .target = handle_ref(targets[i])};
        list_push(&queues->parcels, &parcel->link);
        list_push(&letter->parcels, &parcel->in_letter);
    }
}

static void send_letter(struct queue *queue, uint64_t id, struct blob *blob)
{
    struct letter *letter = xmalloc(sizeof *letter);
    *letter = (struct letter){.queue = queue, .id = id, .message = blob};
    list_init(&letter->parcels);
    list_push(&letters_of(queue)->sent, &letter->link);
    queue->letters->sent_bytes += cost(blob);
    address(letter);
    offer(letter);
}

void letters_forward(struct queue *queue, uint64_t id, struct blob *message)
{
    queue->budget_bytes -= (int64_t)cost(message);
    send_letter(queue, id, message);
}

bool letters_have_room(const struct queue *queue)
{
    return queue->budget_bytes > 0 && (!queue->letters || queue->letters->sent_bytes < SENT_LIMIT_BYTES);
}

/* False if there is no memory for the letter. */
static bool post(struct queue *queue, uint64_t id, const struct blob *original, enum death_reason reason)
{
    const struct rules *rules = queue->rules;
    struct message message;
    queue->budget_bytes -= (int64_t)cost(original);
    if (!rules->dead_letter_exchange.data || !message_decode(blob_slice(original), &message)) {
        if (id)
            queue_remove(queue, (struct range){id, id});
        return true;
    }
    message.persistent |= rules->type->replicated;
    struct death death = {queue->handle->spec.name, rules->dead_letter_exchange, rules->dead_letter_key, reason,
                          loop_wall_ms(queue->loop)};
    struct blob *blob = death_letter(&message, &death);
    if (!blob)
        return false;
    send_letter(queue, id, blob);
    return true;
}

/* Posting may add to the ring, so the first item is looked up anew after it. */
static bool post_next(struct queue *queue)
{
    struct letters *letters = queue->letters;
    struct dying dying = *RING_AT(&letters->waiting, struct dying, 0);
    struct entry entry = {.message = dying.refused};
    enum entry_read read = dying.refused ? ENTRY_FOUND : backlog_read(queue->backlog, dying.ids.first, &entry);
    if (read == ENTRY_LOADING || (read == ENTRY_FOUND && !post(queue, entry.id, entry.message, dying.reason)))
        return false;
    struct dying *first = RING_AT(&letters->waiting, struct dying, 0);
    if (first->ids.first++ == first->ids.last)
        ring_pop(&letters->waiting);
    if (dying.refused) {
        letters->refused_bytes -= cost(dying.refused);
        blob_unref(dying.refused);
    }
    return true;
}

void letters_send(struct queue *queue)
{
    struct letters *letters = queue->letters;
    while (letters->waiting.count && letters_have_room(queue))
        if (!post_next(queue))
            break;
    if (!letters->waiting.count && list_empty(&letters->sent))
        letters_free(queue);
}

void letters_free(struct queue *queue)
{
    struct letters *letters = queue->letters;
    if (!letters)
        return;
    for (struct list *link; (link = list_pop(&letters->sent));) {
        struct letter *letter = CONTAINER_OF(link, struct letter, link);
        letter->queue = NULL;
        offer(letter);
    }
    for (size_t i = 0; i < letters->waiting.count; i++)
        blob_unref(RING_AT(&letters->waiting, struct dying, i)->refused);
    ring_deinit(&letters->waiting);
    timer_stop(&letters->retry);
    free(letters);
    queue->letters = NULL;
}

void letters_discard(struct queues *queues)
{
    for (struct list *link; (link = list_pop(&queues->parcels));) {
        struct parcel *parcel = CONTAINER_OF(link, struct parcel, link);
        on_outcome(&parcel->publisher, 0, NULL, OUTCOME_NO_QUEUE);
    }
}

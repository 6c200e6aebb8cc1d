/* Dead letters, and delayed messages that are due. An entry stays held until each of its targets has confirmed its
 * letter, so a crash may repeat one but cannot lose it. Letters take no publisher's credit.
 *
 * A target that refuses one gets *arrears*: its letters wait in order, as ids, and are made again when it is their
 * turn. So a target that is full or down holds up no other, and what waits for it stays on disk. */
#include "broker/queue/delay.h"
#include "broker/queue/master_state.h"

enum {
    SENT_LIMIT_BYTES = 8 << 20,
    LETTER_OVERHEAD_BYTES = 512,
    RETRY_MS = 1000,
    MARK_AHEAD = 64, /* So that not each dead letter costs a frame to the slaves. */
};

struct dying {
    struct range ids;
    struct blob *refused; /* In place of ids, a message that never became an entry. */
    enum death_reason reason;
    bool repeat; /* A target may have it already. */
};

struct letter {
    struct queue *queue; /* NULL once the master has gone. */
    struct list link;
    struct dying source;  /* It has one id, which is zero for a refused message. */
    uint64_t arrears_key; /* Of those that it was taken from, or zero. */
    struct blob *message;
    struct list parcels;
};

/* A letter's copy for one target that has not yet answered. */
struct parcel {
    struct publisher publisher;
    struct list link, in_letter;
    struct letter *letter;
    struct handle *target;
};

/* They rest after a refusal. Then one letter is offered, and two more for each that is accepted. */
struct arrears {
    struct list link; /* In letters.resting, or in letters.due while they have credit. */
    uint64_t key, credit;
    struct handle *target;
    struct ring returned, waiting; /* Of struct dying: those refused since the last rest, and the later ones. */
};

static uint64_t cost(const struct blob *message)
{
    return message->size + (uint64_t)LETTER_OVERHEAD_BYTES;
}

static struct letters *letters_of(struct queue *queue)
{
    if (!queue->letters) {
        queue->letters = xcalloc(1, sizeof *queue->letters);
        queue->letters->queue = queue;
        list_init(&queue->letters->sent);
        list_init(&queue->letters->resting);
        list_init(&queue->letters->due);
    }
    return queue->letters;
}

static void append(struct ring *line, struct dying dying)
{
    struct dying *last = line->count ? RING_AT(line, struct dying, line->count - 1) : NULL;
    if (last && !last->refused && last->reason == dying.reason && last->repeat == dying.repeat &&
        last->ids.last + 1 == dying.ids.first)
        last->ids.last = dying.ids.last;
    else
        *RING_PUSH(line, struct dying) = dying;
}

void letters_add(struct queue *queue, struct range ids, enum death_reason reason)
{
    meter_add_above(&queue->handle->meter, STAT_DEAD_REJECTED + reason, (int64_t)(ids.last - ids.first + 1));
    if (!queue->rules->dead_letter_exchange.data) {
        queue_remove(queue, ids);
        return;
    }
    backlog_hold(queue->backlog, ids.first, ids.last);
    mirror_may_deliver(queue->group, ids.last, MARK_AHEAD); /* The mark travels while earlier letters wait. */
    append(&letters_of(queue)->waiting, (struct dying){.ids = ids, .reason = reason});
    queue_work_soon(queue);
}

void letters_add_refused(struct queue *queue, struct blob *message)
{
    meter_add_above(&queue->handle->meter, STAT_DEAD_MAXLEN, 1);
    if (!queue->rules->dead_letter_exchange.data ||
        (queue->letters && queue->letters->refused_bytes > SENT_LIMIT_BYTES))
        return;
    append(&letters_of(queue)->waiting, (struct dying){.refused = blob_ref(message), .reason = DEATH_MAXLEN});
    queue->letters->refused_bytes += cost(message);
    queue_work_soon(queue);
}

/* Returns how many the entry had besides the first. */
static uintptr_t count_holders(struct letters *letters, uint64_t id, int change)
{
    uintptr_t before = (uintptr_t)idmap_remove(&letters->holders, id);
    intptr_t after = (intptr_t)before + change;
    if (after > 0)
        idmap_put(&letters->holders, id, (void *)after); // NOLINT(performance-no-int-to-ptr)
    return before;
}

static void release(struct queue *queue, uint64_t id)
{
    if (id && !count_holders(queue->letters, id, -1))
        queue_remove(queue, (struct range){id, id});
}

static void end_if_delivered(struct letter *letter)
{
    struct queue *queue = letter->queue;
    if (!list_empty(&letter->parcels))
        return;
    if (queue) {
        if (queue->delays && !letter->arrears_key)
            delays_sent(queue->delays, letter->source.ids.first);
        release(queue, letter->source.ids.first);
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

/* What is larger than a target's whole limit waits apart, or it would hold up the rest for ever. */
static uint64_t arrears_key(const struct parcel *parcel)
{
    struct message message;
    bool valid = message_decode(blob_slice(parcel->letter->message), &message);
    ASSERT(valid);
    return 2 * parcel->target->master.queue + (message.body.size > parcel->target->rules.max_bytes);
}

static void arrears_free(struct arrears *arrears)
{
    list_remove(&arrears->link);
    handle_unref(arrears->target);
    ring_deinit(&arrears->returned);
    ring_deinit(&arrears->waiting);
    free(arrears);
}

static void grant(struct letters *letters, struct arrears *arrears, uint64_t credit)
{
    arrears->credit += credit;
    if (!list_linked(&arrears->link))
        list_push(&letters->due, &arrears->link);
}

static void on_retry(struct timer *timer)
{
    struct letters *letters = CONTAINER_OF(timer, struct letters, retry);
    for (struct list *link; (link = list_pop(&letters->resting));) {
        struct arrears *arrears = CONTAINER_OF(link, struct arrears, link);
        for (size_t i = arrears->returned.count; i-- > 0;)
            *(struct dying *)ring_insert(&arrears->waiting, sizeof(struct dying), 0) =
                *RING_AT(&arrears->returned, struct dying, i);
        ring_deinit(&arrears->returned);
        grant(letters, arrears, 1);
    }
    queue_work_soon(letters->queue);
}

static void postpone(struct letter *letter, struct ring *line)
{
    count_holders(letter->queue->letters, letter->source.ids.first, 1);
    append(line, letter->source);
}

static void take_back(const struct parcel *parcel)
{
    struct queue *queue = parcel->letter->queue;
    struct letters *letters = queue->letters;
    uint64_t key = arrears_key(parcel);
    struct arrears *arrears = idmap_get(&letters->arrears, key);
    if (!arrears) {
        arrears = xmalloc(sizeof *arrears);
        *arrears = (struct arrears){.key = key, .target = handle_ref(parcel->target)};
        idmap_put(&letters->arrears, key, arrears);
    }
    postpone(parcel->letter, &arrears->returned);
    arrears->credit = 0;
    list_remove(&arrears->link);
    list_push(&letters->resting, &arrears->link);
    if (!timer_pending(&letters->retry))
        timer_start(queue->loop, &letters->retry, RETRY_MS, on_retry);
}

/* A target under reject-publish-dlx has dead-lettered what it refused, so offering it again would multiply it. */
static void note_outcome(const struct parcel *parcel, enum outcome outcome)
{
    const struct letter *letter = parcel->letter;
    const struct handle *target = parcel->target;
    struct letters *letters = letter->queue->letters;
    bool passed_on = target->rules.overflow == OVERFLOW_REJECT_AND_DEAD_LETTER && target->state == HANDLE_OPEN;
    if (outcome == OUTCOME_REFUSED && letter->source.ids.first && !passed_on)
        take_back(parcel);
    else
        letters->moved = true;
    struct arrears *arrears = letter->arrears_key ? idmap_get(&letters->arrears, letter->arrears_key) : NULL;
    if (arrears && !arrears->returned.count)
        grant(letters, arrears, 2);
}

static void on_outcome(struct publisher *publisher, UNUSED uint64_t token, UNUSED struct blob *message,
                       enum outcome outcome)
{
    struct parcel *parcel = CONTAINER_OF(publisher, struct parcel, publisher);
    struct letter *letter = parcel->letter;
    letter->source.repeat |= outcome == OUTCOME_REFUSED; /* What timed out, or failed to be written, may be queued. */
    if (letter->queue)
        note_outcome(parcel, outcome);
    parcel_free(parcel);
    end_if_delivered(letter);
}

static void offer(struct parcel *parcel)
{
    struct letter *letter = parcel->letter;
    const struct idmap *all = &letter->queue->letters->arrears;
    bool may_wait = all->count && letter->source.ids.first && !letter->arrears_key;
    struct arrears *arrears = may_wait ? idmap_get(all, arrears_key(parcel)) : NULL;
    if (arrears) {
        postpone(letter, &arrears->waiting);
    } else {
        enum outcome outcome = handle_forward(parcel->target, letter->message, letter->source.repeat ? OP_UNTRACKED : 0,
                                              &parcel->publisher, 0);
        if (outcome == OUTCOME_PENDING)
            return;
        note_outcome(parcel, outcome);
    }
    parcel_free(parcel);
}

static void add_parcel(struct letter *letter, struct handle *target)
{
    struct parcel *parcel = xmalloc(sizeof *parcel);
    *parcel = (struct parcel){.publisher = {on_outcome}, .letter = letter, .target = handle_ref(target)};
    list_push(&target->queues->parcels, &parcel->link);
    list_push(&letter->parcels, &parcel->in_letter);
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
    for (size_t i = 0; i < count; i++)
        if (delayed || targets[i]->rules.type->kind == QUEUE_DELAYS || !death_cycles(&message, targets[i]->spec.name))
            add_parcel(letter, targets[i]);
}

/* Takes the message. It goes where it is routed, or only to the target of the arrears. */
static void send_letter(struct queue *queue, struct dying source, struct blob *message, struct arrears *arrears)
{
    struct letter *letter = xmalloc(sizeof *letter);
    *letter = (struct letter){.queue = queue, .source = source, .message = message};
    list_init(&letter->parcels);
    list_push(&letters_of(queue)->sent, &letter->link);
    queue->letters->sent_bytes += cost(message);
    queue->budget_bytes -= (int64_t)cost(message);
    if (arrears) {
        arrears->credit--;
        letter->arrears_key = arrears->key;
        add_parcel(letter, arrears->target);
    } else {
        address(letter);
    }
    for (struct list *link = letter->parcels.next; link != &letter->parcels;) {
        struct parcel *parcel = CONTAINER_OF(link, struct parcel, in_letter);
        link = link->next;
        offer(parcel);
    }
    end_if_delivered(letter);
}

void letters_forward(struct queue *queue, uint64_t id, struct blob *message, bool repeat)
{
    send_letter(queue, (struct dying){.ids = {id, id}, .repeat = repeat}, message, NULL);
}

bool letters_have_room(const struct queue *queue)
{
    return queue->budget_bytes > 0 && (!queue->letters || queue->letters->sent_bytes < SENT_LIMIT_BYTES);
}

bool letters_clear(struct queue *queue, struct entry *entry, uint32_t ahead)
{
    if (!mirror_may_deliver(queue->group, entry->id, ahead))
        return false;
    bool only_requeued = entry->deliveries && !mirror_inherited(queue->group, entry->id);
    entry->redelivered = mirror_deliver(queue->group, entry->id) || (entry->redelivered && !only_requeued);
    return true;
}

/* NULL if there is no memory. */
static struct blob *write_letter(const struct queue *queue, struct message message, enum death_reason reason)
{
    const struct rules *rules = queue->rules;
    if (queue->delays)
        return delay_served(&message);
    message.persistent |= rules->type->replicated;
    return death_letter(&message, &(struct death){queue->handle->spec.name, rules->dead_letter_exchange,
                                                  rules->dead_letter_key, reason, loop_wall_ms(queue->loop)});
}

/* False if the letter has to wait for the slaves, or for memory. */
static bool post(struct queue *queue, struct entry *entry, struct dying dying, struct arrears *arrears)
{
    struct message message;
    if (!(queue->delays || queue->rules->dead_letter_exchange.data) ||
        !message_decode(blob_slice(entry->message), &message)) {
        queue->budget_bytes -= (int64_t)cost(entry->message);
        release(queue, entry->id);
        return true;
    }
    if (entry->id && !letters_clear(queue, entry, 0))
        return false;
    struct blob *blob = write_letter(queue, message, dying.reason);
    if (!blob)
        return false;
    send_letter(queue, (struct dying){{entry->id, entry->id}, NULL, dying.reason, dying.repeat || entry->redelivered},
                blob, arrears);
    return true;
}

/* Posting may add to the line, so the first item is looked up anew after it. */
static bool post_next(struct queue *queue, struct ring *line, struct arrears *arrears)
{
    if (!line->count || !letters_have_room(queue))
        return false;
    struct dying dying = *RING_AT(line, struct dying, 0);
    struct entry entry = {.message = dying.refused};
    enum entry_read read = dying.refused ? ENTRY_FOUND : backlog_read(queue->backlog, dying.ids.first, &entry);
    if (read == ENTRY_LOADING || (read == ENTRY_FOUND && !post(queue, &entry, dying, arrears)))
        return false;
    struct dying *first = RING_AT(line, struct dying, 0);
    if (first->ids.first++ == first->ids.last)
        ring_pop(line);
    if (dying.refused) {
        queue->letters->refused_bytes -= cost(dying.refused);
        blob_unref(dying.refused);
    }
    return true;
}

static void pay(struct queue *queue, struct arrears *arrears)
{
    struct letters *letters = queue->letters;
    while (arrears->credit && post_next(queue, &arrears->waiting, arrears))
        continue;
    if (!arrears->waiting.count && !arrears->returned.count)
        arrears_free(idmap_remove(&letters->arrears, arrears->key));
    else if (arrears->credit)
        grant(letters, arrears, 0);
}

bool letters_unsent(const struct queue *queue)
{
    return queue->letters && (queue->letters->waiting.count || queue->letters->arrears.count);
}

bool letters_send(struct queue *queue)
{
    struct letters *letters = queue->letters;
    struct list due;
    while (post_next(queue, &letters->waiting, NULL))
        continue;
    list_init(&due);
    list_splice(&due, &letters->due);
    for (struct list *link; (link = list_pop(&due));)
        pay(queue, CONTAINER_OF(link, struct arrears, link));
    bool moved = letters->moved;
    letters->moved = false;
    if (!letters_unsent(queue) && list_empty(&letters->sent))
        letters_free(queue);
    return moved;
}

void letters_free(struct queue *queue)
{
    struct letters *letters = queue->letters;
    struct arrears *arrears;
    if (!letters)
        return;
    for (struct list *link; (link = list_pop(&letters->sent));)
        CONTAINER_OF(link, struct letter, link)->queue = NULL;
    for (size_t i = 0; i < letters->waiting.count; i++)
        blob_unref(RING_AT(&letters->waiting, struct dying, i)->refused);
    for (size_t at = 0; (arrears = idmap_next(&letters->arrears, &at));)
        arrears_free(arrears);
    ring_deinit(&letters->waiting);
    idmap_deinit(&letters->arrears);
    idmap_deinit(&letters->holders);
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

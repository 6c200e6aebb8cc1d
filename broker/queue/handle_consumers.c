/* A handle's consumers. One whose master is on another node grants it a window of bytes, which starts small and grows
 * while the client keeps up. What arrives for a paused consumer is parked, and goes back if the pause lasts. */
#include "broker/queue/state.h"

enum { LEAST_WINDOW_BYTES = 64 << 10, MOST_WINDOW_BYTES = 2 << 20, PARKING_MS = 50 };

struct consumer {
    struct handle *handle;
    struct consumer_options options;
    uint32_t id, outstanding;
    uint64_t rank; /* Zero until a master has accepted it. */
    bool paused, credit_queued;
    uint64_t credit_number;
    uint64_t received_bytes, granted_bytes; /* Since it attached. */
    uint64_t window_bytes, parked_bytes;
    struct ring parked; /* Of struct entry. */
    struct task resume;
    struct timer parking;

    /* Of a stream. */
    struct blob *arguments;
    uint64_t offset; /* Where it started, or for one that reads alone, what comes next. */
    bool alone;      /* No master holds its deliveries, so none can go back. */
};

static inline struct consumer *find(struct handle *handle, uint32_t id)
{
    if (UNLIKELY(!handle->recent || handle->recent->id != id))
        handle->recent = idmap_get(&handle->consumers, id);
    return handle->recent;
}

static uint64_t cost(const struct entry *entry)
{
    return entry->message->size + (uint64_t)DELIVERY_OVERHEAD_BYTES;
}

static uint64_t grant(const struct consumer *consumer)
{
    return consumer->received_bytes + consumer->window_bytes - min_u64(consumer->parked_bytes, consumer->window_bytes);
}

/* Also records the grant as made. */
static struct op state_terms(struct consumer *consumer, uint8_t kind)
{
    const struct consumer_options *options = &consumer->options;
    consumer->granted_bytes = grant(consumer);
    bool argued = consumer->arguments && kind == OP_CONSUME;
    return (struct op){.kind = kind,
                       .flags = (uint8_t)((options->no_ack ? OP_NO_ACK : 0) | (options->exclusive ? OP_EXCLUSIVE : 0) |
                                          (consumer->paused ? OP_PAUSED : 0) | (argued ? OP_ARGUMENTS : 0)),
                       .consumer = consumer->id,
                       .terms = {options->prefetch, options->priority, consumer->granted_bytes},
                       .arguments = consumer->arguments};
}

static void queue_credit(struct consumer *consumer)
{
    if (!consumer->credit_queued)
        consumer->credit_number =
            handle_push(consumer->handle, (struct op){.kind = OP_CREDIT, .consumer = consumer->id});
    consumer->credit_queued = true;
}

void consumers_sending(struct handle *handle, struct op *op)
{
    struct consumer *consumer = op->consumer ? find(handle, op->consumer) : NULL;
    if (op->kind == OP_SETTLE) {
        if (consumer)
            consumer->outstanding -= (uint32_t)min_u64(consumer->outstanding, op->ids.last - op->ids.first + 1);
    } else if (consumer) {
        uint64_t number = op->number;
        *op = state_terms(consumer, OP_CREDIT);
        op->number = number;
        consumer->credit_queued &= number != consumer->credit_number;
    } else {
        op->kind = OP_NOTHING;
    }
}

void consumers_restore(struct handle *handle, struct buf *out)
{
    struct consumer *consumer;
    for (size_t at = 0; (consumer = idmap_next(&handle->consumers, &at));) {
        consumer->received_bytes = 0;
        consumer->credit_queued = false; /* That op may have been given up. */
        if (consumer->rank)
            protocol_put_restoration(out, &(struct restoration){state_terms(consumer, OP_CONSUME), consumer->rank,
                                                                consumer->outstanding, consumer->offset});
    }
}

static struct entry unpark(struct consumer *consumer)
{
    struct entry entry = *RING_AT(&consumer->parked, struct entry, 0);
    ring_pop(&consumer->parked);
    consumer->parked_bytes -= cost(&entry);
    return entry;
}

static void return_unseen(struct handle *handle, uint32_t consumer, uint64_t id)
{
    handle_settle(handle, (struct hold){id, consumer, handle->lease}, SETTLE_UNSEEN);
}

static void return_parked(struct consumer *consumer)
{
    while (consumer->parked.count) {
        struct entry entry = unpark(consumer);
        return_unseen(consumer->handle, consumer->id, entry.id);
        blob_unref(entry.message);
    }
    ring_deinit(&consumer->parked);
}

static void consumer_free(struct handle *handle, struct consumer *consumer)
{
    return_parked(consumer);
    idmap_remove(&handle->consumers, consumer->id);
    handle->recent = NULL;
    task_cancel(&consumer->resume);
    timer_stop(&consumer->parking);
    blob_unref(consumer->arguments);
    free(consumer);
}

/* The ids of the consumers, for a walk that changes the table. Release with free(). */
static uint32_t *list_ids(const struct handle *handle)
{
    uint32_t *ids = xcalloc((size_t)handle->consumers.count + 1, sizeof *ids);
    const struct consumer *consumer;
    for (size_t at = 0, i = 0; (consumer = idmap_next(&handle->consumers, &at));)
        ids[i++] = consumer->id;
    return ids;
}

void consumers_discard(struct handle *handle)
{
    uint32_t *ids = list_ids(handle);
    for (const uint32_t *id = ids; *id; id++)
        consumer_free(handle, find(handle, *id));
    free(ids);
    idmap_deinit(&handle->consumers);
}

void handle_on_evicted(struct handle *handle, uint32_t id)
{
    struct consumer *consumer = find(handle, id);
    /* Tells the master that all it sent to a cancelled consumer has gone back. */
    if (!consumer)
        handle_push(handle, (struct op){.kind = OP_CANCEL, .consumer = id});
    if (!consumer || !consumer->rank)
        return;
    struct consumer_options options = consumer->options;
    consumer_free(handle, consumer);
    options.on_cancel(options.owner);
}

void consumers_on_loss(struct handle *handle, bool failover)
{
    uint32_t *ids = list_ids(handle);
    for (const uint32_t *id = ids; *id; id++) {
        const struct consumer *consumer = find(handle, *id);
        if (consumer && (!failover || consumer->options.cancel_on_failover))
            handle_on_evicted(handle, *id);
    }
    free(ids);
}

void consumers_establish(struct handle *handle, uint32_t id, const struct answer *answer)
{
    struct consumer *consumer = find(handle, id);
    if (consumer && answer) {
        consumer->rank = answer->stamp;
        consumer->offset = answer->messages;
    } else if (consumer) {
        consumer_free(handle, consumer);
    } else if (answer && handle->rules.type->retains) {
        /* A stream may answer late, so the request may have gone to a new master after the cancel did. */
        handle_push(handle, (struct op){.kind = OP_CANCEL, .consumer = id});
    }
}

struct consumer *handle_consume(struct handle *handle, const struct consumer_options *options, struct handle_call *call)
{
    do
        handle->last_consumer++;
    while (!handle->last_consumer || find(handle, handle->last_consumer));
    struct consumer *consumer = xmalloc(sizeof *consumer);
    *consumer = (struct consumer){
        .handle = handle, .options = *options, .id = handle->last_consumer, .window_bytes = LEAST_WINDOW_BYTES};
    if (handle->rules.type->retains)
        consumer->arguments = requests_keep_arguments(options->arguments);
    idmap_put(&handle->consumers, consumer->id, consumer);
    requests_start(handle, state_terms(consumer, OP_CONSUME), call);
    return consumer;
}

void consumer_cancel(struct consumer *consumer, struct handle_call *call)
{
    struct op op = {.kind = OP_CANCEL, .flags = call ? OP_AWAITED : 0, .consumer = consumer->id};
    if (call)
        requests_start(consumer->handle, op, call);
    else
        handle_push(consumer->handle, op);
    consumer_free(consumer->handle, consumer);
}

void consumer_set_prefetch(struct consumer *consumer, uint32_t prefetch)
{
    consumer->options.prefetch = prefetch;
    queue_credit(consumer);
}

/* The callback may free the consumer. */
static inline void hand_over(struct consumer *consumer, const struct entry *entry, bool settled)
{
    struct handle *handle = consumer->handle;
    struct delivery delivery = {.hold = {entry->id, consumer->id, handle->lease},
                                .message = entry->message,
                                .offset = reading_offset(entry->id),
                                .deliveries = entry->deliveries,
                                .redelivered = entry->redelivered};
    if (!settled && consumer->options.no_ack)
        handle_settle(handle, delivery.hold, SETTLE_ACK);
    if (!handle->local && !consumer->credit_queued &&
        grant(consumer) >= consumer->granted_bytes + consumer->window_bytes / 2) {
        consumer->window_bytes = min_u64(2 * consumer->window_bytes, MOST_WINDOW_BYTES);
        queue_credit(consumer);
    }
    consumer->options.on_delivery(consumer->options.owner, &delivery);
}

static void resume(struct task *task)
{
    struct consumer *consumer = CONTAINER_OF(task, struct consumer, resume);
    struct handle *handle = consumer->handle;
    uint32_t id = consumer->id;
    for (; consumer && consumer->parked.count && !consumer->paused; consumer = find(handle, id)) {
        struct entry entry = unpark(consumer);
        hand_over(consumer, &entry, false);
        blob_unref(entry.message);
    }
}

/* Once the master has confirmed the pause, nothing is on its way that could overtake what goes back. */
static void on_parked(struct timer *timer)
{
    struct consumer *consumer = CONTAINER_OF(timer, struct consumer, parking);
    if (consumer->alone)
        return;
    if (consumer->paused && handle_confirmed(consumer->handle, consumer->credit_number)) {
        return_parked(consumer);
        consumer->window_bytes = LEAST_WINDOW_BYTES;
    } else if (consumer->parked.count) {
        timer_start(consumer->handle->queues->options.loop, timer, PARKING_MS, on_parked);
    } else {
        ring_deinit(&consumer->parked);
    }
}

void consumer_pause(struct consumer *consumer, bool paused)
{
    struct loop *loop = consumer->handle->queues->options.loop;
    consumer->paused = paused;
    if (consumer->parked.count && paused)
        timer_start(loop, &consumer->parking, PARKING_MS, on_parked);
    else if (consumer->parked.count)
        loop_defer(loop, &consumer->resume, resume);
    queue_credit(consumer);
}

bool handle_wants(struct handle *handle, uint32_t id, bool *at_once)
{
    const struct consumer *consumer = find(handle, id);
    *at_once = consumer && !consumer->parked.count;
    return consumer && !consumer->paused;
}

void handle_on_delivery(struct handle *handle, uint32_t id, const struct entry *entry, bool settled)
{
    struct consumer *consumer = find(handle, id);
    if (consumer && UNLIKELY(consumer->arguments) && reading_number(entry->id) == READING_ALONE) {
        consumer->alone = true;
        consumer->offset = reading_offset(entry->id) + 1;
    } else if (!settled) {
        ranges_add(&handle->held, entry->id, entry->id);
    }
    if (UNLIKELY(!consumer)) {
        return_unseen(handle, id, entry->id);
        return;
    }
    consumer->outstanding += !settled;
    consumer->received_bytes += cost(entry);
    if (LIKELY(!consumer->paused && !consumer->parked.count)) {
        hand_over(consumer, entry, settled);
        return;
    }
    *RING_PUSH(&consumer->parked, struct entry) = *entry;
    blob_ref(entry->message);
    consumer->parked_bytes += cost(entry);
    if (!timer_pending(&consumer->parking))
        timer_start(handle->queues->options.loop, &consumer->parking, PARKING_MS, on_parked);
}

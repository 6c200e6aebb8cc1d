/* A handle's numbered ops, and its attachment to whichever node is the master. */
#include "broker/amqp/reply.h"
#include "broker/queue/definition.h"
#include "broker/queue/master.h"

static struct op *op_at(const struct handle *handle, size_t index)
{
    return RING_AT(&handle->ops, struct op, index);
}

static struct cluster *cluster_of(const struct handle *handle)
{
    return handle->queues->options.cluster;
}

struct handle *handle_new(struct queues *queues, struct group *group, struct slice definition)
{
    struct slice key = group_key(group);
    struct handle *handle = xmalloc(sizeof *handle + key.size + definition.size);
    *handle = (struct handle){.refs = 1, .queues = queues, .group = group, .master.queue = group_id(group)};
    handle->key = slice_of(memcpy(handle->bytes, key.data, key.size), key.size);
    definition.data = memcpy(handle->bytes + key.size, definition.data, definition.size);
    list_init(&handle->requests);
    if (definition_decode(handle->key, definition, &handle->spec))
        return handle;
    free(handle);
    return NULL;
}

struct handle *handle_ref(struct handle *handle)
{
    handle->refs++;
    return handle;
}

void handle_free(struct handle *handle)
{
    ASSERT(handle->refs == 0);
    task_cancel(&handle->pump);
    list_remove(&handle->busy);
    list_remove(&handle->blocked);
    list_remove(&handle->retired);
    for (; handle->ops.count; ring_pop(&handle->ops))
        if (op_at(handle, 0)->kind == OP_PUBLISH)
            blob_unref(op_at(handle, 0)->message);
    ring_deinit(&handle->ops);
    ranges_deinit(&handle->held);
    consumers_discard(handle);
    requests_discard(handle);
    rules_deinit(&handle->rules);
    free(handle);
}

void handle_unref(struct handle *handle)
{
    /* What is pending on a deleted queue must first be failed, so the pump frees the handle. */
    if (UNLIKELY(--handle->refs == 0))
        handle_wake(handle);
}

void handle_detach(struct handle *handle)
{
    handle->state = HANDLE_DETACHED;
    handle->local = NULL;
    handle->master.link = NULL;
    handle->sent = 0;
    list_remove(&handle->blocked);
}

void handle_retire(struct handle *handle)
{
    handle_detach(handle);
    handle->group = NULL;
    handle->health = GROUP_LOST;
    list_push(&handle->queues->retired, &handle->retired);
    handle->refs--;
    handle_wake(handle);
}

static bool has_business(const struct handle *handle)
{
    return handle->ops.count || handle->consumers.count || handle->held.count || handle->owes_attach ||
           !list_empty(&handle->requests);
}

void handle_review(struct handle *handle)
{
    uint64_t epoch = group_epoch(handle->group);
    struct link *link = cluster_link(cluster_of(handle), group_master(handle->group));
    if (epoch != handle->epoch || link != handle->master.link)
        handle_detach(handle);
    handle->failed_over |= epoch != handle->epoch && handle->consumers.count;
    handle->epoch = epoch;
    handle->master_node = group_master(handle->group);
    handle->health = group_health(handle->group);
    if (handle->health >= GROUP_STRANDED)
        handle_detach(handle);
    if (handle->state == HANDLE_DETACHED && has_business(handle))
        handle_wake(handle);
}

static void note_progress(struct handle *handle)
{
    handle->progress_ms = loop_now_ms(handle->queues->options.loop);
}

static inline void watch(struct handle *handle)
{
    if (LIKELY(list_linked(&handle->busy)))
        return;
    note_progress(handle);
    list_push(&handle->queues->busy, &handle->busy);
    queues_start_sweep(handle->queues);
}

/* An op that was sent may have taken effect, so only what is safe to repeat goes again. A requeue is not: its message
 * may have come back since. Leaving it out of the claim requeues it just as well. */
static void prepare_resend(struct handle *handle, uint64_t session)
{
    uint8_t flags = OP_RESENT | (session && session == handle->session ? 0 : OP_UNTRACKED);
    handle->session = session;
    for (size_t i = 0; i < handle->ops.count && op_at(handle, i)->number <= handle->highest_sent; i++) {
        struct op *op = op_at(handle, i);
        if (op->kind == OP_PUBLISH || op->kind == OP_PURGE) {
            op->flags |= flags;
        } else if (op->kind == OP_SETTLE && op->flags >= SETTLE_REQUEUE) {
            op->kind = OP_NOTHING;
        } else if (op->kind == OP_SETTLE) {
            op->consumer = 0;
            ranges_add(&handle->held, op->ids.first, op->ids.last);
        }
    }
}

static void attach(struct handle *handle)
{
    uint64_t session = cluster_session(cluster_of(handle));
    struct link *link = session ? cluster_link(cluster_of(handle), group_master(handle->group)) : NULL;
    if (!handle->queue && (!link || handle->health != GROUP_RUNNING))
        return;
    prepare_resend(handle, session);
    requests_reissue(handle);
    handle->state = HANDLE_ATTACHING;
    handle->owes_attach = false;
    handle->master.link = link;
    handle->master.token = ++handle->queues->tokens;

    struct buf own = {0};
    struct buf *out = link ? protocol_begin(&handle->master, FRAME_ATTACH) : &own;
    buf_u64(out, session);
    ranges_encode(&handle->held, out);
    consumers_restore(handle, out);
    if (link) {
        link_end(link);
        return;
    }
    struct cursor c = cursor_over(buf_slice(&own));
    bool valid = queue_attach(handle->queue, cluster_self(cluster_of(handle)), handle->master.token, &c);
    ASSERT(valid);
    buf_deinit(&own);
}

/* The master remembers the refusals of only so many numbers. */
static bool within_window(const struct handle *handle, uint64_t number)
{
    return !handle->ops.count || number - op_at(handle, 0)->number < ORIGIN_WINDOW;
}

static void send_next(struct handle *handle)
{
    struct op op = *op_at(handle, handle->sent++);
    handle->highest_sent = max_u64(handle->highest_sent, op.number);
    if (op.kind == OP_SETTLE)
        ranges_remove(&handle->held, op.ids.first, op.ids.last);
    if (op.kind == OP_SETTLE || op.kind == OP_CREDIT)
        consumers_sending(handle, &op);
    if (handle->local) {
        attachment_apply(handle->local, &op);
    } else {
        protocol_put_op(protocol_begin(&handle->master, op.kind), &op);
        link_end(handle->master.link);
    }
}

static void send_ops(struct handle *handle)
{
    while (handle->state == HANDLE_OPEN && handle->sent < handle->ops.count) {
        const struct op *op = op_at(handle, handle->sent);
        if (op->kind == OP_PUBLISH && !within_window(handle, op->number))
            return;
        if (op->kind == OP_PUBLISH && !handle->local && link_congested(handle->master.link)) {
            if (!list_linked(&handle->blocked))
                list_push(&handle->queues->blocked, &handle->blocked);
            return;
        }
        send_next(handle);
    }
}

static void conclude(const struct op *op, enum outcome outcome)
{
    op->publisher->on_outcome(op->publisher, op->token, op->message, outcome);
    blob_unref(op->message);
}

/* The outcome of a publish that cannot reach a master. */
static enum outcome turn_away(struct handle *handle, bool lost)
{
    if (lost)
        return OUTCOME_NO_QUEUE;
    meter_refuse(&handle->meter, STAT_REFUSED_UNREACHABLE, 1);
    return OUTCOME_REFUSED;
}

/* Fails all that waits. Settlements stay, since a master may yet return with those messages. */
static void give_up(struct handle *handle, const struct error *error, bool cancel_consumers)
{
    bool lost = handle_deleted(handle);
    struct ring ops = handle->ops;
    handle_detach(handle);
    handle->ops = (struct ring){0};
    handle->owes_attach = true;
    for (size_t i = 0; i < ops.count && handle->group; i++)
        if (RING_AT(&ops, struct op, i)->kind == OP_SETTLE)
            *RING_PUSH(&handle->ops, struct op) = *RING_AT(&ops, struct op, i);
    requests_on_failure(handle, error);
    for (size_t i = 0; i < ops.count; i++)
        if (RING_AT(&ops, struct op, i)->kind == OP_PUBLISH)
            conclude(RING_AT(&ops, struct op, i), turn_away(handle, lost));
    ring_deinit(&ops);
    if (cancel_consumers)
        consumers_on_loss(handle, false);
}

static const char *master_name(const struct handle *handle)
{
    const struct member *member = cluster_member(cluster_of(handle), group_master(handle->group));
    return member ? member->name : "";
}

static void give_up_at_once(struct handle *handle)
{
    struct error error;
    if (handle->health == GROUP_LOST)
        error_set(&error, REPLY_NOT_FOUND, "no " QUEUE_TITLE, QUEUE_TITLE_ARGS(&handle->spec));
    else
        error_set(&error, REPLY_NOT_FOUND, "home node '%s' of durable " QUEUE_TITLE " is down or inaccessible",
                  master_name(handle), QUEUE_TITLE_ARGS(&handle->spec));
    give_up(handle, &error, true);
}

static void pump(struct task *task)
{
    struct handle *handle = CONTAINER_OF(task, struct handle, pump);
    if (UNLIKELY(handle->health >= GROUP_STRANDED)) {
        give_up_at_once(handle);
        if (!handle->refs && list_empty(&handle->requests))
            handle_free(handle);
        return;
    }
    watch(handle);
    if (UNLIKELY(handle->failed_over)) {
        handle->failed_over = false;
        consumers_on_loss(handle, true);
    }
    if (UNLIKELY(handle->state == HANDLE_DETACHED))
        attach(handle);
    send_ops(handle);
}

void handle_wake(struct handle *handle)
{
    if (!list_linked(&handle->pump.link))
        loop_defer(handle->queues->options.loop, &handle->pump, pump);
}

void handle_on_sweep(struct handle *handle)
{
    bool open = handle->state == HANDLE_OPEN;
    if (handle->health >= GROUP_STRANDED ||
        (!handle->ops.count && list_empty(&handle->requests) && (open || !handle->consumers.count))) {
        ring_trim(&handle->ops);
        return;
    }
    list_push(&handle->queues->busy, &handle->busy);
    if (loop_now_ms(handle->queues->options.loop) - handle->progress_ms < PATIENCE_MS)
        return;
    struct error error;
    error_set(&error, REPLY_NOT_FOUND,
              "failed to perform operation on " QUEUE_TITLE " due to timeout: its master on '%s' %s",
              QUEUE_TITLE_ARGS(&handle->spec), master_name(handle),
              open ? "is waiting for its disk, its slaves or a majority" : "cannot be reached");
    note_progress(handle);
    give_up(handle, &error, !open);
    handle_wake(handle);
}

void handle_on_session_lost(struct handle *handle)
{
    if (handle->state == HANDLE_DETACHED && !has_business(handle))
        return;
    struct error error;
    error_set(&error, REPLY_NOT_FOUND, "this node was cut off from " QUEUE_TITLE, QUEUE_TITLE_ARGS(&handle->spec));
    give_up(handle, &error, true);
    /* A master on this node has not requeued what its own clients held, so their settlements still count. */
    if (!handle->queue) {
        handle->lease++;
        ranges_deinit(&handle->held);
        for (size_t i = 0; i < handle->ops.count; i++)
            if (op_at(handle, i)->kind == OP_SETTLE)
                op_at(handle, i)->kind = OP_NOTHING;
    }
    handle_wake(handle);
}

uint64_t handle_push(struct handle *handle, struct op op)
{
    op.number = ++handle->last_number;
    *RING_PUSH(&handle->ops, struct op) = op;
    handle_wake(handle);
    return op.number;
}

/* Settlements run no callbacks, so they need not wait for the pump. True if nothing is left to send. */
static bool send_settlements(struct handle *handle)
{
    while (handle->sent < handle->ops.count && op_at(handle, handle->sent)->kind == OP_SETTLE)
        send_next(handle);
    return handle->sent == handle->ops.count;
}

enum outcome handle_forward(struct handle *handle, struct blob *message, uint8_t flags, struct publisher *publisher,
                            uint64_t token)
{
    uint64_t number = ++handle->last_number;
    if (LIKELY(handle->local) && (!handle->ops.count || (send_settlements(handle) && within_window(handle, number)))) {
        enum outcome outcome = queue_publish(handle->local, number, message, flags);
        if (outcome != OUTCOME_PENDING)
            return outcome;
        handle->sent++;
        handle->highest_sent = number;
        watch(handle);
    } else if (handle->health >= GROUP_STRANDED) {
        return turn_away(handle, handle_deleted(handle));
    } else {
        handle_wake(handle);
    }
    *RING_PUSH(&handle->ops, struct op) = (struct op){.number = number,
                                                      .kind = OP_PUBLISH,
                                                      .flags = flags,
                                                      .message = blob_ref(message),
                                                      .publisher = publisher,
                                                      .token = token};
    return OUTCOME_PENDING;
}

enum outcome handle_publish(struct handle *handle, struct blob *message, bool immediate, struct publisher *publisher,
                            uint64_t token)
{
    return handle_forward(handle, message, immediate ? OP_IMMEDIATE : 0, publisher, token);
}

void handle_settle(struct handle *handle, struct hold hold, enum settlement settlement)
{
    if (UNLIKELY(hold.lease != handle->lease || !handle->group))
        return;
    struct op *last = handle->ops.count ? op_at(handle, handle->ops.count - 1) : NULL;
    if (last && last->number > handle->highest_sent && last->kind == OP_SETTLE && last->ids.last + 1 == hold.id &&
        last->flags == settlement && last->consumer == hold.consumer) {
        last->ids.last = hold.id;
        return;
    }
    handle_push(handle, (struct op){.kind = OP_SETTLE,
                                    .flags = (uint8_t)settlement,
                                    .consumer = hold.consumer,
                                    .ids = {hold.id, hold.id}});
}

/* The index of the first op with this number or a higher one. */
static size_t find_op(const struct handle *handle, uint64_t number)
{
    size_t low = 0;
    for (size_t high = handle->ops.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (op_at(handle, middle)->number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void handle_strike(struct handle *handle, uint64_t number)
{
    size_t index = find_op(handle, number);
    if (index < handle->ops.count && op_at(handle, index)->number == number)
        op_at(handle, index)->kind = OP_NOTHING;
}

bool handle_confirmed(const struct handle *handle, uint64_t number)
{
    return !handle->ops.count || op_at(handle, 0)->number > number;
}

void handle_on_open(struct handle *handle, struct attachment *local)
{
    if (handle->state != HANDLE_ATTACHING)
        return;
    handle->state = HANDLE_OPEN;
    handle->local = local;
    note_progress(handle);
    handle_wake(handle);
}

void handle_on_confirmed(struct handle *handle, uint64_t number)
{
    note_progress(handle);
    while (handle->sent && op_at(handle, 0)->number <= number) {
        struct op op = *op_at(handle, 0);
        ring_pop(&handle->ops);
        handle->sent--;
        if (op.kind == OP_PUBLISH)
            conclude(&op, OUTCOME_ACCEPTED);
    }
    if (!list_empty(&handle->requests))
        requests_on_confirmed(handle);
    if (handle->sent < handle->ops.count)
        handle_wake(handle);
}

void handle_on_refused(struct handle *handle, struct range numbers, enum outcome outcome)
{
    for (size_t i = find_op(handle, numbers.first); i < handle->sent && op_at(handle, i)->number <= numbers.last; i++) {
        struct op op = *op_at(handle, i);
        if (op.kind != OP_PUBLISH)
            continue;
        op_at(handle, i)->kind = OP_NOTHING;
        conclude(&op, outcome);
    }
}

static bool on_message_event(struct handle *handle, uint8_t kind, struct cursor *c)
{
    struct entry entry = {0};
    struct answer answer;
    uint32_t consumer = 0;
    if (kind == EVENT_DELIVERY)
        consumer = cursor_u32(c);
    else
        protocol_read_answer(c, &answer);
    if (kind == EVENT_DELIVERY || cursor_left(c))
        protocol_read_entry(c, &entry);
    if (!cursor_ok(c))
        return false;
    if (kind == EVENT_DELIVERY)
        handle_on_delivery(handle, consumer, &entry, false);
    else
        handle_on_answer(handle, &answer, entry.message ? &entry : NULL);
    blob_unref(entry.message);
    return true;
}

bool handle_on_event(struct handle *handle, uint8_t kind, struct cursor *c)
{
    if (kind == EVENT_DELIVERY || kind == EVENT_ANSWER)
        return on_message_event(handle, kind, c);
    uint64_t first = cursor_u64(c);
    uint64_t last = cursor_u64(c);
    uint8_t outcome = cursor_u8(c);
    if (!cursor_done(c))
        return false;
    if (kind == EVENT_OPEN)
        handle_on_open(handle, NULL);
    else if (kind == EVENT_CONFIRMED)
        handle_on_confirmed(handle, last);
    else if (kind == EVENT_EVICTED)
        handle_on_evicted(handle, (uint32_t)first);
    else if (kind == EVENT_REFUSED && (outcome == OUTCOME_REFUSED || outcome == OUTCOME_NO_CONSUMER))
        handle_on_refused(handle, (struct range){first, last}, outcome);
    else
        return false;
    return true;
}

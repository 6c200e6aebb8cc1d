/* The master's end of each handle: attaching, taking ops in order, and confirming them. */
#include "broker/queue/readings.h"

static struct queues *queues_of(const struct attachment *attachment)
{
    return attachment->queue->handle->queues;
}

static struct attachment *find(const struct queue *queue, uint64_t node)
{
    list_each(link, &queue->attachments)
        if (CONTAINER_OF(link, struct attachment, link)->node == node)
            return CONTAINER_OF(link, struct attachment, link);
    return NULL;
}

static struct taker *find_taker(struct attachment *attachment, uint32_t id)
{
    if (!attachment->recent || attachment->recent->id != id)
        attachment->recent = idmap_get(&attachment->takers, id);
    return attachment->recent;
}

static void review_takers(const struct attachment *attachment)
{
    struct taker *taker;
    for (size_t at = 0; (taker = idmap_next(&attachment->takers, &at));)
        taker_review(taker);
}

/* A handle that has let go of a local attachment hears no more from it, like one whose token has changed. */
static bool heard(const struct attachment *to)
{
    return to->local ? to->local->state != HANDLE_DETACHED : to->wire.link != NULL;
}

void attachment_tell(struct attachment *to, enum queue_frame event, struct range numbers, enum outcome outcome)
{
    if (!heard(to))
        return;
    if (!to->local) {
        struct buf *out = protocol_begin(&to->wire, (uint8_t)event);
        buf_u64(out, numbers.first);
        buf_u64(out, numbers.last);
        buf_u8(out, (uint8_t)outcome);
        link_end(to->wire.link);
    } else if (event == EVENT_CONFIRMED) {
        handle_on_confirmed(to->local, numbers.last);
    } else if (event == EVENT_REFUSED) {
        handle_on_refused(to->local, numbers, outcome);
    } else if (event == EVENT_OPEN) {
        handle_on_open(to->local, to);
    } else {
        handle_on_evicted(to->local, (uint32_t)numbers.first);
    }
}

void attachment_answer(struct attachment *to, const struct answer *answer, const struct entry *entry)
{
    if (!heard(to))
        return;
    if (to->local) {
        handle_on_answer(to->local, answer, entry);
        return;
    }
    struct buf *out = protocol_begin(&to->wire, EVENT_ANSWER);
    protocol_put_answer(out, answer);
    if (entry)
        protocol_put_entry(out, entry);
    link_end(to->wire.link);
}

static struct wait *wait_at(const struct attachment *attachment, size_t index)
{
    return RING_AT(&attachment->waits, struct wait, index);
}

/* The last op that is held back by no wait from `index` on. */
static uint64_t clear_before(const struct attachment *attachment, size_t index)
{
    return index < attachment->waits.count ? wait_at(attachment, index)->first - 1 : attachment->applied;
}

static void on_stored(struct store_waiter *waiter)
{
    attachment_confirm_soon(CONTAINER_OF(waiter, struct attachment, stored));
}

static bool all_gone(struct queue *queue, const struct wait *wait)
{
    struct range run;
    if (wait->position || !wait->ids.first || queue->delays) /* A delayed one may be gone because it has moved. */
        return false;
    queue->awaits_removal = true;
    return !ranges_next(backlog_live(queue->backlog), wait->ids.first, &run) || run.first > wait->ids.last;
}

/* Refuses the publishes of a wait whose write has failed, and which has left the ring. */
static void refuse_unstored(struct attachment *attachment, const struct wait *wait)
{
    uint64_t stored = attachment->waits.count ? wait_at(attachment, 0)->stored : attachment->stored_count;
    meter_refuse(&attachment->queue->handle->meter, STAT_REFUSED_DISK, (int64_t)(stored - wait->stored));
    attachment_tell(attachment, EVENT_REFUSED, (struct range){wait->first, clear_before(attachment, 0)},
                    OUTCOME_REFUSED);
}

static void confirm(struct task *task)
{
    struct attachment *attachment = CONTAINER_OF(task, struct attachment, confirm);
    struct store *store = queues_of(attachment)->options.store;
    while (attachment->waits.count) {
        struct wait wait = *wait_at(attachment, 0);
        enum ticket_state state = store_ticket_state(store, wait.ticket);
        if (state == TICKET_PENDING && !all_gone(attachment->queue, &wait)) {
            attachment->stored.on_ticket = on_stored;
            store_wait(store, &attachment->stored, wait.ticket);
            break;
        }
        if (state == TICKET_SYNCED && !mirror_reached(attachment->queue->group, wait.position, wait.synced))
            break;
        if (state == TICKET_FAILED && queue_seek_relief(attachment->queue))
            break;
        ring_pop(&attachment->waits);
        if (state == TICKET_FAILED)
            refuse_unstored(attachment, &wait);
    }
    queue_meter_lengths(attachment->queue, queue_lengths(attachment->queue));
    uint64_t last = clear_before(attachment, 0);
    if (last > attachment->confirmed) {
        attachment->confirmed = last;
        attachment_tell(attachment, EVENT_CONFIRMED, (struct range){0, last}, OUTCOME_ACCEPTED);
    }
}

void attachment_confirm_soon(struct attachment *attachment)
{
    if (!list_linked(&attachment->confirm.link))
        loop_defer(attachment->queue->loop, &attachment->confirm, confirm);
}

bool attachment_await(struct attachment *attachment, struct wait wait)
{
    wait.position = mirror_position(attachment->queue->group);
    if (LIKELY(!wait.ticket && !wait.position))
        return attachment->waits.count;
    struct wait *last = attachment->waits.count ? wait_at(attachment, attachment->waits.count - 1) : NULL;
    if (last && last->position == wait.position && (last->ticket == wait.ticket || !wait.ticket) &&
        last->synced >= wait.synced) {
        last->ids = (struct range){min_u64(last->ids.first, wait.ids.first), max_u64(last->ids.last, wait.ids.last)};
        return true;
    }
    /* Field by field: a copy of the whole would make every caller build the struct in memory. */
    *RING_PUSH(&attachment->waits, struct wait) = (struct wait){
        wait.first, wait.ticket, wait.position, attachment->stored_count, {wait.ids.first, wait.ids.last}, wait.synced};
    attachment_confirm_soon(attachment);
    return true;
}

/* The next active consumer must not overtake what another node has yet to send back. That node's handle gets this
 * event after the last delivery, and answers with a second cancel. */
static void begin_parting(const struct taker *taker)
{
    struct attachment *from = taker->attachment;
    struct queue *queue = from->queue;
    if (!queue->rules->single_active || from->local || queue->takers.next != &taker->link || queue->parting)
        return;
    queue->parting = from;
    queue->parting_id = taker->id;
    attachment_tell(from, EVENT_EVICTED, (struct range){taker->id, 0}, OUTCOME_PENDING);
}

static void end_parting(const struct attachment *from)
{
    if (from->queue->parting != from)
        return;
    from->queue->parting = NULL;
    queue_work_soon(from->queue);
}

/* Forgets all that belongs to one token. The held entries stay. */
static void reset(struct attachment *attachment)
{
    struct queue *queue = attachment->queue;
    for (struct list *link = queue->takers.next; attachment->takers.count && link != &queue->takers;) {
        struct taker *taker = CONTAINER_OF(link, struct taker, link);
        link = link->next;
        if (taker->attachment == attachment)
            taker_free(taker);
    }
    for (size_t i = 0; i < queue->getters.count; i++)
        if (RING_AT(&queue->getters, struct getter, i)->attachment == attachment)
            RING_AT(&queue->getters, struct getter, i)->attachment = NULL;
    end_parting(attachment);
    if (queue->readings)
        petitions_drop(attachment);
    idmap_deinit(&attachment->takers);
    ring_deinit(&attachment->waits);
    ranges_deinit(&attachment->unanswered);
    task_cancel(&attachment->confirm);
    store_cancel_wait(&attachment->stored);
    list_remove(&attachment->severed);
    list_remove(&attachment->choked);
    attachment->applied = attachment->confirmed = 0;
}

void attachment_free(struct attachment *attachment)
{
    reset(attachment);
    list_remove(&attachment->link);
    ranges_deinit(&attachment->held);
    free(attachment);
}

static void hold_ready(struct attachment *attachment, struct range wanted)
{
    struct queue *queue = attachment->queue;
    for (struct range run; ranges_next(queue->ready, wanted.first, &run) && run.first <= wanted.last;) {
        run.last = min_u64(run.last, wanted.last);
        backlog_hold(queue->backlog, run.first, run.last);
        ranges_add(&attachment->held, run.first, run.last);
    }
}

/* Returns to the queue what the handle no longer has, and holds what it has, unless somebody else got it meanwhile. */
static void claim(struct attachment *attachment, const struct ranges *claimed)
{
    struct queue *queue = attachment->queue;
    struct ranges gone = {0};
    ranges_difference(&attachment->held, claimed, &gone);
    for (struct range run = {0}; ranges_next(&gone, run.last + 1, &run);) {
        ranges_remove(&attachment->held, run.first, run.last);
        queue_return(queue, run, true);
    }
    ranges_deinit(&gone);
    for (struct range wanted = {0}; ranges_next(claimed, wanted.last + 1, &wanted);)
        (queue->readings ? cohorts_claim : hold_ready)(attachment, wanted);
}

static void drop(struct attachment *attachment)
{
    struct queue *queue = attachment->queue;
    bool consumed = attachment->takers.count;
    claim(attachment, &(struct ranges){0});
    attachment_free(attachment);
    if (consumed)
        queue_review_use(queue, false);
}

static bool in_session(const struct cluster *cluster, uint64_t node, uint64_t session)
{
    const struct member *member = cluster_member(cluster, node);
    return session && member && member->session == session;
}

static void restore_takers(struct attachment *attachment, struct cursor *c)
{
    while (cursor_left(c)) {
        struct restoration restoration;
        protocol_read_restoration(c, &restoration);
        if (cursor_ok(c) && !find_taker(attachment, restoration.op.consumer) && !taker_new(attachment, &restoration))
            attachment_tell(attachment, EVENT_EVICTED, (struct range){restoration.op.consumer, 0}, OUTCOME_PENDING);
        protocol_release(&restoration.op);
    }
}

static struct attachment *attach(struct queue *queue, uint64_t node, uint64_t session, uint32_t token)
{
    struct cluster *cluster = queue->handle->queues->options.cluster;
    struct attachment *attachment = find(queue, node);
    if (attachment) {
        reset(attachment);
    } else {
        attachment = xcalloc(1, sizeof *attachment);
        attachment->queue = queue;
        attachment->node = node;
        attachment->local = node == cluster_self(cluster) ? queue->handle : NULL;
        list_push(&queue->attachments, &attachment->link);
    }
    attachment->session = session;
    attachment->wire = (struct wire_end){cluster_link(cluster, node), group_id(queue->group), token};
    return attachment;
}

bool queue_attach(struct queue *queue, uint64_t node, uint32_t token, struct cursor *c)
{
    const struct cluster *cluster = queue->handle->queues->options.cluster;
    uint64_t session = cursor_u64(c);
    struct ranges claimed = {0};
    ranges_decode(c, &claimed);
    if (cursor_ok(c) && (node == cluster_self(cluster) || in_session(cluster, node, session))) {
        uint32_t taker_count = queue->taker_count;
        struct attachment *attachment = attach(queue, node, session, token);
        claim(attachment, &claimed);
        restore_takers(attachment, c);
        if (taker_count != queue->taker_count)
            queue_review_use(queue, false);
        if (!queue->gathering)
            attachment_tell(attachment, EVENT_OPEN, (struct range){0}, OUTCOME_PENDING);
    }
    ranges_deinit(&claimed);
    return cursor_ok(c);
}

void queue_members_changed(struct queue *queue)
{
    const struct cluster *cluster = queue->handle->queues->options.cluster;
    for (struct list *link = queue->attachments.next; link != &queue->attachments;) {
        struct attachment *attachment = CONTAINER_OF(link, struct attachment, link);
        link = link->next;
        if (attachment->local)
            attachment->session = cluster_session(cluster);
        else if (!in_session(cluster, attachment->node, attachment->session))
            drop(attachment);
    }
}

void queue_link_lost(struct queue *queue, uint64_t node)
{
    struct attachment *attachment = find(queue, node);
    if (!attachment || !attachment->wire.link)
        return;
    struct queues *queues = queues_of(attachment);
    attachment->wire.link = NULL;
    attachment->severed_ms = loop_now_ms(queue->loop);
    list_push(&queues->severed, &attachment->severed);
    queues_start_sweep(queues);
    review_takers(attachment);
}

void attachments_drained(struct queues *queues)
{
    for (struct list *link; (link = list_pop(&queues->choked));)
        review_takers(CONTAINER_OF(link, struct attachment, choked));
}

void attachments_sweep(struct queues *queues)
{
    while (!list_empty(&queues->severed)) {
        struct attachment *oldest = CONTAINER_OF(queues->severed.next, struct attachment, severed);
        if (loop_now_ms(queues->options.loop) - oldest->severed_ms < PATIENCE_MS)
            return;
        list_pop(&queues->severed);
        drop(oldest);
    }
}

static void settle(struct attachment *from, const struct op *op)
{
    struct queue *queue = from->queue;
    for (struct range run; ranges_next(&from->held, op->ids.first, &run) && run.first <= op->ids.last;) {
        run.last = min_u64(run.last, op->ids.last);
        ranges_remove(&from->held, run.first, run.last);
        if (UNLIKELY(queue->readings))
            cohorts_settle(queue->readings, run, op->flags);
        else if (op->flags == SETTLE_ACK)
            queue_remove(queue, run);
        else if (op->flags == SETTLE_REJECT)
            letters_add(queue, run, DEATH_REJECTED);
        else
            queue_return(queue, run, op->flags == SETTLE_REQUEUE);
    }
    struct taker *taker = op->consumer ? find_taker(from, op->consumer) : NULL;
    if (taker) {
        taker->outstanding -= (uint32_t)min_u64(taker->outstanding, op->ids.last - op->ids.first + 1);
        taker_review(taker);
    }
    if (LIKELY(!queue->readings) || reading_number(op->ids.first) != READING_ALONE)
        attachment_await(from, (struct wait){.first = op->number});
}

static void consume(struct attachment *from, const struct op *op)
{
    const struct taker *taker = find_taker(from, op->consumer);
    taker = taker ? taker : taker_new(from, &(struct restoration){.op = *op});
    if (taker && taker->petition)
        return;
    struct answer answer = {.number = op->number, .verdict = VERDICT_EXCLUSIVE};
    if (taker) {
        answer = (struct answer){.number = op->number, .stamp = taker->rank};
        queue_review_use(from->queue, false);
    }
    attachment_answer(from, &answer, NULL);
}

static void apply_to_taker(struct attachment *from, const struct op *op)
{
    struct queue *queue = from->queue;
    struct taker *taker = find_taker(from, op->consumer);
    if (taker && op->kind == OP_CREDIT) {
        taker->terms.prefetch = op->terms.prefetch;
        taker->terms.window_bytes = op->terms.window_bytes;
        taker->flags = (uint8_t)((taker->flags & ~OP_PAUSED) | (op->flags & OP_PAUSED));
        taker_review(taker);
    } else if (taker) {
        begin_parting(taker);
        taker_free(taker);
        queue_review_use(queue, op->flags & OP_AWAITED);
        if (!queue->taker_count)
            mirror_retract_marks(queue->group);
    } else if (op->kind == OP_CANCEL && op->consumer == queue->parting_id) {
        end_parting(from);
    }
    if (op->kind == OP_CANCEL && (op->flags & OP_AWAITED))
        queue_answer(from, op->number, queue->sealed ? VERDICT_DOOMED : VERDICT_DONE);
}

static bool supports(const struct queue *queue, uint8_t kind)
{
    return queue->readings ? kind != OP_GET && kind != OP_PURGE : kind != OP_REWIND && kind != OP_FORGET;
}

void attachment_apply(struct attachment *from, const struct op *op)
{
    struct queue *queue = from->queue;
    if (LIKELY(!queue->sealed)) {
        from->applied = op->number;
        attachment_confirm_soon(from);
    } else if (op->kind != OP_DELETE && op->kind != OP_CANCEL) {
        return;
    }
    if (UNLIKELY(op->kind >= OP_GET) && !supports(queue, op->kind)) {
        queue_answer(from, op->number, VERDICT_UNSUPPORTED);
        return;
    }
    /* These must not overtake the deliveries, drops and dead letters that earlier ops of this pass have made due. */
    if (UNLIKELY(op->kind >= OP_CREDIT && op->kind <= OP_PURGE))
        queue_work(queue);
    switch (op->kind) {
    case OP_PUBLISH: {
        enum outcome outcome = queue_publish(from, op->number, op->message, op->flags);
        if (UNLIKELY(outcome > OUTCOME_ACCEPTED))
            attachment_tell(from, EVENT_REFUSED, (struct range){op->number, op->number}, outcome);
        break;
    }
    case OP_SETTLE:
        settle(from, op);
        break;
    case OP_CONSUME:
        consume(from, op);
        break;
    case OP_CREDIT:
    case OP_CANCEL:
        apply_to_taker(from, op);
        break;
    case OP_GET:
        *RING_PUSH(&queue->getters, struct getter) = (struct getter){from, op->number};
        queue_review_use(queue, false);
        queue_work_soon(queue);
        break;
    case OP_REWIND:
    case OP_FORGET:
        petition_steer(from, op);
        break;
    case OP_NOTHING:
        break;
    default:
        queue_request(from, op);
    }
}

bool queue_receive(struct queue *queue, uint64_t node, uint32_t token, uint8_t kind, struct cursor *c)
{
    struct attachment *from = find(queue, node);
    if (!from || from->wire.token != token || !from->wire.link)
        return true; /* For an attachment that has ended. */
    struct op op;
    protocol_read_op(c, kind, &op);
    bool valid = cursor_done(c) && op.number > from->applied && !queue->gathering;
    if (valid)
        attachment_apply(from, &op);
    protocol_release(&op);
    return valid;
}

/* A master's life, and what changes its entries: publishing, purging and deleting. */
#include "broker/queue/readings.h"

#include <inttypes.h>

enum {
    PASS_BYTES = 4 << 20,
    PROMPT_TTL_MS = 100,
    ASYNC_FLUSH_BYTES = 16 << 20, /* Under `confirm-flush: async`, one publish in so many bytes waits for the disk. */
};

/* What mirror_note keeps of a refusal. */
enum { NOTE_REFUSED = 1, NOTE_NO_CONSUMER = 2 };

static struct queues *queues_of(const struct queue *queue)
{
    return queue->handle->queues;
}

struct queue *queue_new(struct handle *handle, bool fresh)
{
    struct backlog *backlog = group_backlog(handle->group);
    struct queue *queue = xmalloc(sizeof *queue);
    *queue = (struct queue){.group = handle->group,
                            .backlog = backlog,
                            .rules = &handle->rules,
                            .ready = backlog_ready(backlog),
                            .loop = handle->queues->options.loop,
                            .handle = handle,
                            .durable = handle->spec.durable,
                            .expires_ms = handle->rules.expires_ms,
                            .gathering = !fresh,
                            .may_expire = !fresh};
    list_init(&queue->hungry);
    list_init(&queue->attachments);
    list_init(&queue->takers);
    if (handle->rules.type->kind == QUEUE_DELAYS)
        queue->delays = delays_new(queue);
    if (backlog_damaged(backlog))
        log_error(handle->queues->options.log, "%s has lost messages that could not be read from disk",
                  queues_title(handle->queues, handle));
    if (queue->rules->type->retains) {
        queue->history = history_new(queue, fresh);
        queue->readings = readings_new(queue, fresh);
    }
    if (fresh)
        queue_review_use(queue, false);
    else if (queue->readings)
        queue_work_soon(queue);
    else
        roll_call_join(handle->queues, &queue->roll_call);
    queue_meter_lengths(queue, queue_lengths(queue));
    return queue;
}

void queue_free(struct queue *queue, bool stopping)
{
    struct ranges held = {0};
    queue_meter_lengths(queue, (struct lengths){0});
    if (stopping)
        ranges_difference(backlog_live(queue->backlog), queue->ready, &held);
    for (struct range run = {0}; ranges_next(&held, run.last + 1, &run);)
        backlog_count_delivery(queue->backlog, run.first, run.last);
    ranges_deinit(&held);
    for (struct list *link; (link = list_pop(&queue->attachments));)
        attachment_free(CONTAINER_OF(link, struct attachment, link));
    letters_free(queue);
    if (queue->readings) {
        readings_free(queue->readings, stopping);
        history_free(queue->history);
    }
    delays_free(queue->delays);
    if (backlog_live(queue->backlog)->count != queue->ready->count)
        backlog_release(queue->backlog, 1, UINT64_MAX - 1);
    task_cancel(&queue->work);
    timer_stop(&queue->expiry);
    timer_stop(&queue->lease);
    timer_stop(&queue->relief);
    mnesia_abandon(&queue->deletion);
    list_remove(&queue->roll_call);
    ring_deinit(&queue->getters);
    ranges_deinit(&queue->prompt);
    ranges_deinit(&queue->calm);
    free(queue);
}

void queue_open(struct list *roll_call_link)
{
    struct queue *queue = CONTAINER_OF(roll_call_link, struct queue, roll_call);
    queue->gathering = false;
    list_each(link, &queue->attachments)
        attachment_tell(CONTAINER_OF(link, struct attachment, link), EVENT_OPEN, (struct range){0}, OUTCOME_PENDING);
    queue_review_use(queue, false);
    queue_work_soon(queue);
}

static void run_work(struct task *task)
{
    queue_work(CONTAINER_OF(task, struct queue, work));
}

void queue_work_soon(struct queue *queue)
{
    if (!list_linked(&queue->work.link))
        loop_defer(queue->loop, &queue->work, run_work);
}

static void work_next_pass(struct queue *queue)
{
    task_cancel(&queue->work);
    loop_yield(queue->loop, &queue->work, run_work);
}

void queue_work(struct queue *queue)
{
    queue->budget_bytes = PASS_BYTES;
    if (UNLIKELY(queue->gathering || queue->sealed)) {
        if (queue->lingering)
            queue_linger(queue);
        if (queue->readings)
            readings_load(queue->readings);
        if (queue->budget_bytes <= 0)
            work_next_pass(queue);
        return;
    }
    if (UNLIKELY(queue->readings))
        readings_work(queue->readings);
    else
        queue_deliver(queue);
    bool unfinished = queue->budget_bytes <= 0;
    queue->budget_bytes = PASS_BYTES;
    if (UNLIKELY(queue->delays))
        delays_work(queue->delays);
    else if (UNLIKELY(queue->history))
        history_retain(queue->history);
    else
        queue_tidy(queue);
    if (UNLIKELY(queue->letters))
        letters_send(queue);
    queue_meter_lengths(queue, queue_lengths(queue));
    if (UNLIKELY(unfinished || queue->budget_bytes <= 0))
        work_next_pass(queue);
}

void queue_progressed(struct queue *queue)
{
    if (UNLIKELY(queue->heir))
        queue_seek_relief(queue); /* The slaves may have changed. */
    list_each(link, &queue->attachments) {
        struct attachment *attachment = CONTAINER_OF(link, struct attachment, link);
        if (attachment->waits.count)
            attachment_confirm_soon(attachment);
    }
    queue_work_soon(queue);
}

void queue_remove(struct queue *queue, struct range ids)
{
    backlog_remove(queue->backlog, ids.first, ids.last);
    mirror_remove(queue->group, ids.first, ids.last);
    if (UNLIKELY(queue->awaits_removal)) {
        queue->awaits_removal = false;
        queue_progressed(queue);
    }
}

void queue_return(struct queue *queue, struct range ids, bool seen)
{
    if (UNLIKELY(queue->readings)) {
        cohorts_settle(queue->readings, ids, seen ? SETTLE_REQUEUE : SETTLE_UNSEEN);
        return;
    }
    if (seen) {
        backlog_count_delivery(queue->backlog, ids.first, ids.last);
        mirror_count_delivery(queue->group, ids.first, ids.last);
    }
    backlog_release(queue->backlog, ids.first, ids.last);
    ranges_deinit(&queue->calm);
    queue_work_soon(queue);
}

static void on_lease_ended(struct timer *timer)
{
    struct queue *queue = CONTAINER_OF(timer, struct queue, lease);
    log_gated(&queues_of(queue)->events, LOG_LEVEL_INFO, "%s has expired unused, with %" PRIu64 " messages",
              queues_title(queues_of(queue), queue->handle), queue_lengths(queue).ready);
    queue_seal(queue, false);
}

void queue_review_use(struct queue *queue, bool awaited)
{
    if (queue->gathering || queue->sealed)
        return;
    if (!queue->taker_count && queue->handle->spec.auto_delete && mirror_used(queue->group))
        queue_seal(queue, awaited);
    else if (!queue->taker_count && queue->rules->expires_ms != RULE_NONE)
        timer_start(queue->loop, &queue->lease, queue->rules->expires_ms, on_lease_ended);
    else
        timer_stop(&queue->lease);
}

void queue_rules_changed(struct queue *queue)
{
    uint64_t expires_ms = queue->rules->expires_ms;
    if (expires_ms != queue->expires_ms)
        queue_review_use(queue, false);
    queue->expires_ms = expires_ms;
    if (queue->history)
        history_rules_changed(queue->history);
    ranges_deinit(&queue->calm);
    queue_work_soon(queue);
}

static enum outcome refuse(struct queue *queue, struct origin origin, enum statistic reason)
{
    mirror_note(queue->group, origin, NOTE_REFUSED);
    meter_refuse(&queue->handle->meter, reason, 1);
    return OUTCOME_REFUSED;
}

/* Holds an op's confirm until all that is stored so far is as safe as a confirmed message. */
static bool await_everything(struct attachment *from, uint64_t number)
{
    const struct queue *queue = from->queue;
    bool synced = queue->durable && !queue->rules->async_flush;
    uint64_t ticket = synced ? store_barrier(queues_of(queue)->options.store) : 0;
    return attachment_await(from, (struct wait){.first = number, .ticket = ticket, .synced = synced});
}

static bool has_room_at_once(const struct queue *queue)
{
    if (queue->readings)
        return queue->taker_count;
    return queue_appetite(queue, queue->ready->count + 1) > queue->ready->count;
}

static void set_deadline(struct queue *queue, struct entry *entry, uint64_t ttl_ms)
{
    entry->deadline_ms = loop_wall_ms(queue->loop) + ttl_ms;
    queue->may_expire = true;
    if (ttl_ms <= PROMPT_TTL_MS && has_room_at_once(queue))
        ranges_add(&queue->prompt, entry->id, entry->id);
}

static enum outcome store_entry(struct attachment *from, const struct entry *entry, struct origin origin)
{
    struct queue *queue = from->queue;
    uint64_t ticket = backlog_add(queue->backlog, entry);
    bool synced = entry->persistent;
    mirror_add(queue->group, entry, origin);
    queue_work_soon(queue);
    if (UNLIKELY(queue->rules->async_flush) && synced) {
        queue->unflushed_bytes += entry->message->size + (uint64_t)DELIVERY_OVERHEAD_BYTES;
        synced = queue->unflushed_bytes > ASYNC_FLUSH_BYTES || store_status(queues_of(queue)->options.store).failing;
        queue->unflushed_bytes = synced ? 0 : queue->unflushed_bytes;
        ticket = synced ? ticket : 0;
    }
    struct wait wait = {.first = origin.number, .ticket = ticket, .ids = {entry->id, entry->id}, .synced = synced};
    bool pending = attachment_await(from, wait);
    from->stored_count++;
    return pending ? OUTCOME_PENDING : OUTCOME_ACCEPTED;
}

enum outcome queue_publish(struct attachment *from, uint64_t number, struct blob *message, uint8_t flags)
{
    struct queue *queue = from->queue;
    const struct rules *rules = queue->rules;
    struct origin origin = {from->session, number};
    uint8_t note;
    if (UNLIKELY(queue->sealed))
        return OUTCOME_PENDING;
    from->applied = number;
    if (UNLIKELY(flags & OP_RESENT) && mirror_repeats(queue->group, origin, &note)) {
        if (note)
            return note == NOTE_REFUSED ? OUTCOME_REFUSED : OUTCOME_NO_CONSUMER;
        return await_everything(from, number) ? OUTCOME_PENDING : OUTCOME_ACCEPTED;
    }
    struct message decoded;
    bool valid = message_decode(blob_slice(message), &decoded);
    ASSERT(valid);
    struct entry entry = {.message = message,
                          .weight = (uint32_t)decoded.body.size,
                          .persistent = queue->durable && (decoded.persistent || rules->type->replicated),
                          .redelivered =
                              (flags & OP_UNTRACKED) || ((flags & OP_RESENT) && mirror_forgetful(queue->group))};
    if (UNLIKELY(flags & OP_IMMEDIATE) && !has_room_at_once(queue)) {
        mirror_note(queue->group, origin, NOTE_NO_CONSUMER);
        return OUTCOME_NO_CONSUMER;
    }
    if (UNLIKELY(rules->overflow != OVERFLOW_DROP_HEAD) && queue_refuses(queue, entry.weight)) {
        if (rules->overflow == OVERFLOW_REJECT_AND_DEAD_LETTER)
            letters_add_refused(queue, message);
        return refuse(queue, origin, STAT_REFUSED_FULL);
    }
    if (UNLIKELY(backlog_refuses(queue->backlog)) && !queue_seek_relief(queue))
        return refuse(queue, origin, STAT_REFUSED_DISK);
    uint8_t lane = (uint8_t)(rules->max_priority - min_u64(decoded.priority, rules->max_priority));
    if (UNLIKELY(queue->delays))
        delays_admit(queue->delays, &decoded, &entry);
    else if (UNLIKELY(queue->history))
        history_admit(queue->history, &entry);
    else
        entry.id = mirror_next_id(queue->group, lane);
    if (UNLIKELY(!entry.id))
        return refuse(queue, origin, STAT_REFUSED_NO_MAJORITY);
    uint64_t ttl_ms = decoded.expires ? min_u64(decoded.ttl_ms, rules->ttl_ms) : rules->ttl_ms;
    if (UNLIKELY(ttl_ms != RULE_NONE) && !queue->delays && !queue->history)
        set_deadline(queue, &entry, ttl_ms);
    return store_entry(from, &entry, origin);
}

struct answer queue_count(const struct queue *queue)
{
    struct lengths lengths = queue_lengths(queue);
    uint64_t ready_bytes = backlog_ready_weight(queue->backlog);
    uint64_t live_bytes = backlog_live_weight(queue->backlog);
    return (struct answer){.consumers = queue->taker_count,
                           .messages = lengths.ready,
                           .unacked = lengths.unacked,
                           .ready_bytes = ready_bytes,
                           .unacked_bytes = lengths.unacked ? live_bytes - min_u64(ready_bytes, live_bytes) : 0};
}

void queue_answer(struct attachment *to, uint64_t number, enum verdict verdict)
{
    if (verdict == VERDICT_DOOMED && to->queue->lingering) {
        ranges_add(&to->unanswered, number, number);
        return;
    }
    struct answer answer = queue_count(to->queue);
    answer.number = number;
    answer.verdict = (uint8_t)verdict;
    answer.stamp = group_version(to->queue->group);
    attachment_answer(to, &answer, NULL);
}

static void purge(struct attachment *from, uint64_t number, uint8_t flags)
{
    struct queue *queue = from->queue;
    struct origin origin = {from->session, number};
    struct answer answer = {.number = number};
    uint8_t note;
    if (!(flags & OP_RESENT) || !mirror_repeats(queue->group, origin, &note)) {
        answer.messages = queue->ready->count;
        for (struct range run; ranges_next(queue->ready, 0, &run);)
            queue_remove(queue, run);
        ranges_deinit(&queue->prompt);
        mirror_note(queue->group, origin, 0);
    }
    await_everything(from, number);
    attachment_answer(from, &answer, NULL);
}

static enum verdict judge_deletion(struct queue *queue, uint8_t flags)
{
    if (!queue->sealed && (flags & OP_IF_EMPTY) && queue_lengths(queue).ready)
        return VERDICT_NOT_EMPTY;
    if (!queue->sealed && (flags & OP_IF_UNUSED) && queue->taker_count)
        return VERDICT_IN_USE;
    queue_seal(queue, true);
    return VERDICT_DOOMED;
}

void queue_request(struct attachment *from, const struct op *op)
{
    struct queue *queue = from->queue;
    if (op->kind == OP_PURGE) {
        purge(from, op->number, op->flags);
        return;
    }
    if (op->kind == OP_INSPECT && (op->flags & OP_TOUCH))
        queue_review_use(queue, false);
    queue_work(queue);
    queue_answer(from, op->number, op->kind == OP_DELETE ? judge_deletion(queue, op->flags) : VERDICT_DONE);
}

/* Length limits, expiry and delivery limits. As in RabbitMQ they act at the head, on ready entries only, and an entry
 * that a consumer can take at once does not count as ready. */
#include "broker/queue/master_state.h"

enum { DROP_COST_BYTES = 256 };

static uint64_t excess_length(const struct queue *queue, uint64_t count)
{
    if (count <= queue->rules->max_length)
        return 0;
    uint64_t excess = count - queue->rules->max_length;
    return excess - min_u64(excess, queue_appetite(queue, excess));
}

/* Takes the entries that consumers have room for to be of average weight. */
static bool too_heavy(const struct queue *queue, uint64_t count, uint64_t bytes)
{
    if (bytes <= queue->rules->max_bytes || !count)
        return false;
    uint64_t appetite = queue_appetite(queue, count);
    return appetite < count && bytes - bytes / count * appetite > queue->rules->max_bytes;
}

bool queue_refuses(const struct queue *queue, uint32_t weight)
{
    uint64_t count = queue->ready->count + 1;
    return !queue->rules->max_length || weight > queue->rules->max_bytes || excess_length(queue, count) ||
           too_heavy(queue, count, backlog_ready_weight(queue->backlog) + weight);
}

static void drop(struct queue *queue, struct range ids, enum death_reason reason)
{
    queue->budget_bytes -= DROP_COST_BYTES;
    ranges_remove(&queue->prompt, ids.first, ids.last);
    letters_add(queue, ids, reason);
}

bool queue_drop_spent(struct queue *queue, const struct entry *entry)
{
    struct range ids = {entry->id, entry->id};
    if (entry->deliveries > queue->rules->delivery_limit)
        drop(queue, ids, DEATH_DELIVERY_LIMIT);
    else if (entry->deadline_ms && entry->deadline_ms <= loop_wall_ms(queue->loop) &&
             !ranges_contain(&queue->prompt, entry->id))
        drop(queue, ids, DEATH_EXPIRED);
    else
        return false;
    return true;
}

static void on_expiry(struct timer *timer)
{
    struct queue *queue = CONTAINER_OF(timer, struct queue, expiry);
    ranges_deinit(&queue->calm);
    queue_work_soon(queue);
}

static void expire_at(struct queue *queue, uint64_t deadline_ms)
{
    uint64_t delay_ms = deadline_ms - min_u64(deadline_ms - 1, loop_wall_ms(queue->loop));
    if (!timer_pending(&queue->expiry) || loop_now_ms(queue->loop) + delay_ms < queue->expiry.due_ms)
        timer_start(queue->loop, &queue->expiry, delay_ms, on_expiry);
}

/* Each priority has its own head. */
static void drop_spent_heads(struct queue *queue)
{
    struct range run;
    for (uint64_t from = 1; queue->budget_bytes > 0 && ranges_next(queue->ready, from, &run);) {
        struct entry entry;
        /* Looking again at a head that has been paged out would keep reading it back. */
        if (!ranges_contain(&queue->calm, run.first) &&
            backlog_read(queue->backlog, run.first, &entry) == ENTRY_FOUND) {
            if (queue_drop_spent(queue, &entry))
                continue;
            if (entry.deadline_ms)
                expire_at(queue, entry.deadline_ms);
            ranges_remove(&queue->calm, from, entry.id);
            if (!ranges_contain(&queue->prompt, entry.id))
                ranges_add(&queue->calm, entry.id, entry.id);
        }
        if (entry_lane(run.first) == ENTRY_LANES - 1)
            return;
        from = entry_id((uint8_t)(entry_lane(run.first) + 1), 0);
    }
}

static void trim(struct queue *queue)
{
    struct range run;
    struct entry entry;
    for (uint64_t excess; queue->budget_bytes > 0 && (excess = excess_length(queue, queue->ready->count)) &&
                          ranges_next(queue->ready, 0, &run);)
        drop(queue, (struct range){run.first, min_u64(run.last, run.first + excess - 1)}, DEATH_MAXLEN);
    while (queue->budget_bytes > 0 && too_heavy(queue, queue->ready->count, backlog_ready_weight(queue->backlog)) &&
           backlog_peek(queue->backlog, &entry) == ENTRY_FOUND)
        drop(queue, (struct range){entry.id, entry.id}, DEATH_MAXLEN);
}

void queue_tidy(struct queue *queue)
{
    const struct rules *rules = queue->rules;
    if (!queue->ready->count) {
        queue->may_expire = queue->may_expire && backlog_live(queue->backlog)->count;
        return;
    }
    if (queue->prompt.count && list_empty(&queue->hungry))
        ranges_deinit(&queue->prompt);
    if (queue->may_expire || rules->delivery_limit != RULE_NONE)
        drop_spent_heads(queue);
    if (rules->overflow == OVERFLOW_DROP_HEAD)
        trim(queue);
}

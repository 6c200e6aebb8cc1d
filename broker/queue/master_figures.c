/* What operators see of a master: its lengths and ages, and the lines about its failovers and catch-ups. */
#include "broker/queue/history.h"
#include "broker/queue/master_state.h"

#include <inttypes.h>

struct lengths queue_lengths(const struct queue *queue)
{
    if (UNLIKELY(queue->history))
        return (struct lengths){.ready = history_count(queue->history)};
    struct lengths lengths = {.ready = UNLIKELY(queue->delays) ? delays_count(queue->delays) : queue->ready->count};
    list_each(link, &queue->attachments)
        lengths.unacked += CONTAINER_OF(link, struct attachment, link)->held.count;
    return lengths;
}

void queue_meter_lengths(struct queue *queue, struct lengths lengths)
{
    struct meter *meter = &queue->handle->meter;
    if (lengths.ready != queue->metered.ready)
        meter_add(meter, STAT_READY, (int64_t)(lengths.ready - queue->metered.ready));
    if (lengths.unacked != queue->metered.unacked)
        meter_add(meter, STAT_UNACKED, (int64_t)(lengths.unacked - queue->metered.unacked));
    queue->metered = lengths;
}

static uint64_t age_ms(const struct queue *queue, const struct ranges *ids)
{
    uint64_t now_ms = loop_wall_ms(queue->loop);
    return ids->count && !handle_type(queue->handle)->retains
               ? now_ms - min_u64(now_ms, backlog_oldest_ms(queue->backlog, ids))
               : 0;
}

bool handle_figures(const struct handle *handle, struct queue_figures *out)
{
    const struct queue *queue = handle->queue;
    *out = (struct queue_figures){0};
    if (!queue)
        return false;
    struct answer counts = queue_count(queue);
    *out = (struct queue_figures){.ready = counts.messages,
                                  .unacked = counts.unacked,
                                  .ready_bytes = counts.ready_bytes,
                                  .unacked_bytes = counts.unacked_bytes,
                                  .consumers = counts.consumers,
                                  .ready_age_ms = age_ms(queue, queue->ready)};
    list_each(link, &queue->attachments)
        out->unacked_age_ms =
            max_u64(out->unacked_age_ms, age_ms(queue, &CONTAINER_OF(link, struct attachment, link)->held));
    return true;
}

struct queue_demand handle_demand(const struct handle *handle, int32_t priority)
{
    const struct queue *queue = handle->queue;
    if (!queue)
        return (struct queue_demand){0};
    bool eager = !list_empty(&queue->hungry) &&
                 CONTAINER_OF(queue->hungry.next, struct taker, hungry)->terms.priority >= priority;
    return (struct queue_demand){queue->ready->count, queue->taker_count, eager};
}

static const char *member_name(const struct queues *queues, uint64_t node)
{
    const struct member *member = cluster_member(queues->options.cluster, node);
    return member ? member->name : "a forgotten node";
}

void queue_report_lead(struct queue *queue)
{
    struct handle *handle = queue->handle;
    struct queues *queues = handle->queues;
    uint64_t before = handle->master_node;
    if (!before || before == cluster_self(queues->options.cluster))
        return;
    bool failed = handle->health != GROUP_RUNNING || !cluster_link(queues->options.cluster, before);
    meter_add_above(&handle->meter, failed ? STAT_FAILOVER : STAT_HAND_OVER, 1);
    log_gated(&queues->events, failed ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
              "%s %s from %s to this node, with %" PRIu64 " messages", queues_title(queues, handle),
              failed ? "failed over" : "was handed over", member_name(queues, before), queue_lengths(queue).ready);
}

/* One slave is followed at a time, and only if there is something to fetch. */
void queue_report_slaves(struct queue *queue)
{
    uint64_t messages = backlog_live(queue->backlog)->count;
    if (!queue->catching_up && !messages)
        return;
    struct queues *queues = queue->handle->queues;
    struct handle_placement placement;
    handle_placement(queue->handle, &placement);
    uint64_t behind = 0;
    for (size_t i = 1; i < placement.count; i++) {
        uint64_t node = placement.copies[i].node;
        if (node == queue->catching_up && !placement.copies[i].synchronised)
            return;
        if (node == queue->catching_up)
            log_gated(&queues->events, LOG_LEVEL_INFO, "the slave of %s on %s has caught up",
                      queues_title(queues, queue->handle), member_name(queues, node));
        else if (!behind && messages && !placement.copies[i].synchronised)
            behind = node;
    }
    queue->catching_up = behind;
    if (behind)
        log_gated(&queues->events, LOG_LEVEL_INFO, "the slave of %s on %s has to catch up with %" PRIu64 " messages",
                  queues_title(queues, queue->handle), member_name(queues, behind), messages);
}

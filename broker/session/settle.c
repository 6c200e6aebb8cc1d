#include "broker/session/settle.h"

#include "broker/session/consume.h"

#include <inttypes.h>

/* Deliveries are checked against their timeouts at least this often, since a policy may shorten them. Checks scan every
 * delivery, so they also keep a least distance. */
enum { LONGEST_CHECK_MS = 60000, SHORTEST_CHECK_MS = 250 };

/* UINT64_MAX if there is none. */
static uint64_t timeout_ms(const struct channel *channel, const struct handle *queue)
{
    uint64_t own = handle_consumer_timeout_ms(queue);
    uint64_t chosen = own ? own : channel->sessions->options.consumer_timeout_ms;
    return chosen ? chosen : UINT64_MAX;
}

static void check_timeouts(struct timer *timer)
{
    struct channel *channel = CONTAINER_OF(timer, struct channel, ack_timer);
    struct loop *loop = channel->sessions->options.loop;
    if (!channel->unacked.count && !channel->transaction.settlements.count) {
        unacked_deinit(&channel->unacked); /* An idle channel holds no memory. */
        return;
    }
    uint64_t next_ms = LONGEST_CHECK_MS;
    size_t position = 0;
    for (const struct unsettled *delivery; (delivery = unacked_next(&channel->unacked, &position));) {
        uint64_t limit_ms = timeout_ms(channel, delivery->queue);
        uint64_t age_ms = loop_now_ms(loop) - delivery->delivered_ms;
        if (age_ms >= limit_ms) {
            struct error error;
            error_set(&error, REPLY_PRECONDITION_FAILED,
                      "delivery acknowledgement on channel %u timed out. Timeout value used: %" PRIu64
                      " ms. This timeout value can be configured with consumer_timeout",
                      channel->number, limit_ms);
            channel->ops->on_failure(channel->owner, &error);
            return;
        }
        next_ms = min_u64(next_ms, limit_ms - age_ms);
    }
    timer_start(loop, timer, max_u64(next_ms, SHORTEST_CHECK_MS), check_timeouts);
}

void settle_await(struct channel *channel, struct handle *queue, struct hold hold, bool prefetched)
{
    struct loop *loop = channel->sessions->options.loop;
    uint64_t now_ms = loop_now_ms(loop);
    *unacked_add(&channel->unacked) = (struct unsettled){.tag = channel->last_tag,
                                                         .queue = handle_ref(queue),
                                                         .hold = hold,
                                                         .delivered_ms = now_ms,
                                                         .prefetched = prefetched};
    channel->prefetched += prefetched;
    uint64_t delay_ms = min_u64(timeout_ms(channel, queue), LONGEST_CHECK_MS);
    if (UNLIKELY(!timer_pending(&channel->ack_timer) || now_ms + delay_ms < channel->ack_timer.due_ms))
        timer_start(loop, &channel->ack_timer, delay_ms, check_timeouts);
    consume_apply_prefetch(channel);
}

static void carry_out(struct channel *channel, const struct unsettled *delivery, enum settlement settlement)
{
    /* First, or this delivery's queue would wake ahead of those whose turn it is. */
    channel->prefetched -= delivery->prefetched;
    if (UNLIKELY(channel->prefetch_reached))
        consume_apply_prefetch(channel);
    if (settlement == SETTLE_ACK)
        channel_count(channel, delivery->queue, STAT_ACK);
    handle_settle(delivery->queue, delivery->hold, settlement);
    handle_unref(delivery->queue);
}

static void settle_one(struct channel *channel, struct unsettled *delivery, enum settlement settlement)
{
    struct unsettled taken = unacked_take(&channel->unacked, delivery);
    taken.settlement = settlement;
    if (channel->mode == MODE_TRANSACTION)
        *RING_PUSH(&channel->transaction.settlements, struct unsettled) = taken;
    else
        carry_out(channel, &taken, settlement);
}

bool channel_settle(struct channel *channel, uint64_t tag, bool multiple, enum settlement settlement,
                    struct error *error)
{
    struct unsettled *delivery = unacked_find(&channel->unacked, tag);
    if (!delivery && !(multiple && !tag))
        return error_set(error, REPLY_PRECONDITION_FAILED, "unknown delivery tag %" PRIu64, tag);
    if (multiple) {
        while ((delivery = unacked_first(&channel->unacked)) && (!tag || delivery->tag <= tag))
            settle_one(channel, delivery, settlement);
    } else {
        settle_one(channel, delivery, settlement);
    }
    return true;
}

void settle_staged(struct channel *channel)
{
    for (struct ring *staged = &channel->transaction.settlements; staged->count; ring_pop(staged)) {
        const struct unsettled *delivery = RING_AT(staged, struct unsettled, 0);
        carry_out(channel, delivery, delivery->settlement);
    }
}

void channel_recover(struct channel *channel)
{
    while (channel->unacked.count) {
        struct unsettled taken = unacked_take(&channel->unacked, unacked_first(&channel->unacked));
        carry_out(channel, &taken, SETTLE_REQUEUE);
    }
}

void settle_release(struct channel *channel)
{
    channel_recover(channel);
    unacked_deinit(&channel->unacked);
    timer_stop(&channel->ack_timer);
}

/* Before a node stops serving: its mirrored queues get new masters, and its handles send what its clients left. */
#include "broker/queue/state.h"

enum { POLL_MS = 5, LEAST_PATIENCE_MS = 3000, QUEUES_PER_MS = 5 };

void hand_over_include(struct handle *handle)
{
    if (handle->queues->hand_over.done)
        group_step_down(handle->group);
}

static bool finished(const struct queues *queues)
{
    const struct handle *handle;
    for (size_t at = 0; (handle = map_next(&queues->by_key, &at));) {
        bool sending = handle->health < GROUP_STRANDED && (handle->ops.count || !list_empty(&handle->requests));
        if (sending || (handle->queue && group_stepping_down(handle->group)))
            return false;
    }
    return true;
}

static void poll(struct timer *timer)
{
    struct queues *queues = CONTAINER_OF(timer, struct queues, hand_over.poll);
    struct hand_over *hand_over = &queues->hand_over;
    if (loop_now_ms(queues->options.loop) < hand_over->deadline_ms && !finished(queues)) {
        timer_start(queues->options.loop, timer, POLL_MS, poll);
        return;
    }
    struct handle *handle;
    for (size_t at = 0; (handle = map_next(&queues->by_key, &at));)
        if (handle->queue)
            group_stay(handle->group);
    void (*done)(void *owner) = hand_over->done;
    hand_over->done = NULL;
    done(hand_over->owner);
}

void queues_hand_over(struct queues *queues, void (*done)(void *owner), void *owner)
{
    struct hand_over *hand_over = &queues->hand_over;
    hand_over->done = done;
    hand_over->owner = owner;
    hand_over->deadline_ms =
        loop_now_ms(queues->options.loop) + LEAST_PATIENCE_MS + queues->by_key.count / QUEUES_PER_MS;
    struct handle *handle;
    for (size_t at = 0; (handle = map_next(&queues->by_key, &at));)
        if (handle->queue)
            hand_over_include(handle);
    timer_start(queues->options.loop, &hand_over->poll, 1, poll);
}

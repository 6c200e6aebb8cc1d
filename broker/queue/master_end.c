/* How a master brings about its own end: by deleting its queue, or by handing it over when its disk fails. */
#include "broker/queue/master_state.h"
#include "broker/queue/steering.h"
#include "broker/store/tables.h"

enum {
    DELETION_GRACE_MS = 5000, /* For the handle that asked to commit the deletion itself. */
    DELETION_RETRY_MS = 100,
    LETTERS_PATIENCE_MS = 5000,
    RELIEF_PATIENCE_MS = 5000,
};

static const struct queues_options *options_of(const struct queue *queue)
{
    return &queue->handle->queues->options;
}

static void warn(const struct queue *queue, const char *event)
{
    log_warning(options_of(queue)->log, "%s %s", queues_title(queue->handle->queues, queue->handle), event);
}

static void on_deletion(struct mnesia_call *call, enum mnesia_result result);

static void commit_deletion(struct timer *timer)
{
    struct queue *queue = CONTAINER_OF(timer, struct queue, lease);
    struct mnesia_txn *txn = mnesia_txn_new();
    mnesia_guard_version(txn, TABLE_QUEUES, queue->handle->key, group_version(queue->group));
    mnesia_delete(txn, TABLE_QUEUES, queue->handle->key);
    queue->deletion.done = on_deletion;
    mnesia_submit(cluster_db(options_of(queue)->cluster), txn, MNESIA_WAIT_HERE, &queue->deletion);
}

/* Success frees the queue first, so this is a failure. */
static void on_deletion(struct mnesia_call *call, UNUSED enum mnesia_result result)
{
    struct queue *queue = CONTAINER_OF(call, struct queue, deletion);
    timer_start(queue->loop, &queue->lease, DELETION_RETRY_MS, commit_deletion);
}

static void stop_lingering(struct timer *timer)
{
    struct queue *queue = CONTAINER_OF(timer, struct queue, lease);
    bool awaited = false;
    queue->lingering = false;
    if (letters_unsent(queue))
        warn(queue, "is deleted with dead letters that their targets did not take");
    list_each(link, &queue->attachments) {
        struct attachment *attachment = CONTAINER_OF(link, struct attachment, link);
        awaited |= attachment->unanswered.count != 0;
        for (struct range run; ranges_next(&attachment->unanswered, 0, &run);) {
            ranges_remove(&attachment->unanswered, run.first, run.first);
            queue_answer(attachment, run.first, VERDICT_DOOMED);
        }
    }
    timer_start(queue->loop, timer, awaited ? DELETION_GRACE_MS : 0, commit_deletion);
}

/* Ops that come from now on stay with their handles, which send them again if another master takes over first. */
void queue_seal(struct queue *queue, bool awaited)
{
    if (queue->sealed)
        return;
    queue->sealed = true;
    queue->lingering = letters_unsent(queue);
    if (queue->lingering) {
        timer_start(queue->loop, &queue->lease, LETTERS_PATIENCE_MS, stop_lingering);
        queue_work_soon(queue);
    } else {
        timer_start(queue->loop, &queue->lease, awaited ? DELETION_GRACE_MS : 0, commit_deletion);
    }
}

/* Letters that have been sent go on without the queue. */
void queue_linger(struct queue *queue)
{
    bool moved = queue->letters && letters_send(queue);
    if (!letters_unsent(queue))
        timer_start(queue->loop, &queue->lease, 0, stop_lingering);
    else if (moved)
        timer_start(queue->loop, &queue->lease, LETTERS_PATIENCE_MS, stop_lingering);
}

/* The oldest synchronised slave that may become the master, or zero. */
static uint64_t find_heir(const struct queue *queue)
{
    if (!mirror_has_slaves(queue->group))
        return 0;
    struct handle_placement placement;
    handle_placement(queue->handle, &placement);
    for (size_t i = 1; i < placement.count; i++)
        if (placement.copies[i].synchronised && handle_may_move_to(queue->handle, placement.copies[i].node))
            return placement.copies[i].node;
    return 0;
}

static void name_heir(struct queue *queue, uint64_t heir)
{
    if (heir != queue->heir)
        group_move(queue->group, heir);
    queue->heir = heir;
}

static void on_relief_timeout(struct timer *timer)
{
    struct queue *queue = CONTAINER_OF(timer, struct queue, relief);
    if (!queue->heir)
        return;
    name_heir(queue, 0);
    timer_start(queue->loop, timer, RELIEF_PATIENCE_MS, on_relief_timeout);
    queue_progressed(queue);
}

bool queue_seek_relief(struct queue *queue)
{
    if (!queue->heir && timer_pending(&queue->relief))
        return false;
    name_heir(queue, find_heir(queue));
    if (queue->heir && !timer_pending(&queue->relief)) {
        warn(queue, "is handed to a slave, because this node cannot write its messages");
        timer_start(queue->loop, &queue->relief, RELIEF_PATIENCE_MS, on_relief_timeout);
    }
    return queue->heir;
}

/* The event loop that owns a node's state, and the node's only source of time and randomness.
 *
 * A pass handles ready sockets, timers and finished jobs, then runs deferred tasks, then flush tasks. So all that a
 * pass produces for one socket, link or log leaves in one write. The loop does not sleep while a task is pending. */
#pragma once
#include "common/list.h"

struct loop;
struct event_base;

/* NULL if the system refuses. */
struct loop *loop_new(void);
/* Runs the tasks that are still pending, so that closed objects are freed. */
void loop_free(struct loop *loop);

/* Runs passes until loop_stop. */
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);
/* Runs one pass, sleeping at most this long for an event. */
void loop_pass(struct loop *loop, uint64_t max_wait_ms);

/* For the adapters that register sockets and signals. */
struct event_base *loop_base(struct loop *loop);

/* Monotonic time, never zero, and time since 1970. Each is read at most once a pass, after the sleep. */
uint64_t loop_now_ms(struct loop *loop);
uint64_t loop_wall_ms(struct loop *loop);
/* How long ago this pass's loop_now_ms was, by a new reading of the clock. */
uint64_t loop_pass_age_ms(struct loop *loop);
/* As loop_wall_ms, by a new reading of the clock. */
uint64_t loop_fresh_wall_ms(struct loop *loop);

/* Unpredictable bytes. */
void loop_random(struct loop *loop, void *out, size_t size);

/* Embed a task in its owner. A zeroed task is idle. It is idle again when it runs, so it may free or requeue itself. */
struct task {
    struct list link;
    void (*run)(struct task *task);
};

/* Each does nothing if the task is already pending. */
/* Runs in this pass, once the stack has unwound. Tasks that it defers run in this pass too. */
void loop_defer(struct loop *loop, struct task *task, void (*run)(struct task *task));
/* Runs in this pass, after the deferred tasks: for writing out. Tasks that it defers run before the next flush task. */
void loop_flush(struct loop *loop, struct task *task, void (*run)(struct task *task));
/* Runs among the deferred tasks of the next pass: for work that has used up its share of this one. */
void loop_yield(struct loop *loop, struct task *task, void (*run)(struct task *task));

static inline void task_cancel(struct task *task)
{
    list_remove(&task->link);
}

/* Embed a timer in its owner. A zeroed timer is idle, and an idle one holds nothing. */
struct timer {
    struct loop *loop; /* NULL while idle. */
    uint64_t due_ms;
    size_t slot;
    void (*run)(struct timer *timer);
};

/* Runs once after the delay, replacing any earlier start. The timer is idle again when it runs. Sockets that are ready
 * in a pass are read before its timers run, so a process that was paused hears its peers before it judges them. */
void timer_start(struct loop *loop, struct timer *timer, uint64_t delay_ms, void (*run)(struct timer *timer));
/* Safe on an idle timer. */
void timer_stop(struct timer *timer);

static inline bool timer_pending(const struct timer *timer)
{
    return timer->loop != NULL;
}

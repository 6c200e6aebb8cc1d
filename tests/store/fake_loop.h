/* A loop and workers with no threads and no clock, so that a seed replays a run exactly and waiting takes no time.
 * This header defines what loop.c and worker.c would: include it in one file of a program. */
#pragma once
#include "common/worker.h"

#include <stdlib.h>

enum { FAKE_LOOP_TIMERS = 32 };

struct loop {
    unsigned short random[3];
    uint64_t now_ms;
    struct list deferred, flushes, yielded, workers;
    struct timer *timers[FAKE_LOOP_TIMERS];
};

struct worker {
    struct list link, waiting, finished;
};

static inline void fake_loop_init(struct loop *loop, uint64_t seed)
{
    *loop = (struct loop){.random = {1, (unsigned short)seed, (unsigned short)(seed >> 16)}};
    list_init(&loop->deferred);
    list_init(&loop->flushes);
    list_init(&loop->yielded);
    list_init(&loop->workers);
}

static inline uint32_t fake_loop_below(struct loop *loop, uint64_t bound)
{
    return (uint32_t)((uint64_t)nrand48(loop->random) % bound);
}

uint64_t loop_now_ms(struct loop *loop)
{
    return loop->now_ms + 1;
}

uint64_t loop_fresh_wall_ms(struct loop *loop)
{
    return loop_wall_ms(loop);
}

uint64_t loop_wall_ms(struct loop *loop)
{
    return loop->now_ms + UINT64_C(1700000000000);
}

void loop_random(struct loop *loop, void *out, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)out)[i] = (uint8_t)fake_loop_below(loop, UINT8_MAX + 1);
}

static void fake_loop_queue(struct list *queue, struct task *task, void (*run)(struct task *task))
{
    if (!list_linked(&task->link)) {
        task->run = run;
        list_push(queue, &task->link);
    }
}

void loop_defer(struct loop *loop, struct task *task, void (*run)(struct task *task))
{
    fake_loop_queue(&loop->deferred, task, run);
}

void loop_flush(struct loop *loop, struct task *task, void (*run)(struct task *task))
{
    fake_loop_queue(&loop->flushes, task, run);
}

void loop_yield(struct loop *loop, struct task *task, void (*run)(struct task *task))
{
    fake_loop_queue(&loop->yielded, task, run);
}

void timer_stop(struct timer *timer)
{
    if (timer->loop)
        timer->loop->timers[timer->slot] = NULL;
    timer->loop = NULL;
}

void timer_start(struct loop *loop, struct timer *timer, uint64_t delay_ms, void (*run)(struct timer *timer))
{
    timer_stop(timer);
    size_t slot = 0;
    while (slot < FAKE_LOOP_TIMERS && loop->timers[slot])
        slot++;
    ASSERT(slot < FAKE_LOOP_TIMERS);
    *timer = (struct timer){loop, loop->now_ms + delay_ms, slot, run};
    loop->timers[slot] = timer;
}

struct worker *worker_new(struct loop *loop, UNUSED const char *name)
{
    struct worker *worker = xmalloc(sizeof *worker);
    list_init(&worker->waiting);
    list_init(&worker->finished);
    list_push(&loop->workers, &worker->link);
    return worker;
}

void worker_submit(struct worker *worker, struct job *job)
{
    list_push(&worker->waiting, &job->link);
}

/* Finishes a job, or else does the work of one. False if there was none. */
static bool fake_worker_step(struct worker *worker, bool work_first)
{
    bool works = list_empty(&worker->finished) || (work_first && !list_empty(&worker->waiting));
    struct list *link = list_pop(works ? &worker->waiting : &worker->finished);
    if (!link)
        return false;
    struct job *job = CONTAINER_OF(link, struct job, link);
    if (works) {
        job->work(job);
        list_push(&worker->finished, link);
    } else {
        job->done(job);
    }
    return true;
}

void worker_drain(struct worker *worker)
{
    while (fake_worker_step(worker, false))
        continue;
}

void worker_free(struct worker *worker)
{
    worker_drain(worker);
    list_remove(&worker->link);
    free(worker);
}

/* Lets time go by and the workers make a random amount of progress. False if nothing is left to happen. */
static inline bool fake_loop_pass(struct loop *loop, uint64_t elapsed_ms)
{
    loop->now_ms += elapsed_ms;
    list_splice(&loop->deferred, &loop->yielded);
    list_each(link, &loop->workers)
        for (uint32_t steps = fake_loop_below(loop, 4); steps; steps--)
            fake_worker_step(CONTAINER_OF(link, struct worker, link), fake_loop_below(loop, 2));
    for (size_t slot = 0; slot < FAKE_LOOP_TIMERS; slot++) {
        struct timer *timer = loop->timers[slot];
        if (timer && timer->due_ms <= loop->now_ms) {
            timer_stop(timer);
            timer->run(timer);
        }
    }
    for (struct list *link; (link = list_pop(&loop->deferred)) || (link = list_pop(&loop->flushes));)
        CONTAINER_OF(link, struct task, link)->run(CONTAINER_OF(link, struct task, link));

    bool busy = !list_empty(&loop->yielded);
    list_each(link, &loop->workers) {
        const struct worker *worker = CONTAINER_OF(link, struct worker, link);
        busy |= !list_empty(&worker->waiting) || !list_empty(&worker->finished);
    }
    for (size_t slot = 0; slot < FAKE_LOOP_TIMERS; slot++)
        busy |= loop->timers[slot] != NULL;
    return busy;
}

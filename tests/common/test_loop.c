#include "common/buf.h"
#include "common/worker.h"
#include "tests/common/dice.h"
#include "tests/support/suite.h"

#include <pthread.h>

enum { FOREVER_MS = 100000 };

struct step {
    struct task task;
    struct loop *loop;
    struct buf *trace;
    struct step *defers;
    char name;
};

static void run_step(struct task *task)
{
    struct step *step = CONTAINER_OF(task, struct step, task);
    buf_printf(step->trace, "%c", step->name);
    if (step->defers)
        loop_defer(step->loop, &step->defers->task, run_step);
}

START_TEST(tasks_run_in_their_phases_without_sleeping)
{
    struct loop *loop = loop_new();
    struct buf trace = {0};
    struct step steps[7];
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        steps[i] = (struct step){.loop = loop, .trace = &trace, .name = (char)('0' + i)};
    steps[0].defers = &steps[1];
    steps[2].defers = &steps[3];
    loop_flush(loop, &steps[2].task, run_step);
    loop_flush(loop, &steps[4].task, run_step);
    loop_defer(loop, &steps[0].task, run_step);
    loop_flush(loop, &steps[0].task, run_step);
    loop_defer(loop, &steps[6].task, run_step);
    task_cancel(&steps[6].task);
    loop_pass(loop, UINT64_MAX);
    ck_assert_str_eq((char *)trace.data, "01234");
    loop_yield(loop, &steps[5].task, run_step);
    loop_free(loop);
    ck_assert_str_eq((char *)trace.data, "012345");
    buf_deinit(&trace);
}

struct repeater {
    struct loop *loop;
    struct task task;
    struct timer timer;
    unsigned task_runs, timer_runs;
};

static void repeat_task(struct task *task)
{
    struct repeater *r = CONTAINER_OF(task, struct repeater, task);
    r->task_runs++;
    loop_yield(r->loop, task, repeat_task);
}

static void repeat_timer(struct timer *timer)
{
    struct repeater *r = CONTAINER_OF(timer, struct repeater, timer);
    if (++r->timer_runs == 5)
        loop_stop(r->loop);
    timer_start(r->loop, timer, 0, repeat_timer);
}

START_TEST(work_that_renews_itself_runs_once_a_pass)
{
    struct repeater r = {.loop = loop_new()};
    loop_yield(r.loop, &r.task, repeat_task);
    timer_start(r.loop, &r.timer, 0, repeat_timer);
    loop_run(r.loop);
    ck_assert(r.task_runs == 5 && r.timer_runs == 5);
    task_cancel(&r.task);
    timer_stop(&r.timer);
    loop_free(r.loop);
}

struct alarm {
    struct timer timer;
    struct loop *loop;
    uint64_t *latest_ms;
    unsigned *pending;
};

static void ring_alarm(struct timer *timer)
{
    struct alarm *alarm = CONTAINER_OF(timer, struct alarm, timer);
    ASSERT(!timer_pending(timer) && timer->due_ms >= *alarm->latest_ms && timer->due_ms <= loop_now_ms(alarm->loop));
    *alarm->latest_ms = timer->due_ms;
    --*alarm->pending;
}

START_TEST(timers_run_in_order_and_never_early)
{
    struct loop *loop = loop_new();
    uint64_t latest_ms = 0;
    unsigned pending = 0;
    unsigned seed = 1;
    struct alarm alarms[500];
    for (size_t i = 0; i < COUNT_OF(alarms); i++)
        alarms[i] = (struct alarm){.loop = loop, .latest_ms = &latest_ms, .pending = &pending};
    struct timer never = {0};
    timer_start(loop, &never, UINT64_MAX, ring_alarm);
    for (int i = 0; i < 5000; i++) {
        struct timer *timer = &alarms[roll(&seed, COUNT_OF(alarms))].timer;
        pending -= timer_pending(timer);
        if (roll(&seed, 3))
            timer_start(loop, timer, roll(&seed, 40), ring_alarm);
        else
            timer_stop(timer);
        pending += timer_pending(timer);
    }
    while (pending)
        loop_pass(loop, FOREVER_MS);
    for (size_t i = 0; i < COUNT_OF(alarms); i++)
        ASSERT(!timer_pending(&alarms[i].timer));
    ck_assert(timer_pending(&never));
    timer_stop(&never);
    loop_free(loop);
}

struct errand {
    struct job job;
    pthread_t worked_on;
    unsigned *completed, number;
    struct worker *frees;
};

static void do_errand(struct job *job)
{
    CONTAINER_OF(job, struct errand, job)->worked_on = pthread_self();
}

static void errand_done(struct job *job)
{
    struct errand *errand = CONTAINER_OF(job, struct errand, job);
    ASSERT(!pthread_equal(errand->worked_on, pthread_self()) && (*errand->completed)++ == errand->number);
    worker_free(errand->frees);
}

START_TEST(jobs_come_back_in_order_by_the_loop_or_by_draining)
{
    struct loop *loop = loop_new();
    struct worker *worker = worker_new(loop, "test");
    struct errand errands[1000];
    unsigned completed = 0;
    for (unsigned i = 0; i < COUNT_OF(errands); i++) {
        errands[i] = (struct errand){{.work = do_errand, .done = errand_done}, pthread_self(), &completed, i, NULL};
        errands[i].frees = i == COUNT_OF(errands) - 10 ? worker : NULL;
        worker_submit(worker, &errands[i].job);
        while (i < 300 && i % 3 && completed <= i)
            loop_pass(loop, FOREVER_MS);
        if (i == 600) {
            worker_drain(worker);
            ck_assert_uint_eq(completed, 601);
        }
    }
    while (completed < COUNT_OF(errands))
        loop_pass(loop, FOREVER_MS);
    loop_free(loop);
}

SUITE("loop", tasks_run_in_their_phases_without_sleeping, work_that_renews_itself_runs_once_a_pass,
      timers_run_in_order_and_never_early, jobs_come_back_in_order_by_the_loop_or_by_draining)

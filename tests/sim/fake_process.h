/* Defines what loop.c, worker.c and log.c would, on one simulated clock, and runs a machine's passes.
 * Include it in one file. */
#pragma once
#include "common/worker.h"
#include "tests/sim/fake_files.h"
#include "tests/sim/fake_net.h"

#include <sys/random.h>

enum { PASS_US = 10 };

/* Hash tables draw their seeds from here. */
ssize_t getrandom(void *buffer, size_t length, UNUSED unsigned flags)
{
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)buffer)[i] = (uint8_t)sim_below(UINT8_MAX + 1);
    return (ssize_t)length;
}

void loop_random(UNUSED struct loop *loop, void *out, size_t size)
{
    system_random(out, size);
}

void log_write(UNUSED const struct log *log, UNUSED enum log_level level, const char *format, ...)
{
    if (!sim.tracing || sim.current->machine.crashing)
        return;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    sim_print("log: %s", text);
}

uint64_t loop_now_ms(UNUSED struct loop *loop)
{
    return sim.now_us / MS;
}

uint64_t loop_wall_ms(struct loop *loop)
{
    return UINT64_C(1700000000000) + loop_now_ms(loop);
}

uint64_t loop_fresh_wall_ms(struct loop *loop)
{
    return loop_wall_ms(loop);
}

/* rpc_ask is linked in with code that nodes need. Only programs call it, so it gets no loop. */
struct loop *loop_new(void)
{
    return NULL;
}

void loop_free(UNUSED struct loop *loop)
{
}
void loop_run(UNUSED struct loop *loop)
{
}
void loop_stop(UNUSED struct loop *loop)
{
}
void net_free(UNUSED struct net *net)
{
}

struct net *net_new(UNUSED struct loop *loop)
{
    return NULL;
}

static void enqueue(struct list *queue, struct task *task, void (*run)(struct task *task))
{
    if (!list_linked(&task->link)) {
        task->run = run;
        list_push(queue, &task->link);
    }
}

void loop_defer(struct loop *loop, struct task *task, void (*run)(struct task *task))
{
    enqueue(&loop->deferred, task, run);
}

void loop_flush(struct loop *loop, struct task *task, void (*run)(struct task *task))
{
    enqueue(&loop->flushes, task, run);
}

void loop_yield(struct loop *loop, struct task *task, void (*run)(struct task *task))
{
    enqueue(&loop->yielded, task, run);
}

void timer_stop(struct timer *timer)
{
    struct loop *loop = timer->loop;
    if (!loop)
        return;
    timer->loop = NULL;
    size_t at = --loop->timer_count;
    for (struct timer *moved = loop->timers[at]; moved != timer;) {
        struct timer *next = loop->timers[--at];
        loop->timers[at] = moved;
        moved = next;
    }
}

/* `slot` is the time of the start, so that a timer without delay waits for the next pass. */
void timer_start(struct loop *loop, struct timer *timer, uint64_t delay_ms, void (*run)(struct timer *timer))
{
    timer_stop(timer);
    *timer = (struct timer){loop, loop_now_ms(loop) + min_u64(delay_ms, UINT32_MAX), sim.now_us, run};
    if (loop->timer_count == loop->timer_capacity)
        loop->timers = xrealloc(loop->timers, (loop->timer_capacity += 32) * sizeof *loop->timers);
    size_t at = loop->timer_count++;
    for (; at && loop->timers[at - 1]->due_ms <= timer->due_ms; at--)
        loop->timers[at] = loop->timers[at - 1];
    loop->timers[at] = timer;
}

static uint64_t timer_due_us(const struct loop *loop)
{
    const struct timer *next = loop->timer_count ? loop->timers[loop->timer_count - 1] : NULL;
    return next ? max_u64(next->due_ms * MS, next->slot + 1) : NEVER;
}

/* A job's work takes effect some time after it is submitted, and the loop hears of that later still. */
struct worker {
    struct list link, jobs;
    struct machine *machine;
    bool worked; /* On the first job. */
    uint64_t due_us;
};

struct worker *worker_new(struct loop *loop, UNUSED const char *name)
{
    struct worker *worker = xmalloc(sizeof *worker);
    *worker = (struct worker){.machine = CONTAINER_OF(loop, struct machine, loop), .due_us = NEVER};
    list_init(&worker->jobs);
    list_push(&loop->workers, &worker->link);
    return worker;
}

static void worker_schedule(struct worker *worker)
{
    const struct machine *machine = worker->machine;
    uint64_t delay_us = sim_below(worker->worked ? 200 : sim_one_in(sim.spike_one_in) ? 80 * MS : machine->disk_us);
    worker->due_us = list_empty(&worker->jobs) ? NEVER : max_u64(sim.now_us, machine->stalled_until_us) + delay_us;
}

void worker_submit(struct worker *worker, struct job *job)
{
    list_push(&worker->jobs, &job->link);
    if (worker->due_us == NEVER)
        worker_schedule(worker);
}

static void worker_step(struct worker *worker)
{
    struct job *job = CONTAINER_OF(worker->jobs.next, struct job, link);
    worker->worked = !worker->worked;
    if (!worker->worked)
        list_remove(&job->link);
    worker_schedule(worker);
    (worker->worked ? job->work : job->done)(job);
}

void worker_drain(struct worker *worker)
{
    while (!list_empty(&worker->jobs))
        worker_step(worker);
}

void worker_free(struct worker *worker)
{
    if (!worker)
        return;
    worker_drain(worker);
    list_remove(&worker->link);
    free(worker);
}

static struct worker *next_worker(const struct loop *loop)
{
    struct worker *next = NULL;
    list_each(link, &loop->workers) {
        struct worker *worker = CONTAINER_OF(link, struct worker, link);
        if (worker->due_us < (next ? next->due_us : NEVER))
            next = worker;
    }
    return next;
}

static void run_tasks(struct loop *loop)
{
    for (struct list *link; (link = list_pop(&loop->deferred)) || (link = list_pop(&loop->flushes));)
        CONTAINER_OF(link, struct task, link)->run(CONTAINER_OF(link, struct task, link));
}

void machine_pass(struct machine *machine)
{
    struct loop *loop = &machine->loop;
    struct worker *worker;
    list_splice(&loop->deferred, &loop->yielded);
    net_pass(machine);
    while ((worker = next_worker(loop)) && worker->due_us <= sim.now_us)
        worker_step(worker);
    while (timer_due_us(loop) <= sim.now_us) {
        struct timer *timer = loop->timers[loop->timer_count - 1];
        timer_stop(timer);
        timer->run(timer);
    }
    run_tasks(loop);

    worker = next_worker(loop);
    uint64_t due_us = list_empty(&loop->yielded) ? min_u64(timer_due_us(loop), worker ? worker->due_us : NEVER) : 0;
    list_each(link, &machine->streams)
        due_us = min_u64(due_us, stream_due_us(CONTAINER_OF(link, struct stream, link)));
    machine->due_us = max_u64(due_us, sim.now_us + PASS_US);
}

void machine_start(struct machine *machine)
{
    struct list *lists[] = {&machine->loop.deferred, &machine->loop.flushes, &machine->loop.yielded,
                            &machine->loop.workers, &machine->streams};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    machine->powered = machine->running = true;
    machine->due_us = sim.now_us;
}

void machine_crash(struct machine *machine, bool power_lost)
{
    machine->powered = !power_lost;
    list_each(link, &machine->streams)
        stream_part(CONTAINER_OF(link, struct stream, link), true, !power_lost);
    fake_disk_die_at(machine->disk, 1 + sim_below(4));
    list_each(link, &machine->loop.workers) {
        struct worker *worker = CONTAINER_OF(link, struct worker, link);
        if (!list_empty(&worker->jobs) && !worker->worked && sim_one_in(2))
            worker_step(worker);
    }
    fake_disk_die_at(machine->disk, 1);
    machine->crashing = true;
}

void machine_erase(struct machine *machine)
{
    fake_disk_free(machine->disk);
    erase_tables(&machine->tables);
    buf_deinit(&machine->identity);
}

void machine_exit(struct machine *machine)
{
    struct loop *loop = &machine->loop;
    list_each(link, &machine->streams) {
        struct stream *stream = CONTAINER_OF(link, struct stream, link);
        EXPECT(stream->closed || stream->state == STREAM_UNACCEPTED, "a stream outlives its node");
        stream_close(stream);
    }
    list_splice(&loop->deferred, &loop->yielded);
    run_tasks(loop);
    EXPECT(!loop->timer_count && list_empty(&loop->workers), "a timer or a worker outlives its node");
    free(loop->timers);
    *loop = (struct loop){0};
    fake_disk_restart(machine->disk, !machine->powered);
    machine->running = machine->paused = machine->crashing = machine->tables_failing = false;
    machine->stalled_until_us = 0;
}

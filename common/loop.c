#include "common/loop.h"

#include <event2/event.h>
#include <stdlib.h>
#include <time.h>

enum { LONGEST_SLEEP_MS = 3600 * 1000, FIRST_HEAP_CAPACITY = 16 };

/* Timers that are due together run in the order of their starts. */
struct heap_entry {
    uint64_t due_ms, serial;
    struct timer *timer;
};

struct loop {
    struct event_base *base;
    struct event *alarm;      /* Only ends the sleep. */
    uint64_t alarm_ms;        /* When the alarm is set for, or 0. */
    uint64_t now_ms, wall_ms; /* 0 until read in this pass. */
    struct list deferred, flushes, yielded;
    struct heap_entry *heap;
    size_t timers, heap_capacity;
    uint64_t next_serial;
    bool in_pass, stopping;
};

static void on_alarm(UNUSED evutil_socket_t fd, UNUSED short what, void *argument)
{
    ((struct loop *)argument)->alarm_ms = 0;
}

static struct event_base *base_new(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    event_config_require_features(config, EV_FEATURE_ET | EV_FEATURE_EARLY_CLOSE);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

struct loop *loop_new(void)
{
    struct event_base *base = base_new();
    if (!base)
        return NULL;
    struct loop *loop = xcalloc(1, sizeof *loop);
    loop->base = base;
    loop->alarm = evtimer_new(base, on_alarm, loop);
    ASSERT(loop->alarm);
    list_init(&loop->deferred);
    list_init(&loop->flushes);
    list_init(&loop->yielded);
    return loop;
}

struct event_base *loop_base(struct loop *loop)
{
    return loop->base;
}

static uint64_t read_clock(const struct loop *loop, clockid_t clock, uint64_t *cached_ms)
{
    if (!*cached_ms || !loop->in_pass) {
        struct timespec now;
        clock_gettime(clock, &now);
        *cached_ms = max_u64((uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000, 1);
    }
    return *cached_ms;
}

uint64_t loop_now_ms(struct loop *loop)
{
    return read_clock(loop, CLOCK_MONOTONIC, &loop->now_ms);
}

uint64_t loop_wall_ms(struct loop *loop)
{
    return read_clock(loop, CLOCK_REALTIME, &loop->wall_ms);
}

uint64_t loop_pass_age_ms(struct loop *loop)
{
    uint64_t start_ms = loop_now_ms(loop);
    return read_clock(loop, CLOCK_MONOTONIC, &(uint64_t){0}) - start_ms;
}

uint64_t loop_fresh_wall_ms(struct loop *loop)
{
    return read_clock(loop, CLOCK_REALTIME, &(uint64_t){0});
}

void loop_random(UNUSED struct loop *loop, void *out, size_t size)
{
    system_random(out, size);
}

static void enqueue(struct list *queue, struct task *task, void (*run)(struct task *task))
{
    if (list_linked(&task->link))
        return;
    task->run = run;
    list_push(queue, &task->link);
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

static bool has_tasks(const struct loop *loop)
{
    return !list_empty(&loop->deferred) || !list_empty(&loop->flushes) || !list_empty(&loop->yielded);
}

static void run_tasks(struct loop *loop)
{
    for (struct list *link; (link = list_pop(list_empty(&loop->deferred) ? &loop->flushes : &loop->deferred));) {
        struct task *task = CONTAINER_OF(link, struct task, link);
        task->run(task);
    }
}

static bool earlier(const struct heap_entry *a, const struct heap_entry *b)
{
    return a->due_ms != b->due_ms ? a->due_ms < b->due_ms : a->serial < b->serial;
}

static void heap_set(struct loop *loop, size_t slot, struct heap_entry entry)
{
    loop->heap[slot] = entry;
    entry.timer->slot = slot;
}

/* Puts the entry where it belongs, starting from a slot whose content is not needed. */
static void heap_settle(struct loop *loop, size_t slot, struct heap_entry entry)
{
    for (; slot && earlier(&entry, &loop->heap[(slot - 1) / 2]); slot = (slot - 1) / 2)
        heap_set(loop, slot, loop->heap[(slot - 1) / 2]);
    for (size_t child; (child = slot * 2 + 1) < loop->timers; slot = child) {
        if (child + 1 < loop->timers && earlier(&loop->heap[child + 1], &loop->heap[child]))
            child++;
        if (!earlier(&loop->heap[child], &entry))
            break;
        heap_set(loop, slot, loop->heap[child]);
    }
    heap_set(loop, slot, entry);
}

void timer_start(struct loop *loop, struct timer *timer, uint64_t delay_ms, void (*run)(struct timer *timer))
{
    if (!timer->loop) {
        if (loop->timers == loop->heap_capacity) {
            loop->heap_capacity = max_u64(loop->heap_capacity * 2, FIRST_HEAP_CAPACITY);
            loop->heap = xrealloc(loop->heap, loop->heap_capacity * sizeof *loop->heap);
        }
        timer->loop = loop;
        timer->slot = loop->timers++;
    }
    ASSERT(timer->loop == loop);
    uint64_t now_ms = loop_now_ms(loop);
    timer->due_ms = now_ms + min_u64(delay_ms, UINT64_MAX - now_ms);
    timer->run = run;
    heap_settle(loop, timer->slot, (struct heap_entry){timer->due_ms, loop->next_serial++, timer});
}

void timer_stop(struct timer *timer)
{
    struct loop *loop = timer->loop;
    if (!loop)
        return;
    timer->loop = NULL;
    if (timer->slot != --loop->timers)
        heap_settle(loop, timer->slot, loop->heap[loop->timers]);
}

static bool timer_due(struct loop *loop)
{
    return loop->timers && loop->heap[0].due_ms <= loop_now_ms(loop);
}

/* A timer that these start waits for the next pass, even with no delay. */
static void run_timers(struct loop *loop)
{
    for (uint64_t end = loop->next_serial; timer_due(loop) && loop->heap[0].serial < end;) {
        struct timer *timer = loop->heap[0].timer;
        timer_stop(timer);
        timer->run(timer);
    }
}

/* Sets the alarm for the end of the sleep. False if there is no time to sleep. */
static bool set_alarm(struct loop *loop, uint64_t max_wait_ms)
{
    uint64_t now_ms = loop_now_ms(loop);
    uint64_t wake_ms = now_ms + min_u64(max_wait_ms, LONGEST_SLEEP_MS);
    if (loop->timers)
        wake_ms = min_u64(wake_ms, loop->heap[0].due_ms);
    if (wake_ms <= now_ms)
        return false;
    if (wake_ms != loop->alarm_ms) {
        uint64_t wait_ms = wake_ms - now_ms;
        struct timeval wait = {(time_t)(wait_ms / 1000), (suseconds_t)(wait_ms % 1000 * 1000)};
        int failed = evtimer_add(loop->alarm, &wait);
        ASSERT(!failed);
        loop->alarm_ms = wake_ms;
    }
    return true;
}

static void poll_events(struct loop *loop, bool may_sleep)
{
    int result = event_base_loop(loop->base, EVLOOP_ONCE | (may_sleep ? 0 : EVLOOP_NONBLOCK));
    ASSERT(result >= 0);
}

void loop_pass(struct loop *loop, uint64_t max_wait_ms)
{
    ASSERT(!loop->in_pass);
    bool may_sleep = !has_tasks(loop) && set_alarm(loop, max_wait_ms);
    list_splice(&loop->deferred, &loop->yielded);
    loop->now_ms = loop->wall_ms = 0;
    loop->in_pass = true;
    poll_events(loop, may_sleep);
    if (timer_due(loop)) {
        /* The process may have been paused since that poll, or woken from it by SIGCONT with nothing reported. */
        poll_events(loop, false);
        run_timers(loop);
    }
    run_tasks(loop);
    loop->in_pass = false;
}

void loop_run(struct loop *loop)
{
    while (!loop->stopping)
        loop_pass(loop, LONGEST_SLEEP_MS);
    loop->stopping = false;
}

void loop_stop(struct loop *loop)
{
    loop->stopping = true;
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    while (has_tasks(loop)) {
        list_splice(&loop->deferred, &loop->yielded);
        run_tasks(loop);
    }
    event_free(loop->alarm);
    event_base_free(loop->base);
    free(loop->heap);
    free(loop);
}

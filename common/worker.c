#include "common/worker.h"

#include <errno.h>
#include <event2/event.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Waking a thread on an idle core takes about as long as a sync on a fast disk. So a worker whose jobs follow each
 * other closely stays awake between them. Each time that this fails, it sleeps through twice as many gaps. */
enum { LINGER_US = 100, MAX_RESTS = 1024 };

struct worker {
    /* The loop's own. */
    const char *name;
    int wake_fd;
    struct event *wake;
    struct list returned; /* Jobs whose `done` is next. */
    size_t outstanding;
    bool started;
    pthread_t thread;

    /* Shared, under the lock. */
    pthread_mutex_t lock;
    pthread_cond_t has_waiting, has_finished;
    struct list waiting, finished;
    bool stopping;
    atomic_uint submitted; /* Read without the lock. */

    /* The thread's own. */
    unsigned taken, rests, rests_left;
};

static void linger(struct worker *worker)
{
    if (worker->submitted != worker->taken)
        return;
    if (worker->rests_left) {
        worker->rests_left--;
        return;
    }
    uint64_t end_us = system_now_us() + LINGER_US;
    bool late = false;
    while (worker->submitted == worker->taken && !late) {
        sched_yield();
        late = system_now_us() > end_us;
    }
    worker->rests = late ? (unsigned)min_u64(2 * worker->rests + 1, MAX_RESTS) : worker->rests / 2;
    worker->rests_left = late ? worker->rests : 0;
}

static void *work_until_stopped(void *argument)
{
    struct worker *worker = argument;
    pthread_setname_np(pthread_self(), worker->name);
    for (;; worker->taken++) {
        linger(worker);
        pthread_mutex_lock(&worker->lock);
        while (list_empty(&worker->waiting) && !worker->stopping)
            pthread_cond_wait(&worker->has_waiting, &worker->lock);
        struct list *link = list_pop(&worker->waiting);
        pthread_mutex_unlock(&worker->lock);
        if (!link)
            return NULL;

        struct job *job = CONTAINER_OF(link, struct job, link);
        job->work(job);

        pthread_mutex_lock(&worker->lock);
        bool first = list_empty(&worker->finished);
        list_push(&worker->finished, link);
        pthread_mutex_unlock(&worker->lock);
        /* Waking after the unlock means that the loop never wakes only to wait for the lock. */
        if (first) {
            eventfd_write(worker->wake_fd, 1);
            pthread_cond_signal(&worker->has_finished);
        }
    }
}

static void collect(struct worker *worker, bool wait)
{
    pthread_mutex_lock(&worker->lock);
    while (wait && list_empty(&worker->finished))
        pthread_cond_wait(&worker->has_finished, &worker->lock);
    list_splice(&worker->returned, &worker->finished);
    pthread_mutex_unlock(&worker->lock);
}

/* `done` may free the worker, so it runs last, and the event is raised again for each further job. */
static void complete_one(struct worker *worker)
{
    struct list *link = list_pop(&worker->returned);
    if (!link)
        return;
    if (!list_empty(&worker->returned))
        event_active(worker->wake, EV_TIMEOUT, 0);
    worker->outstanding--;
    struct job *job = CONTAINER_OF(link, struct job, link);
    job->done(job);
}

static void on_wake(UNUSED evutil_socket_t fd, short what, void *argument)
{
    if (what & EV_READ)
        collect(argument, false);
    complete_one(argument);
}

struct worker *worker_new(struct loop *loop, const char *name)
{
    struct worker *worker = xcalloc(1, sizeof *worker);
    worker->name = name;
    list_init(&worker->returned);
    list_init(&worker->waiting);
    list_init(&worker->finished);
    pthread_mutex_init(&worker->lock, NULL);
    pthread_cond_init(&worker->has_waiting, NULL);
    pthread_cond_init(&worker->has_finished, NULL);
    worker->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->wake_fd < 0)
        system_failed("eventfd", errno);
    /* Each write to an eventfd is an edge, so the loop never has to read it. */
    worker->wake = event_new(loop_base(loop), worker->wake_fd, EV_READ | EV_ET | EV_PERSIST, on_wake, worker);
    if (!worker->wake || event_add(worker->wake, NULL) != 0)
        system_failed("epoll_ctl", errno);
    return worker;
}

static void start_thread(struct worker *worker)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(&worker->thread, NULL, work_until_stopped, worker);
    if (cause)
        system_failed("pthread_create", cause);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    worker->started = true;
}

void worker_submit(struct worker *worker, struct job *job)
{
    if (!worker->started)
        start_thread(worker);
    worker->outstanding++;
    pthread_mutex_lock(&worker->lock);
    list_push(&worker->waiting, &job->link);
    pthread_mutex_unlock(&worker->lock);
    worker->submitted++;
    pthread_cond_signal(&worker->has_waiting);
}

void worker_drain(struct worker *worker)
{
    while (worker->outstanding) {
        collect(worker, list_empty(&worker->returned));
        complete_one(worker);
    }
}

void worker_free(struct worker *worker)
{
    if (!worker)
        return;
    worker_drain(worker);
    if (worker->started) {
        pthread_mutex_lock(&worker->lock);
        worker->stopping = true;
        pthread_mutex_unlock(&worker->lock);
        pthread_cond_signal(&worker->has_waiting);
        pthread_join(worker->thread, NULL);
    }
    event_free(worker->wake);
    close(worker->wake_fd);
    pthread_cond_destroy(&worker->has_finished);
    pthread_cond_destroy(&worker->has_waiting);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

#include "broker/programs/warren-perf/run.h"

#include "broker/node/resources.h"
#include "broker/programs/warren-perf/churn.h"
#include "broker/programs/warren-perf/consumer.h"
#include "broker/programs/warren-perf/producer.h"
#include "broker/programs/warren-perf/report.h"
#include "broker/programs/warren-perf/topology.h"

#include <errno.h>
#include <event2/event.h>
#include <inttypes.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <sysexits.h>
#include <unistd.h>

enum {
    HANDSHAKES_AT_ONCE = 32, /* More would overflow a broker's listen queue. */
    SPARE_DESCRIPTORS = 32,
    PASS_MS = 100,
    SHORTEST_TICK_NS = 100 * 1000,
    LONGEST_TICK_NS = 1000 * 1000,
};

struct load {
    struct run run;
    struct report report;
    struct producer *producers;
    struct churner *churners;
    struct consumer *consumers;
    struct client *idlers;
    uint64_t producer_count, churner_count;
    struct list held_back;
    struct timer deadline;
    struct event *signals[2], *pacer;
    bool ticked;
};

/* True once nothing has moved for --timeout. Requeues are no progress, or a lost message could be awaited for ever. */
static bool stalled(struct run *run, bool waiting)
{
    const struct counts *c = &run->ledger.counts;
    uint64_t progress = run->clients.replies + c->confirmed + c->nacked + c->returned + c->received + c->sent;
    uint64_t now_ms = loop_now_ms(run->clients.loop);
    if (progress != run->progress || !waiting || !run->progress_ms) {
        run->progress = progress;
        run->progress_ms = now_ms;
    }
    const struct options *o = run->options;
    return now_ms - run->progress_ms >= o->timeout_s * 1000 + o->dead_letter_ttl_ms + o->delay_ms + o->delay_spread_ms;
}

static void fail_for_silence(struct run *run)
{
    clients_fail(&run->clients, "the broker %s for %" PRIu64 " s",
                 run->clients.blocked ? "has blocked publishers, short of memory or disk," : "has not answered",
                 run->options->timeout_s);
}

bool run_wait(struct run *run)
{
    loop_pass(run->clients.loop, PASS_MS);
    if (stalled(run, true))
        fail_for_silence(run);
    return !run->clients.failed;
}

static void stop_publishing(struct load *load)
{
    load->run.publishing = false;
    for (uint64_t i = 0; i < load->producer_count; i++)
        producer_work(&load->producers[i]);
}

static void on_deadline(struct timer *timer)
{
    stop_publishing(CONTAINER_OF(timer, struct load, deadline));
}

static void on_signal(UNUSED evutil_socket_t number, UNUSED short events, void *owner)
{
    struct load *load = owner;
    if (load->run.publishing)
        stop_publishing(load);
    else
        clients_fail(&load->run.clients, "interrupted");
}

static void on_tick(evutil_socket_t fd, UNUSED short events, void *owner)
{
    uint64_t ticks;
    ((struct load *)owner)->ticked |= read(fd, &ticks, sizeof ticks) > 0;
}

/* The loop's timers count milliseconds, which would bunch the messages of a fixed rate. */
static void start_pacer(struct load *load)
{
    struct run *run = &load->run;
    uint64_t apart_ns = NS_PER_S / max_u64(run->options->rate * run->options->producers, 1);
    run->tick_ns = min_u64(max_u64(apart_ns, SHORTEST_TICK_NS), LONGEST_TICK_NS);
    struct timespec tick = {.tv_nsec = (long)run->tick_ns};
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (fd < 0 || timerfd_settime(fd, 0, &(struct itimerspec){tick, tick}, NULL) != 0)
        system_failed("timerfd", errno);
    load->pacer = event_new(loop_base(run->clients.loop), fd, EV_READ | EV_PERSIST, on_tick, load);
    ASSERT(load->pacer);
    event_add(load->pacer, NULL);
}

/* Gives each producer that was held back a turn, longest waiting first, while there is room. */
static void release(struct load *load)
{
    struct list turn;
    list_init(&turn);
    list_splice(&turn, &load->held_back);
    while (!list_empty(&turn) && producer_has_room(&load->run))
        producer_work(CONTAINER_OF(list_pop(&turn), struct producer, link));
    list_splice(&turn, &load->held_back);
    list_splice(&load->held_back, &turn);
}

static void release_if_due(struct load *load)
{
    if (!list_empty(&load->held_back) && producer_has_room(&load->run) && (!load->pacer || load->ticked)) {
        load->ticked = false;
        release(load);
    }
}

static const struct url *url_for(const struct options *o, const struct urls *own, uint64_t index)
{
    const struct urls *urls = own->count ? own : &o->uris;
    ASSERT(urls->count);
    return &urls->items[index % urls->count];
}

static bool wait_for_fewer(struct run *run, const uint64_t *count, uint64_t limit)
{
    while (*count >= limit)
        if (!run_wait(run))
            return false;
    return !run->clients.failed;
}

static bool connect_all(struct load *load)
{
    static const struct client_ops idle = {0};
    struct run *run = &load->run;
    const struct options *o = run->options;
    const uint64_t *opening = &run->clients.opening;
    for (uint64_t i = 0; i < o->idle_connections && wait_for_fewer(run, opening, HANDSHAKES_AT_ONCE); i++)
        client_open(&load->idlers[i], &run->clients, url_for(o, &o->uris, i), &idle);
    for (uint64_t i = 0; i < o->consumers && wait_for_fewer(run, opening, HANDSHAKES_AT_ONCE); i++)
        consumer_open(&load->consumers[i], run, i, url_for(o, &o->consumer_uris, i));
    for (uint64_t i = 0; i < o->producers && wait_for_fewer(run, opening, HANDSHAKES_AT_ONCE); i++)
        if (load->churner_count)
            churner_open(&load->churners[i], run, i, url_for(o, &o->producer_uris, i));
        else
            producer_open(&load->producers[i], run, i, url_for(o, &o->producer_uris, i), &load->held_back);
    return wait_for_fewer(run, opening, 1) && wait_for_fewer(run, &run->preparing, 1);
}

static void start_consumers(struct load *load)
{
    load->run.consuming_ns = clock_ns();
    for (uint64_t i = 0; i < load->run.options->consumers; i++)
        consumer_start(&load->consumers[i]);
}

static void start_clock(struct load *load)
{
    struct run *run = &load->run;
    const struct options *o = run->options;
    run->publishing = true;
    run->began_ns = clock_ns();
    report_start(&load->report, run);
    if (o->time_s)
        timer_start(run->clients.loop, &load->deadline, o->time_s * 1000, on_deadline);
    if (o->rate && o->producers)
        start_pacer(load);
    for (uint64_t i = 0; i < load->producer_count; i++)
        producer_work(&load->producers[i]);
    for (uint64_t i = 0; i < load->churner_count; i++)
        churner_start(&load->churners[i]);
}

static bool work_is_left(const struct run *run)
{
    const struct options *o = run->options;
    if (o->cmessages && o->consumers)
        return run->busy_consumers && (run->publishing || run->busy_producers);
    if (!o->producers)
        return run->publishing;
    return run->busy_producers || (o->check && run->ledger.awaited);
}

static void drive(struct load *load)
{
    struct run *run = &load->run;
    const struct options *o = run->options;
    bool consuming = !o->backlog;
    while (!run->clients.failed) {
        if (!consuming && !run->busy_producers) {
            consuming = true;
            start_consumers(load);
        }
        if (!work_is_left(run))
            return;
        release_if_due(load);
        loop_pass(run->clients.loop, PASS_MS);
        bool owed = run->unconfirmed || run->congested || run->clients.blocked;
        bool awaited = consuming && (o->check ? run->ledger.awaited : o->cmessages && !run->busy_producers);
        if (!stalled(run, owed || awaited))
            continue;
        if (owed || !o->check)
            fail_for_silence(run);
        return;
    }
}

static void close_all(struct load *load)
{
    struct run *run = &load->run;
    run->publishing = false;
    run->progress_ms = 0;
    for (uint64_t i = 0; i < load->producer_count; i++)
        client_close(&load->producers[i].client);
    for (uint64_t i = 0; i < load->churner_count; i++)
        client_close(&load->churners[i].client);
    for (uint64_t i = 0; i < run->options->consumers; i++)
        consumer_close(&load->consumers[i]);
    for (uint64_t i = 0; i < run->options->idle_connections; i++)
        client_close(&load->idlers[i]);
    wait_for_fewer(run, &run->clients.open, 1);
}

static void drop_all(struct load *load)
{
    const struct options *o = load->run.options;
    load->run.publishing = false;
    for (uint64_t i = 0; i < load->producer_count; i++)
        producer_deinit(&load->producers[i]);
    for (uint64_t i = 0; i < load->churner_count; i++)
        client_drop(&load->churners[i].client);
    for (uint64_t i = 0; i < o->consumers; i++)
        consumer_deinit(&load->consumers[i]);
    for (uint64_t i = 0; i < o->idle_connections; i++)
        client_drop(&load->idlers[i]);
}

static void measure(struct load *load)
{
    struct run *run = &load->run;
    const struct options *o = run->options;
    if (!topology_declare(run) || !connect_all(load))
        return;
    if (!o->backlog)
        start_consumers(load);
    /* With no producers, messages may be there already, so the clock starts at once. */
    if (o->producers && !o->cmessages && !wait_for_fewer(run, &run->preparing, 1))
        return;
    start_clock(load);
    if (o->producers && !o->backlog)
        run->consuming_ns = run->began_ns;
    drive(load);
    report_stop(&load->report);
    timer_stop(&load->deadline);
    if (!run->clients.failed)
        close_all(load);
}

static int conclude(struct load *load, struct error *error)
{
    struct run *run = &load->run;
    const struct ledger *ledger = &run->ledger;
    bool failed = run->clients.failed;
    bool known = run->options->check && !failed;
    if (run->began_ns)
        report_summary(&load->report, known ? &ledger->awaited : NULL, failed ? run->clients.failure.text : NULL);
    if (failed) {
        *error = run->clients.failure;
        return EX_UNAVAILABLE;
    }
    if ((known && ledger->awaited) || ledger->counts.damaged) {
        error_set(error, 0, "%" PRIu64 " messages were lost and %" PRIu64 " damaged", known ? ledger->awaited : 0,
                  ledger->counts.damaged);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

/* It is tried after a failure too, on a new connection. */
static void clean_up(struct run *run)
{
    run->clients.failed = false;
    run->progress_ms = 0;
    if (!topology_delete(run))
        fprintf(stderr, "warren-perf: warning: could not delete the queues named perf-%06x-*\n", run->ledger.run_id);
}

static int perform(struct load *load, struct error *error)
{
    static const int numbers[] = {SIGINT, SIGTERM};
    struct run *run = &load->run;
    const struct options *o = run->options;
    *(o->churn == CHURN_NONE ? &load->producer_count : &load->churner_count) = o->producers;
    load->producers = xcalloc(load->producer_count + 1, sizeof *load->producers);
    load->churners = xcalloc(load->churner_count + 1, sizeof *load->churners);
    load->consumers = xcalloc(o->consumers + 1, sizeof *load->consumers);
    load->idlers = xcalloc(o->idle_connections + 1, sizeof *load->idlers);
    list_init(&load->held_back);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        load->signals[i] = evsignal_new(loop_base(run->clients.loop), numbers[i], on_signal, load);
        ASSERT(load->signals[i]);
        evsignal_add(load->signals[i], NULL);
    }
    measure(load);
    drop_all(load);
    if (load->pacer) {
        int fd = event_get_fd(load->pacer);
        event_free(load->pacer);
        close(fd);
    }
    int status = conclude(load, error);
    clean_up(run);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        event_free(load->signals[i]);
    free(load->producers);
    free(load->churners);
    free(load->consumers);
    free(load->idlers);
    return status;
}

static bool enough_descriptors(const struct options *o, struct error *error)
{
    uint64_t wanted = o->producers + o->consumers + o->idle_connections, limit = resources_raise_descriptor_limit();
    return wanted + SPARE_DESCRIPTORS <= limit ||
           error_set(error, 0,
                     "%" PRIu64 " connections need more than the limit of %" PRIu64 " open files (ulimit -Hn)", wanted,
                     limit);
}

static bool any_tls(const struct urls *urls)
{
    for (size_t i = 0; i < urls->count; i++)
        if (urls->items[i].tls)
            return true;
    return false;
}

/* Heartbeats stay off: --timeout notices a broker that has gone silent. */
static bool prepare_clients(struct clients *all, const struct options *o, struct error *error)
{
    *all = (struct clients){
        .loop = loop_new(), .own_product = "warren-perf", .max_body_bytes = 1 << 30, .external = o->sasl_external};
    if (!all->loop)
        system_failed("epoll_create", errno);
    all->net = net_new(all->loop);
    if (!any_tls(&o->uris) && !any_tls(&o->producer_uris) && !any_tls(&o->consumer_uris))
        return !(o->tls_ca || o->tls_cert || o->tls_insecure) ||
               error_set(error, 0, "the TLS flags need an amqps:// URI");
    all->tls =
        client_tls_context(&(struct client_tls){o->tls_ca, o->tls_cert, o->tls_key, NULL, o->tls_insecure}, error);
    return all->tls;
}

int run_all(const struct options *options, struct error *error)
{
    struct load *load = xcalloc(1, sizeof *load);
    struct run *run = &load->run;
    run->options = options;
    int status = EX_USAGE;
    if (enough_descriptors(options, error) && ledger_init(&run->ledger, options, error) &&
        prepare_clients(&run->clients, options, error))
        status = perform(load, error);
    net_free(run->clients.net);
    loop_free(run->clients.loop);
    SSL_CTX_free(run->clients.tls);
    ledger_deinit(&run->ledger);
    free(load);
    return status;
}

#include "broker/programs/warren-perf/report.h"

#include "broker/amqp/table_json.h"
#include "broker/node/spelling.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/resource.h>

static const struct {
    const char *name;
    double percent;
} points[] = {{"min", 0}, {"p50", 50}, {"p75", 75}, {"p95", 95}, {"p99", 99}, {"p99.9", 99.9}, {"max", 100}};

struct shown {
    char text[32];
};

static struct shown show_count(uint64_t count)
{
    char digits[24];
    struct shown out = {""};
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    for (int from = 0, to = 0; from < length; from++) {
        if (from && (length - from) % 3 == 0)
            out.text[to++] = ',';
        out.text[to++] = digits[from];
    }
    return out;
}

static struct shown show_percentile(const struct histogram *h, double percent)
{
    struct shown out = {"-"};
    double us = (double)histogram_percentile_ns(h, percent) / 1e3;
    if (us >= 1e6)
        snprintf(out.text, sizeof out.text, "%.2f s", us / 1e6);
    else if (us >= 1e3)
        snprintf(out.text, sizeof out.text, "%.1f ms", us / 1e3);
    else if (us > 0)
        snprintf(out.text, sizeof out.text, "%.0f us", us);
    return out;
}

static double seconds_between(uint64_t from_ns, uint64_t to_ns)
{
    return from_ns && to_ns > from_ns ? (double)(to_ns - from_ns) / 1e9 : 0;
}

static double rate(uint64_t count, double seconds)
{
    return seconds > 0 ? (double)count / seconds : 0;
}

static struct shown show_rate(uint64_t count, double seconds)
{
    return show_count((uint64_t)round(rate(count, seconds)));
}

static FILE *live_file(const struct options *options)
{
    return options->json ? stderr : stdout;
}

static void gather(struct report *report)
{
    histogram_move(&report->latency, &report->run->ledger.latency);
    histogram_move(&report->confirm_latency, &report->run->ledger.confirm_latency);
}

#define COLUMNS " %11s %11s %11s %9s %9s %9s%s\n"

static void print_line(struct timer *timer)
{
    struct report *report = CONTAINER_OF(timer, struct report, timer);
    struct run *run = report->run;
    const struct ledger *ledger = &run->ledger;
    const struct counts *now = &ledger->counts, *before = &report->before;
    const struct histogram *h = histogram_count(&ledger->latency) ? &ledger->latency : &ledger->confirm_latency;
    uint64_t now_ns = clock_ns(), interval_ms = run->options->interval_s * 1000;
    double seconds = seconds_between(report->before_ns, now_ns);
    fprintf(live_file(run->options), "%5.0f s" COLUMNS, seconds_between(run->began_ns, now_ns),
            show_rate(now->sent - before->sent, seconds).text,
            show_rate(now->confirmed - before->confirmed, seconds).text,
            show_rate(now->received - before->received, seconds).text, show_percentile(h, 50).text,
            show_percentile(h, 99).text, show_percentile(h, 100).text,
            run->clients.blocked ? "  blocked by the broker" : "");
    fflush(stdout);
    gather(report);
    report->before = *now;
    report->before_ns = now_ns;
    /* By this clock the timer may have fired a little early, so the next line is due at least half an interval on. */
    uint64_t elapsed_ms = (now_ns - run->began_ns) / 1000000;
    uint64_t next_ms = ((elapsed_ms + interval_ms / 2) / interval_ms + 1) * interval_ms;
    timer_start(run->clients.loop, timer, next_ms - elapsed_ms, print_line);
}

void report_start(struct report *report, struct run *run)
{
    const struct options *o = run->options;
    report->run = run;
    report->before_ns = run->began_ns;
    if (o->quiet)
        return;
    struct buf product = {0};
    spelling_put_visible(&product, slice_from(run->clients.product));
    fprintf(live_file(o), "Connected to %.*s.%s\n%7s" COLUMNS, SLICE_ARGS(buf_slice(&product)),
            o->time_s || o->pmessages || o->cmessages ? "" : " Ctrl-C ends the run.", "time", "sent/s", "confirmed/s",
            "received/s", "p50", "p99", "max", "");
    fflush(stdout);
    buf_deinit(&product);
    timer_start(run->clients.loop, &report->timer, o->interval_s * 1000, print_line);
}

void report_stop(struct report *report)
{
    timer_stop(&report->timer);
}

static json_t *latency_json(const struct histogram *h)
{
    if (!histogram_count(h))
        return json_null();
    json_t *object = json_object();
    for (size_t i = 0; i < COUNT_OF(points); i++)
        json_object_set_new(object, points[i].name,
                            json_real((double)histogram_percentile_ns(h, points[i].percent) / 1e3));
    return object;
}

static double cpu_seconds(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

static json_t *count_json(uint64_t count)
{
    return json_integer((json_int_t)count);
}

static void print_json(const struct report *report, const uint64_t *lost, const char *failure)
{
    const struct run *run = report->run;
    const struct counts *c = &run->ledger.counts;
    const struct {
        const char *name;
        json_t *value;
    } fields[] = {
        {"broker", text_to_json(slice_from(run->clients.product))},
        {"seconds", json_real(seconds_between(run->began_ns, max_u64(run->sent_ns, run->received_ns)))},
        {"declare_seconds", json_real((double)run->declare_ns / 1e9)},
        {"cpu_seconds", json_real(cpu_seconds())},
        {"sent", count_json(c->sent)},
        {"confirmed", count_json(c->confirmed)},
        {"nacked", count_json(c->nacked)},
        {"returned", count_json(c->returned)},
        {"unconfirmed", count_json(c->unconfirmed)},
        {"received", count_json(c->received)},
        {"redelivered", count_json(c->redelivered)},
        {"requeued", count_json(c->requeued)},
        {"foreign", count_json(c->foreign)},
        {"lost", lost ? count_json(*lost) : json_null()},
        {"duplicated", run->options->check ? count_json(c->duplicated) : json_null()},
        {"out_of_order", count_json(c->out_of_order)},
        {"damaged", count_json(c->damaged)},
        {"send_rate", json_real(rate(c->sent, seconds_between(run->began_ns, run->sent_ns)))},
        {"receive_rate", json_real(rate(c->received, seconds_between(run->consuming_ns, run->received_ns)))},
        {"latency_us", latency_json(&report->latency)},
        {"confirm_latency_us", latency_json(&report->confirm_latency)},
        {"error", failure ? text_to_json(slice_from(failure)) : json_null()},
    };
    json_t *summary = json_object();
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new(summary, fields[i].name, fields[i].value);
    json_dumpf(summary, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(summary);
}

static void print_latency(const char *label, const struct histogram *h)
{
    if (!histogram_count(h))
        return;
    printf("%-10s", label);
    for (size_t i = 0; i < COUNT_OF(points); i++)
        printf("%s %s %s", i ? "," : "", points[i].name, show_percentile(h, points[i].percent).text);
    putchar('\n');
}

static void print_total(const char *label, uint64_t count, double seconds)
{
    printf("%-10s %s in %.2f s, %s a second", label, show_count(count).text, seconds, show_rate(count, seconds).text);
}

static void print_if_any(uint64_t count, const char *what)
{
    if (count)
        printf("; %s %s", show_count(count).text, what);
}

static void print_text(const struct report *report, const uint64_t *lost)
{
    const struct run *run = report->run;
    const struct options *o = run->options;
    const struct counts *c = &run->ledger.counts;
    if (!o->quiet)
        putchar('\n');
    if (o->producers) {
        print_total(o->churn == CHURN_NONE ? "Sent" : "Cycles", c->sent, seconds_between(run->began_ns, run->sent_ns));
        print_if_any(c->confirmed, o->ptxsize ? "committed" : "confirmed");
        print_if_any(c->nacked, "nacked");
        print_if_any(c->returned, "returned");
        print_if_any(c->unconfirmed, "never confirmed");
        putchar('\n');
    }
    if (o->consumers) {
        print_total("Received", c->received, seconds_between(run->consuming_ns, run->received_ns));
        print_if_any(c->requeued, "requeued");
        print_if_any(c->redelivered, "redelivered");
        print_if_any(c->foreign, "not from this run");
        print_if_any(lost ? 0 : c->damaged, "damaged");
        putchar('\n');
    }
    print_latency("Latency", &report->latency);
    print_latency("Confirms", &report->confirm_latency);
    if (lost)
        printf("%-10s %s lost, %s duplicated, %s out of order, %s damaged\n", "Check", show_count(*lost).text,
               show_count(c->duplicated).text, show_count(c->out_of_order).text, show_count(c->damaged).text);
}

void report_summary(struct report *report, const uint64_t *lost, const char *failure)
{
    gather(report);
    if (report->run->options->json)
        print_json(report, lost, failure);
    else
        print_text(report, lost);
    fflush(stdout);
}

/* Meters on a fake clock, with the test playing the tables. */
#include "broker/stats/stats.h"
#include "broker/store/tables.h"
#include "tests/store/fake_loop.h"
#include "tests/support/suite.h"

enum { INTERVAL_MS = 5000, HOUR_MS = 3600000 };

struct mnesia {
    struct mnesia_subscriber *vhosts, *exchanges;
};

void mnesia_subscribe(struct mnesia *db, uint8_t table, struct mnesia_subscriber *subscriber)
{
    *(table == TABLE_VHOSTS ? &db->vhosts : &db->exchanges) = subscriber;
}

void mnesia_unsubscribe(UNUSED struct mnesia_subscriber *subscriber)
{
}

struct bench {
    struct loop loop;
    struct mnesia db;
    struct mnesia_record vhost;
    struct stats *stats;
    struct meter channel, queue;
};

static void bench_init(struct bench *b)
{
    fake_loop_init(&b->loop, 1);
    b->loop.now_ms = HOUR_MS;
    b->stats = stats_new(&b->loop, &b->db, INTERVAL_MS);
    b->vhost = (struct mnesia_record){.key = SLICE("/")};
    b->db.vhosts->on_change(b->db.vhosts, NULL, &b->vhost);
    meter_init(&b->channel, b->stats, METER_CHANNEL, b->vhost.key);
    meter_init(&b->queue, b->stats, METER_QUEUE, b->vhost.key);
}

static void bench_deinit(struct bench *b)
{
    meter_deinit(&b->channel);
    meter_deinit(&b->queue);
    stats_free(b->stats);
    ck_assert(!fake_loop_pass(&b->loop, 0));
}

START_TEST(a_rate_is_that_of_the_last_interval_and_an_idle_node_has_no_timer)
{
    struct bench b;
    bench_init(&b);
    ck_assert(!fake_loop_pass(&b.loop, INTERVAL_MS));
    ck_assert(!meter_used(&b.queue));
    meter_add(&b.queue, STAT_READY, 1000);
    ck_assert_int_eq(meter_total(&b.queue, STAT_READY), 1000);
    fake_loop_pass(&b.loop, INTERVAL_MS);
    ck_assert_double_eq(meter_rate(&b.queue, STAT_READY), 200);

    meter_add(&b.queue, STAT_READY, -400);
    ck_assert_double_eq(meter_rate(&b.queue, STAT_READY), 200);
    fake_loop_pass(&b.loop, 8000); /* A late tick makes a longer interval. */
    ck_assert_double_eq(meter_rate(stats_node(b.stats), STAT_READY), -50);

    ck_assert(!fake_loop_pass(&b.loop, INTERVAL_MS));
    ck_assert_ptr_null(b.queue.window);
    ck_assert_double_eq(meter_rate(&b.queue, STAT_READY), 0);
    ck_assert_int_eq(meter_total(&b.queue, STAT_READY), 600);
    bench_deinit(&b);
}

START_TEST(the_node_counts_a_message_once_and_keeps_what_is_gone)
{
    struct bench b;
    bench_init(&b);
    struct mnesia_record exchange = {.created = 7};
    meter_add(&b.channel, STAT_PUBLISH, 3);
    meter_add(&b.queue, STAT_PUBLISH, 3);
    meter_add(stats_exchange(b.stats, exchange.created, b.vhost.key), STAT_PUBLISH, 3);
    meter_add(stats_exchange(b.stats, exchange.created, b.vhost.key), STAT_ROUTED, 6);
    meter_refuse(&b.queue, STAT_REFUSED_FULL, 2);

    b.db.exchanges->on_change(b.db.exchanges, &exchange, NULL);
    b.db.vhosts->on_change(b.db.vhosts, &b.vhost, NULL);
    meter_deinit(&b.channel);
    meter_deinit(&b.queue);
    meter_add(&b.queue, STAT_REFUSED, 1);
    stats_flush(b.stats);
    struct slice name;
    ck_assert_ptr_null(stats_next_vhost(b.stats, &(size_t){0}, &name));
    ck_assert_ptr_null(stats_find_exchange(b.stats, exchange.created));
    const int64_t expected[STATS] = {
        [STAT_PUBLISH] = 3, [STAT_ROUTED] = 6, [STAT_REFUSED] = 2, [STAT_REFUSED_FULL] = 2};
    for (enum statistic stat = 0; stat < STATS; stat++)
        ck_assert_int_eq(meter_total(stats_node(b.stats), stat), expected[stat]);
    bench_deinit(&b);
}

static int64_t published_before(struct bench *b, uint64_t age_ms)
{
    int64_t totals[HISTORY_STATS];
    stats_flush(b->stats);
    stats_recall(b->stats, age_ms, totals);
    return totals[STAT_PUBLISH];
}

START_TEST(the_history_is_flat_while_idle_and_forgets_after_720_intervals)
{
    struct bench b;
    bench_init(&b);
    meter_add(&b.channel, STAT_PUBLISH, 100);
    fake_loop_pass(&b.loop, INTERVAL_MS);
    ck_assert_int_eq(published_before(&b, INTERVAL_MS / 4), 75);
    fake_loop_pass(&b.loop, INTERVAL_MS);
    fake_loop_pass(&b.loop, HOUR_MS);
    meter_add(&b.channel, STAT_PUBLISH, 10);
    fake_loop_pass(&b.loop, INTERVAL_MS);
    ck_assert_int_eq(published_before(&b, 0), 110);
    ck_assert_int_eq(published_before(&b, HOUR_MS / 2), 100);
    ck_assert_int_eq(published_before(&b, UINT64_MAX), 0);

    for (int i = 0; i < 1000; i++) {
        meter_add(&b.channel, STAT_PUBLISH, 1);
        fake_loop_pass(&b.loop, INTERVAL_MS);
    }
    ck_assert_int_eq(published_before(&b, UINT64_MAX), 1110 - 719);
    bench_deinit(&b);
}

SUITE("stats", a_rate_is_that_of_the_last_interval_and_an_idle_node_has_no_timer,
      the_node_counts_a_message_once_and_keeps_what_is_gone,
      the_history_is_flat_while_idle_and_forgets_after_720_intervals)

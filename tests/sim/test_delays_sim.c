/* Delayed messages on simulated nodes, where years pass in an instant and faults come at chosen moments. */
#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"
#include "broker/queue/state.h"
#include "broker/store/backlog.h"
#include "tests/sim/fake_process.h"
#include "tests/support/suite.h"

enum { MOST_MESSAGES = 3000, ON_TIME_MS = 20 };

#define EXCHANGE SLICE("delays")

static struct {
    struct fate {
        uint64_t delay_ms, due_us, arrived_us;
        bool confirmed, unflagged;
    } fates[MOST_MESSAGES];
    uint32_t count, repeats, flagged;
    struct ring arrivals; /* Of serials. */
    struct publisher publisher;
    struct sim_node *reader;
    struct consumer *consumer;
    struct handle_call consume;
} run;

static struct handle *delays_on(const struct sim_node *node)
{
    return node->queues ? queues_find_delays(node->queues, SLICE("/"), EXCHANGE) : NULL;
}

static void on_outcome(UNUSED struct publisher *publisher, uint64_t serial, UNUSED struct blob *message,
                       enum outcome outcome)
{
    run.fates[serial].confirmed = outcome == OUTCOME_ACCEPTED;
}

static void publish(struct sim_node *node, uint64_t delay_ms)
{
    uint32_t serial = run.count++;
    struct buf headers = {0};
    struct buf wire = {0};
    table_put_integer(&headers, SLICE("x-delay"), (int64_t)delay_ms);
    properties_encode(&(struct properties){PROPERTY_HEADERS, .headers = buf_slice(&headers)}, &wire);
    struct blob *blob = message_encode(NULL, &(struct message){.properties = buf_slice(&wire),
                                                               .body = slice_of(&serial, sizeof serial),
                                                               .persistent = true});
    run.fates[serial] = (struct fate){delay_ms, .due_us = sim.now_us + delay_ms * MS};
    on_outcome(NULL, serial, blob, handle_publish(delays_on(sim_as(node)), blob, false, &run.publisher, serial));
    blob_unref(blob);
    buf_deinit(&wire);
    buf_deinit(&headers);
}

static void on_delivery(UNUSED void *owner, const struct delivery *delivery)
{
    struct message message;
    uint32_t serial;
    EXPECT(message_decode(blob_slice(delivery->message), &message), "a message is malformed");
    memcpy(&serial, message.body.data, sizeof serial);
    struct fate *fate = &run.fates[serial];
    EXPECT(sim.now_us >= fate->due_us, "message %u is early", serial);
    EXPECT(delivery->redelivered || !fate->unflagged, "message %u came again without the flag", serial);
    fate->unflagged |= !delivery->redelivered;
    run.flagged += delivery->redelivered;
    if (fate->arrived_us) {
        run.repeats++;
    } else {
        fate->arrived_us = sim.now_us;
        *RING_PUSH(&run.arrivals, uint32_t) = serial;
    }
    handle_settle(sim_node_find(run.reader, DEAD_SLOT), delivery->hold, SETTLE_ACK);
}

static void on_cancel(UNUSED void *owner)
{
    run.consumer = NULL;
}

static void on_consuming(UNUSED struct handle_call *call, const struct handle_reply *reply)
{
    if (reply->error)
        run.consumer = NULL;
}

static void stop_reading(void)
{
    handle_abandon(&run.consume);
    if (run.consumer) {
        sim_as(run.reader);
        consumer_cancel(run.consumer, NULL);
    }
    run.consumer = NULL;
}

static void read_on(struct sim_node *node)
{
    stop_reading();
    run.reader = sim_as(node);
    run.consume.done = on_consuming;
    run.consumer =
        handle_consume(sim_node_find(node, DEAD_SLOT),
                       &(struct consumer_options){.on_delivery = on_delivery, .on_cancel = on_cancel}, &run.consume);
}

/* The simulated router sends everything to the queue in DEAD_SLOT. */
static void begin(uint64_t seed, size_t node_count)
{
    memset(&run, 0, sizeof run);
    run.publisher.on_outcome = on_outcome;
    sim_begin(seed);
    sim.node_count = node_count;
    sim.cache_bytes = 64 << 10;
    sim_form((enum sim_policy[SIM_SLOTS]){POLICY_ALL});
    struct mnesia_txn *txn = mnesia_txn_new();
    queues_declare_delays(sim_as(sim.nodes)->queues, SLICE("/"), EXCHANGE, txn);
    mnesia_submit(cluster_db(sim.nodes->cluster), txn, MNESIA_WAIT_HERE, NULL);
    sim_run_for(SECOND);
    read_on(sim.nodes);
}

static struct sim_node *master(void)
{
    each_node(node)
        if (delays_on(node) && delays_on(node)->queue)
            return node;
    return NULL;
}

static const char *pending_obstacle(void)
{
    struct queue_figures figures;
    if (!master() || !handle_figures(delays_on(master()), &figures) || figures.ready)
        return "delayed messages are still pending";
    for (uint32_t serial = 0; serial < run.count; serial++)
        if (run.fates[serial].confirmed && !run.fates[serial].arrived_us)
            return "a confirmed message has not arrived";
    return NULL;
}

static void finish(void)
{
    sim_await(pending_obstacle, 60 * SECOND);
    sim_run_for(SECOND);
    stop_reading();
    ring_deinit(&run.arrivals);
    sim_recover();
}

/* Leaps most of the way, again and again, so that every level gets its turn. */
static void approach(uint64_t due_us)
{
    while (sim.now_us + SECOND < due_us) {
        sim.now_us += (due_us - sim.now_us) / 4;
        sim_run_for(50 * MS);
    }
    sim_run_until(due_us + ON_TIME_MS * MS, NULL);
}

static void wait_out_every_size_of_delay(uint64_t seed)
{
    begin(seed, 1);
    for (uint64_t most_ms = 4; most_ms < 4 * MESSAGE_MAX_TTL_MS; most_ms *= 2)
        for (int i = 0; i < 2; i++)
            publish(sim.nodes, min_u64(1 + sim_below(most_ms), MESSAGE_MAX_TTL_MS));
    for (uint64_t next_us = 0; next_us != NEVER;) {
        approach(next_us);
        next_us = NEVER;
        for (const struct fate *fate = run.fates; fate < run.fates + run.count; fate++) {
            uint64_t arrived_us = fate->arrived_us ? fate->arrived_us : sim.now_us + 1;
            EXPECT(arrived_us <= fate->due_us + ON_TIME_MS * MS, "a delay of %zu ms is late", (size_t)fate->delay_ms);
            next_us = fate->arrived_us ? next_us : min_u64(next_us, fate->due_us);
        }
    }
    EXPECT(!run.repeats && !run.flagged, "a message came twice, or was flagged");
    finish();
}

START_TEST(delays_from_a_millisecond_to_ten_years_end_on_time)
{
    suite_run_seeds(2, wait_out_every_size_of_delay);
}

static void restart_after(uint64_t outage_us)
{
    stop_reading();
    sim_node_crash(sim.nodes, sim_one_in(2));
    sim.now_us += outage_us;
    sim_settle();
    read_on(sim.nodes);
}

static void keep_order_across_outages(uint64_t seed)
{
    static const uint64_t delays_ms[] = {300, 3900, 5000, 70000};
    begin(seed, 1);
    while (run.count < MOST_MESSAGES) {
        publish(sim.nodes, delays_ms[sim_below(COUNT_OF(delays_ms))]);
        sim_run_for(sim_below(8) ? 0 : sim_below(200 * MS));
        if (!sim_one_in(300))
            continue;
        restart_after(sim_below(SECOND << sim_below(8)));
        while (sim_one_in(2)) { /* While it catches up. */
            sim_run_for(sim_below(MS << sim_below(10)));
            restart_after(sim_below(SECOND));
        }
    }
    approach(sim.now_us + 70 * SECOND);
    for (size_t i = 0; i < COUNT_OF(delays_ms); i++) {
        uint32_t last = 0;
        for (size_t at = 0; at < run.arrivals.count; at++) {
            uint32_t serial = *RING_AT(&run.arrivals, uint32_t, at);
            if (run.fates[serial].delay_ms != delays_ms[i])
                continue;
            EXPECT(serial >= last, "message %u overtook %u", last, serial);
            last = serial;
        }
    }
    finish();
}

START_TEST(equal_delays_keep_their_order_across_outages)
{
    suite_run_seeds(3, keep_order_across_outages);
}

/* Lanes of level 1 wake 256 ms into each 2,048, so a fault just after that meets entries as they move. */
static void run_until_entries_move(void)
{
    uint64_t into_ms = (loop_wall_ms(NULL) - 256) % 2048;
    sim_run_until((sim.now_us / MS + 2048 - into_ms) * MS + sim_below(3 * MS), NULL);
}

static void lose_nothing(uint64_t seed)
{
    begin(seed, 3);
    sim.latency_us = 100 + sim_below(1000);
    for (int round = 0; round < 6; round++) {
        for (int i = 0; i < 300; i++)
            publish(sim_any_node(), 1 + sim_below(9000));
        run_until_entries_move();
        struct sim_node *victim = master() && !sim_one_in(4) ? master() : sim_any_node();
        stop_reading();
        if (sim_one_in(3)) {
            sim_set_cut(victim, sim_any_node()); /* So that one slave lags when the master dies. */
            sim_run_for(sim_below(20 * MS));
        }
        if (sim_one_in(5))
            net_reset_one(&sim_as(victim)->machine, sim_any_node());
        else if (sim_one_in(5))
            sim_partition(UINT64_C(1) << victim->index, true, true);
        else
            sim_node_crash(victim, sim_one_in(2));
        sim_run_for(sim_below(4 * SECOND));
        sim_heal_all();
        sim_settle();
        read_on(sim_any_node());
    }
    uint32_t confirmed = 0;
    for (uint32_t serial = 0; serial < run.count; serial++)
        confirmed += run.fates[serial].confirmed;
    EXPECT(confirmed > run.count / 2, "few messages were confirmed");
    finish();
}

START_TEST(faults_lose_no_confirmed_message)
{
    suite_run_seeds(6, lose_nothing);
}

static uint64_t stored_on(const struct sim_node *node)
{
    return backlog_live(group_backlog(delays_on(node)->group))->count;
}

/* The second master has the moved entries, and dies when the last slave has compared ids and fetched nothing yet. */
START_TEST(a_slave_that_missed_a_move_can_still_take_over)
{
    struct placement row;
    begin(1, 3);
    stop_reading();
    group_placement(delays_on(sim.nodes)->group, &row);
    struct sim_node *oldest = &sim.nodes[row.copies[1].node == sim.nodes[1].id ? 1 : 2];
    struct sim_node *youngest = &sim.nodes[oldest == &sim.nodes[1] ? 2 : 1];
    run_until_entries_move();
    sim_run_for(1800 * MS);
    for (int i = 0; i < 10; i++)
        publish(sim.nodes, 4000);
    sim_run_for(100 * MS);
    sim_set_cut(sim.nodes, youngest);
    sim_run_for(300 * MS);
    sim_node_crash(sim.nodes, true);
    for (uint64_t end_us = sim.now_us + 5 * SECOND; stored_on(youngest) == run.count; sim_run_for(20))
        ck_assert_uint_lt(sim.now_us, end_us);
    sim_set_cut(oldest, youngest);
    sim_node_crash(oldest, true);
    sim_heal_all();
    sim_settle();
    ck_assert_ptr_eq(master(), youngest);
    read_on(youngest);
    finish();
}

SUITE("delays", delays_from_a_millisecond_to_ten_years_end_on_time, equal_delays_keep_their_order_across_outages,
      faults_lose_no_confirmed_message, a_slave_that_missed_a_move_can_still_take_over)

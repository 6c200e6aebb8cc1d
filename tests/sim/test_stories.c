/* Particular orders of events on simulated nodes. Each ends with sim_recover, so the oracle checks it too. */
#include "broker/amqp/table.h"
#include "broker/queue/state.h"
#include "broker/store/backlog.h"
#include "cluster/group_state.h"
#include "tests/sim/fake_process.h"
#include "tests/support/suite.h"

enum { QUEUE = 1 };

static struct sim_node *const first = &sim.nodes[0], *const second = &sim.nodes[1], *const third = &sim.nodes[2];

/* The queue's master is on the first node. */
static void form(enum sim_policy policy)
{
    sim_form((enum sim_policy[]){POLICY_ALL, policy, sim.gentle ? POLICY_ALL : POLICY_NONE});
    sim_run_for(SECOND / 4);
}

static struct sim_client *client(struct sim_node *node)
{
    return &sim_as(node)->clients[QUEUE];
}

static enum outcome publish(struct sim_node *node, uint64_t wait_us)
{
    uint32_t serial = sim_client_publish(client(node));
    sim_run_for(wait_us);
    return oracle_outcome_of(serial);
}

static void fill(struct sim_node *node, int count)
{
    while (count--)
        ck_assert_int_eq(publish(node, 5 * MS), OUTCOME_ACCEPTED);
}

static struct placement row_on(const struct sim_node *node)
{
    struct placement row;
    group_placement(sim_node_find(node, QUEUE)->group, &row);
    return row;
}

static size_t synchronised_on(const struct sim_node *node)
{
    struct placement row = row_on(node);
    size_t count = 0;
    for (size_t i = 0; i < row.count; i++)
        count += row.copies[i].synchronised;
    return count;
}

static struct sim_node *oldest_slave(void)
{
    return row_on(first).copies[1].node == second->id ? second : third;
}

/* Both the control link and the bulk one. Some of what is on its way is lost. */
static void reset_links(struct sim_node *node, const struct sim_node *other)
{
    net_reset_one(&sim_as(node)->machine, other);
    net_reset_one(&node->machine, other);
}

static void restart_alone(struct sim_node *node)
{
    sim_partition(UINT64_C(1) << node->index, true, true);
    sim_node_crash(node, true);
    sim_node_start(node);
    sim_run_for(8 * SECOND);
    ck_assert(sim_node_serves(node));
}

START_TEST(a_consumed_message_needs_no_sync_unless_it_is_mirrored)
{
    for (int mirrored = 0; mirrored < 2; mirrored++) {
        sim_begin(1);
        form(mirrored ? POLICY_ALL : POLICY_NONE);
        sim_client_consume(client(first));
        first->machine.stalled_until_us = sim.now_us + SECOND;
        uint32_t serial = sim_client_publish(client(second));
        sim_run_for(100 * MS);
        ck_assert_uint_eq(client(first)->holds.count, 1);
        ck_assert_int_eq(oracle_outcome_of(serial), OUTCOME_PENDING);
        sim_client_settle_all(client(first), SETTLE_ACK);
        sim_run_for(100 * MS);
        ck_assert_int_eq(oracle_outcome_of(serial), mirrored ? OUTCOME_PENDING : OUTCOME_ACCEPTED);
        sim_recover();
    }
}
END_TEST

START_TEST(a_node_that_restarts_alone_keeps_a_queue_that_its_tables_lack)
{
    sim_begin(1);
    form(POLICY_NONE);
    fill(first, 1);
    oracle_delete(client(first));
    handle_delete(client(first)->handle, false, false, NULL);
    sim_run_for(SECOND);
    sim_client_declare(client(first));
    sim_run_for(5 * MS);
    fill(first, 1);
    restart_alone(first);
    ck_assert_ptr_null(sim_node_find(first, QUEUE));
    sim_recover();
}
END_TEST

START_TEST(a_master_that_has_forgotten_its_slaves_has_no_rival)
{
    sim_begin(1);
    form(POLICY_NONE);
    sim_node_set_policy(sim_as(second), QUEUE, POLICY_ALL);
    first->machine.tables_failing = true;
    sim_run_for(3 * SECOND);
    ck_assert_uint_eq(row_on(first).count, 3);
    restart_alone(first);
    fill(first, 1);
    ck_assert_int_eq(publish(second, SECOND), OUTCOME_REFUSED);
    sim_recover();
}
END_TEST

START_TEST(a_link_that_flaps_costs_no_synchronised_copy)
{
    sim_begin(1);
    form(POLICY_MANUAL);
    for (int i = 0; i < 8; i++) {
        net_reset_one(&sim_as(first)->machine, second);
        uint32_t serial = sim_client_publish(client(first));
        sim_run_for(SECOND);
        ck_assert_int_eq(oracle_outcome_of(serial), OUTCOME_ACCEPTED);
        ck_assert_uint_eq(synchronised_on(first), 3);
    }
    sim_recover();
}
END_TEST

START_TEST(a_slave_that_waits_for_an_order_goes_on_when_the_policy_changes)
{
    sim_begin(1);
    form(POLICY_NONE);
    fill(first, 3);
    sim_node_set_policy(sim_as(first), QUEUE, POLICY_MANUAL);
    sim_run_for(SECOND);
    ck_assert_uint_eq(synchronised_on(first), 1);
    sim_node_set_policy(sim_as(first), QUEUE, POLICY_ALL);
    sim_run_for(SECOND);
    ck_assert_uint_eq(synchronised_on(first), 3);
    sim_recover();
}
END_TEST

START_TEST(a_move_loses_nothing_under_asynchronous_replication)
{
    for (uint64_t seed = 1; seed <= 4; seed++) {
        sim_begin(seed);
        form(POLICY_ASYNC);
        sim.slots[QUEUE].waived = false;
        sim.slots[QUEUE].steered = true;
        sim_set_cut(first, second);
        fill(first, 3);
        handle_move(client(first)->handle, second->id);
        sim_run_for(SECOND / 2);
        reset_links(first, second);
        sim_heal_network();
        sim_run_for(SECOND);
        ck_assert_ptr_eq(sim_master_of(QUEUE), second);
        sim_recover();
    }
}
END_TEST

START_TEST(a_move_repeats_nothing_to_a_consumer_that_does_not_acknowledge)
{
    sim_begin(1);
    sim.gentle = sim.slots[QUEUE].steered = true;
    form(POLICY_ALL);
    fill(first, 1);
    client(first)->no_ack = true;
    sim_client_consume(client(first));
    sim_run_for(5 * MS);
    for (int i = 0; i < 200; i++) {
        sim_client_publish(client(first));
        if (i % 10 == 0 && sim_master_of(QUEUE))
            handle_move(sim_node_find(sim_as(sim_master_of(QUEUE)), QUEUE), (i % 20 ? first : second)->id);
        sim_run_for(MS / 4);
    }
    sim_recover();
}
END_TEST

START_TEST(a_master_that_finds_damage_gives_way_to_a_sound_copy)
{
    sim_begin(1);
    sim.cache_bytes = 1024;
    form(POLICY_ALL);
    const struct sim_node *heir = oldest_slave();
    fill(first, 40);
    sim_run_for(SECOND);
    second->machine.tables_failing = third->machine.tables_failing = true; /* Holds up the promotion. */
    sim_rot_disk(first);
    sim_client_consume(client(first));
    sim_run_for(SECOND / 4);
    ck_assert(backlog_damaged(group_backlog(client(first)->handle->group)));
    reset_links(first, heir);
    sim_run_for(SECOND / 4);
    sim_heal_all();
    sim_run_for(3 * SECOND);
    ck_assert_ptr_eq(sim_master_of(QUEUE), heir);
    sim_recover();
}
END_TEST

START_TEST(after_a_power_cut_the_nodes_may_return_in_any_order)
{
    for (size_t last = 0; last < 3; last++) {
        sim_begin(1 + last);
        form(POLICY_ALL);
        fill(second, 5);
        each_node(node)
            sim_node_crash(node, true);
        for (size_t i = 1; i < 3; i++) {
            sim_node_start(&sim.nodes[(last + i) % 3]);
            sim_run_for(6 * SECOND);
        }
        fill(&sim.nodes[(last + 1) % 3], 1);
        sim_recover();
    }
}
END_TEST

START_TEST(a_master_that_was_declared_down_cannot_drop_its_slaves)
{
    sim_begin(1);
    sim.node_count = 5;
    form(POLICY_LISTED);
    struct sim_node *master = sim_master_of(QUEUE), *heir = master == second ? third : second;
    sim_partition(UINT64_C(1) << master->index, true, true);
    uint32_t serial = sim_client_publish(client(first));
    sim_run_for(1800 * MS);
    heir->machine.paused = true;
    sim_run_for(1300 * MS);
    ck_assert_uint_eq(cluster_member(first->cluster, master->id)->session, 0);
    sim_heal_network();
    sim_run_for(5 * SECOND);
    ck_assert_int_eq(oracle_outcome_of(serial), OUTCOME_ACCEPTED);
    sim_recover();
}
END_TEST

START_TEST(a_rejected_message_is_flagged_after_a_clean_stop)
{
    sim_begin(1);
    table_put_text(&sim.slots[QUEUE].arguments, SLICE("x-dead-letter-exchange"), SLICE("dead"));
    form(POLICY_NONE);
    fill(first, 1);
    sim_client_consume(client(first));
    sim_run_for(5 * MS);
    sim_partition(1, true, true);
    sim_client_settle_all(client(first), SETTLE_REJECT);
    sim_node_stop(first);
    sim_run_for(10 * SECOND);
    sim_node_start(first);
    sim_recover();
}
END_TEST

START_TEST(a_deletion_that_stopped_waiting_for_dead_letters_ignores_the_late_answer)
{
    sim_begin(1);
    table_put_text(&sim.slots[QUEUE].arguments, SLICE("x-dead-letter-exchange"), SLICE("dead"));
    table_put_integer(&sim.slots[DEAD_SLOT].arguments, SLICE("x-max-length"), 0);
    table_put_text(&sim.slots[DEAD_SLOT].arguments, SLICE("x-overflow"), SLICE("reject-publish"));
    form(POLICY_NONE);
    fill(first, 1);
    sim_client_consume(client(first));
    sim_run_for(5 * MS);
    sim_client_settle_all(client(first), SETTLE_REJECT);
    sim_run_for(100 * MS);
    oracle_delete(client(first));
    handle_delete(client(first)->handle, false, false, &client(first)->other);
    sim_run_for(4900 * MS);
    sim_partition(1, true, true);
    handle_on_session_lost(client(first)->handle);
    sim_run_for(SECOND);
    sim_heal_network();
    sim_run_for(5 * SECOND);
    ck_assert_ptr_null(sim_node_find(second, QUEUE));
    sim_recover();
}
END_TEST

START_TEST(a_purge_is_not_taken_for_a_repeat_when_a_dead_letter_overtakes_it)
{
    sim_begin(1);
    sim.letters_slot = QUEUE;
    table_put_text(&sim.slots[QUEUE].arguments, SLICE("x-dead-letter-exchange"), SLICE("dead"));
    form(POLICY_NONE);
    fill(first, 1);
    sim_client_consume(client(first));
    sim_run_for(5 * MS);
    consumer_pause(client(first)->consumer, client(first)->paused = true);
    fill(first, 3);
    sim_client_settle_all(client(first), SETTLE_REJECT);
    oracle_purge(client(first), true);
    handle_purge(client(first)->handle, &client(first)->purge);
    sim_run_for(SECOND);
    ck_assert_uint_eq(backlog_live(group_backlog(client(first)->handle->group))->count, 0);
    sim_recover();
}
END_TEST

START_TEST(nodes_that_stop_together_do_not_pass_a_queue_round_and_round)
{
    sim_begin(1);
    sim.node_count = 2;
    sim.latency_us = 20;
    sim.disk_us = 20;
    form(POLICY_ALL);
    fill(first, 1);
    each_node(node)
        sim_node_stop(node);
    sim_run_for(10 * SECOND);
    sim_settle();
    /* Once from each node, then a failover as each stops or starts. */
    ck_assert_uint_le(row_on(first).epoch, 1 + 2 + 2);
    sim_recover();
}
END_TEST

START_TEST(a_slave_that_is_promoted_while_it_fetches_queues_nothing_twice)
{
    for (uint64_t step = 1; step <= 40; step++) {
        sim_begin(step);
        sim.gentle = true;
        form(POLICY_ALL);
        struct sim_node *heir = oldest_slave();
        sim_set_cut(first, heir);
        for (int i = 0; i < 4; i++)
            ck_assert_int_eq(publish(heir == second ? third : second, MS), OUTCOME_PENDING);
        reset_links(first, heir);
        sim_heal_network();
        const struct group *group = sim_node_find(heir, QUEUE)->group;
        while (!group->intake || group->intake->current)
            sim_run_for(20);
        sim_run_for(step * 10);
        first->victim = true;
        sim_node_crash(first, false);
        sim_run_for(SECOND);
        sim_recover();
    }
}
END_TEST

START_TEST(a_publish_made_without_a_session_is_not_repeated_unflagged)
{
    for (uint64_t seed = 1; seed <= 60; seed++) {
        sim_begin(seed);
        sim.disk_us = 4 * MS;
        form(POLICY_ALL);
        sim_run_for(20 * MS);
        first->machine.paused = true;
        while (cluster_member(second->cluster, first->id)->session)
            sim_run_for(sim.now_us < 3 * SECOND ? 100 * MS : MS / 4);
        sim_heal_node(first);
        for (int i = 0; i < 30; i++)
            publish(first, MS / 2);
        sim_recover();
    }
}
END_TEST

START_TEST(deliveries_made_before_a_queue_had_slaves_stay_flagged)
{
    sim_begin(1);
    form(POLICY_NONE);
    fill(first, 8);
    sim_client_consume(client(first));
    sim_node_set_policy(first, QUEUE, POLICY_ALL);
    sim_run_for(SECOND);
    ck_assert_uint_eq(client(first)->holds.count, 8);
    consumer_pause(client(first)->consumer, client(first)->paused = true);
    sim_client_settle_one(client(first), SETTLE_REQUEUE);
    handle_get(client(first)->handle, false, &client(first)->get);
    sim_run_for(5 * MS);
    sim_node_crash(first, false);
    sim_recover();
}
END_TEST

START_TEST(a_slave_catches_up_on_messages_that_are_larger_than_the_cache)
{
    for (uint64_t seed = 1; seed <= 60; seed++) {
        sim_begin(seed);
        sim.cache_bytes = 16 << 10;
        sim.largest_bytes = 8000;
        table_put_integer(&sim.slots[QUEUE].arguments, SLICE("x-max-priority"), 2);
        form(POLICY_NONE);
        for (int starts = 0; starts < 3; starts++) { /* Each has its own block of ids, and so its own pages. */
            fill(first, 3);
            sim_node_crash(first, false);
            sim_settle();
            sim_run_for(50 * MS);
        }
        sim_node_set_policy(sim_as(first), QUEUE, POLICY_ALL);
        sim_run_for(SECOND / 2);
        EXPECT(synchronised_on(first) == 3, "the slaves have not caught up");
        sim_recover();
    }
}
END_TEST

static const struct group *stream_group(void)
{
    return queues_find(sim_stream_master()->queues, SLICE("/"), SLICE(SIM_STREAM))->group;
}

/* New messages must not reach the slave before those that were lost with its link, or it would store a hole. */
static void crash_while_a_streams_slave_catches_up(uint64_t seed)
{
    sim_begin(seed);
    sim_stream_begin();
    for (size_t slot = 0; slot < SIM_SLOTS; slot++)
        sim_choose_queue(slot);
    form(POLICY_ALL);
    sim.loaded = true;
    sim.latency_us = 3 * MS;
    sim_clients_hurry(10 * MS);
    sim_run_for(8 * MS);
    struct sim_node *master = sim_stream_master();
    each_node(node)
        if (node->id == stream_group()->feeds->items[0].copy.node)
            reset_links(master, node);
    sim.loaded = false;
    for (int waited = 0; waited < 1000 && stream_group()->feeds->items[0].state != FEED_COMPARING; waited++)
        sim_run_for(MS / 2);
    sim.loaded = true;
    sim_clients_hurry(10 * MS);
    sim_run_for(sim_below(10 * MS));
    each_node(node)
        sim_node_crash(node, false);
    each_node(node)
        if (node != master)
            sim_node_start(node);
    sim_run_for(5 * SECOND);
    sim_recover();
}

START_TEST(a_streams_offsets_stay_dense_if_a_slave_takes_over_while_catching_up)
{
    suite_run_seeds(30, crash_while_a_streams_slave_catches_up);
}
END_TEST

SUITE("cluster stories", a_consumed_message_needs_no_sync_unless_it_is_mirrored,
      a_node_that_restarts_alone_keeps_a_queue_that_its_tables_lack,
      a_master_that_has_forgotten_its_slaves_has_no_rival, a_link_that_flaps_costs_no_synchronised_copy,
      a_slave_that_waits_for_an_order_goes_on_when_the_policy_changes,
      a_move_repeats_nothing_to_a_consumer_that_does_not_acknowledge,
      a_move_loses_nothing_under_asynchronous_replication, a_master_that_finds_damage_gives_way_to_a_sound_copy,
      after_a_power_cut_the_nodes_may_return_in_any_order, a_master_that_was_declared_down_cannot_drop_its_slaves,
      a_deletion_that_stopped_waiting_for_dead_letters_ignores_the_late_answer,
      a_purge_is_not_taken_for_a_repeat_when_a_dead_letter_overtakes_it,
      a_rejected_message_is_flagged_after_a_clean_stop, nodes_that_stop_together_do_not_pass_a_queue_round_and_round,
      a_slave_that_is_promoted_while_it_fetches_queues_nothing_twice,
      a_publish_made_without_a_session_is_not_repeated_unflagged,
      deliveries_made_before_a_queue_had_slaves_stay_flagged,
      a_slave_catches_up_on_messages_that_are_larger_than_the_cache,
      a_streams_offsets_stay_dense_if_a_slave_takes_over_while_catching_up)

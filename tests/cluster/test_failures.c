#include "tests/support/cluster_fixture.h"
#include "tests/support/suite.h"

/* Writes "session" and "uptime", each under the parent of that name. */
static void put_transients(struct bed_node *node)
{
    ck_assert_int_eq(bed_commit(node, bed_record("session", cluster_session_ref(node->cluster))), MNESIA_OK);
    ck_assert_int_eq(bed_commit(node, bed_record("uptime", cluster_uptime_ref(node->cluster))), MNESIA_OK);
}

static struct bed_node *next_of(struct bed_node *node)
{
    struct bed *bed = node->bed;
    return &bed->nodes[(size_t)(node - bed->nodes + 1) % bed->count];
}

static unsigned sessions_lost(const struct bed *bed)
{
    unsigned lost = 0;
    for (size_t i = 0; i < bed->count; i++)
        lost += bed->nodes[i].sessions_lost;
    return lost;
}

static void expect_restart_of_all(struct bed_node *node)
{
    BED_UNTIL(node->bed, cluster_session(node->cluster) && cluster_ready(node->cluster));
    ck_assert(bed_has(node, "durable"));
    ck_assert(!bed_has(node, "session") && !bed_has(node, "uptime"));
}

START_TEST(a_lone_node_is_ready_only_once_its_transient_records_are_gone)
{
    struct bed *bed = bed_new();
    struct bed_node *node = bed_cluster(bed, "d");
    uint64_t id = cluster_self(node->cluster), session = cluster_session(node->cluster);
    bed_put(node, "durable");
    put_transients(node);
    bed_kill(node);
    bed_start(node);
    ck_assert(!cluster_ready(node->cluster));
    ck_assert_uint_eq(cluster_session(node->cluster), 0);
    BED_UNTIL(bed, cluster_ready(node->cluster));
    ck_assert_uint_gt(cluster_session(node->cluster), session);
    expect_restart_of_all(node);
    ck_assert_uint_eq(cluster_self(node->cluster), id);
    ck_assert_uint_eq(cluster_incarnation(node->cluster), 2);
    bed_free(bed);
}
END_TEST

START_TEST(a_killed_node_is_found_by_its_closed_links_without_waiting_for_silence)
{
    struct bed *bed = bed_new();
    for (size_t i = 0; i < 3; i++) {
        struct bed_node *node = bed_add(bed);
        node->config.silence_ms = 3600000;
        bed_start(node);
        if (i > 0)
            bed_join(node, bed->nodes, false);
        bed_settle(bed);
    }
    struct bed_node *victim = bed_leader(bed->nodes), *survivor = next_of(victim);
    ck_assert_uint_eq(bed_status(survivor).spare_failures, 1);
    put_transients(victim);
    bed_kill(victim);
    bed_settle(bed);
    ck_assert(!bed_has(survivor, "session") && bed_has(survivor, "uptime"));
    ck_assert_uint_eq(bed_status(survivor).spare_failures, 0);
    bed_start(victim);
    bed_settle(bed);
    ck_assert(bed_has(victim, "uptime"));
    ck_assert_uint_eq(sessions_lost(bed), 0);
    bed_free(bed);
}
END_TEST

START_TEST(an_isolated_leader_loses_its_session_and_gets_another)
{
    struct bed *bed = bed_new();
    struct bed_node *victim = bed_leader(bed_cluster(bed, "ddd")), *survivor = next_of(victim);
    uint64_t session = cluster_session(victim->cluster);
    put_transients(victim);
    bed_isolate(victim);
    BED_UNTIL(bed, !bed_has(survivor, "session") && !bed_status(victim).majority);
    ck_assert(cluster_ready(victim->cluster));
    ck_assert_ptr_null(cluster_link(survivor->cluster, cluster_self(victim->cluster)));
    bed_heal(bed);
    bed_settle(bed);
    ck_assert_uint_gt(cluster_session(victim->cluster), session);
    ck_assert_uint_eq(victim->sessions_lost, 1);
    ck_assert_uint_eq(sessions_lost(bed), 1);
    ck_assert(bed_has(victim, "uptime"));
    bed_free(bed);
}
END_TEST

START_TEST(one_cut_link_ends_no_session_and_moves_the_leader_to_the_third_node)
{
    struct bed *bed = bed_new();
    struct bed_node *one = bed_leader(bed_cluster(bed, "ddd")), *other = next_of(one), *third = next_of(other);
    bed_cut(one, other);
    BED_UNTIL(bed, cluster_leading(third->cluster));
    bed_put(one, "one");
    bed_put(other, "other");
    bed_run_for(bed, 3 * BED_SILENCE_MS);
    ck_assert(cluster_leading(third->cluster) && bed_has(one, "other") && bed_has(other, "one"));
    bed_heal(bed);
    bed_settle(bed);
    ck_assert_uint_eq(sessions_lost(bed), 0);
    bed_free(bed);
}
END_TEST

START_TEST(a_paused_node_is_declared_down_and_accuses_nobody)
{
    struct bed *bed = bed_new();
    struct bed_node *victim = bed_leader(bed_cluster(bed, "ddd"));
    put_transients(victim);
    victim->paused = true;
    BED_UNTIL(bed, !bed_has(next_of(victim), "session"));
    victim->paused = false;
    bed_settle(bed);
    ck_assert_uint_eq(victim->sessions_lost, 1);
    ck_assert_uint_eq(sessions_lost(bed), 1);
    bed_free(bed);
}
END_TEST

START_TEST(a_sole_voter_that_was_paused_does_not_declare_its_follower_down)
{
    struct bed *bed = bed_new();
    struct bed_node *voter = bed_cluster(bed, "dr");
    voter->paused = true;
    BED_UNTIL(bed, !bed_status(&voter[1]).nodes[0].linked);
    voter->paused = false;
    bed_settle(bed);
    bed_put(voter, "after");
    ck_assert_uint_eq(sessions_lost(bed), 0);
    bed_free(bed);
}
END_TEST

START_TEST(disk_and_ram_nodes_restart_in_any_order_after_all_were_killed)
{
    const char *mixes[] = {"ddd", "ddr", "drr"};
    for (size_t mix = 0; mix < COUNT_OF(mixes); mix++) {
        struct bed *bed = bed_new();
        struct bed_node *nodes = bed_cluster(bed, mixes[mix]);
        bed_put(nodes, "durable");
        for (size_t first = 0; first < 3; first++) {
            put_transients(&nodes[first]);
            for (size_t i = 0; i < 3; i++)
                bed_kill(&nodes[i]);
            for (size_t i = 0; i < 3; i++) {
                bed_start(&nodes[(first + i) % 3]);
                bed_run_for(bed, 20);
            }
            for (size_t i = 0; i < 3; i++)
                expect_restart_of_all(&nodes[i]);
            bed_settle(bed);
        }
        ck_assert_uint_eq(sessions_lost(bed), 0);
        bed_free(bed);
    }
}
END_TEST

START_TEST(one_surviving_process_keeps_the_uptime)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "ddd");
    put_transients(&nodes[2]);
    bed_kill(&nodes[0]);
    bed_kill(&nodes[1]);
    bed_start(&nodes[0]);
    bed_start(&nodes[1]);
    bed_settle(bed);
    ck_assert(bed_has(nodes, "session") && bed_has(nodes, "uptime"));
    bed_free(bed);
}
END_TEST

START_TEST(without_a_majority_a_disk_node_serves_what_it_knew_and_a_ram_node_waits)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "ddr");
    bed_put(nodes, "durable");
    for (size_t i = 0; i < 3; i++)
        bed_kill(&nodes[i]);
    bed_start(&nodes[2]);
    bed_start(&nodes[0]);
    BED_UNTIL(bed, cluster_ready(nodes[0].cluster) && bed_complains(&nodes[2], "waiting for a majority"));
    ck_assert(!cluster_ready(nodes[2].cluster) && !cluster_session(nodes[0].cluster));
    ck_assert(!bed_status(nodes).majority);
    bed_start(&nodes[1]);
    bed_settle(bed);
    ck_assert_ptr_null(bed_status(nodes).problem);
    ck_assert(bed_has(&nodes[2], "durable"));
    bed_free(bed);
}
END_TEST

START_TEST(two_nodes_take_turns_at_maintenance)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "dd");
    put_transients(nodes);
    for (size_t turn = 0; turn < 4; turn++) {
        struct bed_node *resting = &nodes[turn % 2];
        const char key[] = {(char)('a' + turn), '\0'};
        bed_stop(resting);
        bed_put(next_of(resting), key);
        bed_start(resting);
        BED_UNTIL(bed, cluster_session(resting->cluster));
        ck_assert(bed_has(resting, key) && bed_has(resting, "uptime"));
    }
    ck_assert_uint_eq(sessions_lost(bed), 0);
    bed_free(bed);
}
END_TEST

START_TEST(nodes_stop_one_by_one_while_the_rest_go_on)
{
    const char *mixes[] = {"ddd", "ddr", "dddrr"};
    for (size_t mix = 0; mix < COUNT_OF(mixes); mix++) {
        struct bed *bed = bed_new();
        struct bed_node *nodes = bed_cluster(bed, mixes[mix]);
        put_transients(nodes);
        for (size_t i = 1; i < bed->count; i++) {
            bed_stop(&nodes[i]);
            bed_put(nodes, "durable");
        }
        bed_stop(nodes);
        for (size_t i = bed->count; i-- > 0;)
            bed_start(&nodes[i]);
        bed_settle(bed);
        expect_restart_of_all(&nodes[1]);
        bed_free(bed);
    }
}
END_TEST

SUITE("failures", a_lone_node_is_ready_only_once_its_transient_records_are_gone,
      a_killed_node_is_found_by_its_closed_links_without_waiting_for_silence,
      an_isolated_leader_loses_its_session_and_gets_another,
      one_cut_link_ends_no_session_and_moves_the_leader_to_the_third_node,
      a_paused_node_is_declared_down_and_accuses_nobody,
      a_sole_voter_that_was_paused_does_not_declare_its_follower_down,
      disk_and_ram_nodes_restart_in_any_order_after_all_were_killed, one_surviving_process_keeps_the_uptime,
      without_a_majority_a_disk_node_serves_what_it_knew_and_a_ram_node_waits, two_nodes_take_turns_at_maintenance,
      nodes_stop_one_by_one_while_the_rest_go_on)

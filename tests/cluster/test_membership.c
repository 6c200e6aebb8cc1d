#include "cluster/state.h"
#include "tests/support/cluster_fixture.h"
#include "tests/support/suite.h"

#include <unistd.h>

/* Runs an operation whose last argument is its op, and yields its error's text. */
#define RUN(node, operation, ...) \
    (operation((node)->cluster, __VA_ARGS__ bed_expect(&outcome)), bed_await((node)->bed, &outcome))

static size_t voters(const struct bed_node *node)
{
    struct cluster_status status = bed_status(node);
    size_t count = 0;
    for (size_t i = 0; i < status.count; i++)
        count += status.nodes[i].voter;
    return count;
}

static bool stores_tables(const struct bed_node *node)
{
    char path[sizeof node->dir + sizeof "/tables.db"];
    (void)snprintf(path, sizeof path, "%s/tables.db", node->dir);
    return access(path, F_OK) == 0;
}

/* Notes what it is told: Ready, not ready, a record Created or Deleted, and Blank. */
struct diary {
    struct cluster_watcher watcher;
    struct mnesia_subscriber subscriber;
    struct buf events;
};

static void note_ready(struct cluster_watcher *watcher, bool ready)
{
    buf_printf(&CONTAINER_OF(watcher, struct diary, watcher)->events, ready ? "R" : "r");
}

static void note_blank(struct cluster_watcher *watcher)
{
    buf_printf(&CONTAINER_OF(watcher, struct diary, watcher)->events, "B");
}

static void note_record(struct mnesia_subscriber *subscriber, UNUSED const struct mnesia_record *before,
                        const struct mnesia_record *after)
{
    buf_printf(&CONTAINER_OF(subscriber, struct diary, subscriber)->events, after ? "C" : "D");
}

START_TEST(a_joining_node_drops_its_own_records_before_it_takes_the_clusters)
{
    struct bed *bed = bed_new();
    struct bed_node *seed = bed_cluster(bed, "d"), *node = bed_cluster(bed, "d");
    bed_put(seed, "theirs");
    bed_put(node, "ours");
    uint64_t old_id = cluster_self(node->cluster);
    struct diary diary = {.watcher = {.on_ready = note_ready, .on_blank = note_blank},
                          .subscriber.on_change = note_record};
    cluster_watch(node->cluster, &diary.watcher);
    mnesia_subscribe(cluster_db(node->cluster), BED_TABLE, &diary.subscriber);

    bed_join(node, seed, false);
    ck_assert_str_eq((char *)diary.events.data, "CrDBCR");
    ck_assert(bed_has(node, "theirs") && !bed_has(node, "ours") && !bed_has(seed, "ours"));
    ck_assert_uint_ne(cluster_self(node->cluster), old_id);
    ck_assert_uint_eq(cluster_id(node->cluster), cluster_id(seed->cluster));
    ck_assert_uint_eq(voters(node), 2);
    ck_assert_ptr_eq(cluster_find(node->cluster, seed->name), cluster_member_at(node->cluster, 0));

    bed_join(node, seed, false);
    ck_assert_uint_eq(node->blanks, 1);
    mnesia_unsubscribe(&diary.subscriber);
    buf_deinit(&diary.events);
    bed_free(bed);
}
END_TEST

START_TEST(a_join_that_is_refused_touches_nothing)
{
    struct bed *bed = bed_new();
    struct bed_outcome outcome;
    struct bed_node *pair = bed_cluster(bed, "dd"), *node = bed_cluster(bed, "d");
    struct bed_node *absent = bed_add(bed), *foreign = bed_add(bed), *namesake = bed_add(bed);
    foreign->config.key.bytes[0]++;
    namesake->config.name = pair->name;
    bed_start(foreign);
    bed_start(namesake);
    bed_settle(bed);
    bed_put(node, "ours");
    BED_ASSERT_CONTAINS(RUN(node, cluster_join, &absent->address, false, ), "cannot reach");
    BED_ASSERT_CONTAINS(RUN(node, cluster_join, &foreign->address, false, ), "wrong cookie");
    BED_ASSERT_CONTAINS(RUN(node, cluster_join, &node->address, false, ), "own address");
    BED_ASSERT_CONTAINS(RUN(namesake, cluster_join, &pair->address, false, ), "already named");
    BED_ASSERT_CONTAINS(RUN(pair, cluster_join, &node->address, false, ), "leave_cluster");
    bed_kill(&pair[1]);
    BED_UNTIL(bed, !bed_status(pair).majority);
    BED_ASSERT_CONTAINS(RUN(node, cluster_join, &pair->address, false, ), "majority");
    ck_assert(bed_has(node, "ours") && cluster_ready(node->cluster));
    ck_assert_uint_eq(cluster_size(pair->cluster), 2);
    ck_assert_uint_eq(node->blanks + namesake->blanks + pair->blanks, 0);
    bed_free(bed);
}
END_TEST

START_TEST(a_join_survives_a_crash_at_any_step)
{
    struct bed *bed = bed_new();
    struct bed_outcome outcome;
    struct bed_node *seed = bed_cluster(bed, "d"), *node = bed_cluster(bed, "d");
    bed_put(seed, "theirs");
    for (unsigned steps = 0; steps < 24; steps += 2) {
        bed_put(node, "ours");
        node->blanks = 0;
        cluster_join(node->cluster, &seed->address, false, bed_expect(&outcome));
        for (unsigned i = 0; i < steps; i++)
            bed_step(bed);
        bed_kill(node);
        bed_start(node);
        BED_UNTIL(bed, cluster_session(node->cluster));
        ck_assert(bed_has(node, "ours") != bed_has(node, "theirs"));
        ck_assert(bed_has(node, "ours") == (node->blanks == 0));
        bed_join(node, seed, false);
        ck_assert_uint_eq(cluster_size(node->cluster), 2);
        ck_assert_str_eq(RUN(node, cluster_leave, ), "");
    }
    bed_free(bed);
}
END_TEST

START_TEST(blank_nodes_with_one_list_form_one_cluster_once_the_first_has_started)
{
    struct bed *bed = bed_new();
    struct cluster_address seeds[5];
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        struct bed_node *node = bed_add(bed);
        seeds[i] = node->address;
        node->config.seeds = seeds;
        node->config.seed_count = COUNT_OF(seeds);
        node->config.ram = i == 4;
    }
    for (size_t i = 1; i < COUNT_OF(seeds); i++)
        bed_start(&bed->nodes[i]);
    for (size_t i = 1; i < COUNT_OF(seeds); i++) {
        BED_UNTIL(bed, bed_complains(&bed->nodes[i], "cannot reach"));
        ck_assert(!cluster_ready(bed->nodes[i].cluster));
    }
    bed_start(bed->nodes);
    bed_settle(bed);
    ck_assert_uint_eq(cluster_size(bed->nodes[0].cluster), COUNT_OF(seeds));
    ck_assert(stores_tables(&bed->nodes[3]) && !stores_tables(&bed->nodes[4]));

    bed_kill(bed->nodes);
    bed_wipe(bed->nodes);
    BED_UNTIL(bed, !cluster_find(bed->nodes[1].cluster, bed->nodes[0].name)->session);
    bed_start(bed->nodes);
    BED_UNTIL(bed, bed_complains(bed->nodes, "forget_cluster_node"));
    ck_assert_uint_eq(cluster_id(bed->nodes[0].cluster), 0);
    struct bed_outcome outcome;
    uint64_t old_self = cluster_find(bed->nodes[1].cluster, bed->nodes[0].name)->id;
    ck_assert_str_eq(RUN(&bed->nodes[1], cluster_forget, old_self, false, ), "");
    bed_settle(bed);
    ck_assert_uint_eq(cluster_size(bed->nodes[0].cluster), COUNT_OF(seeds));
    bed_free(bed);
}
END_TEST

START_TEST(nodes_leave_down_to_one_leaders_first)
{
    struct bed *bed = bed_new();
    struct bed_outcome outcome;
    struct bed_node *nodes = bed_cluster(bed, "ddd"), *stayer = nodes;
    bed_put(nodes, "shared");
    for (size_t size = 2; size > 0; size--) {
        struct bed_node *leaver = bed_leader(stayer);
        ck_assert_str_eq(RUN(leaver, cluster_leave, ), "");
        ck_assert(cluster_ready(leaver->cluster) && !bed_has(leaver, "shared"));
        ck_assert_uint_eq(cluster_size(leaver->cluster), 1);
        for (stayer = nodes; !bed_has(stayer, "shared");)
            stayer++;
        bed_put(stayer, "more");
        ck_assert_uint_eq(cluster_size(stayer->cluster), size);
        ck_assert_uint_eq(voters(stayer), size);
    }
    bed_free(bed);
}
END_TEST

START_TEST(a_node_changes_type_but_the_last_disk_node_stays)
{
    struct bed *bed = bed_new();
    struct bed_outcome outcome;
    struct bed_node *nodes = bed_cluster(bed, "dr");
    bed_put(nodes, "durable");
    ck_assert(!stores_tables(&nodes[1]));
    ck_assert_uint_eq(voters(nodes), 1);
    BED_ASSERT_CONTAINS(RUN(nodes, cluster_change_type, true, ), "last disk node");
    BED_ASSERT_CONTAINS(RUN(nodes, cluster_leave, ), "last disk node");
    ck_assert_str_eq(RUN(&nodes[1], cluster_change_type, false, ), "");
    ck_assert_uint_eq(voters(&nodes[1]), 2);
    ck_assert_str_eq(RUN(nodes, cluster_change_type, true, ), "");
    ck_assert(!stores_tables(nodes) && stores_tables(&nodes[1]));

    bed_kill(nodes);
    bed_kill(&nodes[1]);
    bed_start(nodes);
    bed_start(&nodes[1]);
    bed_settle(bed);
    ck_assert(bed_has(nodes, "durable") && cluster_member_at(nodes->cluster, 0)->ram);
    bed_free(bed);
}
END_TEST

START_TEST(a_node_that_is_asking_for_its_vote_back_does_not_change_type_yet)
{
    struct bed *bed = bed_new();
    struct bed_outcome outcome;
    struct bed_node *nodes = bed_cluster(bed, "dd");
    bed_stop(&nodes[1]);
    bed_start(&nodes[1]);
    BED_UNTIL(bed, nodes[1].cluster->own_change.pending);
    nodes[0].paused = true;
    cluster_change_type(nodes[1].cluster, true, bed_expect(&outcome));
    bed_step(bed);
    ck_assert(stores_tables(&nodes[1]));
    nodes[0].paused = false;
    ck_assert_str_eq(bed_await(bed, &outcome), "");
    ck_assert(!stores_tables(&nodes[1]));
    bed_put(nodes, "still working");
    bed_free(bed);
}
END_TEST

START_TEST(two_disk_nodes_cannot_both_become_ram_nodes_at_once)
{
    struct bed *bed = bed_new();
    struct bed_outcome outcomes[2];
    struct bed_node *nodes = bed_cluster(bed, "dd");
    for (size_t i = 0; i < 2; i++)
        cluster_change_type(nodes[i].cluster, true, bed_expect(&outcomes[i]));
    BED_UNTIL(bed, outcomes[0].done && outcomes[1].done);
    ck_assert(outcomes[0].error.text[0] || outcomes[1].error.text[0]);
    ck_assert(stores_tables(&nodes[0]) || stores_tables(&nodes[1]));
    bed_put(nodes, "after");
    bed_free(bed);
}
END_TEST

START_TEST(a_forgotten_node_keeps_its_data_and_takes_no_clients_until_it_is_reset)
{
    struct bed *bed = bed_new();
    struct bed_outcome outcome;
    struct bed_node *nodes = bed_cluster(bed, "ddd"), *lost = &nodes[2];
    uint64_t id = cluster_self(lost->cluster);
    bed_put(lost, "shared");
    BED_ASSERT_CONTAINS(RUN(nodes, cluster_forget, id, false, ), "is running");
    bed_isolate(lost);
    BED_UNTIL(bed, !cluster_member(nodes->cluster, id)->session);
    ck_assert_str_eq(RUN(nodes, cluster_forget, id, false, ), "");
    ck_assert_uint_eq(voters(nodes), 2);
    bed_heal(bed);
    BED_UNTIL(bed, !cluster_ready(lost->cluster));
    bed_kill(lost);
    bed_start(lost);
    ck_assert(bed_complains(lost, "was removed") && bed_has(lost, "shared"));
    BED_ASSERT_CONTAINS(RUN(lost, cluster_join, &nodes->address, false, ), "reset");
    ck_assert_str_eq(RUN(lost, cluster_leave, ), "");
    bed_join(lost, nodes, false);
    ck_assert_uint_eq(voters(lost), 3);
    bed_free(bed);
}
END_TEST

START_TEST(the_last_survivor_forgets_the_others_only_when_told_to_do_it_offline)
{
    struct bed *bed = bed_new();
    struct bed_outcome outcome;
    struct bed_node *nodes = bed_cluster(bed, "ddd");
    uint64_t ids[] = {cluster_self(nodes[1].cluster), cluster_self(nodes[2].cluster)};
    bed_kill(&nodes[1]);
    bed_kill(&nodes[2]);
    BED_UNTIL(bed, !bed_status(nodes).nodes[1].linked && !bed_status(nodes).nodes[2].linked);
    BED_ASSERT_CONTAINS(RUN(nodes, cluster_forget, ids[0], false, ), "--offline");
    BED_ASSERT_CONTAINS(RUN(nodes, cluster_leave, ), "force_reset");
    ck_assert_str_eq(RUN(nodes, cluster_forget, ids[0], true, ), "");
    ck_assert_str_eq(RUN(nodes, cluster_forget, ids[1], false, ), "");
    bed_put(nodes, "alone");
    ck_assert_uint_eq(cluster_size(nodes->cluster), 1);

    bed_start(&nodes[1]);
    bed_start(&nodes[2]);
    BED_UNTIL(bed, bed_complains(&nodes[1], "was removed") && bed_complains(&nodes[2], "was removed"));
    ck_assert(bed_has(nodes, "alone"));
    bed_free(bed);
}
END_TEST

START_TEST(after_force_boot_the_others_take_the_forced_nodes_tables)
{
    struct bed *bed = bed_new();
    struct bed_outcome outcome;
    struct bed_node *nodes = bed_cluster(bed, "ddd");
    bed_put(nodes, "before");
    bed_kill(nodes);
    for (size_t i = 0; i < 20; i++)
        bed_put(&nodes[1], "missed");
    uint64_t lost_stamp = mnesia_get(cluster_db(nodes[1].cluster), BED_TABLE, SLICE("missed"))->version;
    bed_kill(&nodes[1]);
    bed_kill(&nodes[2]);
    bed_start(nodes);
    ck_assert_str_eq(RUN(nodes, cluster_force_boot, ), "");
    bed_put(nodes, "after");
    ck_assert_uint_gt(mnesia_get(cluster_db(nodes->cluster), BED_TABLE, SLICE("after"))->created, lost_stamp);
    bed_start(&nodes[1]);
    bed_start(&nodes[2]);
    bed_settle(bed);
    for (size_t i = 0; i < 3; i++)
        ck_assert(bed_has(&nodes[i], "before") && bed_has(&nodes[i], "after") && !bed_has(&nodes[i], "missed"));
    bed_free(bed);
}
END_TEST

START_TEST(operations_run_one_at_a_time_and_a_stop_interrupts_them)
{
    struct bed *bed = bed_new();
    struct bed_outcome outcome, join;
    struct bed_node *seed = bed_cluster(bed, "d"), *node = bed_cluster(bed, "d");
    seed->paused = true;
    cluster_join(node->cluster, &seed->address, false, bed_expect(&join));
    BED_ASSERT_CONTAINS(RUN(node, cluster_leave, ), "under way");
    bed_stop(node);
    BED_ASSERT_CONTAINS(join.error.text, "stopped");
    bed_free(bed);
}
END_TEST

SUITE("membership", a_joining_node_drops_its_own_records_before_it_takes_the_clusters,
      a_join_that_is_refused_touches_nothing, a_join_survives_a_crash_at_any_step,
      blank_nodes_with_one_list_form_one_cluster_once_the_first_has_started, nodes_leave_down_to_one_leaders_first,
      a_node_changes_type_but_the_last_disk_node_stays,
      a_node_that_is_asking_for_its_vote_back_does_not_change_type_yet,
      two_disk_nodes_cannot_both_become_ram_nodes_at_once,
      a_forgotten_node_keeps_its_data_and_takes_no_clients_until_it_is_reset,
      the_last_survivor_forgets_the_others_only_when_told_to_do_it_offline,
      after_force_boot_the_others_take_the_forced_nodes_tables, operations_run_one_at_a_time_and_a_stop_interrupts_them)

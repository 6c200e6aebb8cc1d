#include "cluster/identity.h"
#include "tests/support/cluster_fixture.h"
#include "tests/support/suite.h"

#include <fcntl.h>
#include <unistd.h>

struct path {
    char text[256];
};

static struct path path_in(const struct bed_node *node, const char *name)
{
    struct path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s", node->dir, name);
    return path;
}

static struct identity identity_of(const struct bed_node *node)
{
    struct identity identity;
    struct error error;
    ck_assert_msg(identity_load(node->dir, &identity, &error), "%s", error.text);
    return identity;
}

static void give_identity(const struct bed_node *node, const struct identity *identity)
{
    struct error error;
    ck_assert_msg(identity_save(node->dir, identity, &error), "%s", error.text);
}

static void expect_no_start(struct bed_node *node, const char *cause)
{
    struct error error;
    ck_assert(!bed_try_start(node, &error));
    BED_ASSERT_CONTAINS(error.text, cause);
}

START_TEST(a_node_returns_at_a_new_address)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "ddr");
    for (size_t i = 0; i < 3; i++) {
        uint64_t id = cluster_self(nodes[i].cluster);
        bed_kill(&nodes[i]);
        bed_move(&nodes[i]);
        bed_start(&nodes[i]);
        bed_settle(bed);
        const struct member *member = cluster_member(nodes[(i + 1) % 3].cluster, id);
        ck_assert_str_eq(member->name, nodes[i].name);
        ck_assert_str_eq(member->host, nodes[i].address.host);
        ck_assert_uint_eq(member->port, nodes[i].address.port);
        BED_UNTIL(bed, bed_status(nodes).spare_failures == 1);
    }
    for (size_t i = 0; i < 3; i++)
        bed_kill(&nodes[i]);
    for (size_t i = 0; i < 3; i++)
        bed_start(&nodes[i]);
    bed_settle(bed);
    bed_free(bed);
}
END_TEST

START_TEST(a_node_that_returns_under_anothers_name_gets_no_session)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "ddd");
    bed_kill(&nodes[2]);
    nodes[2].config.name = nodes[0].name;
    bed_start(&nodes[2]);
    BED_UNTIL(bed, bed_complains(&nodes[2], "another member is named"));
    ck_assert_uint_eq(cluster_session(nodes[2].cluster), 0);
    bed_free(bed);
}
END_TEST

START_TEST(a_wiped_node_is_another_cluster_until_its_old_self_is_forgotten)
{
    struct bed *bed = bed_new();
    struct bed_outcome outcome;
    struct bed_node *nodes = bed_cluster(bed, "ddd"), *wiped = &nodes[2];
    uint64_t id = cluster_self(wiped->cluster);
    bed_put(nodes, "good");
    bed_kill(wiped);
    bed_wipe(wiped);
    bed_start(wiped);
    bed_settle(bed);
    bed_put(wiped, "stray");
    bed_run_for(bed, BED_SILENCE_MS);
    ck_assert(!bed_has(wiped, "good") && !bed_has(nodes, "stray") && bed_has(nodes, "good"));

    cluster_join(wiped->cluster, &nodes->address, false, bed_expect(&outcome));
    BED_ASSERT_CONTAINS(bed_await(bed, &outcome), "forget_cluster_node");
    cluster_forget(nodes->cluster, id, false, bed_expect(&outcome));
    ck_assert_str_eq(bed_await(bed, &outcome), "");
    bed_join(wiped, nodes, false);
    ck_assert(bed_has(wiped, "good"));
    bed_free(bed);
}
END_TEST

START_TEST(a_restored_directory_is_turned_away)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "ddd"), *node = &nodes[2];
    struct identity backup = identity_of(node);
    for (size_t i = 0; i < 2; i++) {
        bed_kill(node);
        bed_start(node);
        bed_settle(bed);
    }
    bed_kill(node);
    give_identity(node, &backup);
    for (size_t i = 0; i < 3; i++) {
        bed_start(node);
        BED_UNTIL(bed, bed_complains(node, "older than"));
        ck_assert(!cluster_ready(node->cluster));
        bed_kill(node);
    }
    bed_free(bed);
}
END_TEST

START_TEST(a_copied_identity_does_not_displace_the_running_node)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "ddr"), *twin = bed_add(bed);
    struct identity copy = identity_of(&nodes[2]);
    uint64_t session = cluster_session(nodes[2].cluster);
    give_identity(twin, &copy);
    bed_start(twin);
    BED_UNTIL(bed, bed_complains(twin, "must not be copied"));
    bed_run_for(bed, BED_SILENCE_MS);
    ck_assert(!cluster_ready(twin->cluster));
    ck_assert_uint_eq(cluster_member(nodes->cluster, copy.node)->session, session);
    bed_free(bed);
}
END_TEST

START_TEST(half_a_data_directory_is_refused)
{
    struct bed *bed = bed_new();
    struct bed_node *node = bed_cluster(bed, "d");
    bed_put(node, "good");
    bed_stop(node);
    const char *halves[][2] = {{"identity", "no identity"}, {"tables.db", "no tables"}};
    for (size_t i = 0; i < COUNT_OF(halves); i++) {
        struct path half = path_in(node, halves[i][0]), aside = path_in(node, "aside");
        ck_assert_int_eq(rename(half.text, aside.text), 0);
        expect_no_start(node, halves[i][1]);
        ck_assert_int_eq(rename(aside.text, half.text), 0);
    }
    bed_start(node);
    bed_settle(bed);
    ck_assert(bed_has(node, "good"));
    bed_free(bed);
}
END_TEST

START_TEST(a_damaged_or_newer_identity_is_refused_untouched)
{
    enum { FORMAT_AT = 8, FORMAT_END = 10 };
    struct bed *bed = bed_new();
    struct bed_node *node = bed_cluster(bed, "d");
    bed_stop(node);
    struct path path = path_in(node, "identity");
    int fd = open(path.text, O_RDWR);
    uint8_t good;
    for (off_t at = 0; pread(fd, &good, 1, at) == 1; at++) {
        uint8_t bad = good ^ 2;
        ck_assert_int_eq(pwrite(fd, &bad, 1, at), 1);
        expect_no_start(node, at >= FORMAT_AT && at < FORMAT_END ? "run a newer one" : "is damaged");
        ck_assert_int_eq(pwrite(fd, &good, 1, at), 1);
    }
    close(fd);
    bed_start(node);
    ck_assert_uint_eq(cluster_incarnation(node->cluster), 2);
    bed_free(bed);
}
END_TEST

SUITE("returns", a_node_returns_at_a_new_address, a_node_that_returns_under_anothers_name_gets_no_session,
      a_wiped_node_is_another_cluster_until_its_old_self_is_forgotten, a_restored_directory_is_turned_away,
      a_copied_identity_does_not_displace_the_running_node, half_a_data_directory_is_refused,
      a_damaged_or_newer_identity_is_refused_untouched)

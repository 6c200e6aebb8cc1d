#include "broker/auth/document.h"
#include "broker/auth/login.h"
#include "broker/auth/users.h"
#include "broker/store/tables.h"
#include "tests/support/cluster_fixture.h"
#include "tests/support/suite.h"

struct world {
    struct bed *bed;
    struct bed_node *node;
    struct access *access;
    struct logins *logins;
};

static void put_user(struct world *world, const char *name, const char *password)
{
    json_t *user = user_new(name);
    struct password_hash hash = password_hash_new(PASSWORD_SHA256, slice_from(password));
    struct mnesia_txn *txn = mnesia_txn_new();
    struct error error;
    user_set_password(user, &hash);
    ck_assert(user_put(txn, user, &error));
    ck_assert_int_eq(bed_commit(world->node, txn), MNESIA_OK);
    json_decref(user);
}

static void delete_user(struct world *world, const char *name)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    mnesia_delete(txn, TABLE_USERS, slice_from(name));
    ck_assert_int_eq(bed_commit(world->node, txn), MNESIA_OK);
}

/* With an exchange it is a topic permission. */
static void permit(struct world *world, const char *user, const char *exchange, const char *write)
{
    json_t *document = json_pack("{ss ss ss* ss ss ss}", "user", user, "vhost", "v", "exchange", exchange, "configure",
                                 "", "write", write, "read", ".*");
    struct mnesia_txn *txn = mnesia_txn_new();
    struct error error;
    ck_assert(permission_put(txn, exchange ? TABLE_TOPIC_PERMISSIONS : TABLE_PERMISSIONS, document, &error));
    ck_assert_int_eq(bed_commit(world->node, txn), MNESIA_OK);
    json_decref(document);
}

static struct world open_world(void)
{
    static const char *const loopback_users[] = {"local", NULL};
    struct world world = {.bed = bed_new()};
    world.node = bed_cluster(world.bed, "d");
    world.access = access_new(cluster_db(world.node->cluster));
    world.logins = logins_new(world.node->config.loop, cluster_db(world.node->cluster), loopback_users);
    struct mnesia_txn *txn = mnesia_txn_new();
    mnesia_put(txn, TABLE_VHOSTS, SLICE("v"), SLICE(""), NULL);
    ck_assert_int_eq(bed_commit(world.node, txn), MNESIA_OK);
    put_user(&world, "ann", "right");
    return world;
}

static void close_world(struct world *world)
{
    logins_free(world->logins);
    access_free(world->access);
    bed_free(world->bed);
}

static bool may(struct world *world, enum permission permission, const char *exchange)
{
    struct error error;
    return access_check(world->access, (struct principal){SLICE("ann"), SLICE("v")}, permission, RESOURCE_EXCHANGE,
                        slice_from(exchange), &error);
}

START_TEST(permissions_follow_the_tables)
{
    struct world world = open_world();
    ck_assert(!may(&world, PERMISSION_READ, "x"));
    permit(&world, "ann", NULL, "^(x|amq\\.default)$");
    ck_assert(may(&world, PERMISSION_WRITE, "x") && may(&world, PERMISSION_WRITE, ""));
    ck_assert(!may(&world, PERMISSION_WRITE, "y") && !may(&world, PERMISSION_CONFIGURE, "x"));

    uint64_t generation = access_generation(world.access);
    permit(&world, "ann", NULL, "y");
    ck_assert_uint_ne(access_generation(world.access), generation);
    ck_assert(!may(&world, PERMISSION_WRITE, "x") && may(&world, PERMISSION_WRITE, "any"));

    delete_user(&world, "ann");
    put_user(&world, "ann", "right");
    ck_assert(!may(&world, PERMISSION_READ, "x"));
    close_world(&world);
}

START_TEST(a_name_in_a_topic_pattern_stays_text)
{
    struct world world = open_world();
    struct principal who = {SLICE(".*"), SLICE("v")};
    struct error error;
    put_user(&world, ".*", "right");
    ck_assert(!access_limits_topics(world.access, who, SLICE("t")));
    permit(&world, ".*", "t", "^{vhost}-{username}$");
    ck_assert(access_limits_topics(world.access, who, SLICE("t")));
    ck_assert(access_check_topic(world.access, who, SLICE(""), PERMISSION_WRITE, SLICE("t"), SLICE("v-.*"), &error));
    ck_assert(!access_check_topic(world.access, who, SLICE(""), PERMISSION_WRITE, SLICE("t"), SLICE("v-ann"), &error));
    ck_assert(
        access_check_topic(world.access, who, SLICE(""), PERMISSION_WRITE, SLICE("other"), SLICE("v-ann"), &error));
    close_world(&world);
}

START_TEST(a_record_from_a_newer_release_allows_nothing)
{
    struct world world = open_world();
    permit(&world, "ann", NULL, ".*");
    struct mnesia_txn *txn = mnesia_txn_new();
    struct scoped_key room;
    mnesia_put(txn, TABLE_PERMISSIONS, scoped_key(&room, SLICE("v"), SLICE("ann")), SLICE("\2{\"write\":\".*\"}"),
               NULL);
    ck_assert_int_eq(bed_commit(world.node, txn), MNESIA_OK);
    ck_assert(!may(&world, PERMISSION_WRITE, "x"));
    close_world(&world);
}

struct attempt {
    struct login login;
    bool admitted;
};

static void on_login(struct login *login, const struct error *refusal)
{
    CONTAINER_OF(login, struct attempt, login)->admitted = !refusal;
}

static void start(struct world *world, struct attempt *attempt, struct credentials credentials)
{
    *attempt = (struct attempt){.login.done = on_login};
    login_start(world->logins, &credentials, &attempt->login);
}

static bool admits(struct world *world, struct credentials credentials)
{
    struct attempt attempt;
    start(world, &attempt, credentials);
    BED_UNTIL(world->bed, !attempt.login.pending);
    return attempt.admitted;
}

static struct credentials as(const char *user, const char *password)
{
    return (struct credentials){.user = slice_from(user), .password = slice_from(password)};
}

START_TEST(a_remembered_password_dies_with_its_record)
{
    struct world world = open_world();
    ck_assert(admits(&world, as("ann", "right")));
    ck_assert(!admits(&world, as("ann", "wrong")));
    put_user(&world, "ann", "new");
    ck_assert(!admits(&world, as("ann", "right")));
    ck_assert(admits(&world, as("ann", "new")));
    delete_user(&world, "ann");
    ck_assert(!admits(&world, as("ann", "new")));
    close_world(&world);
}

START_TEST(a_remembered_password_does_not_queue_behind_slow_checks)
{
    struct world world = open_world();
    ck_assert(admits(&world, as("ann", "right")));
    struct attempt stranger, regular;
    start(&world, &stranger, as("nobody", "x"));
    start(&world, &regular, as("ann", "right"));
    loop_pass(world.node->config.loop, 0);
    ck_assert(regular.admitted && stranger.login.pending);
    login_abandon(&stranger.login);
    close_world(&world);
}

START_TEST(attempts_that_wait_together_each_get_their_own_answer)
{
    struct world world = open_world();
    struct attempt attempts[30];
    for (size_t i = 0; i < COUNT_OF(attempts); i++)
        start(&world, &attempts[i], as("ann", i % 3 ? "right" : "wrong"));
    loop_pass(world.node->config.loop, 0);
    login_abandon(&attempts[0].login);
    for (size_t i = 1; i < COUNT_OF(attempts); i++) {
        BED_UNTIL(world.bed, !attempts[i].login.pending);
        ck_assert_int_eq(attempts[i].admitted, i % 3 != 0);
    }
    close_world(&world);
}

START_TEST(loopback_and_external_rules_hold)
{
    struct world world = open_world();
    put_user(&world, "local", "right");
    ck_assert(!admits(&world, as("local", "right")));
    ck_assert(admits(&world, (struct credentials){SLICE("local"), SLICE("right"), .loopback = true}));
    ck_assert(!admits(&world, (struct credentials){SLICE("local"), .external = true}));
    ck_assert(admits(&world, (struct credentials){SLICE("ann"), .external = true}));
    ck_assert(!admits(&world, (struct credentials){SLICE("nobody"), .external = true}));
    close_world(&world);
}

SUITE("access", permissions_follow_the_tables, a_name_in_a_topic_pattern_stays_text,
      a_record_from_a_newer_release_allows_nothing, a_remembered_password_dies_with_its_record,
      a_remembered_password_does_not_queue_behind_slow_checks, attempts_that_wait_together_each_get_their_own_answer,
      loopback_and_external_rules_hold)

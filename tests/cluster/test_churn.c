/* Random faults and operations, overlapping. SEED and SEEDS choose the runs; the timing is the machine's. */
#include "tests/support/cluster_fixture.h"
#include "tests/support/suite.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DEFAULT_SEEDS = 2, ROUNDS = 4, ACTIONS = 8, WRITES = ROUNDS * ACTIONS, MAX_GAP_MS = 40 };

struct write {
    struct mnesia_call call;
    char key[8];
    bool succeeded;
};

struct churn {
    struct bed *bed;
    unsigned random;
    uint64_t cluster;
    struct bed_outcome outcomes[BED_MAX_NODES];
    struct write writes[WRITES];
    size_t written;
};

static size_t pick(struct churn *churn, size_t count)
{
    return (size_t)rand_r(&churn->random) % count;
}

static void on_written(struct mnesia_call *call, enum mnesia_result result)
{
    CONTAINER_OF(call, struct write, call)->succeeded = result == MNESIA_OK;
}

static void write_through(struct churn *churn, struct bed_node *node)
{
    if (!node->cluster || cluster_id(node->cluster) != churn->cluster || !cluster_ready(node->cluster))
        return;
    struct write *write = &churn->writes[churn->written];
    (void)snprintf(write->key, sizeof write->key, "%u", (uint8_t)churn->written++);
    write->call.done = on_written;
    mnesia_submit(cluster_db(node->cluster), bed_record(write->key, (struct mnesia_ref){0}), MNESIA_WAIT_HERE,
                  &write->call);
}

enum action { KILL, STOP, PAUSE, CUT, ISOLATE, HEAL, CHANGE_TYPE, LEAVE, ACTION_KINDS };

static void act(struct churn *churn)
{
    struct bed *bed = churn->bed;
    size_t index = pick(churn, bed->count);
    struct bed_node *node = &bed->nodes[index], *other = &bed->nodes[pick(churn, bed->count)];
    struct bed_outcome *outcome = &churn->outcomes[index];
    enum action action = (enum action)pick(churn, ACTION_KINDS);
    bool ram = pick(churn, 2);
    log_info(&bed->log, "action %d on %s", action, node->name);
    write_through(churn, other);
    if (!node->cluster)
        bed_start(node);
    else if (node->paused || action == PAUSE)
        node->paused = !node->paused;
    else if (action == KILL)
        bed_kill(node);
    else if (action == STOP)
        bed_stop(node);
    else if (action == CUT)
        bed_cut(node, other);
    else if (action == ISOLATE)
        bed_isolate(node);
    else if (action == HEAL)
        bed_heal(bed);
    else if (action == CHANGE_TYPE && !outcome->op.pending)
        cluster_change_type(node->cluster, ram, bed_expect(outcome));
    else if (action == LEAVE && index > 0 && !outcome->op.pending)
        cluster_leave(node->cluster, bed_expect(outcome));
    bed_run_for(bed, pick(churn, MAX_GAP_MS));
}

/* A node that was killed as it left comes back forgotten, and an operator would run the command again. */
static bool back_at_work(struct churn *churn, size_t index)
{
    struct bed_node *node = &churn->bed->nodes[index];
    struct bed_outcome *outcome = &churn->outcomes[index];
    if (!outcome->op.pending && bed_complains(node, "was removed"))
        cluster_leave(node->cluster, bed_expect(outcome));
    return !outcome->op.pending && cluster_session(node->cluster) && bed_status(node).majority;
}

static void recover(struct churn *churn)
{
    struct bed *bed = churn->bed;
    log_info(&bed->log, "recovering");
    bed_heal(bed);
    for (size_t i = 0; i < bed->count; i++) {
        bed->nodes[i].paused = false;
        if (!bed->nodes[i].cluster)
            bed_start(&bed->nodes[i]);
    }
    for (size_t i = 0; i < bed->count; i++)
        BED_UNTIL(bed, back_at_work(churn, i));
    bed_settle(bed);
    for (size_t i = 1; i < bed->count; i++)
        bed_join(&bed->nodes[i], bed->nodes, pick(churn, 3) == 0);
    bed_settle(bed);
    bed_put(bed->nodes, "recovered");
}

static void run(uint64_t seed)
{
    const char *mixes[] = {"dd", "ddd", "ddr", "drr", "dddd", "dddrr"};
    printf("seed %" PRIu64 "\n", seed);
    (void)fflush(stdout);
    struct churn churn = {.bed = bed_new(), .random = (unsigned)seed};
    struct bed_node *nodes = bed_cluster(churn.bed, mixes[seed % COUNT_OF(mixes)]);
    churn.cluster = cluster_id(nodes->cluster);
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < ACTIONS; i++)
            act(&churn);
        recover(&churn);
    }
    for (size_t i = 0; i < churn.bed->count; i++) {
        ck_assert_uint_eq(cluster_id(nodes[i].cluster), churn.cluster);
        ck_assert_uint_eq(cluster_size(nodes[i].cluster), churn.bed->count);
    }
    for (size_t w = 0; w < churn.written; w++)
        for (size_t i = 0; churn.writes[w].succeeded && i < churn.bed->count; i++)
            BED_UNTIL(churn.bed, bed_has(&nodes[i], churn.writes[w].key));
    bed_free(churn.bed);
}

START_TEST(the_cluster_recovers_by_itself_with_every_write_that_succeeded)
{
    suite_run_seeds(DEFAULT_SEEDS, run);
}
END_TEST

SUITE("churn", the_cluster_recovers_by_itself_with_every_write_that_succeeded)

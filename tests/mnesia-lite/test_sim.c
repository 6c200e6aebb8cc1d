/* Drives clusters through random faults under load, then heals them and demands agreement and progress.
 * SEED=n replays one run. SEEDS=n sets how many runs there are, starting from SEED if that is given too.
 * Check ends a test after two minutes, so set CK_TIMEOUT_MULTIPLIER for a long series. */
#include "tests/mnesia-lite/audit.h"
#include "tests/support/suite.h"

enum { DEFAULT_SEEDS = 150, FAULTS_IN_A_RUN = 60, RECOVERY_MS = 10000 };

/* Short times and tiny sizes, so that a run sees many elections, snapshots and full windows. */
static struct engine_tuning tuning_for(uint64_t seed)
{
    uint64_t scale = 1U << seed % 5 * 2;
    return (struct engine_tuning){.raft = {.heartbeat_ms = 15,
                                           .election_ms = 120,
                                           .stagger_ms = 3,
                                           .lease_ms = 150,
                                           .message_bytes = 64 * scale,
                                           .window_bytes = 1024 * scale,
                                           .keep_bytes = 100 * scale,
                                           .backlog_bytes = 3000 * scale},
                                  .txn_timeout_ms = 700,
                                  .apply_bytes = 100 * scale,
                                  .compact_bytes = 500 * scale};
}

/* The leader half of the time, since that is where faults hurt. */
static struct world_node *pick(struct world *world)
{
    struct world_node *leader = world_leader(world);
    return leader && world_random(world, 2) ? leader : &world->nodes[world_random(world, world->size)];
}

static void mend_network(struct world *world)
{
    world->loss_percent = world->repeat_percent = 0;
    for (size_t i = 0; i < world->size; i++) {
        world_isolate(&world->nodes[i], false);
        for (size_t j = 0; j < world->size; j++) {
            world->wires[i][j].delay_ms = 0;
            if (world->nodes[i].running && raft_link_state(&world->nodes[i].db.raft, j + 1) != RAFT_LINK_UP)
                world_link(&world->nodes[i], &world->nodes[j], true);
        }
    }
}

static void mend_nodes(struct world *world)
{
    for (size_t i = 0; i < world->size; i++) {
        struct world_node *node = &world->nodes[i];
        node->paused = node->disk_full = false;
        node->disk_delay_ms = 2;
        if (!node->running)
            world_start(node);
    }
}

static void harm_network(struct world *world)
{
    struct world_node *a = pick(world), *b = pick(world);
    uint64_t side = world_random(world, 1U << world->size);
    switch (world_random(world, 7)) {
    case 0:
        world_isolate(a, true);
        break;
    case 1:
        world->wires[a->index][b->index].cut = true;
        break;
    case 2:
        for (size_t i = 0; i < world->size * world->size; i++) {
            size_t from = i / world->size, to = i % world->size;
            world->wires[from][to].cut = (side >> from ^ side >> to) & 1;
        }
        break;
    case 3:
        world->wires[a->index][b->index].delay_ms = world_random(world, 200);
        break;
    case 4:
        world->loss_percent = (unsigned)world_random(world, 25);
        world->repeat_percent = (unsigned)world_random(world, 10);
        break;
    default:
        world_link(a, b, world_random(world, 2));
    }
}

static void harm_node(struct world *world)
{
    struct world_node *node = pick(world);
    if (!node->running) {
        world_start(node);
        return;
    }
    switch (world_random(world, 8)) {
    case 0:
        node->paused = !node->paused;
        break;
    case 1:
        node->disk_full = !node->disk_full;
        break;
    case 2:
        node->disk_delay_ms = world_random(world, 80);
        break;
    case 3:
        raft_hand_over(world_enter(node), world_random(world, world->size + 1));
        break;
    default:
        world_crash(node, world_random(world, 3));
        if (world_random(world, 2))
            world_start(node);
    }
}

/* The cluster establishes this with a transaction. Here the plan is not in the log, so every log is looked at. */
static bool has_given_up_vote(const struct world_node *node)
{
    for (size_t i = 0; i < node->world->size; i++) {
        const struct world_node *other = &node->world->nodes[i];
        if (!other->running || roster_votes(&other->db.raft.journal.roster, node->index + 1, node->db.raft.ballot.life))
            return false;
    }
    return true;
}

static void change_plan(struct world *world)
{
    struct world_node *node = pick(world);
    bool changed_type = has_given_up_vote(node) && world_set_ram(node, !node->ram);
    for (size_t i = 0; changed_type && i < world->size; i++)
        world_link(node, &world->nodes[i], true); /* Nothing from its old life may earn it a vote. */
    node->planned = world_random(world, 4) != 0;
    world->member_removed |= !node->planned;
    node->may_vote = world_random(world, 3) != 0;
}

/* Forces the first node that can be, which must be of the latest era to take the others with it. */
static bool force_any(struct world *world)
{
    uint64_t era = 0;
    for (size_t i = 0; i < world->size; i++)
        era = max_u64(era, world->nodes[i].db.raft.ballot.term >> RAFT_ERA_SHIFT);
    for (size_t i = 0, from = world_random(world, world->size); i < world->size; i++) {
        struct world_node *node = &world->nodes[(from + i) % world->size];
        if (node->running && node->db.raft.ballot.term >> RAFT_ERA_SHIFT == era && world_force(node))
            return true;
    }
    return false;
}

static void do_something_drastic(struct world *world)
{
    struct world_node *node = pick(world);
    uint64_t choice = world_random(world, 4);
    if (choice == 0) {
        force_any(world);
    } else if (choice == 1 && node->running) {
        world->disk_lost = true;
        world_crash(node, true);
        world_wipe(node);
    } else {
        for (size_t i = 0; i < world->size; i++) {
            if (world->nodes[i].running)
                world_crash(&world->nodes[i], false);
        }
    }
}

static void inflict(struct world *world)
{
    uint64_t choice = world_random(world, 100);
    if (choice < 22)
        harm_network(world);
    else if (choice < 47)
        harm_node(world);
    else if (choice < 65)
        change_plan(world);
    else if (choice < 67)
        do_something_drastic(world);
    else if (choice < 83)
        mend_network(world);
    else
        mend_nodes(world);
}

static void run_under_load(struct world *world, uint64_t duration_ms)
{
    for (uint64_t end_ms = world->now_ms + duration_ms; world->now_ms < end_ms;) {
        struct world_node *node = pick(world);
        for (uint64_t left = world_random(world, 3); left && node->running && !node->paused; left--)
            audit_submit_random(node);
        world_run(world, 1 + world_random(world, 20));
    }
}

/* True if some log names voters of which no majority has kept its memory, which only force can mend. That is excused
 * after the loss of a disk, and in the one step of a removal where the RAM voters equal the disk voters. */
static bool majority_destroyed(const struct world *world)
{
    for (size_t i = 0; i < world->size; i++) {
        const struct roster *roster = &world->nodes[i].db.raft.journal.roster;
        size_t alive = 0, ram = 0;
        for (size_t j = 0; j < roster->count; j++) {
            const struct seat *seat = &roster->seats[j];
            alive += seat->life == world->nodes[seat->node - 1].db.raft.ballot.life;
            ram += seat->life && seat->ram;
        }
        if (alive < roster_majority(roster) &&
            (world->disk_lost || (world->member_removed && ram && 2 * ram == roster_voters(roster))))
            return true;
    }
    return false;
}

static void heal_and_demand_progress(struct world *world)
{
    mend_nodes(world);
    mend_network(world);
    for (size_t i = 0; i < world->size; i++)
        world->nodes[i].planned = true;
    if (!world_await(world, world_calm, RECOVERY_MS) && majority_destroyed(world) && !force_any(world) &&
        world->disk_lost)
        return; /* The only copy was on that disk. */
    audit_require(world, world_await(world, world_calm, RECOVERY_MS), "the cluster does not recover");
    world_run(world, world->tuning.raft.election_ms);
    const struct audit_call *calls[WORLD_NODES];
    for (size_t i = 0; i < world->size; i++)
        calls[i] = audit_submit(&world->nodes[i], MNESIA_WAIT_EVERYWHERE);
    audit_require(world, world_await(world, world_calm, RECOVERY_MS), "the cluster does not stay well");
    for (size_t i = 0; i < world->size; i++)
        audit_require(world, calls[i]->ended && calls[i]->result == MNESIA_OK, "a healed cluster refuses work");
    audit_outcomes(world);
}

static void simulate(uint64_t seed)
{
    static const char *const CLUSTERS[] = {"ddd",  "ddr", "ddddd", "dddrr", "dd",     "drr",
                                           "dddd", "ddd", "d",     "ddrr",  "ddddrrr"};
    struct world *world = world_new(seed, CLUSTERS[seed % COUNT_OF(CLUSTERS)], tuning_for(seed));
    world->max_delay_ms = world_random(world, 6);
    audit_require(world, world_await(world, world_calm, RECOVERY_MS), "the cluster does not form");
    for (int i = 0; i < FAULTS_IN_A_RUN; i++) {
        inflict(world);
        run_under_load(world, world_random(world, world_random(world, 3) ? 40 : 400));
    }
    heal_and_demand_progress(world);
    world_free(world);
}

START_TEST(promises_hold_under_random_faults)
{
    suite_run_seeds(DEFAULT_SEEDS, simulate);
}

SUITE("mnesia-lite simulator", promises_hold_under_random_faults)

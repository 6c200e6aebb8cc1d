/* Faults at random under load, and then recovery. sim.h has the plan of the simulator. */
#include "broker/queue/state.h"
#include "broker/store/backlog.h"
#include "tests/sim/fake_process.h"
#include "tests/support/suite.h"

#include <errno.h>
#include <inttypes.h>

enum { DEFAULT_SEEDS = 400 };

#define RECOVERY_US (45 * SECOND)
#define FAILOVER_US (10 * SECOND)

struct sim sim;

void sim_print(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%10.6f %s ", (double)sim.now_us / SECOND, sim.current ? sim.current->name + 2 : "--");
    vprintf(format, arguments);
    putchar('\n');
    (void)fflush(stdout);
    va_end(arguments);
}

void sim_fail(const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ck_abort_msg("SEED=%" PRIu64 ": %s", sim.seed, text);
    abort();
}

/* Runs until that time, or until *sign is set. */
static void run_until(uint64_t end_us, const bool *sign)
{
    while (!sign || !*sign) {
        struct sim_node *next = NULL;
        each_node(node)
            if (node->machine.running && !node->machine.paused && node->machine.due_us <= end_us &&
                (!next || node->machine.due_us < next->machine.due_us))
                next = node;
        sim.now_us = max_u64(sim.now_us, next ? next->machine.due_us : end_us);
        if (!(sim.current = next))
            return;
        machine_pass(&next->machine);
        oracle_after_pass(next);
        if (next->stopped)
            sim_node_exit(next);
    }
    sim.current = NULL;
}

static void run_for(uint64_t duration_us)
{
    run_until(sim.now_us + duration_us, NULL);
}

/* `obstacle` returns NULL once there is none. */
static void await(const char *(*obstacle)(void), uint64_t limit_us)
{
    uint64_t start_us = sim.now_us;
    for (const char *what; (what = obstacle());) {
        EXPECT(sim.now_us - start_us < limit_us, "no recovery: %s", what);
        run_for(min_u64(2 * MS + (sim.now_us - start_us) / 4, 100 * MS));
    }
}

/* Lets the test act for a node, whose loop then runs. */
static struct sim_node *as(struct sim_node *node)
{
    node->machine.due_us = sim.now_us;
    return sim.current = node;
}

static struct sim_node *any_node(void)
{
    return &sim.nodes[sim_below(sim.node_count)];
}

static struct sim_node *master_of(size_t slot)
{
    each_node(node) {
        const struct handle *handle = sim_node_find(node, slot);
        if (handle && handle->queue)
            return node;
    }
    return NULL;
}

static struct sim_node *choose_victim(void)
{
    struct sim_node *master = sim_one_in(2) ? master_of(sim_below(SIM_SLOTS)) : NULL;
    return master ? master : any_node();
}

static const char *cluster_obstacle(void)
{
    uint64_t applied = 0;
    each_node(node)
        if (!node->machine.running)
            sim_node_start(node);
    each_node(node) {
        if (!sim_node_serves(node) || !cluster_session(node->cluster))
            return "a node has no session";
        struct cluster_status status;
        cluster_get_status(node->cluster, &status);
        if (!status.majority || status.count != sim.node_count || (sim.gentle && !status.spare_failures))
            return "a node has no majority";
        each_node(other)
            if (other != node && !cluster_link(node->cluster, other->id))
                return "a link is down";
        if (cluster_member(node->cluster, node->id)->duty != DUTY_FULL)
            return "a node has not resumed its duty";
        if (applied && applied != mnesia_applied(cluster_db(node->cluster)))
            return "the tables differ";
        applied = mnesia_applied(cluster_db(node->cluster));
    }
    return NULL;
}

static const char *placement_obstacle(struct sim_node *master, struct handle *handle)
{
    struct placement row;
    struct wish wish;
    group_placement(handle->group, &row);
    rules_wish(&handle->rules, master->cluster, &wish);
    if (wish.manual_sync) {
        as(master);
        handle_synchronise(handle, true);
    }
    for (size_t i = 0; i < row.count; i++) {
        if (!row.copies[i].synchronised ||
            row.copies[i].incarnation != cluster_member(master->cluster, row.copies[i].node)->incarnation)
            if (row.count > 1)
                return "a slave is not synchronised";
        if (!wish_allows(&wish, row.copies[i].node))
            return "a copy is on a node that its policy excludes";
    }
    size_t wanted = min_u64(wish.copies, wish.node_count ? wish.node_count : sim.node_count);
    return row.count == wanted ? NULL : "a queue has the wrong number of copies";
}

static const char *queues_obstacle(void)
{
    const char *obstacle = cluster_obstacle();
    for (size_t slot = 0; !obstacle && slot < SIM_SLOTS; slot++) {
        struct sim_node *master = master_of(slot);
        if (!master)
            sim_client_declare(&as(any_node())->clients[slot]);
        obstacle = master ? placement_obstacle(master, sim_node_find(master, slot)) : "a queue has no master";
    }
    return obstacle;
}

static const struct ranges *live_on(const struct sim_node *node, size_t slot)
{
    const struct backlog *backlog = group_backlog(sim_node_find(node, slot)->group);
    return backlog ? backlog_live(backlog) : NULL;
}

static const char *copies_obstacle(void)
{
    const char *obstacle = queues_obstacle();
    for (size_t slot = 0; !obstacle && slot < SIM_SLOTS; slot++) {
        const struct ranges *wanted = live_on(master_of(slot), slot);
        each_node(node) {
            const struct handle *handle = sim_node_find(node, slot);
            const struct ranges *live = live_on(node, slot);
            struct ranges extra = {0};
            if (live)
                ranges_difference(live, wanted, &extra);
            if (live && (extra.count || live->count != wanted->count))
                obstacle = "a slave's copy differs from its master's";
            if (node->pending || handle->ops.count || !list_empty(&handle->requests))
                obstacle = "a request has no answer";
            ranges_deinit(&extra);
        }
    }
    return obstacle;
}

static const char *drain_obstacle(void)
{
    const char *obstacle = queues_obstacle();
    for (size_t slot = 0; !obstacle && slot < SIM_SLOTS; slot++) {
        sim_client_consume(&as(&sim.nodes[(sim.seed + slot) % sim.node_count])->clients[slot]);
        if (slot == SIM_SLOTS - 1)
            for (size_t each = 0; each < SIM_SLOTS; each++)
                obstacle = live_on(master_of(each), each)->count ? "a message is never delivered" : obstacle;
    }
    return obstacle ? obstacle : copies_obstacle();
}

static void set_cut(const struct sim_node *from, const struct sim_node *to)
{
    TRACE("cuts h%zu -> h%zu", from->index, to->index);
    sim.cut[from->index][to->index] = from != to;
}

/* Cuts the nodes of a bit mask off from the rest. */
static void partition(uint64_t side, bool outward, bool inward)
{
    each_node(inside)
        each_node(outside) {
            if (!(side >> inside->index & 1) || (side >> outside->index & 1))
                continue;
            if (outward)
                set_cut(inside, outside);
            if (inward)
                set_cut(outside, inside);
        }
}

static void heal_network(void)
{
    TRACE("heals the network");
    memset(sim.cut, 0, sizeof sim.cut);
    each_node(node)
        node->machine.due_us = sim.now_us;
}

static void heal_node(struct sim_node *node)
{
    as(node);
    TRACE("is healed");
    node->machine.paused = node->machine.tables_failing = false;
    fake_disk_fail(node->machine.disk, 1, 0, 0);
    if (!node->machine.running)
        sim_node_start(node);
    cluster_set_duty(node->cluster, DUTY_FULL);
}

static void take_down(struct sim_node *node)
{
    uint64_t dice = sim_below(8);
    if (!node->machine.running)
        return;
    if (dice < 5) {
        sim_node_crash(node, dice < 3);
    } else if (dice < 7 && !node->stopping) {
        sim_node_stop(node);
    } else {
        as(node)->machine.paused = true;
        TRACE("is paused");
    }
}

static void cut_off(const struct sim_node *node)
{
    uint64_t dice = sim_below(4);
    partition(UINT64_C(1) << node->index, dice != 0, dice != 1);
}

static void cut_link(struct sim_node *from, const struct sim_node *to)
{
    uint64_t dice = sim_below(4);
    if (dice < 2)
        set_cut(from, to);
    if (dice == 0)
        set_cut(to, from);
    if (dice >= 2 && from->machine.running) {
        TRACE("resets a connection between h%zu and h%zu", from->index, to->index);
        net_reset_one(&from->machine, to);
    }
}

static enum sim_policy any_policy(void)
{
    if (sim_one_in(3))
        return POLICY_ALL;
    return (enum sim_policy)sim_below(sim.gentle ? POLICY_NONE : sim_one_in(8) ? POLICY_COUNT : POLICY_ASYNC);
}

static void give_order(void)
{
    size_t slot = sim_below(SIM_SLOTS);
    struct sim_node *node = sim_one_in(2) ? master_of(slot) : NULL;
    if (node && sim_node_serves(node)) {
        const struct sim_node *heir = any_node();
        as(node);
        TRACE("moves %.*s to h%zu", SLICE_ARGS(sim.slots[slot].name), heir->index);
        sim.slots[slot].steered = true;
        handle_move(sim_node_find(node, slot), heir->id);
    } else if (sim_node_serves(node = any_node()) && !sim_one_in(3)) {
        sim_node_set_policy(as(node), slot, any_policy());
    } else if (sim_node_serves(node)) {
        enum duty duty = sim.gentle || sim_one_in(2) ? DUTY_RESTING : DUTY_LEAVING;
        as(node);
        TRACE("takes up duty %d", duty);
        for (slot = 0; slot < SIM_SLOTS; slot++)
            sim.slots[slot].steered = true;
        cluster_set_duty(node->cluster, duty);
    }
}

static void hurt_disk(struct sim_node *node)
{
    struct machine *machine = &as(node)->machine;
    uint64_t dice = sim_below(4);
    if (dice == 0) {
        machine->stalled_until_us = sim.now_us + sim_below(8 * SECOND);
        TRACE("has a stalled disk until %.6f", (double)machine->stalled_until_us / SECOND);
        return;
    }
    TRACE("has a failing disk");
    machine->tables_failing = dice == 1;
    fake_disk_fail(machine->disk, 1 + sim_below(4), sim_one_in(2) ? 1 + sim_below(3) : 40,
                   sim_one_in(2) ? EIO : ENOSPC);
}

struct rot {
    struct slice mark;
    size_t count;
    char names[16][64];
};

static void note_file(void *owner, const char *name, UNUSED uint64_t bytes)
{
    struct rot *rot = owner;
    if (rot->count < COUNT_OF(rot->names))
        (void)snprintf(rot->names[rot->count++], sizeof rot->names[0], "%s", name);
}

/* Damage to the very last write cannot be told from a torn one, so the node is left time for another. */
static void rot_disk(struct sim_node *node)
{
    if (!sim_node_serves(node))
        return;
    struct rot rot = {.mark = oracle_pick_stored()};
    struct disk *disk = fake_disk_interface(as(node)->machine.disk);
    disk->list(disk, note_file, &rot);
    for (uint64_t i = 0, offset; rot.mark.size && i < rot.count; i++) {
        if (!fake_disk_find(node->machine.disk, rot.names[i], rot.mark, &offset))
            continue;
        TRACE("has a stored message garbled");
        sim.rotten |= fake_disk_flip(node->machine.disk, rot.names[i], offset + rot.mark.size - 1, 1);
    }
    run_for(SECOND / 2);
}

/* From microseconds to seconds, or until just after something that a fault should catch half done. */
static void wait_a_while(void)
{
    uint64_t dice = sim_below(8);
    sim.row_changed = sim.confirmed = false;
    if (dice < 3) {
        run_until(sim.now_us + 3 * SECOND, &sim.row_changed);
    } else if (dice < 6) {
        run_for(sim_one_in(100) ? 35 * SECOND : sim_below(UINT64_C(1) << (12 + sim_below(12))));
    }
    if (!sim_one_in(4))
        sim_clients_hurry(sim_below(10 * MS));
    if (dice == 7) {
        sim.confirmed = false;
        run_until(sim.now_us + 20 * MS, &sim.confirmed);
    } else {
        run_for(sim_below(UINT64_C(1) << (7 + sim_below(7))));
    }
}

static void crash_all(void)
{
    bool clean = sim_one_in(4), power_lost = !sim_one_in(4);
    each_node(node) {
        if (node->machine.running && clean && !node->stopping)
            sim_node_stop(node);
        else if (node->machine.running)
            sim_node_crash(node, power_lost);
        if (sim_one_in(4))
            run_for(sim_below(10 * MS));
    }
}

static void rough_fault(bool rots)
{
    struct sim_node *node = choose_victim();
    uint64_t dice = sim_below(100);
    if (dice < 22) {
        take_down(node);
        if (sim_one_in(3))
            heal_node(node);
    } else if (dice < 26) {
        crash_all();
    } else if (dice < 34) {
        cut_off(node);
    } else if (dice < 36) {
        partition(sim_below(1 << SIM_NODES), true, true);
    } else if (dice < 46) {
        cut_link(node, any_node());
    } else if (dice < 58) {
        give_order();
    } else if (dice < 68 && rots) {
        rot_disk(&sim.nodes[0]);
    } else if (dice < 64) {
        hurt_disk(node);
    } else if (dice < 76) {
        heal_network();
    } else {
        each_node(each)
            if (!sim_one_in(3))
                heal_node(each);
    }
}

static void set_victim(struct sim_node *node, bool victim)
{
    node->era += node->victim != victim;
    node->victim = victim;
}

static uint32_t probes[SIM_NODES][SIM_SLOTS];

static const char *probe_obstacle(void)
{
    each_node(node)
        for (size_t slot = 0; slot < SIM_SLOTS && !node->victim; slot++)
            if (oracle_outcome_of(probes[node->index][slot]) != OUTCOME_ACCEPTED)
                return "a publish is not confirmed";
    return NULL;
}

/* Every node but the victims must be able to publish to every queue. */
static void probe(void)
{
    each_node(node)
        for (size_t slot = 0; slot < SIM_SLOTS && !node->victim; slot++)
            probes[node->index][slot] = sim_client_publish(&as(node)->clients[slot]);
    await(probe_obstacle, FAILOVER_US);
}

static void heal_all(void)
{
    heal_network();
    each_node(node)
        heal_node(node);
}

static void gentle_fault(void)
{
    struct sim_node *node = choose_victim();
    uint64_t dice = sim_below(8);
    sim_clients_hurry(12 * MS);
    run_for(sim_below(6 * MS));
    if (sim_one_in(3))
        give_order();
    run_for(sim_below(6 * MS));
    set_victim(node, true);
    if (dice < 5) {
        take_down(node);
    } else if (dice < 6) {
        cut_off(node);
    } else {
        struct sim_node *other = any_node();
        set_victim(other, true);
        cut_link(node, other);
    }
    wait_a_while();
    if (dice < 6 && sim_one_in(2))
        probe();
    heal_all();
    sim_clients_hurry(sim_below(10 * MS));
    await(queues_obstacle, RECOVERY_US);
    run_for(SECOND / 4); /* An accusation may still be on its way. */
    await(queues_obstacle, RECOVERY_US);
    each_node(each)
        set_victim(each, false);
}

static void choose_world(uint64_t seed)
{
    static const size_t sizes[] = {3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5, 2, 2, 2, 1};
    memset(&sim, 0, sizeof sim);
    sim.seed = sim.random = seed;
    sim.random = sim_below(UINT64_MAX);
    sim.now_us = SECOND;
    sim.tracing = getenv("TRACE");
    sim.gentle = sim_one_in(4);
    sim.node_count = sizes[sim_below(sim.gentle ? 12 : COUNT_OF(sizes))];
    sim.latency_us = UINT64_C(100) << sim_below(5);
    sim.spike_one_in = sim_one_in(2) ? 60 : 2000;
    sim.congested_bytes = sim_one_in(3) ? 600 : 64 << 10;
    sim.cache_bytes = sim_one_in(3) ? 16 << 10 : 0;
    sim.transient_percent = (uint32_t)sim_below(3) * 25;
    sim.largest_bytes = sim_one_in(4) ? 6000 : 200;
    each_node(node) {
        node->index = (size_t)(node - sim.nodes);
        (void)snprintf(node->name, sizeof node->name, "n@h%c", (char)('0' + node->index));
        node->ram = (sim.gentle ? node->index == 2 : node->index > 0) && sim_one_in(5);
        node->machine.disk = fake_disk_new(sim_below(UINT64_MAX));
        node->machine.disk_us = UINT64_C(200) << sim_below(6);
        TRACE("h%zu is a %s node", node->index, node->ram ? "RAM" : "disk");
    }
    for (size_t slot = 0; slot < SIM_SLOTS; slot++)
        sim_choose_queue(slot);
}

static void form(void)
{
    await(cluster_obstacle, RECOVERY_US);
    for (size_t slot = 0; slot < SIM_SLOTS; slot++)
        sim_node_set_policy(as(any_node()), slot, any_policy());
    run_for(SECOND / 4);
    await(queues_obstacle, RECOVERY_US);
    sim.loaded = true;
    sim_clients_hurry(10 * MS);
    run_for(sim_below(20 * MS));
}

static void recover(void)
{
    sim.loaded = false;
    heal_all();
    await(cluster_obstacle, RECOVERY_US);
    each_node(node) {
        sim_clients_close(as(node));
        sim_clients_open(node);
    }
    await(copies_obstacle, RECOVERY_US);
    sim.draining = true;
    await(drain_obstacle, RECOVERY_US);
    oracle_final();
}

static void end_world(void)
{
    each_node(node) {
        sim_node_crash(node, false);
        fake_disk_free(node->machine.disk);
        ASSERT(table_file_remove(table_file_new(NULL), NULL));
        buf_deinit(&node->machine.identity);
    }
    for (size_t slot = 0; slot < SIM_SLOTS; slot++)
        buf_deinit(&sim.slots[slot].arguments);
    oracle_reset();
}

static void run_seed(uint64_t seed)
{
    char name[32];
    (void)snprintf(name, sizeof name, "SEED=%" PRIu64, seed);
    _mark_point(name, 0); /* So that a crash names its seed too. */
    choose_world(seed);
    TRACE(sim.gentle ? "gentle" : "rough");
    form();
    bool rots = sim_one_in(6);
    for (uint64_t left = sim.gentle ? 1 + sim_below(3) : 4 + sim_below(24); left; left--) {
        if (sim.gentle) {
            gentle_fault();
        } else {
            rough_fault(rots);
            wait_a_while();
        }
    }
    recover();
    end_world();
}

START_TEST(the_promises_hold_under_faults_and_the_cluster_recovers)
{
    suite_run_seeds(DEFAULT_SEEDS, run_seed);
}
END_TEST

SUITE("cluster simulator", the_promises_hold_under_faults_and_the_cluster_recovers)

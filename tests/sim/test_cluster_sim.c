/* Faults at random under load, and then recovery. sim.h has the plan of the simulator. */
#include "tests/sim/fake_process.h"
#include "tests/support/suite.h"

#include <errno.h>

enum { DEFAULT_SEEDS = 400 };

#define FAILOVER_US (10 * SECOND)

static struct sim_node *choose_victim(void)
{
    if (sim.streaming && sim_stream_master() && sim_one_in(3))
        return sim_stream_master();
    struct sim_node *master = sim_one_in(2) ? sim_master_of(sim_below(SIM_SLOTS)) : NULL;
    return master ? master : sim_any_node();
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
        sim_as(node)->machine.paused = true;
        TRACE("is paused");
    }
}

static void cut_off(const struct sim_node *node)
{
    uint64_t dice = sim_below(4);
    sim_partition(UINT64_C(1) << node->index, dice != 0, dice != 1);
}

static void cut_link(struct sim_node *from, const struct sim_node *to)
{
    uint64_t dice = sim_below(4);
    if (dice < 2)
        sim_set_cut(from, to);
    if (dice == 0)
        sim_set_cut(to, from);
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
    struct sim_node *node = sim_one_in(2) ? sim_master_of(slot) : NULL;
    if (node && sim_node_serves(node)) {
        const struct sim_node *heir = sim_any_node();
        sim_as(node);
        TRACE("moves %.*s to h%zu", SLICE_ARGS(sim.slots[slot].name), heir->index);
        sim.slots[slot].steered = true;
        handle_move(sim_node_find(node, slot), heir->id);
    } else if (sim_node_serves(node = sim_any_node()) && !sim_one_in(3)) {
        sim_node_set_policy(sim_as(node), slot, any_policy());
    } else if (sim_node_serves(node)) {
        enum duty duty = sim.gentle || sim_one_in(2) ? DUTY_RESTING : DUTY_LEAVING;
        sim_as(node);
        TRACE("takes up duty %d", duty);
        for (slot = 0; slot < SIM_SLOTS; slot++)
            sim.slots[slot].steered = true;
        cluster_set_duty(node->cluster, duty);
    }
}

static void hurt_disk(struct sim_node *node)
{
    struct machine *machine = &sim_as(node)->machine;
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

/* From microseconds to seconds, or until just after something that a fault should catch half done. */
static void wait_a_while(void)
{
    uint64_t dice = sim_below(8);
    sim.row_changed = sim.confirmed = false;
    if (dice < 3) {
        sim_run_until(sim.now_us + 3 * SECOND, &sim.row_changed);
    } else if (dice < 6) {
        sim_run_for(sim_one_in(100) ? 35 * SECOND : sim_below(UINT64_C(1) << (12 + sim_below(12))));
    }
    if (!sim_one_in(4))
        sim_clients_hurry(sim_below(10 * MS));
    if (dice == 7) {
        sim.confirmed = false;
        sim_run_until(sim.now_us + 20 * MS, &sim.confirmed);
    } else {
        sim_run_for(sim_below(UINT64_C(1) << (7 + sim_below(7))));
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
            sim_run_for(sim_below(10 * MS));
    }
}

static void rough_fault(bool rots)
{
    struct sim_node *node = choose_victim();
    uint64_t dice = sim_below(100);
    if (dice < 22) {
        take_down(node);
        if (sim_one_in(3))
            sim_heal_node(node);
    } else if (dice < 26) {
        crash_all();
    } else if (dice < 34) {
        cut_off(node);
    } else if (dice < 36) {
        sim_partition(sim_below(1 << SIM_NODES), true, true);
    } else if (dice < 46) {
        cut_link(node, sim_any_node());
    } else if (dice < 58) {
        give_order();
    } else if (dice < 68 && rots) {
        sim_rot_disk(&sim.nodes[0]);
    } else if (dice < 64) {
        hurt_disk(node);
    } else if (dice < 76) {
        sim_heal_network();
    } else {
        each_node(each)
            if (!sim_one_in(3))
                sim_heal_node(each);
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
            if (!sim.slots[slot].auto_delete && oracle_outcome_of(probes[node->index][slot]) == OUTCOME_PENDING)
                return "a publish is not confirmed";
    return NULL;
}

/* Every node but the victims must be able to publish to every queue. */
static void probe(void)
{
    each_node(node)
        for (size_t slot = 0; slot < SIM_SLOTS && !node->victim; slot++)
            probes[node->index][slot] = sim_client_publish(&sim_as(node)->clients[slot]);
    sim_await(probe_obstacle, FAILOVER_US);
}

static void gentle_fault(void)
{
    struct sim_node *node = choose_victim();
    uint64_t dice = sim_below(8);
    sim_clients_hurry(12 * MS);
    sim_run_for(sim_below(6 * MS));
    if (sim_one_in(3))
        give_order();
    sim_run_for(sim_below(6 * MS));
    set_victim(node, dice < 6);
    if (dice < 5)
        take_down(node);
    else if (dice < 6)
        cut_off(node);
    else
        cut_link(node, sim_any_node());
    wait_a_while();
    if (sim_one_in(2))
        probe();
    sim_heal_all();
    sim_clients_hurry(sim_below(10 * MS));
    sim_settle();
    sim_run_for(SECOND / 4); /* An accusation may still be on its way. */
    sim_settle();
    each_node(each)
        set_victim(each, false);
}

static void choose_world(void)
{
    static const size_t sizes[] = {3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5, 2, 2, 2, 1};
    sim.plain = false;
    sim.gentle = sim_one_in(4);
    sim.node_count = sizes[sim_below(sim.gentle ? 12 : COUNT_OF(sizes))];
    sim.latency_us = UINT64_C(100) << sim_below(5);
    sim.spike_one_in = sim_one_in(2) ? 60 : 2000;
    sim.congested_bytes = sim_one_in(3) ? 600 : 64 << 10;
    sim.cache_bytes = sim_one_in(3) ? 16 << 10 : 0;
    sim.transient_percent = (uint32_t)sim_below(3) * 25;
    sim.largest_bytes = sim_one_in(4) ? 6000 : 200;
    for (size_t i = 1; i < sim.node_count; i++)
        sim.nodes[i].ram = (!sim.gentle || i == 2) && sim_one_in(5);
    enum sim_policy policies[SIM_SLOTS];
    for (size_t slot = 0; slot < SIM_SLOTS; slot++) {
        sim_choose_queue(slot);
        policies[slot] = any_policy();
    }
    if (sim_one_in(3))
        sim_stream_begin();
    TRACE(sim.gentle ? "gentle" : "rough");
    sim_form(policies);
}

static void run_seed(uint64_t seed)
{
    sim_begin(seed);
    choose_world();
    sim.loaded = true;
    sim_clients_hurry(10 * MS);
    sim_run_for(sim_below(20 * MS));
    bool rots = sim_one_in(6);
    for (uint64_t left = sim.gentle ? 1 + sim_below(3) : 4 + sim_below(24); left; left--) {
        if (sim.gentle) {
            gentle_fault();
        } else {
            rough_fault(rots);
            wait_a_while();
        }
    }
    sim_recover();
}

START_TEST(the_promises_hold_under_faults_and_the_cluster_recovers)
{
    suite_run_seeds(DEFAULT_SEEDS, run_seed);
}
END_TEST

SUITE("cluster simulator", the_promises_hold_under_faults_and_the_cluster_recovers)

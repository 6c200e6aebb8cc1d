/* Runs the nodes, cuts and heals them, and says what recovery means. */
#include "broker/queue/state.h"
#include "broker/store/backlog.h"
#include "tests/sim/sim.h"

#include <check.h>
#include <inttypes.h>

#define RECOVERY_US (45 * SECOND)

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

void sim_run_until(uint64_t end_us, const bool *sign)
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

void sim_run_for(uint64_t duration_us)
{
    sim_run_until(sim.now_us + duration_us, NULL);
}

void sim_await(const char *(*obstacle)(void), uint64_t limit_us)
{
    uint64_t start_us = sim.now_us;
    for (const char *what; (what = obstacle());) {
        EXPECT(sim.now_us - start_us < limit_us, "no recovery: %s", what);
        sim_run_for(min_u64(2 * MS + (sim.now_us - start_us) / 4, 100 * MS));
    }
}

struct sim_node *sim_as(struct sim_node *node)
{
    node->machine.due_us = sim.now_us;
    return sim.current = node;
}

struct sim_node *sim_any_node(void)
{
    return &sim.nodes[sim_below(sim.node_count)];
}

struct sim_node *sim_master_of(size_t slot)
{
    each_node(node) {
        const struct handle *handle = sim_node_find(node, slot);
        if (handle && handle->queue)
            return node;
    }
    return NULL;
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
        sim_as(master);
        handle_synchronise(handle, true);
    }
    for (size_t i = 0; i < row.count; i++) {
        const struct member *member = cluster_member(master->cluster, row.copies[i].node);
        if (i && (!row.copies[i].synchronised || row.copies[i].incarnation != member->incarnation))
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
        struct sim_node *master = sim_master_of(slot);
        if (!master)
            sim_client_declare(&sim_as(sim.plain ? sim.nodes : sim_any_node())->clients[slot]);
        obstacle = master ? placement_obstacle(master, sim_node_find(master, slot)) : "a queue has no master";
    }
    return obstacle || !sim.streaming ? obstacle : sim_stream_obstacle();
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
        const struct ranges *wanted = live_on(sim_master_of(slot), slot);
        if (backlog_ready(group_backlog(sim_node_find(sim_master_of(slot), slot)->group))->count != wanted->count)
            obstacle = "a message is held by nobody";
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
    if (obstacle)
        return obstacle;
    for (size_t slot = 0; slot < SIM_SLOTS; slot++) {
        sim_client_consume(&sim_as(&sim.nodes[(sim.seed + slot) % sim.node_count])->clients[slot]);
        if (live_on(sim_master_of(slot), slot)->count)
            obstacle = "a message is never delivered";
    }
    return obstacle ? obstacle : copies_obstacle();
}

void sim_set_cut(const struct sim_node *from, const struct sim_node *to)
{
    TRACE("cuts h%zu -> h%zu", from->index, to->index);
    sim.cut[from->index][to->index] = from != to;
}

void sim_partition(uint64_t side, bool outward, bool inward)
{
    each_node(inside)
        each_node(outside) {
            if (!(side >> inside->index & 1) || (side >> outside->index & 1))
                continue;
            if (outward)
                sim_set_cut(inside, outside);
            if (inward)
                sim_set_cut(outside, inside);
        }
}

void sim_heal_network(void)
{
    TRACE("heals the network");
    memset(sim.cut, 0, sizeof sim.cut);
    each_node(node)
        node->machine.due_us = sim.now_us;
}

void sim_heal_node(struct sim_node *node)
{
    sim_as(node);
    TRACE("is healed");
    node->machine.paused = node->machine.tables_failing = false;
    fake_disk_fail(node->machine.disk, 1, 0, 0);
    if (!node->machine.running)
        sim_node_start(node);
    cluster_set_duty(node->cluster, DUTY_FULL);
}

void sim_heal_all(void)
{
    sim_heal_network();
    each_node(node)
        sim_heal_node(node);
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

void sim_rot_disk(struct sim_node *node)
{
    if (!sim_node_serves(node))
        return;
    struct rot rot = {.mark = oracle_pick_stored()};
    struct disk *disk = fake_disk_interface(sim_as(node)->machine.disk);
    disk->list(disk, note_file, &rot);
    for (uint64_t i = 0, offset; rot.mark.size && i < rot.count; i++) {
        if (!fake_disk_find(node->machine.disk, rot.names[i], rot.mark, &offset))
            continue;
        TRACE("has a stored message garbled");
        sim.rotten |= fake_disk_flip(node->machine.disk, rot.names[i], offset + rot.mark.size - 1, 1);
    }
    sim_run_for(SECOND / 2); /* Damage to the very last write could not be told from a torn one. */
}

void sim_begin(uint64_t seed)
{
    static const char names[SIM_SLOTS] = {'D', 'A', 'B'};
    char name[32];
    (void)snprintf(name, sizeof name, "SEED=%" PRIu64, seed);
    _mark_point(name, 0); /* So that a crash names its seed too. */
    memset(&sim, 0, sizeof sim);
    sim.seed = sim.random = seed;
    sim.random = sim_below(UINT64_MAX);
    sim.now_us = SECOND;
    sim.tracing = getenv("TRACE");
    sim.node_count = 3;
    sim.latency_us = sim.disk_us = 200;
    sim.spike_one_in = UINT32_MAX;
    sim.congested_bytes = 64 << 10;
    sim.largest_bytes = 200;
    sim.plain = true;
    for (size_t slot = 0; slot < SIM_SLOTS; slot++)
        sim.slots[slot] = (struct sim_slot){.name = slice_of(&names[slot], 1), .durable = true};
}

void sim_form(const enum sim_policy policies[SIM_SLOTS])
{
    each_node(node) {
        node->index = (size_t)(node - sim.nodes);
        (void)snprintf(node->name, sizeof node->name, "n@h%c", (char)('0' + node->index));
        node->machine.disk = fake_disk_new(sim_below(UINT64_MAX));
        node->machine.disk_us = sim.plain ? sim.disk_us : sim.disk_us << sim_below(6);
        TRACE("h%zu is a %s node", node->index, node->ram ? "RAM" : "disk");
    }
    sim_await(cluster_obstacle, RECOVERY_US);
    for (size_t slot = 0; slot < SIM_SLOTS; slot++)
        sim_node_set_policy(sim_as(sim_any_node()), slot, policies[slot]);
    sim_run_for(SECOND / 4);
    sim_settle();
}

void sim_settle(void)
{
    sim_await(queues_obstacle, RECOVERY_US);
}

void sim_recover(void)
{
    sim.loaded = false;
    sim_heal_all();
    sim_await(cluster_obstacle, RECOVERY_US);
    each_node(node) {
        sim_clients_close(sim_as(node));
        sim_clients_open(node);
    }
    sim_await(copies_obstacle, RECOVERY_US);
    sim.draining = true;
    sim_await(drain_obstacle, RECOVERY_US);
    oracle_final();
    if (sim.streaming)
        sim_stream_audit(RECOVERY_US);

    each_node(node) {
        sim_node_crash(node, false);
        machine_erase(&node->machine);
    }
    for (size_t slot = 0; slot < SIM_SLOTS; slot++)
        buf_deinit(&sim.slots[slot].arguments);
    oracle_reset();
    sim_stream_reset();
}

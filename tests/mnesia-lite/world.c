#include "tests/mnesia-lite/world.h"

#include "tests/mnesia-lite/audit.h"

enum { START_MS = 1000, MAX_RUNS_IN_A_STEP = 4 };

struct packet {
    uint64_t due_ms;
    struct slice bytes;
};

uint64_t world_random(struct world *world, uint64_t bound)
{
    world->random = world->random * 6364136223846793005U + 1442695040888963407U;
    return (world->random >> 24) % bound;
}

static struct world_node *node_of(const struct mnesia *db)
{
    return CONTAINER_OF(db, struct world_node, db);
}

static uint64_t clock_ms(const struct mnesia *db)
{
    return node_of(db)->world->now_ms;
}

static void wake(struct mnesia *db)
{
    node_of(db)->awake = true;
}

struct raft *world_enter(struct world_node *node)
{
    node->awake = true;
    node->db.raft.now_ms = node->world->now_ms;
    return &node->db.raft;
}

static bool chance(struct world *world, unsigned percent)
{
    return world_random(world, 100) < percent;
}

static void enqueue(struct world *world, struct world_wire *wire, struct slice bytes)
{
    uint64_t due_ms = world->now_ms + 1 + wire->delay_ms + world_random(world, world->max_delay_ms + 1);
    *RING_PUSH(&wire->packets, struct packet) = (struct packet){due_ms, slice_copy(bytes)};
}

static void send_message(void *owner, uint64_t to, struct slice message)
{
    struct world_node *node = owner;
    struct world *world = node->world;
    struct world_wire *wire = &world->wires[node->index][to - 1];
    wire->bytes += message.size;
    audit_message(node, &world->nodes[to - 1], message);
    if (!wire->cut && world->nodes[to - 1].running && !chance(world, world->loss_percent))
        enqueue(world, wire, message);
}

static size_t plan(void *owner, struct replica_wish wishes[REPLICA_MAX_SEATS])
{
    const struct world *world = ((struct world_node *)owner)->world;
    size_t count = 0;
    for (size_t i = 0; i < world->size; i++) {
        if (world->nodes[i].planned)
            wishes[count++] = (struct replica_wish){i + 1, world->nodes[i].may_vote};
    }
    return count;
}

static void empty_wire(struct world_wire *wire)
{
    for (size_t i = 0; i < wire->packets.count; i++)
        slice_free(RING_AT(&wire->packets, struct packet, i)->bytes);
    ring_deinit(&wire->packets);
}

static void tell_link(struct world_node *node, const struct world_node *other, enum raft_link_state state)
{
    empty_wire(&node->world->wires[other->index][node->index]);
    if (node->running)
        raft_link(world_enter(node), other->index + 1, state);
}

void world_link(struct world_node *a, struct world_node *b, bool up)
{
    if (a == b)
        return;
    tell_link(a, b, RAFT_LINK_DOWN);
    tell_link(b, a, RAFT_LINK_DOWN);
    if (up && a->running && b->running) {
        tell_link(a, b, RAFT_LINK_UP);
        tell_link(b, a, RAFT_LINK_UP);
    }
}

void world_isolate(struct world_node *node, bool cut)
{
    struct world *world = node->world;
    for (size_t i = 0; i < world->size; i++)
        world->wires[i][node->index].cut = world->wires[node->index][i].cut = cut;
}

static void cut_entries(struct world_disk *disk, uint64_t first)
{
    while (disk->entries.count && disk->first + disk->entries.count > first)
        blob_unref(RING_AT(&disk->entries, struct journal_entry, --disk->entries.count)->data);
    if (!disk->entries.count)
        disk->first = first;
}

void world_wipe(struct world_node *node)
{
    cut_entries(&node->disk, 0);
    ring_deinit(&node->disk.entries);
    blob_unref(node->disk.image);
    node->disk = (struct world_disk){0};
}

static void store(struct world_node *node)
{
    struct world_disk *disk = &node->disk;
    const struct engine_write *write = &node->write;
    if (write->image) {
        world_wipe(node);
        disk->image = blob_ref(write->image);
    }
    cut_entries(disk, write->first);
    audit_require(node->world, disk->first + disk->entries.count == write->first, "a write leaves a gap in the log");
    for (size_t i = 0; i < write->entry_count; i++) {
        *RING_PUSH(&disk->entries, struct journal_entry) = write->entries[i];
        blob_ref(write->entries[i].data);
    }
    disk->ballot = write->ballot;
    disk->commit = write->commit;
}

static void end_write(struct world_node *node, bool succeeded)
{
    if (!node->db.writing)
        return;
    if (succeeded || chance(node->world, 30))
        store(node);
    world_enter(node);
    engine_end_write(&node->db, &node->write, succeeded);
}

static void load(struct world_node *node)
{
    const struct world_disk *disk = &node->disk;
    bool loaded = engine_load_image(&node->db, blob_slice(disk->image));
    for (size_t i = 0; loaded && i < disk->entries.count; i++) {
        const struct journal_entry *entry = RING_AT(&disk->entries, struct journal_entry, i);
        struct raft_wire_entry wire = {entry->term, entry->kind, blob_slice(entry->data)};
        loaded = engine_load_entry(&node->db, disk->first + i, &wire);
    }
    audit_require(node->world, loaded && engine_load_ballot(&node->db, disk->ballot, disk->commit),
                  "what was stored does not load");
}

void world_start(struct world_node *node)
{
    struct world *world = node->world;
    struct engine_setup setup = {.node = node->index + 1,
                                 .incarnation = ++node->incarnation,
                                 .seed = world_random(world, UINT64_MAX),
                                 .ram = node->ram,
                                 .tuning = world->tuning,
                                 .hooks = {.owner = node, .send = send_message, .plan = plan},
                                 .wake = wake,
                                 .clock_ms = clock_ms};
    engine_init(&node->db, &setup);
    if (node->disk.image)
        load(node);
    node->running = node->awake = true;
    node->paused = false;
    audit_start(node);
    for (size_t i = 0; i < world->size; i++)
        world_link(node, &world->nodes[i], true);
}

void world_crash(struct world_node *node, bool noticed)
{
    struct world *world = node->world;
    end_write(node, false);
    engine_deinit(&node->db);
    node->running = false;
    node->crashed_ms = world->now_ms;
    for (size_t i = 0; noticed && i < world->size; i++) {
        if (!world->wires[node->index][i].cut)
            tell_link(&world->nodes[i], node, RAFT_LINK_GONE);
    }
}

bool world_force(struct world_node *node)
{
    if (node->ram || !node->db.raft.stored)
        return false;
    end_write(node, true);
    raft_force(world_enter(node));
    audit_new_era(node);
    if (engine_begin_write(&node->db, true, &node->write))
        end_write(node, true);
    return true;
}

bool world_set_ram(struct world_node *node, bool ram)
{
    world_enter(node);
    if (ram == node->ram || engine_votes(&node->db))
        return false;
    end_write(node, true);
    world_wipe(node);
    engine_set_ram(&node->db, ram);
    node->ram = ram;
    return true;
}

static void deliver(struct world_node *node, size_t from)
{
    struct world *world = node->world;
    struct world_wire *wire = &world->wires[from][node->index];
    while (wire->packets.count && RING_AT(&wire->packets, struct packet, 0)->due_ms <= world->now_ms) {
        struct slice bytes = RING_AT(&wire->packets, struct packet, 0)->bytes;
        ring_pop(&wire->packets);
        audit_require(world, raft_receive(world_enter(node), from + 1, bytes), "a peer's message is refused");
        if (chance(world, world->repeat_percent))
            enqueue(world, wire, bytes);
        slice_free(bytes);
    }
}

static void step(struct world_node *node)
{
    struct world *world = node->world;
    for (size_t from = 0; from < world->size; from++)
        deliver(node, from);
    if (world->now_ms >= node->write_done_ms)
        end_write(node, !node->disk_full);
    if (!node->awake && world->now_ms < engine_deadline_ms(&node->db))
        return;
    world_enter(node);
    for (int runs = 0; node->awake && runs < MAX_RUNS_IN_A_STEP; runs++) {
        node->awake = false;
        if (engine_run(&node->db))
            node->awake = true;
        audit_node(node);
    }
    if (engine_begin_write(&node->db, false, &node->write))
        node->write_done_ms = world->now_ms + 1 + world_random(world, node->disk_delay_ms + 1);
}

/* A real plan is in the tables, so a change to it is an event on every node. */
static void notice_plan(struct world *world)
{
    uint64_t plan_bits = 0;
    for (size_t i = 0; i < world->size; i++)
        plan_bits = plan_bits << 2 | (uint64_t)world->nodes[i].planned << 1 | world->nodes[i].may_vote;
    for (size_t i = 0; i < world->size && plan_bits != world->plan_bits; i++)
        world->nodes[i].awake = true;
    world->plan_bits = plan_bits;
}

/* The cluster dials a dead node at doubling intervals, and each dial is refused. */
static void redial(struct world_node *node)
{
    struct world *world = node->world;
    for (size_t i = 0; i < world->size; i++) {
        uint64_t dead_ms = world->now_ms - world->nodes[i].crashed_ms;
        if (!world->nodes[i].running && !(dead_ms & (dead_ms + 1)) && !world->wires[i][node->index].cut &&
            raft_link_state(&node->db.raft, i + 1) == RAFT_LINK_GONE)
            tell_link(node, &world->nodes[i], RAFT_LINK_GONE);
    }
}

void world_run(struct world *world, uint64_t duration_ms)
{
    notice_plan(world);
    for (uint64_t end_ms = world->now_ms + duration_ms; world->now_ms < end_ms;) {
        world->now_ms++;
        for (size_t i = 0; i < world->size; i++) {
            if (!world->nodes[i].running || world->nodes[i].paused)
                continue;
            redial(&world->nodes[i]);
            step(&world->nodes[i]);
        }
        audit_world(world);
    }
}

bool world_await(struct world *world, bool (*condition)(struct world *world), uint64_t limit_ms)
{
    for (uint64_t end_ms = world->now_ms + limit_ms; !condition(world); world_run(world, 1)) {
        if (world->now_ms >= end_ms)
            return false;
    }
    return true;
}

struct world *world_new(uint64_t seed, const char *kinds, struct engine_tuning tuning)
{
    struct world *world = xcalloc(1, sizeof *world);
    world->seed = seed;
    world->random = seed * 0x9e3779b97f4a7c15U;
    world->now_ms = START_MS;
    world->size = strlen(kinds);
    world->tuning = tuning;
    world->audit = audit_new();
    for (size_t i = 0; i < world->size; i++)
        world->nodes[i] =
            (struct world_node){.world = world, .index = i, .ram = kinds[i] == 'r', .planned = true, .may_vote = true};
    for (size_t i = 0; i < world->size; i++)
        world_start(&world->nodes[i]);
    engine_found(&world->nodes[0].db);
    return world;
}

void world_free(struct world *world)
{
    for (size_t i = 0; i < world->size; i++) {
        if (world->nodes[i].running)
            world_crash(&world->nodes[i], false);
        world_wipe(&world->nodes[i]);
        for (size_t to = 0; to < world->size; to++)
            empty_wire(&world->wires[i][to]);
    }
    audit_free(world->audit);
    free(world);
}

struct world_node *world_leader(struct world *world)
{
    struct world_node *leader = NULL;
    for (size_t i = 0; i < world->size; i++) {
        struct world_node *node = &world->nodes[i];
        if (node->running && node->db.raft.leading &&
            (!leader || node->db.raft.ballot.term > leader->db.raft.ballot.term))
            leader = node;
    }
    return leader;
}

/* Each disk node that may vote does, or else the last one does, with as many RAM nodes as leave them a majority. */
static bool seats_as_planned(const struct world *world, const struct roster *roster)
{
    size_t willing[2] = {0}, voters[2] = {0}, unwilling_voters = 0;
    for (size_t i = 0; i < world->size; i++) {
        const struct world_node *node = &world->nodes[i];
        const struct seat *seat = roster_find(roster, i + 1);
        bool votes = seat && seat->life, wishes = node->planned && node->may_vote;
        if (node->planned ? !seat : seat && !votes)
            return false;
        if (votes && node->running && seat->life != node->db.raft.ballot.life)
            return false;
        willing[node->ram] += wishes;
        voters[node->ram] += votes;
        unwilling_voters += votes && !wishes;
    }
    if (!willing[false])
        return voters[false] == 1 && !voters[true];
    return !unwilling_voters && voters[false] == willing[false] &&
           voters[true] == min_u64(willing[true], willing[false] - 1);
}

bool world_calm(struct world *world)
{
    const struct world_node *leader = world_leader(world);
    if (!leader || !seats_as_planned(world, &leader->db.roster))
        return false;
    const struct raft *raft = &leader->db.raft;
    for (size_t i = 0; i < world->size; i++) {
        const struct world_node *node = &world->nodes[i];
        if (node->running && roster_find(&leader->db.roster, i + 1) &&
            (!node->db.trusted || !mnesia_current(&node->db) || node->db.raft.ballot.term != raft->ballot.term ||
             node->db.raft.applied != journal_last(&raft->journal) || !list_empty(&node->db.proposals.batches) ||
             !list_empty(&node->db.proposals.settling)))
            return false;
    }
    return true;
}

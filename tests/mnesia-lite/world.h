/* Several engines in one process, with a fake clock, network and disks. A seed decides everything that is random.
 * audit.h checks safety whenever an engine has run. Node i has the id i + 1. */
#pragma once
#include "mnesia-lite/engine.h"

enum { WORLD_NODES = 7 };

struct world_disk {
    struct raft_ballot ballot;
    uint64_t commit;
    struct blob *image;
    uint64_t first;
    struct ring entries;
};

struct world_node {
    struct mnesia db;
    struct world *world;
    size_t index;
    bool running, paused, ram, awake;
    bool planned, may_vote;
    uint64_t incarnation, crashed_ms;
    struct world_disk disk;
    bool disk_full;
    uint64_t disk_delay_ms;
    struct engine_write write;
    uint64_t write_done_ms;
};

/* One direction of a link. */
struct world_wire {
    struct ring packets;
    bool cut;          /* Loses everything, and neither end is told. */
    uint64_t bytes;    /* All that was sent. */
    uint64_t delay_ms; /* On top of the world's. */
};

struct world {
    uint64_t seed, random, now_ms, plan_bits;
    size_t size;
    struct engine_tuning tuning;
    uint64_t max_delay_ms;
    unsigned loss_percent, repeat_percent; /* Real links do neither, but the core does not rely on that. */
    struct world_node nodes[WORLD_NODES];
    struct world_wire wires[WORLD_NODES][WORLD_NODES];
    bool disk_lost, member_removed;
    struct audit *audit;
};

/* `kinds` has a letter for each node: d for disk and r for RAM. All run, linked and planned as voters, and the first
 * has founded the cluster. */
struct world *world_new(uint64_t seed, const char *kinds, struct engine_tuning tuning);
void world_free(struct world *world);

/* A number below the bound. */
uint64_t world_random(struct world *world, uint64_t bound);
void world_run(struct world *world, uint64_t duration_ms);
/* Runs until the condition holds, and gives whether it did in time. */
bool world_await(struct world *world, bool (*condition)(struct world *world), uint64_t limit_ms);

/* Loads the node from its disk, and links it to all that run. */
void world_start(struct world_node *node);
/* A write in progress takes effect or not. If `noticed`, the others see the links close and the port refuse. */
void world_crash(struct world_node *node, bool noticed);
/* On a node that does not run. */
void world_wipe(struct world_node *node);
/* Closes or opens a link, and both ends are told. */
void world_link(struct world_node *a, struct world_node *b, bool up);
/* Cuts or mends each wire to and from the node. */
void world_isolate(struct world_node *node, bool cut);
/* These are replica_force and replica_set_ram. Each does nothing and gives false where that would refuse. */
bool world_force(struct world_node *node);
bool world_set_ram(struct world_node *node, bool ram);
/* Tells the engine the time, and has it run in the next step. */
struct raft *world_enter(struct world_node *node);

/* The running leader of the latest term, or NULL. */
struct world_node *world_leader(struct world *world);
/* True once there is a leader, the seats are as planned, and each running member is trusted, current and up to date. */
bool world_calm(struct world *world);

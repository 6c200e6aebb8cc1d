/* Whole nodes in one process: the shipped cluster, tables, mirror groups, queues and store, on simulated machines.
 * docs/guarantees.md says what is checked. One seed decides everything, and TRACE=1 prints the run.
 *
 *   test_cluster_sim.c   faults at random
 *   test_stories.c       faults that chance finds too seldom
 *   sim_world.c          time, and the recovery that must follow every run
 *   sim_client.c         the load
 *   sim_oracle.c         the promises
 *   sim_stream.c         a stream, with its own load and promises
 *   sim_node.c           what broker/node does for a real process
 *   fake_*.h             what stands in for the loop, sockets and files at link time */
#pragma once
#include "broker/queue/handle.h"
#include "cluster/identity.h"
#include "cluster/lifecycle.h"
#include "cluster/placement.h"
#include "common/ring.h"
#include "mnesia-lite/raft.h"
#include "tests/support/fake_disk.h"

#define NEVER UINT64_MAX
#define MS UINT64_C(1000)
#define SECOND (1000 * MS)

/* A slot is a queue's name. The first takes the others' dead letters, and is never purged or deleted. */
enum { SIM_NODES = 5, SIM_SLOTS = 3, DEAD_SLOT = 0 };

#define SIM_STREAM "S"

struct loop {
    struct list deferred, flushes, yielded, workers;
    struct timer **timers; /* The next to run is last. */
    size_t timer_count, timer_capacity;
};

struct stored_tables {
    struct raft_ballot ballot;
    uint64_t commit, first;
    struct blob *image;
    struct buf entries; /* Encoded, each with its length before it. */
};

struct machine {
    struct loop loop;
    struct list streams;
    struct listener *listener;
    uint64_t due_us;
    bool powered, running, paused;
    bool crashing; /* The process is being taken apart, and nothing that it does has any effect. */

    struct fake_disk *disk;
    uint64_t disk_us, stalled_until_us;
    bool tables_failing;
    struct stored_tables tables;
    struct buf identity;
};

/* One channel's use of one queue. */
struct sim_client {
    struct sim_node *node;
    size_t slot;
    struct handle *handle;
    struct consumer *consumer;
    bool no_ack, paused, getting_no_ack;
    struct ring holds;
    struct handle_call consume, get, purge, other;
    struct mnesia_call declare;
    uint64_t drained_id;     /* The last that its consumer got while draining. */
    uint64_t declared_after; /* The log index that its node had applied. */
};

struct sim_node {
    struct machine machine;
    size_t index;
    char name[8];
    bool ram;
    uint64_t id;

    struct cluster *cluster;
    struct store *store;
    struct queues *queues;
    struct cluster_watcher watcher, client_watcher;
    struct mnesia_subscriber policies, rows;
    struct cluster_op stop;
    bool stopping, stopped;
    struct handle *route;

    struct sim_client clients[SIM_SLOTS];
    struct publisher publisher;
    struct timer act;
    size_t pending; /* Publishes without an outcome. */

    /* The oracle's. */
    bool victim;  /* A fault is aimed at it, so its clients may notice. */
    uint32_t era; /* Changes whenever `victim` does. */
    uint64_t applied, session, session_seen_us, ended_session;
    const struct queues *queues_seen;
    uint64_t led[SIM_SLOTS];
};

struct sim_slot {
    struct slice name;
    struct buf arguments;
    bool durable, quorum, auto_delete;
    bool waived;  /* It has had a policy that trades safety away. */
    bool steered; /* An order or a policy may choose its master. */
};

struct sim {
    uint64_t seed, random, now_us;
    bool tracing;
    /* One fault at a time, each with a majority and a synchronised copy left, so no surviving client may notice. */
    bool gentle;
    size_t letters_slot; /* Where dead letters go. */
    bool plain;          /* Queues are declared on the first node, and messages have no options. */
    bool streaming;      /* There is a stream beside the queues. */
    size_t node_count;
    struct sim_node nodes[SIM_NODES];
    struct sim_node *current; /* Whose code is running, or NULL. */
    struct sim_slot slots[SIM_SLOTS];

    bool cut[SIM_NODES][SIM_NODES]; /* From, to. */
    uint64_t latency_us, disk_us, congested_bytes, cache_bytes;
    uint32_t spike_one_in, transient_percent, largest_bytes;

    bool loaded, draining; /* Clients act at random, or only consume and acknowledge. */
    uint64_t busy_until_us;
    bool row_changed, confirmed; /* Set when that happens, so that a fault can be timed by it. */
    bool rotten;                 /* Stored bytes have been changed. */
};

extern struct sim sim;

static inline uint64_t sim_below(uint64_t bound)
{
    uint64_t z = sim.random += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return (z ^ z >> 31) % bound;
}

static inline bool sim_one_in(uint64_t count)
{
    return sim_below(count) == 0;
}

PRINTF_LIKE(1, 2) void sim_print(const char *format, ...);
PRINTF_LIKE(1, 2) _Noreturn void sim_fail(const char *format, ...);

#define TRACE(...) (UNLIKELY(sim.tracing) ? sim_print(__VA_ARGS__) : (void)0)
#define EXPECT(condition, ...) (LIKELY(condition) ? (void)0 : sim_fail(__VA_ARGS__))
#define each_node(node) for (struct sim_node * (node) = sim.nodes; (node) < sim.nodes + sim.node_count; (node)++)

/* fake_process.h */
void machine_start(struct machine *machine);
void machine_pass(struct machine *machine);
/* Lets the workers get part of the way through their jobs, and cuts the process off from its disk and its peers. */
void machine_crash(struct machine *machine, bool power_lost);
/* Call once all that the process owned is freed. */
void machine_exit(struct machine *machine);
void machine_erase(struct machine *machine);

/* sim_node.c */
enum sim_policy {
    POLICY_ALL,
    POLICY_TWO,
    POLICY_LISTED,
    POLICY_NONE, /* From here on, a queue may have only one synchronised copy. */
    POLICY_MANUAL,
    POLICY_ONE_LISTED,
    POLICY_ASYNC, /* From here on, confirmed messages may be lost. */
    POLICY_PROMOTE_ANY,
    POLICY_COUNT,
};

void sim_node_start(struct sim_node *node);
void sim_node_crash(struct sim_node *node, bool power_lost);
/* Begins a clean stop. Call sim_node_exit once `stopped` is set. */
void sim_node_stop(struct sim_node *node);
void sim_node_exit(struct sim_node *node);
/* Up, not paused, and open to clients. */
bool sim_node_serves(const struct sim_node *node);
struct handle *sim_node_find(const struct sim_node *node, size_t slot);
void sim_node_set_policy(struct sim_node *node, size_t slot, enum sim_policy policy);

/* sim_world.c. A run is sim_begin, any changes to the settings, sim_form, the faults, and sim_recover. */
/* Sets up three disk nodes, durable queues and a quick network. */
void sim_begin(uint64_t seed);
void sim_form(const enum sim_policy policies[SIM_SLOTS]);
/* Heals all, demands equal copies, drains every queue, has the oracle account for every message, and frees all. */
void sim_recover(void);
/* Starts the nodes that are down, and waits until every queue has the synchronised copies that its policy asks for. */
void sim_settle(void);
/* Runs until that time, or until *sign is set. */
void sim_run_until(uint64_t end_us, const bool *sign);
void sim_run_for(uint64_t duration_us);
/* `obstacle` returns NULL once there is none. */
void sim_await(const char *(*obstacle)(void), uint64_t limit_us);
/* Lets the test act for a node, whose loop then runs. */
struct sim_node *sim_as(struct sim_node *node);
struct sim_node *sim_any_node(void);
/* The first node that takes itself for the master, or NULL. */
struct sim_node *sim_master_of(size_t slot);
void sim_set_cut(const struct sim_node *from, const struct sim_node *to);
/* Cuts the nodes of a bit mask off from the rest. */
void sim_partition(uint64_t side, bool outward, bool inward);
void sim_heal_network(void);
void sim_heal_node(struct sim_node *node);
void sim_heal_all(void);
/* Garbles a confirmed message on the node's disk. */
void sim_rot_disk(struct sim_node *node);

/* sim_client.c */
/* Decides how the queue of a slot is declared. */
void sim_choose_queue(size_t index);
void sim_clients_open(struct sim_node *node);
/* Cancels their consumers and requeues what they hold, as closing their connections would. */
void sim_clients_close(struct sim_node *node);
/* Makes every client act without rest for a while. */
void sim_clients_hurry(uint64_t duration_us);
void sim_client_declare(struct sim_client *client);
/* Each does nothing if the queue does not exist. The first returns the message's serial, or zero. */
uint32_t sim_client_publish(struct sim_client *client);
void sim_client_consume(struct sim_client *client);
void sim_client_settle_one(struct sim_client *client, enum settlement settlement);
void sim_client_settle_all(struct sim_client *client, enum settlement settlement);

/* sim_stream.c. Call the first before sim_form, for a run that is to have a stream. */
void sim_stream_begin(void);
/* As for a node's other clients. */
void sim_stream_open(struct sim_node *node);
void sim_stream_close(struct sim_node *node);
void sim_stream_wake(struct sim_node *node);
/* As sim_master_of. */
struct sim_node *sim_stream_master(void);
/* Declares the stream if need be. NULL once all its copies are synchronised. */
const char *sim_stream_obstacle(void);
/* Reads all of it, alone and as the group, and accounts for every message and offset. */
void sim_stream_audit(uint64_t limit_us);
void sim_stream_reset(void);

/* sim_oracle.c. Each fails the run if a promise is broken. */
void oracle_reset(void);
void oracle_watch(struct sim_node *node);
void oracle_after_pass(struct sim_node *node);
/* Makes a message, and notes that it is about to be published. */
struct blob *oracle_compose(const struct sim_client *client, uint32_t *serial);
void oracle_outcome(const struct sim_node *node, uint32_t serial, enum outcome outcome);
enum outcome oracle_outcome_of(uint32_t serial);
/* Returns the message's serial. */
uint32_t oracle_delivery(const struct sim_client *client, const struct delivery *delivery);
void oracle_settle(const struct sim_client *client, uint32_t serial, enum settlement settlement);
void oracle_declared(const struct sim_client *client);
void oracle_purge(const struct sim_client *client, bool begins);
void oracle_delete(const struct sim_client *client);
/* A request failed, and a client was cancelled or disconnected. */
void oracle_refusal(const struct sim_client *client, const char *how);
void oracle_disturbed(const struct sim_node *node, const char *how);
/* The bytes that mark a message which was confirmed a while ago and is still queued. Empty if none was found. */
struct slice oracle_pick_stored(void);
/* Call once every queue is empty. */
void oracle_final(void);

/* Nodes of any number of clusters in one process, on loopback.
 *
 * Each node has its own loop, so it can be paused, and is reached through a relay, so its links can be cut. Nothing
 * runs between the calls that step the bed. A wait that never ends fails the test. */
#pragma once
#include "cluster/lifecycle.h"

#include <check.h>

enum { BED_MAX_NODES = 8, BED_SILENCE_MS = 300 };

struct bed_node {
    /* Change these at will; they apply from the next start. */
    struct cluster_config config;
    char name[64];
    /* Optional. They run just after cluster_open and just before cluster_free, for the layers above. */
    void (*on_open)(struct bed_node *node);
    void (*on_close)(struct bed_node *node);
    void *owner;

    struct cluster *cluster; /* NULL while it is not running. */
    struct cluster_address address;
    char dir[128];
    bool paused;
    unsigned sessions_lost, blanks;

    struct bed *bed;
    char bind[16];
    struct cluster_watcher watcher;
    struct listener *relay;
    bool cut_from[BED_MAX_NODES];
};

struct bed {
    struct bed_node nodes[BED_MAX_NODES];
    size_t count;
    struct log log; /* Silent unless BED_LOG is set in the environment. */
    char dir[64];
    unsigned addresses;
    struct loop *loop;
    struct net *net;
    struct list pipes;
    struct bed_node *stepped; /* Whose pass ran last, and so who dialled. */
};

struct bed *bed_new(void);
/* Kills the nodes and removes their directories. */
void bed_free(struct bed *bed);

/* A blank node that is not running. */
struct bed_node *bed_add(struct bed *bed);
/* Adds and starts one node for each letter, 'd' for disk and 'r' for RAM, and joins the rest to the first. */
struct bed_node *bed_cluster(struct bed *bed, const char *types);
/* Gives a node that is not running a new address, and the name that goes with it. */
void bed_move(struct bed_node *node);
void bed_wipe(struct bed_node *node);

MUST_USE bool bed_try_start(struct bed_node *node, struct error *error);
/* Does not wait until it is ready. */
void bed_start(struct bed_node *node);
void bed_kill(struct bed_node *node);
void bed_stop(struct bed_node *node);

/* Nothing passes between the two, not even the end of a connection. */
void bed_cut(struct bed_node *one, struct bed_node *other);
void bed_isolate(struct bed_node *node);
void bed_heal(struct bed *bed);

/* One pass of every node that runs. */
void bed_step(struct bed *bed);
void bed_run_for(struct bed *bed, uint64_t duration_ms);
uint64_t bed_deadline_ms(struct bed *bed);

#define BED_UNTIL(bed, condition)                                                  \
    for (uint64_t deadline_ms = bed_deadline_ms(bed); !(condition); bed_step(bed)) \
        if (loop_now_ms((bed)->loop) > deadline_ms)                                \
    ck_abort_msg("gave up waiting for %s", #condition)

/* Waits until each running node has a session, and the running members of each cluster agree, lead and are linked. */
void bed_settle(struct bed *bed);
/* The running member of this node's cluster that leads, once there is one. */
struct bed_node *bed_leader(struct bed_node *node);

/* Pass `&outcome.op` to an operation, after bed_expect. */
struct bed_outcome {
    struct cluster_op op;
    bool done;
    struct error error;
};

struct cluster_op *bed_expect(struct bed_outcome *outcome);
/* Waits for the operation. Returns its error's text, which is empty on success. */
const char *bed_await(struct bed *bed, struct bed_outcome *outcome);
/* The join must succeed. */
void bed_join(struct bed_node *node, const struct bed_node *seed, bool ram);
/* Waits until every member has applied the transaction, or it has failed. */
enum mnesia_result bed_commit(struct bed_node *node, struct mnesia_txn *txn);

/* Records with no value in a table that no layer uses, for seeing what is replicated, kept or lost. */
enum { BED_TABLE = MNESIA_TABLES - 1 };
struct mnesia_txn *bed_record(const char *key, struct mnesia_ref parent);
/* Writes one with no parent, which must succeed. */
void bed_put(struct bed_node *node, const char *key);
bool bed_has(const struct bed_node *node, const char *key);

/* Its pointers are borrowed until the bed steps. */
struct cluster_status bed_status(const struct bed_node *node);
bool bed_complains(const struct bed_node *node, const char *words);

#define BED_ASSERT_CONTAINS(text, words)                                                 \
    do {                                                                                 \
        const char *whole = (text);                                                      \
        ck_assert_msg(strstr(whole, words), "'%s' does not contain '%s'", whole, words); \
    } while (0)

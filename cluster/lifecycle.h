/* Opening, joining, leaving and stopping a node's part in a cluster.
 *
 * A node is always in exactly one cluster, or on its way into one. A node with an empty data directory is *blank*: it
 * founds a cluster of one unless it has seeds. Watch with cluster.h for on_ready, on_blank and on_session_lost. */
#pragma once
#include "cluster/cluster.h"
#include "cluster/cookie.h"
#include "common/log.h"
#include "common/stream.h"

enum { CLUSTER_DEFAULT_PORT = 25672, CLUSTER_NAME_BYTES = 256 };

struct cluster_address {
    char host[CLUSTER_NAME_BYTES];
    uint16_t port;
};

/* Reads HOST, HOST:PORT, [IPV6]:PORT or a bare IPv6 address, each with an optional NAME@ before it. */
MUST_USE bool cluster_address_parse(const char *text, struct cluster_address *out, struct error *error);

/* The first three are borrowed until cluster_free. The rest is copied. */
struct cluster_config {
    struct loop *loop;
    struct net *net;
    const struct log *log;
    const char
        *data_dir;    /* It exists, and the caller has locked it. The cluster owns `identity*` and `tables*` in it. */
    const char *name; /* NAME@HOST. Other nodes dial HOST. */
    const char *bind; /* NULL for every interface. */
    uint16_t port;    /* 0 picks a free one. */
    struct cookie_key key;
    uint64_t silence_ms; /* How long a peer may be silent before it is suspect. 0 means 2,000. */

    /* These matter only to a blank node. It joins the first seed that admits it, and keeps trying until one does.
     * The seeds may include the node itself, so that all nodes can share one list. If it is the first, and no other
     * seed that answers is in a cluster, it founds one. */
    const struct cluster_address *seeds;
    size_t seed_count;
    bool ram;
};

/* Reads the identity and the tables, and listens. No callback runs before the loop does, so subscribe, watch and serve
 * first. NULL on failure. */
struct cluster *cluster_open(const struct cluster_config *config, struct error *error);
/* Closes links at once, which peers take for a crash unless cluster_stop came first. Pending operations and calls are
 * dropped without their callbacks. Not inside a callback of the cluster or its tables. */
void cluster_free(struct cluster *cluster);

uint16_t cluster_port(const struct cluster *cluster);
/* By its name, or by its HOST or HOST:PORT. NULL if there is none. */
const struct member *cluster_find(const struct cluster *cluster, const char *name);

/* Lasts until the process ends. This node's member has it as soon as a majority has recorded it. */
void cluster_set_duty(struct cluster *cluster, enum duty duty);

/* Embed an operation in its owner. A zeroed one is idle. `done` runs once, in bounded time, never inside the function
 * that started it; `error` is NULL on success. One runs at a time, and others fail meanwhile. One that failed or was
 * interrupted can be run again. They know nothing of queues or users: the caller checks what would be lost. */
struct cluster_op {
    struct cluster_pending *pending; /* NULL while idle. */
    void (*done)(struct cluster_op *op, const struct error *error);
};

/* The operation goes on, but `done` will not run. Safe on an idle one. */
void cluster_abandon(struct cluster_op *op);

/* Moves a cluster of one into the seed's cluster, and ends once this node is ready there and has its vote. Nothing is
 * touched unless the seed would admit it; then the node turns blank. Succeeds at once if it is in that cluster. */
void cluster_join(struct cluster *cluster, const struct cluster_address *seed, bool ram, struct cluster_op *op);
/* Removes this node from its cluster, turns blank and founds a cluster of one. Needs a majority. A node that is alone,
 * or that its cluster has forgotten, only does the last two. This is `reset` too. */
void cluster_leave(struct cluster *cluster, struct cluster_op *op);
/* As cluster_leave, but tells nobody: the others must forget this node. */
void cluster_force_reset(struct cluster *cluster, struct cluster_op *op);
/* Removes a member that is down. With `offline` it works without a majority, as cluster_force_boot does. */
void cluster_forget(struct cluster *cluster, uint64_t node, bool offline, struct cluster_op *op);
/* For a disk node without a majority: makes it the only voter, so that its tables become the cluster's. The others
 * stay members, and take its tables when they return. Changes that it had not received are lost. */
void cluster_force_boot(struct cluster *cluster, struct cluster_op *op);
/* The last disk node cannot become a RAM node. */
void cluster_change_type(struct cluster *cluster, bool ram, struct cluster_op *op);
/* Call once queues are handed over and clients closed. Ends the session, hands over leadership, and gives up the vote
 * where that keeps the rest running. It interrupts any other operation and never fails. Then call cluster_free. */
void cluster_stop(struct cluster *cluster, struct cluster_op *op);

struct cluster_node_status {
    const struct member *member;
    bool running; /* It has a session, and this node hears it or the leader. */
    bool linked;  /* It is this node, or this node hears it. */
    bool voter;
};

struct cluster_status {
    uint64_t leader;        /* Zero if none is known. */
    bool majority;          /* This node is in touch with a working majority. */
    size_t spare_failures;  /* How many more nodes, whichever they are, can fail before the majority is lost. */
    uint32_t feature_level; /* The highest that every member understands. */
    const char *problem;    /* NULL, or why this node is not a working member and what to do. */
    size_t count;
    struct cluster_node_status nodes[CLUSTER_MAX_MEMBERS]; /* Oldest first. */
};

/* The pointers in it are borrowed until control returns to the loop. */
void cluster_get_status(const struct cluster *cluster, struct cluster_status *out);

/* One node's state in its cluster, shared by the modules behind cluster.h, lifecycle.h and rpc.h.
 *
 * Events only change this state and ask for a *review*. The review runs once the stack has unwound, compares what is
 * with what should be, and acts. So no step depends on the order in which events came.
 *
 * Silence is counted in ticks of this node's own timer, not in time. A node that was paused has not ticked, so it does
 * not take its own absence for its peers'. */
#pragma once
#include "cluster/census.h"
#include "cluster/identity.h"
#include "cluster/link.h"
#include "cluster/rpc.h"
#include "cluster/wire.h"
#include "common/map.h"
#include "mnesia-lite/replica.h"

enum { SILENCE_TICKS = 10 };

struct link_server {
    bool (*on_frame)(void *owner, uint64_t node, struct slice frame);
    void *owner;
};

struct rpc_server {
    void (*on_request)(void *owner, struct rpc_request *request, struct slice body);
    void *owner;
};

struct cluster {
    struct loop *loop;
    struct net *net;
    const struct log *log;
    char *data_dir;
    char name[CLUSTER_NAME_BYTES];
    struct cluster_address address;
    uint64_t silence_ms, started_wall_ms;

    /* lifecycle.c */
    struct identity identity;
    struct mnesia *db;
    struct census census;
    struct timer tick;
    uint64_t ticks, ticked_ms;
    struct task review;
    struct error problem; /* Its text is empty if there is none. */
    bool identity_unsaved;
    struct rebirth *rebirth;

    /* cluster.c */
    struct list watchers;
    struct link_server link_servers[LINK_SERVICES];
    bool ready, members_changed;
    uint64_t leader, session; /* As the watchers were last told. */

    /* peer.c and greeting.c */
    struct psk psk;
    struct listener *listener;
    struct list strangers, clients; /* Links that have sent no hello yet, and links from programs. */
    size_t stranger_count;
    uint64_t warned_ms;
    struct peer *peers[MAX_PEERS];
    size_t peer_count;
    bool report_changed;

    /* relay.c */
    struct list relays;

    /* sessions.c */
    struct mnesia_call own_change, accusation;
    uint64_t uptime_witnessed;
    uint64_t outranked_tick; /* Since when another voter has been better connected than this leader, or zero. */
    enum duty duty;
    bool abstaining, stopping;

    /* admission.c and operations.c */
    struct list admissions, operations;
    struct seeking *seeking;
    struct cluster_pending *operation; /* The one that is running. */
    bool moving;                       /* It takes this node to another cluster. */

    /* rpc.c */
    struct rpc_server rpc_servers[RPC_SERVICES];
    struct idmap calls;
    struct list requests, rounds;
    uint64_t last_call;
};

/* Safe anywhere. */
void cluster_review(struct cluster *cluster);

/* True if the node is in a cluster that accepts it, and is not changing to another. */
bool cluster_in_good_standing(const struct cluster *cluster);
/* This node's entry in the census, or NULL. */
const struct census_entry *cluster_own_entry(const struct cluster *cluster);
/* The members, as the tables show them. */
void cluster_list_contacts(const struct cluster *cluster, struct contacts *out);
/* True if the node's cluster has another member, as far as it knows. */
bool cluster_has_fellows(const struct cluster *cluster);
/* Sets why the node is not a working member, and logs it if that is news. */
void cluster_set_problem(struct cluster *cluster, const char *text);
/* The cluster has refused this node for good. */
void cluster_cast_out(struct cluster *cluster, enum standing standing);

/* These run the watchers' callbacks. The first two do nothing if there is no news. */
void cluster_tell_members(struct cluster *cluster);
void cluster_tell_ready(struct cluster *cluster, bool ready);
void cluster_tell_blank(struct cluster *cluster);
void cluster_tell_link(struct cluster *cluster, uint64_t node, bool up);
void cluster_tell_drain(struct cluster *cluster, uint64_t node);

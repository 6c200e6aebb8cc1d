/* How a node gets into a cluster: it asks a member, over a client connection, to add it to the census.
 * It has no vote until it has caught up and opened a session, so a node that never arrives does no harm. */
#pragma once
#include "cluster/state.h"

/* The numbers never change. */
enum admission_answer {
    ADMISSION_GRANTED = 0,
    ADMISSION_REFUSED = 1,
    ADMISSION_ALREADY = 2,    /* The two are in one cluster. */
    ADMISSION_SELF = 3,       /* The node has asked itself. */
    ADMISSION_NO_CLUSTER = 4, /* The other node is blank too. */
    ADMISSION_UNREACHED,      /* Never sent. The request was not made. */
};

/* Embed one in its owner. After ADMISSION_GRANTED the node's rebirth has begun. Otherwise `error` says why not. */
struct application {
    void (*done)(struct application *application, enum admission_answer answer, const struct error *error);
    struct cluster *cluster;
    struct rpc_call call; /* For rpc_abandon. */
    struct cluster_address seed;
    uint64_t node;
    bool ram;
};

void admission_apply(struct cluster *cluster, const struct cluster_address *seed, bool ram,
                     struct application *application);

/* Answers other nodes' applications, until admission_close. */
void admission_open(struct cluster *cluster);
void admission_close(struct cluster *cluster);

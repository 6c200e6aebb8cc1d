/* Logs, on every node, how the cluster changes: who joins, leaves, comes up and goes down, and who leads. */
#pragma once
#include "cluster/lifecycle.h"

struct chronicle {
    struct cluster_watcher watcher;
    const struct cluster *cluster;
    const struct log *log;
    uint64_t leader;
    size_t count;
    struct known_member {
        uint64_t id, session;
        char *name;
    } members[CLUSTER_MAX_MEMBERS];
};

void chronicle_init(struct chronicle *chronicle, struct cluster *cluster, const struct log *log);
void chronicle_deinit(struct chronicle *chronicle);

/* Tells a member that is frozen or gone from one that is only busy, sooner than the cluster does, for callers that must
 * not be kept waiting. Pings are sent only while someone asks. */
#pragma once
#include "cluster/rpc.h"

/* A zeroed pulse is idle. */
struct pulse {
    struct beat {
        struct rpc_call ping;
        uint64_t node, sent_ms;
    } beats[CLUSTER_MAX_MEMBERS];
};

enum { PULSE_PATIENCE_MS = 600 };

/* Ask again and again while waiting. True once the member has left a ping unanswered that long, or has no link. */
bool pulse_lost(struct pulse *pulse, struct loop *loop, struct cluster *cluster, uint64_t node);
void pulse_deinit(struct pulse *pulse);

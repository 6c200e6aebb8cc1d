/* Which definitions are known to be in force on every node.
 *
 * A redeclare needs no transaction, except in the moment after another client's declare has reached this node and
 * perhaps not the others. Its reply must then wait as the creator's does. */
#pragma once
#include "cluster/cluster.h"
#include "common/loop.h"

struct spread {
    struct loop *loop;
    struct cluster *cluster;
    uint64_t latest;     /* The stamp of the newest queue, exchange or binding here. */
    uint64_t everywhere; /* Those up to this stamp have spread. */
    uint64_t ageing;     /* As will those up to this one, when the timer runs. */
    struct timer timer;
    struct spread_watch {
        struct mnesia_subscriber subscriber;
        struct spread *spread;
    } watches[3];
};

void spread_init(struct spread *spread, struct loop *loop, struct cluster *cluster);
void spread_deinit(struct spread *spread);

/* True if a reply about the record with this `created` stamp must wait for a barrier. A node without a lease makes no
 * promise about the others, and does not wait. */
bool spread_in_doubt(const struct spread *spread, uint64_t stamp);
/* A transaction that was submitted when `latest` had this value is in force everywhere. */
void spread_confirm(struct spread *spread, uint64_t latest);
/* The node is changing cluster, so stamps start again. */
void spread_reset(struct spread *spread);

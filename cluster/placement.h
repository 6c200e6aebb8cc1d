/* A group's row in the tables: which nodes hold copies of it, and the rules for changing that. No I/O.
 *
 * A *synchronised* copy holds every confirmed message. The master is always one. Each master takes its ids from its
 * own block of sequences, so no id is ever used twice. docs/formats/queues.md has the bytes. */
#pragma once
#include "cluster/cluster.h"

#define PLACEMENT_ID_BLOCK (UINT64_C(1) << 34)
#define PLACEMENT_NOBODY SIZE_MAX

struct copy {
    uint64_t node, incarnation;
    uint64_t number; /* Tells it from an earlier copy on the same node. */
    bool synchronised;
    bool counted; /* It has been synchronised at some time, so a quorum is a majority of such copies. */
};

struct placement {
    bool durable;
    uint64_t epoch;    /* Rises with each change of master. */
    uint64_t id_floor; /* Where the block of the master's recorded incarnation starts. */
    uint64_t copies_made;
    size_t count;
    struct copy copies[CLUSTER_MAX_MEMBERS]; /* The master, then the slaves, oldest first. */
};

/* Where a group's owner wants its copies. */
struct wish {
    size_t copies;     /* With the master's. */
    size_t node_count; /* If not zero, only these nodes are eligible. */
    uint64_t nodes[CLUSTER_MAX_MEMBERS];
    bool quorum;             /* Confirm only with a majority synchronised, and do not replace a copy that is down. */
    bool ordered;            /* A synchronised slave gets each lane's entries in order, so that it holds a prefix. */
    bool manual_sync;        /* A new slave fetches old messages only when told to. */
    bool promote_on_failure; /* Even a slave that is not synchronised, here and below. */
    bool promote_on_shutdown;
    bool async_replication; /* Confirm and deliver without waiting for slaves. */
};

bool wish_allows(const struct wish *wish, uint64_t node);

/* `definition` is the owner's, and is kept as it is. */
void placement_encode(const struct placement *placement, struct slice definition, struct buf *out);
/* *definition points into the row. False if the row is malformed or of a newer version. */
MUST_USE bool placement_decode(struct slice row, struct placement *out, struct slice *definition);

/* The index of the node's copy, or PLACEMENT_NOBODY. */
size_t placement_find(const struct placement *placement, uint64_t node);

/* A new, empty group on `master`, with the slaves that can take part at once. `spread` varies the choice. */
void placement_init(struct placement *out, const struct cluster *cluster, uint64_t master, bool durable,
                    const struct wish *wish, uint64_t spread);

/* Where the block of this incarnation of the master starts. */
uint64_t placement_id_floor(const struct placement *placement, uint64_t incarnation);

/* True if this incarnation of the master's node may serve the group without a promotion. */
bool placement_serves(const struct placement *placement, uint64_t incarnation);
/* True if the master is down, or has restarted and may not serve. */
bool placement_vacant(const struct placement *placement, const struct cluster *cluster);
/* The copy that takes over a vacant group, or PLACEMENT_NOBODY. With `any`, it need not be synchronised. */
size_t placement_successor(const struct placement *placement, const struct cluster *cluster, bool any);
/* True if no copy can ever take over, so that the group must be deleted. */
bool placement_lost(const struct placement *placement, const struct cluster *cluster);

/* The oldest synchronised slave among those with the fullest duty, or PLACEMENT_NOBODY. */
size_t placement_relief(const struct placement *placement, const struct cluster *cluster);
/* True if a copy is on a node that is leaving. */
bool placement_evacuating(const struct placement *placement, const struct cluster *cluster);

/* Makes a copy the master, and the old master the youngest slave. That stays synchronised only in a hand-over. */
void placement_promote(struct placement *placement, const struct cluster *cluster, size_t index, bool hand_over);

/* Follows the members: forgets removed nodes, and makes a slave that restarted the youngest and not synchronised. */
void placement_follow(struct placement *placement, const struct cluster *cluster);

/* Adds slaves, or removes those that are no longer needed, towards the wish. `heir` is zero, or a node that must have
 * a copy. Returns the node that should become the master, or zero. */
uint64_t placement_fit(struct placement *placement, const struct cluster *cluster, const struct wish *wish,
                       uint64_t heir, uint64_t spread);

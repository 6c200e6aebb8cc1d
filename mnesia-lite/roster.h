/* Who is in the Raft group: what the paper calls a configuration.
 *
 * A node's *life* is a random number that lasts as long as its memory of votes and entries. A voter's seat names one
 * life, and what the same node says in another life counts for nothing. */
#pragma once
#include "common/buf.h"
#include "common/cursor.h"
#include "mnesia-lite/replica.h"

struct seat {
    uint64_t node;
    uint64_t life; /* Zero for a learner. */
    bool ram;      /* Known only for a voter. */
};

struct roster {
    size_t count;
    struct seat seats[REPLICA_MAX_SEATS];
};

/* NULL if the node has no seat. */
const struct seat *roster_find(const struct roster *roster, uint64_t node);
bool roster_votes(const struct roster *roster, uint64_t node, uint64_t life);
size_t roster_voters(const struct roster *roster);
size_t roster_majority(const struct roster *roster);

/* Adds the seat, for which there must be room, or replaces that of the same node. */
void roster_put(struct roster *roster, struct seat seat);
void roster_remove(struct roster *roster, uint64_t node);

void roster_encode(const struct roster *roster, struct buf *out);
/* Fails the cursor unless the nodes are distinct and one of them votes. */
void roster_decode(struct cursor *c, struct roster *out);

/* Gives a node a new identity, in a new cluster or in one that has admitted it.
 *
 * The new identity goes to disk first, marked as wiping. Then, a pass apart so that each step's consequences settle
 * before the next: clients and links are closed, the tables are emptied, the watchers discard what they stored, and the
 * mark is removed. A crash in between starts the wipe again. */
#pragma once
#include "cluster/state.h"

/* Never zero. */
uint64_t rebirth_random_id(struct cluster *cluster);
/* An identity with a new node id, for a new cluster of one. */
struct identity rebirth_founder(struct cluster *cluster);

/* A node that is blank has nothing to wipe, and only takes the identity and stops seeking.
 * False if nothing was changed. */
MUST_USE bool rebirth_begin(struct cluster *cluster, const struct identity *next, struct error *error);
/* Carries on with an identity that was loaded with the mark. */
void rebirth_resume(struct cluster *cluster);
void rebirth_free(struct cluster *cluster);

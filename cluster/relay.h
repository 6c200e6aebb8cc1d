/* Carries the bulk link of two members that cannot reach each other, on a third that hears both.
 *
 * A relay copies bytes between two connections and reads none of them, so order, stamps and pings work from end to end.
 * It stops reading from one while the other is congested. */
#pragma once
#include "cluster/state.h"

/* Takes the link on which this hello came, and passes the hello on to its target. False, with the link untouched, if
 * this node is not linked to both. */
MUST_USE bool relay_open(struct cluster *cluster, struct link *link, const struct hello *hello);

/* Closes the relays of nodes that are no longer linked to this one. */
void relays_review(struct cluster *cluster);

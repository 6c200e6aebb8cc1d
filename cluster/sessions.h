/* Keeps the tables true to who is up. Each node opens its own session and keeps its own profile, and ends the session
 * when it stops. The leader ends the sessions of the nodes that are down. */
#pragma once
#include "cluster/peer.h"

/* This node's profile as it should be. */
struct profile sessions_own_profile(const struct cluster *cluster);

void sessions_review(struct cluster *cluster, const struct view *view);
/* Forgets the transactions that are under way, and all that was known of the cluster. */
void sessions_reset(struct cluster *cluster);

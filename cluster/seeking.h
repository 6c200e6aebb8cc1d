/* A blank node's rounds of its seeds, until one admits it or it may found the cluster itself. */
#pragma once
#include "cluster/state.h"

void seeking_start(struct cluster *cluster, const struct cluster_config *config);
/* Safe if it is not seeking. */
void seeking_stop(struct cluster *cluster);

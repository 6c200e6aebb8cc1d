/* Who a node is and where it keeps its things: the settings whose defaults depend on the machine. */
#pragma once
#include "broker/node/settings.h"

/* Gives node.name (as NAME@HOST), node.data_dir and node.cookie_file their values, and in Kubernetes the seeds. Call it
 * after all sources. */
MUST_USE bool place_complete(struct settings *settings, struct error *error);

uint16_t place_cluster_port(const struct settings *settings);
/* True if the seeds should be pods, but the node's host is not named as one of a StatefulSet. */
bool place_lacks_pods(const struct settings *settings);

#define PLACE_SEEDS "cluster_formation.classic_config.nodes."
/* The cookie's file in the home directory. */
#define PLACE_COOKIE ".warren.cookie"

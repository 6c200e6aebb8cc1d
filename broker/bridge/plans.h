/* Works out the cluster's bridges from its parameters and policies. */
#pragma once
#include "broker/bridge/bridge.h"

/* The plan is borrowed for the call. `node` is where the bridge should run, or zero for nowhere. */
typedef void plan_visitor(void *owner, const struct bridge_plan *plan, uint64_t node);

/* Returns whether there is any upstream, without which exchanges, queues and policies make no difference. */
bool plans_visit(const struct bridges_options *options, plan_visitor *visit, void *owner);

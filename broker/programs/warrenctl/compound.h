/* The commands that warrenctl builds from a node's operations. Each returns the exit status. */
#pragma once
#include "broker/programs/warrenctl/remote.h"

int compound_report(const struct command *command, struct rpc_target *target);
int compound_check_connectivity(const struct command *command, struct rpc_target *target);

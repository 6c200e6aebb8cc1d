/* Running commands on a node, through its cluster port. Each function prints its own errors, and returns
 * the exit status that rabbitmqctl would. */
#pragma once
#include "broker/programs/warrenctl/command.h"
#include "cluster/rpc.h"

/* Settles the node's address and loads the cookie. */
int remote_find(const struct command *command, struct rpc_target *target);

/* *result is a new reference, or NULL. */
int remote_ask(const struct command *command, struct rpc_target *target, json_t **result);
/* Also prints the banner, the result and the warnings. */
int remote_run(const struct command *command, struct rpc_target *target);

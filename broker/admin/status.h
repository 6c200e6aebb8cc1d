/* The reports on a node and on its cluster: their steps, and their text for people. */
#pragma once
#include "broker/admin/request.h"

void status_of_node(struct request *request);
void status_print_node(const json_t *status, struct buf *out);

void status_of_cluster(struct request *request);
void status_print_cluster(const json_t *status, struct buf *out);

/* A new array of this node's open ports: {"protocol": NAME, "port": N}, with "interface" if it is bound to one. */
json_t *status_listeners(const struct node *node);

/* One of running, starting, drained, stopped (by stop_app), leaving and stopping. */
const char *status_state_of(const struct node *node);
/* A node's share of a gather: [{"name": NAME, "state": STATE}]. */
json_t *status_local_state(struct request *request);
/* A member's state in the result of such a gather. NULL if it did not answer. */
const char *status_state_in(const json_t *shares, const char *name);

enum { STATUS_PATIENCE_MS = 1000 };

/* Questions about where a queue's copies are, which several operations ask. */
#pragma once
#include "broker/admin/request.h"
#include "broker/queue/steering.h"

/* The node of its master, which may be down. Zero once the queue is deleted. */
uint64_t copies_master(const struct handle *queue);
/* True if its master is on the node, or a slave is and the node is up. */
bool copies_include(const struct handle *queue, uint64_t node);
/* True if the node has a slave that could take over at once. */
bool copies_synchronised_on(const struct handle *queue, uint64_t node);
/* True if a slave whose node is up is not synchronised. */
bool copies_catching_up(const struct handle *queue);

/* The queue that the arguments `vhost` and `queue` name. NULL, with the fault in *error, if there is none. */
struct handle *copies_find_queue(const struct request *request, struct error *error);

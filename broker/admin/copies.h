/* Questions about where a queue's copies are, which several operations ask. */
#pragma once
#include "broker/admin/request.h"
#include "broker/queue/steering.h"
#include "broker/routing/policy.h"

/* The node of its master, which may be down. Zero once the queue is deleted. */
uint64_t copies_master(const struct handle *queue);
/* True if its master is on the node, or a slave is and the node is up. */
bool copies_include(const struct handle *queue, uint64_t node);
/* True if the node has a slave that could take over at once. */
bool copies_synchronised_on(const struct handle *queue, uint64_t node);
/* True if a slave whose node is up is not synchronised. */
bool copies_catching_up(const struct handle *queue);

/* Warns of each node in a policy's ha-params that is not a member, since its queues would silently lack that copy. */
void copies_warn_of_strangers(struct request *request, const struct policy_spec *policy);

/* The queue that the arguments `vhost` and `queue` name. NULL, with the fault in *error, if there is none. */
struct handle *copies_find_queue(const struct request *request, struct error *error);
/* As request_fail, for a reply code. AMQP calls that queue not found while it is out of reach; an operator must not
 * take it for deleted. */
void copies_fail(struct request *request, const struct error *error);

/* What an operator's tools need of a queue, beyond handle.h, to decide where its copies go. */
#pragma once
#include "broker/queue/handle.h"

/* As queues_find, by handle_identity. */
struct handle *queues_find_identity(const struct queues *queues, uint64_t identity);

/* The rest is for a queue that is not deleted. */

/* True if the node is up, on full duty and allowed by the queue's policy, and the queue is not exclusive. */
bool handle_may_move_to(const struct handle *handle, uint64_t node);
/* True if its policy or its type asks for more than one copy. */
bool handle_wants_slaves(const struct handle *handle);
/* True under `ha-sync-mode: manual`. */
bool handle_syncs_manually(const struct handle *handle);
/* True if the master is down and no copy may take over. */
bool handle_stranded(const struct handle *handle);

/* True if the queue lists a copy on the node, whether that is up or down. */
bool handle_has_copy_on(const struct handle *handle, uint64_t node);
/* True if the node has a synchronised copy and no other member has one, whether they are up or down. */
bool handle_depends_on(const struct handle *handle, uint64_t node);
/* True if the queue confirms by a majority of its copies, and the node has one that the majority needs. */
bool handle_quorum_needs(const struct handle *handle, uint64_t node);

/* Adds to txn the promotion of the slave on `node`, whatever it lacks. It conflicts if the copies change first.
 * The queue must be stranded, and the node one of those that handle_placement gives as slaves. */
void handle_force_master(const struct handle *handle, uint64_t node, struct mnesia_txn *txn);

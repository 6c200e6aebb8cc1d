/* Limits on the connections of a virtual host or a user, kept exactly across the cluster.
 *
 * While a limit is set, each connection that it covers has a record in TABLE_CONNECTIONS. The record's first parent is
 * the virtual host or user, so a guard can count them, and its second is the node's session, so none outlives a crash.
 */
#pragma once
#include "broker/session/state.h"

/* Ends in on_open, perhaps from inside the call. */
void admission_start(struct session *session);
void admission_end(struct session *session);

/* Call when a limit may have been set: the open sessions that it covers are counted in this pass. */
void admission_recount(struct sessions *sessions);

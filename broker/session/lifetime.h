/* A closed channel lingers until its last publish has had an outcome, and a closed session until its last channel is
 * freed. */
#pragma once
#include "broker/session/state.h"

/* Each has the loop free the object if it is closed and nothing is left to wait for. */
void channel_reap_if_idle(struct channel *channel);
void session_reap_if_idle(struct session *session);

/* Each frees a closed object at once. A session's lingering channels go with it. */
void channel_free(struct channel *channel);
void session_free(struct session *session);

/* Runs on_resume in this pass, and on_blocked if the alarm is over. */
void session_wake(struct session *session);
/* Runs on_evict in this pass. */
void session_evict(struct session *session, const char *reason);

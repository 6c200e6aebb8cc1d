/* Deletes exclusive queues when their session ends. They are learnt from the table of queues, not from replies, so one
 * whose declaration commits after its session closed is deleted too. */
#pragma once
#include "broker/session/state.h"

void exclusive_init(struct sessions *sessions);
void exclusive_deinit(struct sessions *sessions);

/* Starts to delete the session's queues, and runs its `finished`, if set, once each has had an answer. */
void exclusive_release(struct session *session);
/* The deletions go on without the session. */
void exclusive_disown(struct session *session);

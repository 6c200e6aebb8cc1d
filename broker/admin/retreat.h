/* Taking the queues' work off the node that is asked. Masters follow the members' duties by themselves, so these steps
 * only wait for them and say what remains. */
#pragma once
#include "broker/admin/request.h"

/* Whole operations, which change the node's mode. */
void retreat_drain(struct request *request);
void retreat_stop_app(struct request *request);
void retreat_end(struct request *request);

/* A step, for a node that is leaving. It goes on once the node has no copy of any queue. If some cannot move it
 * fails, unless the argument `force` is set. */
void retreat_evacuate(struct request *request, operation_step *next);

/* Questions that a front end may ask of an open session, answered at once from this node's tables. They are for
 * protocols that keep a client's state in queues and bindings. Names have at most 255 bytes. */
#pragma once
#include "broker/auth/access.h"
#include "broker/routing/binding.h"
#include "broker/session/session.h"

/* True if the session's virtual host exists. This may also be asked after session_open has failed. */
bool session_has_vhost(const struct session *session);

/* True if the queue exists in the session's virtual host. */
bool session_has_queue(const struct session *session, struct slice queue);

MUST_USE bool session_may_use_queue(struct session *session, enum permission permission, struct slice queue,
                                    struct error *error);

/* Shows the bindings that lead to the queue, oldest first. Takes time for those alone. */
void session_visit_bindings(const struct session *session, struct slice queue,
                            void (*visit)(void *owner, const struct binding_spec *binding), void *owner);

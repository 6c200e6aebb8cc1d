#include "broker/session/inquiry.h"

#include "broker/routing/inbound.h"
#include "broker/routing/vhost.h"
#include "broker/session/permits.h"

bool session_has_vhost(const struct session *session)
{
    return vhost_find(session->sessions->options.router, session->who.vhost) != NULL;
}

bool session_has_queue(const struct session *session, struct slice queue)
{
    return queues_find(session->sessions->options.queues, session->who.vhost, queue) != NULL;
}

bool session_may_use_queue(struct session *session, enum permission permission, struct slice queue, struct error *error)
{
    return permit(session, permission, RESOURCE_QUEUE, queue, error);
}

void session_visit_bindings(const struct session *session, struct slice queue,
                            void (*visit)(void *owner, const struct binding_spec *binding), void *owner)
{
    const struct binding_spec *binding = NULL;
    while ((binding = binding_next_to_queue(session->sessions->options.router, session->who.vhost, queue, binding)))
        visit(owner, binding);
}

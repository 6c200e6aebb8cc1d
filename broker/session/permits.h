/* Permission checks. A session remembers what it was allowed until any user or permission changes. */
#pragma once
#include "broker/session/state.h"

MUST_USE bool permit(struct session *session, enum permission permission, enum resource_kind kind, struct slice name,
                     struct error *error);
/* Passes unless the exchange is a topic exchange. */
MUST_USE bool permit_topic(struct session *session, enum permission permission, const struct exchange *exchange,
                           struct slice key, struct error *error);
/* False if permit_topic passes for every key. */
bool permit_limits_topics(const struct session *session, const struct exchange *exchange);
/* For the `user-id` property. */
MUST_USE bool permit_user_id(struct session *session, struct slice user_id, struct error *error);

void permits_forget(struct session *session);

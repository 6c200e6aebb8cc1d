/* Policies and operator policies. See router.h for the conventions.
 * Of each kind, the one that applies is the match with the highest priority, and then the first by name. */
#pragma once
#include "broker/routing/router.h"

enum policy_kind { POLICY_USER, POLICY_OPERATOR, POLICY_KINDS };

struct policy_spec {
    struct slice vhost, name;
    struct slice pattern;  /* PCRE, not anchored. */
    struct slice apply_to; /* all, exchanges, queues, classic_queues, quorum_queues or streams. */
    int64_t priority;
    const json_t *definition;
};

const struct policy_spec *policy_find(const struct router *router, enum policy_kind kind, struct slice vhost,
                                      struct slice name);
const struct policy_spec *policy_next(const struct router *router, enum policy_kind kind, size_t *position);

/* The policy that applies, or NULL. Operator policies do not apply to exchanges. */
const struct policy_spec *policy_of_queue(const struct router *router, enum policy_kind kind, struct slice vhost,
                                          struct slice name, enum queue_kind type);
const struct policy_spec *policy_of_exchange(const struct router *router, struct slice vhost, struct slice name);

/* Creates or replaces a policy. False, with nothing added, if any part is invalid. It conflicts if the virtual host is
 * missing. */
MUST_USE bool policy_put(enum policy_kind kind, const struct policy_spec *spec, struct mnesia_txn *txn,
                         struct error *error);
void policy_delete(enum policy_kind kind, struct slice vhost, struct slice name, struct mnesia_txn *txn);

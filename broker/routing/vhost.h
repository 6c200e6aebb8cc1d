/* Virtual hosts. Deleting one deletes all that is in it. See router.h for the conventions. */
#pragma once
#include "broker/routing/router.h"

struct vhost {
    struct slice name;
    const json_t *metadata;              /* An object that may have "description", "tags" and "default_queue_type". */
    int64_t max_connections, max_queues; /* Negative where there is no limit. */
};

const struct vhost *vhost_find(const struct router *router, struct slice name);
const struct vhost *vhost_next(const struct router *router, size_t *position);

/* Creates the virtual host with its standard exchanges, or changes the keys of its metadata that are given.
 * `metadata` may be NULL. The transaction conflicts if another change came first: build it again. */
MUST_USE bool vhost_put(const struct router *router, struct slice name, const json_t *metadata, struct mnesia_txn *txn,
                        struct error *error);

/* The type of one of the exchanges that every virtual host has. NULL for any other name. */
const char *vhost_standard_type(struct slice exchange);
/* The default type, by a virtual host's metadata, for a queue that names none and could have it. NULL if that changes
 * nothing. */
const struct queue_type *vhost_default_type(const json_t *metadata, const struct queue_spec *spec);

MUST_USE bool vhost_limits_valid(const json_t *limits, struct error *error);
/* Replaces the limits with an object of "max-connections" and "max-queues", or with none if it is NULL.
 * It conflicts as vhost_put does. */
MUST_USE bool vhost_set_limits(const struct router *router, struct slice name, const json_t *limits,
                               struct mnesia_txn *txn, struct error *error);

void vhost_delete(struct slice name, struct mnesia_txn *txn);

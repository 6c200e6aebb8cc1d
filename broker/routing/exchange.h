/* Exchanges. See router.h for the conventions. Clients' rules, such as reserved names, are in session/channel.h. */
#pragma once
#include "broker/routing/router.h"

struct exchange_spec {
    struct slice vhost, name, type;
    struct slice arguments; /* A field table. */
    bool durable, auto_delete, internal;
};

/* The default exchange has the empty name. */
const struct exchange *exchange_find(const struct router *router, struct slice vhost, struct slice name);
const struct exchange *exchange_next(const struct router *router, size_t *position);

/* The name of each type that may be declared, then NULL. */
const char *exchange_type_name(size_t index);

const struct exchange_spec *exchange_spec(const struct exchange *exchange);
/* The `created` stamp of its record, which is in TABLE_EXCHANGES under its scoped key. */
uint64_t exchange_identity(const struct exchange *exchange);
/* True if it is the source of a binding. */
bool exchange_in_use(const struct exchange *exchange);

/* The `alternate-exchange` argument. False, with *name untouched, if there is none. */
bool exchange_spec_alternate(const struct exchange_spec *spec, struct slice *name);
/* True for an x-delayed-message exchange. queues_find_delays gives the queue of its pending messages. */
bool exchange_spec_delayed(const struct exchange_spec *spec);
/* False if the type is unknown or an argument is invalid. */
MUST_USE bool exchange_spec_valid(const struct exchange_spec *spec, struct error *error);
/* False unless declaring `wanted` would make the exchange that exists. */
MUST_USE bool exchange_spec_equivalent(const struct exchange_spec *existing, const struct exchange_spec *wanted,
                                       struct error *error);

/* Creates an exchange from a valid spec. It conflicts if the name is taken or the virtual host is gone.
 * False, with nothing added, if some member of the cluster lacks the type. */
MUST_USE bool exchange_declare(const struct router *router, struct cluster *cluster, const struct exchange_spec *spec,
                               struct mnesia_txn *txn, struct error *error);
/* The part of that which writes the exchange's own record. A transient one is deleted with the record `uptime`. */
void exchange_create(const struct exchange_spec *spec, struct mnesia_ref uptime, struct mnesia_txn *txn);
/* It conflicts if the exchange was replaced, or with `if_unused` if it has gained a binding. */
void exchange_delete(const struct exchange *exchange, bool if_unused, struct mnesia_txn *txn);

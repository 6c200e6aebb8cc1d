/* Bindings. One lasts until it is unbound or either end is deleted. See router.h for the conventions.
 * The default exchange's implicit bindings are not listed. */
#pragma once
#include "broker/routing/exchange.h"

/* The order of the arguments is no part of a binding's identity. */
struct binding_spec {
    struct slice vhost, source, destination, key;
    struct slice arguments; /* A field table. */
    bool to_exchange;       /* Otherwise the destination is a queue. */
};

const struct binding_spec *binding_find(const struct router *router, const struct binding_spec *spec);
const struct binding_spec *binding_next(const struct router *router, size_t *position);
/* For a subscriber to TABLE_BINDINGS. *out points into the record. */
MUST_USE bool binding_read(const struct mnesia_record *record, struct binding_spec *out);
/* The `created` stamp of a binding that one of those two returned. */
uint64_t binding_identity(const struct binding_spec *found);

/* False if the type of the source, which is valid, refuses the key or the arguments. */
MUST_USE bool binding_valid(const struct exchange_spec *source, const struct binding_spec *spec, struct error *error);

/* It conflicts if either end is missing. Creating one that exists, or deleting one that does not, succeeds. */
void binding_create(const struct binding_spec *spec, struct mnesia_txn *txn);
void binding_delete(const struct binding_spec *spec, struct mnesia_txn *txn);

/* Runtime parameters: named JSON values that operators keep in the cluster.
 *
 * A parameter belongs to a component in a virtual host, and is deleted with that host. A *global* one has neither.
 * Each is a document (document.h) in TABLE_PARAMETERS, with the fields of RabbitMQ's definitions:
 *
 *   key: vhost shortstr | component shortstr | name        fields: vhost, component, name, value
 *
 * A global one has only the last two fields. */
#pragma once
#include "common/error.h"
#include "mnesia-lite/mnesia.h"

#include <jansson.h>

#define PARAMETER_CLUSTER_NAME "cluster_name"

/* Each part has at most 255 bytes. */
struct parameter_id {
    struct slice vhost, component, name;
};

/* The document, as a new reference. NULL if there is none. */
json_t *parameter_find(const struct mnesia *db, struct parameter_id id);
/* A new array of the documents of all the global parameters, or of all the others. */
json_t *parameters_list(const struct mnesia *db, bool global);

/* Creates or replaces one. It conflicts if the virtual host is missing. */
MUST_USE bool parameter_put(struct mnesia_txn *txn, struct parameter_id id, json_t *value, struct error *error);
void parameter_delete(struct mnesia_txn *txn, struct parameter_id id);
/* The transaction conflicts unless the parameter's record has this version. */
void parameter_guard(struct mnesia_txn *txn, struct parameter_id id, uint64_t version);

/* Definitions in the form of RabbitMQ's exports: importing them, and a new cluster's first ones.
 *
 * The record "provisioned" in TABLE_PARAMETERS says that a cluster has had its first definitions. It is written last,
 * so whatever has a later version is an operator's or a client's. */
#pragma once
#include "broker/admin/request.h"

#define DEFINITIONS_PROVISIONED SLICE("provisioned")

enum import_purpose {
    IMPORT_PLAIN,
    IMPORT_FIRST,    /* It also marks the cluster as provisioned. */
    IMPORT_DEFAULTS, /* Likewise, but does nothing if the cluster already is. */
};

/* A step, which takes the reference. Nothing is changed unless all is valid, and what exists already is not deleted.
 * If the request has a `vhost`, every item goes there, and those that belong to no virtual host are left out. */
void definitions_import(struct request *request, json_t *definitions, enum import_purpose purpose);

/* As row_to_vhost_metadata, with the setting default_queue_type for a new virtual host whose row has none. */
json_t *definitions_vhost_metadata(const struct request *request, const json_t *row);

/* Makes the default user and virtual host once in a cluster's life, or imports what load_definitions names. */
extern const struct operation provision_operation;

/* Reads what load_definitions names into *out, which is NULL if that is not set. */
MUST_USE bool definitions_load(const struct settings *settings, json_t **out, struct error *error);

bool definitions_provisioned(const struct request *request);
/* Appends what the cluster holds beyond its first definitions, as "2 queues, 1 user". Nothing if that is nothing. */
void definitions_describe_added(const struct mnesia *db, struct buf *out);

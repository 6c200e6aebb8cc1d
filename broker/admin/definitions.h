/* Definitions in the form of RabbitMQ's exports: importing them, and a new cluster's first ones.
 *
 * The record "provisioned" in TABLE_PARAMETERS says that a cluster has had its first definitions. It is written last,
 * so whatever has a later version is an operator's or a client's. */
#pragma once
#include "broker/admin/request.h"

/* Makes the default user and virtual host once in a cluster's life, or imports the file of load_definitions. */
extern const struct operation provision_operation;

/* The step of import_definitions. Nothing is changed unless all is valid, and what exists already is not deleted. */
void definitions_import(struct request *request);

/* Appends what the cluster holds beyond its first definitions, as "2 queues, 1 user". Nothing if that is nothing. */
void definitions_describe_added(const struct mnesia *db, struct buf *out);

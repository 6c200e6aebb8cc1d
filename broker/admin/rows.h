/* Definitions as JSON objects, with the field names of RabbitMQ's exports. Each returns a new reference. */
#pragma once
#include "broker/routing/binding.h"
#include "broker/routing/exchange.h"
#include "broker/routing/policy.h"
#include "broker/routing/vhost.h"

#define ROW_PROTECTED "protected_from_deletion"

json_t *row_of_vhost(const struct vhost *vhost);
json_t *row_of_limits(const struct vhost *vhost);
json_t *row_of_policy(const struct policy_spec *policy);
json_t *row_of_exchange(const struct exchange_spec *spec);
json_t *row_of_queue(const struct queue_spec *spec);
json_t *row_of_binding(const struct binding_spec *spec);
/* A short text that tells a binding from those that differ only in their arguments. Empty if it has none. */
json_t *row_of_digest(const struct binding_spec *spec);

/* The other way. A policy borrows from its row. */
struct policy_spec row_to_policy(const json_t *row);
/* A new object of the fields that are a virtual host's metadata, from the row's top level or its "metadata". */
json_t *row_to_vhost_metadata(const json_t *row);
/* A new array from an array of tags, or from text with commas. */
json_t *row_to_tags(json_t *tags);

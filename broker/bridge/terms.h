/* The *terms* of bridges: the parameters that define them, with RabbitMQ's components and keys. */
#pragma once
#include "common/error.h"
#include "common/slice.h"

#include <jansson.h>

#define COMPONENT_SHOVEL "shovel"
#define COMPONENT_UPSTREAM "federation-upstream"
#define COMPONENT_UPSTREAM_SET "federation-upstream-set"

/* Whether it is one of those three. */
bool terms_component(struct slice component);
/* Checks the value of a parameter of one of those components. Errors never quote a URI. */
MUST_USE bool terms_valid(struct slice component, const json_t *value, struct error *error);

/* A new array of the virtual hosts of this cluster that a valid value's URIs lead into without a password. */
json_t *terms_local_vhosts(const json_t *value);

/* Each reads a valid definition, under the key's present name or its old one. */
/* Borrowed. NULL if it is not set. */
json_t *terms_value(const json_t *definition, const char *key);
struct slice terms_text(const json_t *definition, const char *key, struct slice otherwise);
uint64_t terms_number(const json_t *definition, const char *key, uint64_t otherwise);
bool terms_says(const json_t *definition, const char *key, const char *choice);
/* One URI, or one of a list: the first when `turn` is zero, and so on round. */
struct slice terms_uri(const json_t *definition, const char *key, uint64_t turn);

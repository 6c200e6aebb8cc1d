/* From a request to an operation's arguments. routes.h says what a call's fields are. Safe on any thread. */
#pragma once
#include "broker/http/listing.h"
#include "broker/http/routes.h"

/* Fills an empty object. `type` is the body's Content-Type. False, with LISTING_MALFORMED, if the body is unusable. */
MUST_USE bool fields_read(json_t *fields, struct slice body, const char *type, json_t *query, json_t *variables,
                          const struct route *route, struct error *error);

/* A new object. A field that cannot be converted stays as it is, for the operation to refuse. */
json_t *fields_to_arguments(const json_t *fields, const struct operation *operation);

/* A new array of the columns to ask the operation for. `form` may be NULL. */
json_t *fields_columns(const struct operation *operation, const struct row_form *form, const struct listing *listing);

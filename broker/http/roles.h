/* What the caller of the HTTP API may do and see, by its tags and permissions, as in RabbitMQ. */
#pragma once
#include "broker/http/api.h"

#define ROLES_NOT_YOURS "User not authorised to access object"

/* True if the user has one of the tags that let it use the API at all. */
bool roles_manage(const json_t *user);
bool roles_monitor(const json_t *user);
bool roles_administer(const json_t *user);

/* The route's `role`, and its `needs`. Each is false with RabbitMQ's reason in *error. */
MUST_USE bool roles_admit(const struct api_call *call, struct error *error);
MUST_USE bool roles_permit(const struct api_call *call, struct error *error);

/* A new array of the virtual hosts in which the caller has permissions. */
json_t *roles_vhosts(const struct api_call *call);

/* Notes which rows the caller may see. After it, roles_show is safe on any thread. */
void roles_restrict_rows(struct api_call *call);
bool roles_show(const struct api_call *call, const json_t *row);

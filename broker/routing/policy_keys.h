/* The keys that a policy's definition may hold, and their values. */
#pragma once
#include "broker/routing/policy.h"

MUST_USE bool policy_keys_valid(enum policy_kind kind, const json_t *definition, struct error *error);

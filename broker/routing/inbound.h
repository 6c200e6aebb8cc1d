/* Bindings by their destination. See router.h for the conventions. */
#pragma once
#include "broker/routing/binding.h"

/* The binding to this queue that follows `previous`, oldest first, or the first after NULL. NULL at the end. */
const struct binding_spec *binding_next_to_queue(const struct router *router, struct slice vhost, struct slice queue,
                                                 const struct binding_spec *previous);

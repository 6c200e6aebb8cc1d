/* Fanout exchanges: one list of bindings. */
#include "broker/routing/index.h"

static void fanout_bind(void *index, struct binding *binding)
{
    if (!list_linked(index))
        list_init(index);
    list_push(index, &binding->link);
}

static void fanout_unbind(UNUSED void *index, struct binding *binding)
{
    list_remove(&binding->link);
}

static void fanout_match(void *index, UNUSED struct slice key, struct route *route)
{
    route_follow_all(route, index);
}

const struct exchange_type fanout_exchange = {
    .name = "fanout",
    .index_bytes = sizeof(struct list),
    .bind = fanout_bind,
    .unbind = fanout_unbind,
    .match = fanout_match,
};

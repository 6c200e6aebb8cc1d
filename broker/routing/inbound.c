#include "broker/routing/inbound.h"

#include "broker/routing/index.h"

const struct binding_spec *binding_next_to_queue(const struct router *router, struct slice vhost, struct slice queue,
                                                 const struct binding_spec *previous)
{
    struct scoped_key room;
    const struct mnesia_record *parent = mnesia_get(router->db, TABLE_QUEUES, scoped_key(&room, vhost, queue));
    const struct mnesia_record *record =
        previous ? mnesia_get(router->db, TABLE_BINDINGS, CONTAINER_OF(previous, struct binding, spec)->key) : NULL;
    while (parent && (record = mnesia_next_second_child(parent, TABLE_BINDINGS, record))) {
        const struct binding *binding = map_get(&router->bindings, record->key);
        if (binding)
            return &binding->spec;
    }
    return NULL;
}

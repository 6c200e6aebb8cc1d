#include "broker/routing/index.h"

static void on_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                      const struct mnesia_record *after)
{
    struct follower *follower = CONTAINER_OF(subscriber, struct follower, subscriber);
    const struct table_ops *ops = follower->ops;
    void *item = before ? map_remove(follower->items, before->key) : NULL;
    if (item)
        ops->remove(follower, item);
    if (!after)
        return;
    struct cursor value = cursor_over(after->value);
    if (cursor_u8(&value) != RECORD_VERSION || !ops->add(follower, after, &value))
        log_error(follower->router->log, "ignoring a stored %s that this version of Warren cannot read", ops->noun);
}

static void follow(struct router *router, const struct table_ops *ops, struct map *items)
{
    struct follower *follower = &router->followers[router->following++];
    *follower = (struct follower){.subscriber.on_change = on_change, .router = router, .items = items, .ops = ops};
    mnesia_subscribe(router->db, ops->table, &follower->subscriber);
}

struct router *router_new(struct mnesia *db, const struct log *log)
{
    struct router *router = xcalloc(1, sizeof *router);
    router->db = db;
    router->log = log;
    router->policy_generation = 1;
    follow(router, &vhost_table, &router->vhosts);
    for (size_t kind = 0; kind < POLICY_KINDS; kind++)
        follow(router, &policy_tables[kind], &router->policies[kind]);
    follow(router, &exchange_table, &router->exchanges);
    return router;
}

void router_attach(struct router *router, struct queues *queues)
{
    router->queues = queues;
    follow(router, &binding_table, &router->bindings);
}

void router_free(struct router *router)
{
    router->queues = NULL;
    while (router->following) {
        struct follower *follower = &router->followers[--router->following];
        mnesia_unsubscribe(&follower->subscriber);
        size_t position = 0;
        for (void *item; (item = map_next(follower->items, &position));)
            follower->ops->remove(follower, item);
        map_deinit(follower->items);
    }
    free((void *)router->route.queues);
    free(router);
}

const uint64_t *router_generation(const struct router *router)
{
    return &router->generation;
}

static int append_json(const char *text, size_t size, void *value)
{
    buf_put(value, slice_of(text, size));
    return 0;
}

void record_put_json(struct buf *value, const json_t *object)
{
    json_dump_callback(object, append_json, value, JSON_COMPACT | JSON_SORT_KEYS);
}

json_t *record_json(struct cursor *value)
{
    struct slice text = cursor_rest(value);
    json_t *object = json_loadb((const char *)text.data, text.size, JSON_ALLOW_NUL, NULL);
    if (json_is_object(object))
        return object;
    json_decref(object);
    return NULL;
}

bool record_scope(struct slice key, struct slice *vhost, struct slice *name)
{
    struct cursor c = cursor_over(key);
    *vhost = cursor_shortstr(&c);
    *name = cursor_rest(&c);
    return cursor_ok(&c) && name->size <= UINT8_MAX;
}

/* Walks from one exchange to every queue that a message reaches. */
#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"
#include "broker/queue/handle.h"
#include "broker/routing/visit.h"

static inline void reach_queue(struct route *route, struct handle *queue, uint64_t *mark)
{
    route->matched = true;
    if (!route_first_visit(route, mark))
        return;
    if (UNLIKELY(route->count == route->capacity)) {
        route->capacity = route->capacity ? 2 * route->capacity : 16;
        route->queues = (struct handle **)xrealloc((void *)route->queues, route->capacity * sizeof(struct handle *));
    }
    route->queues[route->count++] = queue;
}

static void reach_exchange(struct route *route, struct exchange *exchange)
{
    route->matched = true;
    if (!route_first_visit(route, &exchange->mark))
        return;
    exchange->next_waiting = route->waiting;
    route->waiting = exchange;
}

void route_follow(struct route *route, const struct binding *binding)
{
    if (binding->queue)
        reach_queue(route, binding->queue, binding->queue_mark);
    else
        reach_exchange(route, binding->exchange);
}

void route_follow_all(struct route *route, const struct list *bindings)
{
    list_each(link, bindings)
        route_follow(route, CONTAINER_OF(link, struct binding, link));
}

INLINE void match_key(struct router *router, const struct exchange *exchange, struct slice key)
{
    if (exchange->index) {
        exchange->type->match(exchange->index, key, &router->route);
    } else if (!exchange->spec.name.size) {
        struct handle *queue = queues_find(router->queues, exchange->spec.vhost, key);
        if (queue)
            reach_queue(&router->route, queue, handle_route_mark(queue));
    }
}

bool router_next_key(struct cursor *items, struct slice *key)
{
    struct field item;
    while (array_next(items, &item))
        if (field_text(item, key) && key->size <= UINT8_MAX)
            return true;
    return false;
}

static void match_keys(struct router *router, const struct exchange *exchange, struct slice array)
{
    struct cursor c = cursor_over(array);
    struct slice key;
    while (router_next_key(&c, &key))
        match_key(router, exchange, key);
}

/* False if the message is to be routed now. */
static bool delay(struct router *router, const struct exchange *exchange)
{
    if (!delay_asked_ms(router->route.headers))
        return false;
    struct handle *queue = queues_find_delays(router->queues, exchange->spec.vhost, exchange->spec.name);
    if (queue)
        reach_queue(&router->route, queue, handle_route_mark(queue));
    return true;
}

static struct slice copy_keys(struct slice headers)
{
    struct field copies;
    return headers.size && table_find(headers, SLICE("CC"), &copies) && copies.type == 'A' ? copies.bytes : SLICE("");
}

struct slice router_copy_keys(const struct message *message)
{
    return copy_keys(properties_headers(message->properties));
}

size_t router_route(struct router *router, const struct exchange *exchange, const struct message *message,
                    struct handle *const **targets)
{
    struct route *route = &router->route;
    route->serial++;
    route->count = 0;
    route->message = message;
    route->headers = properties_headers(message->properties);
    struct slice copies = copy_keys(route->headers);

    reach_exchange(route, (struct exchange *)exchange);
    while (route->waiting) {
        struct exchange *asked = route->waiting;
        route->waiting = asked->next_waiting;
        if (UNLIKELY(asked->delayed) && delay(router, asked))
            continue;
        route->matched = false;
        match_key(router, asked, message->routing_key);
        if (copies.size && asked->type->by_key)
            match_keys(router, asked, copies);
        if (message->blind_keys.size && asked->type->by_key)
            match_keys(router, asked, message->blind_keys);
        struct exchange *alternate = route->matched ? NULL : exchange_alternate(router, asked);
        if (alternate)
            reach_exchange(route, alternate);
    }
    *targets = route->queues;
    return route->count;
}

size_t router_route_by_name(void *router, struct slice vhost, const struct message *message,
                            struct handle *const **targets)
{
    const struct exchange *exchange = exchange_find(router, vhost, message->exchange);
    *targets = NULL;
    return exchange ? router_route(router, exchange, message, targets) : 0;
}

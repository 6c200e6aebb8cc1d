/* The link of a federated exchange. Upstream it keeps
 *
 *     exchange --(copies of this exchange's bindings)--> a fanout *funnel* --> a durable queue
 *
 * and it publishes what that queue collects to the exchange here. */
#include "broker/bridge/federation.h"
#include "broker/bridge/terms.h"
#include "broker/routing/exchange.h"
#include "common/map.h"

#define BOUND_FROM SLICE("x-bound-from")

struct link_state {
    struct buf queue, funnels[2];
    struct map copies; /* Of struct copy, by its bytes. */
};

enum { LASTING, STOPGAP };

/* A binding upstream, which stands for every one here that has its key and arguments. */
struct copy {
    size_t bindings;
    struct buf bytes; /* key shortstr | arguments */
};

static uint64_t max_hops(const struct bridge *bridge)
{
    return terms_number(bridge->plan.definition, "max-hops", 1);
}

/* A binding travels upstream as far as messages can come down. False if this one has gone far enough. */
static bool put_copy(const struct bridge *bridge, const struct binding_spec *binding, struct buf *out)
{
    struct slice earlier = trail_of(binding->arguments, BOUND_FROM);
    struct cursor c = cursor_over(earlier);
    struct field latest;
    int64_t hops = (int64_t)max_hops(bridge);
    if (array_next(&c, &latest) && stop_integer(latest.bytes, SLICE("hops")) <= hops)
        hops = stop_integer(latest.bytes, SLICE("hops")) > 0 ? stop_integer(latest.bytes, SLICE("hops")) - 1 : 0;
    if (!hops || trail_passes(earlier, slice_from(bridge->source->cluster_name), slice_from(bridge->source->vhost)))
        return false;
    struct buf stop = {0}, exchange = {0};
    buf_printf(&exchange, "%.*s:%.*s", SLICE_ARGS(bridge->plan.vhost), SLICE_ARGS(bridge->plan.name));
    table_put_text(&stop, SLICE("cluster-name"), slice_from(bridge->options->cluster_name));
    table_put_text(&stop, SLICE("vhost"), bridge->plan.vhost);
    table_put_text(&stop, SLICE("exchange"), buf_slice(&exchange));
    table_put_integer(&stop, SLICE("hops"), hops);
    buf_shortstr(out, binding->key);
    trail_put(out, binding->arguments, BOUND_FROM, buf_slice(&stop), earlier);
    buf_deinit(&stop);
    buf_deinit(&exchange);
    return true;
}

static void copy_free(struct copy *copy)
{
    buf_deinit(&copy->bytes);
    free(copy);
}

static void ask_binding(struct bridge *bridge, uint32_t id, unsigned funnel, const struct copy *copy)
{
    const struct link_state *state = bridge->state;
    struct cursor c = cursor_over(buf_slice(&copy->bytes));
    struct method method = {.id = id,
                            .destination = buf_slice(&state->funnels[funnel]),
                            .exchange = federation_source(&bridge->plan),
                            .routing_key = cursor_shortstr(&c)};
    method.table = cursor_rest(&c);
    end_ask(bridge->source, ASK_PLAIN, &method);
}

/* Counts a binding in or out. Returns its copy if that has just gained its first or lost its last. */
static struct copy *count_binding(struct bridge *bridge, const struct binding_spec *binding, bool exists)
{
    struct link_state *state = bridge->state;
    struct buf bytes = {0};
    if (!slice_equal(binding->source, bridge->plan.name) || !slice_equal(binding->vhost, bridge->plan.vhost) ||
        !put_copy(bridge, binding, &bytes))
        return NULL;
    struct copy *copy = map_get(&state->copies, buf_slice(&bytes));
    if (!copy && exists) {
        copy = xmalloc(sizeof *copy);
        *copy = (struct copy){1, bytes};
        map_put(&state->copies, buf_slice(&copy->bytes), copy);
        return copy;
    }
    buf_deinit(&bytes);
    if (copy && exists)
        copy->bindings++;
    return copy && !exists && !--copy->bindings ? map_remove(&state->copies, buf_slice(&copy->bytes)) : NULL;
}

static void on_binding(struct bridge *bridge, const struct binding_spec *binding, bool exists)
{
    struct copy *copy = count_binding(bridge, binding, exists);
    if (copy)
        ask_binding(bridge, exists ? EXCHANGE_BIND : EXCHANGE_UNBIND, LASTING, copy);
    if (copy && !exists)
        copy_free(copy);
}

static void name_things(const struct bridge *bridge, struct link_state *state)
{
    const struct bridge_plan *plan = &bridge->plan;
    struct slice source = federation_source(plan);
    bool other_vhost = !slice_equal(plan->vhost, slice_from(bridge->source->vhost));
    buf_printf(&state->queue, "federation: %.*s -> %s", SLICE_ARGS(source), bridge->options->cluster_name);
    if (other_vhost)
        buf_printf(&state->queue, ":%.*s", SLICE_ARGS(plan->vhost));
    if (other_vhost || !slice_equal(plan->name, source))
        buf_printf(&state->queue, ":%.*s", SLICE_ARGS(plan->name));
    bridge_fit_name(&state->queue, strlen(" A"));
    buf_printf(&state->funnels[LASTING], "%.*s A", SLICE_ARGS(buf_slice(&state->queue)));
    buf_printf(&state->funnels[STOPGAP], "%.*s B", SLICE_ARGS(buf_slice(&state->queue)));
}

static void declare_queue(struct bridge *bridge, struct slice name)
{
    const json_t *definition = bridge->plan.definition;
    struct buf arguments = {0};
    table_put_text(&arguments, SLICE("x-internal-purpose"), SLICE("federation"));
    if (terms_value(definition, "queue-type"))
        table_put_text(&arguments, SLICE("x-queue-type"), terms_text(definition, "queue-type", SLICE("")));
    if (terms_value(definition, "expires"))
        table_put_integer(&arguments, SLICE("x-expires"), (int64_t)terms_number(definition, "expires", 0));
    if (terms_value(definition, "message-ttl"))
        table_put_integer(&arguments, SLICE("x-message-ttl"), (int64_t)terms_number(definition, "message-ttl", 0));
    end_ensure(bridge->source,
               &(struct method){.id = QUEUE_DECLARE, .queue = name, .durable = true, .table = buf_slice(&arguments)});
    buf_deinit(&arguments);
}

static void build_funnel(struct bridge *bridge, unsigned funnel)
{
    const struct link_state *state = bridge->state;
    struct slice name = buf_slice(&state->funnels[funnel]);
    end_ensure(bridge->source, &(struct method){.id = EXCHANGE_DECLARE,
                                                .exchange = name,
                                                .type = SLICE("fanout"),
                                                .durable = true,
                                                .auto_delete = true,
                                                .internal = true});
    end_ask(bridge->source, ASK_PLAIN,
            &(struct method){.id = QUEUE_BIND, .destination = buf_slice(&state->queue), .exchange = name});
    size_t at = 0;
    for (const struct copy *copy; (copy = map_next(&state->copies, &at));)
        ask_binding(bridge, EXCHANGE_BIND, funnel, copy);
}

static void delete_funnel(struct bridge *bridge, unsigned funnel)
{
    const struct link_state *state = bridge->state;
    end_ask(bridge->source, ASK_IN_VAIN,
            &(struct method){.id = EXCHANGE_DELETE, .exchange = buf_slice(&state->funnels[funnel])});
}

/* AMQP cannot list the bindings that went stale while the link was down. So the funnel is made anew, and a second one
 * collects meanwhile. A message that passes through both is queued once. */
static void prepare(struct bridge *bridge)
{
    const struct router *router = bridge->options->router;
    struct link_state *state = bridge->state = xcalloc(1, sizeof *state);
    const struct exchange *exchange = exchange_find(router, bridge->plan.vhost, bridge->plan.name);
    if (!exchange) {
        end_fail(bridge->destination, "the exchange is gone");
        return;
    }
    name_things(bridge, state);
    size_t at = 0;
    for (const struct binding_spec *binding; (binding = binding_next(router, &at));)
        count_binding(bridge, binding, true);
    const struct exchange_spec *spec = exchange_spec(exchange);
    end_ensure(bridge->source, &(struct method){.id = EXCHANGE_DECLARE,
                                                .exchange = federation_source(&bridge->plan),
                                                .type = spec->type,
                                                .durable = spec->durable,
                                                .internal = spec->internal,
                                                .table = spec->arguments});
    declare_queue(bridge, buf_slice(&state->queue));
    build_funnel(bridge, STOPGAP);
    delete_funnel(bridge, LASTING);
    build_funnel(bridge, LASTING);
    delete_funnel(bridge, STOPGAP);
}

static void begin(struct bridge *bridge)
{
    const struct link_state *state = bridge->state;
    bridge_consume(bridge, buf_slice(&state->queue), SLICE(""));
}

static bool shape(struct bridge *bridge, struct passage *passage)
{
    struct slice headers = passage->properties.headers, earlier = trail_of(headers, RECEIVED_FROM);
    if (trail_length(earlier) >= max_hops(bridge) ||
        trail_passes(earlier, slice_from(bridge->options->cluster_name), bridge->plan.vhost))
        return false;
    federation_receive(bridge, passage);
    table_put_text(&passage->stop, SLICE("cluster-name"), slice_from(bridge->source->cluster_name));
    table_put_text(&passage->stop, SLICE("vhost"), slice_from(bridge->source->vhost));
    trail_put(&passage->headers, headers, RECEIVED_FROM, buf_slice(&passage->stop), earlier);
    passage_set_headers(passage, buf_slice(&passage->headers));
    passage->message.exchange = bridge->plan.name;
    return true;
}

/* The funnel goes with its queue. */
static void clear_away(struct bridge *bridge)
{
    const struct link_state *state = bridge->state;
    if (!terms_says(bridge->plan.definition, "resource-cleanup-mode", "never"))
        end_ask(bridge->source, ASK_IN_VAIN, &(struct method){.id = QUEUE_DELETE, .queue = buf_slice(&state->queue)});
}

static void release(struct bridge *bridge)
{
    struct link_state *state = bridge->state;
    size_t at = 0;
    for (struct copy *copy; (copy = map_next(&state->copies, &at));)
        copy_free(copy);
    map_deinit(&state->copies);
    buf_deinit(&state->queue);
    buf_deinit(&state->funnels[LASTING]);
    buf_deinit(&state->funnels[STOPGAP]);
    free(state);
}

const struct bridge_kind federated_exchange_kind = {.type = "exchange",
                                                    .source_uri_key = "uri",
                                                    .prefetch_key = "prefetch-count",
                                                    .tag_key = "consumer-tag",
                                                    .prepare = prepare,
                                                    .begin = begin,
                                                    .shape = shape,
                                                    .describe = federation_describe,
                                                    .clear_away = clear_away,
                                                    .on_binding = on_binding,
                                                    .release = release};

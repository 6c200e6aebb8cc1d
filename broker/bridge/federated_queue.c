/* The link of a federated queue. It consumes upstream, at a low priority, only while consumers here have nothing. */
#include "broker/amqp/rewrite.h"
#include "broker/bridge/federation.h"
#include "broker/bridge/terms.h"

enum { LINK_PRIORITY = -1, BUSY_POLL_MS = 10, IDLE_POLL_MS = 200, PATIENT_POLLS = 5, LEAST_STOCK = 100 };

struct link_state {
    struct bridge *bridge;
    struct timer poll;
    bool consuming;
    unsigned sated_polls;
};

static struct handle *queue_of(const struct bridge *bridge)
{
    return queues_find(bridge->options->queues, bridge->plan.vhost, bridge->plan.name);
}

static void set_consuming(struct link_state *state, bool consuming)
{
    struct bridge *bridge = state->bridge;
    if (state->consuming == consuming || bridge->phase != BRIDGE_MOVING)
        return;
    state->consuming = consuming;
    struct buf arguments = {0};
    table_put_integer(&arguments, SLICE("x-priority"), LINK_PRIORITY);
    if (consuming)
        bridge_consume(bridge, federation_source(&bridge->plan), buf_slice(&arguments));
    else
        bridge_cancel(bridge);
    buf_deinit(&arguments);
}

/* Another link is no reason to fetch, or two queues that federate each other would pass messages to and fro. */
static void poll_demand(struct timer *timer)
{
    struct link_state *state = CONTAINER_OF(timer, struct link_state, poll);
    const struct handle *queue = queue_of(state->bridge);
    struct queue_demand demand = queue ? handle_demand(queue, LINK_PRIORITY + 1) : (struct queue_demand){0};
    state->sated_polls = demand.eager ? 0 : state->sated_polls + 1;
    if (demand.eager && !demand.ready)
        set_consuming(state, true);
    else if (!demand.consumers || state->sated_polls >= PATIENT_POLLS)
        set_consuming(state, false);
    timer_start(state->bridge->options->loop, timer, demand.consumers ? BUSY_POLL_MS : IDLE_POLL_MS, poll_demand);
}

static void prepare(struct bridge *bridge)
{
    struct link_state *state = bridge->state = xcalloc(1, sizeof *state);
    const struct handle *queue = queue_of(bridge);
    state->bridge = bridge;
    bridge->to_queue = true;
    if (queue)
        end_ensure(bridge->source, &(struct method){.id = QUEUE_DECLARE,
                                                    .queue = federation_source(&bridge->plan),
                                                    .durable = handle_spec(queue)->durable,
                                                    .table = handle_spec(queue)->arguments});
    else
        end_returned(bridge->destination, bridge->plan.name);
}

static void begin(struct bridge *bridge)
{
    poll_demand(&((struct link_state *)bridge->state)->poll);
}

/* Appends the stops at other queues. Returns how often the message has come from this one. */
static int64_t count_visits(const struct bridge *bridge, struct slice stops, struct buf *others)
{
    int64_t visits = 0;
    struct field stop;
    for (struct cursor c = cursor_over(stops); array_next(&c, &stop);) {
        if (stop.type == 'F' && slice_equal(stop_text(stop.bytes, SLICE("uri")), buf_slice(&bridge->source->uri)) &&
            slice_equal(stop_text(stop.bytes, SLICE("queue")), federation_source(&bridge->plan)))
            visits = stop_integer(stop.bytes, SLICE("visit-count"));
        else
            array_put(others, stop);
    }
    return visits;
}

/* CC is renamed, or the default exchange would route by it. */
static void put_origin(const struct passage *passage, bool first_hop, struct buf *out)
{
    struct slice name;
    struct field value;
    for (struct cursor c = cursor_over(passage->properties.headers); table_next(&c, &name, &value);)
        if (!first_hop ||
            !(slice_equal(name, SLICE("x-original-exchange")) || slice_equal(name, SLICE("x-original-routing-key"))))
            table_put(out, slice_equal(name, SLICE("CC")) ? SLICE("x-original-cc") : name, value);
    if (first_hop) {
        table_put_text(out, SLICE("x-original-exchange"), passage->message.exchange);
        table_put_text(out, SLICE("x-original-routing-key"), passage->message.routing_key);
    }
}

static bool shape(struct bridge *bridge, struct passage *passage)
{
    struct slice stops = trail_of(passage->properties.headers, RECEIVED_FROM);
    struct buf headers = {0}, others = {0};
    int64_t visits = count_visits(bridge, stops, &others);
    federation_receive(bridge, passage);
    table_put_integer(&passage->stop, SLICE("visit-count"), visits + (visits < INT64_MAX));
    put_origin(passage, !stops.size, &headers);
    trail_put(&passage->headers, buf_slice(&headers), RECEIVED_FROM, buf_slice(&passage->stop), buf_slice(&others));
    buf_deinit(&headers);
    buf_deinit(&others);
    passage_set_headers(passage, buf_slice(&passage->headers));
    passage->message.exchange = SLICE("");
    passage->message.routing_key = bridge->plan.name;

    const struct handle *queue = queue_of(bridge);
    if (queue && handle_demand(queue, 0).ready >= max_u64(bridge_prefetch(bridge), LEAST_STOCK))
        set_consuming(bridge->state, false);
    return true;
}

static void release(struct bridge *bridge)
{
    struct link_state *state = bridge->state;
    timer_stop(&state->poll);
    free(state);
}

const struct bridge_kind federated_queue_kind = {.type = "queue",
                                                 .source_uri_key = "uri",
                                                 .prefetch_key = "prefetch-count",
                                                 .tag_key = "consumer-tag",
                                                 .prepare = prepare,
                                                 .begin = begin,
                                                 .shape = shape,
                                                 .describe = federation_describe,
                                                 .release = release};

#include "broker/programs/warren-perf/producer.h"

#include "broker/amqp/table.h"
#include "broker/programs/warren-perf/topology.h"

#include <inttypes.h>
#include <stdlib.h>

/* One turn's output. It is small so that the broker can start on it while the next is made. */
enum { BURST_BYTES = 256 * 1024 };
enum { MESSAGES_PER_KEY = 10 };

/* Route r belongs to the producer's flow r % flow_count. */
struct route {
    struct flow *flow;
    struct buf method, properties;
    struct slice message_id, key, routing_key, delay; /* Within those. Empty unless they differ for each message. */
};

static struct producer *producer_of(struct client *client)
{
    return CONTAINER_OF(client, struct producer, client);
}

static void on_task(struct task *task)
{
    producer_work(CONTAINER_OF(task, struct producer, task));
}

static void work_soon(struct producer *p)
{
    loop_defer(p->run->clients.loop, &p->task, on_task);
}

/* How many more messages --in-flight allows. */
static uint64_t room(const struct run *run)
{
    const struct ledger *ledger = &run->ledger;
    uint64_t limit = run->options->in_flight, flying = (ledger->awaited + ledger->copies - 1) / ledger->copies;
    return limit ? limit - min_u64(limit, flying) : UINT64_MAX;
}

bool producer_has_room(const struct run *run)
{
    return room(run) > 0;
}

/* How many messages --rate has released and are not yet sent. */
static uint64_t due(const struct producer *p, uint64_t now_ns)
{
    uint64_t rate = p->run->options->rate, start_ns = p->run->began_ns + p->phase_ns;
    if (!rate)
        return UINT64_MAX;
    if (now_ns < start_ns)
        return 0;
    uint64_t ns = now_ns - start_ns;
    return ns / NS_PER_S * rate + ns % NS_PER_S * rate / NS_PER_S + 1 - p->sent;
}

/* A message that a stall made late is timed from when it should have left, or the stall would hide its own cost. */
static uint64_t sending_time(const struct producer *p, uint64_t now_ns)
{
    uint64_t rate = p->run->options->rate;
    if (!rate)
        return now_ns;
    uint64_t planned_ns = p->sent / rate * NS_PER_S + p->sent % rate * NS_PER_S / rate;
    return min_u64(now_ns, p->run->began_ns + p->phase_ns + planned_ns + p->run->tick_ns);
}

static void write_integer(struct slice bytes, uint64_t number)
{
    for (size_t i = bytes.size; i > 0; i--, number >>= 8)
        ((uint8_t *)bytes.data)[i - 1] = (uint8_t)number;
}

static void write_digits(struct slice digits, uint64_t number)
{
    for (size_t i = digits.size; i > 0; i--, number /= 10)
        ((uint8_t *)digits.data)[i - 1] = (uint8_t)('0' + number % 10);
}

/* Sends up to `count` messages. */
static void send_burst(struct producer *p, uint64_t count, uint64_t now_ns)
{
    struct run *run = p->run;
    bool answered = run->options->confirm || run->options->ptxsize;
    struct buf *out = stream_output(p->client.stream);
    uint64_t before = p->sent;
    for (size_t end = out->size + BURST_BYTES; count && out->size < end; count--, p->sent++) {
        const struct route *route = &p->routes[p->next_route];
        p->next_route = p->next_route + 1 < p->route_count ? p->next_route + 1 : 0;
        uint64_t sent_ns = sending_time(p, now_ns);
        write_digits(route->message_id, p->sent);
        write_digits(route->key, p->sent / MESSAGES_PER_KEY);
        write_digits(route->routing_key, p->sent);
        if (UNLIKELY(route->delay.size))
            write_integer(route->delay, ledger_delay_ms(&run->ledger, route->flow, route->flow->sent));
        buf_put(out, buf_slice(&route->method));
        frame_put_content(out, CLIENT_CHANNEL, p->client.frame_max, buf_slice(&route->properties),
                          ledger_send(&run->ledger, route->flow, sent_ns));
        if (answered)
            *RING_PUSH(&p->pending, uint64_t) = sent_ns;
    }
    if (answered) {
        p->unconfirmed += p->sent - before;
        run->unconfirmed += p->sent - before;
    }
    run->sent_ns = now_ns;
}

static void set_congested(struct producer *p, bool congested)
{
    p->run->congested += (uint64_t)congested - p->congested;
    p->congested = congested;
}

static void commit(struct producer *p)
{
    p->committing = true;
    client_send(&p->client, &(struct method){.id = TX_COMMIT});
}

static uint64_t left_to_send(const struct producer *p)
{
    uint64_t limit = p->run->options->pmessages;
    if (!p->run->publishing)
        return 0;
    return limit ? limit - p->sent : UINT64_MAX;
}

/* Without confirms, only the reply to a later method shows that the broker has taken in what was sent. */
static void finish(struct producer *p)
{
    struct run *run = p->run;
    p->finished = true;
    if (run->options->confirm || run->options->ptxsize) {
        run->busy_producers--;
    } else {
        run->unconfirmed++;
        client_send(&p->client, &(struct method){.id = BASIC_QOS});
    }
}

void producer_work(struct producer *p)
{
    struct run *run = p->run;
    const struct options *o = run->options;
    list_remove(&p->link);
    if (p->finished || p->committing || p->client.state != CLIENT_OPEN)
        return;
    uint64_t count = left_to_send(p), window = o->ptxsize ? o->ptxsize : o->confirm;
    if (o->ptxsize && p->unconfirmed && (!count || p->unconfirmed == window)) {
        commit(p);
        return;
    }
    if (!count && !p->unconfirmed)
        finish(p);
    if (window)
        count = min_u64(count, window - p->unconfirmed);
    set_congested(p, count && stream_congested(p->client.stream));
    if (!count || p->congested)
        return;
    uint64_t now_ns = clock_ns();
    count = min_u64(count, due(p, now_ns));
    if (o->in_flight)
        count = min_u64(count, min_u64(room(run), max_u64(o->in_flight / o->producers, 1)));
    if (count)
        send_burst(p, count, now_ns);
    if (!left_to_send(p) || (window && p->unconfirmed == window))
        work_soon(p);
    else if (!due(p, now_ns) || !room(run))
        list_push(p->held_back, &p->link);
    else
        loop_yield(run->clients.loop, &p->task, on_task);
}

/* Records the outcome of the pending messages from `first` up to `end`. Those that it cannot count on are excused. */
static void settle(struct producer *p, uint64_t first, uint64_t end, uint64_t *outcome)
{
    struct ledger *ledger = &p->run->ledger;
    uint64_t oldest = p->sent - p->pending.count, settled = 0;
    for (uint64_t n = max_u64(first, oldest); n < end; n++) {
        uint64_t *sent_ns = RING_AT(&p->pending, uint64_t, n - oldest);
        if (!*sent_ns)
            continue;
        if (outcome == &ledger->counts.confirmed)
            histogram_add(&ledger->confirm_latency, p->client.read_ns - *sent_ns);
        else
            ledger_excuse(ledger, p->routes[n % p->flow_count].flow, n / p->flow_count);
        *sent_ns = 0;
        settled++;
    }
    while (p->pending.count && !*RING_AT(&p->pending, uint64_t, 0))
        ring_pop(&p->pending);
    *outcome += settled;
    p->unconfirmed -= settled;
    p->run->unconfirmed -= settled;
}

static void answer(struct producer *p, uint64_t first, uint64_t end, bool accepted)
{
    struct counts *counts = &p->run->ledger.counts;
    settle(p, first, end, accepted ? &counts->confirmed : &counts->nacked);
    p->run->sent_ns = p->client.read_ns;
    work_soon(p);
}

static void on_confirm(struct client *client, uint64_t tag, bool multiple, bool accepted)
{
    struct producer *p = producer_of(client);
    if (tag > p->sent || (!tag && !multiple))
        client_fail(client, "the broker confirmed message %" PRIu64 ", which was never sent", tag);
    else
        answer(p, multiple ? 0 : tag - 1, tag ? tag : p->sent, accepted);
}

static void on_method(struct client *client, const struct method *method)
{
    struct producer *p = producer_of(client);
    if (method->id == TX_COMMIT_OK) {
        p->committing = false;
        answer(p, 0, p->sent, true);
    } else if (method->id == BASIC_QOS_OK) {
        p->run->sent_ns = client->read_ns;
        p->run->unconfirmed--;
        p->run->busy_producers--;
    } else if (method->id == CONFIRM_SELECT_OK || method->id == TX_SELECT_OK || method->id == BASIC_CONSUME_OK) {
        p->run->preparing--;
    }
}

/* A returned message, or a reply. */
static void on_message(struct client *client, const struct arrival *arrival)
{
    struct run *run = producer_of(client)->run;
    struct stamp stamp;
    if (!ledger_identify(&run->ledger, arrival->body, client->read_ns, &stamp))
        return;
    if (arrival->method == BASIC_RETURN) {
        run->ledger.counts.returned++;
        ledger_excuse(&run->ledger, stamp.flow, stamp.number);
    } else {
        run->received_ns = client->read_ns;
        ledger_arrive(&run->ledger, &stamp, 0);
    }
}

static void on_drain(struct client *client)
{
    work_soon(producer_of(client));
}

static void prepare(struct producer *p, const struct method *method)
{
    p->run->preparing++;
    client_send(&p->client, method);
}

static void on_open(struct client *client)
{
    struct producer *p = producer_of(client);
    const struct options *o = p->run->options;
    if (o->confirm || o->ptxsize)
        prepare(p, &(struct method){.id = o->confirm ? CONFIRM_SELECT : TX_SELECT});
    if (o->reply)
        prepare(p, &(struct method){
                       .id = BASIC_CONSUME, .queue = DIRECT_REPLY_QUEUE, .consumer_tag = SLICE("0"), .no_ack = true});
}

static void find_blanks(const struct options *o, struct route *route)
{
    struct properties properties;
    struct field field;
    bool valid = properties_decode(buf_slice(&route->properties), &properties);
    ASSERT(valid);
    if (o->numbered && table_find(properties.headers, NUMBERED_HEADER, &field)) {
        route->message_id = properties.message_id;
        route->key = field.bytes;
    }
    if (o->delay_ms && table_find(properties.headers, SLICE("x-delay"), &field))
        route->delay = field.bytes;
    size_t digits = NUMBERED_ZEROS.size;
    if (o->kind == KIND_HASH) /* Only the flags and the frame's end follow the key. */
        route->routing_key = slice_of(route->method.data + route->method.size - 2 - digits, digits);
}

static void plan_routes(struct producer *p, uint64_t index)
{
    const struct options *o = p->run->options;
    struct ledger *ledger = &p->run->ledger;
    p->flow_count = (ledger->pairs - index + o->producers - 1) / o->producers * (ledger->flow_count / ledger->pairs);
    p->routes = xcalloc(p->flow_count * o->bindings, sizeof *p->routes);
    for (uint64_t binding = 0; binding < o->bindings; binding++)
        for (uint64_t level = 0; level < ledger->flow_count; level += ledger->pairs)
            for (uint64_t pair = index; pair < ledger->pairs; pair += o->producers) {
                struct route *route = &p->routes[p->route_count++];
                route->flow = &ledger->flows[level + pair];
                topology_address(p->run, route->flow, binding, &route->method, &route->properties);
                find_blanks(o, route);
            }
}

void producer_open(struct producer *p, struct run *run, uint64_t index, const struct url *url, struct list *held_back)
{
    static const struct client_ops ops = {.on_open = on_open,
                                          .on_method = on_method,
                                          .on_confirm = on_confirm,
                                          .on_message = on_message,
                                          .on_drain = on_drain};
    const struct options *o = run->options;
    *p = (struct producer){.run = run, .held_back = held_back};
    if (o->rate)
        p->phase_ns = NS_PER_S * index / o->producers / o->rate;
    plan_routes(p, index);
    run->busy_producers++;
    client_open(&p->client, &run->clients, url, &ops);
}

void producer_deinit(struct producer *p)
{
    if (p->unconfirmed)
        settle(p, 0, p->sent, &p->run->ledger.counts.unconfirmed);
    client_drop(&p->client);
    task_cancel(&p->task);
    list_remove(&p->link);
    for (uint64_t i = 0; i < p->route_count; i++) {
        buf_deinit(&p->routes[i].method);
        buf_deinit(&p->routes[i].properties);
    }
    free(p->routes);
    ring_deinit(&p->pending);
}

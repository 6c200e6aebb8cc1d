#include "broker/programs/warren-perf/topology.h"

#include "broker/amqp/table.h"

#include <inttypes.h>
#include <stdio.h>

enum { PERSISTENT = 2 };

PRINTF_LIKE(1, 2) static struct name name_of(const char *format, ...)
{
    struct name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

struct name topology_queue(const struct run *run, uint64_t queue)
{
    const struct options *o = run->options;
    if (o->queue)
        return name_of("%s", o->queue);
    if (!o->queue_pattern)
        return name_of("perf-%06x-%" PRIu64, run->ledger.run_id, queue + 1);
    const char *number = strstr(o->queue_pattern, "%d");
    return name_of("%.*s%" PRIu64 "%s", (int)(number - o->queue_pattern), o->queue_pattern, o->pattern_from + queue,
                   number + 2);
}

/* The queue that messages are routed to. */
static struct name entrance(const struct run *run, uint64_t queue)
{
    return name_of("%s%s", topology_queue(run, queue).text, run->options->dead_letter_ttl_ms ? ".delay" : "");
}

static struct name exchange_name(const struct run *run)
{
    const struct options *o = run->options;
    if (o->exchange)
        return name_of("%s", o->exchange);
    return o->kind == KIND_NONE ? (struct name){""} : name_of("perf-%06x", run->ledger.run_id);
}

/* The routing key, or the binding key that it alone matches. */
static struct name key_of(const struct run *run, uint64_t queue, uint64_t binding, bool pattern)
{
    const struct options *o = run->options;
    if (o->routing_key)
        return name_of("%s", o->routing_key);
    if (o->kind == KIND_HASH)
        return name_of("%.*s", SLICE_ARGS(pattern ? SLICE("1") : NUMBERED_ZEROS));
    if (o->kind == KIND_TOPIC && pattern && binding % 2)
        return name_of("*.q%" PRIu64 ".b%" PRIu64 ".#", queue, binding);
    if (o->kind == KIND_TOPIC)
        return name_of("perf.q%" PRIu64 ".b%" PRIu64 ".%s", queue, binding, pattern ? "*" : "event");
    if (o->kind == KIND_FANOUT || o->kind == KIND_HEADERS)
        return (struct name){""};
    return binding ? name_of("%s.%" PRIu64, entrance(run, queue).text, binding) : entrance(run, queue);
}

static void put_match(const struct run *run, uint64_t queue, uint64_t binding, struct buf *table)
{
    if (run->options->kind == KIND_HEADERS) {
        table_put_text(table, SLICE("queue"), slice_from(name_of("q%" PRIu64, queue).text));
        table_put_text(table, SLICE("binding"), slice_from(name_of("b%" PRIu64, binding).text));
    }
}

void topology_address(const struct run *run, const struct flow *flow, uint64_t binding, struct buf *method,
                      struct buf *properties)
{
    const struct options *o = run->options;
    struct name exchange = exchange_name(run), key = key_of(run, flow->queue, binding, false);
    method_put(method, CLIENT_CHANNEL,
               &(struct method){.id = BASIC_PUBLISH,
                                .exchange = slice_from(exchange.text),
                                .routing_key = slice_from(key.text),
                                .mandatory = o->mandatory});
    struct buf headers = {0};
    buf_put(&headers, buf_slice(&o->own_headers));
    for (uint64_t i = 0; i < o->headers; i++)
        table_put_text(&headers, slice_from(name_of("header-%" PRIu64, i).text), SLICE("some value"));
    put_match(run, flow->queue, binding, &headers);
    if (o->delay_ms)
        table_put_integer(&headers, SLICE("x-delay"), 0);
    struct properties p = o->properties;
    if (o->numbered) {
        table_put_text(&headers, NUMBERED_HEADER, NUMBERED_ZEROS);
        p.present |= PROPERTY_MESSAGE_ID;
        p.message_id = NUMBERED_ZEROS;
    }
    p.headers = buf_slice(&headers);
    if (headers.size)
        p.present |= PROPERTY_HEADERS;
    if (o->persistent) {
        p.present |= PROPERTY_DELIVERY_MODE;
        p.delivery_mode = PERSISTENT;
    }
    if (o->priorities) {
        p.present |= PROPERTY_PRIORITY;
        p.priority = flow->priority;
    }
    if (o->reply) {
        p.present |= PROPERTY_REPLY_TO;
        p.reply_to = DIRECT_REPLY_QUEUE;
    }
    properties_encode(&p, properties);
    buf_deinit(&headers);
}

struct caller {
    struct client client;
    struct run *run;
    bool waiting;
};

static void on_reply(struct client *client, UNUSED const struct method *method)
{
    CONTAINER_OF(client, struct caller, client)->waiting = false;
}

static bool call(struct caller *caller, const struct method *method)
{
    client_send(&caller->client, method);
    for (caller->waiting = true; caller->waiting;)
        if (!run_wait(caller->run))
            return false;
    return true;
}

static bool with_caller(struct run *run, bool (*work)(struct caller *caller))
{
    static const struct client_ops ops = {.on_method = on_reply};
    struct caller caller = {.run = run};
    client_open(&caller.client, &run->clients, &run->options->uris.items[0], &ops);
    bool ok = true;
    while (ok && caller.client.state == CLIENT_OPENING)
        ok = run_wait(run);
    ok = ok && work(&caller);
    client_close(&caller.client);
    while (ok && caller.client.state == CLIENT_CLOSING)
        ok = run_wait(run);
    client_drop(&caller.client);
    return ok;
}

static bool declare_queue(struct caller *caller, const char *name, struct slice arguments)
{
    return call(caller, &(struct method){.id = QUEUE_DECLARE,
                                         .queue = slice_from(name),
                                         .durable = true,
                                         .auto_delete = caller->run->options->auto_delete,
                                         .table = arguments});
}

static bool declare_queues(struct caller *caller, uint64_t queue)
{
    const struct options *o = caller->run->options;
    struct name name = topology_queue(caller->run, queue), first = entrance(caller->run, queue);
    if (!declare_queue(caller, name.text, buf_slice(&o->queue_args)))
        return false;
    if (!o->dead_letter_ttl_ms)
        return true;
    struct buf table = {0};
    buf_put(&table, buf_slice(&o->queue_args));
    table_put_integer(&table, SLICE("x-message-ttl"), (int64_t)o->dead_letter_ttl_ms);
    table_put_text(&table, SLICE("x-dead-letter-exchange"), SLICE(""));
    table_put_text(&table, SLICE("x-dead-letter-routing-key"), slice_from(name.text));
    bool ok = declare_queue(caller, first.text, buf_slice(&table));
    buf_deinit(&table);
    return ok;
}

static bool bind_queue(struct caller *caller, uint64_t queue, uint64_t binding)
{
    const struct run *run = caller->run;
    struct name name = entrance(run, queue), exchange = exchange_name(run), key = key_of(run, queue, binding, true);
    struct buf table = {0};
    put_match(run, queue, binding, &table);
    bool ok = call(caller, &(struct method){.id = QUEUE_BIND,
                                            .destination = slice_from(name.text),
                                            .exchange = slice_from(exchange.text),
                                            .routing_key = slice_from(key.text),
                                            .table = buf_slice(&table)});
    buf_deinit(&table);
    return ok;
}

static bool declare_exchange(struct caller *caller)
{
    const struct options *o = caller->run->options;
    struct name name = exchange_name(caller->run);
    struct slice type = slice_from(options_kind_name(o));
    struct buf table = {0};
    if (o->delay_ms)
        table_put_text(&table, SLICE("x-delayed-type"), type);
    bool ok = call(caller, &(struct method){.id = EXCHANGE_DECLARE,
                                            .exchange = slice_from(name.text),
                                            .type = o->delay_ms ? SLICE("x-delayed-message") : type,
                                            .passive = slice_starts_with(slice_from(name.text), SLICE("amq.")),
                                            .durable = true,
                                            .table = buf_slice(&table)});
    buf_deinit(&table);
    return ok;
}

static bool declare_all(struct caller *caller)
{
    struct run *run = caller->run;
    const struct options *o = run->options;
    uint64_t began_ns = clock_ns();
    bool ok = o->kind == KIND_NONE || declare_exchange(caller);
    for (uint64_t queue = 0; ok && queue < o->queues; queue++) {
        ok = declare_queues(caller, queue);
        for (uint64_t binding = 0; ok && o->kind != KIND_NONE && binding < o->bindings; binding++)
            ok = bind_queue(caller, queue, binding);
    }
    run->declare_ns = clock_ns() - began_ns;
    return ok;
}

static bool declares(const struct options *o)
{
    return !o->predeclared && o->churn == CHURN_NONE && (o->producers || o->consumers);
}

bool topology_declare(struct run *run)
{
    return !declares(run->options) || with_caller(run, declare_all);
}

static bool delete_queue(struct caller *caller, struct name name)
{
    return call(caller, &(struct method){.id = QUEUE_DELETE, .queue = slice_from(name.text)});
}

static bool owns_exchange(const struct options *o)
{
    return o->kind != KIND_NONE && !o->exchange;
}

static bool owns_queues(const struct options *o)
{
    return !o->queue && !o->queue_pattern;
}

static bool delete_all(struct caller *caller)
{
    const struct run *run = caller->run;
    const struct options *o = run->options;
    struct name exchange = exchange_name(run);
    bool ok = !owns_exchange(o) ||
              call(caller, &(struct method){.id = EXCHANGE_DELETE, .exchange = slice_from(exchange.text)});
    for (uint64_t queue = 0; ok && owns_queues(o) && queue < o->queues; queue++)
        ok = (!o->dead_letter_ttl_ms || delete_queue(caller, entrance(run, queue))) &&
             delete_queue(caller, topology_queue(run, queue));
    return ok;
}

bool topology_delete(struct run *run)
{
    const struct options *o = run->options;
    return !run->declare_ns || !(owns_exchange(o) || owns_queues(o)) || with_caller(run, delete_all);
}

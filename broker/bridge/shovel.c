/* A shovel: from a queue or an exchange of any broker to a queue or an exchange of any other. */
#include "broker/admin/message_json.h"
#include "broker/admin/values.h"
#include "broker/amqp/rewrite.h"
#include "broker/bridge/bridge.h"
#include "broker/bridge/terms.h"
#include "broker/bridge/trail.h"

#define TRAIL SLICE("x-shovelled")

/* The definition, read once for each connection. A slice without a pointer leaves the message's own. */
struct shovel {
    struct buf queue; /* At the source. */
    struct slice exchange, routing_key;
    struct buf stop; /* Empty unless messages are to carry it. */
    json_t *overrides;
    bool stamps;
};

static struct slice text_of(const struct bridge *bridge, const char *key)
{
    return terms_text(bridge->plan.definition, key, (struct slice){0});
}

static bool flag_of(const struct bridge *bridge, const char *key)
{
    return json_is_true(terms_value(bridge->plan.definition, key));
}

static struct buf table_of(const struct bridge *bridge, const char *key)
{
    struct buf table = {0};
    bool valid = value_to_table(terms_value(bridge->plan.definition, key), &table);
    ASSERT(valid);
    return table;
}

static void find_queue(struct end *end, struct slice name, bool predeclared, struct buf arguments)
{
    struct method declaration = {
        .id = QUEUE_DECLARE, .queue = name, .passive = predeclared, .durable = true, .table = buf_slice(&arguments)};
    if (predeclared)
        end_ask(end, ASK_PLAIN, &declaration);
    else
        end_ensure(end, &declaration);
    buf_deinit(&arguments);
}

static const char *const places[] = {"src-queue",  "src-exchange",  "src-exchange-key",
                                     "dest-queue", "dest-exchange", "dest-exchange-key"};

static void put_stop(const struct bridge *bridge, struct buf *out)
{
    table_put_text(out, SLICE("shovelled-by"), slice_from(bridge->options->cluster_name));
    table_put_text(out, SLICE("shovel-type"), SLICE("dynamic"));
    table_put_text(out, SLICE("shovel-name"), bridge->plan.name);
    table_put_text(out, SLICE("shovel-vhost"), bridge->plan.vhost);
    table_put_text(out, SLICE("src-uri"), buf_slice(&bridge->source->uri));
    table_put_text(out, SLICE("dest-uri"), buf_slice(&bridge->destination->uri));
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (text_of(bridge, places[i]).data)
            table_put_text(out, slice_from(places[i]), text_of(bridge, places[i]));
}

/* For an exchange it is a durable one of the shovel's own, so that what is published while it is away waits for it. */
static void name_source_queue(const struct bridge *bridge, struct buf *out)
{
    buf_put(out, text_of(bridge, "src-queue"));
    if (out->size)
        return;
    buf_printf(out, "shovel: %.*s/%.*s -> %s:%.*s:%.*s", SLICE_ARGS(text_of(bridge, "src-exchange")),
               SLICE_ARGS(text_of(bridge, "src-exchange-key")), bridge->options->cluster_name,
               SLICE_ARGS(bridge->plan.vhost), SLICE_ARGS(bridge->plan.name));
    bridge_fit_name(out, 0);
}

static void prepare(struct bridge *bridge)
{
    struct shovel *shovel = bridge->state = xcalloc(1, sizeof *shovel);
    name_source_queue(bridge, &shovel->queue);
    find_queue(bridge->source, buf_slice(&shovel->queue),
               flag_of(bridge, "src-predeclared") && text_of(bridge, "src-queue").size,
               table_of(bridge, "src-queue-args"));
    if (text_of(bridge, "src-exchange").size)
        end_ask(bridge->source, ASK_PLAIN,
                &(struct method){.id = QUEUE_BIND,
                                 .destination = buf_slice(&shovel->queue),
                                 .exchange = text_of(bridge, "src-exchange"),
                                 .routing_key = text_of(bridge, "src-exchange-key")});

    struct slice queue = text_of(bridge, "dest-queue");
    bridge->to_queue = queue.size > 0;
    if (queue.size)
        find_queue(bridge->destination, queue, flag_of(bridge, "dest-predeclared"),
                   table_of(bridge, "dest-queue-args"));
    shovel->exchange = queue.size ? SLICE("") : text_of(bridge, "dest-exchange");
    shovel->routing_key = queue.size ? queue : text_of(bridge, "dest-exchange-key");
    shovel->overrides = terms_value(bridge->plan.definition, "dest-publish-properties");
    shovel->stamps = flag_of(bridge, "dest-add-timestamp-header");
    if (flag_of(bridge, "dest-add-forward-headers"))
        put_stop(bridge, &shovel->stop);
}

static void begin(struct bridge *bridge)
{
    const struct shovel *shovel = bridge->state;
    const json_t *definition = bridge->plan.definition;
    bridge->quota = terms_says(definition, "src-delete-after", "queue-length")
                        ? bridge->moved + bridge->source->messages
                        : terms_number(definition, "src-delete-after", UINT64_MAX);
    struct buf arguments = table_of(bridge, "src-consumer-args");
    if (bridge->moved < bridge->quota)
        bridge_consume(bridge, buf_slice(&shovel->queue), buf_slice(&arguments));
    buf_deinit(&arguments);
}

static void add_headers(const struct bridge *bridge, struct passage *passage)
{
    const struct shovel *shovel = bridge->state;
    struct slice headers = passage->properties.headers;
    if (shovel->stamps) {
        rewrite_without(headers, SLICE("x-shovelled-timestamp"), &passage->stop);
        table_put_integer(&passage->stop, SLICE("x-shovelled-timestamp"),
                          (int64_t)(loop_wall_ms(bridge->options->loop) / 1000));
        headers = buf_slice(&passage->stop);
    }
    if (shovel->stop.size) {
        trail_put(&passage->headers, headers, TRAIL, buf_slice(&shovel->stop), trail_of(headers, TRAIL));
        headers = buf_slice(&passage->headers);
    }
    passage_set_headers(passage, headers);
}

static bool shape(struct bridge *bridge, struct passage *passage)
{
    const struct shovel *shovel = bridge->state;
    if (shovel->exchange.data)
        passage->message.exchange = shovel->exchange;
    if (shovel->routing_key.data)
        passage->message.routing_key = shovel->routing_key;
    struct error unused;
    if (shovel->overrides)
        passage->changed = message_set_properties(shovel->overrides, &passage->properties, &unused);
    if (shovel->stamps || shovel->stop.size)
        add_headers(bridge, passage);
    return true;
}

static void clear_away(struct bridge *bridge)
{
    const struct shovel *shovel = bridge->state;
    if (!text_of(bridge, "src-queue").size)
        end_ask(bridge->source, ASK_IN_VAIN, &(struct method){.id = QUEUE_DELETE, .queue = buf_slice(&shovel->queue)});
}

static void release(struct bridge *bridge)
{
    struct shovel *shovel = bridge->state;
    buf_deinit(&shovel->queue);
    buf_deinit(&shovel->stop);
    free(shovel);
}

static void describe(const struct bridge *bridge, json_t *row)
{
    const char *state = bridge->phase == BRIDGE_MOVING                             ? "running"
                        : bridge->phase > BRIDGE_MOVING || bridge->failure.text[0] ? "terminated"
                                                                                   : "starting";
    bool blocked = bridge->paused || bridge->cargo.refused;
    json_object_update_new(row, json_pack("{so ss ss ss ss so* so*}", "name", text_to_json(bridge->plan.name), "state",
                                          state, "blocked_status", blocked ? "blocked" : "running", "src_protocol",
                                          "amqp091", "dest_protocol", "amqp091", "src_uri",
                                          bridge_shown_uri(bridge, false), "dest_uri", bridge_shown_uri(bridge, true)));
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char field[sizeof "dest-exchange-key"];
        snprintf(field, sizeof field, "%s", places[i]);
        for (char *dash; (dash = strchr(field, '-'));)
            *dash = '_';
        if (text_of(bridge, places[i]).data)
            json_object_set_new(row, field, text_to_json(text_of(bridge, places[i])));
    }
    if (bridge->quota != UINT64_MAX)
        json_object_set_new(row, "remaining", value_count(bridge->quota - min_u64(bridge->quota, bridge->moved)));
    if (bridge->failure.text[0])
        json_object_set_new(row, "reason", text_to_json(slice_from(bridge->failure.text)));
}

const struct bridge_kind shovel_kind = {.type = "dynamic",
                                        .source_uri_key = "src-uri",
                                        .destination_uri_key = "dest-uri",
                                        .prefetch_key = "src-prefetch-count",
                                        .tag_key = "src-consumer-name",
                                        .prepare = prepare,
                                        .begin = begin,
                                        .shape = shape,
                                        .describe = describe,
                                        .clear_away = clear_away,
                                        .release = release};

/* Listing exchanges and bindings. */
#include "broker/admin/rates.h"
#include "broker/admin/rows.h"
#include "broker/admin/survey.h"
#include "broker/admin/values.h"
#include "broker/admin/walk.h"
#include "common/map.h"

static void answer_rows(struct request *request)
{
    request_answer_rows(request, json_incref(request->result));
}

static void add_exchange(struct request *request, struct cursor *notes)
{
    struct slice vhost = cursor_shortstr(notes), name = cursor_shortstr(notes);
    bool counted = cursor_u8(notes);
    uint64_t delayed = cursor_u64(notes);
    const struct exchange *exchange = exchange_find(request->broker->router, vhost, name);
    if (!exchange)
        return;
    const struct policy_spec *policy = policy_of_exchange(request->broker->router, vhost, name);
    json_t *row = row_of_exchange(exchange_spec(exchange));
    json_object_set_new(row, "policy", text_to_json(policy ? policy->name : SLICE("")));
    if (exchange_spec_delayed(exchange_spec(exchange)))
        json_object_set_new(row, "messages_delayed", counted ? value_count(delayed) : json_null());
    if (request->shares)
        rates_of_exchange(request, exchange, row);
    request_add_row(request, row);
}

static void add_exchanges(struct request *request)
{
    request->result = json_array();
    walk_read(request, add_exchange, answer_rows);
}

static bool listed(const struct request *request, struct slice vhost, struct slice exchange)
{
    return request_covers(request, vhost) && request_admits(request, "exchange", exchange);
}

static bool holds_listed_delays(const struct request *request, const struct handle *queue)
{
    const struct queue_spec *spec = handle_spec(queue);
    return handle_type(queue)->kind == QUEUE_DELAYS && listed(request, spec->vhost, spec->name);
}

/* The request's state is a survey of the delayed messages, or NULL. */
static void note_exchanges(struct request *request)
{
    const struct survey *survey = request->state;
    struct idmap probes = {0};
    for (size_t i = 0; survey && i < survey->count; i++)
        idmap_put(&probes, handle_identity(survey->probes[i].queue), &survey->probes[i]);
    struct buf notes = {0};
    size_t position = 0, count = 0;
    uint64_t identity = 0;
    for (const struct exchange *exchange; (exchange = exchange_next(request->broker->router, &position));) {
        const struct exchange_spec *spec = exchange_spec(exchange);
        if (!listed(request, spec->vhost, spec->name))
            continue;
        const struct handle *queue = queues_find_delays(request->broker->queues, spec->vhost, spec->name);
        const struct probe *probe = queue ? idmap_get(&probes, handle_identity(queue)) : NULL;
        buf_shortstr(&notes, spec->vhost);
        buf_shortstr(&notes, spec->name);
        buf_u8(&notes, probe && probe->counted);
        buf_u64(&notes, probe ? probe->counts.messages : 0);
        identity = count++ ? 0 : exchange_identity(exchange);
    }
    idmap_deinit(&probes);
    *walk_begin(request) = notes;
    if (request_wants(request, "message_stats"))
        rates_gather(request, (struct rates_query){.subjects = RATES_EXCHANGES, .only = identity}, add_exchanges);
    else
        add_exchanges(request);
}

static void list_exchanges(struct request *request)
{
    if (request_wants(request, "messages_delayed"))
        survey_take(request, holds_listed_delays, true, note_exchanges);
    else
        note_exchanges(request);
}

static const char *destination_kind(const struct binding_spec *spec)
{
    return spec->to_exchange ? "exchange" : "queue";
}

static void note_binding(const struct request *request, const struct binding_spec *spec, struct buf *notes)
{
    if (!request_admits(request, "destination", spec->destination) ||
        !request_admits(request, "source", spec->source) || !request_covers(request, spec->vhost) ||
        !request_admits(request, "destination_type", slice_from(destination_kind(spec))))
        return;
    walk_put_binding(notes, spec);
}

static json_t *binding_row(struct binding_spec spec)
{
    return json_pack("{so so ss so ss so so so}", "vhost", text_to_json(spec.vhost), "source_name",
                     text_to_json(spec.source), "source_kind", "exchange", "destination_name",
                     text_to_json(spec.destination), "destination_kind", destination_kind(&spec), "routing_key",
                     text_to_json(spec.key), "arguments", table_to_json(spec.arguments), "digest",
                     row_of_digest(&spec));
}

static void add_binding(struct request *request, struct cursor *notes)
{
    request_add_row(request, binding_row(walk_get_binding(notes)));
}

static void note_bindings(struct request *request)
{
    size_t position = 0;
    for (const struct binding_spec *spec; (spec = binding_next(request->broker->router, &position));)
        note_binding(request, spec, walk_notes(request));
    request->result = json_array();
    walk_read(request, add_binding, answer_rows);
}

static void list_bindings(struct request *request)
{
    struct buf *notes = walk_begin(request);
    size_t position = 0;
    for (const struct handle *queue; (queue = queues_next(request->broker->queues, &position));) {
        const struct queue_spec *spec = handle_spec(queue);
        note_binding(request,
                     &(struct binding_spec){.vhost = spec->vhost, .destination = spec->name, .key = spec->name}, notes);
    }
    request_yield(request, note_bindings);
}

const struct operation topology_operations[] = {
    {"list_exchanges",
     "Lists the exchanges of a virtual host",
     {IN_VHOST, GLOBAL, OPTION("exchange", KEY), COLUMNS},
     .run = list_exchanges,
     .columns = "name type",
     .more_columns = "durable auto_delete internal arguments policy vhost message_stats messages_delayed",
     .banner = "Listing exchanges for vhost {vhost}"},
    {"list_bindings",
     "Lists the bindings of a virtual host",
     {IN_VHOST, GLOBAL, OPTION("source", KEY), OPTION("destination", KEY), OPTION("destination_type", NAME), COLUMNS},
     .run = list_bindings,
     .columns = "source_name source_kind destination_name destination_kind routing_key arguments",
     .more_columns = "vhost digest",
     .banner = "Listing bindings for vhost {vhost}"},
    {0},
};

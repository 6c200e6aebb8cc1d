/* Listing exchanges and bindings. The router can be walked only within one pass of the loop, so a walk just copies
 * names, and the rows are made from those over as many passes as it takes. */
#include "broker/admin/rates.h"
#include "broker/admin/rows.h"
#include "broker/admin/survey.h"
#include "broker/admin/values.h"
#include "common/map.h"

#include <stdlib.h>

enum { ROWS_PER_PASS = 200 };

struct walk {
    struct buf notes;
    struct cursor unread;
    json_t *(*row_of)(const struct request *request, struct cursor *notes); /* NULL for what has gone since. */
};

static void release(void *state)
{
    buf_deinit(&((struct walk *)state)->notes);
    free(state);
}

static struct buf *begin(struct request *request, json_t *(*row_of)(const struct request *, struct cursor *))
{
    if (request->release)
        request->release(request->state);
    struct walk *walk = request->state = xmalloc(sizeof *walk);
    *walk = (struct walk){.row_of = row_of};
    request->release = release;
    request->result = json_array();
    return &walk->notes;
}

static void add_rows(struct request *request)
{
    struct walk *walk = request->state;
    for (size_t i = 0; i < ROWS_PER_PASS && cursor_left(&walk->unread); i++) {
        json_t *row = walk->row_of(request, &walk->unread);
        if (row)
            request_add_row(request, row);
    }
    if (cursor_left(&walk->unread))
        request_yield(request, add_rows);
    else
        request_answer_rows(request, json_incref(request->result));
}

static void start_rows(struct request *request)
{
    struct walk *walk = request->state;
    walk->unread = cursor_over(buf_slice(&walk->notes));
    request_yield(request, add_rows);
}

static json_t *exchange_row(const struct request *request, struct cursor *notes)
{
    struct slice vhost = cursor_shortstr(notes), name = cursor_shortstr(notes);
    bool counted = cursor_u8(notes);
    uint64_t delayed = cursor_u64(notes);
    const struct exchange *exchange = exchange_find(request->broker->router, vhost, name);
    if (!exchange)
        return NULL;
    const struct policy_spec *policy = policy_of_exchange(request->broker->router, vhost, name);
    json_t *row = row_of_exchange(exchange_spec(exchange));
    json_object_set_new(row, "policy", text_to_json(policy ? policy->name : SLICE("")));
    if (exchange_spec_delayed(exchange_spec(exchange)))
        json_object_set_new(row, "messages_delayed", counted ? value_count(delayed) : json_null());
    if (request_wants(request, "message_stats"))
        rates_of_exchange(request, exchange, row);
    return row;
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
    *begin(request, exchange_row) = notes;
    if (request_wants(request, "message_stats"))
        rates_gather(request, (struct rates_query){.subjects = RATES_EXCHANGES, .only = identity}, start_rows);
    else
        start_rows(request);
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
    buf_shortstr(notes, spec->vhost);
    buf_shortstr(notes, spec->source);
    buf_shortstr(notes, spec->destination);
    buf_shortstr(notes, spec->key);
    buf_longstr(notes, spec->arguments);
    buf_u8(notes, spec->to_exchange);
}

static json_t *binding_row(UNUSED const struct request *request, struct cursor *notes)
{
    struct binding_spec spec;
    spec.vhost = cursor_shortstr(notes);
    spec.source = cursor_shortstr(notes);
    spec.destination = cursor_shortstr(notes);
    spec.key = cursor_shortstr(notes);
    spec.arguments = cursor_longstr(notes);
    spec.to_exchange = cursor_u8(notes);
    return json_pack("{so so ss so ss so so so}", "vhost", text_to_json(spec.vhost), "source_name",
                     text_to_json(spec.source), "source_kind", "exchange", "destination_name",
                     text_to_json(spec.destination), "destination_kind", destination_kind(&spec), "routing_key",
                     text_to_json(spec.key), "arguments", table_to_json(spec.arguments), "digest",
                     row_of_digest(&spec));
}

static void note_bindings(struct request *request)
{
    size_t position = 0;
    for (const struct binding_spec *spec; (spec = binding_next(request->broker->router, &position));)
        note_binding(request, spec, &((struct walk *)request->state)->notes);
    start_rows(request);
}

static void list_bindings(struct request *request)
{
    struct buf *notes = begin(request, binding_row);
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

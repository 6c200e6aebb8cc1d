/* Listing exchanges and bindings. */
#include "broker/admin/request.h"
#include "broker/admin/rows.h"
#include "broker/admin/values.h"

static void list_exchanges(struct request *request)
{
    const struct router *router = request->broker->router;
    json_t *rows = json_array();
    size_t position = 0;
    for (const struct exchange *exchange; (exchange = exchange_next(router, &position));) {
        const struct exchange_spec *spec = exchange_spec(exchange);
        if (!slice_equal(spec->vhost, request_text(request, "vhost")))
            continue;
        const struct policy_spec *policy = policy_of_exchange(router, spec->vhost, spec->name);
        json_t *row = row_of_exchange(spec);
        json_object_set_new(row, "policy", text_to_json(policy ? policy->name : SLICE("")));
        json_array_append_new(rows, row);
    }
    request_answer_rows(request, rows);
}

static void add_binding(const struct request *request, const struct binding_spec *spec, json_t *rows)
{
    if (!slice_equal(spec->vhost, request_text(request, "vhost")))
        return;
    json_array_append_new(rows,
                          json_pack("{so ss so ss so so}", "source_name", text_to_json(spec->source), "source_kind",
                                    "exchange", "destination_name", text_to_json(spec->destination), "destination_kind",
                                    spec->to_exchange ? "exchange" : "queue", "routing_key", text_to_json(spec->key),
                                    "arguments", table_to_json(spec->arguments)));
}

static void list_bindings(struct request *request)
{
    json_t *rows = json_array();
    size_t position = 0;
    for (const struct handle *queue; (queue = queues_next(request->broker->queues, &position));) {
        const struct queue_spec *spec = handle_spec(queue);
        add_binding(request, &(struct binding_spec){.vhost = spec->vhost, .destination = spec->name, .key = spec->name},
                    rows);
    }
    position = 0;
    for (const struct binding_spec *spec; (spec = binding_next(request->broker->router, &position));)
        add_binding(request, spec, rows);
    request_answer_rows(request, rows);
}

const struct operation topology_operations[] = {
    {"list_exchanges",
     "Lists the exchanges of a virtual host",
     {IN_VHOST, COLUMNS},
     .run = list_exchanges,
     .columns = "name type",
     .more_columns = "durable auto_delete internal arguments policy",
     .banner = "Listing exchanges for vhost {vhost}"},
    {"list_bindings",
     "Lists the bindings of a virtual host",
     {IN_VHOST, COLUMNS},
     .run = list_bindings,
     .columns = "source_name source_kind destination_name destination_kind routing_key arguments",
     .banner = "Listing bindings for vhost {vhost}"},
    {0},
};

/* Exporting definitions. */
#include "broker/admin/definitions.h"
#include "broker/admin/rows.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/node/version.h"
#include "broker/store/tables.h"

static json_t *documents(const struct mnesia *db, uint8_t table)
{
    json_t *rows = json_array();
    size_t position = 0;
    for (const struct mnesia_record *record; (record = mnesia_next(db, table, &position));)
        json_array_append_new(rows, document_read(record));
    return rows;
}

static json_t *section(json_t *all, const char *name)
{
    if (!json_object_get(all, name))
        json_object_set_new(all, name, json_array());
    return json_object_get(all, name);
}

static json_t *parameter(struct slice vhost, const char *component, struct slice name, json_t *value)
{
    return json_pack("{so ss so so}", "vhost", text_to_json(vhost), "component", component, "name", text_to_json(name),
                     "value", value);
}

static void export_rules(const struct router *router, json_t *all)
{
    json_t *vhosts = section(all, "vhosts"), *policies = section(all, "policies"), *others = section(all, "parameters");
    size_t position = 0;
    for (const struct vhost *vhost; (vhost = vhost_next(router, &position));) {
        json_array_append_new(vhosts, row_of_vhost(vhost));
        if (vhost->max_connections >= 0 || vhost->max_queues >= 0)
            json_array_append_new(others,
                                  parameter(vhost->name, "vhost-limits", SLICE("limits"), row_of_limits(vhost)));
    }
    position = 0;
    for (const struct policy_spec *policy; (policy = policy_next(router, POLICY_USER, &position));)
        json_array_append_new(policies, row_of_policy(policy));
    position = 0;
    for (const struct policy_spec *policy; (policy = policy_next(router, POLICY_OPERATOR, &position));) {
        json_t *value = row_of_policy(policy);
        json_object_del(value, "vhost");
        json_object_del(value, "name");
        json_array_append_new(others, parameter(policy->vhost, "operator_policy", policy->name, value));
    }
}

/* Leaves out exclusive queues with their bindings, and the exchanges that every virtual host has. */
static void export_topology(const struct broker *broker, json_t *all)
{
    json_t *queues = section(all, "queues"), *exchanges = section(all, "exchanges");
    json_t *bindings = section(all, "bindings");
    size_t position = 0;
    for (const struct handle *queue; (queue = queues_next(broker->queues, &position));) {
        if (!handle_spec(queue)->owner)
            json_array_append_new(queues, row_of_queue(handle_spec(queue)));
    }
    position = 0;
    for (const struct exchange *exchange; (exchange = exchange_next(broker->router, &position));) {
        const struct exchange_spec *spec = exchange_spec(exchange);
        if (spec->name.size && !slice_starts_with(spec->name, SLICE("amq.")))
            json_array_append_new(exchanges, row_of_exchange(spec));
    }
    position = 0;
    for (const struct binding_spec *spec; (spec = binding_next(broker->router, &position));) {
        const struct handle *queue =
            spec->to_exchange ? NULL : queues_find(broker->queues, spec->vhost, spec->destination);
        if (!queue || !handle_spec(queue)->owner)
            json_array_append_new(bindings, row_of_binding(spec));
    }
}

static void export_definitions(struct request *request)
{
    const struct mnesia *db = cluster_db(request->node->cluster);
    json_t *all = json_pack("{ss ss so so so}", "product_name", "Warren", "product_version", WARREN_VERSION, "users",
                            documents(db, TABLE_USERS), "permissions", documents(db, TABLE_PERMISSIONS),
                            "topic_permissions", documents(db, TABLE_TOPIC_PERMISSIONS));
    export_rules(request->broker->router, all);
    export_topology(request->broker, all);
    request_answer(request, all);
}

const struct operation definition_operations[] = {
    {"export_definitions",
     "Writes users, virtual hosts, policies, queues, exchanges and bindings to a JSON file, or with - prints them",
     {REQUIRED("output", TEXT)},
     .run = export_definitions},
    {"import_definitions",
     "Adds the definitions in such a file, Warren's or RabbitMQ's; - reads standard input",
     {REQUIRED("file", FILE)},
     .pace = PACE_LONG,
     .run = definitions_import,
     .banner = "Importing definitions"},
    {0},
};

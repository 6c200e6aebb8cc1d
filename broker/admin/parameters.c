#include "broker/admin/parameters.h"

#include "broker/admin/errand.h"
#include "broker/admin/rows.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/bridge/terms.h"
#include "broker/node/parameters.h"

#define LIMITS "vhost-limits"
#define OPERATOR_POLICY "operator_policy"

static struct parameter_id id_of(const json_t *row)
{
    return (struct parameter_id){document_text(row, "vhost"), document_text(row, "component"),
                                 document_text(row, "name")};
}

static json_t *row_of(struct slice vhost, const char *component, struct slice name, json_t *value)
{
    return json_pack("{so ss so so}", "vhost", text_to_json(vhost), "component", component, "name", text_to_json(name),
                     "value", value);
}

static bool limited(const struct vhost *vhost)
{
    return vhost && (vhost->max_connections >= 0 || vhost->max_queues >= 0);
}

json_t *parameters_rows(const struct broker *broker, const struct mnesia *db)
{
    json_t *rows = parameters_list(db, false);
    size_t at = 0;
    for (const struct vhost *vhost; (vhost = vhost_next(broker->router, &at));) {
        if (limited(vhost))
            json_array_append_new(rows, row_of(vhost->name, LIMITS, SLICE("limits"), row_of_limits(vhost)));
    }
    at = 0;
    for (const struct policy_spec *policy; (policy = policy_next(broker->router, POLICY_OPERATOR, &at));) {
        json_t *value = row_of_policy(policy);
        json_object_del(value, "vhost");
        json_object_del(value, "name");
        json_array_append_new(rows, row_of(policy->vhost, OPERATOR_POLICY, policy->name, value));
    }
    return rows;
}

json_t *parameters_global_rows(const struct broker *broker, const struct mnesia *db)
{
    json_t *rows = parameters_list(db, true);
    json_t *named = parameter_find(db, (struct parameter_id){.name = SLICE(PARAMETER_CLUSTER_NAME)});
    if (!named)
        json_array_append_new(rows, json_pack("{ss so}", "name", PARAMETER_CLUSTER_NAME, "value",
                                              text_to_json(slice_from(broker->cluster_name))));
    json_decref(named);
    return rows;
}

/* An absent pattern must not pass for the empty one, which matches everything. */
bool row_is_policy(const json_t *row, struct error *error)
{
    const json_t *priority = json_object_get(row, "priority"), *apply_to = json_object_get(row, "apply-to");
    if (!json_is_string(json_object_get(row, "pattern")))
        return error_set(error, 0, "\"pattern\" must be text");
    if (apply_to && !json_is_string(apply_to))
        return error_set(error, 0, "\"apply-to\" must be text");
    return !priority || json_is_integer(priority) || error_set(error, 0, "\"priority\" must be a whole number");
}

bool parameters_put_row(const struct broker *broker, const json_t *row, struct mnesia_txn *txn, struct error *error)
{
    struct parameter_id id = id_of(row);
    json_t *value = json_object_get(row, "value");
    if (slice_equal(id.component, SLICE(LIMITS)))
        return vhost_find(broker->router, id.vhost) ? vhost_set_limits(broker->router, id.vhost, value, txn, error)
                                                    : vhost_limits_valid(value, error);
    if (!slice_equal(id.component, SLICE(OPERATOR_POLICY)))
        return parameter_put(txn, id, value, error);
    struct policy_spec spec = row_to_policy(value);
    spec.vhost = id.vhost;
    spec.name = id.name;
    return row_is_policy(value, error) && policy_put(POLICY_OPERATOR, &spec, txn, error);
}

void parameters_warn_if_idle(struct request *request, const json_t *row)
{
    struct parameter_id id = id_of(row);
    struct error error;
    if (terms_component(id.component)) {
        if (!terms_valid(id.component, json_object_get(row, "value"), &error))
            request_warn(request, "the %.*s parameter '%.*s' in vhost '%.*s' is kept, but cannot run: %s",
                         SLICE_ARGS(id.component), SLICE_ARGS(id.name), SLICE_ARGS(id.vhost), error.text);
    } else if (!slice_equal(id.component, SLICE(LIMITS)) && !slice_equal(id.component, SLICE(OPERATOR_POLICY))) {
        request_warn(request, "the %.*s parameter '%.*s' in vhost '%.*s' is kept, but Warren does not act on it",
                     SLICE_ARGS(id.component), SLICE_ARGS(id.name), SLICE_ARGS(id.vhost));
    }
}

/* A bridge enters a virtual host with every permission, or as a user on loopback, so its author needs access. */
static bool bridge_allowed(const struct request *request, const json_t *value, struct error *error)
{
    json_t *vhosts = terms_local_vhosts(value);
    bool allowed = true;
    for (size_t i = 0; allowed && request_argument(request, "as") && i < json_array_size(vhosts); i++) {
        struct principal who = {.user = request_text(request, "as"),
                                .vhost = slice_from(json_string_value(json_array_get(vhosts, i)))};
        allowed = access_check_vhost(request->broker->access, who, error);
    }
    json_decref(vhosts);
    return allowed;
}

/* The arguments are named as a row's fields are. */
static bool set_parameter(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    const json_t *row = request->order.arguments;
    if (id_of(row).vhost.size && !request_find_vhost(request, id_of(row).vhost, error))
        return false;
    const json_t *value = json_object_get(row, "value");
    if (terms_component(id_of(row).component) &&
        !(terms_valid(id_of(row).component, value, error) && bridge_allowed(request, value, error)))
        return error_set(error, FAULT_REFUSED, "Validation failed: %s", error->text);
    if (id_of(row).vhost.size && !request->conflicts)
        parameters_warn_if_idle(request, row);
    return parameters_put_row(request->broker, row, txn, error);
}

static bool set_cluster_name(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    return parameter_put(txn, (struct parameter_id){.name = SLICE(PARAMETER_CLUSTER_NAME)},
                         request_argument(request, "name"), error);
}

static bool clear_parameter(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    const struct router *router = request->broker->router;
    struct parameter_id id = id_of(request->order.arguments);
    if (slice_equal(id.component, SLICE(LIMITS)) && limited(vhost_find(router, id.vhost)))
        return vhost_set_limits(router, id.vhost, NULL, txn, error);
    if (slice_equal(id.component, SLICE(OPERATOR_POLICY)) && policy_find(router, POLICY_OPERATOR, id.vhost, id.name)) {
        policy_delete(POLICY_OPERATOR, id.vhost, id.name, txn);
        return true;
    }
    json_t *document = parameter_find(cluster_db(request->node->cluster), id);
    if (!document)
        return error_set(error, FAULT_NOT_FOUND, "parameter '%.*s' does not exist", SLICE_ARGS(id.name));
    json_decref(document);
    parameter_delete(txn, id);
    return true;
}

static void list_parameters(struct request *request)
{
    json_t *all = parameters_rows(request->broker, cluster_db(request->node->cluster)), *rows = json_array(), *row;
    size_t index;
    json_array_foreach(all, index, row) {
        if (request_flag(request, "global") || slice_equal(id_of(row).vhost, request_text(request, "vhost")))
            json_array_append(rows, row);
    }
    json_decref(all);
    request_answer_rows(request, rows);
}

static void list_global_parameters(struct request *request)
{
    request_answer_rows(request, parameters_global_rows(request->broker, cluster_db(request->node->cluster)));
}

const struct operation parameter_operations[] = {
    {"set_parameter",
     "Creates or replaces a parameter of a component",
     {IN_VHOST, AS_USER, REQUIRED("component", NAME), REQUIRED("name", NAME), REQUIRED("value", JSON)},
     .build = set_parameter,
     .banner = "Setting runtime parameter \"{name}\" for component \"{component}\" in vhost \"{vhost}\""},
    {"clear_parameter",
     "Deletes a parameter",
     {IN_VHOST, REQUIRED("component", NAME), REQUIRED("name", NAME)},
     .build = clear_parameter,
     .banner = "Clearing runtime parameter \"{name}\" for component \"{component}\" on vhost \"{vhost}\""},
    {"list_parameters",
     "Lists the parameters of one virtual host, or of all",
     {IN_VHOST, OPTION("global", FLAG), COLUMNS},
     .run = list_parameters,
     .columns = "component name value",
     .more_columns = "vhost",
     .banner = "Listing runtime parameters for vhost \"{vhost}\""},
    {"set_global_parameter",
     "Creates or replaces a parameter of the whole cluster",
     {REQUIRED("name", NAME), REQUIRED("value", JSON)},
     .build = set_parameter,
     .banner = "Setting global runtime parameter \"{name}\" to {value}"},
    {"clear_global_parameter",
     "Deletes a global parameter",
     {REQUIRED("name", NAME)},
     .build = clear_parameter,
     .banner = "Clearing global runtime parameter \"{name}\""},
    {"list_global_parameters", "Lists the global parameters", .run = list_global_parameters, .columns = "name value",
     .banner = "Listing global runtime parameters"},
    {"set_cluster_name",
     "Sets the name that clients and tools are shown",
     {REQUIRED("name", NAME)},
     .build = set_cluster_name,
     .banner = "Setting cluster name to {name}"},
    {0},
};

#include "broker/http/routes.h"

#include "broker/http/forms.h"
#include "broker/http/gate.h"
#include "broker/http/handlers.h"
#include "broker/http/prometheus.h"
#include "broker/http/things.h"

#define ADMIN ROLE_ADMINISTRATOR
#define GROUP "/api/consumer-groups/:vhost/:queue/:group"
#define QUEUE "/api/queues/:vhost/:queue"
#define EXCHANGE "/api/exchanges/:vhost/:exchange"
#define TO_QUEUE "/api/bindings/:vhost/e/:source/q/:destination"
#define TO_EXCHANGE "/api/bindings/:vhost/e/:source/e/:destination"
#define OF_QUEUE .given = "destination_type=queue"
#define OF_EXCHANGE .given = "destination_type=exchange"
#define BINDINGS ROLE_MEMBER, "list_bindings", .form = &binding_form
#define QUEUES ROLE_MEMBER, "describe_queues", .form = &queue_form
#define CONNECTIONS ROLE_OWNER, "list_connections", .form = &connection_form
#define CHANNELS ROLE_OWNER, "list_channels", .form = &channel_form
#define CHECK "GET /api/health/checks"

static const struct route routes[] = {
    {"GET /api/login", ROLE_ANYONE, .handler = gate_show_login},
    {"POST /api/login", ROLE_ANYONE, .handler = gate_log_in},
    {"POST /api/logout", ROLE_ANYONE, .handler = gate_log_out},
    {"GET /api/whoami", ROLE_MANAGEMENT, .handler = gate_whoami},

    {"GET /api/overview", ROLE_MANAGEMENT, "overview", .handler = serve_overview},
    {"GET /api/cluster", ROLE_MANAGEMENT, .operation = "cluster_status"},
    {"GET /api/cluster-name", ROLE_MANAGEMENT, .handler = serve_cluster_name},
    {"PUT /api/cluster-name", ADMIN, .operation = "set_cluster_name"},
    {"GET /api/nodes", ROLE_MONITOR, "describe_nodes", .form = &plain_form},
    {"GET /api/nodes/:name", ROLE_MONITOR, "describe_nodes", .form = &plain_form, .one = true},
    {"GET /api/extensions", ROLE_MANAGEMENT, .handler = serve_nothing_listed},
    {"GET /api/feature-flags", ROLE_MANAGEMENT, .handler = serve_nothing_listed},
    {"GET /api/deprecated-features", ROLE_MANAGEMENT, .handler = serve_nothing_listed},
    {"GET /api/deprecated-features/used", ROLE_MANAGEMENT, .handler = serve_nothing_listed},

    {"GET /metrics", ROLE_MONITOR, "metrics", .handler = serve_metrics},
    {"GET /metrics/:detail", ROLE_MONITOR, "metrics", .handler = serve_metrics},

    {"GET /api/connections", CONNECTIONS},
    {"GET /api/connections/username/:user", CONNECTIONS, .handler = serve_own},
    {"DELETE /api/connections/username/:user", ROLE_OWNER, "close_all_user_connections", .handler = serve_own},
    {"GET /api/connections/:connection", CONNECTIONS, .one = true},
    {"DELETE /api/connections/:connection", ROLE_OWNER, "close_connection", .handler = serve_connection},
    {"GET /api/connections/:connection/channels", CHANNELS, .handler = serve_connection},
    {"GET /api/vhosts/:vhost/connections", CONNECTIONS, .exists = thing_vhost},
    {"GET /api/vhosts/:vhost/channels", CHANNELS, .exists = thing_vhost},
    {"GET /api/channels", CHANNELS},
    {"GET /api/channels/:name", CHANNELS, .one = true, .handler = serve_channel_details},
    {"GET /api/consumers", ROLE_OWNER, "list_consumers", .form = &consumer_form},
    {"GET /api/consumers/:vhost", ROLE_OWNER, "list_consumers", .form = &consumer_form},

    {"GET /api/exchanges", ROLE_MEMBER, "list_exchanges", .form = &exchange_form},
    {"GET /api/exchanges/:vhost", ROLE_MEMBER, "list_exchanges", .form = &exchange_form},
    {"GET " EXCHANGE, ROLE_MEMBER, "list_exchanges", .form = &exchange_form, .one = true},
    {"PUT " EXCHANGE, ROLE_MEMBER, "declare_exchange", .exists = thing_exchange},
    {"DELETE " EXCHANGE, ROLE_MEMBER, "delete_exchange", .exists = thing_exchange},
    {"POST " EXCHANGE "/publish", ROLE_MEMBER, .operation = "publish_message"},
    {"GET /api/exchanges/:vhost/:source/bindings/source", BINDINGS},
    {"GET /api/exchanges/:vhost/:destination/bindings/destination", BINDINGS, OF_EXCHANGE},

    {"GET /api/queues", QUEUES, .handler = serve_queue_list},
    {"GET /api/queues/detailed", QUEUES, .handler = serve_queue_list},
    {"GET /api/queues/:vhost", QUEUES, .handler = serve_queue_list},
    {"GET " QUEUE, QUEUES, .exists = thing_queue, .one = true, .handler = serve_queue_details},
    {"PUT " QUEUE, ROLE_MEMBER, "declare_queue", .exists = thing_queue},
    {"DELETE " QUEUE, ROLE_MEMBER, "delete_queue", .exists = thing_queue, .needs = NEEDS_CONFIGURE},
    {"DELETE " QUEUE "/contents", ROLE_MEMBER, "purge_queue", .exists = thing_queue, .needs = NEEDS_READ,
     .handler = serve_queue_purge},
    {"POST " QUEUE "/get", ROLE_MEMBER, .operation = "get_messages"},
    {"GET " QUEUE "/messages", ROLE_MEMBER, "browse_queue", .exists = thing_queue, .needs = NEEDS_READ},
    {"GET " QUEUE "/lookup", ROLE_MEMBER, "find_messages", .exists = thing_queue, .needs = NEEDS_READ},
    {"POST " QUEUE "/actions", ADMIN, .exists = thing_queue, .handler = serve_queue_action},
    {"GET /api/queues/:vhost/:destination/bindings", BINDINGS, OF_QUEUE},
    {"POST /api/rebalance/queues", ADMIN, .operation = "rebalance"},

    {"GET /api/consumer-groups/:vhost", ROLE_MEMBER, .operation = "list_consumer_groups"},
    {"GET /api/consumer-groups/:vhost/:queue", ROLE_MEMBER, "list_consumer_groups", .exists = thing_queue},
    {"POST " GROUP "/rewind", ROLE_MEMBER, "rewind_consumer_group", .exists = thing_queue, .needs = NEEDS_READ},
    {"DELETE " GROUP, ROLE_MEMBER, "delete_consumer_group", .exists = thing_queue, .needs = NEEDS_READ},

    {"GET /api/bindings", BINDINGS},
    {"GET /api/bindings/:vhost", BINDINGS},
    {"GET " TO_QUEUE, BINDINGS, OF_QUEUE},
    {"GET " TO_EXCHANGE, BINDINGS, OF_EXCHANGE},
    {"POST " TO_QUEUE, ROLE_MEMBER, "add_binding", OF_QUEUE, .handler = serve_new_binding},
    {"POST " TO_EXCHANGE, ROLE_MEMBER, "add_binding", OF_EXCHANGE, .handler = serve_new_binding},
    {"GET " TO_QUEUE "/:properties_key", BINDINGS, OF_QUEUE, .one = true, .handler = serve_binding},
    {"GET " TO_EXCHANGE "/:properties_key", BINDINGS, OF_EXCHANGE, .one = true, .handler = serve_binding},
    {"DELETE " TO_QUEUE "/:properties_key", ROLE_MEMBER, "delete_binding", OF_QUEUE, .handler = serve_binding},
    {"DELETE " TO_EXCHANGE "/:properties_key", ROLE_MEMBER, "delete_binding", OF_EXCHANGE, .handler = serve_binding},

    {"GET /api/vhosts", ROLE_WATCHER, "list_vhosts", .form = &vhost_form},
    {"GET /api/vhosts/:vhost", ADMIN, "list_vhosts", .form = &vhost_form, .one = true, .handler = serve_vhost},
    {"PUT /api/vhosts/:vhost", ADMIN, "put_vhost", .exists = thing_vhost, .handler = serve_vhost},
    {"DELETE /api/vhosts/:vhost", ADMIN, "delete_vhost", .exists = thing_vhost, .handler = serve_vhost_deletion},
    {"POST /api/vhosts/:vhost/deletion/protection", ADMIN, "enable_vhost_deletion_protection", .handler = serve_vhost},
    {"DELETE /api/vhosts/:vhost/deletion/protection", ADMIN, "disable_vhost_deletion_protection",
     .handler = serve_vhost},
    {"GET /api/vhost-limits", ROLE_WATCHER, "list_vhost_limits", .form = &limits_form},
    {"GET /api/vhost-limits/:vhost", ROLE_WATCHER, "list_vhost_limits", .exists = thing_vhost, .given = "global=true",
     .form = &limits_form},
    {"PUT /api/vhost-limits/:vhost/:limit", ADMIN, "set_vhost_limit", .handler = serve_vhost_limit},
    {"DELETE /api/vhost-limits/:vhost/:limit", ADMIN, "set_vhost_limit", .handler = serve_vhost_limit},

    {"GET /api/users", ADMIN, "list_users", .form = &user_form},
    {"GET /api/users/without-permissions", ADMIN, "list_users", .given = "without-permissions=true",
     .form = &user_form},
    {"POST /api/users/bulk-delete", ADMIN, .operation = "delete_users"},
    {"GET /api/users/:user", ADMIN, "list_users", .form = &user_form, .one = true},
    {"PUT /api/users/:username", ADMIN, "put_user", .exists = thing_user},
    {"DELETE /api/users/:username", ADMIN, .operation = "delete_user"},
    {"PUT /api/users/:username/tags", ADMIN, .operation = "set_user_tags"},
    {"GET /api/user-limits", ROLE_MANAGEMENT, "list_user_limits", .form = &limits_form},
    {"GET /api/user-limits/:user", ROLE_MANAGEMENT, "list_user_limits", .form = &limits_form},
    {"PUT /api/user-limits/:username/:limit", ADMIN, "set_user_limits", .handler = serve_user_limit},
    {"DELETE /api/user-limits/:username/:limit", ADMIN, .operation = "clear_user_limits"},

    {"GET /api/permissions", ADMIN, .operation = "list_permissions"},
    {"GET /api/vhosts/:vhost/permissions", ADMIN, .operation = "list_permissions"},
    {"GET /api/users/:user/permissions", ADMIN, .operation = "list_user_permissions"},
    {"GET /api/permissions/:vhost/:user", ADMIN, "list_permissions", .one = true},
    {"PUT /api/permissions/:vhost/:user", ADMIN, "set_permissions", .exists = thing_permission},
    {"DELETE /api/permissions/:vhost/:user", ADMIN, "clear_permissions", .exists = thing_permission},
    {"GET /api/topic-permissions", ADMIN, .operation = "list_topic_permissions"},
    {"GET /api/vhosts/:vhost/topic-permissions", ADMIN, .operation = "list_topic_permissions"},
    {"GET /api/users/:user/topic-permissions", ADMIN, .operation = "list_user_topic_permissions"},
    {"GET /api/topic-permissions/:vhost/:user", ADMIN, "list_topic_permissions", .exists = thing_topic_permission},
    {"GET /api/topic-permissions/:vhost/:user/:exchange", ADMIN, "list_topic_permissions",
     .exists = thing_topic_permission},
    {"PUT /api/topic-permissions/:vhost/:user", ADMIN, "set_topic_permissions", .exists = thing_topic_permission},
    {"DELETE /api/topic-permissions/:vhost/:user", ADMIN, "clear_topic_permissions", .exists = thing_topic_permission},
    {"DELETE /api/topic-permissions/:vhost/:user/:exchange", ADMIN, "clear_topic_permissions",
     .exists = thing_topic_permission},

    {"GET /api/policies", ROLE_MEMBER, .operation = "list_policies"},
    {"GET /api/policies/:vhost", ROLE_MEMBER, .operation = "list_policies"},
    {"GET /api/policies/:vhost/:name", ROLE_POLICYMAKER, "list_policies", .one = true},
    {"PUT /api/policies/:vhost/:name", ROLE_POLICYMAKER, "set_policy", .exists = thing_policy},
    {"DELETE /api/policies/:vhost/:name", ROLE_POLICYMAKER, .operation = "clear_policy"},
    {"GET /api/operator-policies", ROLE_MEMBER, .operation = "list_operator_policies"},
    {"GET /api/operator-policies/:vhost", ROLE_MEMBER, .operation = "list_operator_policies"},
    {"GET /api/operator-policies/:vhost/:name", ADMIN, "list_operator_policies", .one = true},
    {"PUT /api/operator-policies/:vhost/:name", ADMIN, "set_operator_policy", .exists = thing_operator_policy},
    {"DELETE /api/operator-policies/:vhost/:name", ADMIN, .operation = "clear_operator_policy"},

    {"GET /api/parameters", ROLE_POLICYMAKER, .operation = "list_parameters"},
    {"GET /api/parameters/:component", ROLE_POLICYMAKER, .operation = "list_parameters"},
    {"GET /api/parameters/:component/:vhost", ROLE_POLICYMAKER, .operation = "list_parameters"},
    {"GET /api/parameters/:component/:vhost/:name", ROLE_POLICYMAKER, "list_parameters", .one = true},
    {"PUT /api/parameters/:component/:vhost/:name", ROLE_POLICYMAKER, "set_parameter", .exists = thing_parameter,
     .handler = serve_parameter},
    {"DELETE /api/parameters/:component/:vhost/:name", ROLE_POLICYMAKER, "clear_parameter", .exists = thing_parameter,
     .handler = serve_parameter},
    {"GET /api/global-parameters", ROLE_GLOBAL_POLICYMAKER, .operation = "list_global_parameters"},
    {"GET /api/global-parameters/:name", ROLE_GLOBAL_POLICYMAKER, "list_global_parameters", .one = true},
    {"PUT /api/global-parameters/:name", ROLE_GLOBAL_POLICYMAKER, "set_global_parameter",
     .exists = thing_global_parameter},
    {"DELETE /api/global-parameters/:name", ROLE_GLOBAL_POLICYMAKER, "clear_global_parameter",
     .exists = thing_global_parameter},

    {"GET /api/shovels", ROLE_BRIDGER, .operation = "shovel_status"},
    {"GET /api/shovels/:vhost", ROLE_BRIDGER, .operation = "shovel_status"},
    {"GET /api/shovels/vhost/:vhost/:name", ROLE_BRIDGER, "shovel_status", .one = true},
    {"DELETE /api/shovels/vhost/:vhost/:name", ROLE_POLICYMAKER, .operation = "delete_shovel"},
    {"DELETE /api/shovels/vhost/:vhost/:name/restart", ROLE_POLICYMAKER, .operation = "restart_shovel"},
    {"GET /api/federation-links", ROLE_BRIDGER, .operation = "federation_status"},
    {"GET /api/federation-links/:vhost", ROLE_BRIDGER, .operation = "federation_status"},
    {"DELETE /api/federation-links/vhost/:vhost/:id/:node/restart", ROLE_POLICYMAKER,
     .operation = "restart_federation_link"},

    {"GET /api/definitions", ADMIN, "export_definitions", .handler = serve_export},
    {"GET /api/definitions/:vhost", ADMIN, "export_definitions", .handler = serve_export},
    {"POST /api/definitions", ADMIN, "import_definitions", .upload = true},
    {"POST /api/definitions/:vhost", ADMIN, "import_definitions", .upload = true},

    {"GET /api/aliveness-test/:vhost", ROLE_MEMBER, "aliveness_test", .check = true},
    {"GET /api/healthchecks/node", ROLE_MANAGEMENT, "check_running", .check = true},
    {CHECK "/is-in-service", ROLE_ANYONE, "check_running", .check = true},
    {CHECK "/ready-to-serve-clients", ROLE_ANYONE, "check_running", .check = true},
    {CHECK "/alarms", ROLE_MANAGEMENT, "check_alarms", .check = true},
    {CHECK "/local-alarms", ROLE_MANAGEMENT, "check_local_alarms", .check = true},
    {CHECK "/virtual-hosts", ROLE_MANAGEMENT, "check_virtual_hosts", .check = true},
    {CHECK "/port-listener/:port", ROLE_MANAGEMENT, "check_port_listener", .check = true},
    {CHECK "/protocol-listener/:protocol", ROLE_MANAGEMENT, "check_protocol_listener", .check = true},
    {CHECK "/certificate-expiration/:within/:unit", ROLE_MANAGEMENT, "check_certificate_expiration", .check = true},
    {CHECK "/node-is-quorum-critical", ROLE_MANAGEMENT, "check_if_node_is_quorum_critical",
     .handler = serve_copies_check, .check = true},
    {CHECK "/node-is-mirror-sync-critical", ROLE_MANAGEMENT, "check_if_node_is_mirror_sync_critical",
     .handler = serve_copies_check, .check = true},
};

const struct route *route_at(size_t index)
{
    return index < COUNT_OF(routes) ? &routes[index] : NULL;
}

/* Reads the part of a path that follows a slash. False at the end, where one last slash does not count. */
static bool next_part(const char **path, struct slice *part)
{
    if (**path != '/' || !(*path)[1])
        return false;
    *part = slice_of(*path + 1, strcspn(*path + 1, "/"));
    *path += 1 + part->size;
    return true;
}

static json_t *read_variable(struct slice name, struct slice encoded)
{
    json_t *value = http_decode(encoded, false);
    bool exchange = slice_equal(name, SLICE("exchange")) || slice_equal(name, SLICE("source"));
    if (exchange && value && strcmp(json_string_value(value), "amq.default") == 0)
        json_string_set(value, "");
    if (value && (json_string_length(value) <= UINT8_MAX || slice_equal(name, SLICE("properties_key"))))
        return value;
    json_decref(value);
    return json_null();
}

/* `variables` may be NULL. */
static bool matches(const char *pattern, const char *path, json_t *variables)
{
    struct slice wanted, given;
    while (next_part(&pattern, &wanted)) {
        if (!next_part(&path, &given) || (wanted.data[0] != ':' && !slice_equal(wanted, given)))
            return false;
        struct slice name = slice_of(wanted.data + 1, wanted.size - 1);
        if (variables && wanted.data[0] == ':')
            json_object_setn_new(variables, (const char *)name.data, name.size, read_variable(name, given));
    }
    return !next_part(&path, &given);
}

const struct route *route_find(const char *method, const char *path, json_t *variables, struct buf *methods)
{
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        struct slice verb = slice_of(route->request, strcspn(route->request, " "));
        const char *pattern = route->request + verb.size + 1;
        if (!matches(pattern, path, NULL))
            continue;
        if (slice_equal(verb, slice_from(method))) {
            methods->size = 0;
            matches(pattern, path, variables);
            return route;
        }
        if (!methods->size || !memmem(methods->data, methods->size, verb.data, verb.size))
            buf_printf(methods, "%s%.*s", methods->size ? ", " : "", SLICE_ARGS(verb));
    }
    return NULL;
}

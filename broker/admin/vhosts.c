/* Operations on virtual hosts. */
#include "broker/admin/definitions.h"
#include "broker/admin/rates.h"
#include "broker/admin/rows.h"
#include "broker/admin/values.h"
#include "broker/auth/users.h"
#include "broker/store/tables.h"

static bool add_vhost(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    json_t *metadata = definitions_vhost_metadata(request, request->order.arguments);
    if (request_argument(request, "default-queue-type"))
        json_object_set(metadata, "default_queue_type", request_argument(request, "default-queue-type"));
    bool ok = vhost_put(request->broker->router, request_text(request, "name"), metadata, txn, error);
    json_decref(metadata);
    return ok;
}

static bool set_protection(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    json_t *metadata = json_pack("{sb}", ROW_PROTECTED, strstr(request->order.operation->name, "enable") != NULL);
    bool ok = request_find_vhost(request, request_text(request, "name"), error) &&
              vhost_put(request->broker->router, request_text(request, "name"), metadata, txn, error);
    json_decref(metadata);
    return ok;
}

static bool set_vhost_tags(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    if (!request_argument(request, "tags"))
        json_object_set_new(request->order.arguments, "tags", json_array());
    return request_find_vhost(request, request_text(request, "name"), error) && add_vhost(request, txn, error);
}

/* As in RabbitMQ, a user who creates a virtual host may do everything in it. */
static bool put_vhost(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    bool existed = vhost_find(request->broker->router, request_text(request, "name"));
    json_t *permission = json_pack("{sO sO ss ss ss}", "user", request_argument(request, "as"), "vhost",
                                   request_argument(request, "name"), "configure", ".*", "write", ".*", "read", ".*");
    bool ok = add_vhost(request, txn, error) && (existed || permission_put(txn, TABLE_PERMISSIONS, permission, error));
    json_decref(permission);
    return ok;
}

static bool delete_vhost(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    const struct vhost *vhost = vhost_find(request->broker->router, request_text(request, "name"));
    if (vhost && json_is_true(json_object_get(vhost->metadata, ROW_PROTECTED)))
        return error_set(error, FAULT_REFUSED,
                         "vhost '%s' is protected from deletion; see disable_vhost_deletion_protection",
                         request_string(request, "name"));
    vhost_delete(request_text(request, "name"), txn);
    return true;
}

static bool set_vhost_limits(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    return vhost_set_limits(request->broker->router, request_text(request, "vhost"),
                            request_argument(request, "definition"), txn, error);
}

/* Without a value, it clears the limit. */
static bool set_vhost_limit(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    struct slice name = request_text(request, "vhost");
    if (!request_find_vhost(request, name, error))
        return false;
    json_t *limits = row_of_limits(vhost_find(request->broker->router, name));
    json_object_del(limits, request_string(request, "limit"));
    json_object_set(limits, request_string(request, "limit"), request_argument(request, "value"));
    bool ok = vhost_set_limits(request->broker->router, name, limits, txn, error);
    json_decref(limits);
    return ok;
}

#define TRAFFIC_COLUMNS                                                                                      \
    "message_stats messages messages_details messages_ready messages_ready_details messages_unacknowledged " \
    "messages_unacknowledged_details recv_oct recv_oct_details send_oct send_oct_details"

static json_t *cluster_state(const struct cluster *cluster)
{
    json_t *states = json_object();
    for (size_t i = 0; i < cluster_size(cluster); i++) {
        const struct member *member = cluster_member_at(cluster, i);
        json_object_set_new(states, member->name, json_string(member->session ? "running" : "nodedown"));
    }
    return states;
}

static void answer_vhosts(struct request *request)
{
    json_t *rows = json_array();
    bool rated = request_wants(request, TRAFFIC_COLUMNS);
    size_t position = 0;
    for (const struct vhost *vhost; (vhost = vhost_next(request->broker->router, &position));) {
        json_t *row = row_of_vhost(vhost);
        json_object_set_new(row, ROW_PROTECTED, json_boolean(json_is_true(json_object_get(row, ROW_PROTECTED))));
        json_object_set_new(row, "tracing", json_false());
        json_object_set_new(row, "cluster_state", cluster_state(request->node->cluster));
        if (rated)
            rates_of_vhost(request, vhost->name, row);
        json_array_append_new(rows, row);
    }
    request_answer_rows(request, rows);
}

static void list_vhosts(struct request *request)
{
    if (request_wants(request, TRAFFIC_COLUMNS))
        rates_gather(request, (struct rates_query){.subjects = RATES_TOTALS}, answer_vhosts);
    else
        answer_vhosts(request);
}

static void list_vhost_limits(struct request *request)
{
    const struct router *router = request->broker->router;
    if (!request_flag(request, "global")) {
        request_answer(request, row_of_limits(vhost_find(router, request_text(request, "vhost"))));
        return;
    }
    json_t *rows = json_array();
    size_t position = 0;
    for (const struct vhost *vhost; (vhost = vhost_next(router, &position));) {
        if (vhost->max_connections >= 0 || vhost->max_queues >= 0)
            json_array_append_new(
                rows, json_pack("{so so}", "vhost", text_to_json(vhost->name), "limits", row_of_limits(vhost)));
    }
    request_answer_rows(request, rows);
}

#define METADATA OPTION("description", TEXT), OPTION("tags", TEXT), OPTION("default-queue-type", TEXT)

const struct operation vhost_operations[] = {
    {"add_vhost",
     "Creates a virtual host",
     {REQUIRED("name", NAME), METADATA},
     .build = add_vhost,
     .banner = "Adding vhost \"{name}\""},
    {"put_vhost",
     NULL,
     {REQUIRED("name", NAME), REQUIRED("as", USER), OPTION(ROW_PROTECTED, FLAG), METADATA},
     .build = put_vhost},
    {"update_vhost_metadata",
     "Changes a virtual host's description, tags or default queue type",
     {REQUIRED("name", VHOST), METADATA},
     .build = add_vhost,
     .banner = "Updating metadata of vhost \"{name}\""},
    {"set_vhost_tags",
     "Replaces a virtual host's tags",
     {REQUIRED("name", VHOST), OPTIONAL("tags", LIST)},
     .build = set_vhost_tags,
     .banner = "Setting tags for vhost \"{name}\" to {tags}"},
    {"enable_vhost_deletion_protection",
     "Makes delete_vhost refuse this virtual host",
     {REQUIRED("name", VHOST)},
     .build = set_protection,
     .banner = "Protecting vhost \"{name}\" from deletion"},
    {"disable_vhost_deletion_protection",
     "Allows it again",
     {REQUIRED("name", VHOST)},
     .build = set_protection,
     .banner = "Removing the deletion protection of vhost \"{name}\""},
    {"delete_vhost",
     "Deletes a virtual host with all that is in it, and closes its connections on every node",
     {REQUIRED("name", VHOST)},
     .build = delete_vhost,
     .banner = "Deleting vhost \"{name}\""},
    {"list_vhosts",
     "Lists virtual hosts",
     {COLUMNS},
     .run = list_vhosts,
     .columns = "name",
     .more_columns = "description tags default_queue_type " ROW_PROTECTED " tracing cluster_state " TRAFFIC_COLUMNS,
     .banner = "Listing vhosts"},
    {"set_vhost_limits",
     "Replaces a virtual host's max-connections and max-queues; a negative value means no limit",
     {IN_VHOST, REQUIRED("definition", OBJECT)},
     .build = set_vhost_limits,
     .banner = "Setting vhost limits to {definition} for vhost \"{vhost}\""},
    {"set_vhost_limit", NULL, {IN_VHOST, REQUIRED("limit", NAME), OPTION("value", INTEGER)}, .build = set_vhost_limit},
    {"clear_vhost_limits",
     "Clears a virtual host's limits",
     {IN_VHOST},
     .build = set_vhost_limits,
     .banner = "Clearing vhost \"{vhost}\" limits"},
    {"list_vhost_limits",
     "Shows the limits of one virtual host, or of all",
     {IN_VHOST, GLOBAL},
     .run = list_vhost_limits,
     .columns = "vhost limits",
     .banner = "Listing vhost limits"},
    {0},
};

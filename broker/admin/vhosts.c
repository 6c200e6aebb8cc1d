/* Operations on virtual hosts. */
#include "broker/admin/request.h"
#include "broker/admin/rows.h"
#include "broker/admin/values.h"

static bool add_vhost(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    json_t *metadata = row_to_vhost_metadata(request->order.arguments);
    if (request_argument(request, "default-queue-type"))
        json_object_set(metadata, "default_queue_type", request_argument(request, "default-queue-type"));
    bool ok = vhost_put(request->broker->router, request_text(request, "name"), metadata, txn, error);
    json_decref(metadata);
    return ok;
}

static bool delete_vhost(struct request *request, struct mnesia_txn *txn, UNUSED struct error *error)
{
    vhost_delete(request_text(request, "name"), txn);
    return true;
}

static bool set_vhost_limits(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    return vhost_set_limits(request->broker->router, request_text(request, "vhost"),
                            request_argument(request, "definition"), txn, error);
}

static void list_vhosts(struct request *request)
{
    json_t *rows = json_array();
    size_t position = 0;
    for (const struct vhost *vhost; (vhost = vhost_next(request->broker->router, &position));)
        json_array_append_new(rows, row_of_vhost(vhost));
    request_answer_rows(request, rows);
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
    {"update_vhost_metadata",
     "Changes a virtual host's description, tags or default queue type",
     {REQUIRED("name", VHOST), METADATA},
     .build = add_vhost,
     .banner = "Updating metadata of vhost \"{name}\""},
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
     .more_columns = "description tags default_queue_type",
     .banner = "Listing vhosts"},
    {"set_vhost_limits",
     "Replaces a virtual host's max-connections and max-queues; a negative value means no limit",
     {IN_VHOST, REQUIRED("definition", OBJECT)},
     .build = set_vhost_limits,
     .banner = "Setting vhost limits to {definition} for vhost \"{vhost}\""},
    {"clear_vhost_limits",
     "Clears a virtual host's limits",
     {IN_VHOST},
     .build = set_vhost_limits,
     .banner = "Clearing vhost \"{vhost}\" limits"},
    {"list_vhost_limits",
     "Shows the limits of one virtual host, or of all",
     {IN_VHOST, OPTION("global", FLAG)},
     .run = list_vhost_limits,
     .columns = "vhost limits",
     .banner = "Listing vhost limits"},
    {0},
};

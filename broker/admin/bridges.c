/* Operations on shovels and federation links. Parameters and policies define them. */
#include "broker/bridge/bridges.h"
#include "broker/admin/request.h"
#include "broker/auth/document.h"
#include "broker/bridge/terms.h"
#include "broker/node/parameters.h"

enum { PATIENCE_MS = 5000 };

/* An argument that is left out matches every row. */
static json_t *matching_rows(const struct request *request, bool shovels)
{
    static const char *const fields[] = {"vhost", "name", "id"};
    json_t *rows = bridges_rows(request->broker->bridges, shovels);
    for (size_t i = json_array_size(rows); i--;) {
        bool matches = true;
        for (size_t f = 0; f < COUNT_OF(fields); f++)
            matches &=
                !request_argument(request, fields[f]) ||
                json_equal(request_argument(request, fields[f]), json_object_get(json_array_get(rows, i), fields[f]));
        if (!matches)
            json_array_remove(rows, i);
    }
    return rows;
}

static json_t *local_shovels(struct request *request)
{
    return matching_rows(request, true);
}

static json_t *local_links(struct request *request)
{
    return matching_rows(request, false);
}

static json_t *restart(const struct request *request, json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        bridges_restart(request->broker->bridges, document_text(json_array_get(rows, i), "id"));
    return rows;
}

static json_t *local_restart_shovel(struct request *request)
{
    return restart(request, local_shovels(request));
}

static json_t *local_restart_link(struct request *request)
{
    return restart(request, local_links(request));
}

static void answer_rows(struct request *request)
{
    request_answer_rows(request, json_incref(request->result));
}

static void list_everywhere(struct request *request)
{
    request_gather(request, PATIENCE_MS, answer_rows);
}

static void answer_restarted(struct request *request)
{
    if (json_array_size(request->result))
        request_answer(request, NULL);
    else if (request_argument(request, "id"))
        request_refuse(request, FAULT_NOT_FOUND, "there is no link '%s'; see federation_status id",
                       request_string(request, "id"));
    else
        request_refuse(request, FAULT_NOT_FOUND, "there is no shovel '%s' in vhost '%s'",
                       request_string(request, "name"), request_string(request, "vhost"));
}

static void restart_everywhere(struct request *request)
{
    request_gather(request, PATIENCE_MS, answer_restarted);
}

static bool delete_shovel(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    struct parameter_id id = {request_text(request, "vhost"), SLICE(COMPONENT_SHOVEL), request_text(request, "name")};
    json_t *parameter = parameter_find(cluster_db(request->node->cluster), id);
    if (!parameter)
        return error_set(error, FAULT_NOT_FOUND, "there is no shovel '%.*s' in vhost '%.*s'", SLICE_ARGS(id.name),
                         SLICE_ARGS(id.vhost));
    json_decref(parameter);
    parameter_delete(txn, id);
    return true;
}

const struct operation bridge_operations[] = {
    {"shovel_status",
     "Lists the shovels of every virtual host and node",
     {COLUMNS},
     .run = list_everywhere,
     .local = local_shovels,
     .columns = "vhost name state node src_uri dest_uri forwarded reason",
     .more_columns = "type timestamp blocked_status pending remaining src_protocol src_queue src_exchange "
                     "src_exchange_key dest_protocol dest_queue dest_exchange dest_exchange_key",
     .banner = "Listing shovels"},
    {"restart_shovel",
     "Has a shovel connect anew",
     {IN_VHOST, REQUIRED("name", NAME)},
     .run = restart_everywhere,
     .local = local_restart_shovel,
     .banner = "Restarting shovel {name} in vhost {vhost}"},
    {"delete_shovel",
     "Deletes a shovel",
     {IN_VHOST, REQUIRED("name", NAME)},
     .build = delete_shovel,
     .banner = "Deleting shovel {name} in vhost {vhost}"},
    {"federation_status",
     "Lists the federation links of every virtual host and node",
     {COLUMNS},
     .run = list_everywhere,
     .local = local_links,
     .columns = "vhost type exchange queue upstream status node uri id error",
     .more_columns = "upstream_exchange upstream_queue timestamp forwarded pending",
     .banner = "Listing federation links"},
    {"restart_federation_link",
     "Has a federation link connect anew",
     {OPTION("vhost", TEXT), REQUIRED("id", NAME)},
     .run = restart_everywhere,
     .local = local_restart_link,
     .banner = "Restarting federation link {id}"},
    {0},
};

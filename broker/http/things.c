#include "broker/http/things.h"

#include "broker/admin/parameters.h"
#include "broker/auth/users.h"
#include "broker/routing/exchange.h"
#include "broker/routing/policy.h"
#include "broker/routing/vhost.h"
#include "broker/store/tables.h"

static const struct router *router_of(const struct api_call *call)
{
    return call->api->node->broker->router;
}

static const struct mnesia *db_of(const struct api_call *call)
{
    return cluster_db(call->api->node->cluster);
}

bool thing_vhost(const struct api_call *call)
{
    return vhost_find(router_of(call), api_field(call, "vhost"));
}

bool thing_queue(const struct api_call *call)
{
    return queues_find(call->api->node->broker->queues, api_field(call, "vhost"), api_field(call, "queue"));
}

bool thing_exchange(const struct api_call *call)
{
    return exchange_find(router_of(call), api_field(call, "vhost"), api_field(call, "exchange"));
}

bool thing_user(const struct api_call *call)
{
    return mnesia_get(db_of(call), TABLE_USERS,
                      api_field(call, json_object_get(call->variables, "user") ? "user" : "username"));
}

static struct principal principal_of(const struct api_call *call)
{
    return (struct principal){api_field(call, "user"), api_field(call, "vhost")};
}

bool thing_permission(const struct api_call *call)
{
    struct buf key = {0};
    bool found = mnesia_get(db_of(call), TABLE_PERMISSIONS, permission_key(&key, principal_of(call), NULL));
    buf_deinit(&key);
    return found;
}

bool thing_topic_permission(const struct api_call *call)
{
    struct buf room = {0};
    struct slice exchange = api_field(call, "exchange"), key = permission_key(&room, principal_of(call), &exchange);
    bool found = mnesia_get(db_of(call), TABLE_TOPIC_PERMISSIONS, key);
    size_t position = 0;
    for (const struct mnesia_record *record;
         !found && !exchange.size && (record = mnesia_next(db_of(call), TABLE_TOPIC_PERMISSIONS, &position));)
        found = key.size && slice_starts_with(record->key, key);
    buf_deinit(&room);
    return found;
}

bool thing_policy(const struct api_call *call)
{
    return policy_find(router_of(call), POLICY_USER, api_field(call, "vhost"), api_field(call, "name"));
}

bool thing_operator_policy(const struct api_call *call)
{
    return policy_find(router_of(call), POLICY_OPERATOR, api_field(call, "vhost"), api_field(call, "name"));
}

/* Takes the rows. */
static bool among(const struct api_call *call, json_t *rows)
{
    bool found = false;
    for (size_t i = 0; !found && i < json_array_size(rows); i++)
        found = api_on_path(call, json_array_get(rows, i));
    json_decref(rows);
    return found;
}

bool thing_parameter(const struct api_call *call)
{
    return among(call, parameters_rows(call->api->node->broker, db_of(call)));
}

bool thing_global_parameter(const struct api_call *call)
{
    return among(call, parameters_global_rows(call->api->node->broker, db_of(call)));
}

/* The cluster at a glance, and each node's figures, under the names of RabbitMQ's HTTP API. */
#include "broker/admin/rates.h"
#include "broker/admin/status.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/node/resources.h"
#include "broker/node/version.h"
#include "broker/store/tables.h"

#include <unistd.h>

/* Tools compare this with the release that brought the paths they need. */
#define RABBITMQ_API_VERSION "4.2.0"

static json_t *exchange_types(void)
{
    json_t *types = json_array();
    for (size_t i = 0; exchange_type_name(i); i++)
        json_array_append_new(types,
                              json_pack("{ss so sb}", "name", exchange_type_name(i), "description",
                                        json_sprintf("AMQP %s exchange", exchange_type_name(i)), "enabled", true));
    return types;
}

static json_t *local_node(struct request *request)
{
    const struct node *node = request->node;
    const struct alarms *alarms = request->broker->alarms;
    uint64_t self = cluster_self(node->cluster);
    json_t *row = json_pack(
        "{ss ss so sb sb sb so so so s[] ss ss}", "name", settings_text(node->settings, "node.name"), "state",
        status_state_of(node), "os_pid", json_sprintf("%d", (int)getpid()), "mem_alarm",
        alarms_on(alarms, self, ALARM_MEMORY), "disk_free_alarm", alarms_on(alarms, self, ALARM_DISK), "being_drained",
        node->mode == NODE_DRAINED, "db_dir", text_to_json(slice_from(settings_text(node->settings, "node.data_dir"))),
        "listeners", status_listeners(node), "exchange_types", exchange_types(), "partitions", "rates_mode", "basic",
        "product_version", WARREN_VERSION);
    const struct {
        const char *name;
        uint64_t value;
    } figures[] = {
        {"uptime", loop_now_ms(node->loop) - node->started_ms},
        {"processors", (uint64_t)sysconf(_SC_NPROCESSORS_ONLN)},
        {"mem_used", alarms_reading(alarms, ALARM_MEMORY)},
        {"mem_limit", node->alarm_limits.bytes[ALARM_MEMORY]},
        {"disk_free", alarms_reading(alarms, ALARM_DISK)},
        {"disk_free_limit", node->alarm_limits.bytes[ALARM_DISK]},
        {"fd_used", resources_open_descriptors()},
        {"fd_total", node->descriptor_limit},
        {"sockets_used", sessions_count(request->broker->sessions)},
        {"sockets_total", node->descriptor_limit},
    };
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        json_object_set_new(row, figures[i].name, value_count(figures[i].value));
    return json_pack("[o]", row);
}

static json_t *share_of(const struct request *request, const struct member *member)
{
    size_t index;
    json_t *share;
    json_array_foreach(request->result, index, share) {
        if (slice_equal(document_text(share, "name"), slice_from(member->name)))
            return share;
    }
    return NULL;
}

static void answer_nodes(struct request *request)
{
    const struct cluster *cluster = request->node->cluster;
    json_t *rows = json_array();
    for (size_t i = 0; i < cluster_size(cluster); i++) {
        const struct member *member = cluster_member_at(cluster, i);
        json_t *share = share_of(request, member);
        json_t *row = json_pack("{ss ss sb}", "name", member->name, "type", member->ram ? "ram" : "disc", "running",
                                share && !slice_equal(document_text(share, "state"), SLICE("stopped")));
        if (share) {
            json_object_update(row, share);
            rates_of_node(request, member->id, row);
        }
        json_array_append_new(rows, row);
    }
    request_answer(request, rows);
}

static void rate_nodes(struct request *request)
{
    rates_gather(request, (struct rates_query){.subjects = RATES_TOTALS}, answer_nodes);
}

static void describe_nodes(struct request *request)
{
    request_gather(request, STATUS_PATIENCE_MS, rate_nodes);
}

static json_t *all_listeners(const json_t *shares)
{
    json_t *all = json_array(), *listener;
    for (size_t i = 0; i < json_array_size(shares); i++) {
        const json_t *share = json_array_get(shares, i);
        size_t index;
        json_array_foreach(json_object_get(share, "listeners"), index, listener) {
            const char *address = json_string_value(json_object_get(listener, "interface"));
            json_array_append_new(all,
                                  json_pack("{sO sO sO ss}", "node", json_object_get(share, "name"), "protocol",
                                            json_object_get(listener, "protocol"), "port",
                                            json_object_get(listener, "port"), "ip_address", address ? address : "::"));
        }
    }
    return all;
}

/* `vhosts` is an array of names, or NULL for all. */
static json_t *count_objects(const struct request *request, const json_t *vhosts)
{
    const struct broker *broker = request->broker;
    size_t queues = queues_count(broker->queues);
    size_t exchanges = mnesia_count(cluster_db(request->node->cluster), TABLE_EXCHANGES);
    if (vhosts) {
        json_t *wanted = value_set_of(vhosts);
        size_t position = queues = exchanges = 0;
        for (const struct handle *queue; (queue = queues_next(broker->queues, &position));)
            queues += value_in_set(wanted, handle_spec(queue)->vhost);
        position = 0;
        for (const struct exchange *exchange; (exchange = exchange_next(broker->router, &position));)
            exchanges += value_in_set(wanted, exchange_spec(exchange)->vhost);
        json_decref(wanted);
    }
    return json_pack("{so so}", "queues", value_count(queues), "exchanges", value_count(exchanges));
}

static void answer_overview(struct request *request)
{
    const json_t *vhosts = request_argument(request, "vhosts");
    json_t *overview = json_pack(
        "{ss ss ss ss ss ss ss sb sb sb ss so so ss}", "product_name", "Warren", "product_version", WARREN_VERSION,
        "management_version", RABBITMQ_API_VERSION, "rabbitmq_version", RABBITMQ_API_VERSION, "erlang_version", "",
        "erlang_full_version", "", "rates_mode", "basic", "disable_stats", false, "enable_queue_totals", false,
        "is_op_policy_updating_enabled", true, "default_queue_type", "classic", "exchange_types", exchange_types(),
        "cluster_name", text_to_json(slice_from(request->broker->cluster_name)), "node",
        settings_text(request->node->settings, "node.name"));
    rates_of_overview(request, vhosts, overview);
    json_object_update_new(json_object_get(overview, "object_totals"), count_objects(request, vhosts));
    if (!vhosts)
        json_object_set_new(overview, "listeners", all_listeners(request->result));
    request_answer(request, overview);
}

static uint32_t seconds(const struct request *request, const char *name)
{
    json_int_t value = json_integer_value(request_argument(request, name));
    return value > 0 ? (uint32_t)min_u64((uint64_t)value, UINT32_MAX) : 0;
}

static void rate_overview(struct request *request)
{
    rates_gather(request,
                 (struct rates_query){.subjects = RATES_TOTALS,
                                      .lengths = {seconds(request, "lengths_age"), seconds(request, "lengths_incr")},
                                      .rates = {seconds(request, "msg_rates_age"), seconds(request, "msg_rates_incr")}},
                 answer_overview);
}

static void overview(struct request *request)
{
    if (request_argument(request, "vhosts"))
        rate_overview(request);
    else
        request_broadcast(request, "describe_nodes", json_object(), STATUS_PATIENCE_MS, rate_overview);
}

const struct operation overview_operations[] = {
    {"overview",
     NULL,
     {OPTION("vhosts", LIST), OPTION("lengths_age", INTEGER), OPTION("lengths_incr", INTEGER),
      OPTION("msg_rates_age", INTEGER), OPTION("msg_rates_incr", INTEGER)},
     .run = overview},
    {"describe_nodes", NULL, .run = describe_nodes, .local = local_node},
    {0},
};

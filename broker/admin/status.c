#include "broker/admin/status.h"

#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/node/units.h"
#include "broker/node/version.h"
#include "broker/store/tables.h"

#include <unistd.h>

const char *status_state_of(const struct node *node)
{
    if (node->stopping)
        return "stopping";
    if (node->leaving)
        return "leaving";
    if (node->mode != NODE_SERVING)
        return node->mode == NODE_DRAINED ? "drained" : "stopped";
    return node->listening ? "running" : "starting";
}

json_t *status_local_state(struct request *request)
{
    return json_pack("[{ss ss}]", "name", settings_text(request->node->settings, "node.name"), "state",
                     status_state_of(request->node));
}

static const char *text(const json_t *object, const char *field)
{
    return (const char *)document_text(object, field).data;
}

static json_int_t number(const json_t *object, const char *field)
{
    return json_integer_value(json_object_get(object, field));
}

const char *status_state_in(const json_t *shares, const char *name)
{
    for (size_t i = 0; i < json_array_size(shares); i++) {
        if (strcmp(text(json_array_get(shares, i), "name"), name) == 0)
            return text(json_array_get(shares, i), "state");
    }
    return NULL;
}

static json_t *alarms_of(const struct request *request, uint64_t member)
{
    const struct broker *broker = request->node->broker;
    json_t *alarms = json_array();
    for (enum alarm_resource resource = 0; broker && resource < ALARM_RESOURCES; resource++) {
        if (alarms_on(broker->alarms, member, resource))
            json_array_append_new(alarms,
                                  json_pack("{ss ss ss}", "type", "resource_limit", "resource", alarm_name(resource),
                                            "node", request_member_name(request, member)));
    }
    return alarms;
}

json_t *status_listeners(const struct node *node)
{
    json_t *listeners = json_pack("[{ss si}]", "protocol", "clustering", "port", cluster_port(node->cluster));
    for (size_t i = 0; node->listening && !node->suspended && i < node->front.listener_count; i++) {
        const struct front_listener *listener = &node->front.listeners[i];
        struct buf protocol = {0};
        front_print_protocol(listener, &protocol);
        json_array_append_new(listeners, json_pack("{ss si ss*}", "protocol", protocol.data, "port",
                                                   listener->address.port, "interface", front_host(listener)));
        buf_deinit(&protocol);
    }
    for (size_t i = 0; i < node->front.http_count; i++) {
        const struct front_listener *listener = &node->front.http[i];
        const char *plain = listener->metrics_only ? "http/prometheus" : "http";
        json_array_append_new(listeners, json_pack("{ss si ss*}", "protocol", listener->tls ? "https" : plain, "port",
                                                   listener->address.port, "interface", front_host(listener)));
    }
    return listeners;
}

void status_of_node(struct request *request)
{
    const struct node *node = request->node;
    const struct broker *broker = node->broker;
    const struct mnesia *db = cluster_db(node->cluster);
    struct store_status store = store_status(node->store);
    struct cluster_status cluster;
    cluster_get_status(node->cluster, &cluster);
    json_t *status = json_pack("{ss ss ss ss ss? si so so so so}", "node", settings_text(node->settings, "node.name"),
                               "product_name", "Warren", "product_version", WARREN_VERSION, "state",
                               status_state_of(node), "problem", cluster.problem, "pid", (int)getpid(), "uptime",
                               value_count((loop_now_ms(node->loop) - node->started_ms) / 1000), "data_directory",
                               text_to_json(slice_from(settings_text(node->settings, "node.data_dir"))), "listeners",
                               status_listeners(node), "alarms", alarms_of(request, cluster_self(node->cluster)));
    const struct {
        const char *name;
        uint64_t value;
    } figures[] = {
        {"memory_used", broker ? alarms_reading(broker->alarms, ALARM_MEMORY) : 0},
        {"memory_total", node->total_memory_bytes},
        {"vm_memory_high_watermark_limit", node->alarm_limits.bytes[ALARM_MEMORY]},
        {"disk_free", broker ? alarms_reading(broker->alarms, ALARM_DISK) : 0},
        {"disk_free_limit", node->alarm_limits.bytes[ALARM_DISK]},
        {"store_reserve", store.reserve_bytes},
        {"store_size", store.disk_bytes},
        {"store_cached", store.cached_bytes},
        {"file_descriptor_limit", node->descriptor_limit},
    };
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        json_object_set_new(status, figures[i].name, value_count(figures[i].value));
    json_object_set_new(status, "store_failing", json_boolean(store.failing));
    json_object_set_new(status, "totals",
                        json_pack("{so so so}", "connection_count",
                                  value_count(broker ? sessions_count(broker->sessions) : 0), "queue_count",
                                  value_count(broker ? queues_count(broker->queues) : 0), "virtual_host_count",
                                  value_count(mnesia_count(db, TABLE_VHOSTS))));
    request_answer(request, status);
}

static void print_alarms(const json_t *report, struct buf *out)
{
    const json_t *alarms = json_object_get(report, "alarms");
    for (size_t i = 0; i < json_array_size(alarms); i++)
        buf_printf(out, "%s%s", i ? ", " : "", text(json_array_get(alarms, i), "resource"));
    buf_printf(out, "%s\n", json_array_size(alarms) ? "" : "none");
}

static void print_uptime(json_int_t seconds, struct buf *out)
{
    enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };
    if (seconds >= DAY)
        buf_printf(out, "%lldd ", seconds / DAY);
    buf_printf(out, "%02lld:%02lld:%02lld", seconds % DAY / HOUR, seconds % HOUR / MINUTE, seconds % MINUTE);
}

static struct units_text bytes(const json_t *object, const char *field)
{
    return units_show_bytes((uint64_t)number(object, field));
}

static void print_problem(const json_t *status, struct buf *out)
{
    if (*text(status, "problem"))
        buf_printf(out, "Problem: %s\n", text(status, "problem"));
}

void status_print_node(const json_t *status, struct buf *out)
{
    const json_t *totals = json_object_get(status, "totals"), *listeners = json_object_get(status, "listeners");
    buf_printf(out, "Node: %s\nVersion: Warren %s\nState: %s\n", text(status, "node"), text(status, "product_version"),
               text(status, "state"));
    print_problem(status, out);
    buf_printf(out, "OS PID: %lld\nUptime: ", number(status, "pid"));
    print_uptime(number(status, "uptime"), out);
    buf_printf(out, "\nData directory: %s\nListeners:", text(status, "data_directory"));
    for (size_t i = 0; i < json_array_size(listeners); i++)
        buf_printf(out, "%s %s on port %lld", i ? "," : "", text(json_array_get(listeners, i), "protocol"),
                   number(json_array_get(listeners, i), "port"));
    buf_printf(out, "\nMemory: %s used of %s; high watermark %s\n", bytes(status, "memory_used").text,
               bytes(status, "memory_total").text, bytes(status, "vm_memory_high_watermark_limit").text);
    buf_printf(out, "Disk: %s free; limit %s, plus %s for the store\n", bytes(status, "disk_free").text,
               bytes(status, "disk_free_limit").text, bytes(status, "store_reserve").text);
    buf_printf(out, "Store: %s on disk, %s cached%s\n", bytes(status, "store_size").text,
               bytes(status, "store_cached").text,
               json_is_true(json_object_get(status, "store_failing")) ? "; writes are failing" : "");
    buf_printf(out, "Connections: %lld, with a limit of %lld descriptors\nQueues: %lld\nVirtual hosts: %lld\nAlarms: ",
               number(totals, "connection_count"), number(status, "file_descriptor_limit"),
               number(totals, "queue_count"), number(totals, "virtual_host_count"));
    print_alarms(status, out);
}

static void add_member(const struct request *request, const struct cluster_node_status *node, json_t *status)
{
    const struct member *member = node->member;
    const char *state = status_state_in(request->result, member->name);
    if (!state)
        state = node->running ? "running" : "down";
    bool up = strcmp(state, "down") != 0;
    uint64_t now_ms = loop_wall_ms(request->node->loop);
    uint64_t uptime_s = up ? (now_ms - min_u64(now_ms, member->started_wall_ms)) / 1000 : 0;
    json_t *alarms = alarms_of(request, member->id);
    json_array_extend(json_object_get(status, "alarms"), alarms);
    json_array_append_new(json_object_get(status, member->ram ? "ram_nodes" : "disk_nodes"), json_string(member->name));
    if (node->running && strcmp(state, "stopped") != 0)
        json_array_append_new(json_object_get(status, "running_nodes"), json_string(member->name));
    json_array_append_new(json_object_get(status, "nodes"),
                          json_pack("{ss ss si ss ss sb so so}", "name", member->name, "host", member->host, "port",
                                    member->port, "type", member->ram ? "ram" : "disk", "state", state, "voter",
                                    node->voter, "uptime", value_count(uptime_s), "alarms", alarms));
}

static void answer_cluster(struct request *request)
{
    const struct broker *broker = request->node->broker;
    struct cluster_status cluster;
    cluster_get_status(request->node->cluster, &cluster);
    json_t *status = json_pack("{so s[] s[] s[] s[] s[] sb so ss? ss? si}", "cluster_name",
                               text_to_json(slice_from(broker ? broker->cluster_name : "")), "disk_nodes", "ram_nodes",
                               "running_nodes", "alarms", "nodes", "majority", cluster.majority, "spare_failures",
                               value_count(cluster.spare_failures), "leader",
                               cluster.leader ? request_member_name(request, cluster.leader) : NULL, "problem",
                               cluster.problem, "feature_level", (int)cluster.feature_level);
    for (size_t i = 0; i < cluster.count; i++)
        add_member(request, &cluster.nodes[i], status);
    json_array_clear(request->warnings);
    request_answer(request, status);
}

void status_of_cluster(struct request *request)
{
    request_gather(request, STATUS_PATIENCE_MS, answer_cluster);
}

void status_print_cluster(const json_t *status, struct buf *out)
{
    const json_t *nodes = json_object_get(status, "nodes");
    int width = (int)strlen("Node");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        width = (int)max_u64((uint64_t)width, strlen(text(json_array_get(nodes, i), "name")));
    buf_printf(out, "Cluster name: %s\n", text(status, "cluster_name"));
    if (json_is_true(json_object_get(status, "majority")))
        buf_printf(out, "Majority: yes; further node failures that it can take: %lld\n",
                   number(status, "spare_failures"));
    else
        buf_printf(out, "Majority: NO; definitions cannot change and mirrored queues wait\n");
    print_problem(status, out);
    buf_printf(out, "\n%-*s  Port   Type  State     Role      Uptime    Alarms\n", width, "Node");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        const char *role = json_is_true(json_object_get(node, "voter")) ? "voter" : "follower";
        buf_printf(out, "%-*s  %-5lld  %-4s  %-8s  %-8s  ", width, text(node, "name"), number(node, "port"),
                   text(node, "type"), text(node, "state"),
                   strcmp(text(node, "name"), text(status, "leader")) == 0 ? "leader" : role);
        print_uptime(number(node, "uptime"), out);
        buf_printf(out, "  ");
        print_alarms(node, out);
    }
}

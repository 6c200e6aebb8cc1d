/* Health checks, for probes and scripts. Each fails, and says why, unless all is well. */
#include "broker/admin/status.h"
#include "broker/admin/survey.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/queue/steering.h"

#include <strings.h>

static void check_running(struct request *request)
{
    if (request->node->listening)
        request_done(request);
    else
        request_refuse(request, FAULT_UNAVAILABLE, "the node takes no clients: it is %s",
                       status_state_of(request->node));
}

static void answer_whether(struct request *request, const char *state)
{
    const char *present = status_state_of(request->node);
    request_answer(request, json_pack("{sb ss}", "result", strcmp(present, state) == 0, "state",
                                      strcmp(present, "running") ? present : "fully booted and running"));
}

static void is_running(struct request *request)
{
    answer_whether(request, "running");
}

static void is_booting(struct request *request)
{
    answer_whether(request, "starting");
}

static json_t *alarms_of(const struct request *request, bool everywhere)
{
    const struct cluster *cluster = request->node->cluster;
    json_t *alarms = json_array();
    for (size_t i = 0; i < cluster_size(cluster); i++) {
        const struct member *member = cluster_member_at(cluster, i);
        for (enum alarm_resource resource = 0; resource < ALARM_RESOURCES; resource++) {
            if ((everywhere || member->id == cluster_self(cluster)) &&
                alarms_on(request->broker->alarms, member->id, resource))
                json_array_append_new(alarms,
                                      json_pack("{ss ss}", "node", member->name, "resource", alarm_name(resource)));
        }
    }
    return alarms;
}

static void list_alarms(struct request *request)
{
    request_answer_rows(request, alarms_of(request, true));
}

static void judge_alarms(struct request *request, bool everywhere)
{
    json_t *alarms = alarms_of(request, everywhere), *first = json_array_get(alarms, 0);
    if (first)
        request_refuse(request, FAULT_UNAVAILABLE, "%.*s has a %.*s alarm; see alarms and status",
                       SLICE_ARGS(document_text(first, "node")), SLICE_ARGS(document_text(first, "resource")));
    else
        request_done(request);
    json_decref(alarms);
}

static void check_alarms(struct request *request)
{
    judge_alarms(request, true);
}

static void check_local_alarms(struct request *request)
{
    judge_alarms(request, false);
}

static void list_listeners(struct request *request)
{
    request_answer_rows(request, status_listeners(request->node));
}

/* Takes the reference. */
static void judge_listeners(struct request *request, const char *field, json_t *wanted)
{
    json_t *listeners = status_listeners(request->node), *open = json_array(), *listener;
    struct buf text = {0};
    bool found = false;
    size_t index;
    json_array_foreach(listeners, index, listener) {
        found |= json_equal(wanted, json_object_get(listener, field));
        json_array_append(open, json_object_get(listener, field));
    }
    value_dump(wanted, &text);
    buf_printf(&text, "; it has ");
    value_dump(open, &text);
    if (found)
        request_answer(request, json_pack("{sO}", field, wanted));
    else
        request_refuse(request, FAULT_UNAVAILABLE, "the node has no listener with the %s %.*s", field,
                       SLICE_ARGS(buf_slice(&text)));
    buf_deinit(&text);
    json_decref(open);
    json_decref(listeners);
    json_decref(wanted);
}

static void check_port_listener(struct request *request)
{
    judge_listeners(request, "port", json_incref(request_argument(request, "port")));
}

static void check_protocol_listener(struct request *request)
{
    static const char *const synonyms[][2] = {
        {"amqp091", "amqp"},    {"amqp0-9-1", "amqp"},          {"amqps", "amqp/ssl"},
        {"management", "http"}, {"distribution", "clustering"}, {"prometheus", "http/prometheus"},
    };
    const char *protocol = request_string(request, "protocol");
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        protocol = strcasecmp(protocol, synonyms[i][0]) == 0 ? synonyms[i][1] : protocol;
    judge_listeners(request, "protocol", json_string(protocol));
}

static bool only_copy_here(const struct request *request, const struct handle *queue)
{
    return handle_wants_slaves(queue) && handle_depends_on(queue, cluster_self(request->node->cluster));
}

static bool quorum_rests_here(const struct request *request, const struct handle *queue)
{
    const struct cluster *cluster = request->node->cluster;
    return cluster_size(cluster) > 1 && handle_quorum_needs(queue, cluster_self(cluster));
}

static void judge_critical(struct request *request)
{
    const struct survey *survey = request->state;
    struct buf critical = {0};
    survey_describe(survey, &critical);
    if (survey->count)
        request_refuse(request, FAULT_REFUSED, "this node has %s %s",
                       survey->filter == only_copy_here ? "the only synchronised copy of"
                                                        : "a copy needed for the quorum of",
                       (const char *)critical.data);
    else
        request_done(request);
    buf_deinit(&critical);
}

static void check_sync_critical(struct request *request)
{
    survey_take(request, only_copy_here, false, judge_critical);
}

static void check_quorum_critical(struct request *request)
{
    /* Without a majority nobody is declared down, so every copy would seem to be there. */
    if (request_has_majority(request))
        survey_take(request, quorum_rests_here, false, judge_critical);
    else
        request_refuse(request, FAULT_UNAVAILABLE, "this node is not in touch with a majority; see cluster_status");
}

static bool none_passes(const struct request *request, survey_filter *filter)
{
    size_t position = 0;
    for (const struct handle *queue; (queue = queues_next_with_hidden(request->broker->queues, &position));) {
        if (filter(request, queue))
            return false;
    }
    return true;
}

static bool mirrors_spare(struct request *request)
{
    return cluster_size(request->node->cluster) == 1 || none_passes(request, only_copy_here);
}

static bool quorums_spare(struct request *request)
{
    return request_has_majority(request) && none_passes(request, quorum_rests_here);
}

static void await_mirrors(struct request *request)
{
    request_await(request, mirrors_spare, 0, request_done);
}

static void await_quorums(struct request *request)
{
    request_await(request, quorums_spare, 0, request_done);
}

const struct operation check_operations[] = {
    {"check_running", "Fails unless the node takes clients", .needs = NEEDS_NOTHING, .run = check_running,
     .outcome = "The node is running"},
    {"node_health_check", "The same as check_running", .needs = NEEDS_NOTHING, .run = check_running,
     .outcome = "Health check passed"},
    {"check_virtual_hosts", "The same too, since every virtual host runs while its node does", .needs = NEEDS_NOTHING,
     .run = check_running, .outcome = "The node reported all vhosts as running"},
    {"is_running", "Says whether the node takes clients, and does not fail if not", .needs = NEEDS_NOTHING,
     .run = is_running, .outcome = "The node is {state}"},
    {"is_booting", "Says whether the node is still starting", .needs = NEEDS_NOTHING, .run = is_booting,
     .outcome = "The node is {state}"},
    {"alarms", "Lists the memory and disk alarms of every node", .needs = NEEDS_BROKER, .run = list_alarms,
     .columns = "node resource", .banner = "Listing alarms"},
    {"check_alarms", "Fails if any node is low on memory or disk", .needs = NEEDS_BROKER, .run = check_alarms,
     .outcome = "The cluster has no alarms"},
    {"check_local_alarms", "Fails if the node is low on memory or disk", .needs = NEEDS_BROKER,
     .run = check_local_alarms, .outcome = "The node has no alarms"},
    {"listeners", "Lists the node's open ports", .needs = NEEDS_NOTHING, .run = list_listeners,
     .columns = "protocol port interface", .banner = "Listing listeners"},
    {"check_port_listener",
     "Fails unless the node listens on this port",
     {REQUIRED("port", INTEGER)},
     NEEDS_NOTHING,
     .run = check_port_listener,
     .outcome = "A listener for port {port} is running"},
    {"check_protocol_listener",
     "Fails unless the node listens for this protocol, such as amqp, amqps or http",
     {REQUIRED("protocol", NAME)},
     NEEDS_NOTHING,
     .run = check_protocol_listener,
     .outcome = "A listener for protocol {protocol} is running"},
    {"check_if_node_is_mirror_sync_critical", "Fails if a mirrored queue has no synchronised copy on another node",
     .needs = NEEDS_BROKER, .run = check_sync_critical, .outcome = "No mirrored queue depends on this node"},
    {"check_if_node_is_quorum_critical", "Fails if a quorum queue or stream would lose its majority without this node",
     .needs = NEEDS_BROKER, .run = check_quorum_critical, .outcome = "No quorum depends on this node"},
    {"await_online_synchronized_mirror", "Waits until no mirrored queue depends on this node", .needs = NEEDS_BROKER,
     .pace = PACE_AWAITS_NODE, .run = await_mirrors, .banner = "Waiting for a synchronised copy on another node"},
    {"await_online_quorum_plus_one", "Waits until no quorum depends on this node", .needs = NEEDS_BROKER,
     .pace = PACE_AWAITS_NODE, .run = await_quorums, .banner = "Waiting for each quorum to have a copy to spare"},
    {0},
};

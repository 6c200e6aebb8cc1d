/* Operations that change who is in the cluster. lifecycle.h does the work; these first check what would be lost. */
#include "broker/admin/definitions.h"
#include "broker/admin/retreat.h"
#include "broker/admin/status.h"
#include "broker/admin/survey.h"
#include "broker/admin/values.h"
#include "broker/queue/steering.h"

/* How long the others may take to declare a dead node down. */
enum { DOWN_PATIENCE_MS = 5000 };

static bool settled(struct request *request)
{
    const struct node *node = request->node;
    return node->mode == NODE_SERVING ? node->listening : node->broker != NULL;
}

static void await_settled(struct request *request)
{
    request_await(request, settled, 0, request_done);
}

static bool alone(const struct request *request)
{
    return cluster_size(request->node->cluster) <= 1;
}

/* Fails the request, and returns true, if the node holds more than its first definitions. */
static bool refuse_if_used(struct request *request, const char *way_out)
{
    struct buf held = {0};
    definitions_describe_added(cluster_db(request->node->cluster), &held);
    bool used = held.size;
    if (used)
        request_refuse(request, FAULT_REFUSED, "%s would delete what this node holds: %s. %s",
                       request->order.operation->name, (const char *)held.data, way_out);
    buf_deinit(&held);
    return used;
}

static void join_cluster(struct request *request)
{
    struct cluster_address seed;
    struct error error;
    if (!cluster_address_parse(request_string(request, "seed"), &seed, &error))
        request_refuse(request, FAULT_USAGE, "%s", error.text);
    else if (request_flag(request, "ram") && request_flag(request, "disc"))
        request_refuse(request, FAULT_USAGE, "give either --ram or --disc");
    else if (!alone(request) || !refuse_if_used(request, "To discard that, run stop_app and reset first"))
        cluster_join(request->node->cluster, &seed, request_flag(request, "ram"),
                     request_cluster_op(request, await_settled));
}

/* The member that the operation removes. NULL once it is gone. */
static const struct member *target(const struct request *request)
{
    const struct cluster *cluster = request->node->cluster;
    return request_argument(request, "member") ? cluster_find(cluster, request_string(request, "member"))
                                               : cluster_member(cluster, cluster_self(cluster));
}

static bool only_on_target(const struct request *request, const struct handle *queue)
{
    const struct member *member = target(request);
    return member && !handle_spec(queue)->owner && handle_depends_on(queue, member->id);
}

/* Surveys the queues that would go with the target. Only this node can be asked for counts. A node without a
 * broker knows of none. */
static void find_losses(struct request *request, operation_step *next)
{
    request->broker = request->node->broker;
    if (request->broker && !request_flag(request, "force"))
        survey_take(request, only_on_target, !request_argument(request, "member"), next);
    else
        next(request);
}

static bool refuse_if_losing(struct request *request, const char *way_out)
{
    const struct survey *survey = request->state;
    if (!survey || !survey->count)
        return false;
    struct buf lost = {0};
    survey_describe(survey, &lost);
    request_refuse(request, FAULT_REFUSED,
                   "%s has the only synchronised copy of %s. %s, or add --force to lose that data",
                   target(request) ? target(request)->name : "the node", (const char *)lost.data, way_out);
    buf_deinit(&lost);
    return true;
}

static void stay(struct request *request)
{
    node_set_leaving(request->node, false);
}

static void finish_leaving(struct request *request)
{
    stay(request);
    await_settled(request);
}

static bool withdrawn(struct request *request)
{
    return !request->node->handing_over;
}

static void depart(struct request *request)
{
    cluster_leave(request->node->cluster, request_cluster_op(request, finish_leaving));
}

static void withdraw_and_depart(struct request *request)
{
    request->undo = stay;
    node_set_leaving(request->node, true);
    node_withdraw(request->node);
    request_await(request, withdrawn, 0, depart);
}

/* The cluster would refuse as well, but only after the clients were closed and the queues moved. */
static const char *obstacle_to_leaving(const struct cluster *cluster)
{
    struct cluster_status status;
    cluster_get_status(cluster, &status);
    size_t disks = 0, running_disks = 0;
    for (size_t i = 0; i < status.count; i++) {
        bool other_disk = !status.nodes[i].member->ram && status.nodes[i].member->id != cluster_self(cluster);
        disks += other_disk;
        running_disks += other_disk && status.nodes[i].running;
    }
    if (!disks)
        return "the last disk node cannot leave: first run change_cluster_node_type disc on another member";
    if (!status.majority || !running_disks)
        return "leaving needs a majority of the cluster, with another disk node, to be running: start the missing "
               "nodes, or forget them";
    return NULL;
}

static void leave_cluster(struct request *request)
{
    const char *obstacle = obstacle_to_leaving(request->node->cluster);
    if (alone(request)) {
        request_warn(request, "this node is not in a cluster with others, so nothing was done");
        request_done(request);
    } else if (obstacle) {
        request_refuse(request, FAULT_REFUSED, "%s", obstacle);
    } else {
        request->undo = stay;
        retreat_evacuate(request, withdraw_and_depart);
    }
}

static void depart_unless_losing(struct request *request)
{
    if (!refuse_if_losing(request, "Run leave_cluster, which moves queues away first"))
        withdraw_and_depart(request);
}

static void reset(struct request *request)
{
    bool confirmed = request->node->mode == NODE_APP_STOPPED || request_flag(request, "force");
    if (!confirmed && !alone(request))
        request_refuse(request, FAULT_USAGE, "reset deletes all that this node holds; to confirm, run stop_app first%s",
                       request->node->broker ? ". To keep its queues, use leave_cluster" : "");
    else if (!alone(request))
        find_losses(request, depart_unless_losing);
    else if (confirmed || !refuse_if_used(request, "To confirm, run stop_app first or add --force"))
        depart(request);
}

static void force_reset(struct request *request)
{
    if (request->node->mode != NODE_APP_STOPPED) {
        request_refuse(request, FAULT_USAGE, "force_reset deletes all that this node holds; run stop_app first");
        return;
    }
    if (!alone(request))
        request_warn(request, "the other nodes still count this one as a member; run forget_cluster_node on one");
    cluster_force_reset(request->node->cluster, request_cluster_op(request, await_settled));
}

static void warn_of_force(struct request *request)
{
    request_warn(request, "this node's definitions and queue placements are now the cluster's: changes that only the "
                          "absent nodes had are lost, and so may be messages that were confirmed after them");
    request_done(request);
}

static void forget(struct request *request)
{
    bool offline = request_flag(request, "offline");
    if (!target(request))
        request_done(request);
    else if (!refuse_if_losing(request, "Start it and run leave_cluster there"))
        cluster_forget(
            request->node->cluster, target(request)->id, offline,
            request_cluster_op(request, offline && !request_has_majority(request) ? warn_of_force : request_done));
}

static void check_and_forget(struct request *request)
{
    find_losses(request, forget);
}

static bool target_down(struct request *request)
{
    return !target(request) || !target(request)->session ||
           (!request_has_majority(request) && request_flag(request, "offline"));
}

static bool target_gone(struct request *request)
{
    return !target(request);
}

static void confirm_gone(struct request *request)
{
    if (target_gone(request))
        request_done(request);
    else
        request_refuse(request, FAULT_UNAVAILABLE, "%s was lost while it was leaving; try again",
                       target(request)->name);
}

static void await_gone(struct request *request)
{
    request_await(request, target_gone, DOWN_PATIENCE_MS, confirm_gone);
}

/* After stop_app a node is still up, unlike RabbitMQ's, so it is asked to leave. */
static void forget_by_state(struct request *request)
{
    const struct member *member = target(request);
    const char *state = member ? status_state_in(request->result, member->name) : NULL;
    bool stopped = state && strcmp(state, "stopped") == 0;
    if (state && !stopped) {
        request_refuse(request, FAULT_REFUSED, "%s is running: run leave_cluster there, or stop it first",
                       member->name);
        return;
    }
    json_array_clear(request->warnings);
    json_decref(request->result);
    request->result = NULL;
    if (stopped)
        request_forward(request, member->id, "reset", json_pack("{sb}", "force", request_flag(request, "force")),
                        await_gone);
    else
        request_await(request, target_down, DOWN_PATIENCE_MS, check_and_forget);
}

static void forget_cluster_node(struct request *request)
{
    if (target(request)->id == cluster_self(request->node->cluster))
        request_refuse(request, FAULT_REFUSED, "a node cannot forget itself: use leave_cluster");
    else
        request_gather(request, STATUS_PATIENCE_MS, forget_by_state);
}

static void force_boot(struct request *request)
{
    bool needless = request_has_majority(request);
    if (needless)
        request_warn(request, "this node is in touch with a majority, so nothing was forced");
    cluster_force_boot(request->node->cluster, request_cluster_op(request, needless ? request_done : warn_of_force));
}

static void change_cluster_node_type(struct request *request)
{
    const char *type = request_string(request, "type");
    bool ram = strcmp(type, "ram") == 0;
    if (ram || strcmp(type, "disc") == 0 || strcmp(type, "disk") == 0)
        cluster_change_type(request->node->cluster, ram, request_cluster_op(request, request_done));
    else
        request_refuse(request, FAULT_USAGE, "<type> must be disc or ram");
}

static bool enough_online(struct request *request)
{
    struct cluster_status status;
    cluster_get_status(request->node->cluster, &status);
    json_int_t online = 0;
    for (size_t i = 0; i < status.count; i++)
        online += status.nodes[i].running;
    return online >= json_integer_value(request_argument(request, "count"));
}

static void await_online_nodes(struct request *request)
{
    json_int_t count = json_integer_value(request_argument(request, "count"));
    if (count < 1 || count > CLUSTER_MAX_MEMBERS)
        request_refuse(request, FAULT_USAGE, "<count> must be from 1 to %d", CLUSTER_MAX_MEMBERS);
    else
        request_await(request, enough_online, 0, request_done);
}

#define FORCE OPTION("force", FLAG)

const struct operation cluster_operations[] = {
    {"cluster_status", "Shows each node's type, state, uptime and alarms, and whether there is a majority",
     .needs = NEEDS_NOTHING, .run = status_of_cluster, .local = status_local_state, .print = status_print_cluster},
    {"join_cluster",
     "Makes this blank node a member of the cluster at HOST:PORT",
     {OPTION("ram", FLAG), OPTION("disc", FLAG), REQUIRED("seed", NAME)},
     NEEDS_NOTHING,
     .run = join_cluster,
     .banner = "Clustering with {seed}"},
    {"leave_cluster",
     "Moves this node's queues to the others, then leaves it a blank single broker",
     {FORCE},
     NEEDS_BROKER,
     PACE_LONG,
     .run = leave_cluster,
     .banner = "Leaving the cluster"},
    {"forget_cluster_node",
     "Removes a member that is down; --offline does so without a majority",
     {OPTION("offline", FLAG), FORCE, REQUIRED("member", MEMBER)},
     NEEDS_NOTHING,
     .run = forget_cluster_node,
     .local = status_local_state,
     .banner = "Removing node {member} from the cluster"},
    {"reset",
     "Leaves the cluster, and deletes all of this node's definitions and messages",
     {FORCE},
     NEEDS_NOTHING,
     .run = reset,
     .banner = "Resetting the node"},
    {"force_reset", "As reset, but tells no other node", .needs = NEEDS_NOTHING, .run = force_reset,
     .banner = "Forcefully resetting the node"},
    {"force_boot", "Lets a disk node without a majority go on alone; changes that it missed are lost",
     .needs = NEEDS_NOTHING, .run = force_boot, .banner = "Forcing the node to go on alone"},
    {"change_cluster_node_type",
     "Makes this node a disc or a ram node",
     {REQUIRED("type", NAME)},
     NEEDS_BROKER,
     .run = change_cluster_node_type,
     .banner = "Turning the node into a {type} node"},
    {"await_online_nodes",
     "Waits until this many members are running",
     {REQUIRED("count", INTEGER)},
     NEEDS_NOTHING,
     PACE_AWAITS_NODE,
     .run = await_online_nodes,
     .banner = "Waiting for {count} nodes to be online"},
    {0},
};

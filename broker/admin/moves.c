/* Operations that move masters. The node that is asked makes a plan, and repeats its orders to every member until each
 * move has happened or cannot. A master acts on the orders for its own queues, so they survive a failover. */
#include "broker/admin/copies.h"
#include "broker/admin/values.h"
#include "broker/auth/pattern.h"
#include "broker/queue/definition.h"
#include "broker/store/tables.h"

#include <stdlib.h>

enum { ROUND_MS = 1000 };

struct move {
    uint64_t queue, node;
    uint32_t choices; /* While planning: the members that could take it, as bits by their index. */
    bool pending;
};

struct plan {
    size_t count, next; /* None before `next` is pending. */
    size_t failures;
    struct error failure; /* The first. */
    operation_step *conclude;
    struct move moves[];
};

static struct plan *plan_new(struct request *request, size_t capacity, operation_step *conclude)
{
    struct plan *plan = request->state = xcalloc(1, sizeof *plan + capacity * sizeof(struct move));
    request->release = free;
    plan->conclude = conclude;
    return plan;
}

/* The orders are {QUEUE: NODE}, both as ids. Node 0 calls a move off. */
static json_t *obey(struct request *request)
{
    const char *identity;
    json_t *node;
    json_object_foreach(request_argument(request, "orders"), identity, node) {
        struct handle *queue = queues_find_identity(request->broker->queues, strtoull(identity, NULL, 10));
        if (queue && json_is_string(node))
            handle_move(queue, strtoull(json_string_value(node), NULL, 10));
    }
    return json_array();
}

static bool can_move(struct request *request, const struct handle *queue, uint64_t node, struct error *error)
{
    const struct member *member = cluster_member(request->node->cluster, node);
    const char *why = NULL;
    if (handle_spec(queue)->owner)
        why = "an exclusive queue stays with its connection";
    else if (handle_stranded(queue))
        why = "its master is down; start that node, or see promote_slave";
    else if (!member || !member->session)
        why = "that node is down";
    else if (member->duty != DUTY_FULL)
        why = "that node is drained, stopped or leaving; run revive or start_app there";
    else if (!handle_may_move_to(queue, node))
        why = "its policy's ha-params do not list that node";
    else if (request_majority_lost(request))
        why = "this node is not in touch with a majority; see cluster_status";
    return !why || error_set(error, FAULT_REFUSED, QUEUE_TITLE " cannot move to %s: %s",
                             QUEUE_TITLE_ARGS(handle_spec(queue)), request_member_name(request, node), why);
}

/* NULL once the move has happened, or its queue is gone. */
static struct handle *still_to_move(const struct request *request, struct move *move)
{
    struct handle *queue = move->pending ? queues_find_identity(request->broker->queues, move->queue) : NULL;
    move->pending = queue && copies_master(queue) != move->node;
    return move->pending ? queue : NULL;
}

static bool all_moved(struct request *request)
{
    struct plan *plan = request->state;
    while (plan->next < plan->count && !still_to_move(request, &plan->moves[plan->next]))
        plan->next++;
    return plan->next == plan->count;
}

static void pursue(struct request *request);

static void await_moves(struct request *request)
{
    json_array_clear(request->warnings); /* A node that did not answer is asked again. */
    request_await(request, all_moved, ROUND_MS, pursue);
}

static void pursue(struct request *request)
{
    struct plan *plan = request->state;
    if (all_moved(request)) {
        request_barrier(request, plan->conclude);
        return;
    }
    json_t *orders = json_object();
    for (struct move *move = &plan->moves[plan->next]; move < &plan->moves[plan->count]; move++) {
        const struct handle *queue = still_to_move(request, move);
        struct error error;
        if (!queue)
            continue;
        move->pending = can_move(request, queue, move->node, &error);
        if (!move->pending && !plan->failures++)
            plan->failure = error;
        json_object_set_new(orders, value_id(move->queue).text,
                            json_string(value_id(move->pending ? move->node : 0).text));
    }
    request_broadcast(request, "order_moves", json_pack("{so}", "orders", orders), ROUND_MS, await_moves);
}

static void conclude_move(struct request *request)
{
    struct plan *plan = request->state;
    struct error error = plan->failure;
    if (plan->failures || !copies_find_queue(request, &error))
        request_fail(request, &error);
    else
        request_answer(request, NULL);
}

static void move_queue(struct request *request)
{
    struct error error;
    const struct handle *queue = copies_find_queue(request, &error);
    uint64_t node = cluster_find(request->node->cluster, request_string(request, "member"))->id;
    if (!queue || !can_move(request, queue, node, &error)) {
        request_fail(request, &error);
        return;
    }
    struct plan *plan = plan_new(request, 1, conclude_move);
    plan->moves[plan->count++] = (struct move){.queue = handle_identity(queue), .node = node, .pending = true};
    pursue(request);
}

static size_t member_index(const struct cluster *cluster, uint64_t node)
{
    size_t index = 0;
    while (index < cluster_size(cluster) && cluster_member_at(cluster, index)->id != node)
        index++;
    return index;
}

static uint32_t choices_for(const struct request *request, const struct handle *queue)
{
    const struct cluster *cluster = request->node->cluster;
    bool copying = request_flag(request, "copy");
    uint32_t choices = 0;
    for (size_t i = 0; i < cluster_size(cluster); i++) {
        uint64_t node = cluster_member_at(cluster, i)->id;
        if (handle_may_move_to(queue, node) &&
            (copying || node == copies_master(queue) || copies_synchronised_on(queue, node)))
            choices |= UINT32_C(1) << i;
    }
    return choices;
}

/* Counts each member's masters into an array with one spare place, for nodes that are no longer members. */
static void tally(const struct cluster *cluster, const struct plan *plan, size_t *masters)
{
    for (size_t i = 0; i < plan->count; i++)
        masters[member_index(cluster, plan->moves[i].node)]++;
}

/* Each step narrows a gap of two or more, or leaves a node that is no choice, so this ends. */
static void level(const struct cluster *cluster, struct plan *plan)
{
    size_t masters[CLUSTER_MAX_MEMBERS + 1] = {0};
    tally(cluster, plan, masters);
    for (bool changed = true; changed;) {
        changed = false;
        for (struct move *move = plan->moves; move < &plan->moves[plan->count]; move++) {
            size_t from = member_index(cluster, move->node), to = from;
            bool may_stay = (uint64_t)move->choices >> from & 1;
            size_t least = may_stay ? masters[from] - 1 : SIZE_MAX;
            for (size_t i = 0; i < cluster_size(cluster); i++) {
                if ((move->choices >> i & 1) && masters[i] < least)
                    least = masters[to = i];
            }
            masters[from]--;
            masters[to]++;
            move->node = to == from ? move->node : cluster_member_at(cluster, to)->id;
            changed |= to != from;
        }
    }
}

static void conclude_rebalance(struct request *request)
{
    const struct cluster *cluster = request->node->cluster;
    struct plan *plan = request->state;
    size_t masters[CLUSTER_MAX_MEMBERS + 1] = {0};
    if (plan->failures) {
        request_refuse(request, FAULT_REFUSED, "%zu moves failed, so run rebalance again; the first: %s",
                       plan->failures, plan->failure.text);
        return;
    }
    tally(cluster, plan, masters);
    json_t *rows = json_array();
    for (size_t i = 0; i < cluster_size(cluster); i++)
        json_array_append_new(rows, json_pack("{ss so}", "node", cluster_member_at(cluster, i)->name, "masters",
                                              value_count(masters[i])));
    request_answer(request, rows);
}

static bool takes_part(const struct request *request, const struct handle *queue)
{
    const char *type = request_string(request, "type");
    struct handle_placement placement;
    handle_placement(queue, &placement);
    return placement.running && !handle_spec(queue)->owner && (placement.count > 1 || request_flag(request, "copy")) &&
           (!queue_type_named(slice_from(type)) || strcmp(type, handle_type(queue)->name) == 0);
}

static void plan_rebalance(struct request *request, struct pattern *vhosts, struct pattern *names)
{
    const struct cluster *cluster = request->node->cluster;
    struct plan *plan = plan_new(request, mnesia_count(cluster_db(cluster), TABLE_QUEUES), conclude_rebalance);
    size_t position = 0;
    for (const struct handle *queue; (queue = queues_next(request->broker->queues, &position));) {
        if (takes_part(request, queue) && pattern_matches(vhosts, handle_spec(queue)->vhost) &&
            pattern_matches(names, handle_spec(queue)->name))
            plan->moves[plan->count++] =
                (struct move){handle_identity(queue), copies_master(queue), choices_for(request, queue), true};
    }
    level(cluster, plan);
    if (!plan->count && !request_flag(request, "copy"))
        request_warn(request, "no mirrored queue matches; --copy moves unmirrored ones too");
}

static void rebalance(struct request *request)
{
    const char *type = request_string(request, "type");
    if (*type && strcmp(type, "all") != 0 && !queue_type_named(slice_from(type))) {
        request_refuse(request, FAULT_USAGE, "<type> must be all, classic, quorum or stream");
        return;
    }
    struct error error;
    struct pattern *vhosts = pattern_new(request_text(request, "vhost-pattern"), &error);
    struct pattern *names = vhosts ? pattern_new(request_text(request, "queue-pattern"), &error) : NULL;
    if (names) {
        plan_rebalance(request, vhosts, names);
        pursue(request);
    } else {
        request_refuse(request, FAULT_USAGE, "%s", error.text);
    }
    pattern_free(vhosts);
    pattern_free(names);
}

const struct operation move_operations[] = {
    {"move_queue",
     "Makes a node the queue's master, copying the messages there first if need be",
     {IN_VHOST, REQUIRED("queue", NAME), REQUIRED("member", MEMBER)},
     .pace = PACE_LONG,
     .run = move_queue,
     .banner = "Moving queue '{queue}' in vhost '{vhost}' to {member}"},
    {"rebalance",
     "Spreads masters evenly among synchronised copies, or with --copy among all nodes",
     {OPTION("vhost-pattern", TEXT), OPTION("queue-pattern", TEXT), OPTION("copy", FLAG), OPTIONAL("type", NAME)},
     .pace = PACE_LONG,
     .run = rebalance,
     .banner = "Rebalancing masters"},
    {"order_moves", NULL, {REQUIRED("orders", OBJECT)}, NEEDS_BROKER, .run = request_done, .local = obey},
    {0},
};

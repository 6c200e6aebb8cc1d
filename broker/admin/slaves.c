/* Operations on a queue's slaves. Those that concern catch-up run on the master's node, and are sent there. */
#include "broker/admin/copies.h"

enum { ROUND_MS = 1000, ECHO_PATIENCE_MS = 5000 };

static bool mastered_here(const struct request *request, const struct handle *queue)
{
    return copies_master(queue) == cluster_self(request->node->cluster);
}

/* The queue, if its master is here. Otherwise NULL: the request has failed, or goes on with `next` once the master's
 * node has run it. */
static struct handle *reach_master(struct request *request, operation_step *next)
{
    struct error error;
    struct handle *queue = copies_find_queue(request, &error);
    if (!queue)
        request_fail(request, &error);
    else if (handle_stranded(queue))
        request_refuse(request, FAULT_UNAVAILABLE, "the queue's master, on %s, is down: start it, or see promote_slave",
                       request_member_name(request, copies_master(queue)));
    else if (mastered_here(request, queue))
        return queue;
    else
        request_forward(request, copies_master(queue), request->order.operation->name,
                        json_incref(request->order.arguments), next);
    return NULL;
}

static bool synchronised(struct request *request)
{
    struct error error;
    const struct handle *queue = copies_find_queue(request, &error);
    return !queue || !copies_catching_up(queue);
}

static void confirm_synchronised(struct request *request)
{
    struct error error;
    const struct handle *queue = copies_find_queue(request, &error);
    if (!queue)
        request_fail(request, &error);
    else if (handle_stranded(queue) || copies_catching_up(queue))
        request_refuse(request, FAULT_UNAVAILABLE, "a node was lost while the slaves were catching up; try again");
    else
        request_done(request);
}

/* The master's node may have been lost instead of answering. */
static void await_echo(struct request *request)
{
    request_await(request, synchronised, ECHO_PATIENCE_MS, confirm_synchronised);
}

static void pursue_sync(struct request *request)
{
    struct handle *queue = reach_master(request, await_echo);
    struct handle_placement placement;
    if (!queue)
        return;
    handle_placement(queue, &placement);
    if (placement.count == 1) {
        request_refuse(request, FAULT_REFUSED, "the queue has no slave on a running node; see list_policies");
    } else if (!copies_catching_up(queue)) {
        request_barrier(request, request_done);
    } else if (request_majority_lost(request)) {
        request_refuse(request, FAULT_UNAVAILABLE, "the master is not in touch with a majority; see cluster_status");
    } else {
        handle_synchronise(queue, true);
        request_await(request, synchronised, ROUND_MS, pursue_sync);
    }
}

/* The barrier lets the master add the slaves of a policy that has only just been set. */
static void sync_queue(struct request *request)
{
    request_barrier(request, pursue_sync);
}

static bool syncs_same_queue(const struct request *request, const struct request *other)
{
    return other->order.operation->run == sync_queue &&
           slice_equal(request_text(request, "vhost"), request_text(other, "vhost")) &&
           slice_equal(request_text(request, "queue"), request_text(other, "queue"));
}

static void cancel_sync_queue(struct request *request)
{
    struct handle *queue = reach_master(request, request_done);
    if (!queue)
        return;
    if (copies_catching_up(queue) && !handle_syncs_manually(queue)) {
        request_refuse(request, FAULT_REFUSED,
                       "the queue's slaves catch up by themselves, without blocking it; to pause that, set "
                       "\"ha-sync-mode\": \"manual\" in its policy");
        return;
    }
    handle_synchronise(queue, false);
    requests_interrupt(request->admin, request, syncs_same_queue, "cancel_sync_queue was run");
    request_done(request);
}

static bool promote_slave(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    const struct handle *queue = copies_find_queue(request, error);
    if (!queue)
        return false;
    struct handle_placement placement;
    handle_placement(queue, &placement);
    const char *master = request_member_name(request, placement.copies[0].node);
    if (!handle_stranded(queue))
        return error_set(error, FAULT_REFUSED,
                         "the queue has a master, or a synchronised slave that is taking over; see move_queue");
    if (placement.count == 1)
        return error_set(error, FAULT_REFUSED,
                         "the queue has no slave on a running node: start %s, or give the queue up with delete_queue",
                         master);
    const struct member *chosen = cluster_find(request->node->cluster, request_string(request, "member"));
    uint64_t node = chosen ? chosen->id : placement.copies[1].node;
    if (node == placement.copies[0].node || !copies_include(queue, node))
        return error_set(error, FAULT_REFUSED, "%s is down or has no slave of the queue; see list_queues slave_pids",
                         request_member_name(request, node));
    if (!request_flag(request, "force"))
        return error_set(error, FAULT_REFUSED,
                         "the slave on %s is not synchronised: the confirmed messages that it has not fetched from %s "
                         "would be lost for good, and settled ones may return. Start %s, or add --force",
                         request_member_name(request, node), master, master);
    log_warning(&request->node->log, "promoting the slave of queue '%s' in vhost '%s' on %s, as an operator asked",
                request_string(request, "queue"), request_string(request, "vhost"), request_member_name(request, node));
    handle_force_master(queue, node, txn);
    return true;
}

static json_t *row_of_copy(const struct handle *queue, const struct member *member)
{
    bool master = member->id == copies_master(queue);
    return json_pack("{ss ss ss sb}", "node", member->name, "role", master ? "master" : "slave", "state",
                     member->session ? "running" : "down", "synchronised",
                     master || copies_synchronised_on(queue, member->id));
}

static void list_copies(struct request *request)
{
    const struct cluster *cluster = request->node->cluster;
    struct error error;
    const struct handle *queue = copies_find_queue(request, &error);
    if (!queue) {
        request_fail(request, &error);
        return;
    }
    json_t *rows = json_array();
    for (size_t i = 0; i < cluster_size(cluster); i++) {
        if (handle_has_copy_on(queue, cluster_member_at(cluster, i)->id))
            json_array_append_new(rows, row_of_copy(queue, cluster_member_at(cluster, i)));
    }
    request_answer_rows(request, rows);
}

#define COPIES                                                         \
    {IN_VHOST, REQUIRED("queue", NAME)}, NEEDS_BROKER,                 \
        .run = list_copies, .columns = "node role state synchronised", \
        .banner = "Listing the copies of queue '{queue}' in vhost '{vhost}'"

const struct operation slave_operations[] = {
    {"quorum_status", "Lists the copies of a queue of any type, and the state of each", COPIES},
    {"stream_status", "The same as quorum_status", COPIES},
    {"sync_queue",
     "Has a queue's slaves fetch what they lack, and waits until they have",
     {IN_VHOST, REQUIRED("queue", NAME)},
     NEEDS_BROKER,
     PACE_LONG,
     .run = sync_queue,
     .banner = "Synchronising queue '{queue}' in vhost '{vhost}'"},
    {"cancel_sync_queue",
     "Stops what sync_queue began; the slaves keep what they have fetched",
     {IN_VHOST, REQUIRED("queue", NAME)},
     NEEDS_BROKER,
     .run = cancel_sync_queue,
     .banner = "Stopping the synchronisation of queue '{queue}' in vhost '{vhost}'"},
    {"promote_slave",
     "Makes an unsynchronised slave the master of a queue that is down; what it lacks is lost",
     {IN_VHOST, OPTION("force", FLAG), REQUIRED("queue", NAME), OPTIONAL("member", MEMBER)},
     .build = promote_slave,
     .banner = "Promoting a slave of queue '{queue}' in vhost '{vhost}'"},
    {0},
};

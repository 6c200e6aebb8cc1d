#include "cluster/operations.h"

#include "cluster/admission.h"
#include "cluster/rebirth.h"
#include "cluster/seeking.h"

#include <stdlib.h>

enum { STOP_PATIENCE_MS = 3000, PATIENCE_MS = 60000 };

/* A step runs at each review until it ends the operation or names the next step. */
typedef void step_function(struct cluster_pending *pending, const struct view *view);

struct cluster_pending {
    struct list item;
    struct cluster *cluster;
    struct cluster_op *op; /* NULL once abandoned. */
    step_function *step;   /* NULL while it waits for an application. */
    struct timer deadline;
    struct task report;
    struct error error; /* Its text is empty on success. */

    struct application application;
    struct mnesia_call removal;
    struct cluster_address seed;
    uint64_t node;
    bool ram, offline;
};

void cluster_abandon(struct cluster_op *op)
{
    if (op->pending)
        op->pending->op = NULL;
    op->pending = NULL;
}

static void halt(struct cluster_pending *pending)
{
    struct cluster *cluster = pending->cluster;
    rpc_abandon(&pending->application.call);
    mnesia_abandon(&pending->removal);
    timer_stop(&pending->deadline);
    if (cluster->operation != pending)
        return;
    cluster->operation = NULL;
    cluster->moving = cluster->abstaining = false;
}

static void release(struct cluster_pending *pending)
{
    if (pending->op)
        pending->op->pending = NULL;
    task_cancel(&pending->report);
    list_remove(&pending->item);
    free(pending);
}

static void report(struct task *task)
{
    struct cluster_pending *pending = CONTAINER_OF(task, struct cluster_pending, report);
    struct cluster_op *op = pending->op;
    struct error error = pending->error;
    release(pending);
    if (op)
        op->done(op, error.text[0] ? &error : NULL);
}

/* The operation has failed if its error is set. */
static void end(struct cluster_pending *pending)
{
    halt(pending);
    cluster_review(pending->cluster);
    loop_defer(pending->cluster->loop, &pending->report, report);
}

static void fail(struct cluster_pending *pending, const char *why)
{
    error_set(&pending->error, 0, "%s", why);
    end(pending);
}

static void on_deadline(struct timer *timer)
{
    struct cluster_pending *pending = CONTAINER_OF(timer, struct cluster_pending, deadline);
    const char *problem = pending->cluster->problem.text;
    if (pending->cluster->stopping)
        end(pending);
    else
        fail(pending, problem[0] ? problem
                                 : "the cluster did not finish the change in time: check with cluster_status that the "
                                   "members reach each other, then run the command again");
}

static void go_to(struct cluster_pending *pending, step_function *step)
{
    pending->step = step;
    cluster_review(pending->cluster);
}

static struct cluster_pending *enlist(struct cluster *cluster, struct cluster_op *op)
{
    ASSERT(!op->pending);
    struct cluster_pending *pending = op->pending = xcalloc(1, sizeof *pending);
    pending->cluster = cluster;
    pending->op = op;
    list_push(&cluster->operations, &pending->item);
    return pending;
}

static void run(struct cluster_pending *pending, step_function *step, uint64_t patience_ms)
{
    struct cluster *cluster = pending->cluster;
    cluster->operation = pending;
    timer_start(cluster->loop, &pending->deadline, patience_ms, on_deadline);
    go_to(pending, step);
}

static struct cluster_pending *begin(struct cluster *cluster, struct cluster_op *op, step_function *step)
{
    struct cluster_pending *pending = enlist(cluster, op);
    if (cluster->stopping)
        fail(pending, "this node is stopping");
    else if (cluster->operation)
        fail(pending, "another change of membership is under way on this node; try again when it has ended");
    else
        run(pending, step, PATIENCE_MS);
    return pending;
}

void operations_review(struct cluster *cluster, const struct view *view)
{
    struct cluster_pending *pending = cluster->operation;
    if (pending && pending->step && !pending->removal.pending && !cluster->rebirth)
        pending->step(pending, view);
}

void operations_free(struct cluster *cluster)
{
    for (struct list *item; (item = list_pop(&cluster->operations));) {
        struct cluster_pending *pending = CONTAINER_OF(item, struct cluster_pending, item);
        halt(pending);
        release(pending);
    }
}

static bool votes(const struct cluster *cluster)
{
    return replica_votes(cluster->db, cluster_self(cluster));
}

static bool hears_majority(const struct view *view)
{
    return verdict_spare_voters(view) >= 0;
}

/* Each `require` fails the operation and returns false unless its condition holds. */
static bool require(struct cluster_pending *pending, bool condition, const char *otherwise)
{
    if (!condition)
        fail(pending, otherwise);
    return condition;
}

static bool require_standing(struct cluster_pending *pending)
{
    const struct cluster *cluster = pending->cluster;
    return require(pending, cluster_in_good_standing(cluster),
                   cluster->problem.text[0] ? cluster->problem.text : "this node is not in a cluster yet");
}

/* A RAM node votes only while the disk voters alone form a majority. */
static bool vote_is_due(const struct cluster *cluster, const struct view *view)
{
    size_t ram_voters = 0;
    for (size_t i = 0; i < view->count; i++)
        ram_voters += view->nodes[i].voter && view->nodes[i].member->ram;
    return !cluster->identity.ram || view->voters - ram_voters > ram_voters + 1;
}

static bool linked_to_all_heard(const struct cluster *cluster, const struct view *view)
{
    for (size_t i = 0; i < view->count; i++)
        if (verdict_stays(view, &view->nodes[i]) && !cluster_link(cluster, view->nodes[i].member->id))
            return false;
    return true;
}

static void await_full_membership(struct cluster_pending *pending, const struct view *view)
{
    struct cluster *cluster = pending->cluster;
    cluster->moving = false;
    if (!require_standing(pending) || !cluster->ready || !cluster_session(cluster))
        return;
    if (cluster_own_entry(cluster)->profile.ram == cluster->identity.ram && linked_to_all_heard(cluster, view) &&
        (votes(cluster) || !vote_is_due(cluster, view)))
        end(pending);
}

static void on_application(struct application *application, enum admission_answer answer, const struct error *error)
{
    struct cluster_pending *pending = CONTAINER_OF(application, struct cluster_pending, application);
    if (answer == ADMISSION_GRANTED || answer == ADMISSION_ALREADY)
        go_to(pending, await_full_membership);
    else
        fail(pending, error->text);
}

static void apply(struct cluster_pending *pending, UNUSED const struct view *view)
{
    struct cluster *cluster = pending->cluster;
    if (cluster->identity.standing != STANDING_BLANK && !require_standing(pending))
        return;
    /* An admission that is under way here may yet give this node a fellow member. */
    cluster->moving = true;
    if (!list_empty(&cluster->admissions))
        return;
    pending->step = NULL;
    pending->application.done = on_application;
    admission_apply(cluster, &pending->seed, pending->ram, &pending->application);
}

void cluster_join(struct cluster *cluster, const struct cluster_address *seed, bool ram, struct cluster_op *op)
{
    struct cluster_pending *pending = begin(cluster, op, apply);
    pending->seed = *seed;
    pending->ram = ram;
}

static void found_anew(struct cluster_pending *pending, UNUSED const struct view *view)
{
    struct cluster *cluster = pending->cluster;
    struct identity founder = rebirth_founder(cluster);
    if (!rebirth_begin(cluster, &founder, &pending->error)) {
        end(pending);
        return;
    }
    log_info(cluster->log, "discarding this node's data to start a cluster of one");
    go_to(pending, await_full_membership);
}

void cluster_force_reset(struct cluster *cluster, struct cluster_op *op)
{
    begin(cluster, op, found_anew);
}

static void on_removal(struct mnesia_call *call, UNUSED enum mnesia_result result)
{
    cluster_review(CONTAINER_OF(call, struct cluster_pending, removal)->cluster);
}

static void remove_member(struct cluster_pending *pending, uint64_t node)
{
    struct mnesia_txn *txn = census_txn(&pending->cluster->census);
    census_remove(txn, node);
    pending->removal.done = on_removal;
    mnesia_submit(pending->cluster->db, txn, MNESIA_WAIT_HERE, &pending->removal);
}

/* True once this node has no vote, so that the others can do without it. */
static bool step_aside(struct cluster_pending *pending, const struct view *view, const char *if_last_disk)
{
    struct cluster *cluster = pending->cluster;
    if (!require(pending, cluster->identity.ram || census_other_disk(&cluster->census, view->self), if_last_disk))
        return false;
    if (!cluster->abstaining &&
        !require(pending, hears_majority(view) && verdict_disk_stays(view),
                 "this needs a majority of the cluster, with another disk node, to be running: start the missing "
                 "nodes or forget them; force_reset leaves without them"))
        return false;
    if (!cluster->abstaining)
        cluster_review(cluster);
    cluster->abstaining = true;
    /* An abstention counts only once no request of this node's can undo it, as that for a new session does. */
    if (!cluster_session(cluster) || cluster->own_change.pending)
        return false;
    return cluster_own_entry(cluster)->profile.abstains && !votes(cluster) && !cluster_leading(cluster);
}

static void leave(struct cluster_pending *pending, const struct view *view)
{
    struct cluster *cluster = pending->cluster;
    cluster->moving = true;
    if (!list_empty(&cluster->admissions))
        return;
    if (!cluster_in_good_standing(cluster) || !cluster_has_fellows(cluster))
        found_anew(pending, view);
    else if (step_aside(pending, view,
                        "the last disk node cannot leave: first run change_cluster_node_type disc on another member"))
        remove_member(pending, view->self);
}

void cluster_leave(struct cluster *cluster, struct cluster_op *op)
{
    begin(cluster, op, leave);
}

static bool force(struct cluster_pending *pending)
{
    struct cluster *cluster = pending->cluster;
    if (!replica_force(cluster->db, &pending->error)) {
        end(pending);
        return false;
    }
    log_warning(cluster->log, "forced: this node is now the only voter, and changes that it had not received are lost");
    return true;
}

static void force_boot(struct cluster_pending *pending, const struct view *view)
{
    if (require_standing(pending) && (hears_majority(view) || force(pending)))
        go_to(pending, await_full_membership);
}

void cluster_force_boot(struct cluster *cluster, struct cluster_op *op)
{
    begin(cluster, op, force_boot);
}

static bool has_seat(const struct cluster *cluster, uint64_t node)
{
    const struct replica_status *status = replica_status(cluster->db);
    for (size_t i = 0; i < status->seat_count; i++)
        if (status->seats[i].node == node)
            return true;
    return false;
}

static bool is_heard(const struct view *view, uint64_t node)
{
    for (size_t i = 0; i < view->count; i++)
        if (view->nodes[i].member->id == node)
            return view->nodes[i].report != NULL;
    return false;
}

static void await_forgotten(struct cluster_pending *pending, UNUSED const struct view *view)
{
    struct cluster *cluster = pending->cluster;
    const struct member *member = cluster_member(cluster, pending->node);
    if (!member && !has_seat(cluster, pending->node))
        end(pending);
    else if (member && !member->session)
        remove_member(pending, pending->node);
}

static void forget(struct cluster_pending *pending, const struct view *view)
{
    struct cluster *cluster = pending->cluster;
    if (!require_standing(pending) ||
        !require(pending, !is_heard(view, pending->node),
                 "that node is running: stop it first, or run leave_cluster on it") ||
        !require(pending, census_other_disk(&cluster->census, pending->node),
                 "the last disk node cannot be forgotten: start it, or force_reset the RAM nodes") ||
        !require(pending, hears_majority(view) || pending->offline,
                 "this node is not in touch with a majority: start the missing nodes, or add --offline, which loses "
                 "the changes that this node has not received"))
        return;
    if (hears_majority(view) || force(pending))
        go_to(pending, await_forgotten);
}

void cluster_forget(struct cluster *cluster, uint64_t node, bool offline, struct cluster_op *op)
{
    struct cluster_pending *pending = begin(cluster, op, forget);
    pending->node = node;
    pending->offline = offline;
}

/* A file of tables counts only while the identity says disk, so the identity changes last on the way there and first
 * on the way back. */
static bool store_as(struct cluster *cluster, bool ram, struct error *error)
{
    struct identity next = cluster->identity;
    next.ram = ram;
    if ((!ram && !replica_set_ram(cluster->db, false, error)) || !identity_save(cluster->data_dir, &next, error))
        return false;
    cluster->identity.ram = ram;
    return !ram || replica_set_ram(cluster->db, true, error);
}

static void change_type(struct cluster_pending *pending, const struct view *view)
{
    struct cluster *cluster = pending->cluster;
    if (!require_standing(pending))
        return;
    if (cluster->identity.ram != pending->ram) {
        if (!step_aside(pending, view, "the last disk node cannot become a RAM node"))
            return;
        if (!store_as(cluster, pending->ram, &pending->error)) {
            end(pending);
            return;
        }
    }
    cluster->abstaining = false;
    go_to(pending, await_full_membership);
}

void cluster_change_type(struct cluster *cluster, bool ram, struct cluster_op *op)
{
    begin(cluster, op, change_type)->ram = ram;
}

/* sessions.c ends the session and marks whose votes are to go. */
static void stop(struct cluster_pending *pending, const struct view *view)
{
    struct cluster *cluster = pending->cluster;
    const struct census_entry *own = cluster_own_entry(cluster);
    if (own && cluster_in_good_standing(cluster) && hears_majority(view)) {
        if (cluster_session(cluster) || cluster->own_change.pending)
            return;
        if (verdict_disk_stays(view) && cluster_leading(cluster) && replica_hand_over(cluster->db, 0))
            return;
        if (verdict_disk_stays(view) &&
            (!replica_status(cluster->db)->leader || (own->profile.abstains && votes(cluster))))
            return;
    }
    end(pending);
}

void cluster_stop(struct cluster *cluster, struct cluster_op *op)
{
    if (cluster->operation && cluster->stopping)
        end(cluster->operation);
    else if (cluster->operation)
        fail(cluster->operation, "the node was stopped");
    seeking_stop(cluster);
    cluster->stopping = true;
    run(enlist(cluster, op), stop, STOP_PATIENCE_MS);
}

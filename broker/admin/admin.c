#include "broker/admin/admin.h"

#include "broker/admin/definitions.h"
#include "broker/admin/envelope.h"
#include "broker/admin/request.h"
#include "broker/admin/shares.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PROVISION_RETRY_MS = 200, LARGE_ORDER_BYTES = 64 << 10 };

static bool state_allows(struct request *request, struct error *error)
{
    const struct node *node = request->node;
    const struct operation *operation = request->order.operation;
    if (operation->needs == NEEDS_NOTHING)
        return true;
    if (!node->broker) {
        struct cluster_status status;
        cluster_get_status(node->cluster, &status);
        return error_set(error, FAULT_UNAVAILABLE, "the node is not ready: %s",
                         status.problem ? status.problem : "it is starting; see await_startup");
    }
    if (operation->needs == NEEDS_APP && node->mode == NODE_APP_STOPPED && !request->order.local)
        return error_set(error, FAULT_USAGE, "%s needs the broker to be running; run start_app", operation->name);
    request->broker = node->broker;
    return true;
}

static bool no_such_member(const struct cluster *cluster, struct slice name, struct error *error)
{
    struct buf names = {0};
    for (size_t i = 0; i < cluster_size(cluster); i++)
        buf_printf(&names, "%s%s", i ? ", " : ", which has ", cluster_member_at(cluster, i)->name);
    error_set(error, FAULT_NOT_FOUND, "'%.*s' is not a member of this cluster%.*s", SLICE_ARGS(name),
              SLICE_ARGS(buf_slice(&names)));
    buf_deinit(&names);
    return false;
}

static bool referents_exist(struct request *request, struct error *error)
{
    for (const struct parameter *parameter = request->order.operation->parameters; parameter->name; parameter++) {
        if (parameter->type == PARAMETER_VHOST && request_flag(request, "global")) {
            json_object_del(request->order.arguments, parameter->name);
            continue;
        }
        if (parameter->type == PARAMETER_VHOST && !request_argument(request, parameter->name))
            json_object_set_new(request->order.arguments, parameter->name, json_string("/"));
        struct slice name = request_text(request, parameter->name);
        if (parameter->type == PARAMETER_VHOST && !request_find_vhost(request, name, error))
            return false;
        if (parameter->type == PARAMETER_USER && name.size && !request_find_user(request, name, error))
            return false;
        if (parameter->type == PARAMETER_MEMBER && name.size &&
            !cluster_find(request->node->cluster, (const char *)name.data))
            return no_such_member(request->node->cluster, name, error);
    }
    return true;
}

static void start(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, start);
    const struct operation *operation = request->order.operation;
    struct error error;
    if (!operation_check(operation, request->order.arguments, &error) || !state_allows(request, &error) ||
        !referents_exist(request, &error))
        request_fail(request, &error);
    else if (request->order.local && operation->run_local)
        operation->run_local(request);
    else if (request->order.local)
        request_answer(request, operation->local ? operation->local(request) : json_array());
    else if (operation->build)
        request_commit(request, operation->build, request_done);
    else
        operation->run(request);
}

static void on_deadline(struct timer *timer)
{
    struct request *request = CONTAINER_OF(timer, struct request, deadline);
    const struct operation *operation = request->order.operation;
    struct cluster_status status;
    cluster_get_status(request->node->cluster, &status);
    request_refuse(request, FAULT_TIMEOUT, "%s did not finish within %g s%s%s%s", operation->name,
                   (double)request->order.timeout_ms / 1000,
                   operation->pace == PACE_AWAITS_NODE ? "" : ", and may still take effect", status.problem ? ": " : "",
                   status.problem ? status.problem : "");
}

void admin_run(struct admin *admin, const struct admin_order *order)
{
    struct request *request = xmalloc(sizeof *request);
    *request = (struct request){.admin = admin,
                                .node = admin->node,
                                .order = *order,
                                .majority_ms = loop_now_ms(admin->node->loop),
                                .warnings = json_array(),
                                .notes = json_object()};
    json_incref(order->arguments);
    request->order.actor = order->actor ? xstrdup(order->actor) : NULL;
    list_push(&admin->requests, &request->link);
    loop_defer(admin->node->loop, &request->start, start);
    if (order->timeout_ms)
        timer_start(admin->node->loop, &request->deadline, order->timeout_ms, on_deadline);
}

/* An order from the cluster port, and then its answer. A large one takes long to parse, to encode and to free, so those
 * are done off the loop. */
struct call {
    struct job job;
    struct admin *admin;
    struct rpc_request *rpc;
    struct buf body;
    bool large;
    json_t *envelope;
    struct admin_order order;
    struct error fault, actor;
    struct admin_answer answer;
};

static void send_answer(struct job *job)
{
    struct call *call = CONTAINER_OF(job, struct call, job);
    rpc_reply(call->rpc, buf_slice(&call->body));
    json_decref(call->envelope);
    buf_deinit(&call->body);
    free(call);
}

static void encode_and_release(struct job *job)
{
    struct call *call = CONTAINER_OF(job, struct call, job);
    envelope_put_answer(&call->answer, &call->body);
    json_decref(call->answer.result);
    json_decref(call->answer.warnings);
    json_object_clear(call->order.arguments);
}

static size_t rows_in(json_t *result)
{
    size_t rows = json_array_size(result);
    const char *name;
    const json_t *field;
    json_object_foreach(result, name, field)
        rows += json_array_size(field);
    return rows;
}

static void on_answer(void *owner, const struct admin_answer *answer)
{
    struct call *call = owner;
    if (answer->error || (!call->large && rows_in(answer->result) < ADMIN_LONG_LIST_ROWS)) {
        envelope_put_answer(answer, &call->body);
        send_answer(&call->job);
        return;
    }
    call->answer = (struct admin_answer){NULL, json_incref(answer->result), json_incref(answer->warnings)};
    call->job = (struct job){.work = encode_and_release, .done = send_answer};
    worker_submit(call->admin->worker, &call->job);
}

static void parse_order(struct job *job)
{
    struct call *call = CONTAINER_OF(job, struct call, job);
    call->envelope = envelope_read_order(buf_slice(&call->body), &call->order, &call->fault);
    buf_deinit(&call->body);
}

static void run_order(struct job *job)
{
    struct call *call = CONTAINER_OF(job, struct call, job);
    call->order.done = on_answer;
    call->order.owner = call;
    call->order.actor = call->actor.text;
    if (call->order.operation)
        admin_run(call->admin, &call->order);
    else
        on_answer(call, &(struct admin_answer){.error = &call->fault});
}

static void on_rpc(void *admin, struct rpc_request *rpc, struct slice body)
{
    struct call *call = xmalloc(sizeof *call);
    *call = (struct call){.job = {.work = parse_order, .done = run_order},
                          .admin = admin,
                          .rpc = rpc,
                          .large = body.size >= LARGE_ORDER_BYTES};
    buf_put(&call->body, body);
    error_set(&call->actor, 0, "a holder of the cookie at %s", rpc_caller(rpc).host);
    if (call->large) {
        worker_submit(call->admin->worker, &call->job);
    } else {
        parse_order(&call->job);
        run_order(&call->job);
    }
}

static void provision(void *owner);

static void retry_provision(struct timer *timer)
{
    provision(CONTAINER_OF(timer, struct admin, provision_retry));
}

static void on_provisioned(void *owner, const struct admin_answer *answer)
{
    struct admin *admin = owner;
    struct node *node = admin->node;
    struct error error;
    for (size_t i = 0; i < json_array_size(answer->warnings); i++)
        log_warning(&node->log, "%s", json_string_value(json_array_get(answer->warnings, i)));
    if (!answer->error) {
        node_provisioned(node);
    } else if (answer->error->code == FAULT_UNAVAILABLE) {
        timer_start(node->loop, &admin->provision_retry, PROVISION_RETRY_MS, retry_provision);
    } else {
        error_set(&error, 0, "cannot create the first definitions: %s", answer->error->text);
        node_fail(node, &error);
    }
}

static void provision(void *owner)
{
    json_t *arguments = json_object();
    admin_run(owner, &(struct admin_order){&provision_operation, arguments, .done = on_provisioned, .owner = owner});
    json_decref(arguments);
}

static bool needs_broker(UNUSED const struct request *cause, const struct request *request)
{
    return request->broker || request->order.operation == &provision_operation;
}

static void interrupt(struct admin *admin, bool all, const char *why)
{
    requests_interrupt(admin, NULL, all ? NULL : needs_broker, why);
    timer_stop(&admin->provision_retry);
}

static void on_broker_end(void *admin)
{
    interrupt(admin, false, "the node is leaving its cluster");
}

struct admin *admin_new(struct node *node, struct error *error)
{
    json_t *definitions;
    if (!definitions_load(node->settings, &definitions, error))
        return NULL;
    struct admin *admin = xmalloc(sizeof *admin);
    *admin = (struct admin){.node = node, .worker = worker_new(node->loop, "admin"), .definitions = definitions};
    list_init(&admin->requests);
    node->hooks = (struct node_hooks){admin, provision, on_broker_end};
    rpc_serve(node->cluster, RPC_ADMIN, on_rpc, admin);
    shares_serve(node);
    return admin;
}

void admin_interrupt(struct admin *admin)
{
    interrupt(admin, true, "the node is stopping");
}

void admin_free(struct admin *admin)
{
    admin_interrupt(admin);
    worker_drain(admin->worker); /* An order that was being parsed starts now. */
    admin_interrupt(admin);
    admin->node->hooks = (struct node_hooks){0};
    worker_free(admin->worker);
    pulse_deinit(&admin->pulse);
    json_decref(admin->definitions);
    free(admin);
}

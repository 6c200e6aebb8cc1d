#include "broker/admin/request.h"

#include "broker/admin/audit.h"
#include "broker/admin/envelope.h"
#include "broker/admin/packed.h"
#include "broker/admin/shares.h"
#include "broker/admin/values.h"
#include "broker/amqp/reply.h"
#include "broker/auth/document.h"
#include "broker/auth/users.h"
#include "broker/routing/vhost.h"
#include "broker/store/tables.h"

#include <stdarg.h>
#include <stdlib.h>

enum { MIN_POLL_MS = 2, MAX_POLL_MS = 100, MAX_CONFLICTS = 64, MAJORITY_PATIENCE_MS = 5000 };

/* The request's own deadline, if it has one, ends a forwarded call. */
#define FORWARD_TIMEOUT_MS UINT32_MAX

struct arranging {
    struct job job;
    struct request *request; /* NULL once that has ended. */
    json_t *rows, *sort_by, *columns;
};

struct hashing {
    struct job job;
    struct request *request; /* NULL once that has ended. */
    json_t *users;
    enum password_scheme scheme;
};

json_t *request_argument(const struct request *request, const char *name)
{
    return json_object_get(request->order.arguments, name);
}

struct slice request_text(const struct request *request, const char *name)
{
    return document_text(request->order.arguments, name);
}

const char *request_string(const struct request *request, const char *name)
{
    return (const char *)request_text(request, name).data;
}

bool request_flag(const struct request *request, const char *name)
{
    return json_is_true(request_argument(request, name));
}

bool request_admits(const struct request *request, const char *name, struct slice value)
{
    const json_t *given = request_argument(request, name);
    return !given || slice_equal(slice_of(json_string_value(given), json_string_length(given)), value);
}

bool request_covers(const struct request *request, struct slice vhost)
{
    return request_admits(request, "vhost", vhost);
}

bool request_wants(const struct request *request, const char *columns)
{
    json_t *wanted = operation_columns(request->order.operation, request->order.arguments), *names = json_array();
    value_add_words(names, columns);
    bool any = false;
    for (size_t i = 0; i < json_array_size(names); i++)
        any |= value_lists(wanted, json_string_value(json_array_get(names, i)));
    json_decref(wanted);
    json_decref(names);
    return any;
}

/* A packed row of the columns. Its key is the texts that it is sorted by, each followed by a NUL. */
static json_t *pack_row(const json_t *row, const json_t *sort_by, const json_t *columns)
{
    struct buf key = {0};
    size_t index;
    json_t *kept = json_object(), *column;
    json_array_foreach(sort_by, index, column) {
        buf_put(&key, document_text(row, json_string_value(column)));
        buf_u8(&key, 0);
    }
    json_array_foreach(columns, index, column) {
        json_t *cell = json_object_get(row, json_string_value(column));
        json_object_set_nocheck(kept, json_string_value(column), cell ? cell : json_null());
    }
    json_t *packed = packed_new(kept, buf_slice(&key));
    json_decref(kept);
    buf_deinit(&key);
    return packed;
}

void request_add_row(struct request *request, json_t *row)
{
    if (!request->columns) {
        request->sort_by = operation_columns(request->order.operation, NULL);
        request->columns = operation_columns(request->order.operation, request->order.arguments);
    }
    if (request->order.on_row)
        request->order.on_row(request->order.owner, row);
    else
        json_array_append_new(request->result, pack_row(row, request->sort_by, request->columns));
    json_decref(row);
}

void request_warn(struct request *request, const char *format, ...)
{
    struct error warning;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(warning.text, sizeof warning.text, format, arguments);
    va_end(arguments);
    json_array_append_new(request->warnings, text_to_json(slice_from(warning.text)));
}

bool request_has_majority(const struct request *request)
{
    struct cluster_status status;
    cluster_get_status(request->node->cluster, &status);
    return status.majority;
}

bool request_majority_lost(struct request *request)
{
    uint64_t now_ms = loop_now_ms(request->node->loop);
    if (request_has_majority(request))
        request->majority_ms = now_ms;
    return now_ms - request->majority_ms > MAJORITY_PATIENCE_MS;
}

static void finish(struct request *request, const struct error *error)
{
    list_remove(&request->link);
    task_cancel(&request->start);
    timer_stop(&request->deadline);
    timer_stop(&request->poll);
    mnesia_abandon(&request->commit);
    rpc_abandon_all(&request->gather);
    rpc_abandon(&request->forward);
    cluster_abandon(&request->cluster_op);
    handle_abandon(&request->queue_call);
    login_abandon(&request->login);
    if (request->job_owner)
        *request->job_owner = NULL;
    buf_deinit(&request->replies);
    if (request->release)
        request->release(request->state);
    if (error && request->undo)
        request->undo(request);
    audit_request(request, error);
    request->order.done(request->order.owner, &(struct admin_answer){error, request->result, request->warnings});
    json_decref(request->order.arguments);
    json_decref(request->result);
    json_decref(request->warnings);
    json_decref(request->notes);
    json_decref(request->sort_by);
    json_decref(request->columns);
    shares_free(request->shares);
    free((char *)request->order.actor);
    free(request);
}

void request_done(struct request *request)
{
    finish(request, NULL);
}

void request_answer(struct request *request, json_t *result)
{
    json_decref(request->result);
    request->result = result;
    finish(request, NULL);
}

void request_fail(struct request *request, const struct error *error)
{
    struct error fault = *error;
    if (error->code == REPLY_NOT_FOUND)
        fault.code = FAULT_NOT_FOUND;
    else if (error->code == REPLY_INTERNAL_ERROR)
        fault.code = FAULT_UNAVAILABLE;
    else if (error->code < FAULT_USAGE || error->code >= REPLY_SUCCESS)
        fault.code = FAULT_REFUSED;
    finish(request, &fault);
}

void request_refuse(struct request *request, enum admin_fault fault, const char *format, ...)
{
    struct error error = {.code = (int)fault};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.text, sizeof error.text, format, arguments);
    va_end(arguments);
    finish(request, &error);
}

static struct request *find_match(const struct admin *admin, const struct request *cause, request_filter *filter)
{
    list_each(link, &admin->requests) {
        struct request *request = CONTAINER_OF(link, struct request, link);
        if (request != cause && (!filter || filter(cause, request)))
            return request;
    }
    return NULL;
}

/* Finishing one request may start or finish others, so the search begins again each time. */
void requests_interrupt(struct admin *admin, const struct request *cause, request_filter *filter, const char *why)
{
    for (struct request *request; (request = find_match(admin, cause, filter));)
        request_refuse(request, FAULT_UNAVAILABLE, "%s was interrupted: %s", request->order.operation->name, why);
}

static void arrange(struct job *job)
{
    struct arranging *task = CONTAINER_OF(job, struct arranging, job);
    size_t index;
    json_t *row;
    json_array_foreach(task->rows, index, row) {
        if (!packed_is(row))
            json_array_set_new(task->rows, index, pack_row(row, task->sort_by, task->columns));
    }
    packed_sort(task->rows);
}

static void on_arranged(struct job *job)
{
    struct arranging *task = CONTAINER_OF(job, struct arranging, job);
    if (task->request)
        request_answer(task->request, json_incref(task->rows));
    json_decref(task->rows);
    json_decref(task->sort_by);
    json_decref(task->columns);
    free(task);
}

void request_answer_rows(struct request *request, json_t *rows)
{
    if (request->order.on_row) {
        request_answer(request, rows);
        return;
    }
    const struct operation *operation = request->order.operation;
    struct arranging *task = xmalloc(sizeof *task);
    *task = (struct arranging){{.work = arrange, .done = on_arranged},
                               request,
                               rows,
                               operation_columns(operation, NULL),
                               operation_columns(operation, request->order.arguments)};
    request->job_owner = &task->request;
    if (json_array_size(rows) >= ADMIN_LONG_LIST_ROWS) {
        worker_submit(request->admin->worker, &task->job);
    } else {
        arrange(&task->job);
        on_arranged(&task->job);
    }
}

static void on_committed(struct mnesia_call *call, enum mnesia_result result);

static void submit(struct request *request)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    struct error error;
    if (!request->builder(request, txn, &error)) {
        mnesia_txn_free(txn);
        request_fail(request, &error);
        return;
    }
    request->commit.done = on_committed;
    mnesia_submit(cluster_db(request->node->cluster), txn, MNESIA_WAIT_EVERYWHERE, &request->commit);
}

static void on_committed(struct mnesia_call *call, enum mnesia_result result)
{
    struct request *request = CONTAINER_OF(call, struct request, commit);
    if (result == MNESIA_OK)
        request->next(request);
    else if (result == MNESIA_TOO_LARGE)
        request_refuse(request, FAULT_REFUSED, "the change is larger than %d bytes", MNESIA_MAX_TXN_BYTES);
    else if (result == MNESIA_UNAVAILABLE)
        request_refuse(request, FAULT_UNAVAILABLE,
                       "no majority of the cluster answered, and the change may still take effect; see cluster_status");
    else if (++request->conflicts == MAX_CONFLICTS)
        request_refuse(request, FAULT_UNAVAILABLE, "other changes kept getting in the way; try again");
    else
        submit(request);
}

static bool change_nothing(UNUSED struct request *request, UNUSED struct mnesia_txn *txn, UNUSED struct error *error)
{
    return true;
}

void request_commit(struct request *request, operation_builder *builder, operation_step *next)
{
    request->commits |= builder != change_nothing;
    request->builder = builder;
    request->next = next;
    request->conflicts = 0;
    submit(request);
}

void request_barrier(struct request *request, operation_step *next)
{
    if (request_has_majority(request))
        request_commit(request, change_nothing, next);
    else
        next(request);
}

static void resume(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, start);
    request->next(request);
}

void request_yield(struct request *request, operation_step *next)
{
    request->next = next;
    loop_yield(request->node->loop, &request->start, resume);
}

/* A condition may look at every queue, so a long wait asks less often. */
static void on_poll(struct timer *timer)
{
    struct request *request = CONTAINER_OF(timer, struct request, poll);
    request->poll_ms = min_u64(request->poll_ms + 1, MAX_POLL_MS);
    if (request->condition(request) || loop_now_ms(request->node->loop) >= request->patience_ends_ms)
        request->next(request);
    else
        timer_start(request->node->loop, timer, request->poll_ms, on_poll);
}

void request_await(struct request *request, bool (*condition)(struct request *request), uint64_t patience_ms,
                   operation_step *next)
{
    request->condition = condition;
    request->patience_ends_ms = patience_ms ? loop_now_ms(request->node->loop) + patience_ms : UINT64_MAX;
    request->next = next;
    request->poll_ms = MIN_POLL_MS;
    on_poll(&request->poll);
}

static void on_forwarded(struct rpc_call *call, const struct error *error, struct slice reply)
{
    struct request *request = CONTAINER_OF(call, struct request, forward);
    if (error) {
        if (error->code == RPC_LOST)
            request->next(request);
        else
            request_refuse(request, FAULT_UNAVAILABLE, "%s", error->text);
        return;
    }
    struct admin_answer answer;
    struct error room;
    json_t *envelope = envelope_read_answer(reply, &answer, &room);
    json_decref(request->result);
    request->result = json_incref(answer.result);
    if (answer.error)
        request_fail(request, answer.error);
    else
        request->next(request);
    json_decref(envelope);
}

void request_forward(struct request *request, uint64_t node, const char *operation, json_t *arguments,
                     operation_step *next)
{
    request->next = next;
    struct buf body = {0};
    envelope_put_order(
        &(struct admin_order){operation_find(operation), arguments, .timeout_ms = request->order.timeout_ms}, &body);
    request->forward.done = on_forwarded;
    rpc_send(request->node->cluster, node, RPC_ADMIN, buf_slice(&body), FORWARD_TIMEOUT_MS, &request->forward);
    buf_deinit(&body);
    json_decref(arguments);
}

static void on_cluster_op(struct cluster_op *op, const struct error *error)
{
    struct request *request = CONTAINER_OF(op, struct request, cluster_op);
    if (error)
        request_refuse(request, FAULT_REFUSED, "%s", error->text);
    else
        request->next(request);
}

struct cluster_op *request_cluster_op(struct request *request, operation_step *next)
{
    if (request->release)
        request->release(request->state);
    request->release = NULL;
    request->broker = NULL;
    request->next = next;
    request->cluster_op.done = on_cluster_op;
    return &request->cluster_op;
}

static void hash_passwords(struct job *job)
{
    size_t index;
    json_t *user;
    const struct hashing *hashing = CONTAINER_OF(job, struct hashing, job);
    json_array_foreach(hashing->users, index, user) {
        user = packed_open(user);
        json_array_set_new(hashing->users, index, user);
        if (!json_is_string(json_object_get(user, "password")))
            continue;
        struct slice password = document_text(user, "password");
        /* Everyone knows the default password, so a slow hash of it would only delay a new node. */
        struct password_hash hash =
            password_hash_new(slice_equal(password, SLICE("guest")) ? PASSWORD_SHA256 : hashing->scheme, password);
        if (!password.size)
            hash.text[0] = '\0';
        user_set_password(user, &hash);
        json_object_del(user, "password");
    }
}

static void on_hashed(struct job *job)
{
    struct hashing *hashing = CONTAINER_OF(job, struct hashing, job);
    struct request *request = hashing->request;
    if (request) {
        request->job_owner = NULL;
        json_object_set(request->notes, "users", hashing->users);
        request->next(request);
    }
    json_decref(hashing->users);
    free(hashing);
}

void request_hash_passwords(struct request *request, json_t *users, operation_step *next)
{
    request->next = next;
    struct hashing *hashing = xmalloc(sizeof *hashing);
    request->job_owner = &hashing->request;
    *hashing =
        (struct hashing){{.work = hash_passwords, .done = on_hashed},
                         request,
                         json_deep_copy(users),
                         password_scheme_named(settings_text(request->node->settings, "password_hashing_module"))};
    json_decref(users);
    worker_submit(request->admin->worker, &hashing->job);
}

bool request_find_vhost(const struct request *request, struct slice name, struct error *error)
{
    return vhost_find(request->broker->router, name) ||
           error_set(error, FAULT_NO_VHOST, "virtual host '%.*s' does not exist", SLICE_ARGS(name));
}

bool request_find_user(const struct request *request, struct slice name, struct error *error)
{
    return mnesia_get(cluster_db(request->node->cluster), TABLE_USERS, name) ||
           error_set(error, FAULT_NO_USER, "user '%.*s' does not exist", SLICE_ARGS(name));
}

const char *request_member_name(const struct request *request, uint64_t node)
{
    const struct member *member = cluster_member(request->node->cluster, node);
    return member ? member->name : "(forgotten)";
}

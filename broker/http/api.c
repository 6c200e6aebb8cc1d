#include "broker/http/api.h"

#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/http/fields.h"
#include "broker/http/gate.h"
#include "broker/http/roles.h"

#include <stdlib.h>

enum {
    OPERATION_TIMEOUT_MS = 30000,
    STARTUP_PATIENCE_MS = 1000,
    STARTUP_POLL_MS = 10,
    MAX_ANONYMOUS_BODY_BYTES = 16 * 1024,
};

#define JSON "application/json"

struct slice api_field(const struct api_call *call, const char *name)
{
    return document_text(call->fields, name);
}

void api_set(struct api_call *call, const char *name, json_t *value)
{
    json_object_set_new(call->fields, name, value);
}

void api_send(struct api_call *call, enum http_status status, const char *type, struct buf *body)
{
    http_set_header(call->http, "Cache-Control", "no-store");
    http_set_header(call->http, "Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'");
    http_reply(call->http, status, type, body);
    json_decref(call->variables);
    json_decref(call->fields);
    json_decref(call->user);
    json_decref(call->result);
    json_decref(call->extra);
    json_decref(call->vhosts);
    listing_free(call->listing);
    buf_deinit(&call->text);
    free(call);
}

void api_conclude(struct api_call *call, enum http_status status)
{
    api_send(call, status, NULL, NULL);
}

static void send_text(struct api_call *call)
{
    api_send(call, STATUS_OK, JSON, &call->text);
}

void api_fail(struct api_call *call, enum http_status status, const char *word, const char *reason)
{
    bool checked = status == STATUS_UNAVAILABLE && call->route && call->route->check;
    json_t *body = json_pack("{ss so}", checked ? "status" : "error", checked ? "failed" : word, "reason",
                             text_to_json(slice_from(reason)));
    call->text.size = 0;
    value_dump(body, &call->text);
    json_decref(body);
    api_send(call, status, JSON, &call->text);
}

static const char *word_for(enum http_status status)
{
    switch (status) {
    case STATUS_UNAUTHORISED:
        return "not_authorised";
    case STATUS_FORBIDDEN:
        return "forbidden";
    case STATUS_NOT_FOUND:
        return "not_found";
    case STATUS_UNAVAILABLE:
        return "service_unavailable";
    default:
        return "bad_request";
    }
}

void api_refuse(struct api_call *call, enum http_status status, const char *format, ...)
{
    struct error reason;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason.text, sizeof reason.text, format, arguments);
    va_end(arguments);
    api_fail(call, status, word_for(status), reason.text);
}

void api_not_found(struct api_call *call)
{
    api_fail(call, STATUS_NOT_FOUND, "Object Not Found", "Not Found");
}

static bool method_is(const struct api_call *call, const char *method)
{
    return strcmp(call->http->method, method) == 0;
}

static void report(struct api_call *call, const struct error *error)
{
    bool reading = method_is(call, "GET") || method_is(call, "DELETE");
    bool no_owner = error->code == FAULT_NO_VHOST || error->code == FAULT_NO_USER;
    if (error->code == FAULT_DENIED && !call->user)
        gate_refuse_login(call, error);
    else if (error->code == FAULT_DENIED)
        api_refuse(call, STATUS_UNAUTHORISED, "%s", error->text);
    else if (reading && (no_owner || error->code == FAULT_NOT_FOUND))
        api_not_found(call);
    else if (error->code == FAULT_NOT_FOUND)
        api_refuse(call, STATUS_NOT_FOUND, "%s", error->text);
    else if (no_owner && json_object_get(call->variables, "user"))
        api_refuse(call, STATUS_BAD_REQUEST, "vhost_or_user_not_found");
    else if (error->code == FAULT_NO_VHOST)
        api_refuse(call, call->route->upload ? STATUS_BAD_REQUEST : STATUS_NOT_FOUND, "vhost_not_found");
    else if (error->code == FAULT_UNAVAILABLE || error->code == FAULT_TIMEOUT ||
             (call->route->check && error->code != FAULT_USAGE))
        api_refuse(call, STATUS_UNAVAILABLE, "%s", error->text);
    else
        api_refuse(call, STATUS_BAD_REQUEST, "%s", error->text);
}

/* NULL if the node can serve the API. */
static const char *hindrance(const struct api *api)
{
    const struct node *node = api->node;
    if (!api->admin || node->stopping)
        return "the node is stopping";
    if (node->mode == NODE_APP_STOPPED)
        return "the broker is stopped; run start_app";
    if (!node->broker || (node->stage != NODE_PROVISIONED && node_duty(node) == DUTY_FULL))
        return "the node is starting, or waiting for its cluster";
    return NULL;
}

static void proceed(struct api_call *call)
{
    if (hindrance(call->api))
        api_refuse(call, STATUS_UNAVAILABLE, "%s", hindrance(call->api));
    else
        call->next(call);
}

static void on_worked(struct job *job)
{
    struct api_call *call = CONTAINER_OF(job, struct api_call, job);
    if (call->failed)
        api_fail(call, STATUS_BAD_REQUEST, listing_fault_name(call->error.code), call->error.text);
    else if (call->next == send_text)
        send_text(call);
    else
        proceed(call);
}

/* Parsing, sorting, writing and freeing JSON all take as long as it is, so they are done off the loop. */
static void off_loop(struct api_call *call, void (*work)(struct job *job), api_step *next)
{
    call->next = next;
    call->job = (struct job){.work = work, .done = on_worked};
    worker_submit(call->api->worker, &call->job);
}

static void drop_result(struct api_call *call)
{
    json_decref(call->result);
    call->result = NULL;
}

static void write_result(struct job *job)
{
    struct api_call *call = CONTAINER_OF(job, struct api_call, job);
    listing_write_value(call->listing, call->result, &call->text);
    drop_result(call);
}

void api_answer(struct api_call *call, json_t *value)
{
    drop_result(call);
    call->result = value;
    off_loop(call, write_result, send_text);
}

static bool keep_answer(struct api_call *call, const struct admin_answer *answer)
{
    if (answer->error) {
        report(call, answer->error);
        return false;
    }
    for (size_t i = 0; i < json_array_size(answer->warnings) && i < CLUSTER_MAX_MEMBERS; i++)
        http_set_header(call->http, "X-Warren-Warning", json_string_value(json_array_get(answer->warnings, i)));
    drop_result(call);
    call->result = json_incref(answer->result);
    return true;
}

static void on_answer(void *owner, const struct admin_answer *answer)
{
    struct api_call *call = owner;
    if (keep_answer(call, answer))
        proceed(call);
}

static void order(struct api_call *call, const char *operation, struct admin_order order)
{
    struct error actor;
    error_set(&actor, 0, "user '%.*s' from %s", SLICE_ARGS(api_field(call, "as")), call->http->peer.host);
    order.operation = operation_find(operation);
    order.arguments = fields_to_arguments(call->fields, order.operation);
    order.timeout_ms = order.operation->pace == PACE_QUICK ? OPERATION_TIMEOUT_MS : 0;
    order.prompt = true;
    order.actor = call->user ? actor.text : NULL;
    order.owner = call;
    if (operation_parameter(order.operation, SLICE("columns")))
        json_object_set_new(order.arguments, "columns",
                            fields_columns(order.operation, order.on_row ? call->route->form : NULL, call->listing));
    admin_run(call->api->admin, &order);
    json_decref(order.arguments);
}

void api_run(struct api_call *call, const char *operation, api_step *next)
{
    call->next = next;
    order(call, operation, (struct admin_order){.done = on_answer});
}

bool api_on_path(const struct api_call *call, const json_t *row)
{
    const char *name;
    json_t *value;
    json_object_foreach(call->variables, name, value) {
        const json_t *field = json_object_get(row, name);
        if (json_is_string(field) && !json_equal(field, value))
            return false;
    }
    return true;
}

static void take_row(struct api_call *call, json_t *row)
{
    if (call->route->form && call->route->form->shape)
        call->route->form->shape(row);
    if (!api_on_path(call, row))
        return;
    json_object_update(row, call->extra);
    if (roles_show(call, row))
        listing_add(call->listing, row);
    else
        call->withheld = true;
}

/* A call whose list finds no room loses its listing. */
static void take_early_row(void *owner, json_t *row)
{
    struct api_call *call = owner;
    if (!call->listing)
        return;
    take_row(call, row);
    if (http_reserve(call->http, listing_bytes(call->listing)))
        return;
    listing_free(call->listing);
    call->listing = NULL;
}

static void write_rows(struct job *job)
{
    struct api_call *call = CONTAINER_OF(job, struct api_call, job);
    size_t index;
    json_t *row;
    json_array_foreach(call->result, index, row)
        take_row(call, row);
    drop_result(call);
    call->text.size = 0;
    if (!call->route->one)
        call->failed = !listing_write(call->listing, &call->text, &call->error);
    else if (listing_size(call->listing))
        listing_write_first(call->listing, &call->text);
}

static void on_rows(void *owner, const struct admin_answer *answer)
{
    struct api_call *call = owner;
    if (!call->listing)
        api_refuse(call, STATUS_UNAVAILABLE,
                   "too many long lists are under way; try again, or ask for a page or columns");
    else if (keep_answer(call, answer))
        off_loop(call, write_rows, call->next);
}

void api_list(struct api_call *call, api_step *next)
{
    call->next = next;
    roles_restrict_rows(call);
    order(call, call->route->operation, (struct admin_order){.on_row = take_early_row, .done = on_rows});
}

static void answer_rows(struct api_call *call)
{
    if (call->text.size)
        send_text(call);
    else if (call->withheld)
        api_refuse(call, STATUS_UNAUTHORISED, ROLES_NOT_YOURS);
    else
        api_not_found(call);
}

static void answer_result(struct api_call *call)
{
    if (call->route->check)
        api_answer(call, json_pack("{ss}", "status", "ok"));
    else if (method_is(call, "PUT"))
        api_conclude(call, call->existed ? STATUS_NO_CONTENT : STATUS_CREATED);
    else if (!call->result || method_is(call, "DELETE") || call->route->upload)
        api_conclude(call, STATUS_NO_CONTENT);
    else
        api_answer(call, json_incref(call->result));
}

void api_perform(struct api_call *call)
{
    const struct route *route = call->route;
    if (method_is(call, "GET") && !route->check && (route->form || operation_find(route->operation)->columns))
        api_list(call, answer_rows);
    else
        api_run(call, route->operation, answer_result);
}

static void dispatch(struct api_call *call)
{
    const struct route *route = call->route;
    struct error error;
    api_set(call, "as", text_to_json(document_text(call->user, "name")));
    if (!call->http->open && !roles_admit(call, &error)) {
        gate_refuse(call, error.text);
        return;
    }
    call->existed = !route->exists || route->exists(call);
    if (!call->existed && !method_is(call, "PUT"))
        api_not_found(call);
    else if (!roles_permit(call, &error))
        api_refuse(call, STATUS_UNAUTHORISED, "%s", error.text);
    else if (!(call->listing = listing_new(call->http, &error)))
        api_fail(call, STATUS_BAD_REQUEST, listing_fault_name(error.code), error.text);
    else if (route->handler)
        route->handler(call);
    else
        api_perform(call);
}

static void read_fields(struct job *job)
{
    struct api_call *call = CONTAINER_OF(job, struct api_call, job);
    json_object_clear(call->fields);
    call->failed = !fields_read(call->fields, call->http->body, (const char *)call->text.data, call->http->query,
                                call->variables, call->route, &call->error);
    buf_deinit(&call->text);
}

static void admitted(struct api_call *call)
{
    const char *type = http_header(call->http, "Content-Type");
    if (!call->user && call->http->body.size > MAX_ANONYMOUS_BODY_BYTES) {
        api_refuse(call, STATUS_BAD_REQUEST, "the body is larger than %d bytes", MAX_ANONYMOUS_BODY_BYTES);
        return;
    }
    buf_printf(&call->text, "%s", type ? type : "");
    off_loop(call, read_fields, dispatch);
}

static void admit(struct api_call *call)
{
    if (call->route->role == ROLE_ANYONE || call->http->open)
        admitted(call);
    else
        gate_admit(call, admitted);
}

/* The port opens a moment before the broker does, and a script that saw it open should not be turned away. */
static void serve_early(struct timer *timer)
{
    struct api *api = CONTAINER_OF(timer, struct api, retry);
    while (!list_empty(&api->early)) {
        struct api_call *call = CONTAINER_OF(api->early.next, struct api_call, link);
        if (hindrance(api) && api->admin && loop_now_ms(api->node->loop) < call->arrived_ms + STARTUP_PATIENCE_MS) {
            timer_start(api->node->loop, timer, STARTUP_POLL_MS, serve_early);
            return;
        }
        list_remove(&call->link);
        proceed(call);
    }
    timer_stop(timer);
}

static const char *unusable_name(json_t *variables)
{
    const char *name;
    json_t *value;
    json_object_foreach(variables, name, value) {
        if (json_is_null(value))
            return name;
    }
    return NULL;
}

bool api_serve(struct api *api, struct http_call *http, const char *path)
{
    struct buf methods = {0};
    json_t *variables = json_object();
    const struct route *route = route_find(http->method, path, variables, &methods);
    if (!route && !methods.size && !slice_starts_with(slice_from(path), SLICE("/api/"))) {
        json_decref(variables);
        return false;
    }
    struct api_call *call = xmalloc(sizeof *call);
    *call = (struct api_call){.api = api,
                              .http = http,
                              .route = route,
                              .variables = variables,
                              .fields = json_object(),
                              .arrived_ms = loop_now_ms(api->node->loop),
                              .next = admit};
    if (!route && methods.size) {
        http_set_header(http, "Allow", (const char *)methods.data);
        api_conclude(call, method_is(call, "OPTIONS") ? STATUS_OK : STATUS_WRONG_METHOD);
    } else if (!route) {
        api_not_found(call);
    } else if (unusable_name(variables)) {
        api_refuse(call, method_is(call, "GET") ? STATUS_NOT_FOUND : STATUS_BAD_REQUEST,
                   "<%s> must be at most 255 bytes of UTF-8, without a NUL", unusable_name(variables));
    } else if (gate_cross_site(http)) {
        api_refuse(call, STATUS_FORBIDDEN, "requests from other sites' pages are refused");
    } else {
        list_push(&api->early, &call->link);
        serve_early(&api->retry);
    }
    buf_deinit(&methods);
    return true;
}

struct api *api_new(struct node *node, struct admin *admin)
{
    struct api *api = xmalloc(sizeof *api);
    *api = (struct api){.node = node, .admin = admin, .gate = gate_new(node), .worker = worker_new(node->loop, "http")};
    list_init(&api->early);
    return api;
}

void api_free(struct api *api)
{
    api->admin = NULL;
    serve_early(&api->retry);
    worker_free(api->worker);
    gate_free(api->gate);
    free(api);
}

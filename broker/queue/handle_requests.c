/* Ops that expect an answer. A deletion goes on, after the master's answer, as a transaction of this node. */
#include "broker/amqp/reply.h"
#include "broker/queue/definition.h"
#include "broker/queue/state.h"
#include "broker/store/tables.h"

#include <errno.h>

struct handle_request {
    struct list link;
    struct handle *handle;
    struct handle_call *call; /* NULL once abandoned. */
    struct op op;
    struct answer answer;
    bool answered;
    struct mnesia_call commit;
};

static struct handle_request *request_of(struct list *link)
{
    return CONTAINER_OF(link, struct handle_request, link);
}

static struct handle_request *request_new(struct handle *handle, struct op op, struct handle_call *call)
{
    struct handle_request *request = xmalloc(sizeof *request);
    *request = (struct handle_request){.handle = handle, .call = call, .op = op};
    if (op.flags & OP_ARGUMENTS)
        blob_ref(op.arguments);
    if (call)
        call->pending = request;
    list_push(&handle->requests, &request->link);
    return request;
}

static void issue(struct handle_request *request)
{
    request->answered = false;
    request->op.number = handle_push(request->handle, request->op);
}

void requests_start(struct handle *handle, struct op op, struct handle_call *call)
{
    issue(request_new(handle, op, call));
}

struct blob *requests_keep_arguments(struct slice table)
{
    struct blob *copy = blob_copy(table);
    if (!copy)
        system_failed("malloc", ENOMEM);
    return copy;
}

void handle_abandon(struct handle_call *call)
{
    if (call->pending)
        call->pending->call = NULL;
    call->pending = NULL;
}

static void request_free(struct handle_request *request)
{
    if (request->call)
        request->call->pending = NULL;
    mnesia_abandon(&request->commit);
    list_remove(&request->link);
    protocol_release(&request->op);
    free(request);
}

void requests_discard(struct handle *handle)
{
    for (struct list *link; (link = list_pop(&handle->requests));)
        request_free(request_of(link));
}

static void finish(struct handle_request *request, const struct error *error, const struct delivery *delivery)
{
    struct handle_call *call = request->call;
    const struct answer *answer = &request->answer;
    struct handle_reply reply = {.error = request->op.kind == OP_CANCEL ? NULL : error,
                                 .messages = answer->messages,
                                 .unacked = answer->unacked,
                                 .ready_bytes = answer->ready_bytes,
                                 .unacked_bytes = answer->unacked_bytes,
                                 .consumers = answer->consumers,
                                 .delivery = delivery};
    if (request->op.kind == OP_CONSUME)
        consumers_establish(request->handle, request->op.consumer, error ? NULL : answer);
    request_free(request);
    if (call)
        call->done(call, &reply);
}

static bool unconditional(const struct handle_request *request)
{
    return request->op.kind == OP_DELETE && !request->op.flags;
}

static void commit(struct handle_request *request);

static void on_committed(struct mnesia_call *call, enum mnesia_result result)
{
    struct handle_request *request = CONTAINER_OF(call, struct handle_request, commit);
    struct handle *handle = request->handle;
    struct error error;
    if (!handle->refs)
        handle_wake(handle); /* This request may be all that keeps it. */
    if (result == MNESIA_OK) {
        finish(request, NULL, NULL);
    } else if (result != MNESIA_CONFLICT) {
        error_set(&error, REPLY_RESOURCE_ERROR,
                  "cannot delete " QUEUE_TITLE " now: this node is not in touch with a majority of the cluster",
                  QUEUE_TITLE_ARGS(&handle->spec));
        finish(request, &error, NULL);
    } else if (handle->group) {
        issue(request);
    } else {
        commit(request);
    }
}

/* A master's verdict holds only while it stays the master. If the queue is already gone, waits until all know. */
static void commit(struct handle_request *request)
{
    const struct handle *handle = request->handle;
    struct mnesia_txn *txn = mnesia_txn_new();
    if (handle->group) {
        if (unconditional(request))
            mnesia_guard_created(txn, TABLE_QUEUES, handle->key, handle_identity(handle));
        else
            mnesia_guard_version(txn, TABLE_QUEUES, handle->key, request->answer.stamp);
        mnesia_delete(txn, TABLE_QUEUES, handle->key);
    }
    request->commit.done = on_committed;
    mnesia_submit(cluster_db(handle->queues->options.cluster), txn, MNESIA_WAIT_EVERYWHERE, &request->commit);
}

void requests_reissue(struct handle *handle)
{
    list_each(link, &handle->requests) {
        struct handle_request *request = request_of(link);
        if (!request->commit.pending && handle_confirmed(handle, request->op.number))
            issue(request);
    }
}

/* Callbacks may add requests, but only this module's entry points free any, so the walk is safe. */
void requests_on_confirmed(struct handle *handle)
{
    for (struct list *link = handle->requests.next; link != &handle->requests;) {
        struct handle_request *request = request_of(link);
        if (!handle_confirmed(handle, request->op.number))
            return;
        link = link->next;
        if (request->op.kind == OP_PURGE && request->answered)
            finish(request, NULL, NULL);
    }
}

void requests_on_failure(struct handle *handle, const struct error *error)
{
    struct list failed;
    list_init(&failed);
    for (struct list *link = handle->requests.next; link != &handle->requests;) {
        struct handle_request *request = request_of(link);
        link = link->next;
        if (request->commit.pending)
            continue;
        if (request->op.kind == OP_DELETE && handle_deleted(handle))
            request->op.flags = 0;
        if (unconditional(request)) {
            commit(request);
        } else {
            list_remove(&request->link);
            list_push(&failed, &request->link);
        }
    }
    for (struct list *link; (link = list_pop(&failed));)
        finish(request_of(link), error, NULL);
}

static void finish_get(struct handle *handle, struct handle_request *request, const struct entry *entry)
{
    struct delivery delivery = {.hold = {.id = entry->id, .lease = handle->lease},
                                .message = entry->message,
                                .deliveries = entry->deliveries,
                                .redelivered = entry->redelivered};
    ranges_add(&handle->held, entry->id, entry->id);
    if (!request || !request->call)
        handle_settle(handle, delivery.hold, SETTLE_UNSEEN);
    else if (request->op.flags & OP_NO_ACK)
        handle_settle(handle, delivery.hold, SETTLE_ACK);
    if (request)
        finish(request, NULL, &delivery);
}

static void refuse(struct handle_request *request)
{
    static const struct refusal {
        enum reply_code code;
        const char *reason;
    } refusals[] = {
        [VERDICT_IN_USE] = {REPLY_PRECONDITION_FAILED, "in use"},
        [VERDICT_NOT_EMPTY] = {REPLY_PRECONDITION_FAILED, "not empty"},
        [VERDICT_EXCLUSIVE] = {REPLY_ACCESS_REFUSED, "in exclusive use"},
        [VERDICT_UNSUPPORTED] = {REPLY_PRECONDITION_FAILED, "is not a stream"},
        [VERDICT_NO_GROUP] = {REPLY_NOT_FOUND, "has no such consumer group"},
        [VERDICT_GROUP_IN_USE] = {REPLY_PRECONDITION_FAILED, "has consumers in that group"},
        [VERDICT_TOO_MANY_GROUPS] = {REPLY_PRECONDITION_FAILED, "has reached its limit of consumer groups"},
        [VERDICT_OTHER_FILTER] = {REPLY_PRECONDITION_FAILED, "has consumers with another filter in that group"},
    };
    const struct refusal *refusal = &refusals[request->answer.verdict];
    const struct queue_spec *spec = &request->handle->spec;
    struct error error;
    if (request->op.kind == OP_GET || request->op.kind == OP_PURGE)
        error_set(&error, REPLY_NOT_IMPLEMENTED, "%s not supported by stream queues " QUEUE_TITLE,
                  request->op.kind == OP_GET ? "basic.get" : "queue.purge", QUEUE_TITLE_ARGS(spec));
    else
        error_set(&error, (int)refusal->code, QUEUE_TITLE " %s", QUEUE_TITLE_ARGS(spec), refusal->reason);
    finish(request, &error, NULL);
}

/* Answers come in order, except to requests that wait at the master, so the search is short. */
static struct handle_request *find(struct handle *handle, uint64_t number)
{
    list_each(link, &handle->requests)
        if (request_of(link)->op.number == number)
            return request_of(link);
    return NULL;
}

void handle_on_answer(struct handle *handle, const struct answer *answer, const struct entry *entry)
{
    struct handle_request *request = find(handle, answer->number);
    /* A purge that was sent again keeps its first count, and a deletion may have gone on without its answer. */
    if (request && (request->answered || request->commit.pending))
        return;
    if (request) {
        request->answer = *answer;
        request->answered = true;
        if (request->op.kind == OP_PURGE && answer->verdict == VERDICT_DONE)
            return;
        handle_strike(handle, answer->number);
    }
    if (entry)
        finish_get(handle, request, entry);
    else if (request && answer->verdict == VERDICT_DONE)
        finish(request, NULL, NULL);
    else if (request && answer->verdict == VERDICT_DOOMED)
        commit(request);
    else if (request)
        refuse(request);
}

void handle_inspect(struct handle *handle, bool touch, struct handle_call *call)
{
    requests_start(handle, (struct op){.kind = OP_INSPECT, .flags = touch ? OP_TOUCH : 0}, call);
}

void handle_get(struct handle *handle, bool no_ack, struct handle_call *call)
{
    requests_start(handle, (struct op){.kind = OP_GET, .flags = no_ack ? OP_NO_ACK : 0}, call);
}

void handle_purge(struct handle *handle, struct handle_call *call)
{
    requests_start(handle, (struct op){.kind = OP_PURGE}, call);
}

static void steer_group(struct handle *handle, uint8_t kind, struct slice arguments, struct handle_call *call)
{
    struct op op = {.kind = kind, .flags = OP_ARGUMENTS, .arguments = requests_keep_arguments(arguments)};
    requests_start(handle, op, call);
    blob_unref(op.arguments);
}

void handle_rewind_group(struct handle *handle, struct slice arguments, struct handle_call *call)
{
    steer_group(handle, OP_REWIND, arguments, call);
}

void handle_delete_group(struct handle *handle, struct slice arguments, struct handle_call *call)
{
    steer_group(handle, OP_FORGET, arguments, call);
}

void handle_delete(struct handle *handle, bool if_unused, bool if_empty, struct handle_call *call)
{
    uint8_t flags = (uint8_t)((if_unused ? OP_IF_UNUSED : 0) | (if_empty ? OP_IF_EMPTY : 0));
    requests_start(handle, (struct op){.kind = OP_DELETE, .flags = flags}, call);
}

#include "cluster/calls.h"
#include "cluster/state.h"

#include <stdlib.h>

struct rpc_request {
    struct list item;
    struct cluster *cluster; /* NULL once nobody awaits the reply. */
    struct link *link;       /* NULL if this node asked. */
    uint64_t call;
};

struct member_call {
    struct rpc_pending base;
    struct cluster *cluster;
    uint64_t id, node;
    struct timer timeout;
    /* For what has no link to wait for: a request to this node, its reply, or a failure that is known at once. */
    struct task task;
    uint8_t code;
    struct slice bytes;
};

struct round_call {
    struct rpc_call call;
    struct rpc_round *round;
    uint64_t node;
};

struct rpc_round {
    struct list item;
    struct rpc_gather *gather; /* NULL once abandoned. */
    size_t waiting;
    bool replying;
    struct round_call calls[CLUSTER_MAX_MEMBERS];
};

void call_frame_send(struct link *link, enum frame_type type, struct call_frame frame)
{
    struct buf *out = link_begin_frame(link, type);
    buf_u64(out, frame.call);
    buf_u8(out, frame.code);
    buf_put(out, frame.body);
    link_end(link);
}

bool call_frame_decode(struct slice payload, struct call_frame *out)
{
    struct cursor c = cursor_over(payload);
    out->call = cursor_u64(&c);
    out->code = cursor_u8(&c);
    out->body = cursor_rest(&c);
    return cursor_ok(&c);
}

const struct error *call_outcome_error(uint8_t outcome, const char *node, struct error *error)
{
    if (outcome == OUTCOME_ANSWERED)
        return NULL;
    if (outcome == OUTCOME_TOO_LARGE)
        error_set(error, RPC_REFUSED, "the request to %s, or its reply, is larger than %d bytes", node, RPC_MAX_BYTES);
    else
        error_set(error, RPC_REFUSED, "%s does not serve this kind of request", node);
    return error;
}

void call_complete(struct rpc_pending *pending, const struct error *error, struct slice reply)
{
    struct rpc_call *call = pending->call;
    rpc_abandon(call);
    call->done(call, error, reply);
}

void rpc_abandon(struct rpc_call *call)
{
    struct rpc_pending *pending = call->pending;
    call->pending = NULL;
    if (pending)
        pending->release(pending);
}

static void release(struct rpc_pending *base)
{
    struct member_call *pending = CONTAINER_OF(base, struct member_call, base);
    idmap_remove(&pending->cluster->calls, pending->id);
    timer_stop(&pending->timeout);
    task_cancel(&pending->task);
    slice_free(pending->bytes);
    free(pending);
}

static const char *callee(const struct member_call *pending)
{
    const struct member *member = cluster_member(pending->cluster, pending->node);
    return member ? member->name : "a former member";
}

static void fail(struct member_call *pending, enum rpc_result result, const char *what)
{
    struct error error;
    error_set(&error, (int)result, "node %s %s", callee(pending), what);
    call_complete(&pending->base, &error, SLICE(""));
}

static void answer(struct member_call *pending, uint8_t outcome, struct slice reply)
{
    struct error error;
    call_complete(&pending->base, call_outcome_error(outcome, callee(pending), &error), reply);
}

static struct slice take_bytes(struct member_call *pending)
{
    struct slice bytes = pending->bytes;
    pending->bytes = (struct slice){0};
    return bytes;
}

static void answer_later(struct task *task)
{
    struct member_call *pending = CONTAINER_OF(task, struct member_call, task);
    struct slice reply = take_bytes(pending);
    answer(pending, pending->code, reply);
    slice_free(reply);
}

static void defer_with(struct member_call *pending, uint8_t code, struct slice bytes, void (*run)(struct task *task))
{
    pending->code = code;
    pending->bytes = slice_copy(bytes);
    loop_defer(pending->cluster->loop, &pending->task, run);
}

static void send_reply(struct cluster *cluster, struct link *link, struct call_frame frame)
{
    if (frame.body.size > RPC_MAX_BYTES)
        frame = (struct call_frame){frame.call, OUTCOME_TOO_LARGE, SLICE("")};
    struct member_call *pending = link ? NULL : idmap_get(&cluster->calls, frame.call);
    if (link)
        call_frame_send(link, FRAME_REPLY, frame);
    else if (pending)
        defer_with(pending, frame.code, frame.body, answer_later);
}

void rpc_reply(struct rpc_request *request, struct slice body)
{
    if (request->cluster)
        send_reply(request->cluster, request->link, (struct call_frame){request->call, OUTCOME_ANSWERED, body});
    list_remove(&request->item);
    free(request);
}

void rpc_serve(struct cluster *cluster, enum rpc_service service,
               void (*on_request)(void *owner, struct rpc_request *request, struct slice body), void *owner)
{
    cluster->rpc_servers[service] = (struct rpc_server){on_request, owner};
}

struct endpoint rpc_caller(const struct rpc_request *request)
{
    return request->link ? stream_peer(request->link->stream) : (struct endpoint){0};
}

static void dispatch(struct cluster *cluster, struct link *link, struct call_frame frame)
{
    const struct rpc_server *server = frame.code < RPC_SERVICES ? &cluster->rpc_servers[frame.code] : NULL;
    if (!server || !server->on_request) {
        send_reply(cluster, link, (struct call_frame){frame.call, OUTCOME_NO_SERVICE, SLICE("")});
        return;
    }
    struct rpc_request *request = xmalloc(sizeof *request);
    *request = (struct rpc_request){.cluster = cluster, .link = link, .call = frame.call};
    list_push(&cluster->requests, &request->item);
    server->on_request(server->owner, request, frame.body);
}

bool calls_take_request(struct cluster *cluster, struct link *link, struct slice payload)
{
    struct call_frame frame;
    if (!call_frame_decode(payload, &frame))
        return false;
    dispatch(cluster, link, frame);
    return true;
}

bool calls_take_reply(struct cluster *cluster, uint64_t node, struct slice payload)
{
    struct call_frame frame;
    if (!call_frame_decode(payload, &frame))
        return false;
    struct member_call *pending = idmap_get(&cluster->calls, frame.call);
    if (pending && pending->node == node)
        answer(pending, frame.code, frame.body);
    return true;
}

static void ask_self(struct task *task)
{
    struct member_call *pending = CONTAINER_OF(task, struct member_call, task);
    struct slice body = take_bytes(pending);
    dispatch(pending->cluster, NULL, (struct call_frame){pending->id, pending->code, body});
    slice_free(body);
}

static void on_unreachable(struct task *task)
{
    fail(CONTAINER_OF(task, struct member_call, task), RPC_UNREACHABLE, "is down or cannot be reached");
}

static void on_lost(struct task *task)
{
    fail(CONTAINER_OF(task, struct member_call, task), RPC_LOST, "was lost before it answered");
}

static void on_timeout(struct timer *timer)
{
    fail(CONTAINER_OF(timer, struct member_call, timeout), RPC_TIMEOUT, "did not answer in time");
}

void rpc_send(struct cluster *cluster, uint64_t node, enum rpc_service service, struct slice body, uint64_t timeout_ms,
              struct rpc_call *call)
{
    ASSERT(!call->pending);
    struct member_call *pending = xmalloc(sizeof *pending);
    *pending =
        (struct member_call){.base = {call, release}, .cluster = cluster, .id = ++cluster->last_call, .node = node};
    call->pending = &pending->base;
    idmap_put(&cluster->calls, pending->id, pending);
    timer_start(cluster->loop, &pending->timeout, timeout_ms, on_timeout);

    struct link *link = cluster_link(cluster, node);
    if (body.size > RPC_MAX_BYTES)
        defer_with(pending, OUTCOME_TOO_LARGE, SLICE(""), answer_later);
    else if (node == cluster_self(cluster))
        defer_with(pending, (uint8_t)service, body, ask_self);
    else if (link)
        call_frame_send(link, FRAME_REQUEST, (struct call_frame){pending->id, (uint8_t)service, body});
    else
        loop_defer(cluster->loop, &pending->task, on_unreachable);
}

void calls_fail_node(struct cluster *cluster, uint64_t node)
{
    struct member_call *pending;
    for (size_t position = 0; (pending = idmap_next(&cluster->calls, &position));)
        if (pending->node == node)
            loop_defer(cluster->loop, &pending->task, on_lost);
}

void calls_forget_link(struct cluster *cluster, const struct link *link)
{
    list_each(item, &cluster->requests) {
        struct rpc_request *request = CONTAINER_OF(item, struct rpc_request, item);
        if (request->link == link)
            request->cluster = NULL;
    }
}

void rpc_abandon_all(struct rpc_gather *gather)
{
    struct rpc_round *round = gather->round;
    if (!round)
        return;
    gather->round = NULL;
    round->gather = NULL;
    list_remove(&round->item);
    for (size_t i = 0; i < COUNT_OF(round->calls); i++)
        rpc_abandon(&round->calls[i].call);
    if (!round->replying)
        free(round);
}

static void on_round_reply(struct rpc_call *call, const struct error *error, struct slice reply)
{
    struct round_call *part = CONTAINER_OF(call, struct round_call, call);
    struct rpc_round *round = part->round;
    struct rpc_gather *gather = round->gather;
    round->replying = true;
    gather->on_reply(gather, part->node, error, reply);
    round->replying = false;
    if (!round->gather) {
        free(round);
    } else if (--round->waiting == 0) {
        rpc_abandon_all(gather);
        gather->done(gather);
    }
}

void rpc_send_all(struct cluster *cluster, enum rpc_service service, struct slice body, uint64_t timeout_ms,
                  struct rpc_gather *gather)
{
    ASSERT(!gather->round);
    struct rpc_round *round = gather->round = xcalloc(1, sizeof *round);
    round->gather = gather;
    list_push(&cluster->rounds, &round->item);
    /* A node that its tables do not show yet is all that it knows of. */
    bool listed = cluster_own_entry(cluster) != NULL;
    round->waiting = listed ? cluster_size(cluster) : 1;
    for (size_t i = 0; i < round->waiting; i++) {
        struct round_call *part = &round->calls[i];
        part->call.done = on_round_reply;
        part->round = round;
        part->node = listed ? cluster_member_at(cluster, i)->id : cluster_self(cluster);
        rpc_send(cluster, part->node, service, body, timeout_ms, &part->call);
    }
}

void calls_free(struct cluster *cluster)
{
    for (struct list *item; (item = list_pop(&cluster->rounds));)
        rpc_abandon_all(CONTAINER_OF(item, struct rpc_round, item)->gather);
    while (cluster->calls.count) {
        size_t position = 0;
        struct member_call *pending = idmap_next(&cluster->calls, &position);
        rpc_abandon(pending->base.call);
    }
    idmap_deinit(&cluster->calls);
    for (struct list *item; (item = list_pop(&cluster->requests));)
        CONTAINER_OF(item, struct rpc_request, item)->cluster = NULL;
}

#include "cluster/calls.h"
#include "cluster/wire.h"

#include <stdlib.h>

enum { CONNECT_TIMEOUT_MS = 5000, ONLY_CALL = 1 };

struct client_call {
    struct rpc_pending base;
    struct psk psk;
    struct link *link;
    struct address_text where;
    enum rpc_service service;
    struct slice body;
    struct timer timeout;
};

static void release(struct rpc_pending *base)
{
    struct client_call *pending = CONTAINER_OF(base, struct client_call, base);
    link_close(pending->link);
    timer_stop(&pending->timeout);
    psk_deinit(&pending->psk);
    slice_free(pending->body);
    free(pending);
}

static void answer(struct client_call *pending, uint8_t outcome, struct slice reply)
{
    struct error error;
    call_complete(&pending->base, call_outcome_error(outcome, pending->where.text, &error), reply);
}

static void on_open(struct link *link)
{
    struct client_call *pending = link->owner;
    if (pending->body.size > RPC_MAX_BYTES) {
        answer(pending, OUTCOME_TOO_LARGE, SLICE(""));
        return;
    }
    link_set_deadline(link, 0);
    link->max_frame_bytes = CALL_MAX_FRAME_BYTES;
    hello_encode(&(struct hello){.protocol = WIRE_PROTOCOL, .role = ROLE_CLIENT}, link_begin_frame(link, FRAME_HELLO));
    link_end(link);
    call_frame_send(link, FRAME_REQUEST, (struct call_frame){ONLY_CALL, (uint8_t)pending->service, pending->body});
}

static bool on_frame(struct link *link, uint8_t type, struct slice payload)
{
    struct client_call *pending = link->owner;
    if (type == FRAME_REFUSAL && payload.size) {
        struct error error;
        error_set(&error, RPC_REFUSED, "cannot use the node at %s: %s", pending->where.text,
                  refusal_text(payload.data[0]));
        call_complete(&pending->base, &error, SLICE(""));
        return true;
    }
    struct call_frame frame;
    if (type != FRAME_REPLY || !call_frame_decode(payload, &frame))
        return false;
    answer(pending, frame.code, frame.body);
    return true;
}

static void on_end(struct link *link, const char *why)
{
    struct client_call *pending = link->owner;
    const char *where = pending->where.text;
    struct error error;
    if (link->open)
        error_set(&error, RPC_LOST, "lost the node at %s before it answered (%s): see its log", where, why);
    else if (link_wrong_cookie(link))
        error_set(&error, RPC_WRONG_COOKIE,
                  "wrong cookie for the node at %s: use a copy of that node's cookie file (--cookie-file)", where);
    else
        error_set(&error, RPC_UNREACHABLE,
                  "cannot reach a node at %s (%s): check that it is running, and that this is its cluster port", where,
                  why);
    call_complete(&pending->base, &error, SLICE(""));
}

static void on_timeout(struct timer *timer)
{
    struct client_call *pending = CONTAINER_OF(timer, struct client_call, timeout);
    if (!pending->link->open) {
        on_end(pending->link, "it did not answer in time");
        return;
    }
    struct error error;
    error_set(&error, RPC_TIMEOUT, "the node at %s did not answer in time; the request may still take effect",
              pending->where.text);
    call_complete(&pending->base, &error, SLICE(""));
}

void rpc_dial(struct loop *loop, struct net *net, const struct rpc_target *target, enum rpc_service service,
              struct slice body, struct rpc_call *call)
{
    static const struct link_ops ops = {.on_open = on_open, .on_frame = on_frame, .on_end = on_end};
    ASSERT(!call->pending);
    struct client_call *pending = xmalloc(sizeof *pending);
    *pending = (struct client_call){.base = {call, release},
                                    .psk.key = target->key,
                                    .where = address_format(&target->address),
                                    .service = service,
                                    .body = slice_copy(body)};
    call->pending = &pending->base;
    struct stream *stream = stream_connect(net, target->address.host, target->address.port);
    pending->link = link_new(loop, stream, &pending->psk, &ops, pending);
    link_set_deadline(pending->link, CONNECT_TIMEOUT_MS);
    if (target->timeout_ms)
        timer_start(loop, &pending->timeout, target->timeout_ms, on_timeout);
}

struct question {
    struct rpc_call call;
    struct loop *loop;
    struct buf *reply;
    struct error *error;
    bool answered;
};

static void on_answer(struct rpc_call *call, const struct error *error, struct slice reply)
{
    struct question *question = CONTAINER_OF(call, struct question, call);
    question->answered = !error;
    if (error)
        *question->error = *error;
    buf_put(question->reply, reply);
    loop_stop(question->loop);
}

bool rpc_ask(const struct rpc_target *target, enum rpc_service service, struct slice body, struct buf *reply,
             struct error *error)
{
    struct question question = {.call.done = on_answer, .loop = loop_new(), .reply = reply, .error = error};
    if (!question.loop)
        return error_set(error, RPC_UNREACHABLE, "cannot start an event loop");
    struct net *net = net_new(question.loop);
    rpc_dial(question.loop, net, target, service, body, &question.call);
    loop_run(question.loop);
    net_free(net);
    loop_free(question.loop);
    return question.answered;
}

/* Requests and replies of opaque bytes: between members, and from a program that holds the cookie to any node.
 * No callback runs inside a function of this header. */
#pragma once
#include "cluster/lifecycle.h"

/* The numbers never change. */
enum rpc_service { RPC_MEMBERSHIP = 1, RPC_ADMIN = 2, RPC_NODE = 3, RPC_QUEUES = 4, RPC_METERS = 5, RPC_SERVICES = 8 };

enum { RPC_MAX_BYTES = 512 << 20 };

struct rpc_request;

/* The body is borrowed. Answer each request once, now or later. A member's request arrives only once this node has
 * applied every transaction that the member had. A client's arrives whether or not this node is ready. */
void rpc_serve(struct cluster *cluster, enum rpc_service service,
               void (*on_request)(void *owner, struct rpc_request *request, struct slice body), void *owner);
/* Where it came from. Call it inside on_request. The host is empty if this node asked. */
struct endpoint rpc_caller(const struct rpc_request *request);
/* Frees the request. Safe when the caller has gone, and after cluster_free. */
void rpc_reply(struct rpc_request *request, struct slice body);

enum rpc_result {
    RPC_OK,
    RPC_UNREACHABLE,  /* The request was not sent. */
    RPC_WRONG_COOKIE, /* Nor here: the node has another cookie. */
    RPC_REFUSED,      /* The node has no such service or speaks another version, or a body is too large. */
    RPC_LOST,         /* The connection ended first. The request may have taken effect. */
    RPC_TIMEOUT,      /* Likewise. */
};

/* Embed a call in its owner. A zeroed call is idle, and it is idle again when `done` runs. `error` is NULL on success,
 * and else has an rpc_result as its code and a line for the user as its text. The reply is borrowed. */
struct rpc_call {
    struct rpc_pending *pending; /* NULL while idle. */
    void (*done)(struct rpc_call *call, const struct error *error, struct slice reply);
};

/* To a member, which may be this node. */
void rpc_send(struct cluster *cluster, uint64_t node, enum rpc_service service, struct slice body, uint64_t timeout_ms,
              struct rpc_call *call);
/* `done` will not run. Safe on an idle call. */
void rpc_abandon(struct rpc_call *call);

/* Embed a gather in its owner, as a call. on_reply runs once for each member, then `done`. */
struct rpc_gather {
    struct rpc_round *round; /* NULL while idle. */
    void (*on_reply)(struct rpc_gather *gather, uint64_t node, const struct error *error, struct slice reply);
    void (*done)(struct rpc_gather *gather);
};

/* To every member, this node included. Those without a link fail at once. */
void rpc_send_all(struct cluster *cluster, enum rpc_service service, struct slice body, uint64_t timeout_ms,
                  struct rpc_gather *gather);
/* No more callbacks will run. Safe on an idle gather, and inside on_reply. */
void rpc_abandon_all(struct rpc_gather *gather);

/* A node as a client reaches it. */
struct rpc_target {
    struct cluster_address address;
    struct cookie_key key;
    uint64_t timeout_ms; /* For the whole call. 0 waits for ever, once connected. */
};

/* One request over a connection of its own. Abandon the call before the net is freed. */
void rpc_dial(struct loop *loop, struct net *net, const struct rpc_target *target, enum rpc_service service,
              struct slice body, struct rpc_call *call);
/* As rpc_dial, for a program with no loop: blocks, and appends the reply. */
MUST_USE bool rpc_ask(const struct rpc_target *target, enum rpc_service service, struct slice body, struct buf *reply,
                      struct error *error);

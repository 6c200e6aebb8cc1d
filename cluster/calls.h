/* The side of rpc.h that links drive, and what its two kinds of caller share.
 *
 *   request: u64 call, u8 service, body        reply: u64 call, u8 outcome, body */
#pragma once
#include "cluster/link.h"
#include "cluster/rpc.h"

enum { CALL_MAX_FRAME_BYTES = RPC_MAX_BYTES + sizeof(uint64_t) + 1 };

/* Each returns false if the payload is malformed. */
MUST_USE bool calls_take_request(struct cluster *cluster, struct link *link, struct slice payload);
MUST_USE bool calls_take_reply(struct cluster *cluster, uint64_t node, struct slice payload);

/* The link is about to close, so the replies that it is owed will be dropped. */
void calls_forget_link(struct cluster *cluster, const struct link *link);
/* Fails the calls that were sent to the node. */
void calls_fail_node(struct cluster *cluster, uint64_t node);
/* Drops every call without its callback. */
void calls_free(struct cluster *cluster);

/* The start of each kind of pending call. */
struct rpc_pending {
    struct rpc_call *call;
    void (*release)(struct rpc_pending *pending);
};

/* Makes the call idle, frees what was pending, and runs `done`. The error and the reply must not be part of it. */
void call_complete(struct rpc_pending *pending, const struct error *error, struct slice reply);

struct call_frame {
    uint64_t call;
    uint8_t code; /* The service or the outcome. */
    struct slice body;
};

enum call_outcome { OUTCOME_ANSWERED = 0, OUTCOME_NO_SERVICE = 1, OUTCOME_TOO_LARGE = 2 };

void call_frame_send(struct link *link, enum frame_type type, struct call_frame frame);
MUST_USE bool call_frame_decode(struct slice payload, struct call_frame *out);
/* Returns NULL for OUTCOME_ANSWERED, and otherwise `error`, filled. */
const struct error *call_outcome_error(uint8_t outcome, const char *node, struct error *error);

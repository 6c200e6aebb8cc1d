/* For an operation that does what a client would: a hidden session with one channel, which lasts as long as the
 * request. It acts as the user that the argument `as` names, with that user's permissions, or else for the operator. */
#pragma once
#include "broker/admin/request.h"
#include "broker/session/channel.h"

#define AS_USER OPTION("as", USER)

/* The request's `state`. It is the owner of the channel. */
struct errand {
    struct request *request;
    struct session *session;
    struct channel *channel;
    const struct channel_ops *ops;
    operation_step *next;
    struct buf arguments; /* The argument `arguments`, as a field table. */
    bool held_back;       /* Set it to have `next` run again when the session may publish. */
    uint64_t bytes;       /* For the operation's own use. */
};

/* A step: opens the channel in the argument `vhost`. */
void errand_start(struct request *request, const struct channel_ops *ops, operation_step *next);

/* Fails the request with a session's error. A lack of permission is FAULT_DENIED. */
void errand_fail(struct errand *errand, const struct error *error);

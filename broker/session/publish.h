/* Takes a message from a channel to its queues. */
#pragma once
#include "broker/session/receipts.h"

/* Where the bindings send a message. */
struct destinations {
    struct handle *const *queues;
    size_t count;
    bool in_doubt; /* There are none, but this node may have missed one. */
};

/* Sends a message whose publisher passed the checks. */
void publish_dispatch(struct channel *channel, const struct destinations *to, struct blob *blob,
                      const struct message *message, unsigned flags);

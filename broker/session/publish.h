/* Takes a message from a channel to its queues. */
#pragma once
#include "broker/session/receipts.h"

/* Routes a message whose publisher passed the checks. `exchange` is NULL if it is gone. */
void publish_dispatch(struct channel *channel, const struct exchange *exchange, struct blob *blob,
                      const struct message *message, unsigned flags);

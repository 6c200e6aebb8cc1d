/* Publishes and settlements that wait for a commit. Settlements take effect only once every publish is vouched for, so
 * a failed commit loses no message that was consumed in it. As in RabbitMQ, a message is routed when it is
 * published, so no later change to the bindings can lose it. */
#pragma once
#include "broker/session/publish.h"

/* Takes its own references. False if the session's transactions would grow too large. */
MUST_USE bool transaction_add_publish(struct channel *channel, const struct destinations *to, struct blob *message,
                                      unsigned flags, struct error *error);
/* Call during a commit when an outcome has come. */
void transaction_continue(struct channel *channel);
/* Every publish of the commit has had its outcome. */
void transaction_conclude(struct channel *channel);
/* Makes the settled deliveries unacknowledged again, and drops the publishes. If their commit has begun it goes on
 * instead, a step in each pass, and the closed channel lingers for it. */
void transaction_discard(struct channel *channel);
/* Ends such a commit at once. */
void transaction_deinit(struct channel *channel);

/* Consumers and gets, and the reasons to pause a consumer: flow, the channel's prefetch limit and congestion. */
#pragma once
#include "broker/session/state.h"

/* With `await_deletions`, consumers of auto-delete queues go to channel->leaving, and the last to go from there ends
 * the channel's request. */
void consume_cancel_all(struct channel *channel, bool await_deletions);

/* Call when channel->prefetched or its limit has changed. */
void consume_apply_prefetch(struct channel *channel);

/* Hands a direct reply to the channel's inbox. False if the client has too much unread. */
MUST_USE bool consume_direct_reply(struct channel *channel, const struct message *message);

/* The methods that are requests to a session's channel. */
#pragma once
#include "broker/amqp/method.h"
#include "broker/session/channel.h"

/* Makes the request, which on_reply answers. False if the method is no such request. */
MUST_USE bool command_run(struct channel *channel, const struct method *method);

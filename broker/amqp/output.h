/* What a session's channel says, as frames: replies, deliveries, returns, confirms and cancellations. */
#pragma once
#include "broker/session/channel.h"

/* Their owner is a struct amqp_channel. */
extern const struct channel_ops output_ops;

/* One channel number of a connection, in front of a session's channel. */
#pragma once
#include "broker/amqp/content.h"

enum amqp_channel_state {
    CHANNEL_IS_CLOSED, /* It exists only while it holds frames, which may open it again. */
    CHANNEL_IS_OPEN,
    CHANNEL_AWAITS_CLOSE_OK, /* It failed, and discards every other frame. */
};

struct amqp_channel {
    struct connection *conn;
    struct channel *channel; /* While it is open and the connection is running. */
    enum amqp_channel_state state;
    uint32_t request; /* The id of the method that awaits the session's reply, or 0. */
    uint16_t number;
    bool no_wait; /* Of the request. */
    bool transactional;
    struct content content;

    /* The rest belongs to input.c. */
    struct buf held;
    size_t replayed_bytes; /* Of `held`. */
    bool holds_commands;   /* Anything but publishes. */
    struct list link;      /* In the connection's `ready` or `starved`, or in neither. */
};

struct amqp_channel *amqp_channel_new(struct connection *conn, uint16_t number);
/* The session's channel must be closed. */
void amqp_channel_free(struct amqp_channel *ch);

/* Handles a method, header or body frame. No request may be pending.
 * False, with nothing done, if the frame is a publish that the session puts off. */
MUST_USE bool amqp_channel_handle(struct amqp_channel *ch, const struct frame *frame);

/* True if an ack, nack or reject can be handled now, ahead of publishes that are put off. */
bool amqp_channel_may_settle(const struct amqp_channel *ch);

/* Closes the channel, or the connection if the error's code says so. `cause` is the id of a method, or 0. */
COLD void amqp_channel_fail(struct amqp_channel *ch, uint32_t cause, const struct error *error);

/* Ends the pending request and returns its id. With the id of channel.close, it also closes the channel. */
uint32_t amqp_channel_end_request(struct amqp_channel *ch);

/* Gathers a basic.publish, its header frame and its body frames into one message, with one copy of the body.
 *
 * Until the body starts, the publish points into the input, which is usually long enough. Only one that the input
 * ends in the middle of, or that another channel's publish interrupts, has its names and properties copied. */
#pragma once
#include "broker/amqp/connection.h"
#include "broker/session/channel.h"

enum content_state { CONTENT_NONE, CONTENT_AWAITS_HEADER, CONTENT_AWAITS_BODY };

/* A zeroed content is idle. */
struct content {
    enum content_state state;
    bool mandatory, immediate;
    struct publication publication;
    uint8_t *copy;        /* What `publication` points into, once that is no longer the input. */
    struct blob *message; /* Once the body has started, unless it came whole. Its end may be unused room. */
    size_t filled_bytes;  /* Of the message. */
    size_t body_bytes, missing_bytes;
};

/* Begins with the payload of a basic.publish. On failure it closes the connection. */
void content_begin(struct amqp_channel *ch, struct slice payload);
/* Takes the channel's next frame, and publishes after the last. On failure it closes the channel or the connection. */
void content_continue(struct amqp_channel *ch, const struct frame *frame);
/* Drops an unfinished publish, if there is one. */
void content_reset(struct amqp_channel *ch);

/* Call before the bytes of the frames that were handled become invalid. */
void content_return_input(struct connection *conn);

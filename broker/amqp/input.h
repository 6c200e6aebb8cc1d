/* A connection's input: cuts it into frames, and decides when each is handled.
 *
 * A channel's frames are handled in order. While a channel cannot go on, its frames are *held*: copied aside, so that
 * the other channels are still served. A frame that can be neither handled nor held stays unread in the stream, and
 * the connection *waits*, which in time stops the client's writes.
 *
 *   Why a channel cannot go on        Its frames
 *   A request awaits its reply        are held, up to a limit for the connection
 *   The publisher is out of credit    stay unread, which costs no copy
 *   The connection has had its turn   stay unread until the next pass, since one frame may cost any amount of work
 *   An alarm blocks publishers        are held if the client receives messages, so that its acks can pass them */
#pragma once
#include "broker/amqp/connection.h"

/* The stream's on_data callback, whose owner is a connection. */
size_t input_receive(void *owner, struct slice input);

/* Tries the ready channels' held frames and the unread input again, later in this pass. */
void input_wake(struct connection *conn);
/* The same, for the starved channels too. */
void input_wake_starved(struct connection *conn);
/* The same, for this channel too. It is freed if it is closed and holds nothing. */
void input_wake_channel(struct amqp_channel *ch);

/* True while input is not read because the client does not read the replies to it. */
bool input_awaits_reader(const struct connection *conn);

/* Decodes and checks a method other than a publish or a settlement. On failure it closes the connection. */
MUST_USE bool input_decode_method(struct connection *conn, struct slice payload, struct method *out);
/* Closes the connection because this payload is no method. */
void input_refuse_method(struct connection *conn, struct slice payload);

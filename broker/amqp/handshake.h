/* The opening of a connection: the protocol header, the login and the tuning. */
#pragma once
#include "broker/amqp/connection.h"

/* The limit until tune-ok. Only one frame, start-ok, is accepted before the login. */
enum { HANDSHAKE_FRAME_MAX = 8192 };

/* Looks at the first input, and returns how much of it was used. */
size_t handshake_greet(struct connection *conn, struct slice input);

/* Handles a method on channel 0 of a connection that awaits start-ok, tune-ok or open. */
void handshake_step(struct connection *conn, const struct method *method);

/* One client's connection. Private to the front end, whose files share its work:
 *
 *   connection.c    its life, its errors and its heartbeats
 *   handshake.c     from the protocol header to connection.open
 *   input.c         cuts the input into frames, and decides when each is handled
 *   amqp_channel.c  turns a channel's methods into calls on the session
 *   output.c        turns the session's callbacks into frames
 *   content.c       gathers the frames of a publish into a message
 *
 * A closed connection and its channels stay valid until control returns to the loop. */
#pragma once
#include "broker/amqp/method.h"
#include "broker/amqp/reply.h"
#include "broker/amqp/server.h"
#include "broker/auth/login.h"
#include "common/map.h"

/* In order: a connection only moves forward. */
enum connection_state {
    CONNECTION_AWAITS_HEADER,
    CONNECTION_AWAITS_START_OK,
    CONNECTION_LOGGING_IN,
    CONNECTION_AWAITS_TUNE_OK,
    CONNECTION_AWAITS_OPEN,
    CONNECTION_OPENING,
    CONNECTION_RUNNING,
    CONNECTION_FINISHING,       /* The client asked to close, and the session is cleaning up. */
    CONNECTION_AWAITS_CLOSE_OK, /* We asked to close. There is no session. */
    CONNECTION_CLOSED,
};

struct connection {
    const struct amqp_options *options;
    struct stream *stream;
    struct session *session;
    enum connection_state state;
    uint32_t frame_max;
    uint16_t channel_max, heartbeat_s;

    struct idmap channels;       /* By number. */
    struct amqp_channel *recent; /* The one that the last frame was for, or NULL. */
    struct list ready;           /* Channels whose held frames are worth another try, or that may be freed. */
    struct list starved;         /* Channels whose held frames wait for leave to publish, or for the client to read. */
    struct content *borrower;    /* The unfinished publish that points into the input, or NULL. */
    uint32_t open_channels, requests; /* Requests that await the session's reply. */
    size_t held_bytes;                /* Of all the channels' held frames. */
    size_t gathered_bytes;            /* Of all the channels' unfinished bodies. */
    size_t unread_reply_bytes;        /* Written since the stream became congested, deliveries apart. */
    uint32_t unclocked_frames;        /* Still to handle before the next look at the clock. */
    uint64_t turn_pass_ms;            /* The loop's time in the pass of its latest turn. */
    uint64_t turn_end_ms;             /* The age of that pass at which the turn is over. */
    uint32_t body_frame_left;         /* Of a body frame whose start has been handled. */
    uint16_t body_frame_channel;

    bool waiting;  /* Input is not being read. */
    bool blocked;  /* By an alarm. */
    bool ended;    /* The client has gone, and its held frames are still being handled. */
    bool receives; /* It has asked for messages, so it may have some to acknowledge. */
    bool hears_cancel, hears_blocked, hears_refusal; /* The client's capabilities. */

    uint8_t silent_ticks;
    uint64_t progress_at_tick;
    struct timer heartbeat, deadline;
    struct task wake, next_turn, reap;
    struct login login;
    const char *mechanism;
    struct slice name, user, client_properties; /* Owned. */
    struct list link;
};

/* Takes the stream and `tls`, which may be NULL. The connection is in `list` until it is closed. */
void connection_accept(const struct amqp_options *options, struct list *list, struct stream *stream, SSL *tls);

/* Asks the session to open the virtual host, and answers connection.open. */
void connection_open(struct connection *conn, struct slice vhost);
/* Answers connection.close, once the session has cleaned up. */
void connection_finish(struct connection *conn);
/* Ends the session and sends connection.close. `cause` is the id of the method that failed, or 0.
 * Does nothing if the connection is already closing. */
COLD PRINTF_LIKE(4, 5) void connection_fail(struct connection *conn, int code, uint32_t cause, const char *format, ...);
/* Sends what is queued and closes the socket, without waiting for close-ok. Safe to repeat. */
void connection_hang_up(struct connection *conn);
/* Logs the reason and closes the socket at once. */
void connection_drop(struct connection *conn, const char *why);

/* Begins to send heartbeats and to expect them, if the client asked for any. */
void connection_start_heartbeats(struct connection *conn);

void connection_send(struct connection *conn, uint16_t channel, const struct method *method);
/* Sends channel.close, or on channel 0 connection.close, and logs it. */
void connection_send_close(struct connection *conn, uint16_t channel, uint32_t cause, const struct error *error);
/* Call after writing anything but a delivery. A client that leaves too much of that unread is no longer read from. */
void connection_note_reply(struct connection *conn, size_t bytes);

/* A *caller* is a client of a protocol without channels, such as MQTT or STOMP: all that does not depend on the wire
 * format. It logs the client in, opens its session and one channel, decides when input is handled, puts confirms in
 * order and notices silence. A front end embeds one in its own connection.
 *
 * A closed client stays valid until control returns to the loop. */
#pragma once
#include "broker/amqp/reply.h"
#include "broker/amqp/tls.h"
#include "broker/auth/login.h"
#include "broker/session/channel.h"
#include "broker/session/client_logs.h"
#include "common/ring.h"
#include "common/stream.h"

/* All that they point to is borrowed while there are clients. */
struct caller_options {
    struct loop *loop;
    struct client_logs *logs;
    struct sessions *sessions;
    struct logins *logins;
    const struct tls_options *tls;
    uint64_t handshake_timeout_ms; /* From accepting a socket until the session is open. */
    uint32_t max_message_bytes;    /* Of a body. */
};

struct caller;

struct caller_ops {
    const char *protocol; /* For the log. */
    const struct channel_ops *channel;
    /* Handles the first packet of the input and returns its size. Zero leaves it unread: it is incomplete, or must come
     * again after a wait. */
    size_t (*read)(struct caller *client, struct slice input);
    void (*on_open)(struct caller *client);
    /* The outcome of publish number `client->confirmed`. They come in order. */
    void (*on_confirm)(struct caller *client, bool accepted);
    /* Optional. The output was congested and no longer is. */
    void (*on_drain)(struct caller *client);
    /* Writes the protocol's last word. The code is a reply code, or one of the front end's own. */
    void (*on_error)(struct caller *client, const struct error *error);
    /* The session and its channels are closed. Stop whatever else may call back. */
    void (*on_close)(struct caller *client);
    void (*free)(struct caller *client);
    /* Adds `protocol` and the like to the columns of describe_stream. */
    void (*describe)(struct caller *client, json_t *row);
};

enum caller_state { CALLER_NEW, CALLER_LOGGING_IN, CALLER_OPENING, CALLER_OPEN, CALLER_CLOSED };

enum { CALLER_SILENT = 1 }; /* The code of the error that ends a client that was not heard in time. */

/* Front ends read the fields before the blank line. */
struct caller {
    const struct caller_options *options;
    struct stream *stream;
    struct session *session;
    struct channel *channel;
    enum caller_state state;
    struct slice name, user, vhost;
    struct slice id;               /* A front end may set it before the login, to a copy. See session_options. */
    struct slice reply_name;       /* The queue or consumer tag in the latest reply. */
    uint64_t published, confirmed; /* Counted since caller_select_confirms. */

    const struct caller_ops *ops;
    struct list link;
    struct login login;
    void (*then)(struct caller *client, const struct error *error);
    struct error *answer;
    struct ring outcomes; /* Of the publishes after `confirmed`. */
    bool confirming, waiting, by_certificate;
    size_t unread_reply_bytes; /* Written since the stream became congested. */
    uint64_t silence_ms, heard_ms, written_when_heard;
    struct timer deadline;
    struct task proceed, next_turn, reap;
};

/* Takes the stream and `tls`, which may be NULL. The client must be zeroed. It is in `list` until it is closed. */
void caller_accept(struct caller *client, const struct caller_options *options, const struct caller_ops *ops,
                   struct list *list, struct stream *stream, SSL *tls);
/* Fails each client of the list with REPLY_CONNECTION_FORCED. */
void callers_stop(struct list *list, const char *reason);

/* Leads to on_open or to on_error. Without a user, the name in the client's certificate counts if that is allowed. */
void caller_log_in(struct caller *client, struct slice user, struct slice password, struct slice vhost,
                   bool certificate_allowed);
/* From now on, this much silence ends the client. Zero means no limit. */
void caller_expect_within(struct caller *client, uint64_t silence_ms);

/* Each does nothing to a closed client, and sends what is queued. */
void caller_close(struct caller *client);
COLD void caller_reject(struct caller *client, const struct error *error);
COLD PRINTF_LIKE(3, 4) void caller_fail(struct caller *client, int code, const char *format, ...);

/* Call before a request. No input is handled until `then` has run, with the reply's error or NULL. It never runs inside
 * the request, and may await another. */
void caller_await(struct caller *client, void (*then)(struct caller *client, const struct error *error));
/* Ends that wait, for what is not a channel's request. */
void caller_answer(struct caller *client, const struct error *error);

/* For `read`: the packet stays unread until caller_wake. Returns zero. */
size_t caller_wait(struct caller *client);
void caller_wake(struct caller *client);

/* Writes anything but a delivery. A client that leaves too much of that unread is no longer read from. */
void caller_reply(struct caller *client, struct slice bytes);
/* Call after writing a delivery to the stream. */
void caller_delivered(struct caller *client);

/* From now on each publish has an on_confirm. Safe to repeat. */
void caller_select_confirms(struct caller *client);
/* Ask before each publish, and call caller_wait after a no. */
MUST_USE bool caller_may_publish(struct caller *client);
/* Publishes on any channel of the session. False if the client has failed. */
MUST_USE bool caller_publish(struct caller *client, struct channel *channel, const struct publication *publication,
                             bool mandatory);

/* For channel_ops whose owner is the client. */
void caller_on_reply(void *owner, const struct channel_reply *reply);
void caller_on_confirm(void *owner, uint64_t number, bool multiple, bool accepted);
void caller_on_failure(void *owner, const struct error *error);

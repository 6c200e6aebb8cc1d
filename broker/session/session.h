/* One client's connection to one virtual host, whatever its protocol. A front end authenticates the user, opens a
 * session, and works through its channels (channel.h). The session enforces permissions.
 *
 * Errors carry a reply code. Callbacks may call any function of this header or of channel.h, closing included. */
#pragma once
#include "broker/session/sessions.h"

struct session;

struct session_ops {
    /* The answer to session_open, perhaps from inside it. After an error, the owner must call session_close. */
    void (*on_open)(void *owner, const struct error *error);
    /* The broker ends the session: an operator said so, or its user or virtual host is gone. The owner tells its client
     * and must call session_close before it returns. */
    void (*on_evict)(void *owner, const struct error *error);
    /* session_may_publish said no, and is now worth asking again. */
    void (*on_resume)(void *owner);
    /* Optional. An alarm blocks this publisher, or with NULL no longer does. May run inside session_may_publish, and
     * must not close the session. */
    void (*on_blocked)(void *owner, const char *reason);
    /* Optional. See session_describe. */
    void (*describe)(void *owner, json_t *row);
};

struct session_options {
    struct slice name; /* For operators: "127.0.0.1:50000 -> 127.0.0.1:5672". */
    struct slice user;
    struct slice client_id; /* MQTT's, which topic permissions may name. */
    bool trusted;           /* It acts for the operator: `user` need not exist, and no permission is checked. */
    bool hidden;            /* It serves an admin request: it is not listed and counts towards no limit. */
    const struct session_ops *ops;
    void *owner;
};

struct session *session_new(struct sessions *sessions, const struct session_options *options);
/* Call once. Checks the virtual host, the user's access to it and its limit on connections. */
void session_open(struct session *session, struct slice vhost);
/* Ends all callbacks, closes the channels and deletes the exclusive queues. The loop frees the session later. */
void session_close(struct session *session);

/* For an orderly close: closes the channels, and runs `done` with the owner once the session's exclusive queues are
 * gone on every node, perhaps from inside this call. The owner then tells its client and calls session_close. */
void session_finish(struct session *session, void (*done)(void *owner));

/* What session_open was given. */
struct slice session_vhost(const struct session *session);
/* For the rates: say how many octets the client has sent and been sent so far, whenever that has changed. */
void session_note_octets(struct session *session, uint64_t received, uint64_t sent);

/* Ask before channel_new. False if the user has as many channels on this node as its limit allows. */
MUST_USE bool session_may_add_channel(const struct session *session, struct error *error);

/* Ask before each publish. False while an alarm is on or too many of the session's messages are on their way to their
 * queues: leave the publish unread, and stop reading until on_resume. */
MUST_USE bool session_may_publish(struct session *session);

/* Say when the client's output backs up, and when it has drained. Deliveries stop in between, after a bounded amount.
 * Repeating the present state costs nothing. */
void session_set_congested(struct session *session, bool congested);

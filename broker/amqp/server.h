/* The AMQP 0-9-1 front end of one node: its listeners and their connections.
 *
 * An open connection is a session, so sessions.h is where to list connections, channels and consumers, to close some of
 * them, and to block publishers. session_describe adds these columns, named as in RabbitMQ: host, port, peer_host,
 * peer_port, protocol, auth_mechanism, frame_max, channel_max, timeout, client_properties, recv_oct, send_oct, ssl,
 * ssl_protocol, ssl_cipher, peer_cert_subject and peer_cert_issuer. */
#pragma once
#include "broker/amqp/tls.h"
#include "broker/session/client_logs.h"
#include "common/stream.h"

struct amqp_server;
struct logins;
struct sessions;

enum amqp_mechanism { AMQP_MECHANISM_PLAIN = 1, AMQP_MECHANISM_AMQPLAIN = 2, AMQP_MECHANISM_EXTERNAL = 4 };

/* All that the options point to is borrowed until amqp_server_free. */
struct amqp_options {
    struct loop *loop;
    struct net *net;
    struct client_logs *logs;
    struct sessions *sessions;
    struct logins *logins;
    const char *cluster_name, *version; /* Shown to clients. */

    /* A set of amqp_mechanism. EXTERNAL is offered only to a client whose certificate was verified. */
    unsigned mechanisms;
    uint16_t heartbeat_s;          /* What the server proposes. The client decides. */
    uint16_t channel_max;          /* Zero means 65,535. */
    uint32_t frame_max;            /* At least 4,096. */
    uint32_t max_message_bytes;    /* Of a body. At most 1 GiB. */
    uint64_t handshake_timeout_ms; /* From accepting a socket until connection.open, TLS included. */
    struct tls_options tls;        /* For the listeners that use it. */
};

/* Copies the struct. No port is open yet. */
struct amqp_server *amqp_server_new(const struct amqp_options *options);
/* Stops first, if need be. Run a pass of the loop, or free it, to release the connections. */
void amqp_server_free(struct amqp_server *server);

/* Opens a listener; `address` and `port` are as for listener_new. Returns its port, or 0 with the cause in *error. */
MUST_USE uint16_t amqp_server_listen(struct amqp_server *server, const char *address, uint16_t port, bool tls,
                                     struct error *error);

/* Closes the listeners only. */
void amqp_server_unlisten(struct amqp_server *server);
/* Closes the listeners, and every connection with 320 and this text, such as "broker forced connection closure with
 * reason 'shutdown'". All their sessions are closed on return. The text leaves when the pass ends, so run the loop a
 * little before net_free. The server may listen again afterwards. */
void amqp_server_stop(struct amqp_server *server, const char *reason);

/* Reads the TLS files again, for connections from now on. After a failure the old ones stay in use.
 * Succeeds if no listener has used TLS. */
MUST_USE bool amqp_server_reload_tls(struct amqp_server *server, struct error *error);

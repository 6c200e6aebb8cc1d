/* The AMQP 0-9-1 front end of one node.
 *
 * An open connection is a session, so sessions.h is where to list connections, channels and consumers, to close some of
 * them, and to block publishers. session_describe adds these columns, named as in RabbitMQ: host, port, peer_host,
 * peer_port, protocol, auth_mechanism, frame_max, channel_max, timeout, client_properties, recv_oct, send_oct, ssl,
 * ssl_protocol, ssl_cipher, peer_cert_subject and peer_cert_issuer. */
#pragma once
#include "broker/amqp/tls.h"
#include "broker/session/client_logs.h"
#include "common/stream.h"

struct logins;
struct sessions;

enum amqp_mechanism { AMQP_MECHANISM_PLAIN = 1, AMQP_MECHANISM_AMQPLAIN = 2, AMQP_MECHANISM_EXTERNAL = 4 };

/* All that the options point to is borrowed until amqp_server_free. */
struct amqp_options {
    struct loop *loop;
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

/* Copies the struct. The server is opaque, and untyped for the table of front ends. */
void *amqp_server_new(const struct amqp_options *options);
/* Stop it first. */
void amqp_server_free(void *server);

/* Takes the stream and `tls`, which may be NULL. */
void amqp_server_accept(void *server, struct stream *stream, SSL *tls);
/* Closes every connection with 320 and this text. */
void amqp_server_stop(void *server, const char *reason);

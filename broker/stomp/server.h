/* The STOMP front end of one node. */
#pragma once
#include "broker/front/caller.h"

/* All that they point to is borrowed until stomp_server_free. */
struct stomp_options {
    struct caller_options client;
    const char *version; /* Shown to clients. */
    const char *vhost, *topic_exchange;
    bool certificate_login, nack_requeues, hide_server;
    uint32_t max_body_bytes;
};

/* The server is opaque, and untyped for the table of front ends. */
void *stomp_server_new(const struct stomp_options *options);
/* Stop it first. */
void stomp_server_free(void *server);

/* Takes the stream and `tls`, which may be NULL. */
void stomp_server_accept(void *server, struct stream *stream, SSL *tls);
/* Closes every connection. */
void stomp_server_stop(void *server, const char *reason);

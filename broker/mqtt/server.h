/* The MQTT front end of one node. Every node has one, whether it listens or not, because any may have to publish a
 * will or end a session. */
#pragma once
#include "broker/front/caller.h"

/* All that they point to is borrowed until mqtt_server_free. */
struct mqtt_options {
    struct caller_options client;
    struct cluster *cluster;
    const char *vhost, *exchange;
    const char *queue_type; /* Of persistent sessions' queues. */
    bool colons_in_user;    /* Otherwise a user name may start with a virtual host and a colon. */
    bool certificate_login;
    uint16_t prefetch, max_topic_alias;
    uint32_t max_connect_bytes, max_packet_bytes, max_session_expiry_s;
    uint64_t max_retained_bytes;
};

/* The server is opaque, and untyped for the table of front ends. */
void *mqtt_server_new(const struct mqtt_options *options);
/* Stop it first. */
void mqtt_server_free(void *server);

/* Takes the stream and `tls`, which may be NULL. */
void mqtt_server_accept(void *server, struct stream *stream, SSL *tls);
/* Closes every connection. */
void mqtt_server_stop(void *server, const char *reason);

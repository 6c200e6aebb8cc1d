/* The table of front ends: one for each protocol that clients speak. */
#pragma once
#include "common/stream.h"

struct node;

enum { FRONT_ENDS = 3 };

struct front_end {
    const char *title;     /* For the log. */
    const char *name;      /* As RabbitMQ lists its listeners. */
    const char *listeners; /* The family of its listeners' settings, */
    const char *web;       /* and of its WebSockets', */
    const char *web_tls;   /* and of their TLS. */
    const char *subprotocols[4];

    /* Makes its server, from the node's settings and broker. */
    void *(*open)(struct node *node);
    /* Takes the stream and `tls`, which may be NULL. */
    void (*accept)(void *server, struct stream *stream, SSL *tls);
    /* Closes every connection, with its session. The server may accept again afterwards. */
    void (*stop)(void *server, const char *reason);
    void (*free)(void *server);
};

/* AMQP is first. */
extern const struct front_end front_ends[FRONT_ENDS];

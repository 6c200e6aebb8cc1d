/* The SASL mechanisms, each of which turns a client's one response into credentials. */
#pragma once
#include "broker/amqp/server.h"
#include "broker/auth/login.h"

struct sasl_exchange {
    const SSL *tls; /* NULL on a plain connection. */
    const struct tls_options *tls_options;
    struct slice response;
    struct credentials credentials; /* The result, which points into the response or the storage. */
    struct buf storage;             /* The caller deinits it. */
};

struct sasl_mechanism {
    const char *name;
    enum amqp_mechanism flag;
    /* Returns NULL, or what is wrong with the response, for the log. */
    const char *(*read)(struct sasl_exchange *exchange);
};

/* Appends the names of the mechanisms that this client may use, joined by spaces. */
void sasl_list(const struct amqp_options *options, const SSL *tls, struct buf *out);
/* NULL unless it is among those. */
const struct sasl_mechanism *sasl_find(const struct amqp_options *options, const SSL *tls, struct slice name);

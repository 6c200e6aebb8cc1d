/* The TLS contexts of the ends at other brokers.
 *
 * Reading the system's authorities holds up the loop for tens of milliseconds, and links connect by the hundred. So
 * ends that name the same files within a second share one context, or one failure. Later ones read the files anew. */
#pragma once
#include "broker/amqp/client.h"
#include "common/map.h"

/* A zeroed one is empty. */
struct contexts {
    struct map recent; /* By the options that they were made from. */
    struct timer expiry;
};

/* A new reference, or NULL. No text of the options may be NULL. */
SSL_CTX *contexts_get(struct contexts *contexts, struct loop *loop, const struct client_tls *options,
                      struct error *error);
void contexts_deinit(struct contexts *contexts);

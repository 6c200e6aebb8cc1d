/* What the settings say about clients: listeners, TLS, limits and who may log in from where. */
#pragma once
#include "broker/amqp/server.h"
#include "broker/node/front_ends.h"
#include "broker/node/settings.h"

enum { FRONT_MAX_LISTENERS = 32, FRONT_HTTP_LISTENERS = 3 };

struct front_listener {
    struct listener_address address;
    const struct tls_options *tls; /* NULL for a plain one. */
    const struct front_end *end;   /* NULL for HTTP. */
    const char *web_path;          /* NULL unless it is for WebSockets. */
    bool web_text;
    bool metrics_only;
};

/* It borrows from the settings. */
struct front {
    struct front_listener listeners[FRONT_MAX_LISTENERS];
    size_t listener_count;
    const char **loopback_users; /* Ends with NULL. */
    struct amqp_options amqp;    /* The fields that are settings. */
    struct buf ciphers;
    struct tls_options web_tls[FRONT_ENDS];
    struct buf web_ciphers[FRONT_ENDS];

    struct front_listener http[FRONT_HTTP_LISTENERS];
    size_t http_count;
    struct tls_options https;
    struct buf https_ciphers;
};

/* Also reads the TLS files, to find their faults early. Call front_deinit either way. */
MUST_USE bool front_init(struct front *front, const struct settings *settings, struct error *error);
void front_deinit(struct front *front);

/* Appends the protocol of one of `listeners` as RabbitMQ lists it, such as "mqtt/ssl" or "http/web-stomp". */
void front_print_protocol(const struct front_listener *listener, struct buf *out);

/* The address for listener_new. */
const char *front_host(const struct front_listener *listener);

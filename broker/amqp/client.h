/* The client's end of an AMQP connection that has one channel. Anything unexpected fails it, with
 * the others of its set. */
#pragma once
#include "broker/amqp/method.h"
#include "broker/amqp/url.h"
#include "common/stream.h"

enum { CLIENT_CHANNEL = 1 };

/* A set of clients. The owner sets the fields down to on_failure, and zeroes the rest. */
struct clients {
    struct loop *loop;
    struct net *net;
    SSL_CTX *tls; /* For amqps. */
    const char *own_product;
    const char *connection_name; /* Optional, for the broker's operators. */
    const char *server_name;     /* Optional. What the certificate must name, if not the host. */
    uint16_t heartbeat_s;
    uint32_t max_body_bytes;
    bool external;                           /* Log in with the certificate. */
    void (*on_failure)(struct clients *all); /* Optional. It must not free the clients. */

    uint64_t opening, open; /* Clients that have not yet got their channel; all that have a connection. */
    uint64_t replies;       /* Methods that set something up or take it down, for noticing a stall. */
    uint64_t blocked;
    bool failed;
    struct error failure; /* The first. */
    char product[128];    /* The broker's name and version. */
    char cluster_name[URL_PART_BYTES];
};

/* A message from basic.deliver, basic.get-ok or basic.return. */
struct arrival {
    uint32_t method;
    bool redelivered;
    uint64_t delivery_tag;
    uint64_t consumer; /* Its tag if that is a number, and otherwise UINT64_MAX. */
    struct slice body;
    struct slice exchange, routing_key, properties; /* Empty unless the client has `keep_envelope`. */
};

struct client;

/* All are optional. */
struct client_ops {
    void (*on_open)(struct client *client);
    void (*on_method)(struct client *client, const struct method *method);
    /* The broker closes the channel. Unless that was expected, it is a failure; if it was, a new one opens first. */
    bool (*expects_refusal)(struct client *client);
    void (*on_refusal)(struct client *client, const struct error *refusal);
    void (*on_confirm)(struct client *client, uint64_t tag, bool multiple, bool accepted);
    void (*on_message)(struct client *client, const struct arrival *arrival);
    void (*on_drain)(struct client *client);
    void (*on_closed)(struct client *client); /* After client_close. The client may be opened again. */
};

enum client_state { CLIENT_CLOSED, CLIENT_OPENING, CLIENT_OPEN, CLIENT_CLOSING };

/* Embed a client in its owner. A zeroed one is closed. */
struct client {
    struct clients *all;
    const struct client_ops *ops;
    const struct url *url;
    struct stream *stream;
    enum client_state state;
    bool keep_envelope, blocked, greeted, paused;
    uint32_t frame_max;
    uint64_t read_ns; /* When the input that is being handled was read. */
    uint8_t next_frame;
    uint64_t body_bytes;
    struct arrival arrival;
    struct buf body, envelope;
    struct error *refusal; /* While its channel opens anew. */
    struct timer pulse;
    uint64_t heard_bytes;
    unsigned silent_pulses;
};

/* Files are PEM. Texts that are not set are NULL or empty; without `cacertfile`, the system's authorities count. */
struct client_tls {
    const char *cacertfile, *certfile, *keyfile, *password;
    bool insecure; /* The broker is not verified. */
};

/* NULL on failure. Release with SSL_CTX_free. */
SSL_CTX *client_tls_context(const struct client_tls *options, struct error *error);

PRINTF_LIKE(2, 3) void clients_fail(struct clients *all, const char *format, ...);

void client_open(struct client *client, struct clients *all, const struct url *url, const struct client_ops *ops);
/* Closes the channel and then the connection, so that the broker handles all that was sent. */
void client_close(struct client *client);
/* Closes at once, and frees what the client holds. */
void client_drop(struct client *client);

void client_send(struct client *client, const struct method *method);
/* Stops or restarts the handling of input, after the present frame. */
void client_pause(struct client *client, bool paused);
/* Drops the client and fails its set, naming its broker. */
PRINTF_LIKE(2, 3) void client_fail(struct client *client, const char *format, ...);

/* Monotonic. The loop's clock is too coarse for latency. */
uint64_t clock_ns(void);

/* The client's end of an AMQP connection that has one channel. Anything unexpected fails the whole run. */
#pragma once
#include "broker/amqp/method.h"
#include "broker/programs/warren-perf/options.h"
#include "common/stream.h"

enum { CHANNEL = 1 };

/* What all clients share. */
struct clients {
    const struct options *options;
    struct loop *loop;
    struct net *net;
    SSL_CTX *tls;
    uint64_t opening, open; /* Clients that have not yet got their channel; all that have a connection. */
    uint64_t replies;       /* Methods that set something up or take it down, for noticing a stall. */
    uint64_t blocked;
    bool failed;
    struct error failure; /* The first. */
    char product[128];    /* The broker's name and version. */
};

/* A message from basic.deliver, basic.get-ok or basic.return. */
struct arrival {
    uint32_t method;
    bool redelivered;
    uint64_t delivery_tag;
    uint64_t consumer;             /* Its tag, which is a number. */
    struct slice body, properties; /* The properties are empty unless the client has `keep_properties`. */
};

struct client;

/* All are optional. */
struct client_ops {
    void (*on_open)(struct client *client);
    void (*on_method)(struct client *client, const struct method *method);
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
    bool keep_properties, blocked, greeted;
    uint32_t frame_max;
    uint64_t read_ns; /* When the input that is being handled was read. */
    uint8_t next_frame;
    uint64_t body_bytes;
    struct arrival arrival;
    struct buf body, properties;
};

/* Deinit either way. */
MUST_USE bool clients_init(struct clients *all, const struct options *options, struct error *error);
void clients_deinit(struct clients *all);
PRINTF_LIKE(2, 3) void clients_fail(struct clients *all, const char *format, ...);

void client_open(struct client *client, struct clients *all, const struct url *url, const struct client_ops *ops);
/* Closes the channel and then the connection, so that the broker handles all that was sent. */
void client_close(struct client *client);
/* Closes at once, and frees what the client holds. */
void client_drop(struct client *client);

void client_send(struct client *client, const struct method *method);
/* Fails the run, naming the client's broker. */
PRINTF_LIKE(2, 3) void client_fail(struct client *client, const char *format, ...);

/* Monotonic. The loop's clock is too coarse for latency. */
uint64_t clock_ns(void);

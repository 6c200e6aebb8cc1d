/* One side of a bridge: a channel of another broker, or of this one.
 *
 * *Asks* are methods that have an answer. They are sent one at a time, in order. An end that has failed does nothing
 * more. The owner must not free an end inside a callback. */
#pragma once
#include "broker/amqp/method.h"
#include "broker/amqp/url.h"
#include "broker/bridge/bridges.h"
#include "broker/session/channel.h"

struct end;

struct end_ops {
    /* It opened, an ask was answered, it has room again, it closed, or it failed. */
    void (*on_change)(void *owner);
    void (*on_message)(void *owner, const struct channel_delivery *delivery);
    void (*on_confirm)(void *owner, uint64_t number, bool multiple, bool accepted);
};

/* What differs between the two places. */
struct end_kind {
    void (*send)(struct end *end, const struct method *method);
    void (*publish)(struct end *end, const struct message *message, bool mandatory);
    void (*ack)(struct end *end, uint64_t last_tag);
    bool (*has_room)(struct end *end);
    void (*pause)(struct end *end, bool paused);
    void (*close)(struct end *end);
    void (*free)(struct end *end);
};

enum ask_kind {
    ASK_PLAIN,
    ASK_PROBE,   /* It may find nothing. If it finds something, the next ask is left out. */
    ASK_IN_VAIN, /* It may be refused. */
};

struct end {
    const struct end_kind *kind;
    const struct bridges_options *options;
    const struct end_ops *ops;
    void *owner;
    enum { END_OPENING, END_OPEN, END_CLOSING, END_CLOSED, END_FAILED } state;
    struct error failure;
    char cluster_name[URL_PART_BYTES]; /* The broker's, once it is open. */
    char vhost[URL_PART_BYTES];
    struct buf uri;    /* Without credentials or query. */
    uint64_t messages; /* Ready in the queue that was declared last. */

    struct buf asks; /* For each, its kind and its frame. */
    size_t asked_bytes;
    enum ask_kind awaited;
    bool awaiting;
    struct task change;
};

/* Checks a URI. *out is what it says. Errors never quote it. */
MUST_USE bool end_parse_uri(struct slice uri, struct url *out, struct url_query *query, struct error *error);

/* The URI must be valid. Operators see the connection under `name`. */
struct end *end_open(const struct bridges_options *options, struct slice uri, const char *name,
                     const struct end_ops *ops, void *owner);
/* Drops it at once. What it has not settled is requeued. Accepts NULL. */
void end_free(struct end *end);

/* A refusal that is tolerated costs another broker's channel its consumer and its mode, so such asks come first. */
void end_ask(struct end *end, enum ask_kind kind, const struct method *method);
/* Declares a queue or an exchange, unless one of that name exists, however it was declared. */
void end_ensure(struct end *end, const struct method *declaration);

static inline bool end_idle(const struct end *end)
{
    return end->state == END_OPEN && !end->awaiting && !end->asks.size;
}

/* For the two kinds. */
struct end *end_open_local(const struct end *blank, const struct url *url, const char *name);
struct end *end_open_remote(const struct end *blank, const struct url *url, const struct url_query *query,
                            const char *name);
void end_changed(struct end *end);
/* `refusal` is NULL if the ask succeeded. */
void end_answered(struct end *end, const struct error *refusal);
PRINTF_LIKE(2, 3) void end_fail(struct end *end, const char *format, ...);
/* For a mandatory message that came back. */
void end_returned(struct end *end, struct slice queue);

/* One bridge: it connects its two ends, has its kind prepare them, and moves messages until either fails. Then it drops
 * both, which requeues what was on its way, and tries again after a wait that doubles. */
#pragma once
#include "broker/amqp/properties.h"
#include "broker/bridge/cargo.h"
#include "broker/bridge/end.h"
#include "broker/routing/binding.h"

struct bridge;

/* A message on its way, for a kind to change. `headers` and `stop` are empty bufs for it to use. */
struct passage {
    struct message message;
    struct properties properties;
    struct buf headers, stop;
    bool redelivered;
    bool changed; /* Set it to have the properties encoded anew. */
};

static inline void passage_set_headers(struct passage *passage, struct slice headers)
{
    passage->properties.headers = headers;
    passage->properties.present |= PROPERTY_HEADERS;
    passage->changed = true;
}

struct bridge_kind {
    const char *type; /* As RabbitMQ's API names it. */
    const char *source_uri_key, *prefetch_key, *tag_key;
    const char *destination_uri_key; /* NULL if the destination is the bridge's own virtual host. */
    /* Both ends are open. Asks for what must exist. */
    void (*prepare)(struct bridge *bridge);
    /* All that is done. Calls bridge_consume, now or later. */
    void (*begin)(struct bridge *bridge);
    /* False if the message is to go no further. */
    bool (*shape)(struct bridge *bridge, struct passage *passage);
    /* Adds the kind's own fields to a row of status. */
    void (*describe)(const struct bridge *bridge, json_t *row);

    /* The rest are optional. */
    /* It is wanted no more. Asks the source to delete what it has kept for the bridge. */
    void (*clear_away)(struct bridge *bridge);
    /* A binding in the cluster was created or deleted, after `prepare`. */
    void (*on_binding)(struct bridge *bridge, const struct binding_spec *binding, bool exists);
    /* The ends are gone. Frees `state`. */
    void (*release)(struct bridge *bridge);
};

extern const struct bridge_kind shovel_kind, federated_exchange_kind, federated_queue_kind;

enum { BRIDGE_ID_BYTES = 17 };

struct bridge_plan {
    const struct bridge_kind *kind;
    char id[BRIDGE_ID_BYTES]; /* The same for any plan that keeps the same things at its source. */
    struct slice vhost;
    struct slice name;     /* Of the shovel, or of the exchange or queue that is federated. */
    struct slice upstream; /* For federation. */
    json_t *definition;
    uint64_t version;   /* Of the shovel's parameter, or the identity of what is federated. */
    const char *defect; /* Why it cannot run, or NULL. */
};

enum bridge_phase {
    BRIDGE_RESTING, /* Until its next attempt, if there is to be one. */
    BRIDGE_CONNECTING,
    BRIDGE_PREPARING,
    BRIDGE_MOVING,
    BRIDGE_EMPTYING, /* It takes no more, and finishes with what it has. */
    BRIDGE_PARTING,
    BRIDGE_CLOSING,
    BRIDGE_ENDED,
};

struct bridge {
    const struct bridges_options *options;
    struct bridge_plan plan; /* Its own copy. */
    struct task *on_ended;
    enum bridge_phase phase;
    bool clears_away;
    bool fulfilled;       /* It ended because it had moved its quota. */
    struct error failure; /* The last, until it moves again. */
    uint64_t changed_wall_ms, changed_ms, failures;
    uint64_t turns[2]; /* For the source and the destination: each failure moves on to that end's next URI. */
    struct end *source, *destination;

    /* A kind sets these. */
    void *state;
    bool to_queue;  /* So a message that reaches no queue is a failure. */
    uint64_t quota; /* It ends once `moved` reaches this. */

    struct cargo cargo;
    bool confirms, acks, paused;
    uint64_t moved, taken, acked_tag;
    struct task step;
    struct timer wait, retry;
};

/* Copies the plan. The task is deferred, with its `run` as it stands, when the bridge ends. */
struct bridge *bridge_new(const struct bridges_options *options, const struct bridge_plan *plan, struct task *on_ended);
void bridge_free(struct bridge *bridge);

/* Has it end within a few seconds, in good order if it can. */
void bridge_retire(struct bridge *bridge, bool clear_away);
void bridge_restart(struct bridge *bridge);

/* A new row of status. */
json_t *bridge_row(const struct bridge *bridge);

/* For the kinds. */
/* One end's URI as it may be shown: a new string, or NULL if the plan has a defect. */
json_t *bridge_shown_uri(const struct bridge *bridge, bool destination);
uint16_t bridge_prefetch(const struct bridge *bridge);
void bridge_consume(struct bridge *bridge, struct slice queue, struct slice arguments);
void bridge_cancel(struct bridge *bridge);
/* Shortens a name that leaves no room for `spare` more bytes, and keeps it unlike any other. */
void bridge_fit_name(struct buf *name, size_t spare);

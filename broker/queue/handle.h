/* The only way to a queue. A node has one handle for each queue, which hides where the master is.
 *
 * What goes through a handle reaches the queue in order. The handle keeps it until the master vouches for it, and after
 * a failover resends it and re-attaches its consumers with what they hold. If no master can be reached for a bounded
 * time, or the only copy's node is down, publishes are refused, calls fail and consumers are cancelled.
 *
 * No callback runs inside a function of this header, and callbacks may call any of them. */
#pragma once
#include "broker/queue/queues.h"

struct consumer;

/* A reference keeps the handle valid after its queue is deleted. Everything then fails or does nothing. */
struct handle *handle_ref(struct handle *handle);
void handle_unref(struct handle *handle);

const struct queue_spec *handle_spec(const struct handle *handle);
/* The `created` stamp of the queue's record, which is in TABLE_QUEUES under its scoped key. */
uint64_t handle_identity(const struct handle *handle);
bool handle_deleted(const struct handle *handle);
const struct queue_type *handle_type(const struct handle *handle);
/* True if deliveries should carry an `x-delivery-count` header. */
bool handle_counts_deliveries(const struct handle *handle);
/* The queue's own consumer timeout, from its arguments or policy. Zero if it has none. */
uint64_t handle_consumer_timeout_ms(const struct handle *handle);

/* Free for a router to note in, so that it can pick each queue once without a search. Zero at first. */
uint64_t *handle_route_mark(struct handle *handle);

/* For what this node's clients do with the queue. The master's also has its lengths. Zeroed once it is deleted. */
struct meter *handle_meter(struct handle *handle);

struct queue_figures {
    uint64_t ready, unacked, ready_bytes, unacked_bytes, consumers;
    uint64_t ready_age_ms, unacked_age_ms; /* Since the oldest of each entered the queue. */
};

/* False, with *out zeroed, unless the master is on this node. */
bool handle_figures(const struct handle *handle, struct queue_figures *out);

struct queue_demand {
    uint64_t ready, consumers;
    bool eager; /* A consumer of at least the given priority has room. */
};

/* Zeroed unless the master is on this node. */
struct queue_demand handle_demand(const struct handle *handle, int32_t priority);

struct handle_placement {
    bool running; /* Its master is up. */
    size_t count;
    struct {
        uint64_t node;
        uint64_t missing;   /* Messages that it has yet to fetch. Known only on the master's node, */
        uint64_t lag_bytes; /* as is what it was sent and has not yet synced. */
        bool synchronised;
    } copies[CLUSTER_MAX_MEMBERS]; /* The master, then the slaves whose nodes are up, oldest first. */
};

void handle_placement(const struct handle *handle, struct handle_placement *out);

/* Each does nothing, and returns false, unless the master is on this node. */
/* Makes `node` the master as soon as it has a synchronised copy, which it is given if need be. Zero calls that off.
 * An exclusive queue cannot move. */
bool handle_move(struct handle *handle, uint64_t node);
/* Starts or stops fetching by the slaves of a queue under `ha-sync-mode: manual`. */
bool handle_synchronise(struct handle *handle, bool wanted);

enum outcome {
    OUTCOME_PENDING,
    OUTCOME_ACCEPTED,    /* The queue vouches for the message. */
    OUTCOME_REFUSED,     /* The queue is full, out of reach or could not store it. */
    OUTCOME_NO_CONSUMER, /* It was `immediate`, and no consumer could take it. */
    OUTCOME_NO_QUEUE,    /* The queue was deleted first. */
};

/* Embed a publisher in an owner that lives until every pending publish has had its outcome. */
struct publisher {
    void (*on_outcome)(struct publisher *publisher, uint64_t token, struct blob *message, enum outcome outcome);
};

/* Takes its own reference to the message. After OUTCOME_PENDING, and only then, on_outcome runs once, with the token.
 * Pending messages take memory, so the caller bounds them: that is what slows a publisher to its queue's pace. */
MUST_USE enum outcome handle_publish(struct handle *handle, struct blob *message, bool immediate,
                                     struct publisher *publisher, uint64_t token);

/* Names one unsettled delivery. A plain value, to be settled exactly once. */
struct hold {
    uint64_t id;
    uint32_t consumer, lease;
};

struct delivery {
    struct hold hold;     /* Not to be settled if the delivery was no-ack. */
    struct blob *message; /* Borrowed for the callback. */
    uint64_t offset;      /* If the queue is a stream. */
    uint32_t deliveries;  /* Earlier ones that came back. */
    bool redelivered;
};

enum settlement {
    SETTLE_ACK,
    SETTLE_REJECT,  /* Drop it, or dead-letter it. */
    SETTLE_REQUEUE, /* Back to its place, as redelivered. */
    SETTLE_UNSEEN,  /* Back to its place as it was: the client never saw it. */
};

void handle_settle(struct handle *handle, struct hold hold, enum settlement settlement);

struct handle_reply {
    const struct error *error; /* NULL on success; otherwise it has a reply code, and the rest is unset. */
    uint64_t messages;         /* Ready ones: now, or purged, or deleted with the queue. Or an offset. */
    uint64_t unacked, ready_bytes, unacked_bytes;
    uint32_t consumers;
    const struct delivery *delivery; /* For handle_get. NULL if the queue was empty. */
};

/* Embed a call in its owner. A zeroed call is idle, and it is idle again when `done` runs. */
struct handle_call {
    struct handle_request *pending; /* NULL while idle. */
    void (*done)(struct handle_call *call, const struct handle_reply *reply);
};

/* The request goes on, but `done` will not run, and a message that it gets goes back. Safe on an idle call. */
void handle_abandon(struct handle_call *call);

/* Counts, once all that went through this handle before has taken effect. `touch` renews an `x-expires` lease. */
void handle_inspect(struct handle *handle, bool touch, struct handle_call *call);
void handle_get(struct handle *handle, bool no_ack, struct handle_call *call);
void handle_purge(struct handle *handle, struct handle_call *call);
/* Replies once the queue is gone on every node. Without conditions it works while the master is down. `call` may be
 * NULL. Deleting a deleted queue succeeds. */
void handle_delete(struct handle *handle, bool if_unused, bool if_empty, struct handle_call *call);

/* For a stream's consumer groups. `arguments` are as a consumer's: they name the group and, for a rewind, its new
 * place, whose offset is in the reply. Both reply once the change is as safe as a confirmed message. */
void handle_rewind_group(struct handle *handle, struct slice arguments, struct handle_call *call);
void handle_delete_group(struct handle *handle, struct slice arguments, struct handle_call *call);

struct group_facts {
    struct slice name;
    uint64_t offset, lag; /* The first message that is not acknowledged, and how many there are. */
    uint64_t unacked;     /* Those of them that consumers hold. */
    uint32_t consumers;
    uint64_t first_offset, next_offset; /* The stream's. */
};

/* Yields each group once, if the master is on this node. Start with *position = 0, and finish in the same pass. */
bool handle_next_group(const struct handle *handle, size_t *position, struct group_facts *out);

struct consumer_options {
    uint32_t prefetch; /* Zero means no limit. */
    int32_t priority;
    bool no_ack, exclusive, cancel_on_failover;
    struct slice arguments; /* For a stream: a field table that stream_arguments_read accepts. */
    void *owner;
    void (*on_delivery)(void *owner, const struct delivery *delivery);
    /* The queue was deleted or lost. The consumer is already freed. */
    void (*on_cancel)(void *owner);
};

/* The reply comes before any delivery or on_cancel. If it is an error, the consumer is already freed. */
struct consumer *handle_consume(struct handle *handle, const struct consumer_options *options,
                                struct handle_call *call);
/* Frees the consumer, whose callbacks end at once; abandon its handle_consume call if that is pending. What it holds
 * stays unsettled. `call` may be NULL; its reply, which is never an error, follows any auto-deletion. */
void consumer_cancel(struct consumer *consumer, struct handle_call *call);
void consumer_set_prefetch(struct consumer *consumer, uint32_t prefetch);
/* A paused consumer gets no on_delivery from this moment; what was on its way waits in the handle, in bounded amount.
 * For a congested socket, channel.flow, or a prefetch limit that several consumers share. */
void consumer_pause(struct consumer *consumer, bool paused);

/* What a client can do, in AMQP's terms and with RabbitMQ's checks, but with no wire format.
 *
 * A *request* is a function marked so below. It is answered by one on_reply, perhaps from inside the call. Until then
 * the owner calls nothing else on that channel but channel_close. An error leaves the channel usable; whether to close
 * it, or the connection, is the protocol's business.
 *
 * Arguments are borrowed for the call. Names and keys have at most 255 bytes, and `arguments` are field tables that
 * passed table_valid. Outside a declaration, an empty queue name stands for the one that was declared last. */
#pragma once
#include "broker/queue/handle.h"
#include "broker/session/session.h"

struct channel;

struct channel_delivery {
    struct slice consumer_tag; /* Empty for channel_get. */
    uint64_t tag;
    bool redelivered;
    struct message message;
};

struct channel_reply {
    const struct error *error; /* NULL on success; otherwise the rest is unset. */
    struct slice name;         /* The queue that was declared, or the consumer's tag. */
    uint64_t messages;         /* Ready, purged, deleted with the queue, or left after a get. */
    uint32_t consumers;
    bool created;                            /* The declared queue or exchange, or the binding, is new. */
    const struct channel_delivery *delivery; /* For channel_get. NULL if the queue was empty. */
};

/* What callbacks are given is borrowed for the call. Those for features that the owner never uses may be NULL. */
struct channel_ops {
    void (*on_reply)(void *owner, const struct channel_reply *reply);
    void (*on_deliver)(void *owner, const struct channel_delivery *delivery);
    /* The consumer's queue was deleted or lost. */
    void (*on_cancel)(void *owner, struct slice consumer_tag);
    /* With REPLY_NO_ROUTE or REPLY_NO_CONSUMERS, before the message's confirm. May run inside channel_publish. */
    void (*on_return)(void *owner, int code, const struct message *message);
    /* Publishes are numbered from 1 after channel_select_confirms. `multiple` covers every earlier number that has had
     * no confirm. Never runs inside a function of this header. */
    void (*on_confirm)(void *owner, uint64_t number, bool multiple, bool accepted);
    /* A delivery went unacknowledged for too long. The owner must call channel_close before it returns. */
    void (*on_failure)(void *owner, const struct error *error);
};

/* The session must be open. `number` is only shown to operators. */
struct channel *channel_new(struct session *session, uint16_t number, const struct channel_ops *ops, void *owner);
/* Ends all callbacks, cancels the consumers and requeues what is unacknowledged. The loop frees the channel later.
 * session_close and session_finish do this for every channel that is still open. */
void channel_close(struct channel *channel);
/* A request, for an orderly close: cancels the consumers, requeues, and replies once any auto-delete queue that this
 * emptied of consumers is gone. Never fails. Call channel_close next. */
void channel_finish(struct channel *channel);

/* Counts a publish that the front end refused for its size. */
void channel_note_oversized(struct channel *channel);

struct exchange_declaration {
    struct slice name, type, arguments;
    bool passive, durable, auto_delete, internal;
};

struct queue_declaration {
    struct slice name, arguments; /* With an empty name, the broker picks one. */
    bool passive, durable, exclusive, auto_delete;
};

struct binding_request {
    struct slice source, destination, key, arguments;
    bool to_exchange;
};

/* Requests. What they change is in force on every node by the reply. Removing what is not there succeeds. */
void channel_declare_exchange(struct channel *channel, const struct exchange_declaration *declaration);
void channel_delete_exchange(struct channel *channel, struct slice name, bool if_unused);
void channel_declare_queue(struct channel *channel, const struct queue_declaration *declaration);
void channel_delete_queue(struct channel *channel, struct slice name, bool if_unused, bool if_empty);
void channel_purge_queue(struct channel *channel, struct slice name);
void channel_bind(struct channel *channel, const struct binding_request *request);
void channel_unbind(struct channel *channel, const struct binding_request *request);

struct publication {
    struct slice exchange, routing_key;
    struct slice properties; /* In wire form, unchecked: malformed ones are refused with REPLY_FRAME_ERROR. */
    struct slice body;       /* All of it, or its first part. */
};

/* Publishing takes two steps, so that a body that comes in parts is copied once. The first checks the properties and
 * makes the message, or returns NULL. The owner appends the rest of the body with blob_resize, and enforces the limit
 * on its size. The second takes the owner's reference, even when it fails. */
MUST_USE struct blob *channel_compose(struct channel *channel, const struct publication *publication,
                                      struct error *error);
MUST_USE bool channel_publish(struct channel *channel, struct blob *message, bool mandatory, bool immediate,
                              struct error *error);

struct consume_request {
    struct slice queue, tag, arguments; /* With an empty tag, the broker picks one. */
    bool no_ack, exclusive;
};

/* Requests. A consumer's deliveries come after the reply to channel_consume and before that to channel_cancel. */
void channel_consume(struct channel *channel, const struct consume_request *request);
void channel_cancel(struct channel *channel, struct slice consumer_tag);
void channel_get(struct channel *channel, struct slice queue, bool no_ack);

/* With `multiple`, every delivery up to the tag, or all of them if it is zero. False if the tag is unknown. */
MUST_USE bool channel_settle(struct channel *channel, uint64_t tag, bool multiple, enum settlement settlement,
                             struct error *error);
/* Requeues every unacknowledged delivery. */
void channel_recover(struct channel *channel);

/* Limits the unacknowledged deliveries of each consumer, or with `global` of all together. Zero means no limit.
 * As in RabbitMQ, the first kind lifts the second. docs/queues.md says when it reaches running consumers. */
void channel_set_prefetch(struct channel *channel, uint16_t count, bool global);
/* Stops or restarts deliveries to the channel's consumers. */
void channel_set_flow(struct channel *channel, bool active);

/* Each may be repeated, and fails if the channel is in the other mode. */
MUST_USE bool channel_select_confirms(struct channel *channel, struct error *error);
MUST_USE bool channel_select_transactions(struct channel *channel, struct error *error);
/* Requests. A commit succeeds once every queue has vouched for the transaction's messages. */
void channel_commit(struct channel *channel);
void channel_rollback(struct channel *channel);

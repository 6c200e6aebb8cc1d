/* The course of a request: its step checks against this node's tables, then replies, calls a queue or commits a guarded
 * transaction. If another change came first the guard fails, and the step runs again on the newer tables. */
#pragma once
#include "broker/routing/vhost.h"
#include "broker/session/state.h"

/* Copies the request to channel->request and runs its step. */
void request_start(struct channel *channel, const struct channel_request *request);
/* Runs the step again, a bounded number of times. */
void request_retry(struct channel *channel);

/* Each ends the request. The reply may point into it. */
void request_reply(struct channel *channel, const struct channel_reply *reply);
void request_succeed(struct channel *channel);
void request_reject(struct channel *channel, const struct error *error);
void request_abandon(struct channel *channel);

/* Takes the transaction. `committed` runs once it is in force on every node. */
void request_submit(struct channel *channel, struct mnesia_txn *txn, void (*committed)(struct channel *channel));
/* The call to pass to a function of this queue's handle. */
struct handle_call *request_call(struct channel *channel, struct handle *queue,
                                 void (*done)(struct handle_call *call, const struct handle_reply *reply));

/* A node without a lease cannot say that a thing is absent. True if that is so now: the step will run again once the
 * node has caught up. */
MUST_USE bool request_catches_up(struct channel *channel);
/* True if the record with this `created` stamp may not have reached every node: the step will run again once it has. */
MUST_USE bool request_awaits_spread(struct channel *channel, uint64_t stamp);
/* Fails with 404, unless the node must catch up first. */
void request_not_found(struct channel *channel, const char *noun, struct slice name);

/* The queue in request->name, if the session has this permission and may use it. Otherwise NULL, and the request has
 * been dealt with; `if_missing` ends it if there is no such queue, or is NULL for 404. */
struct handle *request_queue(struct channel *channel, enum permission permission,
                             void (*if_missing)(struct channel *channel));
/* NULL if it has been deleted. */
const struct vhost *request_vhost(const struct session *session, struct error *error);
/* Fills an empty queue name in. False if the channel has declared no queue, and the request has failed. */
MUST_USE bool request_name_queue(struct channel *channel, struct slice *name);
/* False if `claimant`, a session's id or zero, is not the queue's owner. */
MUST_USE bool request_owns(const struct handle *queue, uint64_t claimant, struct error *error);
/* False if the queue is exclusive to another session. */
MUST_USE bool request_may_use(const struct channel *channel, const struct handle *queue, struct error *error);

/* Explains a result other than success or conflict. */
void request_explain(const struct mnesia *db, enum mnesia_result result, struct error *error);

struct name_room {
    uint8_t bytes[UINT8_MAX];
};

/* The name without carriage returns and line feeds, which RabbitMQ drops from definitions. */
struct slice request_clean_name(struct name_room *room, struct slice name);
/* The prefix, then 22 random characters. */
struct slice request_random_name(const struct channel *channel, struct name_room *room, struct slice prefix);
/* False if the name starts with "amq.". */
MUST_USE bool request_name_free(const char *noun, struct slice name, struct error *error);

/* Logs what the request has changed, and who asked. What is transient comes and goes too often for the info level. */
PRINTF_LIKE(3, 4) void request_log_change(const struct channel *channel, bool durable, const char *format, ...);

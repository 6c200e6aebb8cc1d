/* Every queue of the cluster, as this node knows them: declaring and finding them. handle.h is the way into one. */
#pragma once
#include "broker/queue/types.h"
#include "broker/stats/meter.h"
#include "broker/store/message.h"
#include "broker/store/store.h"
#include "cluster/cluster.h"

#include <jansson.h>

struct queues;
struct handle;

struct queue_spec {
    struct slice vhost, name;
    struct slice arguments; /* A field table. */
    uint64_t owner;         /* For an exclusive queue, its connection: a number that is unique in the cluster. */
    bool durable, auto_delete;
};

/* What applies to a queue. Definitions are borrowed JSON objects, or NULL. */
struct queue_policy {
    const json_t *user, *operator;
};

struct queues_options {
    struct loop *loop;
    const struct log *log;
    struct cluster *cluster;
    struct store *store;
    void *owner; /* For the two functions below. */
    struct queue_policy (*find_policy)(void *owner, struct slice vhost, struct slice name, enum queue_kind kind);
    /* The queues that a dead letter goes to, each once, by its exchange, routing key, CC header and blind keys.
     * The array is borrowed until the next call. */
    size_t (*route)(void *owner, struct slice vhost, const struct message *message, struct handle *const **targets);
    struct stats *stats; /* NULL counts nothing. */
};

/* Makes a handle for each queue in the tables, and follows them from then on. A handle is made before its queue's
 * bindings are reported and lasts until after their deletion is. */
struct queues *queues_new(const struct queues_options *options);
/* Close every session first, and the store and cluster afterwards. */
void queues_free(struct queues *queues);

/* Call when any policy has changed. The queues look theirs up again in this pass. */
void queues_policies_changed(struct queues *queues);

/* Hands this node's mirrored queues to their slaves before a clean stop. `done` runs within a bounded time. */
void queues_hand_over(struct queues *queues, void (*done)(void *owner), void *owner);

/* Borrowed until control returns to the loop, unless the caller takes a reference. NULL if there is none. */
struct handle *queues_find(struct queues *queues, struct slice vhost, struct slice name);
/* Yields each queue once, in no order, then NULL. Start with *position = 0, and finish in the same pass. */
struct handle *queues_next(const struct queues *queues, size_t *position);
size_t queues_count(const struct queues *queues);

/* Each delayed exchange has a *hidden* queue with the exchange's names, which the three functions above leave out.
 * Publishing to it delays a message, and handle_inspect counts those that are pending. */
struct handle *queues_find_delays(const struct queues *queues, struct slice vhost, struct slice exchange);
/* As queues_next, with the hidden queues: for what concerns the copies that nodes hold. */
struct handle *queues_next_with_hidden(const struct queues *queues, size_t *position);
/* Adds to txn the creation of a hidden queue. It goes with the record that names it as its first parent. */
void queues_declare_delays(struct queues *queues, struct slice vhost, struct slice exchange, struct mnesia_txn *txn);

/* Adds to txn the creation of a queue whose master is this node; it conflicts if the name is taken or the virtual host
 * is gone. False, with a reply code in *error, if the arguments are invalid. */
MUST_USE bool queues_declare(struct queues *queues, const struct queue_spec *spec, struct mnesia_txn *txn,
                             struct error *error);

/* False, with a reply code in *error, unless declaring `wanted` would make the queue that exists. Ignores owners. */
MUST_USE bool queue_spec_equivalent(const struct queue_spec *existing, const struct queue_spec *wanted,
                                    struct error *error);

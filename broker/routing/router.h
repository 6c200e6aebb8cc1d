/* This node's index of virtual hosts, exchanges, bindings and policies, which follows the replicated tables.
 *
 * vhost.h, exchange.h, binding.h and policy.h read the index and add changes to a transaction. Whatever they return is
 * borrowed until control returns to the loop. Each `_next` function yields every item once, in no order, then NULL:
 * start with *position = 0, and finish in the same pass. Errors carry a reply code. */
#pragma once
#include "broker/queue/queues.h"

struct router;
struct exchange;

/* Queues and routes need each other, so a node calls router_new, then queues_new with the two functions below, then
 * router_attach, all in one pass. It calls router_free right after queues_free. */
struct router *router_new(struct mnesia *db, const struct log *log);
void router_attach(struct router *router, struct queues *queues);
void router_free(struct router *router);

/* For queues_options, whose `owner` is the router. */
struct queue_policy router_find_policy(void *router, struct slice vhost, struct slice name, enum queue_kind kind);
size_t router_route_by_name(void *router, struct slice vhost, const struct message *message,
                            struct handle *const **targets);

/* The queues that a message reaches from this exchange, each once, by its routing key, CC header and blind keys.
 * The array is borrowed until the next route. */
size_t router_route(struct router *router, const struct exchange *exchange, const struct message *message,
                    struct handle *const **targets);

/* The items of the message's CC header, which are none if it has no such array. */
struct slice router_copy_keys(const struct message *message);
/* Reads the next of those, or of the blind keys, that is a routing key. False at the end. */
bool router_next_key(struct cursor *items, struct slice *key);

/* A number, at a fixed address, that changes whenever an exchange is deleted. While it stays the same, pointers to
 * exchanges stay valid. */
const uint64_t *router_generation(const struct router *router);

/* A *bridge* moves messages from a queue at one end to an exchange at the other: a shovel, or a federation link.
 *
 * Every node works out the same set of bridges from the parameters and the policies, and runs its share of them. A
 * federated queue's link runs where the queue's master is; any other runs on a node that its name picks among those on
 * duty. Two nodes may briefly run the same bridge, which repeats messages at worst. */
#pragma once
#include "broker/session/sessions.h"

struct bridges;
struct contexts;
struct logins;
struct net;

struct bridges_options {
    struct loop *loop;
    struct net *net;
    const struct log *log;
    struct cluster *cluster;
    struct queues *queues;
    struct router *router;
    struct sessions *sessions;
    struct logins *logins;
    const char *cluster_name; /* Borrowed, and read afresh for each connection. */
    uint32_t max_message_bytes;
    struct contexts *contexts; /* bridges_new sets it in its copy. */
};

struct bridges *bridges_new(const struct bridges_options *options);
/* Call it before sessions_free. */
void bridges_free(struct bridges *bridges);

/* A new array with a row for each of this node's shovels, or federation links, in the form of RabbitMQ's API. */
json_t *bridges_rows(const struct bridges *bridges, bool shovels);
/* Has the bridge whose row has this `id` connect anew. Does nothing if it is not on this node. */
void bridges_restart(struct bridges *bridges, struct slice id);

/* One node, assembled from its settings.
 *
 * The *base* (data directory, store, cluster) lasts as long as the node, so an operator can always reach it. The
 * *broker* is all that rests on the replicated tables. It exists while they can be trusted, and is built anew when the
 * node changes cluster. Clients are let in once the broker exists and has been *provisioned* with its first
 * definitions, and while the mode is NODE_SERVING. */
#pragma once
#include "broker/auth/access.h"
#include "broker/auth/login.h"
#include "broker/node/alarms.h"
#include "broker/node/chronicle.h"
#include "broker/node/front.h"
#include "broker/session/sessions.h"
#include "cluster/lifecycle.h"

struct broker {
    struct stats *stats;
    struct router *router;
    struct queues *queues;
    struct access *access;
    struct logins *logins;
    struct sessions *sessions;
    struct alarms *alarms;
    struct bridges *bridges;
    struct ports *ports;
    char cluster_name[CLUSTER_NAME_BYTES];
};

/* In the last two the node has no clients and no master that another could have, but it still votes and mirrors. */
enum node_mode { NODE_SERVING, NODE_DRAINED, NODE_APP_STOPPED };

struct node_hooks {
    void *owner;
    /* Create the first definitions, then call node_provisioned or node_fail. */
    void (*on_provision)(void *owner);
    /* The broker is about to be freed. Let go of it, and give up provisioning. */
    void (*on_broker_end)(void *owner);
};

/* Whoever serves HTTPS, if anyone does. */
struct node_https {
    void *owner;
    bool (*reload_tls)(void *owner, struct error *error);
};

/* Others read these fields, and change only `hooks` and `https`, before the loop runs, `alarm_limits` and the logs. */
struct node {
    struct loop *loop;
    struct log log;
    struct log_losses log_losses;
    struct client_logs client_logs;
    const struct settings *settings;
    struct node_hooks hooks;
    struct node_https https;
    struct net *net;
    struct store *store;
    struct cluster *cluster;
    struct broker *broker; /* NULL while there is none. */
    struct front front;
    struct alarm_limits alarm_limits;
    uint64_t total_memory_bytes, descriptor_limit, started_ms;
    int directory_fd;
    enum node_mode mode;
    enum { NODE_BARE, NODE_PROVISIONING, NODE_PROVISIONED } stage;
    bool listening, leaving, handing_over, stopping;
    bool suspended;       /* It is `listening`, but for now only to the clients that it has. */
    struct error failure; /* Its text is empty unless the node gave up. */

    struct cluster_watcher watcher;
    struct chronicle chronicle;
    struct mnesia_subscriber parameters;
    struct cluster_op stop;
    struct task advance;
};

/* The settings, completed by place.h, are borrowed until node_free. */
struct node *node_open(struct loop *loop, const struct settings *settings, struct error *error);
/* Logs the start, and the settings that are unused. */
void node_announce(const struct node *node);
/* Call once the loop has stopped. */
void node_free(struct node *node);

/* Reads the certificates and keys again, for new connections. On failure the old ones stay in use. */
MUST_USE bool node_reload_tls(struct node *node, struct error *error);

void node_provisioned(struct node *node);
/* Any other mode than NODE_SERVING closes the clients at once. */
void node_set_mode(struct node *node, enum node_mode mode);
/* A node that is leaving has no clients either, and its copies of queues move to the others. */
void node_set_leaving(struct node *node, bool leaving);
/* What those two ask of the cluster. */
enum duty node_duty(const struct node *node);
/* Closes the AMQP ports and keeps their clients, or opens them again. Does nothing unless the node is `listening`. */
void node_suspend_listeners(struct node *node, bool suspended);
/* For the last moment in a cluster. Closes the clients, and sets `handing_over` until the masters that have any
 * synchronised slave have gone, and the other nodes have what the clients left. */
void node_withdraw(struct node *node);

/* Closes the clients, hands over the queues, ends the session, and then stops the loop. Safe to repeat. */
void node_stop(struct node *node);
/* As node_stop, and keeps the first cause in `failure`. */
void node_fail(struct node *node, const struct error *cause);

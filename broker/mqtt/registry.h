/* Which connection has each client id, on any node, and what becomes of its MQTT session when the connection ends.
 *
 * An MQTT session is a record in a replicated table and up to two queues, whose bindings are its subscriptions. A
 * connection *claims* the record, which ousts the one that had it. The cluster's leader looks after the records that
 * nobody holds: it publishes their wills when they are due, and deletes them with their queues when they expire. */
#pragma once
#include "broker/mqtt/will.h"

#define REGISTRY_QUEUE_PREFIX "mqtt-subscription-"

/* So that the names of a session's queues have at most 255 bytes. */
enum { REGISTRY_MAX_CLIENT_ID_BYTES = UINT8_MAX - (sizeof REGISTRY_QUEUE_PREFIX "qos0" - 1) };

#define REGISTRY_NEVER_EXPIRES UINT32_MAX

struct registry;
struct claim;

struct registry *registry_new(struct cluster *cluster, const struct will_options *wills);
/* Release every claim first. */
void registry_free(struct registry *registry);

struct queue_name_room {
    char bytes[UINT8_MAX + 1];
};

/* The queue for the session's subscriptions of this QoS. The result points into *room. */
struct slice registry_queue_name(struct queue_name_room *room, struct slice client_id, uint8_t qos);

struct claim_request {
    struct slice vhost, client_id;
    struct slice will; /* From will_encode, or empty. */
    bool clean;        /* Discard the session that the id has. */
    uint32_t expiry_s; /* How long the session outlives the connection. */
    void *owner;
    /* Neither runs inside a function of this header. `present` says that an earlier session goes on, and has lost no
     * queue: otherwise the client must subscribe again. */
    void (*on_claimed)(void *owner, const struct error *error, bool present);
    void (*on_ousted)(void *owner);
};

/* Copies the request. NULL, with the cause in *error, if the cluster cannot keep the session. */
struct claim *claim_new(struct registry *registry, const struct claim_request *request, struct error *error);
/* Says which queues the client counts on, by QoS. The record learns of it at the release. */
void claim_note_queues(struct claim *claim, const bool used[2]);
/* Ends the callbacks and frees the claim. With `will_due`, its will is published, now or after its delay. */
void claim_release(struct claim *claim, uint32_t expiry_s, bool will_due);

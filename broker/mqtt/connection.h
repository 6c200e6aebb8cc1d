/* One MQTT client. Private to the front end, whose files share its work:
 *
 *   server.c     its life, and which file gets each packet
 *   connect.c    from CONNECT to CONNACK
 *   publish.c    what the client publishes, and its acknowledgements
 *   subscribe.c  its queues and their bindings
 *   deliver.c    what it receives, live or retained */
#pragma once
#include "broker/mqtt/registry.h"
#include "broker/mqtt/server.h"
#include "common/map.h"

#define MQTT_QOS0_CONSUMER SLICE("mqtt-qos0")
#define MQTT_QOS1_CONSUMER SLICE("mqtt-qos1")

struct mqtt_server {
    struct mqtt_options options;
    struct slice exchange;
    struct retained *retained;
    struct registry *registry;
    struct list clients;
    struct buf scratch; /* For a reply. */
    bool stopping;
};

/* One binding to one of the session's queues. */
struct mqtt_subscription {
    struct slice key, arguments;     /* Owned. */
    struct mqtt_subscription *older; /* With the same key. */
    struct list wildcard;            /* Linked if it is listed and its key has one. */
    bool listed;
    uint8_t qos;
    bool no_local, retain_as_published;
    uint32_t id; /* Zero if it has none. */
    struct retained_walk walk;
    struct list replay; /* Linked while its retained messages are to be sent. */
    bool replaying;     /* The walk has begun. */
};

/* A SUBSCRIBE or UNSUBSCRIBE in progress. */
struct mqtt_change {
    struct caller *client;
    enum mqtt_type type;
    uint16_t packet_id;
    uint32_t subscription_id;
    struct slice filters; /* Owned. */
    struct cursor rest;
    struct mqtt_filter filter;
    struct mqtt_subscription *added; /* For the present filter. Not in the list until it is bound. */
    struct mqtt_subscription *doomed;
    bool existed;
    struct buf reasons;
    struct mnesia_call barrier;
};

struct mqtt_connection {
    struct caller client;
    struct mqtt_server *server;
    uint8_t version; /* Zero before CONNECT. */
    bool connected;  /* It has had its CONNACK. */
    bool clean, id_assigned, session_present, will_due;
    uint16_t keep_alive_s, window; /* The most deliveries that may await a PUBACK. */
    uint32_t expiry_s, max_delivery_bytes;
    struct buf will; /* Until it is claimed. */
    struct claim *claim;

    struct ring owed;     /* Acknowledgements, in the order of their publishes. */
    uint64_t owed_serial; /* Of the first of them. */
    struct retainer retainer;
    struct idmap aliases;
    bool unroutable; /* The publish under way came back. */

    struct map subscriptions; /* The newest of each key. */
    struct list wildcards, replays;
    uint32_t subscription_count, with_options; /* How many there are, and how many change what is delivered. */
    bool consuming[2];                         /* By QoS. */
    uint8_t opening_qos;
    struct mqtt_change *change;

    struct idmap in_flight; /* By packet id. */
    uint16_t last_packet_id;
    uint32_t retained_in_flight;
    struct task replay;
};

static inline struct mqtt_connection *mqtt_connection_of(struct caller *client)
{
    return CONTAINER_OF(client, struct mqtt_connection, client);
}

/* server.c */
void mqtt_reply(struct mqtt_connection *conn, enum mqtt_type type, struct slice body);
/* The reason code for an error of the session's, or of the front end's own. */
uint8_t mqtt_reason_of(const struct error *error);

/* connect.c */
void mqtt_connect(struct mqtt_connection *conn, const struct mqtt_packet *packet);
void mqtt_on_open(struct caller *client);
void mqtt_refuse_connect(struct mqtt_connection *conn, const struct error *error);

/* publish.c */
/* False if the packet must wait. */
bool mqtt_publish(struct mqtt_connection *conn, struct mqtt_packet *packet);
void mqtt_on_release(struct mqtt_connection *conn, uint16_t packet_id);
void mqtt_on_confirm(struct caller *client, bool accepted);
void mqtt_on_retained(struct retainer *retainer, uint64_t token, bool stored);
void mqtt_on_return(void *owner, int code, const struct message *message);
void mqtt_publish_deinit(struct mqtt_connection *conn);

/* subscribe.c */
/* Reads the subscriptions of the queue of this QoS, and consumes from it. A request. */
void mqtt_resume_queue(struct mqtt_connection *conn, uint8_t qos);
void mqtt_change_subscriptions(struct mqtt_connection *conn, const struct mqtt_packet *packet);
/* Goes through the subscriptions that match the routing key. Start with NULL, which is also the end. */
const struct mqtt_subscription *mqtt_next_match(const struct mqtt_connection *conn, struct slice key,
                                                const struct mqtt_subscription *previous);
/* True if a `no local` subscription matches the routing key. */
bool mqtt_shuns_own(const struct mqtt_connection *conn, struct slice key);
void mqtt_subscriptions_deinit(struct mqtt_connection *conn);

/* deliver.c */
void mqtt_on_deliver(void *owner, const struct channel_delivery *delivery);
void mqtt_on_acknowledged(struct mqtt_connection *conn, uint16_t packet_id, uint8_t reason);
/* Sends the retained messages that are due and have room, and after the last lets live ones flow. */
void mqtt_replay(struct caller *client);
void mqtt_deliver_deinit(struct mqtt_connection *conn);

/* The inside of the router, for the files of this folder. */
#pragma once
#include "broker/amqp/reply.h"
#include "broker/queue/delay.h"
#include "broker/routing/binding.h"
#include "broker/routing/exchange.h"
#include "broker/routing/policy.h"
#include "broker/routing/vhost.h"
#include "broker/store/tables.h"
#include "common/map.h"

/* The first byte of every record's value here. */
enum { RECORD_VERSION = 1 };

/* Keeps one table's part of the index. `add` is false if the record is malformed. */
struct follower {
    struct mnesia_subscriber subscriber;
    struct router *router;
    struct map *items; /* By record key. */
    const struct table_ops {
        uint8_t table;
        const char *noun;
        bool (*add)(struct follower *follower, const struct mnesia_record *record, struct cursor *value);
        void (*remove)(struct follower *follower, void *item);
    } * ops;
};

extern const struct table_ops vhost_table, exchange_table, binding_table, policy_tables[POLICY_KINDS];

/* The state of routing one message. Whatever is marked with `serial` has been seen. */
struct route {
    uint64_t serial;
    const struct message *message;
    struct slice headers;
    struct handle **queues;
    size_t count, capacity;
    struct exchange *waiting; /* Reached and not yet asked, linked by next_waiting. */
    bool matched;             /* The exchange being asked had a matching binding. */
};

struct router {
    struct mnesia *db;
    const struct log *log;
    struct queues *queues;
    struct map vhosts, exchanges, bindings, policies[POLICY_KINDS];
    struct map rankings[POLICY_KINDS]; /* By virtual host. */
    struct follower followers[3 + POLICY_KINDS];
    size_t following;
    uint64_t generation, policy_generation;
    struct route route;
};

struct exchange {
    const struct exchange_type *type; /* Of a delayed one, its x-delayed-type. */
    void *index;                      /* The type's own. NULL while there are no bindings. */
    uint64_t mark;
    bool delayed;
    struct exchange *next_waiting;
    size_t bindings;
    struct slice alternate; /* Its name, as of this generation of the policies. */
    uint64_t policy_generation;
    struct exchange_spec spec;
    struct slice key;
    uint64_t identity;
};

struct binding {
    struct list link; /* For the source's type, as are `place` and `position`. */
    struct handle *queue;
    uint64_t *queue_mark;
    struct exchange *exchange; /* The destination, if it is no queue. */
    union {
        void *place;
        size_t position;
    };
    struct exchange *source;
    struct binding_spec spec;
    struct slice key;
    uint64_t identity;
};

struct exchange_type {
    const char *name;
    bool by_key;            /* `match` runs for each of the message's keys, not just once. */
    uint32_t feature_level; /* That every member must have before one is declared. */
    /* Optional. They check an exchange's arguments, and a binding. */
    bool (*valid)(struct slice arguments, struct error *error);
    bool (*accepts)(const struct binding_spec *spec, struct error *error);
    /* The index is a zeroed block of this size, which must hold nothing else once the last binding is removed. */
    size_t index_bytes;
    void (*bind)(void *index, struct binding *binding);
    void (*unbind)(void *index, struct binding *binding);
    /* Calls route_follow for each binding that matches, perhaps more than once. */
    void (*match)(void *index, struct slice key, struct route *route);
};

extern const struct exchange_type direct_exchange, fanout_exchange, topic_exchange, headers_exchange,
    consistent_hash_exchange;

/* The type that routes for it. NULL if there is none. */
const struct exchange_type *exchange_type_of(const struct exchange_spec *spec);

void route_follow(struct route *route, const struct binding *binding);
/* Follows a list of bindings, linked by `link`. */
void route_follow_all(struct route *route, const struct list *bindings);

/* Where the messages go that match no binding, or NULL. */
struct exchange *exchange_alternate(const struct router *router, struct exchange *exchange);

/* Appends compact JSON to a record's value, or reads the rest of one. NULL unless that is an object. */
void record_put_json(struct buf *value, const json_t *object);
json_t *record_json(struct cursor *value);

/* The scoped key's two parts. False if it is malformed. */
MUST_USE bool record_scope(struct slice key, struct slice *vhost, struct slice *name);

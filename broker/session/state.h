/* The inside of sessions and channels, for the files of this folder. */
#pragma once
#include "broker/amqp/reply.h"
#include "broker/auth/access.h"
#include "broker/routing/exchange.h"
#include "broker/session/channel.h"
#include "broker/session/spread.h"
#include "broker/session/unacked.h"
#include "broker/stats/stats.h"
#include "broker/store/tables.h"
#include "common/map.h"

struct sessions {
    struct sessions_options options;
    struct mnesia *db;
    uint64_t first_id, next_id; /* This process's session ids run from a random start. */
    struct idmap by_id;         /* Until they are closed. */
    struct list alive, closed;  /* A closed session lingers while its channels do. */
    size_t listed;
    size_t clients;         /* Those of them that are not trusted, which max_connections limits. */
    uint64_t pending_bytes; /* Of all sessions, */
    size_t awaiting;        /* and how many have any. */
    char *alarm;
    struct blob_pool *messages;

    struct cluster_watcher cluster_watcher;
    struct access_watcher access_watcher;
    struct mnesia_subscriber vhost_subscriber, user_subscriber, queue_subscriber;
    struct task recount;
    struct spread spread;

    struct idmap exclusive_queues; /* By the queue's identity. */
    struct idmap inboxes;          /* Direct reply-to consumers, by token. */
    struct list probes;            /* Channels that await a peer's word on an inbox. */
    struct list link_waiters;      /* Sessions whose direct replies filled a link. */
    uint64_t next_probe;
};

/* What a connection counts towards. */
enum quota { QUOTA_VHOST, QUOTA_USER, QUOTAS };

struct session {
    struct sessions *sessions;
    const struct session_ops *ops;
    void *owner;
    uint64_t pending_bytes; /* Of publishes that await their outcome. */
    bool throttled, blocked, congested;
    bool trusted, hidden, open, closed;
    uint64_t overshoot_bytes; /* Delivered since it became congested. */
    struct list stalled;      /* Subscriptions that congestion paused. */

    struct list getters; /* Channels whose get awaits its turn. */
    uint32_t gets;       /* That are with their queues. */
    struct task admit_gets;

    struct list link, link_wait;
    uint64_t id, connected_wall_ms;
    struct slice name, client_id;
    struct principal who;
    struct meter meter; /* Zeroed unless it is open and listed. */
    struct list channels, closed_channels;
    uint32_t channel_count;
    uint64_t transaction_bytes;
    struct map permits;
    uint64_t permits_generation;

    struct list exclusive_queues;
    void (*finished)(void *owner);
    struct mnesia_call admission;
    enum quota admitting;
    bool counted[QUOTAS];
    char *eviction;
    struct task resume, evict, reap;
};

enum channel_mode { MODE_PLAIN, MODE_CONFIRM, MODE_TRANSACTION };

/* The exchange of the last publish, good while both generations stand. */
struct publish_target {
    const struct exchange *exchange;
    struct meter *meter;
    struct slice name;
    const uint64_t *router_generation;
    uint64_t router_seen, access_seen;
    bool topics_limited;
};

/* Publishes whose outcome matters. They have serial numbers from 1. */
struct receipts {
    struct ring ring;
    uint64_t retired;      /* The serial before the ring's first. */
    uint64_t complete;     /* Every serial up to this one has its outcome. */
    uint64_t confirm_base; /* The last serial before confirm mode. */
    struct ring early;     /* Serials that completed in this pass, ahead of an earlier one. */
    struct task report;
};

struct transaction {
    struct ring publishes, settlements;
    uint64_t bytes;
    bool committing, refused;
    struct task step; /* Dispatches more of a commit. */
};

/* A request's arguments, kept so that it can start again after a conflict. Each kind uses some of them. */
struct channel_request {
    void (*step)(struct channel *channel);      /* Checks and acts. It may run several times. */
    void (*committed)(struct channel *channel); /* NULL while the transaction is only a barrier. */
    struct slice name, second, key, arguments;
    bool durable, exclusive, auto_delete, internal, to_exchange, if_unused, if_empty, no_ack, server_named;
    bool caught_up;
    unsigned attempts;
    uint64_t latest_stamp; /* When its transaction was submitted. */
};

struct channel {
    struct session *session;
    struct sessions *sessions;
    const struct channel_ops *ops;
    void *owner;
    bool closed, flow_stopped, prefetch_reached;
    enum channel_mode mode;
    struct meter meter;

    struct publisher publisher;
    uint64_t pending; /* Outcomes still to come. */
    struct publish_target target;
    struct receipts receipts;

    uint64_t last_tag;
    struct unacked unacked;
    uint32_t prefetch, global_prefetch;
    struct timer retune; /* Pending while a new `prefetch` may be meant for the next consumer only. */
    bool retunes;        /* Since its last basic.consume, it has changed the prefetch of running consumers. */
    uint64_t prefetched; /* Unsettled deliveries to consumers. */
    struct timer ack_timer;
    struct list subscriptions, leaving;
    struct map by_tag;
    struct subscription *inbox;
    struct transaction transaction;

    struct channel_request *request;
    struct list get_wait;
    bool getting;
    struct mnesia_call commit;
    struct handle_call call;
    struct handle *called; /* The queue that `call` is for. */
    struct {
        struct list link;
        uint64_t id, node;
    } probe;

    struct list link;
    uint16_t number;
    struct slice last_queue;
    struct task reap;
};

/* A consumer, as its channel knows it. */
struct subscription {
    struct channel *channel;
    struct handle *queue;      /* NULL for direct reply-to. */
    struct consumer *consumer; /* NULL once the queue has let go of it. */
    struct slice tag, arguments;
    uint32_t prefetch;
    bool no_ack, exclusive, paused;
    struct list link, stall;
    struct handle_call call;
    uint64_t token; /* Its part of a direct reply-to address. */
};

/* Counts one message on both. */
static inline void channel_count(struct channel *channel, struct handle *queue, enum statistic stat)
{
    meter_add(&channel->meter, stat, 1);
    meter_add(handle_meter(queue), stat, 1);
}

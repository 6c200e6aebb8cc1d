/* All the client sessions of one node: what they share, and what an operator sees of them. session.h is one of them. */
#pragma once
#include "broker/routing/router.h"
#include "broker/session/client_logs.h"

struct access;
struct sessions;

struct sessions_options {
    struct loop *loop;
    const struct log *log;
    struct client_logs *client_logs;
    struct cluster *cluster;
    struct queues *queues;
    struct router *router;
    struct access *access;
    struct stats *stats;
    uint64_t consumer_timeout_ms;   /* For queues that set none. Zero means no limit. */
    uint64_t max_transaction_bytes; /* Of one session's uncommitted messages. */
    uint64_t max_connections;       /* To this node. */
};

struct sessions *sessions_new(const struct sessions_options *options);
/* Front ends close their sessions first. Call it before queues_free, and run no pass of the loop in between. */
void sessions_free(struct sessions *sessions);

/* Blocks publishers, with a reason such as "low on memory", which is copied. NULL unblocks them. */
void sessions_set_alarm(struct sessions *sessions, const char *reason);

/* What the visitors below are shown is borrowed for the call. They must not close anything. */
struct session_info {
    uint64_t id; /* Unique in the cluster. An exclusive queue's `owner`. */
    struct slice name, user, vhost;
    const char *state; /* running, flow, blocking or blocked. */
    uint64_t connected_wall_ms;
    uint32_t channels;
    const struct meter *meter;
    const struct session *session; /* For session_describe. */
};

struct channel_info {
    const struct session_info *session;
    uint16_t number;
    bool confirm, transactional;
    uint32_t consumers, prefetch, global_prefetch;
    uint64_t unacked, unconfirmed, uncommitted_messages, uncommitted_acks;
    const struct meter *meter;
};

struct consumer_info {
    const struct channel_info *channel;
    struct slice queue, tag;
    struct slice arguments; /* A field table. */
    uint32_t prefetch;
    bool no_ack, exclusive;
};

/* Each function is optional. */
struct sessions_visitor {
    void (*on_session)(void *owner, const struct session_info *info);
    void (*on_channel)(void *owner, const struct channel_info *info);
    void (*on_consumer)(void *owner, const struct consumer_info *info);
    /* For a visit in parts: the last session of the part before, and how many to show. Zero means all. */
    uint64_t after_id;
    size_t most;
};

/* Shows this node's open sessions, oldest first, except hidden ones. Returns the next part's after_id, or zero. */
uint64_t sessions_visit(const struct sessions *sessions, const struct sessions_visitor *visitor, void *owner);
size_t sessions_count(const struct sessions *sessions);

/* Adds the front end's own columns, such as peer_host and frame_max, to a JSON object. */
void session_describe(const struct session *session, json_t *row);

/* An empty field, or a zero id, matches every session that is not hidden. */
struct session_filter {
    uint64_t id;
    struct slice name, user, vhost;
};

/* Has the front ends close the matching sessions with 320 and this text, later in this pass. Returns how many. */
size_t sessions_evict(struct sessions *sessions, const struct session_filter *filter, const char *reason);

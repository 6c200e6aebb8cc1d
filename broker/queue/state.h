/* The node's queues and their handles, as the files of this folder share them. master.h is the other side. */
#pragma once
#include "broker/queue/protocol.h"
#include "broker/queue/rules.h"
#include "cluster/mirror.h"
#include "common/log_gate.h"
#include "common/map.h"
#include "common/ring.h"

/* How long a handle waits for a master that makes no progress, and a master for a node that it cannot reach. */
enum { PATIENCE_MS = 30000 };

/* New masters wait here until every node has attached what it holds. One round runs at a time. */
struct roll_call {
    struct list called, waiting; /* Of struct queue: those of this round, and of the next. */
    uint32_t round;
    size_t absent_count;
    uint64_t absent[CLUSTER_MAX_MEMBERS];
    size_t owed_count;
    struct {
        uint64_t node;
        uint32_t round;
    } owed[CLUSTER_MAX_MEMBERS]; /* Other nodes' calls that this one has yet to answer. */
    struct task step;
    struct timer deadline;
};

struct hand_over {
    void (*done)(void *owner); /* NULL while none runs. */
    void *owner;
    uint64_t deadline_ms;
    struct timer poll;
};

struct queues {
    struct queues_options options;
    struct groups *groups;
    struct map by_key;
    size_t hidden_count;
    struct handle *recent; /* Publishes come in runs for one queue. */
    struct list retired;   /* Handles of deleted queues that are still referred to. */
    struct list busy;      /* Handles that may be waiting for their master. */
    struct list blocked;   /* Handles that wait for a link to drain. */
    struct list severed;   /* Attachments whose link is down, oldest first. */
    struct list choked;    /* Attachments that wait for a link to drain. */
    struct list parcels;   /* Dead letters on their way to one target. */
    struct list browsers;
    uint32_t tokens;
    bool stopping;
    bool orphans_destroyed; /* The stored copies that no row names. */
    struct roll_call roll_call;
    struct hand_over hand_over;
    struct timer sweep;
    struct task refresh;
    struct store_waiter slave_waiter;
    struct cluster_watcher watcher;
    struct log_gate events;
    char title[2 * UINT8_MAX + 32];
};

enum handle_state { HANDLE_DETACHED, HANDLE_ATTACHING, HANDLE_OPEN };

struct handle {
    uint64_t route_mark;
    struct meter meter;
    struct attachment *local; /* Set while it is open to a master on this node. */
    struct ring ops;          /* Of struct op: all that the master has not confirmed. */
    uint32_t sent;            /* How many of those went to this attachment. */
    uint32_t refs;
    uint64_t last_number, highest_sent;
    enum handle_state state;
    enum group_health health;
    struct queues *queues;
    struct group *group; /* NULL once deleted. */
    struct queue *queue; /* Set while the master is on this node. */
    struct wire_end master;
    uint64_t session;            /* Of this node, when it last attached. */
    uint64_t epoch, master_node; /* Of the master that it last knew. */
    bool owes_attach;            /* It has dropped ops, so the master may know of consumers that are gone. */
    bool failed_over;
    bool damage_logged;

    struct ranges held; /* Delivered here, and not yet sent back as settled. */
    uint32_t lease;     /* Holds from before the node lost its session have an older one. */
    uint32_t last_consumer;
    struct idmap consumers;
    struct consumer *recent;
    struct list requests; /* Oldest first. */

    uint64_t progress_ms;
    uint64_t handed_over_by_ms; /* The deadline of the hand-over in which it last left this node. */
    struct task pump;
    struct list busy, blocked, retired;
    struct rules rules;
    struct queue_spec spec; /* Points into `bytes`. */
    struct slice key;
    uint8_t bytes[];
};

/* queues.c */
void queues_start_sweep(struct queues *queues);
/* Valid until the next call. */
const char *queues_title(struct queues *queues, const struct handle *handle);

/* roll_call.c */
void roll_call_join(struct queues *queues, struct list *queue_link);
/* Call when a member has gone down, or with the node whose link has come up. */
void roll_call_review(struct queues *queues, uint64_t linked);
void roll_call_receive(struct queues *queues, uint64_t node, uint8_t kind, uint32_t round);

/* hand_over.c: call when this node has become a master. */
void hand_over_include(struct handle *handle);

/* handle.c. Only the functions named handle_on_ run clients' callbacks. */
/* NULL if the definition cannot be read. */
struct handle *handle_new(struct queues *queues, struct group *group, struct slice definition);
/* The queue is gone. Drops the first reference. */
void handle_retire(struct handle *handle);
/* Frees a retired handle that has no references, and drops what is pending without a word. */
void handle_free(struct handle *handle);
void handle_detach(struct handle *handle);
/* Call when the row, the members, a link or the rules have changed. */
void handle_review(struct handle *handle);
/* Has the handle look at what it should send, in this pass. */
void handle_wake(struct handle *handle);
/* Gives the op its number and queues it. */
uint64_t handle_push(struct handle *handle, struct op op);
/* As handle_publish, with the flags of OP_PUBLISH. */
MUST_USE enum outcome handle_forward(struct handle *handle, struct blob *message, uint8_t flags,
                                     struct publisher *publisher, uint64_t token);
/* Keeps an op from being sent again. */
void handle_strike(struct handle *handle, uint64_t number);
bool handle_confirmed(const struct handle *handle, uint64_t number);

void handle_on_sweep(struct handle *handle);
void handle_on_session_lost(struct handle *handle);
void handle_on_open(struct handle *handle, struct attachment *local);
void handle_on_confirmed(struct handle *handle, uint64_t number);
void handle_on_refused(struct handle *handle, struct range numbers, enum outcome outcome);
/* An event from another node. False if it is malformed. */
bool handle_on_event(struct handle *handle, uint8_t kind, struct cursor *c);

/* handle_requests.c */
void requests_start(struct handle *handle, struct op op, struct handle_call *call);
/* A copy of a field table, for an op. A request takes its own reference. */
struct blob *requests_keep_arguments(struct slice table);
/* Queues again the requests that a former attachment took and did not answer. */
void requests_reissue(struct handle *handle);
void requests_discard(struct handle *handle);
void requests_on_confirmed(struct handle *handle);
void requests_on_failure(struct handle *handle, const struct error *error);
/* `entry` is NULL unless it answers OP_GET with a message. */
void handle_on_answer(struct handle *handle, const struct answer *answer, const struct entry *entry);

/* handle_consumers.c */
/* Appends a restoration for each consumer that a master has accepted. */
void consumers_restore(struct handle *handle, struct buf *out);
/* Completes OP_CREDIT or accounts for OP_SETTLE, as it is sent. */
void consumers_sending(struct handle *handle, struct op *op);
/* A master has accepted the consumer with this answer, or with NULL, has not. */
void consumers_establish(struct handle *handle, uint32_t id, const struct answer *answer);
void consumers_discard(struct handle *handle);
/* Cancels the accepted consumers, or only those that asked to be at a failover. */
void consumers_on_loss(struct handle *handle, bool failover);
/* False if the consumer is paused or gone, in which case an op that says so follows. *at_once is false if a delivery
 * would be parked behind others. */
bool handle_wants(struct handle *handle, uint32_t id, bool *at_once);
/* With `settled`, the master has already removed the entry. */
void handle_on_delivery(struct handle *handle, uint32_t id, const struct entry *entry, bool settled);
void handle_on_evicted(struct handle *handle, uint32_t id);

/* The cluster as the layers above use it: who is in it, who is up, and links to them.
 * lifecycle.h opens, joins and leaves one, and rpc.h makes calls across it.
 *
 * A member's *incarnation* is its boot count. Its *session* lasts from the transaction that declares it up to the one
 * that declares it down; a node that restarts, or was wrongly declared down, gets a new one. Members and sessions are
 * read from the replicated tables, so every node sees the same changes in the same order. */
#pragma once
#include "common/buf.h"
#include "mnesia-lite/mnesia.h"

struct cluster;
struct link;

enum { CLUSTER_MAX_MEMBERS = 32 };

/* How much of the queues' work a member is to be given. The numbers never change. */
enum duty {
    DUTY_FULL,
    DUTY_RESTING, /* No master that another node could have. */
    DUTY_LEAVING, /* No copy at all. */
};

struct member {
    uint64_t id;          /* Random, and never zero. */
    uint64_t incarnation; /* Of its latest session. */
    uint64_t session;     /* Zero while it is down. A later session has a greater number. */
    uint64_t started_wall_ms;
    const char *name, *host;
    uint16_t port;
    bool ram;
    enum duty duty; /* DUTY_FULL while it is down. */
};

struct mnesia *cluster_db(const struct cluster *cluster);
/* The ids of this node and of its cluster. Both change after on_blank. The cluster's is zero until it is in one. */
uint64_t cluster_self(const struct cluster *cluster);
uint64_t cluster_id(const struct cluster *cluster);
uint64_t cluster_incarnation(const struct cluster *cluster);
/* This process's session, or zero while it has none. */
uint64_t cluster_session(const struct cluster *cluster);
/* True once the node may take clients: its tables can be trusted and, if a majority exists, this process has its
 * session. A disk node that finds no majority is ready after a few seconds, with the tables that it last knew. It turns
 * false only before the node turns blank, and when the node learns that its cluster has forgotten it. */
bool cluster_ready(const struct cluster *cluster);
/* True on the Raft leader, which does the chores that belong to no node. */
bool cluster_leading(const struct cluster *cluster);

/* Members are borrowed until control returns to the loop. They are numbered oldest first. NULL if there is none. */
size_t cluster_size(const struct cluster *cluster);
const struct member *cluster_member_at(const struct cluster *cluster, size_t index);
const struct member *cluster_member(const struct cluster *cluster, uint64_t id);

/* The highest that every member understands. New rows and frames wait for it. */
uint32_t cluster_feature_level(const struct cluster *cluster);

/* Parents for records. The first is deleted when this node's session ends, and the second when the whole cluster has
 * restarted. Their keys are borrowed until control returns to the loop. Both are missing while there is no session. */
struct mnesia_ref cluster_session_ref(const struct cluster *cluster);
struct mnesia_ref cluster_uptime_ref(const struct cluster *cluster);

/* Embed a watcher in its owner. Each callback is optional, and none runs inside a function of this header. */
struct cluster_watcher {
    struct list link;
    /* cluster_ready changed. When it turns false, close the clients before returning. */
    void (*on_ready)(struct cluster_watcher *watcher, bool ready);
    /* The node is changing cluster, so stamps may repeat. Before this: on_ready(false), every link went down, and every
     * record was deleted with its subscribers told. Discard all that is stored under a stamp, durably, before
     * returning; only then does the node take a new id and new records. After a crash in between, it runs again at the
     * start. */
    void (*on_blank)(struct cluster_watcher *watcher);
    /* A member, a session or the leader changed. Runs before any link frame that was sent after the change. */
    void (*on_members)(struct cluster_watcher *watcher);
    /* This process's session was ended by the others, who have dealt with all that its clients held. */
    void (*on_session_lost)(struct cluster_watcher *watcher);
    /* The bulk link to a member came up, or went down and lost the frames in flight. Up and down alternate. */
    void (*on_link)(struct cluster_watcher *watcher, uint64_t node, bool up);
    /* That link was congested and no longer is. */
    void (*on_drain)(struct cluster_watcher *watcher, uint64_t node);
};

void cluster_watch(struct cluster *cluster, struct cluster_watcher *watcher);
void cluster_unwatch(struct cluster_watcher *watcher);

/* Bulk frames go to the service of this number on the peer. The numbers never change. */
enum link_service { LINK_MIRROR = 1, LINK_HANDLE = 2, LINK_DIRECT_REPLY = 3, LINK_SERVICES };

enum { LINK_MAX_FRAME_BYTES = 1 << 30 };

/* Frames arrive in order, and only once the receiver has applied every transaction that the sender had applied.
 * The frame is borrowed. Return false if it is malformed, which closes the link. */
void cluster_serve(struct cluster *cluster, enum link_service service,
                   bool (*on_frame)(void *owner, uint64_t node, struct slice frame), void *owner);

/* The bulk link to a member, valid until on_link reports it down. NULL while it is down, and for this node.
 * None is up, and no frame arrives, while this node is not ready.
 * A link goes down when it closes or its peer is suspect, and is dialled again by itself: through a third member, if
 * only that one hears the peer. It goes down and up again when its route changes. */
struct link *cluster_link(const struct cluster *cluster, uint64_t node);

/* Append one frame's bytes to the result, then call link_end. */
struct buf *link_begin(struct link *link, enum link_service service);
void link_end(struct link *link);
/* True while the sender should hold back what can wait. on_drain follows. */
bool link_congested(struct link *link);

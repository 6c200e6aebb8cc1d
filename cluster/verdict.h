/* What a node concludes from who hears whom. Pure functions: no sockets, clocks or tables.
 *
 * Each node sends its peers a *report* of whom it hears. A *view* is the members with the latest report of each one
 * that this node hears, its own included. */
#pragma once
#include "cluster/cluster.h"

/* A node links to members, and to nodes of its cluster that its tables do not show yet. */
enum { MAX_PEERS = 2 * CLUSTER_MAX_MEMBERS };

enum hearing {
    HEARING_UNKNOWN, /* Too early to say: this node has just started, or was itself paused. */
    HEARING_HEARD,
    HEARING_SUSPECT,
};

struct sighting {
    uint64_t node, incarnation;
    enum hearing hearing;
};

struct report {
    uint64_t uptime; /* The stamp of the last uptime record under which this process had a session, or zero. */
    size_t count;
    struct sighting sightings[MAX_PEERS + 1]; /* The sender hears itself. */
};

struct view_node {
    const struct member *member;
    const struct report *report; /* NULL unless it is heard. */
    bool voter;
    bool newly_heard; /* By this node, so lately that the others may not have linked to it yet. */
};

struct view {
    uint64_t self;
    size_t voters; /* Also counts those that are no longer members. */
    size_t count;
    struct view_node nodes[CLUSTER_MAX_MEMBERS];
};

/* True if the report's sender hears the node. Accepts NULL. */
bool report_hears(const struct report *report, uint64_t node);

/* How many more of the voters that this node hears could fail and leave a majority. Negative if there is none. */
int verdict_spare_voters(const struct view *view);

/* True if a majority of the voters suspect a member that is not newly heard, or someone hears a later process than its
 * session's. */
bool verdict_down(const struct view *view, const struct member *member);

/* The voter that hears the most members, if that is more than this node hears. Otherwise zero. */
uint64_t verdict_better_leader(const struct view *view);

enum uptime_verdict { UPTIME_CONTINUES, UPTIME_OVER, UPTIME_UNDECIDED };

/* The whole cluster has restarted when no process that had a session under this uptime record is left. */
enum uptime_verdict verdict_uptime(const struct view *view, uint64_t uptime);

/* True if the node is heard and has a session, and is not this one. */
bool verdict_stays(const struct view *view, const struct view_node *node);
/* True if that holds of some disk node. */
bool verdict_disk_stays(const struct view *view);
/* True if this node is to give up its vote when it stops. A RAM node's dies with it. A disk node that kept its own
 * would leave the majority resting on RAM voters, whose votes could then not be removed. */
bool verdict_stop_yields_vote(const struct view *view);
/* True if this node's stop would cost the majority, and the rest could go on if the absent gave up their votes. */
bool verdict_stop_needs_votes(const struct view *view);

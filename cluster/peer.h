/* The other nodes of the cluster, the two links to each, and whether they are heard.
 *
 * The control link carries reports and the tables' messages, and its silence or end makes the peer suspect. Both ends
 * dial it, so that it forms even if only one knows the other's address. Whoever succeeded then dials the bulk link.
 *
 * While there is no control link and a third member hears both, the bulk link is a *detour* through that member, which
 * the node with the lower id dials. */
#pragma once
#include "cluster/state.h"

struct peer {
    struct cluster *cluster;
    uint64_t id, incarnation;
    struct cluster_address address;
    bool wanted; /* It is among the identity's contacts, so it is dialled. */

    struct link *control, *bulk;
    struct link *dial;   /* A link of either kind that the peer has yet to accept. */
    bool dialled;        /* This node dialled the control link. */
    bool announced;      /* The watchers know of the bulk link. */
    struct link *detour; /* One that the peer has yet to accept. */
    uint64_t via;        /* The member through which `detour` or `bulk` runs, or zero. */
    uint64_t detour_tick;
    struct timer redial;
    uint64_t backoff_ms;
    uint64_t complaint; /* A hash of the last failure that was logged. */

    enum hearing hearing;
    uint64_t hearing_tick; /* When that last changed. */
    unsigned silent_ticks;
    unsigned bulk_silence; /* In fractions of a tick. */
    struct report report;  /* Valid while it is heard. */
};

/* NULL if there is none. */
struct peer *peer_find(const struct cluster *cluster, uint64_t node);
/* Finds or adds one. NULL if there are too many. */
struct peer *peer_add(struct cluster *cluster, uint64_t node);

/* Takes a link on which the two have exchanged hellos, in place of any of its kind. */
void peer_attach(struct peer *peer, struct link *link, const struct hello *hello);
/* Closes the dial, which did not become a link, and tries again later. `why` is NULL if nothing is wrong. */
void peer_dial_failed(struct peer *peer, const char *why);
/* Closes the bulk link, or the attempt at a detour, and tells the watchers. */
void peer_drop_bulk(struct peer *peer);
/* The peer has refused this node. Returns words for the log. */
const char *peer_refused(struct peer *peer, uint8_t refusal);

/* Drops the nodes that are gone, opens and closes detours, announces bulk links and sends a report if it changed. */
void peers_review(struct cluster *cluster);
void peers_tick(struct cluster *cluster);
/* The identity's contacts have changed. */
void peers_readdress(struct cluster *cluster);
/* Lets through the bulk frames that waited for transactions. */
void peers_catch_up(struct cluster *cluster);
/* Closes every link without telling anyone. */
void peers_free(struct cluster *cluster);

/* A view with the room for this node's own report. Borrowed from until control returns to the loop. */
struct outlook {
    struct view view;
    struct report own;
};

void peers_look(const struct cluster *cluster, struct outlook *out);

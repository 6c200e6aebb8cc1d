/* Looking at a queue's messages on its master's node, in the order of delivery, without changing anything.
 *
 * A *position* orders the messages of one queue and means the same on every master. A stream's is its offset. */
#pragma once
#include "broker/queue/handle.h"
#include "broker/queue/terms.h"

struct browser;

/* The header that the queue's look-up index has as its key. It is empty if the index has only message ids, and has no
 * pointer if there is no index. */
struct slice browse_key_header(const struct handle *handle);

/* True if the master is on this node, serves, and knows that it has not been replaced. */
bool browse_possible(const struct handle *handle);
/* For such a queue: about how many messages its index has yet to take in. */
uint64_t browse_unindexed(const struct handle *handle);

/* For a queue on which browsing is possible. With a term, which is borrowed until browser_free, it finds only the
 * messages that have it, and the queue must have an index. `on_ready` never runs inside a call. */
struct browser *browser_new(struct handle *handle, uint64_t from, const struct lookup_term *term,
                            void (*on_ready)(void *owner), void *owner);
void browser_free(struct browser *browser);

struct sighting {
    uint64_t position;
    struct message message; /* Borrowed until control returns to the loop. */
    bool redelivered, unacked;
};

enum browse_result {
    BROWSE_FOUND,
    BROWSE_END,
    BROWSE_WAIT,        /* Ask again when on_ready runs. */
    BROWSE_INTERRUPTED, /* The master has gone, or the index has changed or is incomplete. Free the browser. */
};

/* Passes over messages that are settled, expired or on their way to a dead-letter exchange. */
MUST_USE enum browse_result browser_next(struct browser *browser, struct sighting *out);

/* For this folder: a read has finished, or the master is about to go. */
void browsers_wake(const struct handle *handle);

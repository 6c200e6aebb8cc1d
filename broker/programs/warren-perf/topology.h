/* The queues, exchange and bindings of a run, and how a message is addressed to take one binding. */
#pragma once
#include "broker/programs/warren-perf/run.h"

#define DIRECT_REPLY_QUEUE SLICE("amq.rabbitmq.reply-to")

/* These parts of a route are zeros, which the producer overwrites: its message-id and this header under --numbered,
 * its x-delay under --delay, and its routing key under x-consistent-hash. */
#define NUMBERED_HEADER SLICE("key")
#define NUMBERED_ZEROS SLICE("000000000000")

struct name {
    char text[256];
};

/* The queue that consumers read. Queues count from 0. */
struct name topology_queue(const struct run *run, uint64_t queue);

/* Appends the basic.publish frame, and the encoded properties, for a message of the flow. */
void topology_address(const struct run *run, const struct flow *flow, uint64_t binding, struct buf *method,
                      struct buf *properties);

/* Each uses a connection of its own and waits for every reply in turn. False if the run has failed. */
MUST_USE bool topology_declare(struct run *run);
/* Deletes only what has a name that this run made up. */
MUST_USE bool topology_delete(struct run *run);

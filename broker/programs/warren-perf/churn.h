/* A client that makes a connection, a channel or a queue and removes it, over and over. Each cycle counts as one
 * message sent and received, and its duration as that message's latency. */
#pragma once
#include "broker/programs/warren-perf/run.h"

struct churner {
    struct client client;
    struct run *run;
    const struct url *url;
    uint64_t index, cycles, began_ns;
};

/* Call churner_start once the client is open. Release with client_drop. */
void churner_open(struct churner *churner, struct run *run, uint64_t index, const struct url *url);
void churner_start(struct churner *churner);

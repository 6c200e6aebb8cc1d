/* A connection that publishes to its flows in turn, as fast as its limits allow. */
#pragma once
#include "broker/programs/warren-perf/run.h"
#include "common/ring.h"

struct producer {
    struct client client;
    struct run *run;
    struct list *held_back; /* Where it waits for --rate or --in-flight. */
    struct list link;
    struct task task;
    struct route *routes;
    uint64_t route_count, flow_count, next_route;
    uint64_t sent;
    uint64_t phase_ns;   /* Spreads the producers over the interval of --rate. */
    struct ring pending; /* When each of the latest messages was sent, or 0 once the broker has answered for it. */
    uint64_t unconfirmed;
    bool committing, congested, finished;
};

void producer_open(struct producer *producer, struct run *run, uint64_t index, const struct url *url,
                   struct list *held_back);
/* Sends what it may. Once the run has stopped publishing, this is how it learns of that. */
void producer_work(struct producer *producer);
/* Whether --in-flight lets another message go. */
bool producer_has_room(const struct run *run);
/* Excuses what was never confirmed. Safe on a zeroed producer. */
void producer_deinit(struct producer *producer);

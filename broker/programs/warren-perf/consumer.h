/* A connection that takes messages from its share of the queues, and settles them as the options say. */
#pragma once
#include "broker/programs/warren-perf/run.h"

struct consumer {
    struct client client;
    struct run *run;
    uint64_t index, queue_count;
    uint64_t *expected; /* For ledger_check_order, for each of its queues. */
    uint64_t polled;    /* Which of them it last asked. */
    struct timer poll;
    uint64_t *held, held_count; /* Delivery tags that are to be acknowledged together. */
    uint64_t uncommitted, taken;
    uint64_t dice;
};

void consumer_open(struct consumer *consumer, struct run *run, uint64_t index, const struct url *url);
/* Subscribes, or begins to poll. */
void consumer_start(struct consumer *consumer);
/* Settles what it has taken, then closes. */
void consumer_close(struct consumer *consumer);
/* Safe on a zeroed consumer. */
void consumer_deinit(struct consumer *consumer);

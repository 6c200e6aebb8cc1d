/* One run: declare, connect, publish, wait for what was sent, close, and delete what was made for it. */
#pragma once
#include "broker/amqp/client.h"
#include "broker/programs/warren-perf/ledger.h"
#include "broker/programs/warren-perf/options.h"

#define NS_PER_S UINT64_C(1000000000)

struct run {
    const struct options *options;
    struct clients clients;
    struct ledger ledger;

    bool publishing;
    uint64_t preparing;      /* Replies that producers and consumers need before they are ready. */
    uint64_t busy_producers; /* Those with messages to send, or to hear of. */
    uint64_t busy_consumers; /* Those short of --cmessages. */
    uint64_t unconfirmed;    /* Messages and calls that the broker has yet to answer. */
    uint64_t congested;      /* Producers that wait for their sockets. */
    uint64_t tick_ns;        /* How often --rate releases messages. */

    uint64_t progress, progress_ms;

    uint64_t declare_ns;
    uint64_t began_ns, sent_ns, consuming_ns, received_ns; /* The start and end of each side's work. */
};

/* Runs one pass of the loop. False if the run has failed; a broker that stays silent for --timeout fails it. */
MUST_USE bool run_wait(struct run *run);

/* Does all of it, and prints the results. Returns the exit status, and sets *error if there is more to say. */
int run_all(const struct options *options, struct error *error);

/* Accounts for every message.
 *
 * A flow is the messages of one producer, for one queue, at one priority: those whose order a broker must keep. Under
 * fanout a flow reaches every queue, and has a copy in each. Under x-consistent-hash it is spread over them.
 * A body starts with a stamp, and goes on with fixed bytes:
 *
 *   flow: 20 bits | number in the flow: 44 | run: 24 | time of sending, in units of 128 ns: 40
 *
 * A copy is awaited from its sending until it arrives or is excused. Those still awaited at the end are lost. */
#pragma once
#include "broker/programs/warren-perf/histogram.h"
#include "broker/programs/warren-perf/options.h"
#include "common/ranges.h"

struct flow {
    uint32_t queue; /* Unused under fanout and x-consistent-hash. */
    uint32_t slot;  /* Its place among the flows that reach a queue. */
    uint8_t priority;
    uint64_t sent;
    struct ranges excused;  /* Nacked, returned or never confirmed. These may still arrive. */
    struct ranges *arrived; /* A set for each copy. */
};

struct counts {
    uint64_t sent, confirmed, nacked, returned, unconfirmed;
    uint64_t received, redelivered, requeued, duplicated, out_of_order, damaged, foreign;
};

struct ledger {
    const struct options *options;
    uint32_t run_id;
    struct flow *flows; /* Flow f is producer (f % pairs) % producers's. */
    uint64_t flow_count, pairs, copies, slots;
    uint8_t *body;
    uint64_t awaited;
    struct counts counts;
    struct histogram latency, confirm_latency; /* Since the last live line. */
};

/* A message of this run, as it came back. */
struct stamp {
    struct flow *flow;
    uint64_t number, age_ns; /* The age is counted from the end of its delay. */
};

/* False if the options ask for more flows than a stamp can name or memory should hold. Deinit either way. */
MUST_USE bool ledger_init(struct ledger *ledger, const struct options *options, struct error *error);
void ledger_deinit(struct ledger *ledger);

uint64_t ledger_delay_ms(const struct ledger *ledger, const struct flow *flow, uint64_t number);
/* Counts the flow's next message as sent, and returns its body, which lasts until the next call. */
struct slice ledger_send(struct ledger *ledger, struct flow *flow, uint64_t now_ns);
void ledger_excuse(struct ledger *ledger, struct flow *flow, uint64_t number);

/* False, and counted as foreign or damaged, unless this run sent exactly that body. */
MUST_USE bool ledger_identify(struct ledger *ledger, struct slice body, uint64_t now_ns, struct stamp *out);
/* For a first delivery. `expected` belongs to one consumer of one queue, and has a zeroed item for each slot. */
void ledger_check_order(struct ledger *ledger, const struct stamp *stamp, uint64_t *expected);
/* The message came out of this queue, for good. */
void ledger_arrive(struct ledger *ledger, const struct stamp *stamp, uint64_t queue);

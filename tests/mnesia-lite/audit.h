/* The promises of mnesia-lite, checked from outside while a world runs, and the transactions that put them to the test.
 * A broken promise fails the running test, with the seed and the state of each node. */
#pragma once
#include "tests/mnesia-lite/world.h"

/* Each test transaction leaves a mark, and changes some of a few parents and children. */
enum { AUDIT_MARKS = 1, AUDIT_PARENTS, AUDIT_CHILDREN, AUDIT_TABLES };

struct audit_call {
    struct mnesia_call call;
    struct world_node *node;
    uint64_t number, era;
    enum mnesia_wait wait;
    bool ended;
    enum mnesia_result result;
    uint64_t ended_ms;
};

struct audit *audit_new(void);
void audit_free(struct audit *audit);

void audit_require(struct world *world, bool holds, const char *complaint);

void audit_start(struct world_node *node);
/* The node has been forced, so history starts again from its log. */
void audit_new_era(struct world_node *node);
void audit_message(struct world_node *from, struct world_node *to, struct slice bytes);
void audit_node(struct world_node *node);
void audit_world(struct world *world);
/* On a calm world: whatever was reported as done is in the tables, and whatever was refused is not. */
void audit_outcomes(struct world *world);

/* Submits a transaction that only leaves its mark, or one that may also conflict. The result lasts with the world. */
const struct audit_call *audit_submit(struct world_node *node, enum mnesia_wait wait);
const struct audit_call *audit_submit_random(struct world_node *node);
bool audit_marked(const struct world_node *node, const struct audit_call *call);

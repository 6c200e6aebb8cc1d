/* Runs the operations of operation.h on a node, for callers in this process and for those at its cluster port.
 * It also provisions the node: the default user and virtual host, or the file that load_definitions names. */
#pragma once
#include "broker/admin/operation.h"

struct admin;
struct node;

/* Call before the node's loop runs. NULL if the file of definitions cannot be read. */
struct admin *admin_new(struct node *node, struct error *error);
/* Fails the operations that are running, because the node is stopping. Their callers hear of it in the next pass. */
void admin_interrupt(struct admin *admin);
/* Does that too. Call it right before node_free. */
void admin_free(struct admin *admin);

/* All is borrowed for the callback. */
struct admin_answer {
    const struct error *error; /* NULL on success. Otherwise its code is an admin_fault. */
    json_t *result;            /* NULL if there is nothing to tell. Its lists may hold the rows of packed.h. */
    json_t *warnings;          /* An array of texts. */
};

struct admin_order {
    const struct operation *operation;
    json_t *arguments;   /* Shared, and given its defaults. */
    uint64_t timeout_ms; /* Zero means none. */
    bool local;          /* Only this node's share of an operation that spans the cluster. */
    void (*done)(void *owner, const struct admin_answer *answer);
    void *owner;
    const char *actor; /* Who asks, for the log: "user 'ann' from 10.0.0.5". Copied. NULL logs nothing. */
    bool prompt;       /* A member that has fallen silent is not waited for. All together cost it under a second. */
    /* Optional, for an operation with columns. It may be shown any of the rows, which it may change, instead of their
     * being in the result. Rows then come in no order, and may have more fields than were asked for. */
    void (*on_row)(void *owner, json_t *row);
};

/* `done` runs once, never inside this function. */
void admin_run(struct admin *admin, const struct admin_order *order);

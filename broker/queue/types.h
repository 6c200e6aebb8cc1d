/* The table of queue types. All share handles, mirror groups and the store; a type says how they are used. */
#pragma once
#include "common/slice.h"

enum queue_kind { QUEUE_CLASSIC, QUEUE_QUORUM, QUEUE_STREAM, QUEUE_DELAYS };

struct queue_type {
    enum queue_kind kind;
    const char *name;            /* The value of x-queue-type. */
    uint32_t feature_level;      /* That every member must have before one is declared. */
    const char *copies_argument; /* Says how many copies a replicated one starts with. */
    /* It is durable, has its own copies whatever the `ha-` keys say, and confirms only with a majority of them. */
    bool replicated;
    bool retains; /* Reading consumes nothing. history.h has the rest. */
};

/* A type that clients may ask for, or NULL. */
const struct queue_type *queue_type_named(struct slice name);
/* The type that a queue's arguments name, or else the classic one. */
const struct queue_type *queue_type_of(struct slice arguments);

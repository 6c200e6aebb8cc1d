/* A thread for work that can block. Jobs run one at a time, in order, and come back to the loop in that order. */
#pragma once
#include "common/loop.h"

struct worker;

/* Embed a job in its owner, which must live until `done` has run. */
struct job {
    struct list link;
    void (*work)(struct job *job); /* On the worker's thread. It must not touch what the loop may. */
    void (*done)(struct job *job); /* On the loop. It may free or resubmit the job. */
};

/* The thread starts with the first job, with every signal blocked. `name` is a literal of up to 15 bytes. */
struct worker *worker_new(struct loop *loop, const char *name);
/* Drains, then ends the thread. */
void worker_free(struct worker *worker);

void worker_submit(struct worker *worker, struct job *job);

/* Blocks until no job is left, running each one's `done`. For start-up and shutdown. */
void worker_drain(struct worker *worker);

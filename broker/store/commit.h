/* Group commit. A batch is *sealed* from the state of the backlogs, so what came and went since the last one is never
 * written. One batch is on the worker at a time, as one frame, and the next gathers meanwhile.
 *
 * A frame that fails is written again whole. If that goes on failing it is *abandoned*: a checkpoint, which needs no
 * new space, takes its place and frees what consumers have settled meanwhile, and the log goes on in another segment.
 */
#pragma once
#include "broker/store/state.h"

struct commit *commit_new(struct store *store);
void commit_free(struct commit *commit);

/* Seals and submits a batch, if one is wanted and the worker is free. */
void commit_run(struct commit *commit);
/* Asks for what is in no hurry to be written, and repeats a batch that failed. */
void commit_tick(struct commit *commit);
/* The checkpoint that replaces an abandoned frame is synced. */
void commit_resume(struct commit *commit);
/* Writes all that has gathered, blocking. False if the disk would not take it. */
MUST_USE bool commit_finish(struct commit *commit);

bool commit_failing(const struct commit *commit);
const struct buckets *commit_latencies(const struct commit *commit);

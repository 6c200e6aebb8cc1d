/* Gives disk space back. It takes checkpoints, on a worker of its own so that confirms do not wait for them. A
 * checkpoint counts what each segment is still needed for. Once both copies are synced, segments that are not needed
 * become spares or are deleted, and those that stay sparse are emptied by moving their messages to the log's end. */
#pragma once
#include "broker/store/state.h"

struct keeper *keeper_new(struct store *store);
/* Blocks until a checkpoint that is being written has ended. Its end uses the rest of the store. */
void keeper_drain(struct keeper *keeper);
/* Drain it first. */
void keeper_free(struct keeper *keeper);

/* What recovery found: the newest checkpoint's generation, and the copy that may be overwritten first. */
void keeper_resume(struct keeper *keeper, uint64_t generation, unsigned first_copy);
/* Takes a checkpoint now, blocking, when everything is synced. Returns zero or an errno value. */
MUST_USE int keeper_checkpoint(struct keeper *keeper, bool clean);

/* A batch was just sealed, which is the only time when a checkpoint can be taken; and that batch is now synced. */
void keeper_sealed(struct keeper *keeper);
void keeper_synced(struct keeper *keeper);
void keeper_tick(struct keeper *keeper);

/* Enough time has passed for another checkpoint. */
bool keeper_rested(const struct keeper *keeper);
/* Starts a checkpoint, when rested, in place of an abandoned frame. Calls commit_resume if it succeeds. */
void keeper_rescue(struct keeper *keeper);

void keeper_drop_spares(struct keeper *keeper);
uint64_t keeper_checkpoint_bytes(const struct keeper *keeper);

/* Rebuilds the backlogs from the newest checkpoint and the frames after it.
 *
 * A frame is begun only when the one before it is synced. So a bad frame at the very end is a torn write that nobody
 * was promised, and is overwritten; a bad frame with any after it is damage. */
#pragma once
#include "broker/store/state.h"

/* Blocks, and changes no file. *blank says that the directory held no store. */
MUST_USE bool recovery_run(struct store *store, bool *blank, struct error *error);
/* Flags the entries that may have been delivered: the held ones, or all. */
void recovery_flag_delivered(struct store *store, bool all);

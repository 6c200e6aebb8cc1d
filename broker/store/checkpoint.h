/* A checkpoint is one frame that describes every backlog as of one position, so recovery replays only the log after
 * it. It is kept in two files, which are overwritten one after the other: a crash or a bad sector spoils only one. */
#pragma once
#include "broker/store/state.h"

enum { CHECKPOINT_COPIES = 2 };

struct checkpoint_head {
    uint64_t salt;
    uint64_t generation; /* Counts the store's checkpoints. */
    bool clean;          /* Nothing was delivered after it. */
};

const char *checkpoint_name(unsigned copy);

/* Fills an empty frame, and sets each segment's `used_bytes`. Each logged slot must have its place. */
void checkpoint_take(struct store *store, struct checkpoint_head head, struct frame *out);

/* Blocks. Starts with the copy *first; after a failure, *first is the one that may be spoiled. */
MUST_USE int checkpoint_write(struct frame *frame, struct file *file, unsigned *first);

/* Leaves the cursor at the records. */
struct checkpoint_head checkpoint_decode_head(struct cursor *c);
/* Takes what follows the head. False if it is malformed. */
MUST_USE bool checkpoint_apply(struct store *store, struct cursor *c);

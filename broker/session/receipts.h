/* What becomes of publishes: publisher credit, returns and confirms. */
#pragma once
#include "broker/session/state.h"

enum publish_flag { PUBLISH_MANDATORY = 1, PUBLISH_IMMEDIATE = 2 };

/* Starts a publish, and returns the token for its outcomes: zero if nobody needs to hear of them. */
uint64_t receipts_open(struct channel *channel, unsigned flags);
/* Counts one destination's outcome, or the promise of one. */
void receipts_note(struct channel *channel, uint64_t token, const struct blob *message, enum outcome outcome);
/* Every destination has been noted. May run on_return. */
void receipts_close(struct channel *channel, uint64_t token, struct blob *message);

/* For the channel's publisher. */
void receipts_on_outcome(struct publisher *publisher, uint64_t token, struct blob *message, enum outcome outcome);

/* Reports what is complete, later in this pass: confirms, or the end of a commit. */
void receipts_report(struct channel *channel);

void receipts_deinit(struct receipts *receipts);

/* Deliveries from the moment they get a tag until they are settled, and the consumer timeout. */
#pragma once
#include "broker/session/state.h"

/* Notes that the delivery with the channel's last tag awaits an acknowledgement. */
void settle_await(struct channel *channel, struct handle *queue, struct hold hold, bool prefetched);
/* Carries out the settlements of a transaction. */
void settle_staged(struct channel *channel);
/* Requeues all that is unacknowledged, for a channel that is closing. */
void settle_release(struct channel *channel);

/* What a client declared: checking it, and its bytes in the queue's row. docs/formats/queues.md has the layout. */
#pragma once
#include "broker/queue/queues.h"

#define QUEUE_TITLE "queue '%.*s' in vhost '%.*s'"
#define QUEUE_TITLE_ARGS(spec) SLICE_ARGS((spec)->name), SLICE_ARGS((spec)->vhost)

/* False, with a reply code in *error, if the flags or arguments are invalid. */
MUST_USE bool definition_valid(const struct queue_spec *spec, struct error *error);

void definition_encode(const struct queue_spec *spec, struct buf *out);
/* *out points into the key and the definition. False if they are malformed or of a newer version. */
MUST_USE bool definition_decode(struct slice key, struct slice definition, struct queue_spec *out);

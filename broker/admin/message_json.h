/* Messages in the JSON form of RabbitMQ's management API. */
#pragma once
#include "broker/amqp/properties.h"
#include "broker/store/message.h"
#include "common/buf.h"
#include "common/error.h"

#include <jansson.h>

/* A new object with all that a row of /api/queues/VHOST/NAME/get has, except `message_count`. The payload is at most
 * `truncate` bytes of the body: as text if that is UTF-8 and `base64` is not set. */
json_t *message_to_json(const struct message *message, bool redelivered, size_t truncate, bool base64);

/* The other way, from `properties`, `payload` and `payload_encoding`. Fills two empty bufs with the properties in wire
 * form and the body. Unknown properties are ignored. */
MUST_USE bool message_from_json(const json_t *row, struct buf *properties, struct buf *body, struct error *error);
/* Sets the properties that an object has, other than the headers. They borrow from it. */
MUST_USE bool message_set_properties(const json_t *object, struct properties *properties, struct error *error);

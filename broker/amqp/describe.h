/* What operators are shown of a connection. server.h lists the columns. */
#pragma once
#include "common/stream.h"

#include <jansson.h>

/* For any front end. */
/* Its name, "127.0.0.1:50000 -> 127.0.0.1:5672". Release with slice_free. */
struct slice describe_ends(const struct stream *stream);
/* Adds the columns about addresses, traffic and TLS. */
void describe_stream(const struct stream *stream, json_t *row);
void describe_protocol(const struct stream *stream, const char *name, const char *version, json_t *row);

/* The session's `describe` callback, whose owner is an AMQP connection. */
void describe_connection(void *owner, json_t *row);

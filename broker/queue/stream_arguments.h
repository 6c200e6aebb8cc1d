/* What a client may say about a stream: ages, where to start reading, and with whom. docs/streams.md has the values. */
#pragma once
#include "broker/amqp/table.h"
#include "common/error.h"

#define ARGUMENT_OFFSET "x-stream-offset"
#define ARGUMENT_GROUP "x-consumer-group"

#define STREAM_MAX_SEGMENT_BYTES INT64_C(3000000000)

/* Reads a positive count and one of the units Y, M, D, h, m and s, such as "7D". */
MUST_USE bool stream_interval(struct slice text, uint64_t *out_ms);

struct start {
    enum { START_NEXT, START_FIRST, START_LAST, START_OFFSET, START_TIME, START_AGE } kind;
    uint64_t value; /* An offset, or milliseconds since 1970, or before now. */
};

/* Reads a value of x-stream-offset. */
MUST_USE bool start_read(struct field field, struct start *out);

struct stream_arguments {
    struct start start;
    struct slice group; /* Empty for a consumer that reads alone. */
    struct filter *filter;
};

/* out->group points into the table, and out->filter is the caller's to free. False, with a reply code in *error and
 * nothing to free, if an argument is invalid. */
MUST_USE bool stream_arguments_read(struct slice table, struct stream_arguments *out, struct error *error);

/* True if two tables of arguments state their filters in the same words. */
bool stream_filters_equal(struct slice table, struct slice other);

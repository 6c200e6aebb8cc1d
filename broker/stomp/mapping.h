/* STOMP's destinations and headers in the broker's terms, and back, as in RabbitMQ. docs/stomp.md has the tables. */
#pragma once
#include "broker/session/channel.h"
#include "broker/stomp/frame.h"

#define STOMP_TEMP_QUEUE SLICE("/temp-queue/")

enum destination_kind {
    DESTINATION_QUEUE,    /* Declared on first use. */
    DESTINATION_EXISTING, /* /amq/queue and /reply-queue. */
    DESTINATION_TOPIC,
    DESTINATION_EXCHANGE,
    DESTINATION_TEMPORARY,
};

/* For a queue, `exchange` is empty and `key` is its name. They may point into the rooms. */
struct destination {
    enum destination_kind kind;
    struct slice exchange, key;
    uint8_t rooms[2][UINT8_MAX];
};

enum { DESTINATION_UNKNOWN = 2, DESTINATION_INVALID }; /* Error codes. */

MUST_USE bool destination_parse(struct slice text, struct slice topic_exchange, struct destination *out,
                                struct error *error);

/* Each appends a field table. */
MUST_USE bool stomp_queue_arguments(const struct stomp_frame *frame, struct buf *out, struct error *error);
MUST_USE bool stomp_consumer_arguments(const struct stomp_frame *frame, struct buf *out, struct error *error);
/* The header's truth, or `fallback` without one. */
bool stomp_flag(const struct stomp_frame *frame, struct slice name, bool fallback);

/* Appends a SEND's properties in wire form. A `reply_queue` that has a pointer replaces the reply-to header. */
MUST_USE bool stomp_to_properties(const struct stomp_frame *frame, struct slice reply_queue, struct buf *out,
                                  struct error *error);
/* Appends the destination header, and those for the message's properties. */
void stomp_put_message_headers(struct buf *out, enum stomp_version version, const struct message *message,
                               struct slice topic_exchange);

/* Turns a message into a dead letter, with RabbitMQ's x-death history. */
#pragma once
#include "broker/store/message.h"

enum death_reason { DEATH_REJECTED, DEATH_EXPIRED, DEATH_MAXLEN, DEATH_DELIVERY_LIMIT };

struct death {
    struct slice queue;
    struct slice exchange, routing_key; /* Where it goes. A key without a pointer keeps the message's own keys. */
    enum death_reason reason;
    uint64_t wall_ms;
};

/* NULL if there is no memory. */
MUST_USE struct blob *death_letter(const struct message *message, const struct death *death);

/* True if the dead letter has died in this queue before, and no client has rejected it since. */
bool death_cycles(const struct message *letter, struct slice queue);

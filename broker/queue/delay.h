/* The x-delay header, and the hidden queue in which an x-delayed-message exchange keeps what is not yet due. */
#pragma once
#include "broker/store/message.h"
#include "broker/store/tables.h"

#define DELAY_TYPE "x-delayed-message"

enum { DELAY_FEATURE_LEVEL = 2, DELAY_COPIES = 3 };

/* What a message with these headers asks for, up to MESSAGE_MAX_TTL_MS. Zero if it is to be routed at once. */
uint64_t delay_asked_ms(struct slice headers);
/* The message with its delay negated, so that no exchange delays it again. NULL if there is no memory. */
MUST_USE struct blob *delay_served(const struct message *message);

struct delay_key {
    uint8_t hidden; /* Zero, with which no other queue's key starts, because no virtual host has the empty name. */
    struct scoped_key exchange;
};

/* The key of an exchange's hidden queue. The result points into *room. */
static inline struct slice delay_key(struct delay_key *room, struct slice vhost, struct slice exchange)
{
    room->hidden = 0;
    return slice_of(room, sizeof room->hidden + scoped_key(&room->exchange, vhost, exchange).size);
}

/* Direct reply-to: replies that go straight to the requester's channel, on any node, at most once.
 *
 * A channel that consumes from the pseudo-queue has an *inbox*. Its address is the prefix, then the node's id and a
 * random token, each as 16 hexadecimal digits. Frames of LINK_DIRECT_REPLY:
 *
 *   reply   1 u8 | token u64 | vhost shortstr | message
 *   probe   2 u8 | token u64 | vhost shortstr | probe id u64
 *   answer  3 u8 | probe id u64 | exists u8 */
#pragma once
#include "broker/session/state.h"

#define DIRECT_REPLY_QUEUE "amq.rabbitmq.reply-to"
#define DIRECT_REPLY_PREFIX DIRECT_REPLY_QUEUE "."

struct reply_address {
    char text[sizeof DIRECT_REPLY_PREFIX + 32];
};

void direct_reply_init(struct sessions *sessions);
void direct_reply_deinit(struct sessions *sessions);
void direct_reply_link_down(struct sessions *sessions, uint64_t node);
void direct_reply_link_drained(struct sessions *sessions);

void direct_reply_open_inbox(struct subscription *subscription);
void direct_reply_close_inbox(struct channel *channel);
/* The channel must have an inbox. The result points into *room. */
struct slice direct_reply_address(const struct channel *channel, struct reply_address *room);

bool direct_reply_find_address(const struct message *message, struct slice *address);

/* Finds the first of a message's routing, CC and BCC keys that has the prefix, if it is for the default exchange. */
static inline bool direct_reply_addressed(const struct message *message, struct slice *address)
{
    return !message->exchange.size && direct_reply_find_address(message, address);
}

/* The outcome is never pending. May run on_deliver. */
enum outcome direct_reply_send(struct session *session, struct slice key, const struct blob *blob,
                               const struct message *message);

/* The step of a request that declares the pseudo-queue or an address, which tells whether the requester is there. */
void direct_reply_probe(struct channel *channel);
void direct_reply_stop_probe(struct channel *channel);

/* One STOMP client. Private to the front end, whose files share its work:
 *
 *   server.c     its life, CONNECT, errors, receipts, and which function gets each frame
 *   send.c       SEND and transactions
 *   subscribe.c  subscriptions, their messages and acknowledgements
 *
 * A frame that needs requests stays unread: its function makes one, and gets the frame again at the next `stage` once
 * that has succeeded. Each subscription and transaction has a channel of its own, so that a cumulative ACK, a prefetch
 * limit or a commit covers nothing else. */
#pragma once
#include "broker/stomp/mapping.h"
#include "broker/stomp/server.h"
#include "common/map.h"

struct stomp_server {
    struct stomp_options options;
    struct slice topic_exchange;
    struct list clients;
    struct buf scratch; /* For one reply, or one message's properties. */
};

struct stomp_connection {
    struct caller client;
    struct stomp_server *server;
    struct stomp_reader reader;
    bool greeted, connected, leaving; /* It has sent CONNECT, has had CONNECTED, has sent DISCONNECT. */
    char session_id[sizeof "session-" + 16];
    uint64_t send_every_ms, expect_every_ms;
    struct timer heartbeat;

    unsigned stage;
    struct buf receipt; /* That the frame in hand asks for. */
    bool wants_receipt;
    const char *error_title;
    struct ring receipts;
    size_t receipt_bytes;

    uint64_t last_serial;               /* Of its channels. */
    struct map subscriptions;           /* By name. */
    struct idmap by_serial;             /* Those too, and ended ones that still hold messages. */
    struct stomp_subscription *current; /* That the frame in hand is about. */
    struct map transactions;            /* By name. */
    size_t staged_bytes;
};

static inline struct stomp_connection *stomp_connection_of(struct caller *client)
{
    return CONTAINER_OF(client, struct stomp_connection, client);
}

/* What a function did with its frame. */
enum stomp_progress {
    STOMP_AGAIN, /* It waits, or the connection has failed. */
    STOMP_DONE,
    STOMP_PUBLISHED, /* Its receipt stands for the latest publish's confirm. */
};

/* server.c */
/* Sends ERROR and closes. Returns STOMP_AGAIN. */
COLD PRINTF_LIKE(3, 4) enum stomp_progress
    stomp_fail(struct stomp_connection *conn, const char *title, const char *format, ...);
/* Call before a request, and return STOMP_AGAIN. */
void stomp_await(struct stomp_connection *conn);
/* Sends it once everything published so far is confirmed. */
void stomp_queue_receipt(struct stomp_connection *conn, struct slice id, bool for_publish);
/* Each fails the connection if it returns false or NULL. */
MUST_USE bool stomp_destination(struct stomp_connection *conn, const struct stomp_frame *frame,
                                struct destination *out);
struct channel *stomp_open_channel(struct stomp_connection *conn, const struct channel_ops *ops, void *owner);

/* send.c */
enum stomp_progress stomp_send(struct stomp_connection *conn, const struct stomp_frame *frame);
enum stomp_progress stomp_begin(struct stomp_connection *conn, const struct stomp_frame *frame);
enum stomp_progress stomp_commit(struct stomp_connection *conn, const struct stomp_frame *frame);
enum stomp_progress stomp_abort(struct stomp_connection *conn, const struct stomp_frame *frame);

struct stomp_ack {
    uint64_t serial, tag; /* The serial is its subscription's. Zero stands for no acknowledgement. */
    enum settlement settlement;
};

/* Carries it out, or keeps it for the frame's transaction. */
enum stomp_progress stomp_settle_or_stage(struct stomp_connection *conn, const struct stomp_frame *frame,
                                          struct stomp_ack ack);
void stomp_transactions_deinit(struct stomp_connection *conn);

/* subscribe.c */
enum stomp_progress stomp_subscribe(struct stomp_connection *conn, const struct stomp_frame *frame);
enum stomp_progress stomp_unsubscribe(struct stomp_connection *conn, const struct stomp_frame *frame);
enum stomp_progress stomp_acknowledge(struct stomp_connection *conn, const struct stomp_frame *frame);
/* False if the connection has failed. */
MUST_USE bool stomp_settle(struct stomp_connection *conn, struct stomp_ack ack);
/* A request, with the frame's headers as arguments. */
void stomp_declare(struct stomp_connection *conn, struct channel *channel, const struct stomp_frame *frame,
                   struct queue_declaration declaration);
/* Sets *queue to the queue behind a /temp-queue destination. False while that is being made. */
MUST_USE bool stomp_temporary_queue(struct stomp_connection *conn, struct slice destination, struct slice *queue);
void stomp_subscriptions_deinit(struct stomp_connection *conn);

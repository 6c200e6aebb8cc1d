#include "broker/session/inquiry.h"
#include "broker/stomp/connection.h"

enum { MAX_STAGED_BYTES = 32 << 20 };

/* What waits for a commit, apart from the messages, which its channel keeps. */
struct staged {
    struct stomp_ack ack;
    struct slice receipt; /* No pointer if the frame asked for none. */
};

struct stomp_transaction {
    struct slice name;
    struct channel *channel;
    struct ring staged;
};

static size_t bytes_of(const struct staged *staged)
{
    return sizeof *staged + staged->receipt.size;
}

static void transaction_free(struct stomp_connection *conn, struct stomp_transaction *transaction)
{
    for (; transaction->staged.count; ring_pop(&transaction->staged)) {
        const struct staged *staged = RING_AT(&transaction->staged, struct staged, 0);
        conn->staged_bytes -= bytes_of(staged);
        slice_free(staged->receipt);
    }
    ring_deinit(&transaction->staged);
    slice_free(transaction->name);
    free(transaction);
}

void stomp_transactions_deinit(struct stomp_connection *conn)
{
    size_t position = 0;
    for (struct stomp_transaction *transaction; (transaction = map_next(&conn->transactions, &position));)
        transaction_free(conn, transaction);
    map_deinit(&conn->transactions);
}

static bool require_name(struct stomp_connection *conn, const struct stomp_frame *frame, struct slice *name)
{
    *name = stomp_header(frame, SLICE("transaction"));
    if (!name->data || name->size > UINT8_MAX)
        stomp_fail(conn, "Missing transaction", "\"%.*s\" must include a 'transaction' header of at most 255 bytes\n",
                   SLICE_ARGS(frame->command));
    return conn->client.state != CALLER_CLOSED;
}

/* NULL if the connection has failed. */
static struct stomp_transaction *transaction_of(struct stomp_connection *conn, const struct stomp_frame *frame)
{
    struct slice name;
    if (!require_name(conn, frame, &name))
        return NULL;
    struct stomp_transaction *transaction = map_get(&conn->transactions, name);
    if (!transaction)
        stomp_fail(conn, "Bad transaction", "Invalid transaction identifier: \"%.*s\"\n", SLICE_ARGS(name));
    return transaction;
}

static bool in_transaction(const struct stomp_frame *frame)
{
    return stomp_header(frame, SLICE("transaction")).data != NULL;
}

/* The frame's receipt also waits for the commit, because nothing is vouched for until then. */
static enum stomp_progress stage(struct stomp_connection *conn, struct stomp_transaction *transaction,
                                 struct stomp_ack ack)
{
    if (!ack.serial && !conn->wants_receipt)
        return STOMP_DONE;
    if (conn->staged_bytes > MAX_STAGED_BYTES)
        return stomp_fail(conn, "Transaction too large", "Uncommitted acks and receipts take more than %d MiB\n",
                          MAX_STAGED_BYTES >> 20);
    struct staged *staged = RING_PUSH(&transaction->staged, struct staged);
    *staged = (struct staged){ack, conn->wants_receipt ? slice_copy(buf_slice(&conn->receipt)) : (struct slice){0}};
    conn->staged_bytes += bytes_of(staged);
    conn->wants_receipt = false;
    return STOMP_DONE;
}

enum stomp_progress stomp_settle_or_stage(struct stomp_connection *conn, const struct stomp_frame *frame,
                                          struct stomp_ack ack)
{
    if (!in_transaction(frame))
        return stomp_settle(conn, ack) ? STOMP_DONE : STOMP_AGAIN;
    struct stomp_transaction *transaction = transaction_of(conn, frame);
    return transaction ? stage(conn, transaction, ack) : STOMP_AGAIN;
}

enum stomp_progress stomp_begin(struct stomp_connection *conn, const struct stomp_frame *frame)
{
    static const struct channel_ops ops = {.on_reply = caller_on_reply};
    struct slice name;
    struct error error;
    if (!require_name(conn, frame, &name))
        return STOMP_AGAIN;
    if (map_get(&conn->transactions, name))
        return stomp_fail(conn, "Bad transaction", "Transaction \"%.*s\" has already begun\n", SLICE_ARGS(name));
    struct channel *channel = stomp_open_channel(conn, &ops, &conn->client);
    if (!channel)
        return STOMP_AGAIN;
    bool selected = channel_select_transactions(channel, &error);
    ASSERT(selected);
    struct stomp_transaction *transaction = xmalloc(sizeof *transaction);
    *transaction = (struct stomp_transaction){.name = slice_copy(name), .channel = channel};
    map_put(&conn->transactions, transaction->name, transaction);
    return STOMP_DONE;
}

enum stomp_progress stomp_abort(struct stomp_connection *conn, const struct stomp_frame *frame)
{
    struct stomp_transaction *transaction = transaction_of(conn, frame);
    if (!transaction)
        return STOMP_AGAIN;
    channel_close(transaction->channel);
    transaction_free(conn, map_remove(&conn->transactions, transaction->name));
    return STOMP_DONE;
}

/* The messages go first, so that a failed commit leaves what they were made from unacknowledged. */
enum stomp_progress stomp_commit(struct stomp_connection *conn, const struct stomp_frame *frame)
{
    struct stomp_transaction *transaction = transaction_of(conn, frame);
    if (!transaction)
        return STOMP_AGAIN;
    if (!conn->stage) {
        stomp_await(conn);
        channel_commit(transaction->channel);
        return STOMP_AGAIN;
    }
    for (size_t i = 0; i < transaction->staged.count; i++) {
        const struct staged *staged = RING_AT(&transaction->staged, struct staged, i);
        if (!stomp_settle(conn, staged->ack))
            return STOMP_AGAIN;
        if (staged->receipt.data)
            stomp_queue_receipt(conn, staged->receipt, false);
    }
    return stomp_abort(conn, frame);
}

/* False while a queue that the frame needs is being made. */
static bool prepare_queues(struct stomp_connection *conn, const struct stomp_frame *frame, const struct destination *to,
                           struct slice *reply_queue)
{
    struct slice reply_to = stomp_header(frame, SLICE("reply-to"));
    if (slice_starts_with(reply_to, STOMP_TEMP_QUEUE) && !stomp_temporary_queue(conn, reply_to, reply_queue))
        return false;
    if (to->kind != DESTINATION_QUEUE || conn->stage || session_has_queue(conn->client.session, to->key))
        return true;
    stomp_declare(conn, conn->client.channel, frame, (struct queue_declaration){.name = to->key, .durable = true});
    return false;
}

enum stomp_progress stomp_send(struct stomp_connection *conn, const struct stomp_frame *frame)
{
    struct caller *client = &conn->client;
    struct stomp_transaction *transaction = NULL;
    struct destination to;
    struct slice reply_queue = {0};
    struct error error;
    if (!stomp_destination(conn, frame, &to) || (in_transaction(frame) && !(transaction = transaction_of(conn, frame))))
        return STOMP_AGAIN;
    if (stomp_header(frame, SLICE("message-id")).data)
        return stomp_fail(conn, "Invalid header", "'message-id' is not allowed on 'SEND'.\n");
    if (!prepare_queues(conn, frame, &to, &reply_queue) || !caller_may_publish(client))
        return STOMP_AGAIN;
    struct buf *properties = &conn->server->scratch;
    properties->size = 0;
    if (!stomp_to_properties(frame, reply_queue, properties, &error))
        return stomp_fail(conn, "Invalid header", "%s", error.text);
    struct publication publication = {to.exchange, to.key, buf_slice(properties), frame->body};
    if (!caller_publish(client, transaction ? transaction->channel : client->channel, &publication, false))
        return STOMP_AGAIN;
    return transaction ? stage(conn, transaction, (struct stomp_ack){0}) : STOMP_PUBLISHED;
}

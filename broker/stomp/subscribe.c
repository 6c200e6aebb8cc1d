#include "broker/stomp/connection.h"
#include "common/utf8.h"

#include <openssl/evp.h>

#define QUEUE_PREFIX "stomp-subscription-"
#define SEPARATOR SLICE("@@")

enum ack_mode { ACK_AUTO, ACK_CUMULATIVE, ACK_INDIVIDUAL };
enum { MAX_ID_BYTES = 240, DIGEST_BYTES = 16, DIGEST_TEXT_BYTES = 22 };

struct stomp_subscription {
    struct stomp_connection *conn;
    struct channel *channel;
    uint64_t serial;
    struct slice name; /* "T_" and its id, or without one "Q_" and its destination. */
    struct slice queue;
    struct buf head, message_id; /* How its MESSAGE frames start, and their ids. */
    enum ack_mode mode;
    uint64_t delivered, settled; /* How many. A delivery's tag is its number. */
    bool bound;                  /* Its queue was made for it. */
    bool ended;
};

static struct slice id_of(const struct stomp_subscription *subscription)
{
    return slice_of(subscription->name.data + 2, subscription->name.size - 2);
}

/* Messages */

static void put_message_id(struct buf *out, struct slice header, const struct stomp_subscription *subscription,
                           uint64_t tag)
{
    buf_put(out, header);
    buf_put(out, buf_slice(&subscription->message_id));
    stomp_put_number(out, tag);
    buf_u8(out, '\n');
}

static void on_deliver(void *owner, const struct channel_delivery *delivery)
{
    struct stomp_subscription *subscription = owner;
    struct stomp_connection *conn = subscription->conn;
    struct buf *out = stream_output(conn->client.stream);
    subscription->delivered += subscription->mode != ACK_AUTO;
    buf_put(out, buf_slice(&subscription->head));
    put_message_id(out, SLICE("message-id:"), subscription, delivery->tag);
    if (subscription->mode != ACK_AUTO && conn->reader.version == STOMP_1_2)
        put_message_id(out, SLICE("ack:"), subscription, delivery->tag);
    buf_put(out, delivery->redelivered ? SLICE("redelivered:true\n") : SLICE("redelivered:false\n"));
    stomp_put_message_headers(out, conn->reader.version, &delivery->message, conn->server->topic_exchange);
    stomp_put_body(out, delivery->message.body, true);
    caller_delivered(&conn->client);
}

static void on_reply(void *owner, const struct channel_reply *reply)
{
    caller_on_reply(&((struct stomp_subscription *)owner)->conn->client, reply);
}

static void on_cancel(void *owner, UNUSED struct slice consumer_tag)
{
    const struct stomp_subscription *subscription = owner;
    stomp_fail(subscription->conn, "Server cancelled subscription",
               "The server has canceled a subscription.\nNo more messages will be delivered for \"id='%.*s'\".\n",
               SLICE_ARGS(id_of(subscription)));
}

static void on_failure(void *owner, const struct error *error)
{
    caller_reject(&((struct stomp_subscription *)owner)->conn->client, error);
}

/* Subscriptions */

struct name_room {
    uint8_t bytes[2 + MAX_ID_BYTES];
};

static bool make_name(struct stomp_connection *conn, struct name_room *room, uint8_t kind, struct slice id,
                      struct slice *out)
{
    if (!id.data || id.size > MAX_ID_BYTES) {
        stomp_fail(conn, "Missing Header", "A subscription needs an 'id' of at most %d bytes\n", MAX_ID_BYTES);
        return false;
    }
    room->bytes[0] = kind;
    room->bytes[1] = '_';
    memcpy(room->bytes + 2, id.data, id.size);
    *out = slice_of(room->bytes, 2 + id.size);
    return true;
}

static bool name_in(struct stomp_connection *conn, const struct stomp_frame *frame, struct name_room *room,
                    struct slice *out)
{
    struct slice id = stomp_header(frame, SLICE("id"));
    return make_name(conn, room, id.data ? 'T' : 'Q', id.data ? id : stomp_header(frame, SLICE("destination")), out);
}

/* NULL if the connection has failed. Its messages flow only after channel_set_flow. */
static struct stomp_subscription *subscription_new(struct stomp_connection *conn, struct slice name)
{
    static const struct channel_ops ops = {
        .on_reply = on_reply, .on_deliver = on_deliver, .on_cancel = on_cancel, .on_failure = on_failure};
    struct stomp_subscription *subscription = xcalloc(1, sizeof *subscription);
    subscription->channel = stomp_open_channel(conn, &ops, subscription);
    if (!subscription->channel) {
        free(subscription);
        return NULL;
    }
    subscription->conn = conn;
    subscription->serial = conn->last_serial;
    subscription->name = slice_copy(name);
    buf_put(&subscription->head, SLICE("MESSAGE\n"));
    if (name.data[0] == 'T')
        stomp_put_header(&subscription->head, conn->reader.version, SLICE("subscription"), id_of(subscription));
    stomp_put_text(&subscription->message_id, conn->reader.version, name);
    buf_printf(&subscription->message_id, "@@%s@@%ju@@", conn->session_id, (uintmax_t)subscription->serial);
    channel_set_flow(subscription->channel, false);
    map_put(&conn->subscriptions, subscription->name, subscription);
    idmap_put(&conn->by_serial, subscription->serial, subscription);
    return subscription;
}

static void subscription_free(struct stomp_subscription *subscription)
{
    slice_free(subscription->name);
    slice_free(subscription->queue);
    buf_deinit(&subscription->head);
    buf_deinit(&subscription->message_id);
    free(subscription);
}

/* As in RabbitMQ, a client may still acknowledge what an ended subscription gave it. */
static void close_if_idle(struct stomp_subscription *subscription)
{
    if (!subscription->ended || subscription->settled < subscription->delivered)
        return;
    channel_close(subscription->channel);
    subscription_free(idmap_remove(&subscription->conn->by_serial, subscription->serial));
}

void stomp_subscriptions_deinit(struct stomp_connection *conn)
{
    size_t position = 0;
    for (struct stomp_subscription *subscription; (subscription = idmap_next(&conn->by_serial, &position));)
        subscription_free(subscription);
    idmap_deinit(&conn->by_serial);
    map_deinit(&conn->subscriptions);
}

static void request_consume(struct stomp_subscription *subscription, struct slice arguments)
{
    stomp_await(subscription->conn);
    channel_consume(subscription->channel, &(struct consume_request){.queue = subscription->queue,
                                                                     .tag = subscription->name,
                                                                     .arguments = arguments,
                                                                     .no_ack = subscription->mode == ACK_AUTO});
}

void stomp_declare(struct stomp_connection *conn, struct channel *channel, const struct stomp_frame *frame,
                   struct queue_declaration declaration)
{
    struct buf arguments = {0};
    struct error error;
    if (stomp_queue_arguments(frame, &arguments, &error)) {
        declaration.arguments = buf_slice(&arguments);
        declaration.durable = stomp_flag(frame, SLICE("durable"), declaration.durable);
        declaration.auto_delete = stomp_flag(frame, SLICE("auto-delete"), declaration.auto_delete);
        declaration.exclusive = stomp_flag(frame, SLICE("exclusive"), declaration.exclusive);
        stomp_await(conn);
        channel_declare_queue(channel, &declaration);
    } else {
        stomp_fail(conn, "Invalid header", "%s", error.text);
    }
    buf_deinit(&arguments);
}

bool stomp_temporary_queue(struct stomp_connection *conn, struct slice destination, struct slice *queue)
{
    struct name_room room;
    struct slice name;
    if (!make_name(conn, &room, 'T', destination, &name))
        return false;
    struct stomp_subscription *subscription = map_get(&conn->subscriptions, name);
    if (!subscription) {
        if ((conn->current = subscription_new(conn, name))) {
            stomp_await(conn);
            channel_declare_queue(conn->current->channel,
                                  &(struct queue_declaration){.exclusive = true, .auto_delete = true});
        }
        return false;
    }
    if (!subscription->queue.data) {
        subscription->queue = slice_copy(conn->client.reply_name);
        request_consume(subscription, SLICE(""));
        return false;
    }
    if (conn->current == subscription) {
        channel_set_flow(subscription->channel, true);
        conn->current = NULL;
        conn->stage = 0;
    }
    *queue = subscription->queue;
    return true;
}

static bool is_durable(const struct stomp_frame *frame)
{
    return stomp_flag(frame, SLICE("durable"), stomp_flag(frame, SLICE("persistent"), false));
}

static void put_erlang_string(struct buf *out, struct slice text)
{
    buf_u8(out, text.size ? 'k' : 'j');
    if (text.size)
        buf_u16(out, (uint16_t)text.size);
    buf_put(out, text);
}

/* A durable subscription's queue has the name that RabbitMQ gives it, so that one in imported definitions is found:
 * an MD5 digest of the binding's key and the id, as an Erlang tuple. Any other's is random. */
static struct slice subscription_queue(struct stomp_connection *conn, const struct stomp_frame *frame,
                                       const struct destination *from)
{
    uint8_t digest[EVP_MAX_MD_SIZE] = {0};
    char name[sizeof QUEUE_PREFIX + DIGEST_TEXT_BYTES + 2] = QUEUE_PREFIX, *text = name + sizeof QUEUE_PREFIX - 1;
    if (is_durable(frame)) {
        struct buf term = {0};
        buf_put(&term, SLICE("\x83h\2"));
        put_erlang_string(&term, from->key);
        put_erlang_string(&term, stomp_header(frame, SLICE("id")));
        bool digested = EVP_Digest(term.data, term.size, digest, NULL, EVP_md5(), NULL);
        ASSERT(digested);
        buf_deinit(&term);
    } else {
        loop_random(conn->client.options->loop, digest, DIGEST_BYTES);
    }
    EVP_EncodeBlock((uint8_t *)text, digest, DIGEST_BYTES);
    for (text[DIGEST_TEXT_BYTES] = 0; *text; text++)
        *text = (char)(*text == '+' ? '-' : *text == '/' ? '_' : *text);
    return slice_copy(slice_from(name));
}

static bool is_bound(const struct destination *from)
{
    return from->kind == DESTINATION_TOPIC || from->kind == DESTINATION_EXCHANGE;
}

/* An owned copy. No pointer if the connection has failed. */
static struct slice queue_for(struct stomp_connection *conn, const struct stomp_frame *frame,
                              const struct destination *from)
{
    struct slice chosen = stomp_header(frame, SLICE("x-queue-name"));
    if (!is_bound(from))
        return slice_copy(from->key);
    if (chosen.data && (!chosen.size || chosen.size > UINT8_MAX || !utf8_valid(chosen)))
        stomp_fail(conn, "Invalid header", "'x-queue-name' must be 1 to 255 bytes of UTF-8\n");
    else if (is_durable(frame) && !stomp_header(frame, SLICE("id")).data)
        stomp_fail(conn, "Missing Header", "Header 'id' is required for durable subscriptions");
    else
        return chosen.data ? slice_copy(chosen) : subscription_queue(conn, frame, from);
    return (struct slice){0};
}

static bool start_subscription(struct stomp_connection *conn, const struct stomp_frame *frame,
                               const struct destination *from)
{
    struct name_room room;
    struct slice name, mode = stomp_header(frame, SLICE("ack")), limit = stomp_header(frame, SLICE("prefetch-count"));
    bool cumulative = slice_equal(mode, SLICE("client")), individual = slice_equal(mode, SLICE("client-individual"));
    uint64_t prefetch = 0;
    if (!name_in(conn, frame, &room, &name))
        return false;
    if (map_get(&conn->subscriptions, name))
        stomp_fail(conn, "Duplicated subscription identifier", "A subscription identified by '%.*s' already exists.",
                   SLICE_ARGS(name));
    else if (mode.data && !cumulative && !individual && !slice_equal(mode, SLICE("auto")))
        stomp_fail(conn, "Invalid header", "'ack' must be auto, client or client-individual\n");
    else if (limit.data && !slice_to_u64(limit, &prefetch))
        stomp_fail(conn, "Invalid header", "'prefetch-count' must be a number\n");
    else
        conn->current = subscription_new(conn, name);
    if (!conn->current)
        return false;
    conn->current->mode = cumulative ? ACK_CUMULATIVE : individual ? ACK_INDIVIDUAL : ACK_AUTO;
    channel_set_prefetch(conn->current->channel, (uint16_t)min_u64(prefetch, UINT16_MAX), false);
    conn->current->bound = is_bound(from);
    conn->current->queue = queue_for(conn, frame, from);
    return conn->current->queue.data != NULL;
}

static void declare_for(struct stomp_subscription *subscription, const struct stomp_frame *frame,
                        const struct destination *from)
{
    /* A queue that nobody else can name must not outlive a connection that ends before it consumes. */
    bool private = is_bound(from) && !is_durable(frame) && !stomp_header(frame, SLICE("x-queue-name")).data;
    stomp_declare(subscription->conn, subscription->channel, frame,
                  (struct queue_declaration){.name = subscription->queue,
                                             .durable = !is_bound(from) || is_durable(frame),
                                             .exclusive = private,
                                             .auto_delete = is_bound(from)});
}

static void consume_for(struct stomp_subscription *subscription, const struct stomp_frame *frame)
{
    struct buf arguments = {0};
    struct error error;
    if (stomp_consumer_arguments(frame, &arguments, &error))
        request_consume(subscription, buf_slice(&arguments));
    else
        stomp_fail(subscription->conn, "Invalid header", "%s", error.text);
    buf_deinit(&arguments);
}

enum stomp_progress stomp_subscribe(struct stomp_connection *conn, const struct stomp_frame *frame)
{
    enum { DECLARE, BIND, CONSUME };
    struct destination from;
    if (!stomp_destination(conn, frame, &from) || (!conn->current && !start_subscription(conn, frame, &from)))
        return STOMP_AGAIN;
    struct stomp_subscription *subscription = conn->current;
    if (conn->stage == DECLARE && from.kind != DESTINATION_EXISTING) {
        declare_for(subscription, frame, &from);
    } else if (conn->stage == BIND && is_bound(&from)) {
        stomp_await(conn);
        channel_bind(
            subscription->channel,
            &(struct binding_request){.source = from.exchange, .destination = subscription->queue, .key = from.key});
    } else if (conn->stage <= CONSUME) {
        conn->stage = CONSUME;
        consume_for(subscription, frame);
    } else {
        channel_set_flow(subscription->channel, true);
        conn->current = NULL;
        return STOMP_DONE;
    }
    return STOMP_AGAIN;
}

/* With the `durable` header it also deletes the queue of a durable subscription. */
enum stomp_progress stomp_unsubscribe(struct stomp_connection *conn, const struct stomp_frame *frame)
{
    enum { CANCEL, DELETE };
    struct name_room room;
    struct slice name;
    if (!name_in(conn, frame, &room, &name))
        return STOMP_AGAIN;
    struct stomp_subscription *subscription = map_get(&conn->subscriptions, name);
    if (!subscription)
        return stomp_fail(conn, "No subscription found",
                          "UNSUBSCRIBE must refer to an existing subscription.\nSubscription to \"%s='%.*s'\" not "
                          "found.\n",
                          name.data[0] == 'T' ? "id" : "destination", (int)name.size - 2, name.data + 2);
    if (conn->stage == CANCEL) {
        stomp_await(conn);
        channel_cancel(subscription->channel, subscription->name);
    } else if (conn->stage == DELETE && subscription->bound && is_durable(frame)) {
        stomp_await(conn);
        channel_delete_queue(subscription->channel, subscription->queue, false, false);
    } else {
        map_remove(&conn->subscriptions, name);
        subscription->ended = true;
        close_if_idle(subscription);
        return STOMP_DONE;
    }
    return STOMP_AGAIN;
}

/* Acknowledgements */

bool stomp_settle(struct stomp_connection *conn, struct stomp_ack ack)
{
    struct stomp_subscription *subscription = ack.serial ? idmap_get(&conn->by_serial, ack.serial) : NULL;
    bool cumulative = subscription && subscription->mode == ACK_CUMULATIVE;
    struct error error;
    if (!subscription || subscription->mode == ACK_AUTO || (cumulative && ack.tag <= subscription->settled))
        return true;
    if (!channel_settle(subscription->channel, ack.tag, cumulative, ack.settlement, &error)) {
        caller_reject(&conn->client, &error);
        return false;
    }
    subscription->settled = cumulative ? ack.tag : subscription->settled + 1;
    close_if_idle(subscription);
    return true;
}

/* Takes what follows the last separator off the text. */
static struct slice take_last(struct slice *text)
{
    size_t size = 0;
    while (size < text->size && text->data[text->size - size - 1] != '@')
        size++;
    struct slice last = slice_of(text->data + text->size - size, size);
    text->size -= min_u64(text->size, size + SEPARATOR.size);
    return last;
}

enum stomp_progress stomp_acknowledge(struct stomp_connection *conn, const struct stomp_frame *frame)
{
    const char *header = conn->reader.version == STOMP_1_2 ? "id" : "message-id";
    struct slice id = stomp_header(frame, slice_from(header));
    struct stomp_ack ack = {.settlement = SETTLE_ACK};
    if (!id.data)
        return stomp_fail(conn, "Missing header", "\"%.*s\" must include the \"%s\" header\n",
                          SLICE_ARGS(frame->command), header);
    if (!slice_to_u64(take_last(&id), &ack.tag) || !slice_to_u64(take_last(&id), &ack.serial) || !ack.serial ||
        ack.serial > conn->last_serial || !slice_equal(take_last(&id), slice_from(conn->session_id)))
        return stomp_fail(conn, "Invalid header", "\"%.*s\" must include a valid \"%s\" header\n",
                          SLICE_ARGS(frame->command), header);
    if (slice_equal(frame->command, SLICE("NACK")))
        ack.settlement =
            stomp_flag(frame, SLICE("requeue"), conn->server->options.nack_requeues) ? SETTLE_REQUEUE : SETTLE_REJECT;
    return stomp_settle_or_stage(conn, frame, ack);
}

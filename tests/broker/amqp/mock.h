/* One connection of the real front end, between a stream, a login and a session that the test controls.
 *
 * Including this header replaces those modules when the program is linked, so only one file of a program may, and the
 * support library must not. The mock session asserts that it is called as channel.h demands. */
#pragma once
#include "broker/amqp/connection.h"
#include "broker/amqp/table.h"
#include "broker/session/channel.h"

#include <inttypes.h>
#include <unistd.h>
#include <xxhash.h>

enum { MOCK_MAX_MESSAGE_BYTES = 100000, MOCK_FRAME_MAX = 16384 };

struct stream {
    const struct stream_ops *ops;
    void *owner;
    struct buf input, output;
    bool paused, closed, congested;
};

struct session {
    struct session_options options;
    struct list channels;
    bool open, starved, congested;
    bool laborious;    /* Each publish takes a millisecond. */
    bool slow;         /* Requests are answered only by mock_answer. */
    struct buf events; /* A line for each publish and settlement. */
};

struct channel {
    struct list link;
    struct session *session;
    const struct channel_ops *ops;
    void *owner;
    uint16_t number;
    bool asked, refused, consuming;
};

struct mock {
    struct log log;
    struct client_logs logs;
    struct amqp_options options;
    struct list connections;
    struct stream stream;
    struct session session;
    struct login *login;
};

/* NOLINTBEGIN(misc-definitions-in-headers,misc-unused-parameters) */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

void stream_start(struct stream *stream, SSL *tls, const struct stream_ops *ops, void *owner)
{
    stream->ops = ops;
    stream->owner = owner;
}

void stream_close(struct stream *stream)
{
    ASSERT(!stream->closed);
    stream->closed = true;
}

void stream_finish(struct stream *stream)
{
    stream_close(stream);
}

struct buf *stream_output(struct stream *stream)
{
    ASSERT(!stream->closed);
    return &stream->output;
}

bool stream_congested(struct stream *stream)
{
    return stream->congested;
}

void stream_pause(struct stream *stream)
{
    stream->paused = true;
}

void stream_wait(struct stream *stream)
{
    stream_pause(stream);
}

void stream_resume(struct stream *stream)
{
    stream->paused = false;
}

uint64_t stream_bytes_read(const struct stream *stream)
{
    return 0;
}

uint64_t stream_bytes_written(const struct stream *stream)
{
    return 0;
}

SSL *stream_tls(const struct stream *stream)
{
    return NULL;
}

struct endpoint stream_peer(const struct stream *stream)
{
    return (struct endpoint){"127.0.0.1", 1, .loopback = true};
}

struct endpoint stream_local(const struct stream *stream)
{
    return stream_peer(stream);
}

void login_start(struct logins *logins, const struct credentials *credentials, struct login *login)
{
    ((struct mock *)logins)->login = login;
    login->pending = (struct login_attempt *)logins;
}

void login_abandon(struct login *login)
{
    if (login->pending)
        ((struct mock *)login->pending)->login = NULL;
    login->pending = NULL;
}

struct session *session_new(struct sessions *sessions, const struct session_options *options)
{
    struct session *session = &((struct mock *)sessions)->session;
    session->options = *options;
    return session;
}

void session_open(struct session *session, struct slice vhost)
{
    session->open = true;
    session->options.ops->on_open(session->options.owner, NULL);
}

struct slice session_vhost(UNUSED const struct session *session)
{
    return SLICE("/");
}

void session_note_octets(UNUSED struct session *session, UNUSED uint64_t received, UNUSED uint64_t sent)
{
}

void session_close(struct session *session)
{
    ASSERT(session->open);
    session->open = false;
    for (struct list *link; (link = list_pop(&session->channels));)
        free(CONTAINER_OF(link, struct channel, link));
}

void session_finish(struct session *session, void (*done)(void *owner))
{
    done(session->options.owner);
}

bool session_may_publish(struct session *session)
{
    return !session->starved;
}

bool session_may_add_channel(const struct session *session, struct error *error)
{
    return true;
}

void session_set_congested(struct session *session, bool congested)
{
    session->congested = congested;
}

struct channel *channel_new(struct session *session, uint16_t number, const struct channel_ops *ops, void *owner)
{
    struct channel *channel = xmalloc(sizeof *channel);
    *channel = (struct channel){.session = session, .ops = ops, .owner = owner, .number = number};
    list_push(&session->channels, &channel->link);
    return channel;
}

void channel_note_oversized(UNUSED struct channel *channel)
{
}

void channel_close(struct channel *channel)
{
    list_remove(&channel->link);
    free(channel);
}

static inline void mock_reply(struct channel *channel)
{
    struct error error = {REPLY_NOT_FOUND, "no queue"};
    struct channel_reply reply = {.error = channel->refused ? &error : NULL, .name = SLICE("name")};
    channel->asked = channel->refused = false;
    channel->ops->on_reply(channel->owner, &reply);
}

static inline void mock_ask(struct channel *channel)
{
    ASSERT(!channel->asked);
    channel->asked = true;
    if (!channel->session->slow)
        mock_reply(channel);
}

#define MOCK_REQUEST(...)  \
    void __VA_ARGS__       \
    {                      \
        mock_ask(channel); \
    }

MOCK_REQUEST(channel_finish(struct channel *channel))
MOCK_REQUEST(channel_declare_exchange(struct channel *channel, const struct exchange_declaration *declaration))
MOCK_REQUEST(channel_delete_exchange(struct channel *channel, struct slice name, bool if_unused))
MOCK_REQUEST(channel_delete_queue(struct channel *channel, struct slice name, bool if_unused, bool if_empty))
MOCK_REQUEST(channel_purge_queue(struct channel *channel, struct slice name))
MOCK_REQUEST(channel_bind(struct channel *channel, const struct binding_request *request))
MOCK_REQUEST(channel_unbind(struct channel *channel, const struct binding_request *request))
MOCK_REQUEST(channel_cancel(struct channel *channel, struct slice consumer_tag))
MOCK_REQUEST(channel_get(struct channel *channel, struct slice queue, bool no_ack))
MOCK_REQUEST(channel_commit(struct channel *channel))
MOCK_REQUEST(channel_rollback(struct channel *channel))

/* No queue exists, so a passive declaration fails. */
void channel_declare_queue(struct channel *channel, const struct queue_declaration *declaration)
{
    ASSERT(table_valid(declaration->arguments));
    channel->refused = declaration->passive;
    mock_ask(channel);
}

/* A consumer gets what its own channel publishes. */
void channel_consume(struct channel *channel, const struct consume_request *request)
{
    channel->consuming = true;
    mock_ask(channel);
}

struct blob *channel_compose(struct channel *channel, const struct publication *publication, struct error *error)
{
    ASSERT(!channel->asked);
    return message_encode(NULL, &(struct message){.exchange = publication->exchange,
                                                  .routing_key = publication->routing_key,
                                                  .properties = publication->properties,
                                                  .body = publication->body});
}

static inline void mock_note_publish(uint16_t channel, const struct message *message, struct buf *events)
{
    uint64_t hash =
        XXH64(message->body.data, message->body.size, XXH64(message->properties.data, message->properties.size, 0));
    buf_printf(events, "%u publish %.*s", channel, SLICE_ARGS(message->routing_key));
    if (message->body.size)
        buf_printf(events, " %" PRIx64, hash);
    buf_printf(events, "\n");
}

bool channel_publish(struct channel *channel, struct blob *message, bool mandatory, bool immediate, struct error *error)
{
    struct channel_delivery delivery = {.consumer_tag = SLICE("name"), .tag = 1};
    bool whole = message_decode(blob_slice(message), &delivery.message);
    ASSERT(whole && !channel->asked && delivery.message.body.size <= MOCK_MAX_MESSAGE_BYTES);
    if (channel->session->laborious)
        usleep(1000);
    mock_note_publish(channel->number, &delivery.message, &channel->session->events);
    if (mandatory)
        channel->ops->on_return(channel->owner, REPLY_NO_ROUTE, &delivery.message);
    else if (channel->consuming)
        channel->ops->on_deliver(channel->owner, &delivery);
    blob_unref(message);
    return !immediate || error_set(error, REPLY_ACCESS_REFUSED, "refused");
}

bool channel_settle(struct channel *channel, uint64_t tag, bool multiple, enum settlement settlement,
                    struct error *error)
{
    ASSERT(!channel->asked);
    buf_printf(&channel->session->events, "%u settle %" PRIu64 "\n", channel->number, tag);
    return tag || error_set(error, REPLY_PRECONDITION_FAILED, "unknown delivery tag");
}

void channel_recover(struct channel *channel)
{
    ASSERT(!channel->asked);
}

void channel_set_prefetch(struct channel *channel, uint16_t count, bool global)
{
    ASSERT(!channel->asked);
}

void channel_set_flow(struct channel *channel, bool active)
{
    ASSERT(!channel->asked);
}

bool channel_select_confirms(struct channel *channel, struct error *error)
{
    return true;
}

bool channel_select_transactions(struct channel *channel, struct error *error)
{
    return true;
}

#pragma GCC diagnostic pop
/* NOLINTEND(misc-definitions-in-headers,misc-unused-parameters) */

static inline bool mock_awaits_turn(const struct mock *mock)
{
    return !list_empty(&mock->connections) &&
           list_linked(&CONTAINER_OF(mock->connections.next, struct connection, link)->next_turn.link);
}

/* Offers the unread input, and runs the loop, until nothing more is taken. Every login succeeds. */
static inline void mock_run(struct mock *mock)
{
    struct stream *stream = &mock->stream;
    for (bool again = true; again;) {
        if (!stream->paused && !stream->closed && stream->input.size) {
            /* From a copy that is freed at once, so that a sanitizer sees any pointer that is kept. */
            struct slice copy = slice_copy(buf_slice(&stream->input));
            buf_drop(&stream->input, stream->ops->on_data(stream->owner, copy));
            slice_free(copy);
        }
        bool was_paused = stream->paused;
        struct login *login = mock->login;
        if (login) {
            login_abandon(login);
            login->done(login, NULL);
        }
        loop_pass(mock->options.loop, 0);
        again = (was_paused && !stream->paused) || mock_awaits_turn(mock);
    }
}

static inline void mock_receive(struct mock *mock, struct slice input)
{
    buf_put(&mock->stream.input, input);
    mock_run(mock);
}

/* Answers one request, if there is any. */
static inline bool mock_answer(struct mock *mock)
{
    list_each(link, &mock->session.channels) {
        struct channel *channel = CONTAINER_OF(link, struct channel, link);
        if (channel->asked) {
            mock_reply(channel);
            mock_run(mock);
            return true;
        }
    }
    return false;
}

/* Stops or restarts publishing, for want of credit or for an alarm. */
static inline void mock_starve(struct mock *mock, bool starved, bool alarm)
{
    struct session *session = &mock->session;
    session->starved = starved;
    if (session->open && alarm)
        session->options.ops->on_blocked(session->options.owner, starved ? "low on memory" : NULL);
    if (session->open && !starved)
        session->options.ops->on_resume(session->options.owner);
    mock_run(mock);
}

static inline void mock_congest(struct mock *mock, bool congested)
{
    mock->stream.congested = congested;
    if (!congested && !mock->stream.closed)
        mock->stream.ops->on_drain(mock->stream.owner);
    mock_run(mock);
}

static inline void mock_init(struct mock *mock)
{
    *mock = (struct mock){.log = {stderr, .level = LOG_LEVEL_NONE}};
    mock->options = (struct amqp_options){.loop = loop_new(),
                                          .logs = &mock->logs,
                                          .sessions = (struct sessions *)mock,
                                          .logins = (struct logins *)mock,
                                          .cluster_name = "mock",
                                          .version = "1",
                                          .mechanisms = AMQP_MECHANISM_PLAIN | AMQP_MECHANISM_AMQPLAIN,
                                          .channel_max = 4,
                                          .frame_max = MOCK_FRAME_MAX,
                                          .max_message_bytes = MOCK_MAX_MESSAGE_BYTES,
                                          .handshake_timeout_ms = 600000};
    client_logs_init(&mock->logs, &mock->log, mock->options.loop, LOG_LEVEL_NONE);
    list_init(&mock->connections);
    list_init(&mock->session.channels);
    connection_accept(&mock->options, &mock->connections, &mock->stream, NULL);
}

static inline void mock_deinit(struct mock *mock)
{
    if (!list_empty(&mock->connections))
        connection_hang_up(CONTAINER_OF(mock->connections.next, struct connection, link));
    loop_free(mock->options.loop);
    ASSERT(!mock->session.open && mock->stream.closed);
    buf_deinit(&mock->stream.input);
    buf_deinit(&mock->stream.output);
    buf_deinit(&mock->session.events);
}

/* Appends all that a client sends until it has channels 1 and 2. */
static inline void mock_put_opening(struct buf *out)
{
    buf_put(out, PROTOCOL_HEADER);
    method_put(out, 0,
               &(struct method){.id = CONNECTION_START_OK, .mechanisms = SLICE("PLAIN"), .secret = SLICE("\0u\0p")});
    method_put(out, 0, &(struct method){.id = CONNECTION_TUNE_OK});
    method_put(out, 0, &(struct method){.id = CONNECTION_OPEN, .vhost = SLICE("/")});
    for (uint16_t channel = 1; channel <= 2; channel++)
        method_put(out, channel, &(struct method){.id = CHANNEL_OPEN});
}

/* Opens the connection, and forgets the output so far. */
static inline void mock_open(struct mock *mock)
{
    mock_put_opening(&mock->stream.input);
    mock_run(mock);
    ASSERT(mock->session.open);
    mock->stream.output.size = 0;
}

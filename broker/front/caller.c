#include "broker/front/caller.h"

#include "broker/amqp/describe.h"

enum {
    TURN_MS = 10,
    PACKETS_PER_CLOCK_READING = 64,
    MAX_UNREAD_REPLY_BYTES = 1 << 20,
    MAX_GATHERED_WHILE_BLOCKED_BYTES = 128 << 10,
    MAX_UNCONFIRMED = UINT16_MAX,
};

enum verdict { VERDICT_AWAITED, VERDICT_ACCEPTED, VERDICT_REFUSED };

/* Closing */

static void reap(struct task *task)
{
    struct caller *client = CONTAINER_OF(task, struct caller, reap);
    slice_free(client->name);
    slice_free(client->user);
    slice_free(client->id);
    slice_free(client->vhost);
    slice_free(client->reply_name);
    ring_deinit(&client->outcomes);
    free(client->answer);
    client->ops->free(client);
}

static void release(struct caller *client, void (*close_stream)(struct stream *stream))
{
    client->state = CALLER_CLOSED;
    login_abandon(&client->login);
    if (client->session)
        session_close(client->session);
    client->ops->on_close(client);
    timer_stop(&client->deadline);
    task_cancel(&client->proceed);
    task_cancel(&client->next_turn);
    list_remove(&client->link);
    close_stream(client->stream);
    loop_defer(client->options->loop, &client->reap, reap);
}

static void log_closing(const struct caller *client, enum log_level level, const char *why)
{
    struct client_logs *logs = client->options->logs;
    struct log_gate *gate = client->state == CALLER_LOGGING_IN ? &logs->logins : &logs->faults;
    log_gated(level == LOG_LEVEL_WARNING ? gate : &logs->connections, level, "closing %s connection %.*s%s%.*s%s: %s",
              client->ops->protocol, SLICE_ARGS(client->name), client->user.size ? " of user '" : "",
              SLICE_ARGS(client->user), client->user.size ? "'" : "", why);
}

void caller_close(struct caller *client)
{
    if (client->state == CALLER_CLOSED)
        return;
    log_closing(client, LOG_LEVEL_INFO, "the client said goodbye");
    release(client, stream_finish);
}

void caller_reject(struct caller *client, const struct error *error)
{
    if (client->state == CALLER_CLOSED)
        return;
    log_closing(client, error->code == REPLY_CONNECTION_FORCED ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, error->text);
    client->ops->on_error(client, error);
    release(client, stream_finish);
}

void caller_fail(struct caller *client, int code, const char *format, ...)
{
    struct error error = {.code = code};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error.text, sizeof error.text, format, arguments);
    va_end(arguments);
    caller_reject(client, &error);
}

void callers_stop(struct list *list, const char *reason)
{
    for (struct list *link; (link = list_pop(list));)
        caller_fail(CONTAINER_OF(link, struct caller, link), REPLY_CONNECTION_FORCED, "%s", reason);
}

void caller_on_failure(void *owner, const struct error *error)
{
    caller_reject(owner, error);
}

static void on_end(void *owner, const char *why)
{
    struct caller *client = owner;
    /* Health checks connect and leave. */
    log_closing(client, stream_bytes_read(client->stream) ? LOG_LEVEL_WARNING : LOG_LEVEL_DEBUG, why);
    release(client, stream_close);
}

/* Input */

static bool awaits_reader(const struct caller *client)
{
    return client->unread_reply_bytes > MAX_UNREAD_REPLY_BYTES;
}

size_t caller_wait(struct caller *client)
{
    client->waiting = true;
    return 0;
}

void caller_wake(struct caller *client)
{
    if (!client->waiting || client->then || client->state == CALLER_CLOSED)
        return;
    client->waiting = false;
    client->heard_ms = loop_now_ms(client->options->loop);
    stream_resume(client->stream);
}

static void on_next_turn(struct task *task)
{
    caller_wake(CONTAINER_OF(task, struct caller, next_turn));
}

/* A turn is timed from its first look at the clock, so what others did earlier in the pass does not shorten it. */
static bool turn_is_over(struct caller *client, uint64_t *end_ms)
{
    uint64_t age_ms = loop_pass_age_ms(client->options->loop);
    if (!*end_ms)
        *end_ms = age_ms + TURN_MS;
    if (age_ms >= *end_ms)
        loop_yield(client->options->loop, &client->next_turn, on_next_turn);
    return age_ms >= *end_ms;
}

static size_t on_data(void *owner, struct slice data)
{
    struct caller *client = owner;
    struct cursor c = cursor_over(data);
    uint64_t turn_end_ms = 0;
    client->heard_ms = loop_now_ms(client->options->loop);
    for (size_t count = 1, size = 1; size && cursor_left(&c) && client->state != CALLER_CLOSED; count++) {
        if (client->then || awaits_reader(client) ||
            (count % PACKETS_PER_CLOCK_READING == 0 && turn_is_over(client, &turn_end_ms)))
            size = caller_wait(client);
        else
            size = client->ops->read(client, slice_of(c.at, cursor_left(&c)));
        cursor_skip(&c, size);
    }
    /* Only a publish is this large, and gathering one takes memory too. */
    if (client->state == CALLER_OPEN && cursor_left(&c) > MAX_GATHERED_WHILE_BLOCKED_BYTES &&
        !session_may_publish(client->session))
        caller_wait(client);
    /* Waiting with no input left makes the client's last request end before its close is noticed. */
    client->waiting |= client->then != NULL;
    if (client->waiting && client->state != CALLER_CLOSED)
        stream_wait(client->stream);
    return data.size - cursor_left(&c);
}

/* A client cannot be heard while we do not read. One that we wait for shows that it is alive by reading. */
static void check_silence(struct timer *timer)
{
    struct caller *client = CONTAINER_OF(timer, struct caller, deadline);
    uint64_t now_ms = loop_now_ms(client->options->loop);
    uint64_t written = stream_bytes_written(client->stream);
    if (client->waiting && (!awaits_reader(client) || written != client->written_when_heard))
        client->heard_ms = now_ms;
    client->written_when_heard = written;
    if (now_ms - client->heard_ms >= client->silence_ms)
        caller_fail(client, CALLER_SILENT, "missed heartbeats from the client");
    else
        timer_start(client->options->loop, timer, client->heard_ms + client->silence_ms - now_ms, check_silence);
}

void caller_expect_within(struct caller *client, uint64_t silence_ms)
{
    client->silence_ms = silence_ms;
    if (silence_ms)
        timer_start(client->options->loop, &client->deadline, silence_ms, check_silence);
}

/* Requests */

void caller_await(struct caller *client, void (*then)(struct caller *client, const struct error *error))
{
    ASSERT(!client->then);
    client->then = then;
}

static void proceed(struct task *task)
{
    struct caller *client = CONTAINER_OF(task, struct caller, proceed);
    void (*then)(struct caller *, const struct error *) = client->then;
    struct error *error = client->answer;
    client->then = NULL;
    client->answer = NULL;
    then(client, error);
    free(error);
    caller_wake(client);
}

void caller_answer(struct caller *client, const struct error *error)
{
    ASSERT(client->then && !client->answer);
    if (error)
        client->answer = memcpy(xmalloc(sizeof *error), error, sizeof *error);
    loop_defer(client->options->loop, &client->proceed, proceed);
}

void caller_on_reply(void *owner, const struct channel_reply *reply)
{
    struct caller *client = owner;
    if (!reply->error && reply->name.size) {
        slice_free(client->reply_name);
        client->reply_name = slice_copy(reply->name);
    }
    caller_answer(client, reply->error);
}

/* Output */

void caller_reply(struct caller *client, struct slice bytes)
{
    buf_put(stream_output(client->stream), bytes);
    if (stream_congested(client->stream))
        client->unread_reply_bytes += bytes.size;
}

void caller_delivered(struct caller *client)
{
    if (UNLIKELY(stream_congested(client->stream)))
        session_set_congested(client->session, true);
}

static void on_drain(void *owner)
{
    struct caller *client = owner;
    client->unread_reply_bytes = 0;
    caller_wake(client);
    if (client->state != CALLER_OPEN)
        return;
    session_set_congested(client->session, false);
    if (client->ops->on_drain)
        client->ops->on_drain(client);
}

static void on_traffic(void *owner)
{
    const struct caller *client = owner;
    if (client->session)
        session_note_octets(client->session, stream_bytes_read(client->stream), stream_bytes_written(client->stream));
}

/* Publishing */

void caller_select_confirms(struct caller *client)
{
    struct error error;
    if (!client->confirming)
        client->confirming = channel_select_confirms(client->channel, &error);
}

bool caller_may_publish(struct caller *client)
{
    return session_may_publish(client->session) && client->outcomes.count < MAX_UNCONFIRMED;
}

bool caller_publish(struct caller *client, struct channel *channel, const struct publication *publication,
                    bool mandatory)
{
    if (UNLIKELY(publication->body.size > client->options->max_message_bytes)) {
        caller_fail(client, REPLY_CONTENT_TOO_LARGE, "message size %zu is larger than configured max size %u",
                    publication->body.size, client->options->max_message_bytes);
        return false;
    }
    struct error error;
    struct blob *message = channel_compose(channel, publication, &error);
    if (!message || !channel_publish(channel, message, mandatory, false, &error)) {
        caller_reject(client, &error);
        return false;
    }
    if (client->confirming && channel == client->channel) {
        *RING_PUSH(&client->outcomes, uint8_t) = VERDICT_AWAITED;
        client->published++;
    }
    return true;
}

void caller_on_confirm(void *owner, uint64_t number, bool multiple, bool accepted)
{
    struct caller *client = owner;
    struct ring *outcomes = &client->outcomes;
    for (uint64_t each = multiple ? client->confirmed + 1 : number; each <= number; each++) {
        uint8_t *verdict = RING_AT(outcomes, uint8_t, each - client->confirmed - 1);
        if (*verdict == VERDICT_AWAITED)
            *verdict = accepted ? VERDICT_ACCEPTED : VERDICT_REFUSED;
    }
    bool was_full = outcomes->count >= MAX_UNCONFIRMED;
    while (outcomes->count && *RING_AT(outcomes, uint8_t, 0) != VERDICT_AWAITED && client->state != CALLER_CLOSED) {
        bool first_accepted = *RING_AT(outcomes, uint8_t, 0) == VERDICT_ACCEPTED;
        ring_pop(outcomes);
        client->confirmed++;
        client->ops->on_confirm(client, first_accepted);
    }
    ring_trim(outcomes);
    if (was_full)
        caller_wake(client);
}

/* Opening */

static void on_session_open(void *owner, const struct error *error)
{
    caller_answer(owner, error);
}

static void on_resume(void *owner)
{
    caller_wake(owner);
}

static void describe(void *owner, json_t *row)
{
    struct caller *client = owner;
    describe_stream(client->stream, row);
    json_object_set_new(row, "auth_mechanism", json_string(client->by_certificate ? "EXTERNAL" : "PLAIN"));
    client->ops->describe(client, row);
}

static void open_channel(struct caller *client, const struct error *error)
{
    struct error refusal;
    if (error || !session_may_add_channel(client->session, &refusal)) {
        caller_reject(client, error ? error : &refusal);
        return;
    }
    timer_stop(&client->deadline);
    client->state = CALLER_OPEN;
    client->channel = channel_new(client->session, 1, client->ops->channel, client);
    log_gated(&client->options->logs->connections, LOG_LEVEL_INFO,
              "%s connection %.*s opened by user '%.*s' in vhost '%.*s'", client->ops->protocol,
              SLICE_ARGS(client->name), SLICE_ARGS(client->user), SLICE_ARGS(client->vhost));
    client->ops->on_open(client);
}

static void open_session(struct caller *client, const struct error *refusal)
{
    static const struct session_ops ops = {
        .on_open = on_session_open, .on_evict = caller_on_failure, .on_resume = on_resume, .describe = describe};
    if (refusal) {
        caller_fail(client, REPLY_ACCESS_REFUSED, "login refused: %s", refusal->text);
        return;
    }
    client->state = CALLER_OPENING;
    client->session = session_new(
        client->options->sessions,
        &(struct session_options){
            .name = client->name, .user = client->user, .client_id = client->id, .ops = &ops, .owner = client});
    caller_await(client, open_channel);
    session_open(client->session, client->vhost);
}

static void on_login(struct login *login, const struct error *refusal)
{
    caller_answer(CONTAINER_OF(login, struct caller, login), refusal);
}

void caller_log_in(struct caller *client, struct slice user, struct slice password, struct slice vhost,
                   bool certificate_allowed)
{
    const SSL *tls = stream_tls(client->stream);
    struct buf certified = {0};
    client->by_certificate =
        !user.size && certificate_allowed && tls && tls_peer_login(tls, client->options->tls, &certified);
    client->state = CALLER_LOGGING_IN;
    client->user = slice_copy(client->by_certificate ? buf_slice(&certified) : user);
    client->vhost = slice_copy(vhost);
    buf_deinit(&certified);
    if (!client->user.size) {
        caller_fail(client, REPLY_ACCESS_REFUSED, "login refused: the client gave no user name");
        return;
    }
    caller_await(client, open_session);
    client->login.done = on_login;
    login_start(client->options->logins,
                &(struct credentials){.user = client->user,
                                      .password = password,
                                      .external = client->by_certificate,
                                      .loopback = stream_peer(client->stream).loopback},
                &client->login);
}

static void on_handshake_timeout(struct timer *timer)
{
    on_end(CONTAINER_OF(timer, struct caller, deadline), "the handshake took too long");
}

void caller_accept(struct caller *client, const struct caller_options *options, const struct caller_ops *ops,
                   struct list *list, struct stream *stream, SSL *tls)
{
    static const struct stream_ops stream_ops = {
        .on_data = on_data, .on_drain = on_drain, .on_traffic = on_traffic, .on_end = on_end};
    client->options = options;
    client->ops = ops;
    client->stream = stream;
    client->name = describe_ends(stream);
    list_push(list, &client->link);
    timer_start(options->loop, &client->deadline, options->handshake_timeout_ms, on_handshake_timeout);
    stream_start(stream, tls, &stream_ops, client);
}

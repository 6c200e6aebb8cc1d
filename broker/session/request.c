#include "broker/session/request.h"

#include "broker/session/permits.h"
#include "mnesia-lite/replica.h"

enum { MAX_ATTEMPTS = 64, RANDOM_NAME_CHARACTERS = 22 };

void request_start(struct channel *channel, const struct channel_request *request)
{
    ASSERT(!channel->request);
    size_t size = request->name.size + request->second.size + request->key.size + request->arguments.size;
    struct channel_request *copy = xmalloc(sizeof *copy + size);
    *copy = *request;
    struct buf bytes = {(uint8_t *)(copy + 1), 0, size}; /* Exactly large enough, so it never grows. */
    struct slice *slices[] = {&copy->name, &copy->second, &copy->key, &copy->arguments};
    for (size_t i = 0; i < COUNT_OF(slices); i++) {
        const uint8_t *start = bytes.data + bytes.size;
        buf_put(&bytes, *slices[i]);
        slices[i]->data = start;
    }
    channel->request = copy;
    copy->step(channel);
}

void request_retry(struct channel *channel)
{
    if (++channel->request->attempts < MAX_ATTEMPTS) {
        channel->request->step(channel);
        return;
    }
    struct error error;
    error_set(&error, REPLY_INTERNAL_ERROR, "the change conflicted with others %d times; try again", MAX_ATTEMPTS);
    request_reject(channel, &error);
}

void request_reply(struct channel *channel, const struct channel_reply *reply)
{
    /* The channel is free before on_reply, which may start the next request. */
    struct channel_request *request = channel->request;
    struct handle *called = channel->called;
    channel->request = NULL;
    channel->called = NULL;
    if (!channel->closed)
        channel->ops->on_reply(channel->owner, reply);
    if (called)
        handle_unref(called);
    free(request);
}

void request_succeed(struct channel *channel)
{
    request_reply(channel, &(struct channel_reply){0});
}

void request_reject(struct channel *channel, const struct error *error)
{
    request_reply(channel, &(struct channel_reply){.error = error});
}

void request_abandon(struct channel *channel)
{
    ASSERT(channel->closed);
    mnesia_abandon(&channel->commit);
    handle_abandon(&channel->call);
    request_succeed(channel);
}

void request_explain(const struct mnesia *db, enum mnesia_result result, struct error *error)
{
    if (result == MNESIA_TOO_LARGE)
        error_set(error, REPLY_PRECONDITION_FAILED, "the definition is too large");
    else if (replica_status(db)->disk_failing)
        error_set(error, REPLY_INTERNAL_ERROR, "timed out: this node cannot write to its disk, which may be full");
    else
        error_set(error, REPLY_INTERNAL_ERROR, "timed out: this node cannot reach a majority of the cluster");
}

static void on_result(struct mnesia_call *call, enum mnesia_result result)
{
    struct channel *channel = CONTAINER_OF(call, struct channel, commit);
    struct channel_request *request = channel->request;
    request->caught_up = true;
    if (result == MNESIA_OK)
        spread_confirm(&channel->sessions->spread, request->latest_stamp);
    if (result == MNESIA_OK && request->committed) {
        request->committed(channel);
    } else if (result == MNESIA_OK || result == MNESIA_CONFLICT) {
        request_retry(channel);
    } else {
        struct error error;
        request_explain(channel->sessions->db, result, &error);
        request_reject(channel, &error);
    }
}

void request_submit(struct channel *channel, struct mnesia_txn *txn, void (*committed)(struct channel *channel))
{
    channel->request->committed = committed;
    channel->request->latest_stamp = channel->sessions->spread.latest;
    channel->commit.done = on_result;
    mnesia_submit(channel->sessions->db, txn, MNESIA_WAIT_EVERYWHERE, &channel->commit);
}

struct handle_call *request_call(struct channel *channel, struct handle *queue,
                                 void (*done)(struct handle_call *call, const struct handle_reply *reply))
{
    struct handle *earlier = channel->called;
    channel->called = handle_ref(queue);
    if (earlier)
        handle_unref(earlier);
    channel->call.done = done;
    return &channel->call;
}

bool request_catches_up(struct channel *channel)
{
    if (channel->request->caught_up || mnesia_current(channel->sessions->db))
        return false;
    request_submit(channel, mnesia_txn_new(), NULL);
    return true;
}

bool request_awaits_spread(struct channel *channel, uint64_t stamp)
{
    if (!spread_in_doubt(&channel->sessions->spread, stamp))
        return false;
    request_submit(channel, mnesia_txn_new(), NULL);
    return true;
}

void request_not_found(struct channel *channel, const char *noun, struct slice name)
{
    if (request_catches_up(channel))
        return;
    struct error error;
    error_set(&error, REPLY_NOT_FOUND, "no %s '%.*s' in vhost '%.*s'", noun, SLICE_ARGS(name),
              SLICE_ARGS(channel->session->who.vhost));
    request_reject(channel, &error);
}

const struct vhost *request_vhost(const struct session *session, struct error *error)
{
    const struct vhost *vhost = vhost_find(session->sessions->options.router, session->who.vhost);
    if (!vhost)
        error_set(error, REPLY_NOT_FOUND, "vhost %.*s not found", SLICE_ARGS(session->who.vhost));
    return vhost;
}

bool request_name_queue(struct channel *channel, struct slice *name)
{
    if (!name->size)
        *name = channel->last_queue;
    if (name->size)
        return true;
    struct error error;
    error_set(&error, REPLY_NOT_FOUND, "no previously declared queue");
    request_reject(channel, &error);
    return false;
}

bool request_owns(const struct handle *queue, uint64_t claimant, struct error *error)
{
    const struct queue_spec *spec = handle_spec(queue);
    return spec->owner == claimant ||
           error_set(error, REPLY_RESOURCE_LOCKED,
                     "cannot obtain exclusive access to locked queue '%.*s' in vhost '%.*s'. It could be originally "
                     "declared on another connection or the exclusive property value does not match that of the "
                     "original declaration.",
                     SLICE_ARGS(spec->name), SLICE_ARGS(spec->vhost));
}

bool request_may_use(const struct channel *channel, const struct handle *queue, struct error *error)
{
    return !handle_spec(queue)->owner || channel->session->trusted || request_owns(queue, channel->session->id, error);
}

struct handle *request_queue(struct channel *channel, enum permission permission,
                             void (*if_missing)(struct channel *channel))
{
    struct slice name = channel->request->name;
    struct handle *queue = queues_find(channel->sessions->options.queues, channel->session->who.vhost, name);
    struct error error;
    if (!permit(channel->session, permission, RESOURCE_QUEUE, name, &error) ||
        (queue && !request_may_use(channel, queue, &error))) {
        request_reject(channel, &error);
        return NULL;
    }
    if (!queue && !if_missing)
        request_not_found(channel, "queue", name);
    else if (!queue && !request_catches_up(channel))
        if_missing(channel);
    return queue;
}

struct slice request_clean_name(struct name_room *room, struct slice name)
{
    ASSERT(name.size <= sizeof room->bytes);
    size_t size = 0;
    for (size_t i = 0; i < name.size; i++)
        if (name.data[i] != '\r' && name.data[i] != '\n')
            room->bytes[size++] = name.data[i];
    return slice_of(room->bytes, size);
}

struct slice request_random_name(const struct channel *channel, struct name_room *room, struct slice prefix)
{
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    memcpy(room->bytes, prefix.data, prefix.size);
    uint8_t *random = room->bytes + prefix.size;
    loop_random(channel->sessions->options.loop, random, RANDOM_NAME_CHARACTERS);
    for (size_t i = 0; i < RANDOM_NAME_CHARACTERS; i++)
        random[i] = (uint8_t)alphabet[random[i] % (sizeof alphabet - 1)];
    return slice_of(room->bytes, prefix.size + RANDOM_NAME_CHARACTERS);
}

bool request_name_free(const char *noun, struct slice name, struct error *error)
{
    return !slice_starts_with(name, SLICE("amq.")) ||
           error_set(error, REPLY_ACCESS_REFUSED, "%s name '%.*s' contains reserved prefix 'amq.*'", noun,
                     SLICE_ARGS(name));
}

void request_log_change(const struct channel *channel, bool durable, const char *format, ...)
{
    const struct session *session = channel->session;
    struct buf change = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&change, format, arguments);
    va_end(arguments);
    buf_printf(&change, " in vhost '%.*s'", SLICE_ARGS(session->who.vhost));
    enum log_level level = durable ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG;
    if (session->hidden) /* It is named after the operator, whose changes no flood may hide. */
        log_write(channel->sessions->options.log, level, "%.*s %.*s", SLICE_ARGS(session->name),
                  SLICE_ARGS(buf_slice(&change)));
    else
        log_gated(&channel->sessions->options.client_logs->definitions, level, "user '%.*s' on %.*s %.*s",
                  SLICE_ARGS(session->who.user), SLICE_ARGS(session->name), SLICE_ARGS(buf_slice(&change)));
    buf_deinit(&change);
}

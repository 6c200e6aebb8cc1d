/* Requests that declare, purge and delete queues. */
#include "broker/amqp/table.h"
#include "broker/session/direct_reply.h"
#include "broker/session/permits.h"
#include "broker/session/request.h"

#include <inttypes.h>

static void declare_queue(struct channel *channel);

static void reply_declared(struct channel *channel, struct channel_reply reply)
{
    reply.name = channel->request->name;
    meter_add_above(&channel->meter, STAT_QUEUE_DECLARED, channel->request->step == declare_queue);
    slice_free(channel->last_queue);
    channel->last_queue = slice_copy(reply.name);
    request_reply(channel, &reply);
}

static void on_created(struct channel *channel)
{
    const struct channel_request *request = channel->request;
    request_log_change(channel, request->durable && !request->exclusive, "declared queue '%.*s'",
                       SLICE_ARGS(request->name));
    reply_declared(channel, (struct channel_reply){.created = true});
}

static void on_inspected(struct handle_call *call, const struct handle_reply *reply)
{
    struct channel *channel = CONTAINER_OF(call, struct channel, call);
    if (!reply->error)
        reply_declared(channel, (struct channel_reply){.messages = reply->messages, .consumers = reply->consumers});
    else if (handle_deleted(channel->called))
        request_retry(channel);
    else
        request_reject(channel, reply->error);
}

static void inspect(struct channel *channel, struct handle *queue)
{
    handle_inspect(queue, true, request_call(channel, queue, on_inspected));
}

static void probe_queue(struct channel *channel)
{
    struct slice name = channel->request->name;
    struct handle *queue = queues_find(channel->sessions->options.queues, channel->session->who.vhost, name);
    struct error error;
    if (!queue)
        request_not_found(channel, "queue", name);
    else if (request_may_use(channel, queue, &error))
        inspect(channel, queue);
    else
        request_reject(channel, &error);
}

static bool may_dead_letter(struct session *session, const struct queue_spec *spec, struct error *error)
{
    struct field field;
    struct slice exchange;
    if (!table_find(spec->arguments, SLICE("x-dead-letter-exchange"), &field) || !field_text(field, &exchange) ||
        exchange.size > UINT8_MAX)
        return true; /* queues_declare refuses a malformed one. */
    return permit(session, PERMISSION_READ, RESOURCE_QUEUE, spec->name, error) &&
           permit(session, PERMISSION_WRITE, RESOURCE_EXCHANGE, exchange, error);
}

static bool room_for_queue(const struct channel *channel, const struct vhost *vhost, struct error *error)
{
    if (vhost->max_queues < 0 || !channel->request->attempts)
        return true;
    /* The guard in the transaction keeps the limit. Counting here only explains a conflict. */
    int64_t count = 0;
    size_t position = 0;
    for (const struct handle *queue; (queue = queues_next(channel->sessions->options.queues, &position));)
        count += slice_equal(handle_spec(queue)->vhost, vhost->name);
    return count < vhost->max_queues ||
           error_set(error, REPLY_PRECONDITION_FAILED,
                     "cannot declare queue '%.*s': queue limit in vhost '%.*s' (%" PRId64 ") is reached",
                     SLICE_ARGS(channel->request->name), SLICE_ARGS(vhost->name), vhost->max_queues);
}

static bool create(struct channel *channel, const struct vhost *vhost, const struct queue_spec *spec,
                   struct error *error)
{
    if (!may_dead_letter(channel->session, spec, error) || !room_for_queue(channel, vhost, error))
        return false;
    struct mnesia_txn *txn = mnesia_txn_new();
    if (!queues_declare(channel->sessions->options.queues, spec, txn, error)) {
        mnesia_txn_free(txn);
        return false;
    }
    if (vhost->max_queues >= 0)
        mnesia_guard_children(txn, TABLE_VHOSTS, vhost->name, TABLE_QUEUES, (uint64_t)vhost->max_queues);
    request_submit(channel, txn, on_created);
    return true;
}

static bool redeclare(struct channel *channel, struct handle *queue, const struct queue_spec *spec, struct error *error)
{
    if (!request_owns(queue, spec->owner, error) || !queue_spec_equivalent(handle_spec(queue), spec, error))
        return false;
    if (!request_awaits_spread(channel, handle_identity(queue)))
        inspect(channel, queue);
    return true;
}

static bool try_declare(struct channel *channel, struct error *error)
{
    const struct channel_request *request = channel->request;
    struct session *session = channel->session;
    const struct vhost *vhost = request_vhost(session, error);
    if (!vhost || (!request->server_named && !request_name_free("queue", request->name, error)) ||
        !permit(session, PERMISSION_CONFIGURE, RESOURCE_QUEUE, request->name, error))
        return false;
    struct queue_spec spec = {
        .vhost = vhost->name,
        .name = request->name,
        .arguments = request->arguments,
        .owner = request->exclusive ? session->id : 0,
        .durable = request->durable && !request->exclusive,
        .auto_delete = request->auto_delete,
    };
    struct handle *queue = queues_find(channel->sessions->options.queues, spec.vhost, spec.name);
    struct buf typed = {0};
    const struct queue_type *type = request->server_named ? NULL : vhost_default_type(vhost->metadata, &spec);
    if (type && (!queue || handle_type(queue) == type)) {
        buf_put(&typed, spec.arguments);
        table_put_text(&typed, SLICE("x-queue-type"), slice_from(type->name));
        spec.arguments = buf_slice(&typed);
    }
    bool started = queue ? redeclare(channel, queue, &spec, error) : create(channel, vhost, &spec, error);
    buf_deinit(&typed);
    return started;
}

static void declare_queue(struct channel *channel)
{
    struct error error;
    if (!try_declare(channel, &error))
        request_reject(channel, &error);
}

void channel_declare_queue(struct channel *channel, const struct queue_declaration *declaration)
{
    struct name_room room;
    struct channel_request request = {
        .step = declaration->passive ? probe_queue : declare_queue,
        .name = request_clean_name(&room, declaration->name),
        .arguments = declaration->arguments,
        .durable = declaration->durable,
        .exclusive = declaration->exclusive,
        .auto_delete = declaration->auto_delete,
    };
    if (slice_starts_with(request.name, SLICE(DIRECT_REPLY_QUEUE))) {
        request.step = direct_reply_probe;
    } else if (!request.name.size && !declaration->passive) {
        request.name = request_random_name(channel, &room, SLICE("amq.gen-"));
        request.server_named = true;
    }
    request_start(channel, &request);
}

static void purge_queue(struct channel *channel);

static void on_counted(struct handle_call *call, const struct handle_reply *reply)
{
    struct channel *channel = CONTAINER_OF(call, struct channel, call);
    if (!reply->error)
        request_log_change(channel, handle_spec(channel->called)->durable, "%s queue '%.*s' with %" PRIu64 " messages",
                           channel->request->step == purge_queue ? "purged" : "deleted",
                           SLICE_ARGS(channel->request->name), reply->messages);
    request_reply(channel,
                  &(struct channel_reply){.error = reply->error, .messages = reply->error ? 0 : reply->messages});
}

static void purge_queue(struct channel *channel)
{
    struct handle *queue = request_queue(channel, PERMISSION_READ, NULL);
    if (queue)
        handle_purge(queue, request_call(channel, queue, on_counted));
}

static void delete_queue(struct channel *channel)
{
    struct handle *queue = request_queue(channel, PERMISSION_CONFIGURE, request_succeed);
    if (queue)
        handle_delete(queue, channel->request->if_unused, channel->request->if_empty,
                      request_call(channel, queue, on_counted));
}

static void start_on_queue(struct channel *channel, struct slice name, struct channel_request request)
{
    struct name_room room;
    request.name = request_clean_name(&room, name);
    if (request_name_queue(channel, &request.name))
        request_start(channel, &request);
}

void channel_purge_queue(struct channel *channel, struct slice name)
{
    start_on_queue(channel, name, (struct channel_request){.step = purge_queue});
}

void channel_delete_queue(struct channel *channel, struct slice name, bool if_unused, bool if_empty)
{
    start_on_queue(channel, name,
                   (struct channel_request){.step = delete_queue, .if_unused = if_unused, .if_empty = if_empty});
}

/* Requests about exchanges and bindings. */
#include "broker/routing/binding.h"
#include "broker/session/permits.h"
#include "broker/session/request.h"

static const struct exchange *find_exchange(const struct channel *channel, struct slice name)
{
    return exchange_find(channel->sessions->options.router, channel->session->who.vhost, name);
}

static bool not_default(struct slice exchange, struct error *error)
{
    return exchange.size || error_set(error, REPLY_ACCESS_REFUSED, "operation not permitted on the default exchange");
}

static void on_declared(struct channel *channel)
{
    request_log_change(channel, channel->request->durable, "declared exchange '%.*s'",
                       SLICE_ARGS(channel->request->name));
    request_reply(channel, &(struct channel_reply){.created = true});
}

static void on_deleted(struct channel *channel)
{
    request_log_change(channel, channel->request->durable, "deleted exchange '%.*s'",
                       SLICE_ARGS(channel->request->name));
    request_succeed(channel);
}

static void reply_exists(struct channel *channel, uint64_t stamp)
{
    if (!request_awaits_spread(channel, stamp))
        request_succeed(channel);
}

static void probe_exchange(struct channel *channel)
{
    struct slice name = channel->request->name;
    struct error error;
    if (!not_default(name, &error))
        request_reject(channel, &error);
    else if (find_exchange(channel, name))
        request_succeed(channel);
    else
        request_not_found(channel, "exchange", name);
}

static bool may_create_exchange(struct session *session, const struct exchange_spec *spec, struct error *error)
{
    struct slice alternate;
    return request_name_free("exchange", spec->name, error) && request_vhost(session, error) &&
           (!exchange_spec_alternate(spec, &alternate) ||
            (permit(session, PERMISSION_READ, RESOURCE_EXCHANGE, spec->name, error) &&
             permit(session, PERMISSION_WRITE, RESOURCE_EXCHANGE, alternate, error)));
}

static void create_exchange(struct channel *channel, const struct exchange_spec *spec)
{
    const struct sessions_options *options = &channel->sessions->options;
    struct mnesia_txn *txn = mnesia_txn_new();
    struct error error;
    if (exchange_declare(options->router, options->cluster, spec, txn, &error)) {
        request_submit(channel, txn, on_declared);
    } else {
        mnesia_txn_free(txn);
        request_reject(channel, &error);
    }
}

static void declare_exchange(struct channel *channel)
{
    const struct channel_request *request = channel->request;
    struct session *session = channel->session;
    struct exchange_spec spec = {
        .vhost = session->who.vhost,
        .name = request->name,
        .type = request->second,
        .arguments = request->arguments,
        .durable = request->durable,
        .auto_delete = request->auto_delete,
        .internal = request->internal,
    };
    const struct exchange *existing = find_exchange(channel, spec.name);
    struct error error;
    if (!exchange_spec_valid(&spec, &error) || !not_default(spec.name, &error) ||
        !permit(session, PERMISSION_CONFIGURE, RESOURCE_EXCHANGE, spec.name, &error) ||
        !(existing ? exchange_spec_equivalent(exchange_spec(existing), &spec, &error)
                   : may_create_exchange(session, &spec, &error))) {
        request_reject(channel, &error);
    } else if (existing) {
        reply_exists(channel, exchange_identity(existing));
    } else {
        create_exchange(channel, &spec);
    }
}

void channel_declare_exchange(struct channel *channel, const struct exchange_declaration *declaration)
{
    struct name_room room;
    struct channel_request request = {
        .step = declaration->passive ? probe_exchange : declare_exchange,
        .name = request_clean_name(&room, declaration->name),
        .second = declaration->type,
        .arguments = declaration->arguments,
        .durable = declaration->durable,
        .auto_delete = declaration->auto_delete,
        .internal = declaration->internal,
    };
    request_start(channel, &request);
}

static bool may_delete_exchange(struct channel *channel, const struct exchange *exchange, struct error *error)
{
    struct slice name = channel->request->name;
    struct slice vhost = channel->session->who.vhost;
    if (slice_starts_with(name, SLICE("amq.")))
        return error_set(error, REPLY_ACCESS_REFUSED, "deletion of system exchange '%.*s' in vhost '%.*s' not allowed",
                         SLICE_ARGS(name), SLICE_ARGS(vhost));
    if (!not_default(name, error) || !permit(channel->session, PERMISSION_CONFIGURE, RESOURCE_EXCHANGE, name, error))
        return false;
    return !(exchange && channel->request->if_unused && exchange_in_use(exchange)) ||
           error_set(error, REPLY_PRECONDITION_FAILED, "exchange '%.*s' in vhost '%.*s' in use", SLICE_ARGS(name),
                     SLICE_ARGS(vhost));
}

static void delete_exchange(struct channel *channel)
{
    const struct exchange *exchange = find_exchange(channel, channel->request->name);
    struct error error;
    if (!may_delete_exchange(channel, exchange, &error)) {
        request_reject(channel, &error);
    } else if (exchange) {
        struct mnesia_txn *txn = mnesia_txn_new();
        exchange_delete(exchange, channel->request->if_unused, txn);
        channel->request->durable = exchange_spec(exchange)->durable;
        request_submit(channel, txn, on_deleted);
    } else if (!request_catches_up(channel)) {
        request_succeed(channel);
    }
}

void channel_delete_exchange(struct channel *channel, struct slice name, bool if_unused)
{
    struct name_room room;
    request_start(channel, &(struct channel_request){.step = delete_exchange,
                                                     .name = request_clean_name(&room, name),
                                                     .if_unused = if_unused});
}

/* A binding, with whichever of its ends exist. */
struct ends {
    struct binding_spec spec;
    const struct exchange *source, *exchange;
    const struct handle *queue;
};

/* False if the session may not bind or unbind these, and the request has failed. */
static bool find_ends(struct channel *channel, struct ends *ends)
{
    const struct channel_request *request = channel->request;
    struct session *session = channel->session;
    struct binding_spec *spec = &ends->spec;
    *ends = (struct ends){.spec = {session->who.vhost, request->second, request->name, request->key, request->arguments,
                                   request->to_exchange},
                          .source = find_exchange(channel, request->second)};
    if (spec->to_exchange)
        ends->exchange = find_exchange(channel, spec->destination);
    else
        ends->queue = queues_find(channel->sessions->options.queues, spec->vhost, spec->destination);

    struct error error;
    if (permit(session, PERMISSION_WRITE, spec->to_exchange ? RESOURCE_EXCHANGE : RESOURCE_QUEUE, spec->destination,
               &error) &&
        not_default(spec->destination, &error) && not_default(spec->source, &error) &&
        permit(session, PERMISSION_READ, RESOURCE_EXCHANGE, spec->source, &error) &&
        (!ends->source || permit_topic(session, PERMISSION_READ, ends->source, spec->key, &error)) &&
        (!ends->queue || request_may_use(channel, ends->queue, &error)))
        return true;
    request_reject(channel, &error);
    return false;
}

/* The checks were made on these ends, so namesakes will not do. */
static struct mnesia_txn *guard_ends(const struct ends *ends)
{
    const struct binding_spec *spec = &ends->spec;
    struct mnesia_txn *txn = mnesia_txn_new();
    struct scoped_key room;
    mnesia_guard_created(txn, TABLE_EXCHANGES, scoped_key(&room, spec->vhost, spec->source),
                         exchange_identity(ends->source));
    if (ends->queue)
        mnesia_guard_created(txn, TABLE_QUEUES, scoped_key(&room, spec->vhost, spec->destination),
                             handle_identity(ends->queue));
    return txn;
}

static bool durable_ends(const struct ends *ends)
{
    return exchange_spec(ends->source)->durable &&
           (ends->queue ? handle_spec(ends->queue)->durable : ends->exchange && exchange_spec(ends->exchange)->durable);
}

static void log_binding(const struct channel *channel, const char *verb)
{
    const struct channel_request *request = channel->request;
    request_log_change(channel, request->durable, "%s the binding of %s '%.*s' to exchange '%.*s' with key '%.*s'",
                       verb, request->to_exchange ? "exchange" : "queue", SLICE_ARGS(request->name),
                       SLICE_ARGS(request->second), SLICE_ARGS(request->key));
}

static void on_bound(struct channel *channel)
{
    log_binding(channel, "added");
    request_reply(channel, &(struct channel_reply){.created = true});
}

static void on_unbound(struct channel *channel)
{
    log_binding(channel, "removed");
    request_succeed(channel);
}

static void add_binding(struct channel *channel)
{
    struct ends ends;
    struct error error;
    if (!find_ends(channel, &ends))
        return;
    const struct binding_spec *existing = binding_find(channel->sessions->options.router, &ends.spec);
    if (!ends.source) {
        request_not_found(channel, "exchange", ends.spec.source);
    } else if (!ends.queue && !ends.exchange) {
        request_not_found(channel, ends.spec.to_exchange ? "exchange" : "queue", ends.spec.destination);
    } else if (!binding_valid(exchange_spec(ends.source), &ends.spec, &error)) {
        request_reject(channel, &error);
    } else if (existing) {
        reply_exists(channel, binding_identity(existing));
    } else {
        struct mnesia_txn *txn = guard_ends(&ends);
        binding_create(&ends.spec, txn);
        channel->request->durable = durable_ends(&ends);
        request_submit(channel, txn, on_bound);
    }
}

static void remove_binding(struct channel *channel)
{
    struct ends ends;
    if (!find_ends(channel, &ends))
        return;
    if (ends.source && binding_find(channel->sessions->options.router, &ends.spec)) {
        struct mnesia_txn *txn = guard_ends(&ends);
        binding_delete(&ends.spec, txn);
        channel->request->durable = durable_ends(&ends);
        request_submit(channel, txn, on_unbound);
    } else if (!request_catches_up(channel)) {
        request_succeed(channel);
    }
}

static void start_binding(struct channel *channel, const struct binding_request *binding,
                          void (*step)(struct channel *channel))
{
    struct name_room destination;
    struct name_room source;
    struct channel_request request = {
        .step = step,
        .name = request_clean_name(&destination, binding->destination),
        .second = request_clean_name(&source, binding->source),
        .key = binding->key,
        .arguments = binding->arguments,
        .to_exchange = binding->to_exchange,
    };
    if (!request.to_exchange && !request.name.size) {
        if (!request_name_queue(channel, &request.name))
            return;
        if (!request.key.size)
            request.key = request.name;
    }
    request_start(channel, &request);
}

void channel_bind(struct channel *channel, const struct binding_request *request)
{
    start_binding(channel, request, add_binding);
}

void channel_unbind(struct channel *channel, const struct binding_request *request)
{
    start_binding(channel, request, remove_binding);
}

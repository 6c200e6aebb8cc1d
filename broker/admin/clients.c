/* Operations on the connections, channels and consumers of every node.
 * A connection's pid is <NODE.ID>, and a channel's is <NODE.ID.NUMBER>. */
#include "broker/admin/rates.h"
#include "broker/admin/values.h"
#include "broker/amqp/table.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PATIENCE_MS = 5000, SESSIONS_PER_PASS = 100 };

struct listing {
    const struct request *request;
    const char *node;
    struct sessions_visitor visitor;
    json_t *columns;
    json_t *connection; /* The row of the session that is being visited, or NULL if that is left out. */
};

static json_t *connection_pid(const char *node, uint64_t id)
{
    return json_sprintf("<%s.%" PRIu64 ">", node, id);
}

static json_t *channel_pid(const struct listing *listing, const struct channel_info *channel)
{
    return json_sprintf("<%s.%" PRIu64 ".%u>", listing->node, channel->session->id, channel->number);
}

/* Sends on only the columns that were asked for. Takes the reference. */
static void add_row(struct listing *listing, json_t *row)
{
    json_t *kept = json_object(), *column;
    size_t index;
    json_array_foreach(listing->columns, index, column)
        json_object_set(kept, json_string_value(column), json_object_get(row, json_string_value(column)));
    json_array_append_new(listing->request->result, kept);
    json_decref(row);
}

static void note_session(void *owner, const struct session_info *info)
{
    struct listing *listing = owner;
    json_decref(listing->connection);
    listing->connection = NULL;
    if (!request_admits(listing->request, "connection", info->name) ||
        !request_admits(listing->request, "user", info->user) || !request_covers(listing->request, info->vhost))
        return;
    listing->connection = json_pack(
        "{so so so so ss ss so si}", "pid", connection_pid(listing->node, info->id), "name", text_to_json(info->name),
        "user", text_to_json(info->user), "vhost", text_to_json(info->vhost), "node", listing->node, "state",
        info->state, "connected_at", value_count(info->connected_wall_ms), "channels", (int)info->channels);
    session_describe(info->session, listing->connection);
}

static void on_session(void *owner, const struct session_info *info)
{
    struct listing *listing = owner;
    note_session(listing, info);
    if (!listing->connection)
        return;
    rates_of_connection(info->meter, listing->connection);
    add_row(listing, json_incref(listing->connection));
}

/* What rows of channels and consumers say of their connection. */
static json_t *peer_details(const struct listing *listing, const char *name_field)
{
    return json_pack("{sO sO? sO?}", name_field, json_object_get(listing->connection, "name"), "peer_host",
                     json_object_get(listing->connection, "peer_host"), "peer_port",
                     json_object_get(listing->connection, "peer_port"));
}

static json_t *channel_name(const struct channel_info *info)
{
    return json_sprintf("%.*s (%u)", SLICE_ARGS(info->session->name), info->number);
}

static void on_channel(void *owner, const struct channel_info *info)
{
    struct listing *listing = owner;
    const struct session_info *session = info->session;
    if (!listing->connection)
        return;
    json_t *row = json_pack(
        "{so so so so si so so ss ss sb sb so so so so so so so}", "pid", channel_pid(listing, info), "connection",
        connection_pid(listing->node, session->id), "connection_details", peer_details(listing, "name"), "name",
        channel_name(info), "number", info->number, "user", text_to_json(session->user), "vhost",
        text_to_json(session->vhost), "node", listing->node, "state",
        strcmp(session->state, "flow") == 0 ? "flow" : "running", "transactional", info->transactional, "confirm",
        info->confirm, "consumer_count", value_count(info->consumers), "messages_unacknowledged",
        value_count(info->unacked), "messages_unconfirmed", value_count(info->unconfirmed), "messages_uncommitted",
        value_count(info->uncommitted_messages), "acks_uncommitted", value_count(info->uncommitted_acks),
        "prefetch_count", value_count(info->prefetch), "global_prefetch_count", value_count(info->global_prefetch));
    rates_of_channel(info->meter, row);
    add_row(listing, row);
}

/* Only a queue's master knows which consumer is its single active one. */
static bool surely_active(const struct listing *listing, const struct consumer_info *info)
{
    const struct handle *queue =
        queues_find(listing->request->broker->queues, info->channel->session->vhost, info->queue);
    struct field field;
    bool single = false;
    return !(queue && table_find(handle_spec(queue)->arguments, SLICE("x-single-active-consumer"), &field) &&
             field_bool(field, &single) && single);
}

static void on_consumer(void *owner, const struct consumer_info *info)
{
    struct listing *listing = owner;
    const struct channel_info *channel = info->channel;
    if (!listing->connection || !request_admits(listing->request, "queue", info->queue))
        return;
    json_t *details = peer_details(listing, "connection_name");
    json_object_update_new(details, json_pack("{so ss si so}", "name", channel_name(channel), "node", listing->node,
                                              "number", channel->number, "user", text_to_json(channel->session->user)));
    bool active = surely_active(listing, info);
    add_row(listing, json_pack("{so so so so so sb so sb so so? ss?}", "queue_name", text_to_json(info->queue), "vhost",
                               text_to_json(channel->session->vhost), "channel_pid", channel_pid(listing, channel),
                               "channel_details", details, "consumer_tag", text_to_json(info->tag), "ack_required",
                               !info->no_ack, "prefetch_count", value_count(info->prefetch), "exclusive",
                               info->exclusive, "arguments", table_to_json(info->arguments), "active",
                               active ? json_true() : NULL, "activity_status", active ? "up" : NULL));
}

static const char *own_name(const struct request *request)
{
    return settings_text(request->node->settings, "node.name");
}

static void release(void *state)
{
    struct listing *listing = state;
    json_decref(listing->columns);
    json_decref(listing->connection);
    free(listing);
}

static void visit_some(struct request *request)
{
    struct listing *listing = request->state;
    listing->visitor.after_id = sessions_visit(request->broker->sessions, &listing->visitor, listing);
    if (listing->visitor.after_id)
        request_yield(request, visit_some);
    else
        request_done(request);
}

static void visit(struct request *request, struct sessions_visitor visitor)
{
    struct listing *listing = request->state = xmalloc(sizeof *listing);
    *listing = (struct listing){request, own_name(request), visitor,
                                operation_columns(request->order.operation, request->order.arguments), NULL};
    listing->visitor.most = SESSIONS_PER_PASS;
    request->release = release;
    request->result = json_array();
    visit_some(request);
}

static void local_connections(struct request *request)
{
    visit(request, (struct sessions_visitor){.on_session = on_session});
}

static void local_channels(struct request *request)
{
    visit(request, (struct sessions_visitor){.on_session = note_session, .on_channel = on_channel});
}

static void local_consumers(struct request *request)
{
    visit(request, (struct sessions_visitor){.on_session = note_session, .on_consumer = on_consumer});
}

static void answer_rows(struct request *request)
{
    request_answer_rows(request, json_incref(request->result));
}

static void list_everywhere(struct request *request)
{
    request_gather(request, PATIENCE_MS, answer_rows);
}

static json_t *evict(const struct request *request, const struct session_filter *filter)
{
    return json_pack(
        "[o]", value_count(sessions_evict(request->broker->sessions, filter, request_string(request, "explanation"))));
}

static json_t *local_close_one(struct request *request)
{
    struct slice text = request_text(request, "connection");
    const char *dot = strrchr((const char *)text.data, '.');
    struct session_filter filter = {.name = text};
    if (dot && text.data[0] == '<' && slice_to_u64(slice_of(dot + 1, strcspn(dot + 1, ">")), &filter.id) && filter.id)
        filter.name = SLICE("");
    else
        filter.id = 0;
    return evict(request, &filter);
}

static json_t *local_close_all(struct request *request)
{
    return evict(request, &(struct session_filter){.user = request_text(request, "username"),
                                                   .vhost = request_text(request, "vhost")});
}

static void answer_closed(struct request *request)
{
    json_int_t closed = 0;
    for (size_t i = 0; i < json_array_size(request->result); i++)
        closed += json_integer_value(json_array_get(request->result, i));
    if (!closed && request_argument(request, "connection"))
        request_refuse(request, FAULT_NOT_FOUND, "there is no connection '%s'; see list_connections pid name",
                       request_string(request, "connection"));
    else
        request_answer(request, json_pack("{sI}", "closed", closed));
}

static void close_everywhere(struct request *request)
{
    request_gather(request, PATIENCE_MS, answer_closed);
}

const struct operation client_operations[] = {
    {"list_connections",
     "Lists the connections of every node",
     {OPTION("connection", NAME), OPTION("user", NAME), COLUMNS},
     .run = list_everywhere,
     .run_local = local_connections,
     .columns = "user peer_host peer_port state",
     .more_columns = "pid name node vhost channels connected_at host port protocol auth_mechanism frame_max "
                     "channel_max timeout client_properties recv_oct send_oct ssl ssl_protocol ssl_cipher "
                     "peer_cert_subject peer_cert_issuer recv_oct_details send_oct_details",
     .banner = "Listing connections"},
    {"list_channels",
     "Lists the channels of every node",
     {OPTION("connection", NAME), COLUMNS},
     .run = list_everywhere,
     .run_local = local_channels,
     .columns = "pid user consumer_count messages_unacknowledged",
     .more_columns = "connection name number node vhost transactional confirm messages_unconfirmed "
                     "messages_uncommitted acks_uncommitted prefetch_count global_prefetch_count state "
                     "connection_details message_stats",
     .banner = "Listing channels"},
    {"list_consumers",
     "Lists the consumers of a virtual host",
     {IN_VHOST, GLOBAL, OPTION("queue", NAME), OPTION("connection", NAME), COLUMNS},
     .run = list_everywhere,
     .run_local = local_consumers,
     .columns = "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments",
     .more_columns = "exclusive vhost activity_status channel_details",
     .banner = "Listing consumers in vhost {vhost}"},
    {"close_connection",
     "Closes a connection, given its pid or name",
     {REQUIRED("connection", NAME), REQUIRED("explanation", NAME)},
     .run = close_everywhere,
     .local = local_close_one,
     .banner = "Closing connection {connection}, reason: {explanation}",
     .outcome = "Closed {closed} connection"},
    {"close_all_connections",
     "Closes the connections to one virtual host, or with --global to all, on every node",
     {IN_VHOST, GLOBAL, REQUIRED("explanation", NAME)},
     .run = close_everywhere,
     .local = local_close_all,
     .banner = "Closing connections, reason: {explanation}",
     .outcome = "Closed {closed} connections"},
    {"close_all_user_connections",
     "Closes a user's connections on every node",
     {REQUIRED("username", USER), REQUIRED("explanation", NAME)},
     .run = close_everywhere,
     .local = local_close_all,
     .banner = "Closing connections of user {username}, reason: {explanation}",
     .outcome = "Closed {closed} connections"},
    {0},
};

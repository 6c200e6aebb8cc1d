/* Operations on queues. */
#include "broker/admin/copies.h"
#include "broker/admin/rates.h"
#include "broker/admin/survey.h"
#include "broker/admin/values.h"
#include "broker/routing/policy.h"

#include <stdlib.h>

enum { PROGRESS_PATIENCE_MS = 2000, CELLS_PER_PASS = 2000, QUEUES_PER_RATING = 1000 };

/* What the columns of one row are made from. */
struct view {
    const struct request *request;
    const struct probe *probe;
    const struct queue_spec *spec;
    struct handle_placement placement;
    json_t *rates;
};

enum column {
    /* These need the master's answer. */
    COLUMN_MESSAGES,
    COLUMN_READY,
    COLUMN_UNACKED,
    COLUMN_BYTES,
    COLUMN_READY_BYTES,
    COLUMN_UNACKED_BYTES,
    COLUMN_CONSUMERS,
    COLUMN_STATE,
    /* These do not. */
    COLUMN_RATE,
    COLUMN_NAME,
    COLUMN_VHOST,
    COLUMN_DURABLE,
    COLUMN_AUTO_DELETE,
    COLUMN_EXCLUSIVE,
    COLUMN_ARGUMENTS,
    COLUMN_TYPE,
    COLUMN_POLICY,
    COLUMN_OPERATOR_POLICY,
    COLUMN_DEFINITION,
    COLUMN_MASTER,
    COLUMN_SLAVES,
    COLUMN_SYNCHRONISED,
    COLUMN_TO_SYNC,
    COLUMN_ONLINE,
    COLUMN_MEMBERS,
};

#define QUEUE_COLUMNS(X)                                    \
    X("messages_ready", COLUMN_READY)                       \
    X("messages_unacknowledged", COLUMN_UNACKED)            \
    X("message_bytes", COLUMN_BYTES)                        \
    X("message_bytes_ready", COLUMN_READY_BYTES)            \
    X("message_bytes_unacknowledged", COLUMN_UNACKED_BYTES) \
    X("consumers", COLUMN_CONSUMERS)                        \
    X("state", COLUMN_STATE)                                \
    X("message_stats", COLUMN_RATE)                         \
    X("messages_details", COLUMN_RATE)                      \
    X("messages_ready_details", COLUMN_RATE)                \
    X("messages_unacknowledged_details", COLUMN_RATE)       \
    X("oldest_ready_age_ms", COLUMN_RATE)                   \
    X("oldest_unacknowledged_age_ms", COLUMN_RATE)          \
    X("vhost", COLUMN_VHOST)                                \
    X("durable", COLUMN_DURABLE)                            \
    X("auto_delete", COLUMN_AUTO_DELETE)                    \
    X("exclusive", COLUMN_EXCLUSIVE)                        \
    X("arguments", COLUMN_ARGUMENTS)                        \
    X("type", COLUMN_TYPE)                                  \
    X("policy", COLUMN_POLICY)                              \
    X("operator_policy", COLUMN_OPERATOR_POLICY)            \
    X("effective_policy_definition", COLUMN_DEFINITION)     \
    X("node", COLUMN_MASTER)                                \
    X("slave_nodes", COLUMN_SLAVES)                         \
    X("synchronised_slave_nodes", COLUMN_SYNCHRONISED)      \
    X("pid", COLUMN_MASTER)                                 \
    X("leader", COLUMN_MASTER)                              \
    X("slave_pids", COLUMN_SLAVES)                          \
    X("mirror_pids", COLUMN_SLAVES)                         \
    X("synchronised_slave_pids", COLUMN_SYNCHRONISED)       \
    X("synchronised_mirror_pids", COLUMN_SYNCHRONISED)      \
    X("messages_to_sync", COLUMN_TO_SYNC)                   \
    X("members", COLUMN_MEMBERS)                            \
    X("online", COLUMN_ONLINE)
#define AS_ENTRY(name, column) {name, column},
#define AS_WORD(name, column) name " "

static enum column column_named(const json_t *name)
{
    static const struct {
        const char *name;
        enum column column;
    } known[] = {{"messages", COLUMN_MESSAGES}, QUEUE_COLUMNS(AS_ENTRY)};
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(known[i].name, json_string_value(name)) == 0)
            return known[i].column;
    }
    return COLUMN_NAME;
}

static json_t *count_cell(const struct probe *probe, enum column column)
{
    const struct handle_reply *counts = &probe->counts;
    const uint64_t values[] = {
        [COLUMN_MESSAGES] = counts->messages + counts->unacked,
        [COLUMN_READY] = counts->messages,
        [COLUMN_UNACKED] = counts->unacked,
        [COLUMN_BYTES] = counts->ready_bytes + counts->unacked_bytes,
        [COLUMN_READY_BYTES] = counts->ready_bytes,
        [COLUMN_UNACKED_BYTES] = counts->unacked_bytes,
        [COLUMN_CONSUMERS] = counts->consumers,
    };
    return probe->counted ? value_count(values[column]) : json_null();
}

static const struct policy_spec *policy_of(const struct view *view, enum policy_kind kind)
{
    return policy_of_queue(view->request->broker->router, kind, view->spec->vhost, view->spec->name,
                           handle_type(view->probe->queue)->kind);
}

static json_t *policy_cell(const struct view *view, enum policy_kind kind)
{
    const struct policy_spec *policy = policy_of(view, kind);
    return text_to_json(policy ? policy->name : SLICE(""));
}

/* An operator policy wins, except that of two numbers the lesser does. */
static json_t *definition_cell(const struct view *view)
{
    const struct policy_spec *user = policy_of(view, POLICY_USER), *cap = policy_of(view, POLICY_OPERATOR);
    json_t *definition = user ? json_deep_copy(user->definition) : json_object(), *value;
    json_t *caps = cap ? json_deep_copy(cap->definition) : NULL;
    const char *key;
    json_object_foreach(caps, key, value) {
        const json_t *own = json_object_get(definition, key);
        if (!json_is_integer(own) || !json_is_integer(value) || json_integer_value(value) < json_integer_value(own))
            json_object_set(definition, key, value);
    }
    json_decref(caps);
    return definition;
}

/* Those that are down too. */
static json_t *members_cell(const struct view *view)
{
    const struct cluster *cluster = view->request->node->cluster;
    json_t *names = json_array();
    for (size_t i = 0; i < cluster_size(cluster); i++) {
        if (handle_has_copy_on(view->probe->queue, cluster_member_at(cluster, i)->id))
            json_array_append_new(names, json_string(cluster_member_at(cluster, i)->name));
    }
    return names;
}

static json_t *copies_cell(const struct view *view, size_t first, bool synchronised_only)
{
    json_t *names = json_array();
    for (size_t i = first; i < view->placement.count; i++) {
        if (!synchronised_only || view->placement.copies[i].synchronised)
            json_array_append_new(names,
                                  json_string(request_member_name(view->request, view->placement.copies[i].node)));
    }
    return names;
}

/* Null if a slave is behind and the master did not say how far. */
static json_t *progress_cell(const struct view *view)
{
    const json_t *known = json_object_get(json_object_get(view->request->notes, "progress"),
                                          value_id(handle_identity(view->probe->queue)).text);
    return known ? json_deep_copy(known) : copies_catching_up(view->probe->queue) ? json_null() : json_object();
}

static json_t *cell(const struct view *view, enum column column, const char *name)
{
    switch (column) {
    case COLUMN_RATE:
        return json_object_get(view->rates, name) ? json_incref(json_object_get(view->rates, name)) : json_null();
    case COLUMN_VHOST:
        return text_to_json(view->spec->vhost);
    case COLUMN_DEFINITION:
        return definition_cell(view);
    case COLUMN_MEMBERS:
        return members_cell(view);
    case COLUMN_STATE:
        return json_string(view->probe->counted ? "running" : view->placement.running ? "unreachable" : "down");
    case COLUMN_NAME:
        return text_to_json(view->spec->name);
    case COLUMN_DURABLE:
        return json_boolean(view->spec->durable);
    case COLUMN_AUTO_DELETE:
        return json_boolean(view->spec->auto_delete);
    case COLUMN_EXCLUSIVE:
        return json_boolean(view->spec->owner);
    case COLUMN_ARGUMENTS:
        return table_to_json(view->spec->arguments);
    case COLUMN_TYPE:
        return json_string(handle_type(view->probe->queue)->name);
    case COLUMN_POLICY:
        return policy_cell(view, POLICY_USER);
    case COLUMN_OPERATOR_POLICY:
        return policy_cell(view, POLICY_OPERATOR);
    case COLUMN_MASTER:
        return json_string(view->placement.count ? request_member_name(view->request, view->placement.copies[0].node)
                                                 : "");
    case COLUMN_SLAVES:
    case COLUMN_SYNCHRONISED:
        return copies_cell(view, 1, column == COLUMN_SYNCHRONISED);
    case COLUMN_TO_SYNC:
        return progress_cell(view);
    case COLUMN_ONLINE:
        return copies_cell(view, !view->placement.running, false);
    default:
        return count_cell(view->probe, column);
    }
}

static bool wants_column(const struct request *request, enum column first, enum column last)
{
    const json_t *names = json_object_get(request->notes, "columns");
    for (size_t i = 0; i < json_array_size(names); i++) {
        enum column column = column_named(json_array_get(names, i));
        if (column >= first && column <= last)
            return true;
    }
    return false;
}

static void add_rows(struct request *request);

/* The members are asked about one batch of queues at a time, so that none of them is held up. */
static void rate_batch(struct request *request)
{
    struct survey *survey = request->state;
    uint64_t identities[QUEUES_PER_RATING];
    size_t count = min_u64(survey->count - survey->reported, QUEUES_PER_RATING);
    for (size_t i = 0; i < count; i++)
        identities[i] = handle_identity(survey->probes[survey->reported + i].queue);
    survey->batch_end = survey->reported + count;
    if (count && wants_column(request, COLUMN_RATE, COLUMN_RATE))
        rates_gather(request, (struct rates_query){.queues = identities, .queue_count = count}, add_rows);
    else
        request_yield(request, add_rows);
}

static void add_rows(struct request *request)
{
    struct survey *survey = request->state;
    json_t *names = json_object_get(request->notes, "columns");
    size_t width = json_array_size(names);
    bool rated = wants_column(request, COLUMN_RATE, COLUMN_RATE);
    enum column *columns = xcalloc(width, sizeof *columns);
    for (size_t j = 0; j < width; j++)
        columns[j] = column_named(json_array_get(names, j));
    for (size_t cells = 0; cells < CELLS_PER_PASS && survey->reported < survey->batch_end; cells += width + 1) {
        const struct probe *probe = &survey->probes[survey->reported++];
        if (handle_deleted(probe->queue))
            continue;
        struct view view = {.request = request, .probe = probe, .spec = handle_spec(probe->queue)};
        handle_placement(probe->queue, &view.placement);
        if (rated)
            rates_of_queue(request, probe->queue, view.rates = json_object());
        json_t *row = json_object();
        for (size_t j = 0; j < width; j++) {
            const char *name = json_string_value(json_array_get(names, j));
            json_object_set_new_nocheck(row, name, cell(&view, columns[j], name));
        }
        json_decref(view.rates);
        request_add_row(request, row);
    }
    free(columns);
    if (survey->reported < survey->batch_end)
        request_yield(request, add_rows);
    else if (survey->reported < survey->count)
        rate_batch(request);
    else
        request_done(request);
}

static void start_rows(struct request *request)
{
    json_t *progress = json_object();
    for (size_t i = 0; i < json_array_size(request->result); i++)
        json_object_update(progress, json_array_get(request->result, i));
    json_object_set_new(request->notes, "progress", progress);
    json_decref(request->result);
    request->result = json_array();
    rate_batch(request);
}

static void ask_progress(struct request *request)
{
    const struct survey *survey = request->state;
    if (survey->waiting)
        request_warn(request, "%zu queues did not answer in time, and have no counts", survey->waiting);
    if (wants_column(request, COLUMN_TO_SYNC, COLUMN_TO_SYNC) && json_object_get(request->notes, "catching up"))
        request_broadcast(request, "list_queues",
                          request_flag(request, "global")
                              ? json_pack("{sb}", "global", true)
                              : json_pack("{sO}", "vhost", request_argument(request, "vhost")),
                          PROGRESS_PATIENCE_MS, start_rows);
    else
        start_rows(request);
}

static bool listed(const struct request *request, const struct handle *queue)
{
    if (handle_type(queue)->kind == QUEUE_DELAYS || !request_covers(request, handle_spec(queue)->vhost))
        return false;
    if (copies_catching_up(queue))
        json_object_set_new(request->notes, "catching up", json_true());
    if (request_flag(request, "local"))
        return copies_master(queue) == cluster_self(request->node->cluster);
    bool online = request_flag(request, "online");
    if (online == request_flag(request, "offline"))
        return true;
    struct handle_placement placement;
    handle_placement(queue, &placement);
    return placement.running == online;
}

/* Only a master knows how far its slaves have come. A node's share is [{QUEUE'S ID: {SLAVE'S NAME: MESSAGES}}]. */
static json_t *local_progress(struct request *request)
{
    json_t *share = json_object();
    size_t position = 0;
    for (const struct handle *queue; (queue = queues_next(request->broker->queues, &position));) {
        struct handle_placement placement;
        handle_placement(queue, &placement);
        if (placement.copies[0].node != cluster_self(request->node->cluster) || !copies_catching_up(queue))
            continue;
        json_t *slaves = json_object();
        for (size_t i = 1; i < placement.count; i++) {
            if (!placement.copies[i].synchronised)
                json_object_set_new(slaves, request_member_name(request, placement.copies[i].node),
                                    value_count(placement.copies[i].missing));
        }
        json_object_set_new(share, value_id(handle_identity(queue)).text, slaves);
    }
    return json_pack("[o]", share);
}

static void list_queues(struct request *request)
{
    json_object_set_new(request->notes, "columns",
                        operation_columns(request->order.operation, request->order.arguments));
    bool counting = wants_column(request, COLUMN_MESSAGES, COLUMN_STATE);
    if (request_argument(request, "only"))
        survey_take_named(request, json_object_get(request_argument(request, "only"), "queues"), listed, counting,
                          ask_progress);
    else
        survey_take(request, listed, counting, ask_progress);
}

static void on_removed(struct handle_call *call, const struct handle_reply *reply)
{
    struct request *request = CONTAINER_OF(call, struct request, queue_call);
    if (reply->error)
        copies_fail(request, reply->error);
    else
        request_answer(request, json_pack("{so}", "messages", value_count(reply->messages)));
}

/* NULL if it has failed the request. */
static struct handle *named_queue(struct request *request)
{
    struct error error;
    struct handle *queue = copies_find_queue(request, &error);
    if (!queue)
        request_fail(request, &error);
    return queue;
}

static void purge_queue(struct request *request)
{
    request->queue_call.done = on_removed;
    struct handle *queue = named_queue(request);
    if (queue)
        handle_purge(queue, &request->queue_call);
}

static void delete_queue(struct request *request)
{
    request->queue_call.done = on_removed;
    struct handle *queue = named_queue(request);
    if (queue)
        handle_delete(queue, request_flag(request, "if-unused"), request_flag(request, "if-empty"),
                      &request->queue_call);
}

const struct operation queue_operations[] = {
    {"list_queues",
     "Lists the queues of a virtual host, with counts from the whole cluster",
     {IN_VHOST, GLOBAL, OPTION("online", FLAG), OPTION("offline", FLAG), OPTION("local", FLAG), COLUMNS},
     .run = list_queues,
     .local = local_progress,
     .columns = "name messages",
     .more_columns = QUEUE_COLUMNS(AS_WORD),
     .banner = "Listing queues for vhost {vhost}"},
    {"describe_queues",
     NULL,
     {IN_VHOST, GLOBAL, OPTION("only", OBJECT) /* {"queues": [{"vhost": VHOST, "name": NAME}...]} */, COLUMNS},
     .run = list_queues,
     .columns = "name messages",
     .more_columns = QUEUE_COLUMNS(AS_WORD)},
    {"purge_queue",
     "Removes a queue's ready messages",
     {IN_VHOST, REQUIRED("queue", NAME)},
     .run = purge_queue,
     .banner = "Purging queue '{queue}' in vhost '{vhost}'",
     .outcome = "Purged {messages} messages"},
    {"delete_queue",
     "Deletes a queue, also while its node is down",
     {IN_VHOST, OPTION("if-empty", FLAG), OPTION("if-unused", FLAG), REQUIRED("queue", NAME)},
     .run = delete_queue,
     .banner = "Deleting queue '{queue}' on vhost '{vhost}'",
     .outcome = "Queue was successfully deleted with {messages} ready messages"},
    {0},
};

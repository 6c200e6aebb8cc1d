/* Operations on the consumer groups of streams. */
#include "broker/admin/copies.h"
#include "broker/admin/values.h"
#include "broker/queue/stream_arguments.h"

#include <time.h>

enum { LIST_PATIENCE_MS = 1000 };

static bool listed(const struct request *request, const struct handle *queue)
{
    const struct queue_spec *spec = handle_spec(queue);
    struct slice name = request_text(request, "queue");
    return handle_type(queue)->retains && slice_equal(spec->vhost, request_text(request, "vhost")) &&
           (!name.size || slice_equal(spec->name, name));
}

static json_t *row_of(const struct queue_spec *spec, const struct group_facts *group)
{
    return json_pack("{so so so so so so so so so}", "vhost", text_to_json(spec->vhost), "stream",
                     text_to_json(spec->name), "name", text_to_json(group->name), "offset", value_count(group->offset),
                     "lag", value_count(group->lag), "unacked", value_count(group->unacked), "consumers",
                     value_count(group->consumers), "first_offset", value_count(group->first_offset), "next_offset",
                     value_count(group->next_offset));
}

static json_t *local_groups(struct request *request)
{
    json_t *rows = json_array();
    size_t position = 0;
    for (const struct handle *queue; (queue = queues_next(request->broker->queues, &position));) {
        struct group_facts group;
        for (size_t at = 0; listed(request, queue) && handle_next_group(queue, &at, &group);)
            json_array_append_new(rows, row_of(handle_spec(queue), &group));
    }
    return rows;
}

/* NULL if it has failed the request. */
static struct handle *named_stream(struct request *request)
{
    struct error error;
    struct handle *queue = copies_find_queue(request, &error);
    if (queue && handle_type(queue)->retains)
        return queue;
    if (queue)
        request_refuse(request, FAULT_REFUSED, "queue '%s' is not a stream", request_string(request, "queue"));
    else
        request_fail(request, &error);
    return NULL;
}

static void answer_groups(struct request *request)
{
    request_answer_rows(request, json_incref(request->result));
}

static void list_groups(struct request *request)
{
    if (!request_argument(request, "queue") || named_stream(request))
        request_gather(request, LIST_PATIENCE_MS, answer_groups);
}

/* RFC 3339, to the second. */
static bool read_time(const char *text, uint64_t *out_s)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S%z", &parts);
    long east_s = parts.tm_gmtoff;
    time_t seconds = timegm(&parts) - east_s;
    *out_s = seconds < 0 ? 0 : (uint64_t)seconds;
    return rest && !*rest;
}

static bool put_place(const char *text, struct buf *arguments)
{
    uint64_t seconds;
    struct start start;
    if (*text && !text[strspn(text, "0123456789")])
        table_put_integer(arguments, SLICE(ARGUMENT_OFFSET), strtoll(text, NULL, 10));
    else if (read_time(text, &seconds))
        table_put_timestamp(arguments, SLICE(ARGUMENT_OFFSET), seconds);
    else if (start_read((struct field){'S', slice_from(text)}, &start))
        table_put_text(arguments, SLICE(ARGUMENT_OFFSET), slice_from(text));
    else
        return false;
    return true;
}

static void on_steered(struct handle_call *call, const struct handle_reply *reply)
{
    struct request *request = CONTAINER_OF(call, struct request, queue_call);
    if (reply->error)
        request_fail(request, reply->error);
    else if (request_argument(request, "to"))
        request_answer(request, json_pack("{so}", "offset", value_count(reply->messages)));
    else
        request_done(request);
}

/* Rewinds the group if the operation says where to, and otherwise deletes it. */
static void steer_group(struct request *request)
{
    struct handle *queue = named_stream(request);
    if (!queue)
        return;
    struct buf arguments = {0};
    table_put_text(&arguments, SLICE(ARGUMENT_GROUP), request_text(request, "group"));
    request->queue_call.done = on_steered;
    if (!request_argument(request, "to"))
        handle_delete_group(queue, buf_slice(&arguments), &request->queue_call);
    else if (put_place(request_string(request, "to"), &arguments))
        handle_rewind_group(queue, buf_slice(&arguments), &request->queue_call);
    else
        request_refuse(request, FAULT_USAGE,
                       "<to> must be first, last, next, an offset, an interval such as 15m, or a time such as "
                       "2027-01-04T12:00:00Z");
    buf_deinit(&arguments);
}

const struct operation consumer_group_operations[] = {
    {"list_consumer_groups",
     "Lists the consumer groups of a virtual host's streams, with their lag",
     {IN_VHOST, OPTION("queue", NAME), COLUMNS},
     .run = list_groups,
     .local = local_groups,
     .columns = "stream name offset lag unacked consumers",
     .more_columns = "vhost first_offset next_offset",
     .banner = "Listing consumer groups for vhost {vhost}"},
    {"rewind_consumer_group",
     "Moves a group to first, last, next, an offset, an interval ago or a time",
     {IN_VHOST, REQUIRED("queue", NAME), REQUIRED("group", NAME), REQUIRED("to", TEXT)},
     .run = steer_group,
     .banner = "Rewinding group '{group}' of stream '{queue}' in vhost '{vhost}'",
     .outcome = "The group goes on at offset {offset}"},
    {"delete_consumer_group",
     "Forgets the position of a group that has no consumers",
     {IN_VHOST, REQUIRED("queue", NAME), REQUIRED("group", NAME)},
     .run = steer_group,
     .banner = "Deleting group '{group}' of stream '{queue}' in vhost '{vhost}'"},
    {0},
};

#include "broker/admin/copies.h"

#include "broker/amqp/reply.h"

uint64_t copies_master(const struct handle *queue)
{
    struct handle_placement placement;
    handle_placement(queue, &placement);
    return placement.count ? placement.copies[0].node : 0;
}

bool copies_include(const struct handle *queue, uint64_t node)
{
    struct handle_placement placement;
    handle_placement(queue, &placement);
    for (size_t i = 0; i < placement.count; i++) {
        if (placement.copies[i].node == node)
            return true;
    }
    return false;
}

bool copies_synchronised_on(const struct handle *queue, uint64_t node)
{
    struct handle_placement placement;
    handle_placement(queue, &placement);
    for (size_t i = 1; i < placement.count; i++) {
        if (placement.copies[i].node == node)
            return placement.copies[i].synchronised;
    }
    return false;
}

bool copies_catching_up(const struct handle *queue)
{
    struct handle_placement placement;
    handle_placement(queue, &placement);
    for (size_t i = 1; i < placement.count; i++) {
        if (!placement.copies[i].synchronised)
            return true;
    }
    return false;
}

void copies_warn_of_strangers(struct request *request, const struct policy_spec *policy)
{
    const json_t *nodes = json_object_get(policy->definition, "ha-params");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const char *name = json_string_value(json_array_get(nodes, i));
        if (name && !cluster_find(request->node->cluster, name))
            request_warn(request, "policy '%.*s' names '%s', which is not a member and gets no copies until it is",
                         SLICE_ARGS(policy->name), name);
    }
}

struct handle *copies_find_queue(const struct request *request, struct error *error)
{
    struct handle *queue =
        queues_find(request->broker->queues, request_text(request, "vhost"), request_text(request, "queue"));
    if (!queue)
        error_set(error, FAULT_NOT_FOUND, "no queue '%s' in vhost '%s'", request_string(request, "queue"),
                  request_string(request, "vhost"));
    return queue;
}

void copies_fail(struct request *request, const struct error *error)
{
    struct error unused;
    if (error->code == REPLY_NOT_FOUND && copies_find_queue(request, &unused))
        request_refuse(request, FAULT_UNAVAILABLE, "%s", error->text);
    else
        request_fail(request, error);
}

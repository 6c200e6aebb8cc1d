#include "broker/admin/copies.h"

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

struct handle *copies_find_queue(const struct request *request, struct error *error)
{
    struct handle *queue =
        queues_find(request->broker->queues, request_text(request, "vhost"), request_text(request, "queue"));
    if (!queue)
        error_set(error, FAULT_NOT_FOUND, "no queue '%s' in vhost '%s'", request_string(request, "queue"),
                  request_string(request, "vhost"));
    return queue;
}

/* What a handle knows of its queue without asking the master, and orders to a master on this node. */
#include "broker/queue/state.h"

const struct queue_spec *handle_spec(const struct handle *handle)
{
    return &handle->spec;
}

uint64_t handle_identity(const struct handle *handle)
{
    return handle->master.queue;
}

bool handle_deleted(const struct handle *handle)
{
    return handle->health == GROUP_LOST;
}

const struct queue_type *handle_type(const struct handle *handle)
{
    return handle->rules.type;
}

bool handle_counts_deliveries(const struct handle *handle)
{
    return handle->rules.type->kind == QUEUE_QUORUM || handle->rules.delivery_limit != RULE_NONE;
}

uint64_t handle_consumer_timeout_ms(const struct handle *handle)
{
    return handle->rules.consumer_timeout_ms == RULE_NONE ? 0 : handle->rules.consumer_timeout_ms;
}

uint64_t *handle_route_mark(struct handle *handle)
{
    return &handle->route_mark;
}

struct meter *handle_meter(struct handle *handle)
{
    return &handle->meter;
}

void handle_placement(const struct handle *handle, struct handle_placement *out)
{
    *out = (struct handle_placement){.running = handle->health == GROUP_RUNNING};
    if (!handle->group)
        return;
    struct placement placement;
    group_placement(handle->group, &placement);
    for (size_t i = 0; i < placement.count; i++) {
        const struct copy *copy = &placement.copies[i];
        const struct member *member = cluster_member(handle->queues->options.cluster, copy->node);
        if (i && !(member && member->session))
            continue;
        out->copies[out->count].node = copy->node;
        out->copies[out->count].synchronised = copy->synchronised && (!i || member->incarnation == copy->incarnation);
        out->copies[out->count].lag_bytes = group_lag_bytes(handle->group, copy->node);
        out->copies[out->count++].missing = group_missing(handle->group, copy->node);
    }
}

bool handle_move(struct handle *handle, uint64_t node)
{
    if (handle->queue && !handle->spec.owner)
        group_move(handle->group, node);
    return handle->queue && !handle->spec.owner;
}

bool handle_synchronise(struct handle *handle, bool wanted)
{
    if (handle->queue)
        group_synchronise(handle->group, wanted);
    return handle->queue;
}

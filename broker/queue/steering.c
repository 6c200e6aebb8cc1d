#include "broker/queue/steering.h"

#include "broker/queue/state.h"
#include "broker/store/tables.h"

struct handle *queues_find_identity(const struct queues *queues, uint64_t identity)
{
    struct handle *handle = groups_find(queues->groups, identity);
    return handle && !handle_deleted(handle) ? handle : NULL;
}

bool handle_may_move_to(const struct handle *handle, uint64_t node)
{
    const struct cluster *cluster = handle->queues->options.cluster;
    const struct member *member = cluster_member(cluster, node);
    if (!member || !member->session || member->duty != DUTY_FULL || handle->spec.owner)
        return false;
    struct wish wish;
    rules_wish(&handle->rules, cluster, &wish);
    return wish_allows(&wish, node);
}

bool handle_wants_slaves(const struct handle *handle)
{
    struct wish wish;
    rules_wish(&handle->rules, handle->queues->options.cluster, &wish);
    return wish.copies > 1 && wish.node_count != 1;
}

bool handle_syncs_manually(const struct handle *handle)
{
    return handle->rules.manual_sync;
}

bool handle_stranded(const struct handle *handle)
{
    return handle->health == GROUP_STRANDED;
}

bool handle_has_copy_on(const struct handle *handle, uint64_t node)
{
    struct placement placement;
    group_placement(handle->group, &placement);
    for (size_t i = 0; i < placement.count; i++) {
        if (placement.copies[i].node == node)
            return true;
    }
    return false;
}

bool handle_depends_on(const struct handle *handle, uint64_t node)
{
    struct placement placement;
    group_placement(handle->group, &placement);
    bool found = false;
    for (const struct copy *copy = placement.copies; copy < placement.copies + placement.count; copy++) {
        if (copy->synchronised && copy->node != node && cluster_member(handle->queues->options.cluster, copy->node))
            return false;
        found |= copy->synchronised && copy->node == node;
    }
    return found;
}

bool handle_quorum_needs(const struct handle *handle, uint64_t node)
{
    if (!handle_type(handle)->replicated)
        return false;
    struct placement placement;
    group_placement(handle->group, &placement);
    size_t counted = 0, others = 0;
    bool found = false;
    for (const struct copy *copy = placement.copies; copy < placement.copies + placement.count; copy++) {
        const struct member *member = cluster_member(handle->queues->options.cluster, copy->node);
        counted += copy->counted;
        others += copy->synchronised && copy->node != node && member && member->session;
        found |= copy->synchronised && copy->node == node;
    }
    return found && others * 2 <= counted;
}

void handle_force_master(const struct handle *handle, uint64_t node, struct mnesia_txn *txn)
{
    const struct cluster *cluster = handle->queues->options.cluster;
    const struct mnesia_record *record = mnesia_get(cluster_db(cluster), TABLE_QUEUES, handle->key);
    struct placement placement;
    struct slice definition;
    bool valid = placement_decode(record->value, &placement, &definition);
    ASSERT(valid);
    /* Copies that are down hold another history from here on. The promotion marks them as not synchronised. */
    placement_promote(&placement, cluster, placement_find(&placement, node), false);
    struct buf row = {0};
    placement_encode(&placement, definition, &row);
    mnesia_guard_version(txn, TABLE_QUEUES, handle->key, record->version);
    mnesia_put(txn, TABLE_QUEUES, handle->key, buf_slice(&row), NULL);
    buf_deinit(&row);
}

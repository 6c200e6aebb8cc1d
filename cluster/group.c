#include "cluster/group_state.h"
#include "cluster/tables.h"

#include <inttypes.h>

static void tally(struct groups *groups, uint64_t node, bool more)
{
    size_t *count = idmap_get(&groups->tallies, node);
    if (!count)
        idmap_put(&groups->tallies, node, count = xcalloc(1, sizeof *count));
    *count = more ? *count + 1 : *count - 1;
    if (!*count)
        free(idmap_remove(&groups->tallies, node));
}

size_t groups_led_by(const struct groups *groups, uint64_t node)
{
    const size_t *count = idmap_get(&groups->tallies, node);
    return count ? *count : 0;
}

static void stop_leading(struct group *group)
{
    if (!group->leading)
        return;
    group->groups->options.ops->on_yield(group->owner);
    mirror_yield(group);
}

static void forget_copy(struct group *group)
{
    intake_free(group);
    origins_deinit(&group->origins);
    ranges_deinit(&group->provisional);
    free(group->lanes);
    group->lanes = NULL;
    group->lane_count = 0;
    group->backlog = NULL;
    group->copy_number = 0;
}

static void follow_copy(struct group *group, const struct placement *placement)
{
    const struct groups_options *options = &group->groups->options;
    uint64_t self = cluster_self(options->cluster);
    size_t index = placement_find(placement, self);
    uint64_t number = index == PLACEMENT_NOBODY ? 0 : placement->copies[index].number;
    if (number != group->copy_number) {
        if (group->backlog)
            options->storage->destroy(group->backlog);
        forget_copy(group);
        group->copy_number = number;
        /* A node that changes cluster takes a new id, so what it stored before can never pass for this copy. */
        if (number)
            group->backlog = options->storage->open(group->owner, group->id, self + number);
        group->marks_known = group->origins_known =
            number && placement->copies[index].incarnation == cluster_incarnation(options->cluster);
    }
    /* A slave that missed part of the stream knows too little, unless a stream has since told it all. */
    if (number && !placement->copies[index].synchronised && !(group->intake && group->intake->current))
        group->marks_known = group->origins_known = false;
}

static void apply_row(struct group *group, const struct mnesia_record *record, const struct placement *placement)
{
    struct groups *groups = group->groups;
    const struct groups_options *options = &groups->options;
    uint64_t master = placement->copies[0].node;
    bool first = group->epoch == 0;
    bool leads =
        master == cluster_self(options->cluster) && placement_serves(placement, cluster_incarnation(options->cluster));
    if (!leads || placement->epoch != group->epoch)
        stop_leading(group);
    if (placement->epoch != group->epoch)
        intake_free(group);
    if (!first)
        tally(groups, group->master, false);
    tally(groups, master, true);
    slice_free(group->row);
    group->row = slice_copy(record->value);
    group->version = record->version;
    group->epoch = placement->epoch;
    group->master = master;
    group->durable = placement->durable;
    follow_copy(group, placement);

    bool begins = leads && !group->leading;
    if (leads) {
        mirror_lead(group, placement);
        feeds_follow(group, placement);
    }
    if (begins)
        options->ops->on_lead(group->owner, first && group->origins_known && placement->epoch == 1);
    options->ops->on_moved(group->owner);
    group_review(group);
}

static void group_free(struct group *group, bool destroy)
{
    struct groups *groups = group->groups;
    stop_leading(group);
    group_review_cancel(group);
    if (group->backlog)
        (destroy ? groups->options.storage->destroy : groups->options.storage->close)(group->backlog);
    forget_copy(group);
    tally(groups, group->master, false);
    groups->recent = NULL;
    groups->options.ops->on_removed(group->owner);
    slice_free(group->key);
    slice_free(group->row);
    free(group);
}

static struct group *group_new(struct groups *groups, const struct mnesia_record *record, struct slice definition)
{
    struct group *group = xmalloc(sizeof *group);
    *group = (struct group){.groups = groups, .id = record->created, .key = slice_copy(record->key)};
    group->owner = groups->options.ops->on_added(groups->options.host, group, definition);
    if (!group->owner) {
        slice_free(group->key);
        free(group);
        return NULL;
    }
    idmap_put(&groups->by_id, group->id, group);
    return group;
}

static void on_row(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                   const struct mnesia_record *after)
{
    struct groups *groups = CONTAINER_OF(subscriber, struct groups, subscriber);
    if (!after) {
        struct group *group = idmap_remove(&groups->by_id, before->created);
        if (group)
            group_free(group, true);
        return;
    }
    struct placement placement;
    struct slice definition;
    struct group *group = NULL;
    if (placement_decode(after->value, &placement, &definition))
        group = before ? idmap_get(&groups->by_id, after->created) : group_new(groups, after, definition);
    if (!group) {
        /* Carrying on would discard that queue's messages as belonging to nothing. */
        log_error(groups->options.log,
                  "the record of queue %" PRIu64 " was written by a newer Warren; upgrade this node", after->created);
        exit(EXIT_FAILURE);
    }
    apply_row(group, after, &placement);
}

static struct group *find(struct groups *groups, uint64_t id)
{
    if (UNLIKELY(!groups->recent || groups->recent->id != id))
        groups->recent = idmap_get(&groups->by_id, id);
    return groups->recent;
}

void *groups_find(struct groups *groups, uint64_t id)
{
    const struct group *group = find(groups, id);
    return group ? group->owner : NULL;
}

static bool on_frame(void *owner, uint64_t node, struct slice frame)
{
    struct groups *groups = owner;
    struct cursor c = cursor_over(frame);
    uint8_t type = cursor_u8(&c);
    uint64_t id = cursor_u64(&c);
    uint32_t stream = cursor_u32(&c);
    if (!cursor_ok(&c))
        return false;
    struct group *group = find(groups, id);
    if (!group)
        return true; /* Deleted since. */
    return type >= MIRROR_WANT ? feeds_receive(group, node, type, stream, &c)
                               : intake_receive(group, node, type, stream, &c);
}

static bool session_alive(const void *cluster, uint64_t session)
{
    for (size_t i = 0; i < cluster_size(cluster); i++)
        if (cluster_member_at(cluster, i)->session == session)
            return true;
    return false;
}

static void on_members(struct cluster_watcher *watcher)
{
    struct groups *groups = CONTAINER_OF(watcher, struct groups, watcher);
    struct group *group;
    for (size_t at = 0; (group = idmap_next(&groups->by_id, &at));) {
        origins_retain(&group->origins, session_alive, groups->options.cluster);
        group_review(group);
    }
}

static void on_link(struct cluster_watcher *watcher, uint64_t node, bool up)
{
    struct groups *groups = CONTAINER_OF(watcher, struct groups, watcher);
    struct group *group;
    for (size_t at = 0; (group = idmap_next(&groups->by_id, &at));) {
        if (!up && group->master == node)
            intake_free(group);
        if (!up)
            feeds_link_lost(group, node);
        if (group->feeds)
            group_review(group);
    }
}

static void on_drain(struct cluster_watcher *watcher, UNUSED uint64_t node)
{
    feeds_resume(CONTAINER_OF(watcher, struct groups, watcher));
}

struct groups *groups_new(const struct groups_options *options)
{
    struct groups *groups = xmalloc(sizeof *groups);
    *groups = (struct groups){
        .options = *options,
        .lags = {options->log, options->loop, .subject = "slaves that fell behind"},
        .subscriber.on_change = on_row,
        .watcher = {.on_members = on_members, .on_link = on_link, .on_drain = on_drain},
    };
    list_init(&groups->stalled);
    list_init(&groups->waiting);
    return groups;
}

void groups_start(struct groups *groups)
{
    struct cluster *cluster = groups->options.cluster;
    cluster_serve(cluster, LINK_MIRROR, on_frame, groups);
    cluster_watch(cluster, &groups->watcher);
    mnesia_subscribe(cluster_db(cluster), TABLE_GROUPS, &groups->subscriber);
}

/* The doubts are only in memory, so they become the flags of the entries. */
static void store_doubts(const struct group *group)
{
    for (size_t i = 0; group->leading && i < group->lane_count; i++)
        if (group->lanes[i].doubt)
            group->groups->options.storage->count_delivery(group->backlog, entry_id((uint8_t)i, 1),
                                                           group->lanes[i].doubt);
}

void groups_free(struct groups *groups)
{
    mnesia_unsubscribe(&groups->subscriber);
    cluster_unwatch(&groups->watcher);
    timer_stop(&groups->rest);
    log_gate_deinit(&groups->lags);
    cluster_serve(groups->options.cluster, LINK_MIRROR, NULL, NULL);
    struct group *group;
    for (size_t at = 0; (group = idmap_next(&groups->by_id, &at));) {
        store_doubts(group);
        group_free(group, false);
    }
    idmap_deinit(&groups->by_id);
    idmap_deinit(&groups->tallies);
    free(groups);
}

void groups_stored(struct groups *groups)
{
    struct list waiting;
    list_init(&waiting);
    list_splice(&waiting, &groups->waiting);
    for (struct list *link; (link = list_pop(&waiting));)
        intake_acknowledge(CONTAINER_OF(link, struct intake, waiting), false);
}

void groups_create(struct groups *groups, struct mnesia_txn *txn, struct slice key, const struct placement *placement,
                   struct slice definition, const struct mnesia_ties *ties)
{
    const struct mnesia_record *record = mnesia_get(cluster_db(groups->options.cluster), TABLE_GROUPS, key);
    if (record && group_health(find(groups, record->created)) == GROUP_LOST) {
        mnesia_guard_version(txn, TABLE_GROUPS, key, record->version);
        mnesia_delete(txn, TABLE_GROUPS, key);
    }
    struct buf row = {0};
    placement_encode(placement, definition, &row);
    mnesia_guard_absent(txn, TABLE_GROUPS, key);
    mnesia_put(txn, TABLE_GROUPS, key, buf_slice(&row), ties);
    buf_deinit(&row);
}

uint64_t group_id(const struct group *group)
{
    return group->id;
}

uint64_t group_version(const struct group *group)
{
    return group->version;
}

uint64_t group_epoch(const struct group *group)
{
    return group->epoch;
}

uint64_t group_master(const struct group *group)
{
    return group->master;
}

struct slice group_key(const struct group *group)
{
    return group->key;
}

struct backlog *group_backlog(const struct group *group)
{
    return group->backlog;
}

void group_placement(const struct group *group, struct placement *out)
{
    struct slice definition;
    bool valid = placement_decode(group->row, out, &definition);
    ASSERT(valid);
}

void group_loaded(struct group *group)
{
    if (group->feeds)
        feeds_loaded(group->feeds);
    if (group->groups->options.storage->damaged(group->backlog))
        group_review(group);
}

void group_synchronise(struct group *group, bool wanted)
{
    group->sync_ordered = wanted && group->feeds;
    if (group->feeds)
        feeds_fetch_soon(group->feeds);
}

uint64_t group_missing(const struct group *group, uint64_t node)
{
    const struct feed *feed = feeds_find(group, node);
    if (!feed)
        return 0;
    uint64_t live = group->groups->options.storage->live(group->backlog)->count;
    return feed->state >= FEED_FETCHING ? min_u64(feed->missing.count, live) : live;
}

uint64_t group_lag_bytes(const struct group *group, uint64_t node)
{
    const struct feed *feed = feeds_find(group, node);
    return feed && feed->link ? feed->sent_bytes - feed->synced_bytes : 0;
}

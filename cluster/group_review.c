/* Looks at a group after anything has changed, and proposes the next change of its row. One proposal at a time. */
#include "cluster/group_state.h"
#include "cluster/tables.h"

static struct wish wish_of(const struct group *group)
{
    struct wish wish;
    group->groups->options.ops->wish(group->owner, &wish);
    return wish;
}

static enum group_health health_of(const struct group *group, const struct placement *placement, size_t *successor)
{
    const struct cluster *cluster = group->groups->options.cluster;
    bool restarted_here = group->master == cluster_self(cluster) && !group->leading;
    *successor = PLACEMENT_NOBODY;
    if (restarted_here && !placement->durable && placement->count == 1)
        return GROUP_LOST;
    if (!placement_vacant(placement, cluster))
        return restarted_here ? GROUP_FAILING_OVER : GROUP_RUNNING;
    *successor = placement_successor(placement, cluster, wish_of(group).promote_on_failure);
    if (*successor != PLACEMENT_NOBODY)
        return GROUP_FAILING_OVER;
    return placement_lost(placement, cluster) ? GROUP_LOST : GROUP_STRANDED;
}

enum group_health group_health(const struct group *group)
{
    if (LIKELY(group->leading))
        return GROUP_RUNNING;
    struct placement placement;
    size_t successor;
    group_placement(group, &placement);
    return health_of(group, &placement, &successor);
}

static void on_proposed(struct mnesia_call *call, UNUSED enum mnesia_result result)
{
    group_review(CONTAINER_OF(call, struct group, proposal));
}

/* NULL deletes the group. A row that is the same is written only with `always`. */
static void propose(struct group *group, const struct placement *placement, bool always)
{
    const struct cluster *cluster = group->groups->options.cluster;
    struct mnesia *db = cluster_db(cluster);
    struct buf row = {0};
    if (placement) {
        struct placement old;
        struct slice definition;
        bool valid = placement_decode(group->row, &old, &definition);
        ASSERT(valid);
        placement_encode(placement, definition, &row);
    }
    if (always || !slice_equal(buf_slice(&row), group->row)) {
        struct mnesia_txn *txn = mnesia_txn_new();
        mnesia_guard_version(txn, TABLE_GROUPS, group->key, group->version);
        /* A node that was declared down must not drop the slaves that are about to take over, nor take over itself. */
        struct mnesia_ref session = cluster_session_ref(cluster);
        mnesia_guard_created(txn, session.table, session.key, mnesia_get(db, session.table, session.key)->created);
        if (placement)
            mnesia_put(txn, TABLE_GROUPS, group->key, buf_slice(&row), NULL);
        else
            mnesia_delete(txn, TABLE_GROUPS, group->key);
        group->proposal.done = on_proposed;
        mnesia_submit(db, txn, MNESIA_WAIT_HERE, &group->proposal);
    }
    buf_deinit(&row);
}

static bool damaged(const struct group *group)
{
    return group->groups->options.storage->damaged(group->backlog);
}

/* The oldest copy but `except` that is synchronised, or PLACEMENT_NOBODY. */
static size_t other_synchronised(const struct placement *placement, size_t except)
{
    for (size_t i = 0; i < placement->count; i++)
        if (i != except && placement->copies[i].synchronised)
            return i;
    return PLACEMENT_NOBODY;
}

static void review_as_follower(struct group *group, struct placement *placement)
{
    const struct groups_options *options = &group->groups->options;
    size_t here = placement_find(placement, cluster_self(options->cluster));
    size_t successor;
    if (!cluster_session(options->cluster))
        return;
    if (health_of(group, placement, &successor) == GROUP_LOST) {
        if (cluster_leading(options->cluster))
            propose(group, NULL, true);
        return;
    }
    if (here == PLACEMENT_NOBODY)
        return;
    if (placement->copies[here].synchronised && damaged(group) &&
        other_synchronised(placement, here) != PLACEMENT_NOBODY) {
        placement->copies[here].synchronised = false;
        propose(group, placement, true);
    } else if (successor == here) {
        if (!placement->copies[here].synchronised)
            log_warning(options->log, "promoting a slave of %s that is not synchronised; it may lack messages",
                        options->ops->title(group->owner));
        placement_promote(placement, options->cluster, here, false);
        propose(group, placement, true);
    }
}

/* Returns true if the row must be written even unchanged, to overtake a proposal that may still be on its way. */
static bool record_feeds(struct group *group, struct placement *placement)
{
    bool overtake = false;
    for (size_t i = 1; i < placement->count; i++) {
        struct copy *copy = &placement->copies[i];
        struct feed *feed = feeds_find(group, copy->node);
        overtake |= feed->proposed;
        if (feed->failed && !damaged(group))
            copy->synchronised = false;
        else if (!copy->synchronised && feed_caught_up(feed) && feeds_remembered(group->feeds))
            copy->synchronised = copy->counted = true;
    }
    return overtake;
}

static void note_proposed(struct group *group, const struct placement *placement)
{
    for (size_t i = 0; i < placement->count; i++) {
        struct feed *feed = feeds_find(group, placement->copies[i].node);
        if (feed && placement->copies[i].synchronised && !feed->copy.synchronised)
            feed->proposed = true;
    }
}

static uint64_t highest_sequence(const struct group *group)
{
    uint64_t highest = group->id_start;
    for (size_t i = 0; i < group->lane_count; i++)
        highest = max_u64(highest, entry_sequence(group->lanes[i].next));
    return highest;
}

/* The slave that takes over at a clean stop, or from a damaged master. */
static size_t relief(const struct group *group, const struct placement *placement, const struct wish *wish)
{
    size_t index = placement_relief(placement, group->groups->options.cluster);
    for (size_t i = 1; index == PLACEMENT_NOBODY && wish->promote_on_shutdown && i < placement->count; i++)
        if (group->stepping_down && cluster_link(group->groups->options.cluster, placement->copies[i].node))
            index = i;
    return index;
}

/* Fits the row to the wish, and returns the slave that should take over, or PLACEMENT_NOBODY. */
static size_t fit(const struct group *group, struct placement *placement, const struct wish *wish)
{
    size_t next = group->stepping_down || damaged(group) ? relief(group, placement, wish) : PLACEMENT_NOBODY;
    if (next != PLACEMENT_NOBODY)
        return next;
    const struct cluster *cluster = group->groups->options.cluster;
    next = placement_find(placement, placement_fit(placement, cluster, wish, group->heir, group->id));
    return next != PLACEMENT_NOBODY && placement->copies[next].synchronised ? next : PLACEMENT_NOBODY;
}

/* Only the recorded row says what a slave holds, so one that is being proposed takes over in a later step. And one
 * whose stream has not caught up could not tell which requests are repeats. */
static bool ready_to_take_over(const struct group *group, const struct feed *feed)
{
    return !feed->proposed && (!feed->copy.synchronised || damaged(group) || feed_caught_up(feed));
}

static void review_as_master(struct group *group, struct placement *placement)
{
    const struct cluster *cluster = group->groups->options.cluster;
    struct wish wish = wish_of(group);
    group->quorum = wish.quorum;
    group->ordered = wish.ordered;
    group->manual_sync = wish.manual_sync && !placement_evacuating(placement, cluster);
    group->async_replication = wish.async_replication && !group->handing_over;
    feeds_follow(group, placement);
    if (group->feeds && !group->feeds->index)
        group->feeds->index = mnesia_applied(cluster_db(cluster));
    if (group->proposal.pending || !cluster_session(cluster))
        return;

    bool always = record_feeds(group, placement);
    placement_follow(placement, cluster);
    size_t next = fit(group, placement, &wish);
    note_proposed(group, placement);
    uint64_t highest = highest_sequence(group);
    bool running_out = highest > group->id_ceiling - PLACEMENT_ID_BLOCK / 2;
    if (running_out || placement->count > 1) {
        placement->id_floor = running_out ? highest : group->id_ceiling - PLACEMENT_ID_BLOCK;
        placement->copies[0].incarnation = cluster_incarnation(cluster);
    }

    if (group->handing_over && next == PLACEMENT_NOBODY)
        group_review(group);
    group->handing_over = next != PLACEMENT_NOBODY;
    /* A planned change of master loses nothing, whatever the policy. */
    if (group->handing_over && group->async_replication) {
        group->async_replication = false;
        feeds_raise_bar(group->feeds);
    }
    if (group->handing_over && ready_to_take_over(group, feeds_find(group, placement->copies[next].node)))
        placement_promote(placement, cluster, next, !damaged(group));
    propose(group, placement, always);
}

static void run_review(struct task *task)
{
    struct group *group = CONTAINER_OF(task, struct group, review);
    struct placement placement;
    group_placement(group, &placement);
    if (group->leading)
        review_as_master(group, &placement);
    else if (!group->proposal.pending)
        review_as_follower(group, &placement);
}

void group_review(struct group *group)
{
    loop_defer(group->groups->options.loop, &group->review, run_review);
}

void group_review_cancel(struct group *group)
{
    task_cancel(&group->review);
    mnesia_abandon(&group->proposal);
}

void group_move(struct group *group, uint64_t heir)
{
    group->heir = heir == group->master ? 0 : heir;
    group_review(group);
}

void group_step_down(struct group *group)
{
    group->stepping_down = true;
    group_review(group);
}

bool group_stepping_down(const struct group *group)
{
    if (!group->stepping_down || !group->feeds)
        return false;
    struct placement placement;
    struct wish wish = wish_of(group);
    group_placement(group, &placement);
    return relief(group, &placement, &wish) != PLACEMENT_NOBODY;
}

void group_stay(struct group *group)
{
    group->stepping_down = false;
    group_review(group);
}

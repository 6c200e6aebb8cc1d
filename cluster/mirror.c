#include "cluster/group_state.h"

/* A slave that is catching up and this far behind gets new entries later, with the old ones. */
enum { LIVE_LIMIT_BYTES = 32 << 20 };

/* Once `position` is held, entries up to `id` may be delivered in its lane. */
struct clearance {
    uint64_t position, id;
};

static const uint64_t LAST_SEQUENCE = (UINT64_C(1) << ENTRY_SEQUENCE_BITS) - 2;

static void start_lane(struct group *group, uint8_t index)
{
    struct lane *lane = &group->lanes[index];
    uint64_t highest = 0;
    lane->next = entry_id(index, group->id_start);
    if (ranges_previous(group->groups->options.storage->live(group->backlog), entry_id(index, LAST_SEQUENCE), &highest))
        lane->next = max_u64(lane->next, highest + 1);
    lane->doubt = lane->delivered = lane->mark = min_u64(lane->mark, lane->next - 1);
    lane->announced = lane->cleared = 0;
}

struct lane *group_lane(struct group *group, uint8_t lane)
{
    if (UNLIKELY(lane >= group->lane_count)) {
        group->lanes = xrealloc(group->lanes, ((size_t)lane + 1) * sizeof *group->lanes);
        for (; group->lane_count <= lane; group->lane_count++) {
            group->lanes[group->lane_count] = (struct lane){0};
            if (group->leading)
                start_lane(group, (uint8_t)group->lane_count);
        }
    }
    return &group->lanes[lane];
}

void mirror_lead(struct group *group, const struct placement *placement)
{
    const struct groups_options *options = &group->groups->options;
    uint64_t floor = placement_id_floor(placement, cluster_incarnation(options->cluster));
    group->id_ceiling = min_u64(floor + PLACEMENT_ID_BLOCK, LAST_SEQUENCE);
    if (group->leading)
        return;
    /* Where origins are not known, the copy may have left the synchronised set, and these may be confirmed after all.
     */
    for (struct range run = {0}; group->origins_known && ranges_next(&group->provisional, run.last + 1, &run);)
        options->storage->remove(group->backlog, run.first, run.last);
    ranges_deinit(&group->provisional);
    uint64_t highest = 0;
    if (ranges_previous(options->storage->live(group->backlog), UINT64_MAX - 1, &highest))
        group_lane(group, entry_lane(highest));
    group->leading = true;
    group->id_start = floor;
    /* A copy that restarted alone has its own flags. One of several cannot know what another delivered. */
    bool restarted_alone = placement->copies[0].incarnation != cluster_incarnation(options->cluster);
    bool blind = !group->marks_known && !restarted_alone;
    for (size_t i = 0; i < group->lane_count; i++) {
        if (blind)
            group->lanes[i].mark = UINT64_MAX;
        start_lane(group, (uint8_t)i);
    }
    group->marks_known = true;
}

void mirror_yield(struct group *group)
{
    feeds_free(group);
    for (size_t i = 0; i < group->lane_count; i++)
        group->lanes[i].mark = max_u64(group->lanes[i].mark, group->lanes[i].delivered);
    group->leading = group->stepping_down = group->handing_over = group->sync_ordered = false;
    group->heir = 0;
}

bool mirror_has_slaves(const struct group *group)
{
    return group->feeds;
}

uint64_t mirror_next_id(struct group *group, uint8_t lane)
{
    struct lane *state = group_lane(group, lane);
    uint64_t sequence = entry_sequence(state->next);
    if (UNLIKELY(sequence > group->id_ceiling - PLACEMENT_ID_BLOCK / 2)) {
        group_review(group);
        if (sequence >= group->id_ceiling)
            return 0;
    }
    return state->next++;
}

/* Sends one frame of up to three numbers to every slave that has a stream. */
static void broadcast(struct feeds *feeds, enum mirror_frame type, size_t count, const uint64_t *numbers)
{
    for (size_t i = 0; i < feeds->count; i++) {
        const struct feed *feed = &feeds->items[i];
        if (!feed->link)
            continue;
        struct buf *out = mirror_frame_begin(feed->link, type, feeds->group->id, feed->stream);
        for (size_t n = 0; n < count; n++)
            buf_u64(out, numbers[n]);
        link_end(feed->link);
    }
    feeds_flush_soon(feeds);
}

static bool gets_new_entries_later(const struct group *group, const struct feed *feed)
{
    if (group->ordered && (feed->copy.synchronised || feed->proposed))
        return true;
    return !feed->copy.synchronised && feed_overloaded(feed, LIVE_LIMIT_BYTES);
}

void mirror_add(struct group *group, const struct entry *entry, struct origin origin)
{
    origins_record(&group->origins, origin, 0);
    group->groups->published = true;
    struct feeds *feeds = group->feeds;
    if (LIKELY(!feeds))
        return;
    for (size_t i = 0; i < feeds->count; i++) {
        struct feed *feed = &feeds->items[i];
        if (!feed->link)
            continue;
        if (UNLIKELY(feed->state != FEED_CURRENT) && gets_new_entries_later(group, feed))
            ranges_add(&feed->missing, entry->id, entry->id);
        else
            feed_send_entry(group, feed, entry, origin);
    }
    feeds_flush_soon(feeds);
}

void feeds_send_removed(struct feeds *feeds)
{
    if (feeds->removed.first)
        broadcast(feeds, MIRROR_REMOVE, 2, (uint64_t[]){feeds->removed.first, feeds->removed.last});
    feeds->removed.first = 0;
}

void mirror_remove(struct group *group, uint64_t first, uint64_t last)
{
    struct feeds *feeds = group->feeds;
    if (LIKELY(!feeds))
        return;
    if (!feeds->removed.first || feeds->removed.last + 1 != first) {
        feeds_send_removed(feeds);
        feeds->removed.first = first;
        feeds_flush_soon(feeds);
    }
    feeds->removed.last = last;
}

void mirror_count_delivery(struct group *group, uint64_t first, uint64_t last)
{
    if (group->feeds)
        broadcast(group->feeds, MIRROR_COUNT, 2, (uint64_t[]){first, last});
}

void mirror_note(struct group *group, struct origin origin, uint8_t verdict)
{
    origins_record(&group->origins, origin, verdict);
    if (!group->feeds)
        return;
    feeds_send_removed(group->feeds); /* A purge that a slave knows of is one that it has carried out. */
    broadcast(group->feeds, MIRROR_NOTE, 3, (uint64_t[]){origin.session, origin.number, verdict});
}

bool mirror_repeats(const struct group *group, struct origin origin, uint8_t *verdict)
{
    return origins_find(&group->origins, origin, verdict);
}

bool mirror_forgetful(const struct group *group)
{
    return !group->origins_known;
}

uint64_t mirror_position(struct group *group)
{
    struct feeds *feeds = group->feeds;
    if (LIKELY(!feeds) || (!feeds->awaited && !feeds->short_handed))
        return 0;
    feeds_flush_soon(feeds);
    return feeds->position;
}

bool mirror_reached(const struct group *group, uint64_t position, bool synced)
{
    return !group->feeds || position <= (synced ? group->feeds->synced : group->feeds->held);
}

bool mirror_may_deliver(struct group *group, uint64_t id, uint32_t ahead)
{
    struct feeds *feeds = group->feeds;
    if (LIKELY(!feeds))
        return true;
    if (feeds->awaited && UNLIKELY(group->groups->options.storage->damaged(group->backlog)))
        return false; /* A slave is about to take over, and has what should go first. */
    struct lane *lane = group_lane(group, entry_lane(id));
    if (UNLIKELY(lane->mark < id + ahead / 2)) {
        lane->mark = max_u64(id + ahead, lane->delivered); /* Deliveries made without slaves moved no mark. */
        broadcast(feeds, MIRROR_MARK, 2, (uint64_t[]){entry_lane(id), lane->mark});
    }
    if (id <= lane->cleared || !feeds->awaited)
        return true;
    if (id > lane->announced)
        feeds_flush_soon(feeds);
    return false;
}

bool mirror_inherited(const struct group *group, uint64_t id)
{
    return entry_sequence(id) < group->id_start;
}

bool mirror_may_be_replaced(const struct group *group)
{
    return group->feeds && !mnesia_current(cluster_db(group->groups->options.cluster));
}

bool mirror_deliver(struct group *group, uint64_t id)
{
    struct lane *lane = group_lane(group, entry_lane(id));
    lane->delivered = max_u64(lane->delivered, id);
    return id <= lane->doubt || mirror_may_be_replaced(group);
}

void mirror_retract_marks(struct group *group)
{
    struct feeds *feeds = group->feeds;
    if (!feeds)
        return;
    for (size_t i = 0; i < group->lane_count; i++) {
        struct lane *lane = &group->lanes[i];
        if (lane->mark <= lane->delivered)
            continue;
        lane->mark = lane->delivered;
        lane->announced = lane->cleared = min_u64(lane->cleared, lane->mark);
        broadcast(feeds, MIRROR_MARK, 2, (uint64_t[]){i, lane->mark});
        /* What is on its way rests on the old mark. The next position announces what still holds. */
        for (size_t at = 0; at < feeds->clearances.count; at++) {
            struct clearance *clearance = RING_AT(&feeds->clearances, struct clearance, at);
            if (entry_lane(clearance->id) == i)
                clearance->id = entry_id((uint8_t)i, 0);
        }
    }
}

void mirror_announce(struct group *group)
{
    struct feeds *feeds = group->feeds;
    for (size_t i = 0; i < group->lane_count; i++) {
        struct lane *lane = &group->lanes[i];
        uint64_t id = min_u64(lane->mark, lane->next - 1);
        if (id > lane->announced) {
            lane->announced = id;
            *RING_PUSH(&feeds->clearances, struct clearance) = (struct clearance){feeds->position, id};
        }
    }
}

void mirror_clear(struct group *group)
{
    struct feeds *feeds = group->feeds;
    for (; feeds->clearances.count; ring_pop(&feeds->clearances)) {
        const struct clearance *clearance = RING_AT(&feeds->clearances, struct clearance, 0);
        if (clearance->position > feeds->held)
            break;
        struct lane *lane = &group->lanes[entry_lane(clearance->id)];
        lane->cleared = max_u64(lane->cleared, clearance->id);
    }
}

bool mirror_used(const struct group *group)
{
    return group->used;
}

void mirror_set_used(struct group *group)
{
    if (!group->used && group->feeds)
        broadcast(group->feeds, MIRROR_USED, 0, NULL);
    group->used = true;
}

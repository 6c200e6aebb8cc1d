/* A master's streams to its slaves: catching them up, and knowing what they hold.
 *
 *   master                                slave
 *   BEGIN with its live ids        ->     drops the others
 *                                  <-     WANT with those that it lacks
 *   ADD for each, among new ones   ->
 *   END with marks and origins     ->     is now a full copy
 *
 * A slave is waited for from END on, and proposed as synchronised once it has synced END. It is waited for until the
 * row says that it is not synchronised, so every recorded slave holds every confirmed message. */
#include "cluster/group_state.h"

enum {
    LAG_LIMIT_MS = 5000, /* Of no progress at all. Above a slow sync, and far below a client's patience. */
    RELINK_MS = 500,     /* For a lost link to come back, so that a flap costs no synchronised copy. */
    WATCH_MS = 1000,
    REMEMBER_MS = 20,
    FETCH_WINDOW_BYTES = 8 << 20,
    FETCH_PASS_BYTES = 512 << 10,
    FETCH_TURN_MS = 50,
    FETCH_REST_MS = 100,
    ENTRY_OVERHEAD_BYTES = 64,
    ASYNC_LIMIT_BYTES = 64 << 20,
};

static uint64_t now_ms(const struct group *group)
{
    return loop_now_ms(group->groups->options.loop);
}

struct feed *feeds_find(const struct group *group, uint64_t node)
{
    for (size_t i = 0; group->feeds && i < group->feeds->count; i++)
        if (group->feeds->items[i].copy.node == node)
            return &group->feeds->items[i];
    return NULL;
}

bool feed_caught_up(const struct feed *feed)
{
    return feed->state == FEED_CURRENT && feed->synced >= feed->end_position;
}

/* Works out how far the slaves that are waited for have come. */
static void measure(struct group *group)
{
    struct feeds *feeds = group->feeds;
    size_t counted = 1;
    size_t synchronised = 1;
    feeds->awaited = 0;
    feeds->held = feeds->synced = UINT64_MAX;
    for (size_t i = 0; i < feeds->count; i++) {
        const struct feed *feed = &feeds->items[i];
        counted += feed->copy.counted;
        synchronised += feed->copy.synchronised;
        if (!feed->copy.synchronised && !feed->proposed && feed->state != FEED_CURRENT)
            continue;
        if (group->async_replication && feed->sent_bytes - feed->synced_bytes < ASYNC_LIMIT_BYTES)
            continue;
        bool current = feed->state == FEED_CURRENT;
        feeds->awaited++;
        feeds->held = min_u64(feeds->held, current && feed->held >= feed->end_position ? feed->held : 0);
        feeds->synced = min_u64(feeds->synced, feed_caught_up(feed) ? feed->synced : 0);
    }
    feeds->short_handed = group->quorum && synchronised * 2 <= counted;
    if (feeds->short_handed)
        feeds->synced = 0;
    mirror_clear(group);
}

static void report_progress(struct group *group)
{
    if (group->feeds)
        measure(group);
    group->groups->options.ops->on_progress(group->owner);
}

static void stop(struct feed *feed)
{
    feed->state = FEED_IDLE;
    feed->link = NULL;
    ranges_deinit(&feed->missing);
}

static void on_watchdog(struct timer *timer);

static void watch(struct feeds *feeds, uint64_t within_ms)
{
    if (!timer_pending(&feeds->watchdog) || feeds->watchdog.due_ms > now_ms(feeds->group) + within_ms)
        timer_start(feeds->group->groups->options.loop, &feeds->watchdog, within_ms, on_watchdog);
}

static bool remembered(const struct feeds *feeds)
{
    return mnesia_remembered(cluster_db(feeds->group->groups->options.cluster)) >= feeds->index;
}

bool feeds_remembered(struct feeds *feeds)
{
    if (remembered(feeds))
        return true;
    feeds->unremembered = true;
    watch(feeds, REMEMBER_MS);
    return false;
}

/* A damaged copy is no model for others while a sound one is about to take over. */
static bool frozen(const struct group *group)
{
    if (LIKELY(!group->groups->options.storage->damaged(group->backlog)))
        return false;
    for (size_t i = 0; i < group->feeds->count; i++)
        if (group->feeds->items[i].copy.synchronised)
            return true;
    return false;
}

static void fail(struct group *group, struct feed *feed, const char *why)
{
    const struct groups_options *options = &group->groups->options;
    const struct member *member = cluster_member(options->cluster, feed->copy.node);
    if (member) {
        log_gated(&group->groups->lags, LOG_LEVEL_WARNING, "the slave of %s on %s %s, and must catch up again",
                  options->ops->title(group->owner), member->name, why);
        feed->retry_ms = now_ms(group) + LAG_LIMIT_MS;
        watch(group->feeds, WATCH_MS);
    }
    stop(feed);
    feed->failed = true;
    group_review(group);
}

static void on_watchdog(struct timer *timer)
{
    struct feeds *feeds = CONTAINER_OF(timer, struct feeds, watchdog);
    struct group *group = feeds->group;
    for (size_t i = 0; i < feeds->count; i++) {
        struct feed *feed = &feeds->items[i];
        bool behind = feed->link && feed->synced < feed->asked;
        if (behind && now_ms(group) - feed->progress_ms > LAG_LIMIT_MS)
            fail(group, feed, "has stopped making progress");
        else if (behind || feed->retry_ms > now_ms(group))
            watch(feeds, WATCH_MS);
        else if (feed->retry_ms || feed->unlinked_ms)
            group_review(group);
    }
    if (feeds->unremembered)
        group_review(group);
    feeds->unremembered = false;
    ring_trim(&feeds->clearances);
}

static void put_origins(const struct group *group, struct buf *out)
{
    buf_u8(out, group->origins_known);
    origins_encode(&group->origins, out);
}

static void begin(struct group *group, struct feed *feed, struct link *link)
{
    feeds_send_removed(group->feeds);
    stop(feed);
    *feed = (struct feed){
        .copy = feed->copy,
        .proposed = feed->proposed,
        .link = link,
        .state = FEED_COMPARING,
        .stream = ++group->groups->streams,
    };
    struct buf *out = mirror_frame_begin(link, MIRROR_BEGIN, group->id, feed->stream);
    buf_u64(out, group->epoch);
    buf_u64(out, feed->copy.number);
    ranges_encode(group->groups->options.storage->live(group->backlog), out);
    /* Such a slave is sent each new entry at once, and nothing is confirmed until it has caught up. */
    bool synchronised = feed->copy.synchronised && !group->async_replication;
    buf_u8(out, synchronised);
    if (synchronised)
        put_origins(group, out);
    link_end(link);
    feeds_flush_soon(group->feeds);
}

static void start_if_possible(struct group *group, struct feed *feed)
{
    const struct cluster *cluster = group->groups->options.cluster;
    const struct member *member = cluster_member(cluster, feed->copy.node);
    struct link *link = cluster_link(cluster, feed->copy.node);
    bool up = member && member->session && member->incarnation == feed->copy.incarnation;
    bool awaited = feed->copy.synchronised || feed->proposed;
    if (!up || !link)
        stop(feed);
    if (link || !awaited)
        feed->unlinked_ms = 0;
    else if (!feed->unlinked_ms)
        feed->unlinked_ms = now_ms(group);
    uint64_t unlinked_for_ms = feed->unlinked_ms ? now_ms(group) - feed->unlinked_ms : 0;
    feed->failed = awaited && (feed->failed || !up || unlinked_for_ms >= RELINK_MS);
    if (feed->unlinked_ms && !feed->failed)
        watch(group->feeds, RELINK_MS - unlinked_for_ms);
    if (feed->state == FEED_FETCHING)
        feeds_fetch_soon(group->feeds); /* It may have been held back by manual synchronisation. */
    if (up && link && feed->state == FEED_IDLE && !feed->failed && feed->retry_ms <= now_ms(group) && !frozen(group))
        begin(group, feed, link);
}

static void match_row(struct group *group, const struct placement *placement)
{
    struct feeds *feeds = group->feeds;
    struct feed *items = xcalloc(placement->count - 1, sizeof *items);
    for (size_t i = 1; i < placement->count; i++) {
        const struct copy *copy = &placement->copies[i];
        struct feed *feed = &items[i - 1];
        struct feed *old = feeds_find(group, copy->node);
        if (old && old->copy.number == copy->number && old->copy.incarnation == copy->incarnation) {
            *feed = *old;
            old->missing = (struct ranges){0};
            if (feed->copy.synchronised && !copy->synchronised)
                stop(feed);
        }
        feed->copy = *copy;
        feed->proposed = false; /* Every proposal was guarded by an older version. */
    }
    for (size_t i = 0; i < feeds->count; i++)
        stop(&feeds->items[i]);
    free(feeds->items);
    feeds->items = items;
    feeds->count = placement->count - 1;
    feeds->version = group->version;
}

void feeds_follow(struct group *group, const struct placement *placement)
{
    if (placement->count == 1) {
        if (group->feeds) {
            feeds_free(group);
            report_progress(group);
        }
        return;
    }
    if (!group->feeds) {
        group->feeds = xmalloc(sizeof *group->feeds);
        *group->feeds = (struct feeds){.group = group, .position = group->next_position + 1};
    }
    if (group->feeds->version != group->version)
        match_row(group, placement);
    for (size_t i = 0; i < group->feeds->count; i++)
        start_if_possible(group, &group->feeds->items[i]);
    report_progress(group);
}

void feeds_free(struct group *group)
{
    struct feeds *feeds = group->feeds;
    if (!feeds)
        return;
    for (size_t i = 0; i < feeds->count; i++)
        stop(&feeds->items[i]);
    for (size_t i = 0; i < group->lane_count; i++)
        group->lanes[i].announced = group->lanes[i].cleared = 0;
    task_cancel(&feeds->flush);
    timer_stop(&feeds->watchdog);
    list_remove(&feeds->stalled);
    ring_deinit(&feeds->clearances);
    group->next_position = feeds->position;
    free(feeds->items);
    free(feeds);
    group->feeds = NULL;
}

void feeds_link_lost(struct group *group, uint64_t node)
{
    struct feed *feed = feeds_find(group, node);
    if (feed)
        stop(feed);
}

void feed_send_entry(const struct group *group, struct feed *feed, const struct entry *entry, struct origin origin)
{
    struct buf *out = mirror_frame_begin(feed->link, MIRROR_ADD, group->id, feed->stream);
    buf_u64(out, entry->id);
    buf_u64(out, entry->deadline_ms);
    buf_u32(out, entry->weight);
    buf_u32(out, entry->deliveries);
    buf_u8(out, (uint8_t)((entry->persistent ? MIRROR_PERSISTENT : 0) | (entry->redelivered ? MIRROR_REDELIVERED : 0)));
    buf_u64(out, origin.session);
    buf_u64(out, origin.number);
    buf_put(out, blob_slice(entry->message));
    link_end(feed->link);
    feed->sent_bytes += entry->message->size + ENTRY_OVERHEAD_BYTES;
}

bool feed_overloaded(const struct feed *feed, uint64_t limit_bytes)
{
    return feed->sent_bytes - feed->synced_bytes > limit_bytes;
}

static void send_end(struct group *group, struct feed *feed)
{
    struct buf *out = mirror_frame_begin(feed->link, MIRROR_END, group->id, feed->stream);
    buf_u64(out, group->groups->options.storage->live(group->backlog)->count);
    buf_u8(out, group->used);
    put_origins(group, out);
    buf_u16(out, group->lane_count);
    for (size_t i = 0; i < group->lane_count; i++) {
        struct lane *lane = &group->lanes[i];
        buf_u64(out, max_u64(lane->mark, lane->delivered));
    }
    link_end(feed->link);
    feed->state = FEED_CURRENT;
    feed->end_position = group->feeds->position;
    measure(group);
}

/* The first missing entry that is still live. */
static bool next_missing(const struct group *group, struct feed *feed, uint64_t *id)
{
    const struct ranges *live = group->groups->options.storage->live(group->backlog);
    struct range wanted;
    struct range present;
    while (ranges_next(&feed->missing, 0, &wanted)) {
        if (!ranges_next(live, wanted.first, &present))
            break;
        if (present.first == wanted.first) {
            *id = wanted.first;
            return true;
        }
        ranges_remove(&feed->missing, 0, present.first - 1);
    }
    ranges_deinit(&feed->missing);
    return false;
}

void feeds_resume(struct groups *groups)
{
    for (struct list *link; (link = list_pop(&groups->stalled));)
        feeds_fetch_soon(CONTAINER_OF(link, struct feeds, stalled));
}

static void on_rested(struct timer *timer)
{
    feeds_resume(CONTAINER_OF(timer, struct groups, rest));
}

/* Fetching competes with publishers for the processor and the disks. Sharing by time leaves them most of their rate,
 * whichever of those limits it. */
static bool resting(struct groups *groups)
{
    uint64_t now = loop_now_ms(groups->options.loop);
    if (now >= groups->rest_ends_ms) {
        groups->turn_ends_ms = now + FETCH_TURN_MS;
        groups->rest_ends_ms = groups->turn_ends_ms + FETCH_REST_MS;
        groups->published = false;
    }
    if (now < groups->turn_ends_ms || !groups->published)
        return false;
    if (!timer_pending(&groups->rest))
        timer_start(groups->options.loop, &groups->rest, groups->rest_ends_ms - now, on_rested);
    return true;
}

/* An acknowledgement, a finished read, a drained link or the end of a rest brings the next turn. */
static void fetch(struct group *group, struct feed *feed)
{
    struct groups *groups = group->groups;
    bool allowed = !group->manual_sync || group->sync_ordered || group->heir || feed->copy.synchronised;
    uint64_t until_bytes = feed->sent_bytes + FETCH_PASS_BYTES;
    uint64_t id;
    while (next_missing(group, feed, &id)) {
        if (!allowed || feed->sent_bytes >= until_bytes || feed_overloaded(feed, FETCH_WINDOW_BYTES))
            return;
        if (link_congested(feed->link) || (!feed->copy.synchronised && resting(groups))) {
            if (!list_linked(&group->feeds->stalled))
                list_push(&groups->stalled, &group->feeds->stalled);
            return;
        }
        struct entry entry;
        enum entry_read read = groups->options.storage->read(group->backlog, id, &entry);
        if (read == ENTRY_LOADING)
            return;
        if (read == ENTRY_FOUND)
            feed_send_entry(group, feed, &entry, (struct origin){0});
        ranges_remove(&feed->missing, id, id);
    }
    if (!frozen(group))
        send_end(group, feed);
}

void feeds_raise_bar(struct feeds *feeds)
{
    for (size_t i = 0; i < feeds->count; i++)
        feeds->items[i].end_position = feeds->position;
    feeds_flush_soon(feeds);
    measure(feeds->group);
}

static void flush(struct task *task)
{
    struct feeds *feeds = CONTAINER_OF(task, struct feeds, flush);
    struct group *group = feeds->group;
    bool changed = feeds->changed;
    bool fetching = false;
    feeds_send_removed(feeds);
    task_cancel(&feeds->flush);
    feeds->changed = false;
    for (size_t i = 0; i < feeds->count; i++) {
        struct feed *feed = &feeds->items[i];
        uint64_t sent_bytes = feed->sent_bytes;
        enum feed_state state = feed->state;
        if (state == FEED_FETCHING)
            fetch(group, feed);
        fetching |= feed->state != FEED_CURRENT;
        if (!feed->link || !(changed || feed->sent_bytes != sent_bytes || feed->state != state))
            continue;
        if (feed->synced >= feed->asked)
            feed->progress_ms = now_ms(group);
        feed->asked = feeds->position;
        struct buf *out = mirror_frame_begin(feed->link, MIRROR_POSITION, group->id, feed->stream);
        buf_u64(out, feeds->position);
        buf_u64(out, feed->sent_bytes);
        link_end(feed->link);
        watch(feeds, WATCH_MS);
    }
    group->sync_ordered &= fetching;
    if (changed)
        mirror_announce(group);
    feeds->position++;
    if (!feeds->awaited || group->async_replication)
        measure(group);
}

void feeds_fetch_soon(struct feeds *feeds)
{
    loop_flush(feeds->group->groups->options.loop, &feeds->flush, flush);
}

void feeds_loaded(struct feeds *feeds)
{
    for (size_t i = 0; i < feeds->count; i++) {
        if (feeds->items[i].state != FEED_FETCHING)
            continue;
        task_cancel(&feeds->flush);
        loop_defer(feeds->group->groups->options.loop, &feeds->flush, flush);
    }
}

void feeds_flush_soon(struct feeds *feeds)
{
    if (LIKELY(feeds->changed))
        return;
    feeds->changed = true;
    feeds_fetch_soon(feeds);
}

static bool receive_ack(struct group *group, struct feed *feed, struct cursor *c)
{
    uint64_t held = cursor_u64(c);
    uint64_t synced = cursor_u64(c);
    uint64_t synced_bytes = cursor_u64(c);
    if (!cursor_done(c) || held > feed->asked || synced > held || synced_bytes > feed->sent_bytes)
        return false;
    if (synced > feed->synced)
        feed->progress_ms = now_ms(group);
    bool caught_up = feed_caught_up(feed);
    feed->held = held;
    feed->synced = synced;
    feed->synced_bytes = synced_bytes;
    if (feed->state == FEED_FETCHING)
        feeds_fetch_soon(group->feeds);
    if (!caught_up && feed_caught_up(feed) && (!feed->copy.synchronised || group->handing_over))
        group_review(group);
    report_progress(group);
    return true;
}

bool feeds_receive(struct group *group, uint64_t node, uint8_t type, uint32_t stream, struct cursor *c)
{
    struct feed *feed = feeds_find(group, node);
    if (!feed || !feed->link || feed->stream != stream)
        return true; /* For a stream that has ended. */
    switch (type) {
    case MIRROR_WANT:
        if (feed->state != FEED_COMPARING)
            return false;
        struct ranges wanted = {0};
        ranges_decode(c, &wanted);
        ranges_difference(&wanted, &(struct ranges){0}, &feed->missing);
        ranges_deinit(&wanted);
        feed->state = FEED_FETCHING;
        feeds_fetch_soon(group->feeds);
        return cursor_done(c);
    case MIRROR_ACK:
        return receive_ack(group, feed, c);
    case MIRROR_FAILED:
        fail(group, feed, "could not store a message");
        return true;
    default:
        return false;
    }
}

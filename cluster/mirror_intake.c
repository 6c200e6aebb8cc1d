/* A slave's end of the stream that mirror_feeds.c describes. */
#include "cluster/group_state.h"

struct batch {
    uint64_t position, bytes, ticket;
};

void intake_free(struct group *group)
{
    struct intake *intake = group->intake;
    if (!intake)
        return;
    list_remove(&intake->waiting);
    ring_deinit(&intake->batches);
    free(intake);
    group->intake = NULL;
}

static struct link *master_link(const struct group *group)
{
    return cluster_link(group->groups->options.cluster, group->master);
}

static void give_up(struct group *group)
{
    struct link *link = master_link(group);
    if (link) {
        mirror_frame_begin(link, MIRROR_FAILED, group->id, group->intake->stream);
        link_end(link);
    }
    intake_free(group);
}

void intake_acknowledge(struct intake *intake, bool always)
{
    struct group *group = intake->group;
    struct groups *groups = group->groups;
    const struct groups_options *options = &groups->options;
    for (; intake->batches.count; ring_pop(&intake->batches)) {
        const struct batch *batch = RING_AT(&intake->batches, struct batch, 0);
        enum ticket_state state = options->storage->ticket_state(options->store, batch->ticket);
        if (state == TICKET_FAILED) {
            give_up(group);
            return;
        }
        if (state == TICKET_PENDING) {
            if (!list_linked(&intake->waiting))
                list_push(&groups->waiting, &intake->waiting);
            options->storage->wait(options->host, batch->ticket);
            break;
        }
        intake->synced = batch->position;
        intake->synced_bytes = batch->bytes;
        always = true;
    }
    struct link *link = master_link(group);
    if (!always || !link)
        return;
    struct buf *out = mirror_frame_begin(link, MIRROR_ACK, group->id, intake->stream);
    buf_u64(out, intake->synced < intake->congested ? intake->synced : intake->held);
    buf_u64(out, intake->synced);
    buf_u64(out, intake->synced_bytes);
    link_end(link);
}

static void forget_origins(struct group *group)
{
    origins_deinit(&group->origins);
    ranges_deinit(&group->provisional);
    group->origins_known = false;
    group->intake->origins = ORIGINS_FORGOTTEN;
}

static void adopt_origins(struct group *group, struct cursor *c)
{
    forget_origins(group);
    group->origins_known = cursor_u8(c) != 0;
    origins_decode(c, &group->origins);
    group->intake->origins = ORIGINS_FOLLOWING;
}

/* Returns whether there was anything to drop. */
static bool keep_only(struct group *group, const struct ranges *wanted)
{
    const struct group_storage *storage = group->groups->options.storage;
    struct ranges extra = {0};
    ranges_difference(storage->live(group->backlog), wanted, &extra);
    for (struct range run = {0}; ranges_next(&extra, run.last + 1, &run);)
        storage->remove(group->backlog, run.first, run.last);
    bool dropped = extra.count;
    ranges_deinit(&extra);
    return dropped;
}

static void start_stream(struct group *group, uint32_t stream, const struct ranges *live, struct cursor *c)
{
    const struct group_storage *storage = group->groups->options.storage;
    struct link *link = master_link(group);
    struct ranges missing = {0};
    bool synchronised = cursor_u8(c) != 0;
    /* A new master may never have had what is dropped here, though the origins vouch for it. */
    bool diverged = keep_only(group, live) && group->stream_epoch != group->epoch;
    ranges_difference(live, storage->live(group->backlog), &missing);
    group->stream_epoch = group->epoch;
    intake_free(group);
    group->intake = xmalloc(sizeof *group->intake);
    *group->intake = (struct intake){.group = group, .stream = stream, .origins = ORIGINS_KEPT};
    if (synchronised && !missing.count)
        adopt_origins(group, c);
    struct wish wish;
    group->groups->options.ops->wish(group->owner, &wish);
    if (wish.ordered) /* Until END, even new entries come as fetched ones do, without their origins. */
        group->intake->origins = ORIGINS_KEPT;
    if (!synchronised || !cursor_ok(c) || (missing.count && (diverged || storage->damaged(group->backlog))))
        forget_origins(group);
    ranges_encode(&missing, mirror_frame_begin(link, MIRROR_WANT, group->id, stream));
    link_end(link);
    ranges_deinit(&missing);
}

static bool receive_begin(struct group *group, uint32_t stream, struct cursor *c)
{
    uint64_t epoch = cursor_u64(c);
    uint64_t number = cursor_u64(c);
    struct ranges live = {0};
    ranges_decode(c, &live);
    if (cursor_left(c) && cursor_ok(c) && master_link(group) && epoch == group->epoch && group->backlog &&
        number == group->copy_number)
        start_stream(group, stream, &live, c);
    ranges_deinit(&live);
    return cursor_ok(c);
}

static bool receive_add(struct group *group, struct cursor *c)
{
    const struct group_storage *storage = group->groups->options.storage;
    struct entry entry;
    struct origin origin;
    entry.id = cursor_u64(c);
    entry.deadline_ms = cursor_u64(c);
    entry.weight = cursor_u32(c);
    entry.deliveries = cursor_u32(c);
    uint8_t flags = cursor_u8(c);
    entry.persistent = (flags & MIRROR_PERSISTENT) != 0;
    entry.redelivered = (flags & MIRROR_REDELIVERED) != 0;
    origin.session = cursor_u64(c);
    origin.number = cursor_u64(c);
    if (!cursor_ok(c) || !entry_sequence(entry.id) || entry.id == UINT64_MAX ||
        ranges_contain(storage->live(group->backlog), entry.id))
        return false;
    entry.message = storage->refuses(group->backlog) ? NULL : blob_copy(cursor_rest(c));
    if (!entry.message) {
        give_up(group);
        return true;
    }
    uint64_t ticket = storage->add(group->backlog, &entry);
    group->intake->ticket = max_u64(group->intake->ticket, ticket);
    if (ticket && !entry.persistent)
        group->intake->congested = group->intake->held + 1;
    blob_unref(entry.message);
    if (LIKELY(group->intake->origins == ORIGINS_FOLLOWING))
        origins_record(&group->origins, origin, 0);
    else if (group->intake->origins == ORIGINS_KEPT)
        ranges_add(&group->provisional, entry.id, entry.id);
    return true;
}

static bool receive_end(struct group *group, struct cursor *c)
{
    const struct groups_options *options = &group->groups->options;
    /* Entries that it held at the start of the stream may have been found damaged since. */
    if (cursor_u64(c) > options->storage->live(group->backlog)->count) {
        give_up(group);
        return true;
    }
    group->used = cursor_u8(c) != 0;
    adopt_origins(group, c);
    size_t lanes = cursor_u16(c);
    for (size_t i = 0; i < lanes && i < ENTRY_LANES && cursor_ok(c); i++)
        group_lane(group, (uint8_t)i)->mark = cursor_u64(c);
    if (!cursor_done(c)) {
        forget_origins(group);
        group->marks_known = false;
        return false;
    }
    group->marks_known = group->intake->current = true;
    if (options->storage->damaged(group->backlog))
        options->storage->mend(group->backlog);
    /* Entries that it held before this stream may not be synced yet. */
    if (group->durable && options->storage->live(group->backlog)->count)
        group->intake->ticket = options->storage->barrier(options->store);
    return true;
}

static bool receive_numbers(struct group *group, uint8_t type, struct cursor *c)
{
    const struct group_storage *storage = group->groups->options.storage;
    struct intake *intake = group->intake;
    uint64_t first = cursor_u64(c);
    uint64_t second = cursor_u64(c);
    uint64_t verdict = type == MIRROR_NOTE ? cursor_u64(c) : 0;
    if (!cursor_done(c) || second == UINT64_MAX)
        return false;
    switch (type) {
    case MIRROR_REMOVE:
    case MIRROR_COUNT:
        if (first <= second)
            (type == MIRROR_REMOVE ? storage->remove : storage->count_delivery)(group->backlog, first, second);
        return first <= second;
    case MIRROR_NOTE:
        if (intake->origins == ORIGINS_FOLLOWING && verdict <= ORIGIN_VERDICTS)
            origins_record(&group->origins, (struct origin){first, second}, (uint8_t)verdict);
        return verdict <= ORIGIN_VERDICTS;
    case MIRROR_MARK:
        if (first < ENTRY_LANES)
            group_lane(group, (uint8_t)first)->mark = second;
        return first < ENTRY_LANES;
    case MIRROR_POSITION:
        intake->held = first;
        *RING_PUSH(&intake->batches, struct batch) = (struct batch){first, second, intake->ticket};
        intake->ticket = 0;
        intake_acknowledge(intake, true);
        return true;
    default:
        return false;
    }
}

bool intake_receive(struct group *group, uint64_t node, uint8_t type, uint32_t stream, struct cursor *c)
{
    if (node != group->master)
        return true; /* A master that was replaced may still be talking. */
    if (type == MIRROR_BEGIN)
        return receive_begin(group, stream, c);
    if (!group->intake || group->intake->stream != stream)
        return true;
    switch (type) {
    case MIRROR_ADD:
        return receive_add(group, c);
    case MIRROR_USED:
        group->used = true;
        return true;
    case MIRROR_END:
        return receive_end(group, c);
    default:
        return receive_numbers(group, type, c);
    }
}

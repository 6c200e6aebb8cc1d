#include "broker/store/recovery.h"

#include "broker/store/checkpoint.h"
#include "broker/store/keeper.h"
#include "broker/store/records.h"

#include <inttypes.h>

struct recovery {
    struct store *store;
    struct error *error;
    struct file file;
    const struct segment *open;
    struct buf records;
    bool clean, lost;
};

struct copy {
    int status;
    bool newer, header_sound;
    struct frame_header header;
    struct checkpoint_head head;
    struct buf bytes;
    struct cursor rest;
};

static bool fail(struct recovery *r, const char *name, int status)
{
    return error_set(r->error, 0, "cannot read %s/%s: %s", r->store->directory, name, strerror(status));
}

static bool refuse_version(struct recovery *r, unsigned version)
{
    return error_set(r->error, 0,
                     "the message store in %s has format %u, and this Warren reads only format %d: run a newer one",
                     r->store->directory, version, FRAME_VERSION);
}

static void note_file(void *owner, const char *name, uint64_t bytes)
{
    uint64_t base;
    if (segment_parse_name(name, &base))
        segments_add(owner, (struct segment){.base = base, .end = base + bytes, .file_bytes = bytes});
}

static bool list_segments(struct recovery *r)
{
    struct segments *segments = &r->store->segments;
    int status = r->store->disk->list(r->store->disk, note_file, segments);
    if (status)
        return fail(r, "", status);
    for (size_t i = 1; i < segments->count; i++)
        segments->items[i - 1].end = min_u64(segments->items[i - 1].end, segments->items[i].base);
    return true;
}

/* What a killed process wrote can be read before it is on the disk, so files are synced before they are believed. */
static int open_synced(struct recovery *r, const char *name)
{
    int status = file_open(&r->file, name, DISK_EXISTING);
    return status ? status : r->store->disk->sync(r->store->disk, r->file.handle);
}

static void read_copy(struct recovery *r, unsigned number, struct copy *copy)
{
    copy->status = open_synced(r, checkpoint_name(number));
    if (!copy->status)
        copy->status = frame_read_header(&r->file, 0, 0, &copy->header);
    copy->header_sound = !copy->status;
    copy->newer = copy->header.version > FRAME_VERSION;
    if (!copy->status)
        copy->status = frame_read_records(&r->file, 0, 0, &copy->header, &copy->bytes);
    if (copy->status)
        return;
    copy->rest = cursor_over(buf_slice(&copy->bytes));
    copy->head = checkpoint_decode_head(&copy->rest);
    if (!cursor_ok(&copy->rest) || copy->header.position % DISK_BLOCK || copy->header.position > INT64_MAX)
        copy->status = FILE_CORRUPT;
}

static bool use_best_copy(struct recovery *r, struct copy copies[CHECKPOINT_COPIES], bool *blank)
{
    struct store *store = r->store;
    unsigned best = copies[0].status || (!copies[1].status && copies[1].head.generation > copies[0].head.generation);
    struct copy *chosen = &copies[best];
    for (unsigned i = 0; i < CHECKPOINT_COPIES; i++) {
        if (copies[i].newer && (copies[i].header_sound || chosen->status))
            return refuse_version(r, copies[i].header.version);
        if (copies[i].status && copies[i].status != ENOENT && copies[i].status != FILE_CORRUPT)
            return fail(r, checkpoint_name(i), copies[i].status);
    }
    *blank = chosen->status && !store->segments.count;
    if (*blank) {
        loop_random(store->loop, &store->salt, sizeof store->salt);
        return true;
    }
    if (chosen->status || !checkpoint_apply(store, &chosen->rest))
        return error_set(r->error, 0,
                         "both checkpoints in %s are missing or damaged: restore them, or move the directory aside to "
                         "start without its messages",
                         store->directory);
    store->salt = chosen->head.salt;
    store->end = chosen->header.position;
    r->clean = chosen->head.clean;
    keeper_resume(store->keeper, chosen->head.generation, 1 - best);
    return true;
}

static bool load_checkpoint(struct recovery *r, bool *blank)
{
    struct copy copies[CHECKPOINT_COPIES] = {0};
    for (unsigned i = 0; i < CHECKPOINT_COPIES; i++)
        read_copy(r, i, &copies[i]);
    bool loaded = use_best_copy(r, copies, blank);
    for (unsigned i = 0; i < CHECKPOINT_COPIES; i++)
        buf_deinit(&copies[i].bytes);
    return loaded;
}

static int open_segment(struct recovery *r, const struct segment *segment)
{
    if (r->open == segment)
        return 0;
    r->open = segment;
    return open_synced(r, segment_name(segment->base).text);
}

/* Finds the first sound header at or after a position. ENOENT if there is none. */
static int find_frame(struct recovery *r, uint64_t position, struct frame_header *out)
{
    const struct segments *segments = &r->store->segments;
    for (size_t i = 0; i < segments->count; i++) {
        const struct segment *segment = &segments->items[i];
        for (position = max_u64(position, segment->base); position < segment->end; position += DISK_BLOCK) {
            int status = open_segment(r, segment);
            if (status)
                return status == ENOENT ? EIO : status;
            status = frame_read_header(&r->file, position - segment->base, r->store->salt, out);
            if (status ? status != FILE_CORRUPT : out->position == position)
                return status;
        }
    }
    return ENOENT;
}

/* Nothing says whose records these were, so every backlog is in doubt. */
static void skip_lost(struct recovery *r, uint64_t to)
{
    struct store *store = r->store;
    uint64_t from = store->end;
    struct segment *segment = segments_find(&store->segments, from);
    if (segment)
        segment->damaged = true;
    log_error(store->log,
              "%" PRIu64 " synced bytes at position %" PRIx64 " of the log are %s %s/%s: any queue on this node may "
              "have lost messages",
              to - from, from, segment ? "damaged in" : "missing from", store->directory,
              segment ? segment_name(segment->base).text : "");
    store->end = to;
    r->lost = true;
}

static uint64_t frame_end(const struct frame_header *header)
{
    return header->position + frame_length(header->body_bytes, header->record_bytes);
}

/* Bodies are checked only in the last frame, which may be torn. The others are checked when they are read. */
static int read_frame(struct recovery *r, const struct frame_header *header, bool last)
{
    const struct segment *segment = segments_find(&r->store->segments, header->position);
    uint64_t offset = header->position - segment->base;
    int status = open_segment(r, segment);
    if (!status)
        status = frame_read_records(&r->file, offset, r->store->salt, header, &r->records);
    if (!status && frame_end(header) > segment->end)
        status = FILE_CORRUPT;
    if (!status && last)
        status = frame_check_bodies(&r->file, offset, r->store->salt, header);
    return status;
}

static bool replay(struct recovery *r)
{
    struct store *store = r->store;
    const struct segment *newest = segments_last(&store->segments);
    struct frame_header header;
    int found = find_frame(r, store->end, &header);
    while (!found) {
        if (header.version > FRAME_VERSION)
            return refuse_version(r, header.version);
        r->clean = false;
        struct frame_header next = {0};
        found = find_frame(r, max_u64(frame_end(&header), header.position + DISK_BLOCK), &next);
        if (found && found != ENOENT)
            break;
        int status = read_frame(r, &header, found && header.position >= newest->base);
        if (status && status != FILE_CORRUPT) {
            found = status;
            break;
        }
        /* Even a frame that is torn was begun after a sync. */
        if (header.position > store->end)
            skip_lost(r, header.position);
        if (!status && records_apply(store, buf_slice(&r->records)))
            store->end = frame_end(&header);
        header = next;
    }
    if (found != ENOENT)
        return fail(r, segment_name(r->open->base).text, found);
    if (newest && newest->base > store->end)
        skip_lost(r, newest->base);
    size_t position = 0;
    for (struct backlog *backlog; (backlog = map_next(&store->backlogs, &position));) {
        backlog->damaged |= r->lost;
        list_remove(&backlog->removed_link); /* Replaying a removal is no reason to log it again. */
        ranges_deinit(&backlog->removed);
    }
    store->loss |= r->lost;
    return true;
}

void recovery_flag_delivered(struct store *store, bool all)
{
    size_t position = 0;
    for (struct backlog *backlog; (backlog = map_next(&store->backlogs, &position));) {
        struct ranges held = {0};
        if (all)
            ranges_add(&held, 0, UINT64_MAX - 1);
        else
            ranges_difference(&backlog->live, &backlog->ready, &held);
        struct range run;
        for (uint64_t from = 0; ranges_next(&held, from, &run); from = run.last + 1)
            backlog_mark(backlog, run.first, run.last, 0);
        ranges_deinit(&held);
    }
}

bool recovery_run(struct store *store, bool *blank, struct error *error)
{
    struct recovery r = {.store = store, .error = error};
    file_init(&r.file, store->disk);
    int status = store->disk->sync_directory(store->disk);
    bool recovered = status ? fail(&r, "", status) : list_segments(&r) && load_checkpoint(&r, blank) && replay(&r);
    file_deinit(&r.file);
    buf_deinit(&r.records);
    if (!recovered)
        return false;
    struct segment *newest = segments_last(&store->segments);
    if (newest)
        newest->end = min_u64(newest->end, store->end);
    store->synced = store->end;
    if (!r.clean && !*blank)
        log_warning(store->log, "the last stop was not clean, so the stored messages are marked as redelivered");
    if (!r.clean)
        recovery_flag_delivered(store, true);
    return true;
}

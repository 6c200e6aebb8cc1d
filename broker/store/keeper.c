#include "broker/store/keeper.h"

#include "broker/store/checkpoint.h"
#include "broker/store/commit.h"
#include "broker/store/page.h"
#include "broker/store/reader.h"

enum {
    SEGMENTS_PER_CHECKPOINT = 4,
    LOG_BYTES_PER_CHECKPOINT_BYTE =
        16, /* Large checkpoints are rarer, so that they stay a small part of the writing. */
    TICKS_PER_CHECKPOINT = 10,
    CHECKPOINT_BYTES_PER_TICK = 64 << 10,
    MAX_SPARES = SEGMENTS_PER_CHECKPOINT + 2,
    SPARE_TICKS = 30,             /* Spares are deleted when the log has not grown by a segment for this long. */
    MOVED_SEGMENTS_PER_ROUND = 2, /* One round of compaction writes about this much. */
    TRIFLE = 256,                 /* Less than this part of a segment is not worth sparing it for. */
};

struct keeper {
    struct store *store;
    struct worker *worker;
    struct job job;
    enum { KEEPER_IDLE, KEEPER_TAKEN, KEEPER_WRITING } phase;
    bool wanted, failing, rescues;
    uint64_t generation;
    uint64_t position, bytes, tick; /* Of the last checkpoint that was taken. */
    uint64_t newest_base;           /* Segments from here on were still being written then. */
    uint64_t busy_position, busy_tick;

    /* The worker's while it is writing. */
    struct frame frame;
    unsigned first_copy;
    int status;
};

/* Deletes a segment, or sets a damaged one aside. */
struct disposal {
    struct job job;
    struct store *store;
    struct segment segment;
    int status;
};

struct keeper *keeper_new(struct store *store)
{
    struct keeper *keeper = xcalloc(1, sizeof *keeper);
    keeper->store = store;
    keeper->worker = worker_new(store->loop, "store-keep");
    return keeper;
}

void keeper_drain(struct keeper *keeper)
{
    worker_drain(keeper->worker);
}

void keeper_free(struct keeper *keeper)
{
    keeper_drop_spares(keeper);
    worker_free(keeper->worker);
    frame_deinit(&keeper->frame);
    free(keeper);
}

void keeper_resume(struct keeper *keeper, uint64_t generation, unsigned first_copy)
{
    keeper->generation = generation;
    keeper->first_copy = first_copy;
}

uint64_t keeper_checkpoint_bytes(const struct keeper *keeper)
{
    return CHECKPOINT_COPIES * disk_round_up(keeper->bytes);
}

static void dispose_file(struct job *job)
{
    struct disposal *disposal = CONTAINER_OF(job, struct disposal, job);
    struct disk *disk = disposal->store->disk;
    uint64_t base = disposal->segment.base;
    disposal->status = disposal->segment.damaged
                           ? disk->rename(disk, segment_name(base).text, segment_kept_name(base).text)
                           : disk->remove(disk, segment_name(base).text);
}

static void finish_disposal(struct job *job)
{
    struct disposal *disposal = CONTAINER_OF(job, struct disposal, job);
    const struct store *store = disposal->store;
    uint64_t base = disposal->segment.base;
    if (disposal->status && disposal->status != ENOENT)
        log_warning(store->log, "cannot dispose of %s/%s: %s", store->directory, segment_name(base).text,
                    strerror(disposal->status));
    else if (!disposal->status && disposal->segment.damaged)
        log_warning(store->log, "%s/%s is no longer in use, and is kept only for inspection", store->directory,
                    segment_kept_name(base).text);
    free(disposal);
}

static void dispose(struct keeper *keeper, struct segment segment)
{
    struct disposal *disposal = xmalloc(sizeof *disposal);
    *disposal = (struct disposal){{.work = dispose_file, .done = finish_disposal}, keeper->store, segment, 0};
    worker_submit(keeper->worker, &disposal->job);
}

void keeper_drop_spares(struct keeper *keeper)
{
    struct segments *spares = &keeper->store->spares;
    while (spares->count)
        dispose(keeper, spares->items[--spares->count]);
}

static void free_segments(struct keeper *keeper)
{
    struct store *store = keeper->store;
    size_t kept = 0;
    for (size_t i = 0; i < store->segments.count; i++) {
        struct segment segment = store->segments.items[i];
        if (segment.used_bytes || segment.base >= keeper->newest_base)
            store->segments.items[kept++] = segment;
        else if (!segment.damaged && store->spares.count < MAX_SPARES && segment.file_bytes <= 2 * store->segment_bytes)
            segments_add(&store->spares, segment);
        else
            dispose(keeper, segment);
    }
    store->segments.count = kept;
}

/* Moving a stream's messages out of one sparse segment would often just make another. So they move only when those of
 * newer segments add half as many again. Each is then moved a few times in all, and few segments are spared. */
static void spare_lasting_segments(struct store *store)
{
    uint64_t newer_bytes = 0;
    size_t oldest_merged = store->segments.count;
    for (size_t i = store->segments.count; i-- > 0;) {
        const struct segment *segment = &store->segments.items[i];
        if (!segment->emptying || !segment->lasting_bytes)
            continue;
        if (segment->lasting_bytes <= 2 * newer_bytes)
            oldest_merged = i;
        newer_bytes += segment->lasting_bytes;
    }
    for (size_t i = 0; i < oldest_merged; i++)
        store->segments.items[i].emptying &= store->segments.items[i].lasting_bytes < store->segment_bytes / TRIFLE;
}

/* A segment must be sparse at two checkpoints running, which spares the one that a consumer is working through. */
static bool choose_segments_to_empty(struct keeper *keeper)
{
    struct store *store = keeper->store;
    for (size_t i = 0; i < store->segments.count && store->segments.items[i].base < keeper->newest_base; i++) {
        struct segment *segment = &store->segments.items[i];
        bool was_sparse = segment->sparse;
        segment->sparse = segment->base <= store->horizon && segment->used_bytes < (segment->end - segment->base) / 3;
        segment->emptying = segment->sparse && was_sparse;
        store->stale |= segment->sparse && !was_sparse;
    }
    spare_lasting_segments(store);
    uint64_t moved = 0;
    for (size_t i = 0; i < store->segments.count; i++) {
        struct segment *segment = &store->segments.items[i];
        store->stale |= segment->emptying;
        segment->emptying &= moved < MOVED_SEGMENTS_PER_ROUND * store->segment_bytes;
        moved += segment->emptying ? segment->used_bytes : 0;
    }
    return moved > 0;
}

/* The first ids of one backlog's pages that use a segment which is emptying. */
struct movers {
    const struct page *page;
    struct ranges ids;
};

static void note_use(void *owner, struct use use)
{
    struct movers *movers = owner;
    const struct segment *segment = segments_find(&movers->page->backlog->store->segments, use.place);
    if (segment && segment->emptying)
        ranges_add(&movers->ids, movers->page->first_id, movers->page->first_id);
}

static void note_page(void *owner, const struct page *page)
{
    ((struct movers *)owner)->page = page;
    page_each_use(page, note_use, owner);
}

static void compact(struct keeper *keeper)
{
    struct store *store = keeper->store;
    if (reader_has_chores(store->reader) || commit_failing(store->commit)) {
        store->stale = true;
        return;
    }
    if (!choose_segments_to_empty(keeper))
        return;
    size_t backlogs = 0;
    for (struct backlog *backlog; (backlog = map_next(&store->backlogs, &backlogs));) {
        struct movers movers = {0};
        shelf_each_page(backlog, note_page, &movers);
        struct range run;
        for (uint64_t from = 0; ranges_next(&movers.ids, from, &run); from = run.last + 1)
            reader_add_chore(page_find(backlog, run.first));
        ranges_deinit(&movers.ids);
    }
}

static void write_checkpoint(struct job *job)
{
    struct keeper *keeper = CONTAINER_OF(job, struct keeper, job);
    struct file file;
    file_init(&file, keeper->store->disk);
    keeper->status = checkpoint_write(&keeper->frame, &file, &keeper->first_copy);
    file_deinit(&file);
}

static void finish_checkpoint(struct job *job)
{
    struct keeper *keeper = CONTAINER_OF(job, struct keeper, job);
    struct store *store = keeper->store;
    keeper->phase = KEEPER_IDLE;
    frame_deinit(&keeper->frame);
    if (keeper->status) {
        if (!keeper->failing)
            log_error(store->log, "cannot write %s/%s, so no disk space is given back until that works again: %s",
                      store->directory, checkpoint_name(keeper->first_copy), strerror(keeper->status));
        keeper_drop_spares(keeper);
    } else {
        free_segments(keeper);
        compact(keeper);
        if (keeper->rescues)
            commit_resume(store->commit);
    }
    keeper->rescues = false;
    keeper->failing = keeper->status != 0;
    store_wake(store);
}

static void take(struct keeper *keeper, bool clean)
{
    struct store *store = keeper->store;
    checkpoint_take(store, (struct checkpoint_head){store->salt, ++keeper->generation, clean}, &keeper->frame);
    const struct segment *newest = segments_last(&store->segments);
    keeper->newest_base = newest && newest->end == store->end ? newest->base : store->end;
    keeper->position = store->end;
    keeper->bytes = keeper->frame.records.size;
    keeper->tick = store->tick;
    keeper->phase = KEEPER_TAKEN;
    keeper->wanted = false;
    store->stale = false;
}

void keeper_sealed(struct keeper *keeper)
{
    const struct store *store = keeper->store;
    uint64_t interval =
        max_u64(SEGMENTS_PER_CHECKPOINT * store->segment_bytes, LOG_BYTES_PER_CHECKPOINT_BYTE * keeper->bytes);
    if (store->running && keeper->phase == KEEPER_IDLE && (keeper->wanted || store->end - keeper->position >= interval))
        take(keeper, false);
}

void keeper_synced(struct keeper *keeper)
{
    if (keeper->phase != KEEPER_TAKEN)
        return;
    keeper->phase = KEEPER_WRITING;
    keeper->job.work = write_checkpoint;
    keeper->job.done = finish_checkpoint;
    worker_submit(keeper->worker, &keeper->job);
}

int keeper_checkpoint(struct keeper *keeper, bool clean)
{
    worker_drain(keeper->worker);
    take(keeper, clean);
    keeper_synced(keeper);
    worker_drain(keeper->worker);
    return keeper->status;
}

bool keeper_rested(const struct keeper *keeper)
{
    return keeper->phase != KEEPER_WRITING &&
           keeper->store->tick - keeper->tick >= TICKS_PER_CHECKPOINT + keeper->bytes / CHECKPOINT_BYTES_PER_TICK;
}

void keeper_rescue(struct keeper *keeper)
{
    frame_deinit(&keeper->frame);
    take(keeper, false);
    keeper->rescues = true;
    keeper_synced(keeper);
}

void keeper_tick(struct keeper *keeper)
{
    struct store *store = keeper->store;
    if (store->end - keeper->busy_position >= store->segment_bytes) {
        keeper->busy_position = store->end;
        keeper->busy_tick = store->tick;
    }
    if (store->tick - keeper->busy_tick >= SPARE_TICKS)
        keeper_drop_spares(keeper);

    bool useful = keeper->failing || (store->stale && store->segments.count > 1);
    if (useful && keeper->phase == KEEPER_IDLE && keeper_rested(keeper)) {
        keeper->wanted = true;
        store_hurry(store);
    }
    if (useful || store->spares.count)
        store_wake(store);
}

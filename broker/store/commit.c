#include "broker/store/commit.h"

#include "broker/store/cache.h"
#include "broker/store/keeper.h"
#include "broker/store/page.h"
#include "broker/store/records.h"

/* A sync is much quicker when it only overwrites, so small frames lay down zeros ahead of themselves. */
enum { SMALL_FRAME_BYTES = 64 << 10, FILL_BYTES = 512 << 10 };

enum { FAILURES_BEFORE_ABANDONING = 3 };

/* What a blob's note holds: where it was written, and by which store. */
enum { NOTE_PLACE, NOTE_WRITER };

struct commit {
    struct store *store;
    struct worker *worker;
    struct job job;
    uint64_t identity;
    enum { COMMIT_IDLE, COMMIT_WRITING, COMMIT_STUCK, COMMIT_ABANDONED } phase;
    unsigned failures; /* Of the sealed frame. */
    bool failing;
    bool unvouched; /* No frame follows the last that held anything, so damage to it would look like a torn tail. */

    uint64_t ticket;   /* Of the sealed batch. */
    uint64_t resolved; /* No ticket up to this one is pending. */
    struct ranges failed;
    struct list sealed_waiters, open_waiters, due_waiters;
    struct task notify;
    struct buckets syncs;

    /* The worker's while it is writing. */
    struct frame frame;
    struct file file;
    uint64_t base, open_base; /* Of the frame's segment, and of the open one. */
    bool has_spare;
    uint64_t spare_base;
    int status;
    uint64_t took_us;
};

struct commit *commit_new(struct store *store)
{
    static const uint64_t limits_us[MAX_BUCKETS] = {100,     250,     500,     1000,     2500,      5000,
                                                    10000,   25000,   50000,   100000,   250000,    500000,
                                                    1000000, 2500000, 5000000, 10000000, UINT64_MAX};
    struct commit *commit = xcalloc(1, sizeof *commit);
    commit->syncs.limits = limits_us;
    commit->store = store;
    loop_random(store->loop, &commit->identity, sizeof commit->identity);
    commit->worker = worker_new(store->loop, "store-write");
    file_init_writer(&commit->file, store->disk, store->buffers);
    list_init(&commit->sealed_waiters);
    list_init(&commit->open_waiters);
    list_init(&commit->due_waiters);
    return commit;
}

void commit_free(struct commit *commit)
{
    worker_free(commit->worker);
    task_cancel(&commit->notify);
    list_splice(&commit->due_waiters, &commit->sealed_waiters);
    list_splice(&commit->due_waiters, &commit->open_waiters);
    while (list_pop(&commit->due_waiters))
        continue;
    frame_deinit(&commit->frame);
    file_deinit(&commit->file);
    ranges_deinit(&commit->failed);
    free(commit);
}

bool commit_failing(const struct commit *commit)
{
    return commit->failing;
}

const struct buckets *commit_latencies(const struct commit *commit)
{
    return &commit->syncs;
}

uint64_t store_barrier(struct store *store)
{
    return store_hurry(store);
}

enum ticket_state store_ticket_state(const struct store *store, uint64_t ticket)
{
    const struct commit *commit = store->commit;
    if (ticket > commit->resolved)
        return TICKET_PENDING;
    return commit->failed.count && ranges_contain(&commit->failed, ticket) ? TICKET_FAILED : TICKET_SYNCED;
}

void store_wait(struct store *store, struct store_waiter *waiter, uint64_t ticket)
{
    struct commit *commit = store->commit;
    ASSERT(ticket > commit->resolved && ticket <= store->ticket);
    if (list_linked(&waiter->link) && waiter->ticket <= ticket)
        return;
    list_remove(&waiter->link);
    waiter->ticket = ticket;
    list_push(ticket == store->ticket ? &commit->open_waiters : &commit->sealed_waiters, &waiter->link);
}

static void call_waiters(struct task *task)
{
    struct commit *commit = CONTAINER_OF(task, struct commit, notify);
    for (struct list *link; (link = list_pop(&commit->due_waiters));) {
        struct store_waiter *waiter = CONTAINER_OF(link, struct store_waiter, link);
        waiter->on_ticket(waiter);
    }
}

/* Closes the gathering batch's ticket. */
static void seal_ticket(struct commit *commit)
{
    commit->ticket = commit->store->ticket++;
    list_splice(&commit->sealed_waiters, &commit->open_waiters);
}

static void resolve_tickets(struct commit *commit)
{
    commit->resolved = commit->ticket;
    list_splice(&commit->due_waiters, &commit->sealed_waiters);
    loop_defer(commit->store->loop, &commit->notify, call_waiters);
}

static int open_segment(struct commit *commit)
{
    struct disk *disk = commit->file.disk;
    struct segment_name name = segment_name(commit->base);
    if (commit->has_spare) {
        commit->has_spare = false; /* If this fails, a new file does as well, and the next start finds the old one. */
        int status = disk->rename(disk, segment_name(commit->spare_base).text, name.text);
        if (status && status != ENOENT)
            return status;
    }
    commit->open_base = commit->base;
    int status = file_open(&commit->file, name.text, DISK_CREATE);
    return status ? status : disk->sync_directory(disk);
}

static void write_batch(struct job *job)
{
    struct commit *commit = CONTAINER_OF(job, struct commit, job);
    struct file *file = &commit->file;
    bool repeat = commit->status != 0;
    uint64_t began_us = system_now_us();
    commit->status = file->handle != DISK_NO_FILE && commit->open_base == commit->base ? 0 : open_segment(commit);
    if (!commit->status) {
        uint64_t offset = commit->frame.position - commit->base;
        uint64_t length = frame_length(commit->frame.body_bytes, commit->frame.records.size);
        bool fills = offset + length > file->bytes && length <= SMALL_FRAME_BYTES && !repeat;
        uint64_t fill = fills ? min_u64(offset + min_u64(offset, FILL_BYTES), commit->store->segment_bytes) : 0;
        commit->status = frame_write(&commit->frame, file, offset, commit->store->salt, fill);
    }
    if (commit->status)
        file_close(file);
    commit->took_us = system_now_us() - began_us;
}

/* Nobody waits for the disk to recover: the ticket of the gathering batch fails too. */
static void fail_tickets(struct commit *commit)
{
    seal_ticket(commit);
    ranges_add(&commit->failed, commit->resolved + 1, commit->ticket);
    resolve_tickets(commit);
    store_wake(commit->store);
}
static void fail_batch(struct commit *commit)
{
    struct store *store = commit->store;
    if (!commit->failing)
        log_error(store->log, "cannot write %s/%s, so persistent messages are refused until that works again: %s",
                  store->directory, segment_name(commit->base).text, strerror(commit->status));
    commit->failing = true;
    commit->phase = COMMIT_STUCK;
    commit->failures++;
    fail_tickets(commit);
    keeper_drop_spares(store->keeper);
}

static void complete_batch(struct commit *commit)
{
    struct store *store = commit->store;
    commit->phase = COMMIT_IDLE;
    store->synced = store->end;
    frame_clear(&commit->frame);
    resolve_tickets(commit);
    cache_synced(store);
    keeper_synced(store->keeper);
    store_schedule(store);
}

static void finish_batch(struct job *job)
{
    struct commit *commit = CONTAINER_OF(job, struct commit, job);
    struct store *store = commit->store;
    if (commit->status) {
        fail_batch(commit);
        return;
    }
    if (commit->failing)
        log_info(store->log, "writing to %s works again", store->directory);
    commit->failing = false;
    buckets_add(&commit->syncs, commit->took_us);
    segments_last(&store->segments)->file_bytes = commit->file.bytes;
    complete_batch(commit);
    store_wake(store);
}

static void submit(struct commit *commit)
{
    commit->phase = COMMIT_WRITING;
    commit->job.work = write_batch;
    commit->job.done = finish_batch;
    worker_submit(commit->worker, &commit->job);
}

/* The segment for the next frame, whose end is left open. A frame is never split, so a segment may run over. */
static struct segment *choose_segment(struct commit *commit)
{
    struct store *store = commit->store;
    struct segment *last = segments_last(&store->segments);
    bool goes_on = last && last->end == store->end &&
                   (last->base == store->end || (store->end - last->base < store->segment_bytes && !last->damaged));
    if (!goes_on) {
        last = segments_add(&store->segments, (struct segment){.base = store->end});
        commit->has_spare = store->spares.count > 0;
        if (commit->has_spare) {
            const struct segment *spare = &store->spares.items[--store->spares.count];
            commit->spare_base = spare->base;
            last->file_bytes = spare->file_bytes;
        }
        store->stale = true;
    }
    last->end = UINT64_MAX;
    commit->base = last->base;
    return last;
}

static void seal_page(struct commit *commit, struct page *page)
{
    struct store *store = commit->store;
    struct bits persistent = {0};
    bits_each(at, &page->unwritten) {
        struct slot *slot = page_slot(page, at);
        uint64_t *note = slot->message->note;
        /* Only the newest segment is sure not to be freed or emptied. */
        if (note[NOTE_WRITER] != commit->identity || note[NOTE_PLACE] <= commit->base) {
            note[NOTE_WRITER] = commit->identity;
            note[NOTE_PLACE] = frame_add_body(&commit->frame, slot->message);
        }
        slot->place = note[NOTE_PLACE];
        if (!(slot->flags & SLOT_MOVED))
            store->horizon = store->end;
        if (slot->flags & SLOT_PERSISTENT)
            bits_add(&persistent, at);
    }
    page->unwritten = (struct bits){0};
    page->logged = bits_or(page->logged, persistent);
    if (!bits_empty(&persistent))
        records_time(&store->records, loop_wall_ms(store->loop));
    records_slots(&store->records, page, &persistent);
}

static bool has_contents(const struct store *store)
{
    if (store->records.bytes.size || !list_empty(&store->removed) ||
        store->pools[POOL_BARE].bytes > store->pools[POOL_BARE].limit)
        return true;
    list_each(link, &store->unwritten)
        if (!bits_empty(&CONTAINER_OF(link, struct page, write_link)->unwritten))
            return true;
    return false;
}

/* Removals come before slots, because an id may have been removed and added again. */
static void seal_frame(struct commit *commit)
{
    struct store *store = commit->store;
    struct frame *frame = &commit->frame;
    struct segment *segment = choose_segment(commit);
    frame->position = store->end;
    commit->failures = 0;
    for (struct list *link; (link = list_pop(&store->removed));) {
        struct backlog *backlog = CONTAINER_OF(link, struct backlog, removed_link);
        records_remove(&store->records, backlog, &backlog->removed);
        ranges_deinit(&backlog->removed);
    }
    for (struct list *link; (link = list_pop(&store->unwritten));)
        seal_page(commit, CONTAINER_OF(link, struct page, write_link));
    cache_seal(store, frame);

    struct buf emptied = frame->records;
    frame->records = store->records.bytes;
    store->records = (struct records){.bytes = emptied};
    store->end += frame_length(frame->body_bytes, frame->records.size);
    segment->end = store->end;
    commit->unvouched = frame->records.size > 0;
}

static void seal(struct commit *commit, bool even_if_empty)
{
    struct store *store = commit->store;
    store->urgent = false;
    seal_ticket(commit);
    bool writes = even_if_empty || has_contents(store);
    if (writes) {
        seal_frame(commit);
        submit(commit);
    }
    keeper_sealed(store->keeper);
    if (writes)
        return;
    while (list_pop(&store->unwritten))
        continue;
    complete_batch(commit);
}

void commit_run(struct commit *commit)
{
    if (commit->store->urgent && commit->phase == COMMIT_IDLE)
        seal(commit, false);
}

static void try_to_abandon(struct commit *commit)
{
    struct store *store = commit->store;
    if (commit->failures < FAILURES_BEFORE_ABANDONING || !keeper_rested(store->keeper) || !cache_unseal(store))
        return;
    segments_last(&store->segments)->end = store->synced;
    store->synced = store->end;
    frame_clear(&commit->frame);
    commit->phase = COMMIT_ABANDONED;
}

static void rescue(struct commit *commit)
{
    struct store *store = commit->store;
    fail_tickets(commit);
    if (!keeper_rested(store->keeper))
        return;
    store->records.bytes.size = 0; /* The checkpoint says all that they do. */
    store->records.selected = NULL;
    keeper_rescue(store->keeper);
}

void commit_resume(struct commit *commit)
{
    commit->phase = COMMIT_IDLE;
    commit->unvouched = true; /* Only a frame can show that the disk works again. */
    store_schedule(commit->store);
}

void commit_tick(struct commit *commit)
{
    if (commit->phase == COMMIT_STUCK)
        try_to_abandon(commit);
    if (commit->phase == COMMIT_STUCK)
        submit(commit);
    else if (commit->phase == COMMIT_ABANDONED)
        rescue(commit);
    else if (commit->phase == COMMIT_IDLE && (commit->unvouched || has_contents(commit->store)))
        seal(commit, true);
}

bool commit_finish(struct commit *commit)
{
    worker_drain(commit->worker);
    if (commit->phase == COMMIT_STUCK) {
        submit(commit);
        worker_drain(commit->worker);
    }
    if (commit->phase == COMMIT_IDLE) {
        seal(commit, false);
        worker_drain(commit->worker);
    }
    return commit->phase == COMMIT_IDLE;
}

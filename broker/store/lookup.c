/* An index's life, taking entries in, and searching. lookup_files.c keeps its runs. */
#include "broker/store/lookup_state.h"

#define XXH_INLINE_ALL /* Terms are short, so a call would cost as much as the hash. */
#include <stdlib.h>
#include <xxhash.h>

enum {
    RUN_BYTES = 1 << 20,
    RUN_MESSAGE_BYTES = 128 << 20, /* Bounds what an index reads back after a restart. */
    ENTRY_COST_BYTES = 256,
    MAX_WRITING_BYTES = 5 << 20, /* These two are for all indexes together. */
    MAX_BUFFERED_BYTES = 4 << 20,
    BUFFERED_BYTES_EACH = 4 << 10, /* And this much more for each, or thousands of them would write tiny runs. */
    BUILD_ENTRIES_PER_PASS = 8192,
    TICK_MS = 1000,
};

static uint64_t hash_of(struct lookup_term term)
{
    return XXH3_64bits_withSeed(term.text.data, term.text.size, term.kind);
}

static struct lookups *lookups_of(struct store *store)
{
    if (!store->lookups) {
        struct lookups *all = store->lookups = xmalloc(sizeof *all);
        *all = (struct lookups){.store = store, .worker = worker_new(store->loop, "store-lookup")};
        list_init(&all->started);
        list_init(&all->buffers);
        list_init(&all->stalled);
    }
    return store->lookups;
}

static struct lookup *lookup_of(struct backlog *backlog)
{
    if (!backlog->lookup) {
        backlog->lookup = xmalloc(sizeof *backlog->lookup);
        *backlog->lookup = (struct lookup){.all = lookups_of(backlog->store), .backlog = backlog};
        list_init(&backlog->lookup->runs);
    }
    return backlog->lookup;
}

static void note_file(void *store, const char *name, UNUSED uint64_t bytes)
{
    struct run_file file;
    if (run_parse_name(name, &file))
        runs_adopt(lookup_of(backlog_get(store, file.key)), &file);
}

/* Runs that are overlooked cost only their space, until the next start. */
void lookups_recover(struct store *store)
{
    (void)store->disk->list(store->disk, note_file, store);
}

void lookups_free(struct lookups *all)
{
    if (!all)
        return;
    worker_free(all->worker);
    timer_stop(&all->tick);
    free(all);
}

void lookup_submit(struct lookup *lookup, struct job *job)
{
    lookup->jobs++;
    worker_submit(lookup->all->worker, job);
}

static void wake_stalled(struct lookups *all)
{
    for (struct list *link; (link = list_pop(&all->stalled));)
        lookup_wake(CONTAINER_OF(link, struct lookup, stalled_link));
}

void lookup_job_done(struct lookup *lookup)
{
    wake_stalled(lookup->all);
    if (!--lookup->jobs && !lookup->backlog)
        free(lookup);
}

/* The caller has freed or taken the postings. */
static void reset_buffer(struct lookup *lookup)
{
    lookup->postings = (struct buf){0};
    lookup->buffered_message_bytes = 0;
    ranges_deinit(&lookup->buffered);
    list_remove(&lookup->buffer_link);
}

static void discard_buffer(struct lookup *lookup)
{
    lookup->all->buffered_bytes -= lookup->postings.size;
    buf_deinit(&lookup->postings);
    reset_buffer(lookup);
}

void lookup_close(struct backlog *backlog)
{
    struct lookup *lookup = backlog->lookup;
    if (!lookup)
        return;
    runs_free(lookup, false);
    discard_buffer(lookup);
    ranges_deinit(&lookup->missing);
    task_cancel(&lookup->build);
    lookup->all->started_count -= list_linked(&lookup->started_link);
    list_remove(&lookup->started_link);
    list_remove(&lookup->stalled_link);
    slice_free(lookup->scheme);
    backlog->lookup = NULL;
    lookup->backlog = NULL;
    if (!lookup->jobs)
        free(lookup);
}

void lookup_stop(struct backlog *backlog)
{
    if (backlog->lookup)
        runs_free(backlog->lookup, true);
    lookup_close(backlog);
}

static void tick(struct timer *timer)
{
    struct lookups *all = CONTAINER_OF(timer, struct lookups, tick);
    all->resting = false;
    wake_stalled(all);
    list_each(link, &all->started) {
        struct lookup *lookup = CONTAINER_OF(link, struct lookup, started_link);
        if (!lookup->backlog->live.count)
            discard_buffer(lookup);
        runs_review(lookup);
    }
    if (!list_empty(&all->started))
        timer_start(all->store->loop, timer, TICK_MS, tick);
}

void lookup_start(struct backlog *backlog, lookup_scanner *scanner, struct slice scheme)
{
    if (backlog->lookup && backlog->lookup->scanner) {
        if (slice_equal(backlog->lookup->scheme, scheme))
            return;
        lookup_stop(backlog);
    }
    struct lookup *lookup = lookup_of(backlog);
    lookup->scanner = scanner;
    lookup->scheme = slice_copy(scheme);
    list_push(&lookup->all->started, &lookup->started_link);
    lookup->all->started_count++;
    if (!timer_pending(&lookup->all->tick))
        timer_start(backlog->store->loop, &lookup->all->tick, TICK_MS, tick);
    runs_load(lookup);
    lookup_audit(lookup);
}

static void subtract(struct ranges *set, const struct ranges *ids)
{
    for (struct range run = {0}; ranges_next(ids, run.last + 1, &run);)
        ranges_remove(set, run.first, run.last);
}

void lookup_audit(struct lookup *lookup)
{
    if (lookup->unloaded_runs)
        return;
    ranges_deinit(&lookup->missing);
    ranges_difference(&lookup->backlog->live, &lookup->buffered, &lookup->missing);
    list_each(link, &lookup->runs)
        subtract(&lookup->missing, &CONTAINER_OF(link, struct run, link)->ids);
    lookup_wake(lookup);
}

uint64_t lookup_missing(const struct backlog *backlog)
{
    const struct lookup *lookup = backlog->lookup;
    return min_u64(lookup->unloaded_runs ? UINT64_MAX : lookup->missing.count, backlog->live.count);
}

/* Drops the postings of entries that have gone. */
static void prune(struct lookup *lookup)
{
    struct ranges live = {0};
    lookup_keep_live(lookup, &lookup->buffered, &live);
    struct posting *postings = (struct posting *)(void *)lookup->postings.data;
    size_t count = lookup->postings.size / sizeof *postings, kept = 0;
    for (size_t i = 0; i < count; i++)
        if (ranges_contain(&live, postings[i].id))
            postings[kept++] = postings[i];
    lookup->postings.size = kept * sizeof *postings;
    lookup->all->buffered_bytes -= (count - kept) * sizeof *postings;
    lookup->buffered_message_bytes = lookup->buffered_message_bytes / lookup->buffered.count * live.count;
    ranges_deinit(&lookup->buffered);
    lookup->buffered = live;
}

/* Makes the buffer much smaller. For a queue whose consumers keep up, that takes no write. */
static void spill(struct lookup *lookup)
{
    uint64_t before = lookup->buffered.count;
    prune(lookup);
    if (!lookup->buffered.count) {
        discard_buffer(lookup);
    } else if (lookup->buffered.count > before / 4) {
        lookup->all->buffered_bytes -= lookup->postings.size;
        runs_write(lookup, lookup->postings, &lookup->buffered);
        reset_buffer(lookup);
    }
}

static inline bool make_room(struct lookup *lookup)
{
    struct lookups *all = lookup->all;
    for (;;) {
        bool full = lookup->postings.size >= RUN_BYTES || lookup->buffered_message_bytes >= RUN_MESSAGE_BYTES;
        if (LIKELY(!full && all->buffered_bytes < MAX_BUFFERED_BYTES + all->started_count * BUFFERED_BYTES_EACH))
            return true;
        if (all->resting || all->writing_bytes >= MAX_WRITING_BYTES)
            return false;
        spill(full ? lookup : CONTAINER_OF(all->buffers.next, struct lookup, buffer_link));
    }
}

struct intake {
    struct lookup *lookup;
    uint64_t id;
};

static void post(void *owner, struct lookup_term term)
{
    const struct intake *intake = owner;
    struct posting posting = {hash_of(term), intake->id};
    buf_put(&intake->lookup->postings, slice_of(&posting, sizeof posting));
    intake->lookup->all->buffered_bytes += sizeof posting;
}

static void take_in(struct lookup *lookup, const struct entry *entry)
{
    lookup->scanner(lookup->scheme, blob_slice(entry->message), post, &(struct intake){lookup, entry->id});
    ranges_add(&lookup->buffered, entry->id, entry->id);
    lookup->buffered_message_bytes += entry->message->size + (uint64_t)ENTRY_COST_BYTES;
    if (UNLIKELY(!list_linked(&lookup->buffer_link)))
        list_push(&lookup->all->buffers, &lookup->buffer_link);
}

void lookup_add(struct lookup *lookup, const struct entry *entry)
{
    if (UNLIKELY(!lookup->scanner))
        return;
    if (LIKELY(make_room(lookup))) {
        take_in(lookup, entry);
    } else {
        ranges_add(&lookup->missing, entry->id, entry->id);
        lookup_wake(lookup);
    }
}

static void build(struct task *task)
{
    struct lookup *lookup = CONTAINER_OF(task, struct lookup, build);
    struct range missing, live;
    for (unsigned done = 0; ranges_next(&lookup->missing, 0, &missing); done++) {
        struct entry entry;
        if (done == BUILD_ENTRIES_PER_PASS) {
            loop_yield(lookup->all->store->loop, task, build);
            return;
        }
        if (!ranges_next(&lookup->backlog->live, missing.first, &live)) {
            ranges_deinit(&lookup->missing);
        } else if (live.first > missing.first) {
            ranges_remove(&lookup->missing, missing.first, live.first - 1);
        } else if (!make_room(lookup)) {
            if (!list_linked(&lookup->stalled_link))
                list_push(&lookup->all->stalled, &lookup->stalled_link);
            return;
        } else if (backlog_read(lookup->backlog, live.first, &entry) == ENTRY_FOUND) {
            take_in(lookup, &entry);
            ranges_remove(&lookup->missing, entry.id, entry.id);
        } else {
            return;
        }
    }
}

void lookup_wake(struct lookup *lookup)
{
    if (lookup->missing.count)
        loop_defer(lookup->all->store->loop, &lookup->build, build);
}

struct candidate {
    struct run_file file;
    uint64_t first_id; /* Of those that it covers and that are wanted. */
};

/* A search on its way through the worker. */
struct lookup_probe {
    struct job job;
    struct lookup *lookup;
    struct lookup_search *search; /* NULL once abandoned. */
    struct disk *disk;
    struct posting from;
    struct ranges ids;
    uint64_t last;
    int status;
    size_t at, count;
    struct candidate runs[];
};

static int compare_candidates(const void *a, const void *b)
{
    uint64_t one = ((const struct candidate *)a)->first_id, other = ((const struct candidate *)b)->first_id;
    return (one > other) - (one < other);
}

/* In the order of ids, so that for a common term the first run is enough. */
static void search_runs(struct job *job)
{
    struct lookup_probe *probe = CONTAINER_OF(job, struct lookup_probe, job);
    qsort(probe->runs, probe->count, sizeof *probe->runs, compare_candidates);
    for (; probe->at < probe->count && probe->runs[probe->at].first_id <= probe->last; probe->at++) {
        probe->status = run_search(probe->disk, &probe->runs[probe->at].file, probe->from, &probe->ids, &probe->last);
        if (probe->status)
            return;
    }
}

static void on_searched(struct job *job)
{
    struct lookup_probe *probe = CONTAINER_OF(job, struct lookup_probe, job);
    struct lookup_search *search = probe->search;
    if (probe->status)
        runs_lose(probe->lookup, probe->runs[probe->at].file.serial, probe->status);
    lookup_job_done(probe->lookup);
    if (search) {
        *search = (struct lookup_search){NULL, search->done, probe->ids, probe->status ? 0 : probe->last};
        search->done(search);
    } else {
        ranges_deinit(&probe->ids);
    }
    free(probe);
}

void lookup_search(struct backlog *backlog, struct lookup_term term, uint64_t from, struct lookup_search *search)
{
    struct lookup *lookup = backlog->lookup;
    size_t runs = 0;
    list_each(link, &lookup->runs)
        runs++;
    lookup_search_deinit(search);
    struct lookup_probe *probe = search->pending = xmalloc(sizeof *probe + runs * sizeof *probe->runs);
    *probe = (struct lookup_probe){.job = {.work = search_runs, .done = on_searched},
                                   .lookup = lookup,
                                   .search = search,
                                   .disk = backlog->store->disk,
                                   .from = {hash_of(term), from},
                                   .last = UINT64_MAX - 1};
    list_each(link, &lookup->runs) {
        const struct run *run = CONTAINER_OF(link, struct run, link);
        struct range wanted;
        if (ranges_next(&run->ids, from, &wanted))
            probe->runs[probe->count++] = (struct candidate){run->file, wanted.first};
    }
    const struct posting *postings = (const struct posting *)(void *)lookup->postings.data;
    for (size_t i = 0; i < lookup->postings.size / sizeof *postings; i++)
        if (postings[i].hash == probe->from.hash && postings[i].id >= from)
            ranges_add(&probe->ids, postings[i].id, postings[i].id);
    lookup_submit(lookup, &probe->job);
}

void lookup_search_deinit(struct lookup_search *search)
{
    if (search->pending)
        search->pending->search = NULL;
    ranges_deinit(&search->ids);
    *search = (struct lookup_search){.done = search->done};
}

/* The runs of an index: loading, writing, merging and removing them. */
#include "broker/store/lookup_state.h"

#include <stdlib.h>
#include <xxhash.h>

enum {
    TIER_BITS = 3, /* A tier's runs differ in size by less than the width of a merge. */
    TIERS = 64 / TIER_BITS + 1,
    WRITE_COST_BYTES = 64 << 10, /* Keeps searches from waiting behind hundreds of small writes. */
    MAX_MERGES = 3,              /* At once, so that a long one does not let small runs pile up. */
};

/* A job on one file. The worker has only these fields. */
struct errand {
    struct job job;
    struct lookup *lookup;
    struct disk *disk;
    struct run_file file;
    struct ranges ids;
    int status;
    struct buf postings; /* For a write. */

    /* For a merge. */
    struct run_merge *merge;
    size_t input_count;
    uint64_t inputs[RUN_MERGE_WIDTH];
};

static struct errand *errand_of(struct job *job)
{
    return CONTAINER_OF(job, struct errand, job);
}

static struct errand *errand_new(struct lookup *lookup, const struct run_file *file, void (*work)(struct job *job),
                                 void (*done)(struct job *job))
{
    struct errand *errand = xmalloc(sizeof *errand);
    *errand = (struct errand){
        .job = {.work = work, .done = done}, .lookup = lookup, .disk = lookup->all->store->disk, .file = *file};
    return errand;
}

static void errand_end(struct job *job)
{
    struct errand *errand = errand_of(job);
    lookup_job_done(errand->lookup);
    ranges_deinit(&errand->ids);
    buf_deinit(&errand->postings);
    free(errand);
}

/* A file that stays is found again at the next start. */
static void remove_file(struct job *job)
{
    struct errand *errand = errand_of(job);
    (void)errand->disk->remove(errand->disk, run_name(&errand->file).text);
}

static void remove_soon(struct lookup *lookup, const struct run_file *file)
{
    lookup_submit(lookup, &errand_new(lookup, file, remove_file, errand_end)->job);
}

static struct run *run_of(struct list *link)
{
    return CONTAINER_OF(link, struct run, link);
}

static struct run *run_new(struct lookup *lookup, const struct run_file *file, const struct ranges *ids)
{
    struct run *run = xmalloc(sizeof *run);
    *run = (struct run){.file = *file};
    ranges_difference(ids, &(struct ranges){0}, &run->ids);
    list_push(&lookup->runs, &run->link);
    return run;
}

static void run_free(struct lookup *lookup, struct run *run, bool remove)
{
    if (remove)
        remove_soon(lookup, &run->file);
    list_remove(&run->link);
    ranges_deinit(&run->ids);
    free(run);
}

/* NULL if it has gone, as all have once the index has ended. */
static struct run *run_find(const struct lookup *lookup, uint64_t serial)
{
    list_each(link, &lookup->runs)
        if (run_of(link)->file.serial == serial)
            return run_of(link);
    return NULL;
}

void runs_free(struct lookup *lookup, bool remove_files)
{
    for (struct list *link; (link = list_pop(&lookup->runs));)
        run_free(lookup, run_of(link), remove_files);
}

static void lose(struct lookup *lookup, uint64_t serial)
{
    struct run *run = run_find(lookup, serial);
    if (!run)
        return;
    run_free(lookup, run, true);
    lookup_audit(lookup);
}

void runs_lose(struct lookup *lookup, uint64_t serial, int status)
{
    const struct store *store = lookup->all->store;
    const struct run *run = run_find(lookup, serial);
    if (run)
        log_warning(store->log, "rebuilding part of a look-up index, because %s/%s cannot be read: %s",
                    store->directory, run_name(&run->file).text,
                    status == FILE_CORRUPT ? "it or a neighbour is damaged" : strerror(status));
    lose(lookup, serial);
}

static uint64_t scheme_hash(const struct lookup *lookup)
{
    return XXH3_64bits(lookup->scheme.data, lookup->scheme.size);
}

void runs_adopt(struct lookup *lookup, const struct run_file *file)
{
    run_new(lookup, file, &(struct ranges){0});
    lookup->unloaded_runs++;
}

static void load(struct job *job)
{
    struct errand *errand = errand_of(job);
    errand->status = run_load(errand->disk, &errand->file, &errand->ids);
}

/* A crash leaves unfinished files, and a change of scheme unusable ones, so a failure here is no news. */
static void on_loaded(struct job *job)
{
    struct errand *errand = errand_of(job);
    struct lookup *lookup = errand->lookup;
    struct run *run = run_find(lookup, errand->file.serial);
    if (run) {
        run_free(lookup, run, errand->status != 0);
        if (!errand->status)
            run_new(lookup, &errand->file, &errand->ids);
        lookup->unloaded_runs--;
        lookup_audit(lookup);
    }
    errand_end(job);
}

void runs_load(struct lookup *lookup)
{
    list_each(link, &lookup->runs) {
        run_of(link)->file.scheme = scheme_hash(lookup);
        lookup_submit(lookup, &errand_new(lookup, &run_of(link)->file, load, on_loaded)->job);
    }
}

static struct run_file new_file(const struct lookup *lookup)
{
    struct run_file file = {.key = lookup->backlog->key, .scheme = scheme_hash(lookup)};
    loop_random(lookup->all->store->loop, &file.serial, sizeof file.serial);
    return file;
}

static void note_write(struct lookups *all, int status)
{
    if (status && !all->failing)
        log_warning(all->store->log, "cannot write a look-up index in %s, and will keep trying: %s",
                    all->store->directory, strerror(status));
    all->failing = status != 0;
    all->resting |= all->failing;
}

static void write_run(struct job *job)
{
    struct errand *errand = errand_of(job);
    errand->status = run_write(errand->disk, &errand->file, (void *)errand->postings.data, &errand->ids);
}

static void on_written(struct job *job)
{
    struct errand *errand = errand_of(job);
    struct lookup *lookup = errand->lookup;
    lookup->all->writing_bytes -= WRITE_COST_BYTES + errand->postings.size;
    note_write(lookup->all, errand->status);
    if (errand->status)
        lose(lookup, errand->file.serial);
    runs_review(lookup);
    errand_end(job);
}

void runs_write(struct lookup *lookup, struct buf postings, const struct ranges *ids)
{
    struct run_file file = new_file(lookup);
    file.postings = postings.size / sizeof(struct posting);
    struct errand *errand = errand_new(lookup, &file, write_run, on_written);
    errand->postings = postings;
    ranges_difference(ids, &(struct ranges){0}, &errand->ids);
    run_new(lookup, &file, ids);
    lookup->all->writing_bytes += WRITE_COST_BYTES + postings.size;
    lookup_submit(lookup, &errand->job);
}

static void merge_step(struct job *job)
{
    struct errand *errand = errand_of(job);
    errand->status = run_merge_step(errand->merge);
}

/* Between its steps, searches and writes have their turn. */
static void on_merge_step(struct job *job)
{
    struct errand *errand = errand_of(job);
    struct lookup *lookup = errand->lookup;
    if (errand->status == EAGAIN && lookup->backlog) {
        worker_submit(lookup->all->worker, job);
        return;
    }
    run_merge_free(errand->merge);
    lookup->all->merges--;
    if (errand->status || !lookup->backlog)
        remove_soon(lookup, &errand->file);
    else
        run_new(lookup, &errand->file, &errand->ids);
    if (errand->status != FILE_CORRUPT && lookup->backlog)
        note_write(lookup->all, errand->status);
    for (size_t i = 0; i < errand->input_count; i++) {
        struct run *input = run_find(lookup, errand->inputs[i]);
        if (errand->status == FILE_CORRUPT)
            runs_lose(lookup, errand->inputs[i], errand->status);
        else if (input && errand->status)
            input->merging = false;
        else if (input)
            run_free(lookup, input, true);
    }
    runs_review(lookup);
    errand_end(job);
}

static void merge(struct lookup *lookup, struct run *const *inputs, size_t count)
{
    if (lookup->all->merges == MAX_MERGES || lookup->all->resting)
        return;
    struct run_file file = new_file(lookup);
    struct errand *errand = errand_new(lookup, &file, merge_step, on_merge_step);
    errand->merge = run_merge_new(errand->disk, &errand->file, &errand->ids);
    for (size_t i = 0; i < count; i++) {
        inputs[i]->merging = true;
        errand->inputs[errand->input_count++] = inputs[i]->file.serial;
        lookup_keep_live(lookup, &inputs[i]->ids, &errand->ids);
        run_merge_add(errand->merge, &inputs[i]->file);
    }
    lookup->all->merges++;
    lookup_submit(lookup, &errand->job);
}

/* Once the runs cover twice as many ids as are live, some run is more than half waste. */
static void shrink(struct lookup *lookup)
{
    uint64_t covered = 0;
    list_each(link, &lookup->runs)
        covered += run_of(link)->ids.count;
    if (covered <= 2 * lookup->backlog->live.count)
        return;
    for (struct list *link = lookup->runs.next; link != &lookup->runs;) {
        struct run *run = run_of(link);
        link = link->next;
        if (run->merging)
            continue;
        struct ranges live = {0};
        lookup_keep_live(lookup, &run->ids, &live);
        if (!live.count)
            run_free(lookup, run, true);
        else if (run->ids.count > 2 * live.count)
            merge(lookup, &run, 1);
        ranges_deinit(&live);
    }
}

void runs_review(struct lookup *lookup)
{
    if (!lookup->backlog || lookup->unloaded_runs)
        return;
    shrink(lookup);
    struct run *tiers[TIERS][RUN_MERGE_WIDTH];
    size_t counts[TIERS] = {0};
    list_each(link, &lookup->runs) {
        struct run *run = run_of(link);
        int tier = (64 - __builtin_clzll(run->file.postings | 1)) / TIER_BITS;
        if (run->merging)
            continue;
        tiers[tier][counts[tier]++] = run;
        if (counts[tier] == RUN_MERGE_WIDTH) {
            merge(lookup, tiers[tier], RUN_MERGE_WIDTH);
            counts[tier] = 0;
        }
    }
}

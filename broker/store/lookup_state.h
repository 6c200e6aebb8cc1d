/* What the parts of the look-up index share, and what the rest of the store calls.
 *
 * One worker does all its file operations in order. So a run can be searched as soon as its write is submitted, and is
 * not removed before a search that names it has ended. */
#pragma once
#include "broker/store/lookup.h"
#include "broker/store/lookup_run.h"
#include "broker/store/state.h"

struct run {
    struct list link;
    struct run_file file;
    struct ranges ids;
    bool merging;
};

struct lookup {
    struct lookups *all;
    struct backlog *backlog; /* NULL once it has ended. It is freed when its last job is done. */
    lookup_scanner *scanner; /* NULL until it is started. */
    struct slice scheme;
    unsigned jobs, unloaded_runs;
    struct list runs;

    /* What is in no run yet. */
    struct buf postings;
    struct ranges buffered;
    uint64_t buffered_message_bytes;

    struct ranges missing; /* It may also hold ids that have gone. */
    struct task build;
    struct list started_link, buffer_link, stalled_link;
};

struct lookups {
    struct store *store;
    struct worker *worker;
    struct list started;
    struct list buffers; /* Those with postings in memory, for the longest time first. */
    struct list stalled; /* Those that wait for room to go on building. */
    size_t started_count, buffered_bytes, writing_bytes;
    unsigned merges;
    bool failing; /* The last write failed, and that was logged. */
    bool resting; /* Nothing is written until the next tick. */
    struct timer tick;
};

/* lookup.c */
/* Finds the stored runs, blocking. Each stays with its backlog until that starts an index, stops one or is destroyed.
 */
void lookups_recover(struct store *store);
/* After the last backlog is freed. Accepts NULL. */
void lookups_free(struct lookups *all);
/* Ends the index, if there is one, and leaves its runs on disk. */
void lookup_close(struct backlog *backlog);
void lookup_add(struct lookup *lookup, const struct entry *entry);
/* Has it go on building in this pass. */
void lookup_wake(struct lookup *lookup);
/* Works out what is missing, after runs were loaded or lost. */
void lookup_audit(struct lookup *lookup);
void lookup_submit(struct lookup *lookup, struct job *job);
/* The last thing that a job's `done` does with the index. */
void lookup_job_done(struct lookup *lookup);

/* lookup_files.c */
/* Adds a run whose file is there, and reads what the runs so added cover. */
void runs_adopt(struct lookup *lookup, const struct run_file *file);
void runs_load(struct lookup *lookup);
/* Takes the postings, which are all that these ids have. */
void runs_write(struct lookup *lookup, struct buf postings, const struct ranges *ids);
/* Merges runs of like size, and gives back the space of entries that have gone. */
void runs_review(struct lookup *lookup);
/* Removes a run that could not be read, so that its entries are indexed again. */
void runs_lose(struct lookup *lookup, uint64_t serial, int status);
void runs_free(struct lookup *lookup, bool remove_files);

/* Adds the members of `ids` that are live to *out. */
static inline void lookup_keep_live(const struct lookup *lookup, const struct ranges *ids, struct ranges *out)
{
    struct ranges gone = {0};
    ranges_difference(ids, &lookup->backlog->live, &gone);
    ranges_difference(ids, &gone, out);
    ranges_deinit(&gone);
}

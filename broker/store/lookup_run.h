/* A *run*: one file of a look-up index, written once. docs/formats/store.md has the layout.
 *
 * It holds *postings* in the order of hash, then id, and names the ids that it *covers*: every posting of those is in
 * it. An id always stands for the same message, so a run never goes out of date. Calls block, and return as file.h's.
 */
#pragma once
#include "broker/store/backlog.h"
#include "broker/store/file.h"

enum { RUN_MERGE_WIDTH = 8 };

struct posting {
    uint64_t hash, id;
};

/* All that it takes to search a run. */
struct run_file {
    struct backlog_key key;
    uint64_t serial; /* Random. */
    uint64_t scheme; /* A hash of what was indexed. Under any other, the file reads as corrupt. */
    uint64_t postings;
};

struct run_name {
    char text[64];
};

struct run_name run_name(const struct run_file *run);
/* Sets the key and the serial. False for any other file, a run of another version included. */
bool run_parse_name(const char *name, struct run_file *out);

/* Sets run->postings, and adds the ids that it covers to *ids. */
MUST_USE int run_load(struct disk *disk, struct run_file *run, struct ranges *ids);

/* Adds to *ids those of the postings that have the hash of `from` and are not below it. If there are many, it stops
 * early and lowers *last to the last id that it added. */
MUST_USE int run_search(struct disk *disk, const struct run_file *run, struct posting from, struct ranges *ids,
                        uint64_t *last);

/* Writes a run of run->postings postings, which may be in any order. */
MUST_USE int run_write(struct disk *disk, const struct run_file *run, const struct posting *postings,
                       const struct ranges *ids);

/* Writes what several runs have of some ids as one run, in short steps. */
struct run_merge;

/* Does not block. Borrows *output, whose postings it counts, and *ids. */
struct run_merge *run_merge_new(struct disk *disk, struct run_file *output, const struct ranges *ids);
/* Does not block. Up to RUN_MERGE_WIDTH times, before the first step. */
void run_merge_add(struct run_merge *merge, const struct run_file *input);
/* EAGAIN means that there is more to do, and FILE_CORRUPT that an input could not be read. */
MUST_USE int run_merge_step(struct run_merge *merge);
void run_merge_free(struct run_merge *merge);

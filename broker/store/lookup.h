/* A backlog's look-up index: from the *terms* of its messages to their ids. A backlog that has none pays nothing.
 *
 * It is derived data. New postings gather in memory, and go to disk as runs that are merged in the background. Live
 * entries that neither holds are *missing*, and are read back and indexed: when it starts, after a restart, when a run
 * is damaged, and when its writes fall behind. So publishers never wait for it, and it is never wrong, only incomplete.
 *
 * No function here blocks or runs a callback, other than the scanner. */
#pragma once
#include "broker/store/backlog.h"

struct lookup_term {
    uint8_t kind;
    struct slice text;
};

typedef void lookup_visitor(void *owner, struct lookup_term term);
/* Visits the terms of an entry's bytes. They depend on nothing but those and the scheme. */
typedef void lookup_scanner(struct slice scheme, struct slice message, lookup_visitor *visit, void *owner);

/* Keeps an index from now on, using what is stored of one with the same scheme, and discarding any other. */
void lookup_start(struct backlog *backlog, lookup_scanner *scanner, struct slice scheme);
/* Discards the index, if there is one. */
void lookup_stop(struct backlog *backlog);

/* About how many entries a started index has yet to take in. Zero means that it is complete. */
uint64_t lookup_missing(const struct backlog *backlog);

/* Embed a search in its owner. A zeroed search is idle, and it is idle again when `done` runs. */
struct lookup_search {
    struct lookup_probe *pending; /* NULL while idle. */
    void (*done)(struct lookup_search *search);
    /* Of the ids up to `last` that were live at the start, every one that has the term is here. So may others be.
     * `last` is zero if the index turned out to be damaged. */
    struct ranges ids;
    uint64_t last;
};

/* Searches a complete index, from an id on. */
void lookup_search(struct backlog *backlog, struct lookup_term term, uint64_t from, struct lookup_search *search);
/* `done` will not run. Frees the ids. Safe on an idle search. */
void lookup_search_deinit(struct lookup_search *search);

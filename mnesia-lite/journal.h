/* The part of the Raft log that is in memory. Entries up to the *base* have been folded into the tables and dropped.
 * A zeroed journal is blank: its base is 0, and only a snapshot can start it. */
#pragma once
#include "common/blob.h"
#include "common/ring.h"
#include "mnesia-lite/roster.h"

/* Stored and sent, so the numbers never change. A new leader's first entry is empty. */
enum journal_kind { JOURNAL_EMPTY = 1, JOURNAL_ROSTER, JOURNAL_BATCH };

struct journal_entry {
    uint64_t term;
    uint64_t end_bytes; /* A running total of the entries' sizes, with their overhead. */
    struct blob *data;
    uint8_t kind;
};

/* Where a snapshot stands in the log. */
struct journal_point {
    uint64_t index, term;
    struct roster roster;
};

struct journal {
    struct journal_point base;
    uint64_t base_bytes;
    struct ring entries;
    struct roster roster;  /* The latest, which is in force whether or not it is committed. */
    uint64_t roster_index; /* Of its entry, or at most the base. */
};

void journal_deinit(struct journal *journal);

static inline uint64_t journal_last(const struct journal *journal)
{
    return journal->base.index + journal->entries.count;
}

/* For an index after the base. The pointer lasts until the journal changes. */
const struct journal_entry *journal_at(const struct journal *journal, uint64_t index);
/* Zero for an index before the base or after the last. */
uint64_t journal_term(const struct journal *journal, uint64_t index);
/* The size of the entries after `from` and up to `to`, as far as they are in memory. */
uint64_t journal_bytes(const struct journal *journal, uint64_t from, uint64_t to);
/* The roster that was in force at an index, which is not before the base. Returns the index that it dates from. */
uint64_t journal_roster_at(const struct journal *journal, uint64_t index, struct roster *out);

bool journal_entry_valid(uint8_t kind, struct slice data);
/* Copies the data, which must be valid. */
void journal_append(struct journal *journal, uint64_t term, uint8_t kind, struct slice data);
/* Removes the entries after `last`, and with them the rosters that they brought. */
void journal_truncate(struct journal *journal, uint64_t last);
/* Drops the entries up to `base`. */
void journal_trim(struct journal *journal, uint64_t base);
/* Drops every entry, and goes on from a snapshot. */
void journal_restart(struct journal *journal, const struct journal_point *base);

/* blob_copy for bytes whose size we have bounded. */
struct blob *journal_blob(struct slice bytes);

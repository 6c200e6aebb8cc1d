#include "mnesia-lite/journal.h"

enum { ENTRY_OVERHEAD_BYTES = 64 };

struct blob *journal_blob(struct slice bytes)
{
    struct blob *blob = blob_copy(bytes);
    ASSERT(blob);
    return blob;
}

void journal_deinit(struct journal *journal)
{
    for (size_t i = 0; i < journal->entries.count; i++)
        blob_unref(RING_AT(&journal->entries, struct journal_entry, i)->data);
    ring_deinit(&journal->entries);
    *journal = (struct journal){0};
}

const struct journal_entry *journal_at(const struct journal *journal, uint64_t index)
{
    ASSERT(index > journal->base.index && index <= journal_last(journal));
    return RING_AT(&journal->entries, struct journal_entry, index - journal->base.index - 1);
}

uint64_t journal_term(const struct journal *journal, uint64_t index)
{
    if (index < journal->base.index || index > journal_last(journal))
        return 0;
    return index == journal->base.index ? journal->base.term : journal_at(journal, index)->term;
}

static uint64_t bytes_through(const struct journal *journal, uint64_t index)
{
    index = min_u64(index, journal_last(journal));
    return index <= journal->base.index ? journal->base_bytes : journal_at(journal, index)->end_bytes;
}

uint64_t journal_bytes(const struct journal *journal, uint64_t from, uint64_t to)
{
    return from < to ? bytes_through(journal, to) - bytes_through(journal, from) : 0;
}

static bool read_roster(struct slice data, struct roster *out)
{
    struct cursor c = cursor_over(data);
    roster_decode(&c, out);
    return cursor_done(&c);
}

uint64_t journal_roster_at(const struct journal *journal, uint64_t index, struct roster *out)
{
    if (index >= journal->roster_index) {
        *out = journal->roster;
        return journal->roster_index;
    }
    while (index > journal->base.index && journal_at(journal, index)->kind != JOURNAL_ROSTER)
        index--;
    if (index > journal->base.index)
        read_roster(blob_slice(journal_at(journal, index)->data), out);
    else
        *out = journal->base.roster;
    return index;
}

bool journal_entry_valid(uint8_t kind, struct slice data)
{
    struct roster roster;
    return kind == JOURNAL_BATCH || (kind == JOURNAL_EMPTY && !data.size) ||
           (kind == JOURNAL_ROSTER && read_roster(data, &roster));
}

void journal_append(struct journal *journal, uint64_t term, uint8_t kind, struct slice data)
{
    uint64_t end_bytes = bytes_through(journal, journal_last(journal)) + ENTRY_OVERHEAD_BYTES + data.size;
    *RING_PUSH(&journal->entries, struct journal_entry) =
        (struct journal_entry){.term = term, .end_bytes = end_bytes, .data = journal_blob(data), .kind = kind};
    if (kind == JOURNAL_ROSTER) {
        read_roster(data, &journal->roster);
        journal->roster_index = journal_last(journal);
    }
}

void journal_truncate(struct journal *journal, uint64_t last)
{
    struct roster roster;
    journal->roster_index = journal_roster_at(journal, last, &roster);
    journal->roster = roster;
    for (; journal_last(journal) > last; journal->entries.count--)
        blob_unref(journal_at(journal, journal_last(journal))->data);
}

void journal_trim(struct journal *journal, uint64_t base)
{
    for (; journal->base.index < base; journal->base.index++) {
        const struct journal_entry *entry = journal_at(journal, journal->base.index + 1);
        if (entry->kind == JOURNAL_ROSTER)
            read_roster(blob_slice(entry->data), &journal->base.roster);
        journal->base.term = entry->term;
        journal->base_bytes = entry->end_bytes;
        blob_unref(entry->data);
        ring_pop(&journal->entries);
    }
    ring_trim(&journal->entries);
}

void journal_restart(struct journal *journal, const struct journal_point *base)
{
    journal_deinit(journal);
    journal->base = *base;
    journal->roster = base->roster;
    journal->roster_index = base->index;
}

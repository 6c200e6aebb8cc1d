/* The table of the log's files. A segment holds the positions from its `base`, which names it, to its `end`. */
#pragma once
#include "common/base.h"

struct segment {
    uint64_t base, end;
    uint64_t file_bytes;
    uint64_t used_bytes;    /* What live entries needed at the last checkpoint. A shared body counts once for each. */
    uint64_t lasting_bytes; /* The part of those that lasting backlogs needed. */
    bool sparse;            /* Mostly unused at the last checkpoint. */
    bool emptying;          /* Compaction is moving its entries. */
    bool damaged;           /* Its file is never reused or deleted. */
};

/* In the order of their bases. A zeroed table is empty. Pointers last until a segment is added or taken. */
struct segments {
    struct segment *items;
    size_t count;
};

void segments_deinit(struct segments *segments);
struct segment *segments_add(struct segments *segments, struct segment segment);
/* The segment that holds a position, or NULL. */
struct segment *segments_find(const struct segments *segments, uint64_t position);
uint64_t segments_file_bytes(const struct segments *segments);

static inline struct segment *segments_last(const struct segments *segments)
{
    return segments->count ? &segments->items[segments->count - 1] : NULL;
}

struct segment_name {
    char text[32];
};

struct segment_name segment_name(uint64_t base);
/* What a damaged segment is renamed to once the log has no more use for it. */
struct segment_name segment_kept_name(uint64_t base);
MUST_USE bool segment_parse_name(const char *name, uint64_t *base);

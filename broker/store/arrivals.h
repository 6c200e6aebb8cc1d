/* When a backlog's entries arrived, roughly, at no cost per entry.
 *
 * A *mark* dates the entries of its lane from its id up to the next mark. A lane gets a mark a second at most, and old
 * marks are merged, so an entry's age is overstated by up to a second or a sixteenth. Zeroed arrivals have no marks. */
#pragma once
#include "cluster/entry.h"
#include "common/ranges.h"

enum { ARRIVAL_STEP_MS = 1000 };

struct arrival {
    uint64_t id, wall_ms;
};

struct arrivals {
    struct arrival last;     /* The mark with the highest id, which is zero if there is none. */
    struct arrival *earlier; /* By id. */
    uint32_t count, capacity;
};

void arrivals_deinit(struct arrivals *arrivals);

static inline bool arrival_covers(struct arrival mark, struct arrival entry)
{
    return entry.wall_ms - mark.wall_ms < ARRIVAL_STEP_MS && mark.id <= entry.id &&
           entry_lane(mark.id) == entry_lane(entry.id);
}

/* The slow half of arrivals_note. */
void arrivals_mark(struct arrivals *arrivals, const struct ranges *live, struct arrival entry);

/* Call once the entry is among the live ones, or with a mark that was stored. */
static inline void arrivals_note(struct arrivals *arrivals, const struct ranges *live, struct arrival entry)
{
    if (UNLIKELY(!arrival_covers(arrivals->last, entry)))
        arrivals_mark(arrivals, live, entry);
}

/* When the oldest of these entries arrived. One that has no mark counts as `unknown_ms`. UINT64_MAX for no entries. */
uint64_t arrivals_oldest(const struct arrivals *arrivals, const struct ranges *ids, uint64_t unknown_ms);

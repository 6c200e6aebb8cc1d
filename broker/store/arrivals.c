#include "broker/store/arrivals.h"

#include <stdlib.h>

enum { PRECISION = 16, SPARE_MARKS = 4 };

void arrivals_deinit(struct arrivals *arrivals)
{
    free(arrivals->earlier);
    *arrivals = (struct arrivals){0};
}

/* How many of the earlier marks have this id or a lower one. */
static size_t count_up_to(const struct arrivals *arrivals, uint64_t id)
{
    size_t low = 0;
    for (size_t high = arrivals->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (arrivals->earlier[middle].id <= id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The last mark up to this id, which may be of another lane. Its id is zero if there is none. */
static struct arrival mark_before(const struct arrivals *arrivals, uint64_t id)
{
    if (id >= arrivals->last.id)
        return arrivals->last;
    size_t count = count_up_to(arrivals, id);
    return count ? arrivals->earlier[count - 1] : (struct arrival){0};
}

/* True if the entries between the two arrived so close together, for their age, that the first can date them all. */
static bool close_together(struct arrival first, struct arrival next, uint64_t now_ms)
{
    return entry_lane(first.id) == entry_lane(next.id) && first.wall_ms <= next.wall_ms && next.wall_ms <= now_ms &&
           next.wall_ms - first.wall_ms <= (now_ms - next.wall_ms) / PRECISION;
}

static void make_room(struct arrivals *arrivals, const struct ranges *live, uint64_t now_ms)
{
    struct arrival *marks = arrivals->earlier;
    uint32_t kept = 0;
    for (size_t i = 0; i < arrivals->count; i++) {
        struct arrival next = i + 1 < arrivals->count ? marks[i + 1] : arrivals->last;
        struct range run;
        if (ranges_next(live, marks[i].id, &run) && run.first < next.id &&
            !(kept && close_together(marks[kept - 1], next, now_ms)))
            marks[kept++] = marks[i];
    }
    arrivals->count = kept;
    arrivals->capacity = kept + kept / 2 + SPARE_MARKS;
    arrivals->earlier = xrealloc(marks, arrivals->capacity * sizeof *marks);
}

void arrivals_mark(struct arrivals *arrivals, const struct ranges *live, struct arrival entry)
{
    if ((live->count == 1 && ranges_contain(live, entry.id)) || !arrivals->last.id) {
        arrivals_deinit(arrivals);
        arrivals->last = entry;
        return;
    }
    if (arrival_covers(mark_before(arrivals, entry.id), entry))
        return;
    if (arrivals->count == arrivals->capacity)
        make_room(arrivals, live, entry.wall_ms);
    struct arrival mark = entry;
    if (entry.id >= arrivals->last.id) {
        mark = arrivals->last;
        arrivals->last = entry;
    }
    size_t at = count_up_to(arrivals, mark.id);
    memmove(arrivals->earlier + at + 1, arrivals->earlier + at, (arrivals->count++ - at) * sizeof mark);
    arrivals->earlier[at] = mark;
}

uint64_t arrivals_oldest(const struct arrivals *arrivals, const struct ranges *ids, uint64_t unknown_ms)
{
    uint64_t oldest_ms = UINT64_MAX;
    struct range run;
    for (unsigned lane = 0; lane < ENTRY_LANES && ranges_next(ids, entry_id((uint8_t)lane, 0), &run); lane++) {
        lane = entry_lane(run.first);
        struct arrival mark = mark_before(arrivals, run.first);
        oldest_ms = min_u64(oldest_ms, mark.id && entry_lane(mark.id) == lane ? mark.wall_ms : unknown_ms);
    }
    return oldest_ms;
}

#include "broker/store/segments.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void segments_deinit(struct segments *segments)
{
    free(segments->items);
    *segments = (struct segments){0};
}

struct segment *segments_add(struct segments *segments, struct segment segment)
{
    segments->items = xrealloc(segments->items, (segments->count + 1) * sizeof segment);
    size_t at = segments->count++;
    for (; at > 0 && segments->items[at - 1].base > segment.base; at--)
        segments->items[at] = segments->items[at - 1];
    segments->items[at] = segment;
    return &segments->items[at];
}

struct segment *segments_find(const struct segments *segments, uint64_t position)
{
    size_t low = 0;
    size_t high = segments->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        struct segment *segment = &segments->items[middle];
        if (position < segment->base)
            high = middle;
        else if (position >= segment->end)
            low = middle + 1;
        else
            return segment;
    }
    return NULL;
}

uint64_t segments_file_bytes(const struct segments *segments)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < segments->count; i++)
        bytes += segments->items[i].file_bytes;
    return bytes;
}

static struct segment_name name_with(uint64_t base, const char *ending)
{
    struct segment_name name;
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64 ".%s", base, ending);
    return name;
}

struct segment_name segment_name(uint64_t base)
{
    return name_with(base, "segment");
}

struct segment_name segment_kept_name(uint64_t base)
{
    return name_with(base, "damaged");
}

bool segment_parse_name(const char *name, uint64_t *base)
{
    *base = strtoull(name, NULL, 16);
    return *base <= INT64_MAX && strcmp(name, segment_name(*base).text) == 0;
}

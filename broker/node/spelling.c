#include "broker/node/spelling.h"

#include "common/utf8.h"

#include <ctype.h>

size_t spelling_distance(struct slice a, struct slice b)
{
    size_t row[128];
    size_t height = min_u64(a.size, COUNT_OF(row) - 1), width = min_u64(b.size, COUNT_OF(row) - 1);
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (size_t i = 0; i < height; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < width; j++) {
            size_t changed = diagonal + (tolower(a.data[i]) != tolower(b.data[j]));
            diagonal = row[j + 1];
            row[j + 1] = min_u64(changed, min_u64(row[j], diagonal) + 1);
        }
    }
    return row[width];
}

bool spelling_resembles(struct slice typed, struct slice known)
{
    return spelling_distance(typed, known) <= min_u64(known.size / 3, 3);
}

void spelling_consider(struct suggestion *suggestion, const char *known)
{
    enum { SHORTEST_PART = 4 };
    struct slice typed = suggestion->typed;
    bool part = typed.size >= SHORTEST_PART && memmem(known, strlen(known), typed.data, typed.size);
    size_t distance = spelling_distance(typed, slice_from(known));
    if ((part || spelling_resembles(typed, slice_from(known))) &&
        (!suggestion->nearest || distance < suggestion->distance))
        *suggestion = (struct suggestion){typed, known, distance};
}

void spelling_put_visible(struct buf *out, struct slice text)
{
    for (size_t at = 0, size; at < text.size; at += max_u64(size, 1)) {
        uint32_t point;
        size = utf8_first(slice_of(text.data + at, text.size - at), &point);
        if (!size)
            buf_printf(out, "\\x%02x", text.data[at]);
        else if (point == '\t' || point == '\n')
            buf_put(out, point == '\t' ? SLICE("\\t") : SLICE("\\n"));
        else if (utf8_unprintable(point))
            buf_printf(out, size > 1 ? "\\u%04x" : "\\x%02x", point);
        else
            buf_put(out, slice_of(text.data + at, size));
    }
}

#include "broker/node/spelling.h"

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
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        if (byte == '\t' || byte == '\n')
            buf_put(out, byte == '\t' ? SLICE("\\t") : SLICE("\\n"));
        else if (iscntrl(byte))
            buf_printf(out, "\\x%02x", byte);
        else
            buf_u8(out, byte);
    }
}

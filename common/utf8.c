#include "common/utf8.h"

#include "common/cursor.h"

static bool read_character(struct cursor *c, uint32_t *out)
{
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    uint8_t first = cursor_u8(c);
    *out = first;
    if (first < 0x80)
        return true;
    if (first < 0xC0 || first > 0xF4)
        return false;
    unsigned more = 1U + (first >= 0xE0) + (first >= 0xF0);
    uint32_t point = first & (0x3FU >> more);
    for (unsigned i = 0; i < more; i++) {
        uint8_t next = cursor_u8(c);
        if (!utf8_continues(next))
            return false;
        point = point << 6 | (next & 0x3FU);
    }
    *out = point;
    return point >= least[more] && point <= 0x10FFFF && (point < 0xD800 || point > 0xDFFF);
}

size_t utf8_first(struct slice text, uint32_t *point)
{
    struct cursor c = cursor_over(text);
    return read_character(&c, point) ? text.size - cursor_left(&c) : 0;
}

size_t utf8_valid_bytes(struct slice text)
{
    struct cursor c = cursor_over(text);
    size_t valid = 0;
    uint32_t point;
    while (cursor_left(&c) && read_character(&c, &point))
        valid = text.size - cursor_left(&c);
    return valid;
}

size_t utf8_length(struct slice text)
{
    size_t length = 0;
    for (struct cursor c = cursor_over(text); cursor_left(&c);)
        length += !utf8_continues(cursor_u8(&c));
    return length;
}

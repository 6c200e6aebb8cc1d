/* UTF-8, which AMQP's names must be and JSON's strings are. */
#pragma once
#include "common/slice.h"

/* The length of the first character, which goes to *point. Zero if there is none, or it is malformed. */
size_t utf8_first(struct slice text, uint32_t *point);
/* The length of the longest start of `text` that is whole, well-formed characters. */
size_t utf8_valid_bytes(struct slice text);

static inline bool utf8_valid(struct slice text)
{
    return utf8_valid_bytes(text) == text.size;
}

/* True for the bytes of a character after its first. */
static inline bool utf8_continues(uint8_t byte)
{
    return (byte & 0xC0) == 0x80;
}

/* Controls, which terminals obey, the separators of lines and paragraphs, and what changes the direction of text. */
static inline bool utf8_unprintable(uint32_t point)
{
    return point < ' ' || (point >= 0x7f && point <= 0x9f) || (point >= 0x2028 && point <= 0x202e) ||
           (point >= 0x2066 && point <= 0x2069);
}

/* In characters. */
size_t utf8_length(struct slice text);

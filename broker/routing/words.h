/* The words of a topic key or pattern, which dots divide. "a." has two. */
#pragma once
#include "common/cursor.h"

struct key_words {
    struct cursor rest;
    bool more; /* At the start, it says whether an empty key has one word or none. */
};

static inline struct slice key_next_word(struct key_words *words)
{
    size_t size = 0;
    while (size < words->rest.left && words->rest.at[size] != '.')
        size++;
    words->more = size < words->rest.left;
    struct slice word = cursor_bytes(&words->rest, size);
    cursor_skip(&words->rest, words->more);
    return word;
}

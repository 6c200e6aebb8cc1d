/* State n means that the pattern's first n symbols have matched, where `%` is no symbol but lets a state stay.
 * Each state is a bit, and every byte of the text advances them all at once. */
#include "broker/filter/like.h"

#include "common/cursor.h"
#include "common/utf8.h"

#include <stdlib.h>

struct states {
    uint64_t high[16], low[16]; /* A byte enters the states that both of its halves name. */
    uint64_t stay[2];           /* On any byte, and on one that continues a character. */
};

struct like {
    size_t last;
    struct states words[];
};

static struct states *word_of(struct like *like, size_t state, uint64_t *bit)
{
    *bit = UINT64_C(1) << state % 64;
    return &like->words[state / 64];
}

static void add_byte(struct like *like, uint8_t byte)
{
    uint64_t bit;
    struct states *word = word_of(like, ++like->last, &bit);
    word->high[byte >> 4] |= bit;
    word->low[byte & 15] |= bit;
}

static void add_any_character(struct like *like)
{
    uint64_t bit;
    struct states *word = word_of(like, ++like->last, &bit);
    for (uint8_t half = 0; half < 16; half++) {
        word->high[half] |= utf8_continues((uint8_t)(half << 4)) ? 0 : bit;
        word->low[half] |= bit;
    }
    word->stay[true] |= bit;
}

static void add_any_text(struct like *like)
{
    uint64_t bit;
    struct states *word = word_of(like, like->last, &bit);
    word->stay[false] |= bit;
    word->stay[true] |= bit;
}

struct like *like_compile(struct slice pattern, struct slice escape)
{
    ASSERT(pattern.size <= LIKE_MAX_BYTES);
    struct like *like = xcalloc(1, sizeof *like + (pattern.size / 64 + 1) * sizeof(struct states));
    struct cursor c = cursor_over(pattern);
    while (cursor_left(&c)) {
        bool escaped = escape.size && slice_starts_with(slice_of(c.at, c.left), escape);
        cursor_skip(&c, escaped ? escape.size : 0);
        uint8_t byte = cursor_u8(&c);
        if (byte == '%' && !escaped)
            add_any_text(like);
        else if (byte == '_' && !escaped)
            add_any_character(like);
        else
            add_byte(like, byte);
    }
    if (cursor_ok(&c))
        return like;
    free(like);
    return NULL;
}

bool like_matches(const struct like *like, struct slice text, uint64_t *steps)
{
    uint64_t reached[LIKE_MAX_BYTES / 64 + 1];
    size_t last_word = like->last / 64;
    uint64_t goal = UINT64_C(1) << like->last % 64;
    uint64_t lasting_goal = goal & like->words[last_word].stay[false];
    for (size_t i = 0; i <= last_word; i++)
        reached[i] = i == 0;
    size_t at = 0;
    for (uint64_t alive = 1; at < text.size && alive && !(reached[last_word] & lasting_goal); at++) {
        uint8_t byte = text.data[at];
        uint64_t carry = alive = 0;
        for (size_t i = 0; i <= last_word; i++) {
            const struct states *word = &like->words[i];
            uint64_t before = reached[i];
            reached[i] = ((before << 1 | carry) & word->high[byte >> 4] & word->low[byte & 15]) |
                         (before & word->stay[utf8_continues(byte)]);
            carry = before >> 63;
            alive |= reached[i];
        }
    }
    *steps += at * (last_word + 1);
    return reached[last_word] & goal;
}

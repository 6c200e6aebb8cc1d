#include "broker/mqtt/topic.h"

#include "common/utf8.h"

static bool is_wildcard(uint8_t byte)
{
    return byte == '+' || byte == '#';
}

bool topic_name_valid(struct slice topic)
{
    for (size_t i = 0; i < topic.size; i++)
        if (is_wildcard(topic.data[i]))
            return false;
    return topic.size && topic.size <= UINT8_MAX;
}

bool topic_filter_valid(struct slice filter)
{
    for (size_t i = 0; i < filter.size; i++) {
        bool starts_level = !i || filter.data[i - 1] == '/';
        bool ends_well = i + 1 == filter.size || (filter.data[i] == '+' && filter.data[i + 1] == '/');
        if (is_wildcard(filter.data[i]) && !(starts_level && ends_well))
            return false;
    }
    return filter.size && filter.size <= UINT8_MAX;
}

struct slice topic_to_key(struct topic_room *room, struct slice topic)
{
    ASSERT(topic.size <= sizeof room->bytes);
    for (size_t i = 0; i < topic.size; i++)
        room->bytes[i] = topic.data[i] == '/' ? '.' : topic.data[i] == '+' ? '*' : topic.data[i];
    return slice_of(room->bytes, topic.size);
}

struct slice topic_from_key(struct topic_room *room, struct slice key)
{
    ASSERT(key.size <= sizeof room->bytes);
    for (size_t i = 0; i < key.size; i++)
        room->bytes[i] = key.data[i] == '.' ? '/' : !key.data[i] || is_wildcard(key.data[i]) ? '_' : key.data[i];
    for (size_t i = 0; (i += utf8_valid_bytes(slice_of(room->bytes + i, key.size - i))) < key.size;)
        room->bytes[i] = '_';
    return key.size ? slice_of(room->bytes, key.size) : SLICE("_");
}

bool topic_matches(struct slice pattern, struct slice key)
{
    struct key_words wanted = key_words_of(pattern), given = key_words_of(key);
    while (wanted.more) {
        struct slice word = key_next_word(&wanted);
        if (slice_equal(word, SLICE("#")))
            return true;
        if (!given.more || (!slice_equal(word, key_next_word(&given)) && !slice_equal(word, SLICE("*"))))
            return false;
    }
    return !given.more;
}

bool topic_hidden_from(struct slice pattern, struct slice key)
{
    return slice_starts_with(key, SLICE("$")) &&
           (slice_starts_with(pattern, SLICE("#")) || slice_starts_with(pattern, SLICE("*")));
}

/* Topics and filters as routing keys, as in RabbitMQ: "/" becomes ".", and in a filter "+" becomes "*". */
#pragma once
#include "broker/routing/words.h"

struct topic_room {
    uint8_t bytes[UINT8_MAX];
};

/* Neither may be empty or longer than a routing key. */
bool topic_name_valid(struct slice topic);
bool topic_filter_valid(struct slice filter);

/* Each takes at most 255 bytes, and its result points into *room. */
struct slice topic_to_key(struct topic_room *room, struct slice topic);
/* What no topic may have becomes "_". */
struct slice topic_from_key(struct topic_room *room, struct slice key);

/* An empty key has one word. */
static inline struct key_words key_words_of(struct slice key)
{
    return (struct key_words){cursor_over(key), true};
}

/* Whether a filter's key matches a topic's. */
bool topic_matches(struct slice pattern, struct slice key);
/* True if the pattern starts with a wildcard and the key with "$". MQTT says that those do not match. */
bool topic_hidden_from(struct slice pattern, struct slice key);

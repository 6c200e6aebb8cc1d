/* Small conversions to and from JSON. Functions that return a json_t return a new reference. */
#pragma once
#include "broker/amqp/table_json.h"
#include "common/buf.h"

json_t *value_count(uint64_t count);

/* An id in decimal, since a JSON number may not hold it. */
struct value_id {
    char text[sizeof "18446744073709551615"];
};

struct value_id value_id(uint64_t id);

/* A string without a NUL in it; one of at most 255 bytes; an array of the first kind. */
bool value_is_text(const json_t *value);
bool value_is_name(const json_t *value);
bool value_is_texts(const json_t *value);

/* Appends the words of a text, which commas or spaces divide, to an array. */
void value_add_words(json_t *array, const char *text);
/* True if the array holds this string. */
bool value_lists(const json_t *array, const char *text);

/* An object whose keys are the texts of an array, and the way to look one up. */
json_t *value_set_of(const json_t *texts);
bool value_in_set(const json_t *set, struct slice text);

/* Appends compact JSON. */
void value_dump(const json_t *value, struct buf *out);
/* NULL if the text is not JSON. */
json_t *value_load(struct slice text);

/* Appends the bytes that the text stands for. Line breaks and spaces are ignored. False if it is malformed. */
MUST_USE bool value_from_base64(struct slice text, struct buf *out);

/* Fills an empty buf with an object, or NULL, as a field table. False if it cannot be one. */
MUST_USE bool value_to_table(json_t *object, struct buf *out);

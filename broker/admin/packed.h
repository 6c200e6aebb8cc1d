/* Long lists of JSON objects in little memory. A *packed* row is the text of an object, which is about a tenth of the
 * object's size. It stands in an array in the object's place, as a string that is not UTF-8, so no input passes for it:
 *
 *   0xFF | a key to sort it by | 0xFF | the text */
#pragma once
#include "common/buf.h"

#include <jansson.h>

/* A new reference. The key is UTF-8, and may be empty. */
json_t *packed_new(const json_t *row, struct slice key);
bool packed_is(const json_t *value);
/* A new reference to the object of a packed row, or to any other value as it is. Accepts NULL. */
json_t *packed_open(json_t *value);
/* Sorts an array of packed rows by their keys. */
void packed_sort(json_t *rows);

/* As value_dump, for a value whose arrays may hold packed rows. Arrays within arrays may not. */
void packed_dump(const json_t *value, struct buf *out);
/* As value_load, with the objects in such arrays packed. It never holds more than one of them whole. */
json_t *packed_load(struct slice text);

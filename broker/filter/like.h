/* The patterns of SQL's LIKE: `%` is any text and `_` is one UTF-8 character.
 * Matching never goes back, so it takes one step for each byte of the text and each 64 bytes of the pattern. */
#pragma once
#include "common/slice.h"

enum { LIKE_MAX_BYTES = 4096 };

struct like;

/* `escape` is empty, or what makes the next character stand for itself. NULL if the pattern ends with that.
 * Release with free(). */
struct like *like_compile(struct slice pattern, struct slice escape);
/* Adds the steps that it took to *steps. */
bool like_matches(const struct like *like, struct slice text, uint64_t *steps);

/* The regular expressions (PCRE) that operators write. A match takes bounded time and memory. */
#pragma once
#include "common/error.h"
#include "common/slice.h"

struct pattern;

/* NULL, with REPLY_PRECONDITION_FAILED and the fault's place in *error, if it is not a valid expression. */
struct pattern *pattern_new(struct slice text, struct error *error);
/* Accepts NULL. */
void pattern_free(struct pattern *pattern);

/* True if it matches anywhere in the subject, taken as bytes. False also if deciding would take too long. */
bool pattern_matches(struct pattern *pattern, struct slice subject);

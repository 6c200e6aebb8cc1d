/* Taking apart what was typed. */
#pragma once
#include "common/slice.h"

/* Returns what comes before the first separator, and leaves what follows it in *rest. If there is none, it returns
 * everything and leaves *rest without a pointer. */
static inline struct slice text_cut(struct slice *rest, char separator)
{
    struct slice whole = *rest;
    const uint8_t *at = whole.size ? memchr(whole.data, separator, whole.size) : NULL;
    size_t before = at ? (size_t)(at - whole.data) : whole.size;
    *rest = at ? slice_of(at + 1, whole.size - before - 1) : (struct slice){0};
    return slice_of(whole.data, before);
}

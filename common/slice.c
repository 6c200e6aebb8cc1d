#include "common/slice.h"

#include <stdlib.h>

int slice_compare(struct slice a, struct slice b)
{
    size_t shared = min_u64(a.size, b.size);
    int order = shared ? memcmp(a.data, b.data, shared) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

struct slice slice_copy(struct slice source)
{
    uint8_t *copy = xmalloc(source.size + 1);
    if (source.size)
        memcpy(copy, source.data, source.size);
    copy[source.size] = '\0';
    return slice_of(copy, source.size);
}

void slice_free(struct slice copy)
{
    free((void *)copy.data);
}

bool slice_to_u64(struct slice digits, uint64_t *out)
{
    if (!digits.size)
        return false;
    uint64_t value = 0;
    for (size_t i = 0; i < digits.size; i++) {
        unsigned digit = digits.data[i] - (unsigned)'0';
        if (digit > 9 || value > (UINT64_MAX - digit) / 10)
            return false;
        value = value * 10 + digit;
    }
    *out = value;
    return true;
}

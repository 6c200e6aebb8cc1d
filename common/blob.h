/* A reference-counted block of bytes. It does not change once it is shared. Only the loop's thread counts references.
 */
#pragma once
#include "common/slice.h"

#include <stdlib.h>

struct blob {
    uint32_t refs;
    uint32_t size;
    uint64_t note[2]; /* Zero at first. For the one module that stores blobs, so that it writes a shared one once. */
    uint8_t data[];
};

/* One reference to `size` bytes that are not yet set. NULL if there is no memory. */
MUST_USE struct blob *blob_new(size_t size);
MUST_USE struct blob *blob_copy(struct slice bytes);

/* Changes the size of an unshared blob, which may move. False if there is no memory; the blob is then unchanged. */
MUST_USE bool blob_resize(struct blob **blob, size_t size);

static inline struct blob *blob_ref(struct blob *blob)
{
    blob->refs++;
    return blob;
}

/* Accepts NULL. */
static inline void blob_unref(struct blob *blob)
{
    if (blob && --blob->refs == 0)
        free(blob);
}

static inline struct slice blob_slice(const struct blob *blob)
{
    return slice_of(blob->data, blob->size);
}

/* A reference-counted block of bytes. It does not change once it is shared. Only the loop's thread counts references.
 */
#pragma once
#include "common/slice.h"

#include <stdlib.h>

/* Keeps a bounded amount of small blobs for reuse. A pass makes and frees thousands of messages in turn, which
 * overflows malloc's per-thread cache and would cost a fifth of their handling. */
struct blob_pool;

struct blob {
    uint32_t refs;
    uint32_t size;
    union {
        struct blob_pool *pool; /* Where it goes back to, or NULL. */
        struct blob *next;      /* While it is in the pool. */
    };
    uint64_t note[2]; /* Zero at first. For the one module that stores blobs, so that it writes a shared one once. */
    uint8_t data[];
};

struct blob_pool *blob_pool_new(void);
/* Its blobs stay valid. */
void blob_pool_free(struct blob_pool *pool);

/* One reference to `size` bytes that are not yet set. NULL if there is no memory. */
MUST_USE struct blob *blob_new(size_t size);
/* As blob_new. The pool may be NULL. */
MUST_USE struct blob *blob_from(struct blob_pool *pool, size_t size);
MUST_USE struct blob *blob_copy(struct slice bytes);

/* Changes the size of an unshared blob, which may move. False if there is no memory; the blob is then unchanged. */
MUST_USE bool blob_resize(struct blob **blob, size_t size);

static inline struct blob *blob_ref(struct blob *blob)
{
    blob->refs++;
    return blob;
}

/* The slow half of blob_unref. */
void blob_release(struct blob *blob);

/* Accepts NULL. */
static inline void blob_unref(struct blob *blob)
{
    if (blob && --blob->refs == 0)
        blob_release(blob);
}

static inline struct slice blob_slice(const struct blob *blob)
{
    return slice_of(blob->data, blob->size);
}

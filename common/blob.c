#include "common/blob.h"

/* Sizes that malloc would round to the same chunk share a class, so reuse wastes nothing. */
enum { CLASS_BYTES = 16, CLASS_SLACK_BYTES = 8, CLASSES = 256, POOL_BYTES = 2 << 20 };

/* Reuse would hide a use after free from AddressSanitizer. */
#ifdef __SANITIZE_ADDRESS__
enum { REUSE = false };
#else
enum { REUSE = true };
#endif

struct blob_pool {
    size_t refs; /* The owner's, and one for each blob that is in use. */
    size_t kept_bytes;
    struct blob *kept[CLASSES];
};

static size_t class_of(size_t size)
{
    return (sizeof(struct blob) + size - CLASS_SLACK_BYTES + CLASS_BYTES - 1) / CLASS_BYTES;
}

static size_t bytes_of(size_t class)
{
    return class * CLASS_BYTES + CLASS_SLACK_BYTES;
}

struct blob_pool *blob_pool_new(void)
{
    struct blob_pool *pool = xcalloc(1, sizeof *pool);
    pool->refs = 1;
    return pool;
}

static void empty(struct blob_pool *pool)
{
    for (size_t i = 0; i < CLASSES; i++) {
        for (struct blob *blob; (blob = pool->kept[i]);) {
            pool->kept[i] = blob->next;
            free(blob);
        }
    }
    pool->kept_bytes = 0;
}

void blob_pool_free(struct blob_pool *pool)
{
    if (LIKELY(--pool->refs))
        return;
    empty(pool);
    free(pool);
}

struct blob *blob_new(size_t size)
{
    struct blob *blob = size <= UINT32_MAX ? malloc(sizeof *blob + size) : NULL;
    if (blob)
        *blob = (struct blob){.refs = 1, .size = (uint32_t)size};
    return blob;
}

struct blob *blob_from(struct blob_pool *pool, size_t size)
{
    size_t class = class_of(min_u64(size, UINT32_MAX));
    if (!pool || class >= CLASSES)
        return blob_new(size);
    struct blob *blob = pool->kept[class];
    if (blob) {
        pool->kept[class] = blob->next;
        pool->kept_bytes -= bytes_of(class);
        __builtin_prefetch(blob->next, 1); /* It was freed a whole pass ago, and has left the nearest cache. */
    } else {
        blob = xmalloc(bytes_of(class));
    }
    pool->refs++;
    *blob = (struct blob){.refs = 1, .size = (uint32_t)size, .pool = pool};
    return blob;
}

void blob_release(struct blob *blob)
{
    struct blob_pool *pool = blob->pool;
    if (pool && REUSE) {
        /* Starting afresh keeps sizes that are no longer sent from filling the pool for good. */
        if (UNLIKELY(pool->kept_bytes > POOL_BYTES))
            empty(pool);
        size_t class = class_of(blob->size);
        blob->next = pool->kept[class];
        pool->kept[class] = blob;
        pool->kept_bytes += bytes_of(class);
    } else {
        free(blob);
    }
    if (pool)
        blob_pool_free(pool);
}

struct blob *blob_copy(struct slice bytes)
{
    struct blob *blob = blob_new(bytes.size);
    if (blob && bytes.size)
        memcpy(blob->data, bytes.data, bytes.size);
    return blob;
}

bool blob_resize(struct blob **blob, size_t size)
{
    ASSERT((*blob)->refs == 1);
    struct blob *moved = size <= UINT32_MAX ? realloc(*blob, sizeof *moved + size) : NULL;
    if (!moved)
        return false;
    if (moved->pool)
        blob_pool_free(moved->pool);
    moved->pool = NULL;
    moved->size = (uint32_t)size;
    *blob = moved;
    return true;
}

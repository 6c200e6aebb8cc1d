#include "common/blob.h"

struct blob *blob_new(size_t size)
{
    struct blob *blob = size <= UINT32_MAX ? malloc(sizeof *blob + size) : NULL;
    if (blob)
        *blob = (struct blob){.refs = 1, .size = (uint32_t)size};
    return blob;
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
    moved->size = (uint32_t)size;
    *blob = moved;
    return true;
}

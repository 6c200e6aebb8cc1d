/* Hash tables to pointers, which are never NULL: `map` from byte strings, `idmap` from integers.
 * A zeroed table is empty and holds no memory; it shrinks as it empties. Keys that a client chooses cannot be made to
 * collide, because each map has its own random seed. */
#pragma once
#include "common/slice.h"

struct map {
    void *slots;
    uint32_t count, capacity;
    uint64_t seed; /* Drawn at the first put, unless a simulation has set one to fix the order of map_next. */
};

void map_deinit(struct map *m);
void *map_get(const struct map *m, struct slice key);
/* Borrows the key's bytes until it is removed or replaced, so keep them in the value. Returns the replaced value. */
void *map_put(struct map *m, struct slice key, void *value);
/* Returns the removed value, or NULL. */
void *map_remove(struct map *m, struct slice key);
/* Yields each value once, then NULL. Start with *position = 0, and do not change the table in between. */
void *map_next(const struct map *m, size_t *position);

struct idmap {
    void *slots;
    uint32_t count, capacity;
};

void idmap_deinit(struct idmap *m);
void *idmap_get(const struct idmap *m, uint64_t key);
void *idmap_put(struct idmap *m, uint64_t key, void *value);
void *idmap_remove(struct idmap *m, uint64_t key);
void *idmap_next(const struct idmap *m, size_t *position);

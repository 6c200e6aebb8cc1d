/* Both tables probe linearly, and close the gap that a removal leaves. They differ only in what a slot holds. */
#include "common/map.h"

#include <stdlib.h>
#define XXH_INLINE_ALL /* Keys are short, so a call would cost as much as the hash. */
#include <xxhash.h>

enum { MIN_CAPACITY = 4 };

struct slot {
    uint64_t code; /* An idmap's key, or the hash of a map's key. */
    void *value;   /* NULL in a free slot. */
};

struct keyed_slot {
    struct slot slot;
    struct slice key;
};

/* A view of either table. */
struct table {
    void *slots;
    uint32_t capacity;
    size_t slot_bytes;
};

static inline struct slot *slot_at(struct table t, size_t index)
{
    return (void *)((uint8_t *)t.slots + index * t.slot_bytes);
}

/* Mixing in the capacity keeps a table's order from crowding a smaller table that is filled in that order. */
static inline size_t home_of(struct table t, uint64_t code)
{
    uint64_t mixed = (code + t.capacity) * 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93U;
    return (mixed >> 32) & (t.capacity - 1);
}

static inline size_t after(struct table t, size_t index)
{
    return (index + 1) & (t.capacity - 1);
}

/* The index of the slot that holds the entry, or of the free one that would. `key` is NULL for an idmap. */
static inline size_t probe(struct table t, uint64_t code, const struct slice *key)
{
    for (size_t index = home_of(t, code);; index = after(t, index)) {
        const struct slot *slot = slot_at(t, index);
        if (!slot->value || (slot->code == code && (!key || slice_equal(((struct keyed_slot *)slot)->key, *key))))
            return index;
    }
}

/* Frees the slot and returns what it held. */
static inline void *vacate(struct table t, size_t hole)
{
    void *value = slot_at(t, hole)->value;
    if (!value)
        return NULL;
    size_t mask = t.capacity - 1;
    for (size_t index = after(t, hole); slot_at(t, index)->value; index = after(t, index)) {
        size_t displaced = (index - home_of(t, slot_at(t, index)->code)) & mask;
        if (displaced >= ((index - hole) & mask)) {
            memcpy(slot_at(t, hole), slot_at(t, index), t.slot_bytes);
            hole = index;
        }
    }
    slot_at(t, hole)->value = NULL;
    return value;
}

/* Frees the old slots and returns the new ones. */
static void *rehash(struct table old, uint32_t capacity)
{
    struct table t = {capacity ? xcalloc(capacity, old.slot_bytes) : NULL, capacity, old.slot_bytes};
    for (size_t i = 0; capacity && i < old.capacity; i++) {
        const struct slot *slot = slot_at(old, i);
        if (!slot->value)
            continue;
        size_t index = home_of(t, slot->code);
        while (slot_at(t, index)->value)
            index = after(t, index);
        memcpy(slot_at(t, index), slot, t.slot_bytes);
    }
    free(old.slots);
    return t.slots;
}

/* Keeps the table between an eighth and three quarters full when it holds `count` entries. */
static inline void fit(struct table t, uint32_t count, void **slots, uint32_t *capacity)
{
    if (!count) {
        *capacity = 0;
    } else if (count > t.capacity / 4 * 3) {
        ASSERT(t.capacity <= UINT32_MAX / 2);
        *capacity = t.capacity ? t.capacity * 2 : MIN_CAPACITY;
    } else if (count < t.capacity / 8) {
        *capacity = t.capacity / 2;
    } else {
        return;
    }
    *slots = rehash(t, *capacity);
}

static inline void *fill(struct slot *slot, uint64_t code, void *value, uint32_t *count)
{
    ASSERT(value);
    void *replaced = slot->value;
    *slot = (struct slot){code, value};
    *count += !replaced;
    return replaced;
}

static inline void *next_value(struct table t, size_t *position)
{
    while (*position < t.capacity) {
        void *value = slot_at(t, (*position)++)->value;
        if (value)
            return value;
    }
    return NULL;
}

static inline struct table map_table(const struct map *m)
{
    return (struct table){m->slots, m->capacity, sizeof(struct keyed_slot)};
}

static inline uint64_t map_hash(const struct map *m, struct slice key)
{
    return XXH3_64bits_withSeed(key.data, key.size, m->seed);
}

void map_deinit(struct map *m)
{
    free(m->slots);
    *m = (struct map){.seed = m->seed};
}

void *map_get(const struct map *m, struct slice key)
{
    return m->count ? slot_at(map_table(m), probe(map_table(m), map_hash(m, key), &key))->value : NULL;
}

void *map_put(struct map *m, struct slice key, void *value)
{
    if (!m->seed)
        system_random(&m->seed, sizeof m->seed);
    fit(map_table(m), m->count + 1, &m->slots, &m->capacity);
    uint64_t hash = map_hash(m, key);
    struct slot *slot = slot_at(map_table(m), probe(map_table(m), hash, &key));
    ((struct keyed_slot *)slot)->key = key;
    return fill(slot, hash, value, &m->count);
}

void *map_remove(struct map *m, struct slice key)
{
    void *value = m->count ? vacate(map_table(m), probe(map_table(m), map_hash(m, key), &key)) : NULL;
    if (value)
        fit(map_table(m), --m->count, &m->slots, &m->capacity);
    return value;
}

void *map_next(const struct map *m, size_t *position)
{
    return next_value(map_table(m), position);
}

static inline struct table idmap_table(const struct idmap *m)
{
    return (struct table){m->slots, m->capacity, sizeof(struct slot)};
}

void idmap_deinit(struct idmap *m)
{
    free(m->slots);
    *m = (struct idmap){0};
}

void *idmap_get(const struct idmap *m, uint64_t key)
{
    return m->count ? slot_at(idmap_table(m), probe(idmap_table(m), key, NULL))->value : NULL;
}

void *idmap_put(struct idmap *m, uint64_t key, void *value)
{
    fit(idmap_table(m), m->count + 1, &m->slots, &m->capacity);
    return fill(slot_at(idmap_table(m), probe(idmap_table(m), key, NULL)), key, value, &m->count);
}

void *idmap_remove(struct idmap *m, uint64_t key)
{
    void *value = m->count ? vacate(idmap_table(m), probe(idmap_table(m), key, NULL)) : NULL;
    if (value)
        fit(idmap_table(m), --m->count, &m->slots, &m->capacity);
    return value;
}

void *idmap_next(const struct idmap *m, size_t *position)
{
    return next_value(idmap_table(m), position);
}

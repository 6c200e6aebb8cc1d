/* Direct exchanges: a hash table from a key to its bindings. */
#include "broker/routing/visit.h"

struct bucket {
    struct list bindings;
    uint64_t mark;
    uint8_t key[];
};

static void direct_bind(void *index, struct binding *binding)
{
    struct slice key = binding->spec.key;
    struct bucket *bucket = map_get(index, key);
    if (!bucket) {
        bucket = xcalloc(1, sizeof *bucket + key.size);
        list_init(&bucket->bindings);
        memcpy(bucket->key, key.data, key.size);
        map_put(index, slice_of(bucket->key, key.size), bucket);
    }
    list_push(&bucket->bindings, &binding->link);
    binding->place = bucket;
}

static void direct_unbind(void *index, struct binding *binding)
{
    struct map *buckets = index;
    struct bucket *bucket = binding->place;
    list_remove(&binding->link);
    if (list_empty(&bucket->bindings))
        free(map_remove(buckets, binding->spec.key));
    if (!buckets->count)
        map_deinit(buckets);
}

static void direct_match(void *index, struct slice key, struct route *route)
{
    struct bucket *bucket = map_get(index, key);
    if (bucket && route_first_visit(route, &bucket->mark))
        route_follow_all(route, &bucket->bindings);
}

const struct exchange_type direct_exchange = {
    .name = "direct",
    .by_key = true,
    .index_bytes = sizeof(struct map),
    .bind = direct_bind,
    .unbind = direct_unbind,
    .match = direct_match,
};

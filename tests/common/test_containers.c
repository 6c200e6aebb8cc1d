#include "common/list.h"
#include "common/map.h"
#include "common/ring.h"
#include "tests/common/dice.h"
#include "tests/support/suite.h"

enum { KEYS = 2000, STEPS = 100000 };

START_TEST(maps_match_the_model_as_they_grow_and_shrink)
{
    uint64_t keys[KEYS];
    void *model[KEYS] = {0};
    for (uint64_t i = 0; i < KEYS; i++)
        keys[i] = (i % 3 == 0 ? i : i % 3 == 1 ? i << 32 : i << 52 | 1);
    struct map map = {0};
    struct idmap ids = {0};
    unsigned seed = 1;
    uint32_t count = 0;
    for (unsigned step = 0; step < STEPS; step++) {
        size_t i = roll(&seed, KEYS);
        struct slice key = slice_of(&keys[i], i ? sizeof keys[i] : 0);
        ASSERT(map_get(&map, key) == model[i] && idmap_get(&ids, keys[i]) == model[i]);
        bool growing = step / 10000 % 2 == 0;
        void *value = growing && roll(&seed, 4) ? &keys[roll(&seed, KEYS)] : NULL;
        ASSERT((value ? map_put(&map, key, value) : map_remove(&map, key)) == model[i]);
        ASSERT((value ? idmap_put(&ids, keys[i], value) : idmap_remove(&ids, keys[i])) == model[i]);
        count = count + (value != NULL) - (model[i] != NULL);
        model[i] = value;
        ASSERT(map.count == count && ids.count == count && map.capacity <= 16 * count);
    }
    ck_assert_uint_lt(map.capacity, KEYS / 4);
    map_deinit(&map);
    idmap_deinit(&ids);
}

START_TEST(iteration_yields_each_value_once)
{
    uint64_t visits[KEYS] = {0};
    uint64_t keys[KEYS];
    struct map map = {0};
    struct idmap ids = {0};
    for (uint64_t i = 0; i < KEYS; i++) {
        keys[i] = i;
        map_put(&map, slice_of(&keys[i], sizeof keys[i]), &visits[i]);
        idmap_put(&ids, i, &visits[i]);
    }
    uint64_t *value;
    for (size_t position = 0; (value = map_next(&map, &position));)
        *value += 1;
    for (size_t position = 0; (value = idmap_next(&ids, &position));)
        *value += 10;
    for (uint64_t i = 0; i < KEYS; i++) {
        ASSERT(visits[i] == 11);
        map_remove(&map, slice_of(&keys[i], sizeof keys[i]));
        idmap_remove(&ids, i);
    }
    ck_assert(!map.slots && !ids.slots);
}

START_TEST(replacing_a_value_releases_the_old_key)
{
    char old[] = "key";
    char new[] = "key";
    struct map map = {0};
    map_put(&map, slice_from(old), old);
    ck_assert_ptr_eq(map_put(&map, slice_from(new), new), old);
    old[0] = 'x';
    ck_assert_ptr_eq(map_get(&map, SLICE("key")), new);
    map_deinit(&map);
}

START_TEST(rings_match_the_model)
{
    unsigned model[KEYS];
    size_t count = 0;
    struct ring ring = {0};
    unsigned seed = 1;
    for (unsigned step = 0; step < STEPS; step++) {
        size_t index = roll(&seed, count + 1);
        size_t choice = roll(&seed, 10);
        if (choice < 5 && count < KEYS) {
            index = choice < 2 ? count : index;
            *(unsigned *)(choice < 2 ? ring_push(&ring, sizeof step) : ring_insert(&ring, sizeof step, index)) = step;
            memmove(model + index + 1, model + index, (count++ - index) * sizeof *model);
            model[index] = step;
        } else if (choice < 8 && count) {
            ring_pop(&ring);
            memmove(model, model + 1, --count * sizeof *model);
        } else {
            size_t erased = min_u64(roll(&seed, 4), count - index);
            ring_erase(&ring, sizeof step, index, erased);
            count -= erased;
            memmove(model + index, model + index + erased, (count - index) * sizeof *model);
        }
        ring_trim(&ring);
        ASSERT(ring.count == count && (ring.items != NULL) == (count > 0));
        for (size_t i = 0; i < count; i++)
            ASSERT(*RING_AT(&ring, unsigned, i) == model[i]);
    }
    ring_deinit(&ring);
}

START_TEST(lists_keep_order_through_removal_and_splicing)
{
    struct list links[4] = {0};
    struct list heads[2];
    list_init(&heads[0]);
    list_init(&heads[1]);
    for (size_t i = 0; i < 4; i++)
        list_push(&heads[i / 2], &links[i]);
    list_remove(&links[1]);
    list_remove(&links[1]);
    list_splice(&heads[0], &heads[1]);
    ck_assert(list_empty(&heads[1]) && !list_linked(&links[1]));
    ck_assert_ptr_eq(list_pop(&heads[0]), &links[0]);
    ck_assert_ptr_eq(list_pop(&heads[0]), &links[2]);
    ck_assert_ptr_eq(list_pop(&heads[0]), &links[3]);
    ck_assert_ptr_null(list_pop(&heads[0]));
}

SUITE("containers", maps_match_the_model_as_they_grow_and_shrink, iteration_yields_each_value_once,
      replacing_a_value_releases_the_old_key, rings_match_the_model, lists_keep_order_through_removal_and_splicing)

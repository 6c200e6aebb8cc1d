#include "broker/session/unacked.h"
#include "tests/support/suite.h"

enum { TAGS = 3000 };

static struct handle *some_queue(void)
{
    static const uint64_t place;
    return (struct handle *)&place;
}

static void add(struct unacked *set, uint64_t tag)
{
    *unacked_add(set) = (struct unsettled){.tag = tag, .queue = some_queue(), .hold.id = tag * 7};
}

static void expect_same(const struct unacked *set, const bool *held, uint64_t last_tag)
{
    size_t position = 0;
    uint32_t count = 0;
    bool same = true;
    for (uint64_t tag = 0; tag <= last_tag + 1; tag++) {
        const struct unsettled *found = unacked_find(set, tag);
        same &= held[tag] ? found && found->hold.id == tag * 7 && found == unacked_next(set, &position) : !found;
        count += held[tag];
    }
    ck_assert(same);
    ck_assert_uint_eq(set->count, count);
}

START_TEST(agrees_with_a_model_under_gaps_removals_and_restores)
{
    for (unsigned seed = 1; seed <= 20; seed++) {
        unsigned state = seed;
        struct unacked set = {0};
        struct ring taken = {0};
        bool held[TAGS + 3] = {0};
        for (uint64_t tag = 1; tag <= TAGS; tag++) {
            held[tag] = rand_r(&state) % 8 != 0;
            if (held[tag])
                add(&set, tag);
            uint64_t victim = tag - (uint64_t)rand_r(&state) % min_u64(tag, seed * seed);
            if (held[victim]) {
                struct unsettled delivery = unacked_take(&set, unacked_find(&set, victim));
                held[victim] = false;
                if (rand_r(&state) % 16 == 0)
                    *RING_PUSH(&taken, struct unsettled) = delivery;
            }
            if (tag % 500 == 0) {
                expect_same(&set, held, tag);
                for (size_t i = 0; i < taken.count; i++)
                    held[RING_AT(&taken, struct unsettled, i)->tag] = true;
                unacked_restore(&set, &taken);
                expect_same(&set, held, tag);
            }
        }
        ring_deinit(&taken);
        unacked_deinit(&set);
    }
}
END_TEST

START_TEST(one_old_delivery_pins_no_memory)
{
    struct unacked set = {0};
    add(&set, 1);
    for (uint64_t tag = 2; tag < 100000; tag++) {
        add(&set, tag);
        unacked_take(&set, unacked_find(&set, tag));
    }
    ck_assert_uint_le(set.ring.capacity, 64);
    ck_assert_uint_eq(unacked_first(&set)->tag, 1);
    unacked_deinit(&set);
}
END_TEST

SUITE("unacked", agrees_with_a_model_under_gaps_removals_and_restores, one_old_delivery_pins_no_memory)

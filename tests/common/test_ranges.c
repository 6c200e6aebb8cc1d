#include "common/ranges.h"
#include "tests/common/dice.h"
#include "tests/support/suite.h"

enum { UNIVERSE = 6000 };

/* A set beside an array of flags that stands for the same integers, from `base` up. */
struct pair {
    struct ranges set;
    bool members[UNIVERSE];
    uint64_t base;
};

static void change(struct pair *p, bool add, size_t first, size_t last)
{
    uint64_t expected = 0;
    for (size_t i = first; i <= last; i++) {
        expected += p->members[i] != add;
        p->members[i] = add;
    }
    ASSERT((add ? ranges_add : ranges_remove)(&p->set, p->base + first, p->base + last) == expected);
}

static void change_at_random(struct pair *p, unsigned *seed, size_t universe)
{
    size_t first = roll(seed, universe);
    size_t longest = roll(seed, 1500) ? 1 + roll(seed, 2) : universe / 2;
    change(p, roll(seed, 2), first, min_u64(first + roll(seed, longest), universe - 1));
}

static void compare(const struct pair *p, size_t universe)
{
    uint64_t count = 0;
    uint64_t highest = 0;
    for (size_t i = 0; i < universe; i++) {
        count += p->members[i];
        highest = p->members[i] ? p->base + i : highest;
        uint64_t found = 0;
        ASSERT(ranges_contain(&p->set, p->base + i) == p->members[i]);
        ASSERT(ranges_previous(&p->set, p->base + i, &found) == (count > 0) && found == highest);
    }
    ck_assert_uint_eq(p->set.count, count);
    struct range next = {0};
    bool any = false;
    for (size_t i = universe; i--;) {
        if (p->members[i]) {
            next = (struct range){p->base + i, any && next.first == p->base + i + 1 ? next.last : p->base + i};
            any = true;
        }
        struct range found = {0};
        ASSERT(ranges_next(&p->set, p->base + i, &found) == any);
        ASSERT(found.first == next.first && found.last == next.last);
    }
}

static void exercise(size_t universe, unsigned steps, unsigned compare_every)
{
    for (unsigned seed = 1; seed <= 6; seed++) {
        struct pair p = {.base = seed % 2 ? 0 : UINT64_MAX - universe + 1};
        unsigned state = seed;
        for (unsigned step = 1; step <= steps; step++) {
            change_at_random(&p, &state, universe);
            if (step % compare_every == 0)
                compare(&p, universe);
        }
        for (size_t i = 0; i < universe; i++)
            change(&p, false, i * 7 % universe, i * 7 % universe);
        ck_assert(!p.set.count && !p.set.tree);
    }
}

START_TEST(small_sets_match_the_model)
{
    exercise(6, 3000, 1);
}

START_TEST(sets_of_many_leaves_match_the_model)
{
    exercise(UNIVERSE, 30000, 1500);
}

START_TEST(a_million_runs_change_at_the_ends_and_in_the_middle)
{
    enum { RUNS = 1000000 };
    struct ranges set = {0};
    for (uint64_t i = 0; i < RUNS; i++)
        ranges_add(&set, i * 4, i * 4);
    for (uint64_t i = 0; i < RUNS / 10; i++)
        ranges_add(&set, i * 7919 % RUNS * 4 + 2, i * 7919 % RUNS * 4 + 2);
    ck_assert_uint_eq(set.count, RUNS + RUNS / 10);
    uint64_t left = set.count - ranges_remove(&set, RUNS, 2 * RUNS);
    for (struct range run; ranges_next(&set, 0, &run);)
        left -= ranges_remove(&set, run.first, run.first);
    ck_assert_uint_eq(left, 0);
}

START_TEST(one_run_needs_no_memory)
{
    struct ranges set = {0};
    ranges_add(&set, 1, 3);
    ranges_add(&set, 7, 9);
    ck_assert_uint_eq(ranges_add(&set, 4, 6), 3);
    ck_assert_ptr_null(set.tree);
    ck_assert_uint_eq(ranges_add(&set, 20, 19), 0);
    ck_assert_uint_eq(ranges_remove(&set, 0, UINT64_MAX), 9);
}

START_TEST(differences_and_encodings_match_the_model)
{
    for (unsigned seed = 1; seed <= 20; seed++) {
        struct pair a = {0};
        struct pair b = {0};
        struct pair rest = {0};
        unsigned state = seed;
        for (unsigned step = 0; step < seed * seed * 10; step++)
            change_at_random(step % 2 ? &a : &b, &state, UNIVERSE);
        for (size_t i = 0; i < UNIVERSE; i++)
            rest.members[i] = a.members[i] && !b.members[i];
        ranges_difference(&a.set, &b.set, &rest.set);
        struct buf encoded = {0};
        ranges_encode(&rest.set, &encoded);
        ranges_deinit(&rest.set);
        struct cursor c = cursor_over(buf_slice(&encoded));
        ranges_decode(&c, &rest.set);
        ck_assert(cursor_done(&c));
        compare(&rest, UNIVERSE);
        buf_deinit(&encoded);
        ranges_deinit(&a.set);
        ranges_deinit(&b.set);
        ranges_deinit(&rest.set);
    }
}

static bool decodes(const uint64_t bounds[4], size_t cut)
{
    struct buf encoded = {0};
    buf_u32(&encoded, 2);
    for (size_t i = 0; i < 4; i++)
        buf_u64(&encoded, bounds[i]);
    struct cursor c = cursor_over(slice_of(encoded.data, encoded.size - cut));
    struct ranges set = {0};
    ranges_decode(&c, &set);
    ranges_deinit(&set);
    buf_deinit(&encoded);
    return cursor_ok(&c);
}

START_TEST(bad_encodings_are_refused)
{
    for (size_t cut = 0; cut <= 36; cut++)
        ck_assert(decodes((uint64_t[]){0, 2, 5, 6}, cut) == (cut == 0));
    ck_assert(!decodes((uint64_t[]){5, 6, 1, 2}, 0));
    ck_assert(!decodes((uint64_t[]){1, 5, 5, 6}, 0));
    ck_assert(!decodes((uint64_t[]){2, 1, 5, 6}, 0));
    ck_assert(!decodes((uint64_t[]){1, 2, 5, UINT64_MAX}, 0));
}

SUITE("ranges", small_sets_match_the_model, sets_of_many_leaves_match_the_model,
      a_million_runs_change_at_the_ends_and_in_the_middle, one_run_needs_no_memory,
      differences_and_encodings_match_the_model, bad_encodings_are_refused)

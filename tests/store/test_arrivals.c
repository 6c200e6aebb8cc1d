#include "broker/store/arrivals.h"
#include "tests/common/dice.h"
#include "tests/support/suite.h"

enum { START_MS = 1000000, LANES = 3, STEPS = 20000, UNKNOWN_MS = 7 };

struct model {
    struct arrivals arrivals;
    struct ranges live;
    uint64_t now_ms;
    uint64_t count[LANES], arrived_ms[LANES][STEPS + 1];
};

static void add(struct model *model, uint8_t lane)
{
    uint64_t id = entry_id(lane, ++model->count[lane]);
    model->arrived_ms[lane][entry_sequence(id)] = model->now_ms;
    ranges_add(&model->live, id, id);
    arrivals_note(&model->arrivals, &model->live, (struct arrival){id, model->now_ms});
}

static void check_entry(const struct model *model, uint64_t id)
{
    struct ranges one = {0};
    ranges_add(&one, id, id);
    uint64_t age_ms = model->now_ms - model->arrived_ms[entry_lane(id)][entry_sequence(id)];
    uint64_t stated_ms = model->now_ms - arrivals_oldest(&model->arrivals, &one, UNKNOWN_MS);
    if (stated_ms < age_ms || stated_ms > age_ms + max_u64(ARRIVAL_STEP_MS, age_ms / 16))
        ck_abort_msg("an entry of %llu ms is said to be %llu ms old", (unsigned long long)age_ms,
                     (unsigned long long)stated_ms);
}

START_TEST(ages_are_overstated_by_a_second_or_a_sixteenth_at_most)
{
    for (unsigned seed = 1; seed <= 12; seed++) {
        struct model *model = xcalloc(1, sizeof *model);
        unsigned state = seed;
        model->now_ms = START_MS;
        for (unsigned step = 0; step < STEPS; step++) {
            model->now_ms += roll(&state, 100) ? roll(&state, 1500) : 60000;
            add(model, (uint8_t)roll(&state, 1 + seed % LANES));
            struct range run;
            uint8_t lane = (uint8_t)roll(&state, LANES);
            uint64_t from = entry_id(lane, seed % 2 ? 0 : roll(&state, model->count[lane] + 1));
            if (!ranges_next(&model->live, from, &run))
                continue;
            check_entry(model, run.first);
            if (roll(&state, 4) < seed % 5)
                ranges_remove(&model->live, run.first, run.first);
        }
        ck_assert_uint_lt(model->arrivals.capacity, LANES * 500);
        arrivals_deinit(&model->arrivals);
        ranges_deinit(&model->live);
        free(model);
    }
}

START_TEST(the_oldest_entry_may_be_in_any_lane_or_have_no_mark)
{
    struct model *model = xcalloc(1, sizeof *model);
    ck_assert_uint_eq(arrivals_oldest(&model->arrivals, &model->live, UNKNOWN_MS), UINT64_MAX);
    for (uint8_t lane = LANES; lane--;) {
        model->now_ms += START_MS;
        add(model, lane);
    }
    ck_assert_uint_eq(arrivals_oldest(&model->arrivals, &model->live, UNKNOWN_MS), START_MS);
    ranges_add(&model->live, entry_id(ENTRY_LANES - 1, 1), entry_id(ENTRY_LANES - 1, 1));
    ck_assert_uint_eq(arrivals_oldest(&model->arrivals, &model->live, UNKNOWN_MS), UNKNOWN_MS);
    arrivals_deinit(&model->arrivals);
    ranges_deinit(&model->live);
    free(model);
}

SUITE("arrivals", ages_are_overstated_by_a_second_or_a_sixteenth_at_most,
      the_oldest_entry_may_be_in_any_lane_or_have_no_mark)

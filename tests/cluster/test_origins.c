#include "cluster/mirror_origins.h"
#include "tests/support/suite.h"

enum { UNKNOWN = -1 };

static int verdict_of(const struct origins *table, uint64_t session, uint64_t number)
{
    uint8_t verdict = 0;
    return origins_find(table, (struct origin){session, number}, &verdict) ? verdict : UNKNOWN;
}

static struct origins sample(void)
{
    struct origins table = {0};
    origins_record(&table, (struct origin){7, 1}, 0);
    origins_record(&table, (struct origin){7, 2}, 1);
    origins_record(&table, (struct origin){7, 3}, 2);
    origins_record(&table, (struct origin){7, 5}, 0);
    origins_record(&table, (struct origin){9, 1}, 0);
    return table;
}

static void check_sample(const struct origins *table)
{
    static const int verdicts[] = {0, 1, 2, 0, 0, UNKNOWN};
    for (size_t i = 0; i < COUNT_OF(verdicts); i++)
        ck_assert_int_eq(verdict_of(table, 7, i + 1), verdicts[i]);
    ck_assert_int_eq(verdict_of(table, 9, 1), 0);
    ck_assert_int_eq(verdict_of(table, 9, 2), UNKNOWN);
    ck_assert_int_eq(verdict_of(table, 8, 1), UNKNOWN);
}

START_TEST(a_repeat_gets_the_verdict_of_its_original)
{
    struct origins table = sample();
    check_sample(&table);
    origins_deinit(&table);
}
END_TEST

START_TEST(a_request_without_a_session_is_not_recorded)
{
    struct origins table = {0};
    origins_record(&table, (struct origin){0, 1}, 0);
    ck_assert_int_eq(verdict_of(&table, 0, 1), UNKNOWN);
}
END_TEST

START_TEST(refusals_are_kept_for_one_window)
{
    struct origins table = {0};
    origins_record(&table, (struct origin){7, 1}, 1);
    origins_record(&table, (struct origin){7, 2}, 1);
    origins_record(&table, (struct origin){7, 2 + ORIGIN_WINDOW}, 1);
    ck_assert_int_eq(verdict_of(&table, 7, 1), 0);
    ck_assert_int_eq(verdict_of(&table, 7, 2), 1);
    origins_deinit(&table);
}
END_TEST

static bool is_session(const void *wanted, uint64_t session)
{
    return session == *(const uint64_t *)wanted;
}

START_TEST(ended_sessions_are_forgotten)
{
    struct origins table = sample();
    origins_retain(&table, is_session, &(uint64_t){9});
    ck_assert_int_eq(verdict_of(&table, 7, 1), UNKNOWN);
    ck_assert_int_eq(verdict_of(&table, 9, 1), 0);
    origins_deinit(&table);
}
END_TEST

START_TEST(a_table_decodes_only_when_it_is_whole)
{
    struct origins table = sample();
    struct buf bytes = {0};
    origins_encode(&table, &bytes);
    origins_deinit(&table);
    for (size_t size = 0; size <= bytes.size; size++) {
        struct cursor c = cursor_over(slice_of(bytes.data, size));
        origins_decode(&c, &table);
        ck_assert_int_eq(cursor_done(&c), size == bytes.size);
        if (size == bytes.size)
            check_sample(&table);
        origins_deinit(&table);
    }
    buf_deinit(&bytes);
}
END_TEST

SUITE("origins", a_repeat_gets_the_verdict_of_its_original, a_request_without_a_session_is_not_recorded,
      refusals_are_kept_for_one_window, ended_sessions_are_forgotten, a_table_decodes_only_when_it_is_whole)

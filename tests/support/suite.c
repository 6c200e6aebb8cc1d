#include "tests/support/suite.h"

#include "common/slice.h"

#include <stdlib.h>

enum { HANG_TIMEOUT_S = 120 };

int suite_run(const char *name, const TTest *const *tests)
{
    Suite *suite = suite_create(name);
    TCase *tcase = tcase_create(name);
    tcase_set_timeout(tcase, HANG_TIMEOUT_S);
    for (; *tests; tests++)
        tcase_add_test(tcase, *tests);
    suite_add_tcase(suite, tcase);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    uint64_t value = otherwise;
    if (text && *text)
        ck_assert_msg(slice_to_u64(slice_from(text), &value) && value, "%s must be a positive number", name);
    return value;
}

void suite_run_seeds(uint64_t default_count, void (*run)(uint64_t seed))
{
    uint64_t first = setting("SEED", 1), count = setting("SEEDS", setting("SEED", 0) ? 1 : default_count);
    for (uint64_t i = 0; i < count; i++)
        run(first + i);
}

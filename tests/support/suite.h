/* The main function of a Check program. */
#pragma once
#include <check.h>
#include <stdint.h>

/* Runs the tests of a NULL-terminated list, each in its own process. Returns the exit status. */
int suite_run(const char *name, const TTest *const *tests);

/* Calls `run` with each of SEEDS seeds, counting from SEED. The environment may set either. With neither, there are
 * `default_count` seeds from 1; SEED alone replays one. */
void suite_run_seeds(uint64_t default_count, void (*run)(uint64_t seed));

#define SUITE(name, ...)                                                   \
    int main(void)                                                         \
    {                                                                      \
        return suite_run(name, (const TTest *const[]){__VA_ARGS__, NULL}); \
    }

/* The main function of a Check program. */
#pragma once
#include <check.h>

/* Runs the tests of a NULL-terminated list, each in its own process. Returns the exit status. */
int suite_run(const char *name, const TTest *const *tests);

#define SUITE(name, ...)                                                   \
    int main(void)                                                         \
    {                                                                      \
        return suite_run(name, (const TTest *const[]){__VA_ARGS__, NULL}); \
    }

#include "common/base.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

void assert_failed(const char *condition, const char *file, int line)
{
    (void)fprintf(stderr, "%s:%d: internal error: assertion failed: %s\n", file, line, condition);
    abort();
}

void system_failed(const char *call, int cause)
{
    (void)fprintf(stderr, "fatal: %s: %s\n", call, strerror(cause));
    abort();
}

uint64_t system_now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

void system_random(void *out, size_t size)
{
    for (size_t filled = 0; filled < size;) {
        ssize_t got = getrandom((uint8_t *)out + filled, size - filled, 0);
        if (got >= 0)
            filled += (size_t)got;
        else if (errno != EINTR)
            system_failed("getrandom", errno);
    }
}

static void *allocated(void *memory)
{
    if (!memory)
        system_failed("malloc", ENOMEM);
    return memory;
}

void *xmalloc(size_t bytes)
{
    return allocated(malloc(bytes ? bytes : 1));
}

void *xcalloc(size_t count, size_t bytes)
{
    return allocated(calloc(count ? count : 1, bytes ? bytes : 1));
}

void *xrealloc(void *old, size_t bytes)
{
    return allocated(realloc(old, bytes ? bytes : 1));
}

char *xstrdup(const char *text)
{
    return allocated(strdup(text));
}

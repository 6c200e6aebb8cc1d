/* Assertions, allocation that cannot fail, and the few macros that every module needs. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define UNUSED __attribute__((unused))
#define COLD __attribute__((cold)) /* The paths that call it are rare, and are kept out of the others' way. */
/* For small functions on the message path, which the compiler stops inlining once a program is large. */
#define INLINE static inline __attribute__((always_inline))
/* For a function of the message path that calls little else: all of that is inlined into it. */
#define FLAT __attribute__((flatten))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* A failed assertion means that our own code is wrong. It stays on in release builds. */
#define ASSERT(condition) (LIKELY(condition) ? (void)0 : assert_failed(#condition, __FILE__, __LINE__))
_Noreturn void assert_failed(const char *condition, const char *file, int line);

/* Aborts, naming the system call that refused something we cannot run without, and its errno value. */
_Noreturn void system_failed(const char *call, int cause);

/* Unpredictable bytes from the kernel. Code that has a loop uses loop_random. */
void system_random(void *out, size_t size);

/* Monotonic time, for what happens off the loop. Code on the loop uses loop_now_ms. */
uint64_t system_now_us(void);

/* For sizes that we chose or have bounded. They abort when memory runs out. Release with free(). */
__attribute__((returns_nonnull, malloc)) void *xmalloc(size_t bytes);
__attribute__((returns_nonnull, malloc)) void *xcalloc(size_t count, size_t bytes);
__attribute__((returns_nonnull)) void *xrealloc(void *old, size_t bytes);
__attribute__((returns_nonnull, malloc)) char *xstrdup(const char *text);

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

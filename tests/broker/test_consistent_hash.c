/* The consistent-hash exchange type, with bindings that stand in for the router's. */
#include "broker/routing/index.h"
#include "tests/common/dice.h"
#include "tests/support/suite.h"

#include <math.h>

enum { MOST = 200, KEYS = 3000 };

struct shards {
    struct exchange exchange;
    struct binding bindings[MOST];
    char names[MOST][16];
};

/* Notes the choice where the router would count its queues. */
void route_follow(struct route *route, const struct binding *binding)
{
    route->count = binding->identity;
}

static void bind_queue(struct shards *r, size_t queue, const char *weight)
{
    (void)snprintf(r->names[queue], sizeof r->names[queue], "queue-%zu", queue);
    r->bindings[queue] =
        (struct binding){.source = &r->exchange,
                         .spec = {.destination = slice_from(r->names[queue]), .key = slice_from(weight)},
                         .identity = queue};
    if (!r->exchange.bindings++)
        r->exchange.index = xcalloc(1, consistent_hash_exchange.index_bytes);
    consistent_hash_exchange.bind(r->exchange.index, &r->bindings[queue]);
}

static void unbind_queue(struct shards *r, size_t queue)
{
    consistent_hash_exchange.unbind(r->exchange.index, &r->bindings[queue]);
    r->bindings[queue].source = NULL;
    if (!--r->exchange.bindings)
        free(r->exchange.index);
}

static void unbind_all(struct shards *r)
{
    for (size_t queue = 0; queue < MOST; queue++)
        if (r->bindings[queue].source)
            unbind_queue(r, queue);
}

static size_t home_of(const struct shards *r, unsigned key)
{
    char text[16];
    struct route route = {0};
    (void)snprintf(text, sizeof text, "%u", key);
    consistent_hash_exchange.match(r->exchange.index, slice_from(text), &route);
    return route.count;
}

static const char *const weights[] = {"1", "2", "3", "10"};

START_TEST(the_mapping_is_that_of_earlier_releases)
{
    struct shards r = {0};
    char homes[41] = "";
    for (size_t queue = 0; queue < 10; queue++)
        bind_queue(&r, queue, weights[queue % 3]);
    for (unsigned key = 0; key + 1 < sizeof homes; key++)
        homes[key] = (char)('0' + home_of(&r, key));
    ck_assert_str_eq(homes, "2380242928465416454756281553808355521998");
    unbind_all(&r);
}

START_TEST(shares_are_within_chance_of_the_weights)
{
    static const size_t sizes[] = {4, MOST};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct shards r = {0};
        unsigned counts[MOST] = {0};
        for (size_t queue = 0; queue < sizes[i]; queue++)
            bind_queue(&r, queue, weights[queue % 4]);
        for (unsigned key = 0; key < 100000; key++)
            counts[home_of(&r, key)]++;
        for (size_t queue = 0; queue < sizes[i]; queue++) {
            double expected = 100000 * strtod(weights[queue % 4], NULL) / (4 * (double)sizes[i]);
            ck_assert_double_eq_tol(counts[queue], expected, 4.5 * sqrt(expected));
        }
        unbind_all(&r);
    }
}

/* Forty queues come and go, so that the count passes that above which winners are remembered. */
static void change_bindings(uint64_t first_seed)
{
    unsigned seed = (unsigned)first_seed;
    struct shards r = {0};
    struct shards fresh = {0};
    size_t homes[KEYS] = {0};
    bind_queue(&r, 0, "1");
    for (int step = 0; step < 100; step++) {
        size_t queue = 1 + roll(&seed, 40);
        bool leaving = r.bindings[queue].source;
        if (leaving)
            unbind_queue(&r, queue);
        else
            bind_queue(&r, queue, weights[roll(&seed, 4)]);
        for (unsigned key = 0; key < KEYS; key++) {
            size_t home = home_of(&r, key);
            if (!r.bindings[home].source || (home != homes[key] && (leaving ? homes[key] : home) != queue))
                ck_abort_msg("key %u went from %zu to %zu when %zu changed", key, homes[key], home, queue);
            homes[key] = home;
        }
    }
    for (size_t queue = MOST; queue--;)
        if (r.bindings[queue].source)
            bind_queue(&fresh, queue, (const char *)r.bindings[queue].spec.key.data);
    for (unsigned key = 0; key < KEYS; key++)
        ck_assert_uint_eq(home_of(&fresh, key), homes[key]);
    unbind_all(&fresh);
    unbind_all(&r);
}

START_TEST(a_change_moves_only_the_keys_of_its_queue_and_history_does_not_count)
{
    suite_run_seeds(3, change_bindings);
}

SUITE("consistent hash", the_mapping_is_that_of_earlier_releases, shares_are_within_chance_of_the_weights,
      a_change_moves_only_the_keys_of_its_queue_and_history_does_not_count)

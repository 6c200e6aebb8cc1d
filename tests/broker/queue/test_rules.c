#include "broker/amqp/table.h"
#include "broker/queue/rules.h"
#include "tests/support/suite.h"

#include <stddef.h>

enum { ARGUMENT, POLICY, OPERATOR, SOURCES };

/* Takes over the JSON objects, any of which but the arguments may be NULL. */
static struct rules rules_of(json_t *arguments, json_t *user, json_t *operators, uint64_t owner)
{
    struct buf table = {0};
    const char *name;
    json_t *value;
    json_object_foreach(arguments, name, value) {
        if (json_is_integer(value))
            table_put_integer(&table, slice_from(name), json_integer_value(value));
        else
            table_put_text(&table, slice_from(name), slice_from(json_string_value(value)));
    }
    struct rules rules;
    rules_init(&rules, &(struct queue_spec){.arguments = buf_slice(&table), .owner = owner},
               (struct queue_policy){user, operators});
    buf_deinit(&table);
    json_decref(arguments);
    json_decref(user);
    json_decref(operators);
    return rules;
}

static struct rules parse(const char *arguments, const char *user, const char *operators)
{
    return rules_of(json_loads(arguments, 0, NULL), json_loads(user, 0, NULL), json_loads(operators, 0, NULL), 0);
}

/* Each source gives one of three values, or nothing. */
static void expect_lowest(const char *argument, size_t offset, unsigned choices)
{
    const int64_t values[] = {0, 7, MESSAGE_MAX_TTL_MS};
    json_t *sources[SOURCES];
    uint64_t lowest = RULE_NONE;
    for (size_t i = 0; i < SOURCES; i++, choices /= 4) {
        sources[i] = json_object();
        if (choices % 4 == COUNT_OF(values))
            continue;
        json_object_set_new(sources[i], i == ARGUMENT ? argument : argument + 2, json_integer(values[choices % 4]));
        lowest = min_u64(lowest, (uint64_t)values[choices % 4]);
    }
    struct rules rules = rules_of(sources[ARGUMENT], sources[POLICY], sources[OPERATOR], 0);
    uint64_t found;
    memcpy(&found, (const char *)&rules + offset, sizeof found);
    ck_assert_uint_eq(found, lowest);
    rules_deinit(&rules);
}

START_TEST(lowest_number_wins_whoever_gives_it)
{
    for (unsigned choices = 0; choices < 4 * 4 * 4; choices++) {
        expect_lowest("x-message-ttl", offsetof(struct rules, ttl_ms), choices);
        expect_lowest("x-expires", offsetof(struct rules, expires_ms), choices);
        expect_lowest("x-max-length", offsetof(struct rules, max_length), choices);
        expect_lowest("x-max-length-bytes", offsetof(struct rules, max_bytes), choices);
        expect_lowest("x-delivery-limit", offsetof(struct rules, delivery_limit), choices);
        expect_lowest("x-consumer-timeout", offsetof(struct rules, consumer_timeout_ms), choices);
    }
}

START_TEST(text_comes_from_the_argument_then_the_operator_then_the_policy)
{
    const char *const names[SOURCES] = {"drop-head", "reject-publish", "reject-publish-dlx"};
    const enum overflow modes[SOURCES] = {OVERFLOW_DROP_HEAD, OVERFLOW_REJECT, OVERFLOW_REJECT_AND_DEAD_LETTER};
    for (unsigned given = 1; given < 1 << SOURCES; given++) {
        json_t *sources[SOURCES];
        for (size_t i = 0; i < SOURCES; i++)
            sources[i] =
                json_pack("{ss*}", i == ARGUMENT ? "x-overflow" : "overflow", given >> i & 1 ? names[i] : NULL);
        struct rules rules = rules_of(sources[ARGUMENT], sources[POLICY], sources[OPERATOR], 0);
        ck_assert(rules.overflow == modes[given >> ARGUMENT & 1 ? ARGUMENT : given >> OPERATOR ? OPERATOR : POLICY]);
        rules_deinit(&rules);
    }
}

START_TEST(empty_name_differs_from_none)
{
    struct rules rules = parse("{\"x-dead-letter-exchange\": \"\"}", "{\"dead-letter-exchange\": \"other\"}", "");
    ck_assert(rules.dead_letter_exchange.data && !rules.dead_letter_exchange.size && !rules.dead_letter_key.data);
    rules_deinit(&rules);
}

static uint64_t delivery_limit(const char *arguments, const char *user)
{
    struct rules rules = parse(arguments, user, "");
    rules_deinit(&rules);
    return rules.delivery_limit;
}

START_TEST(default_delivery_limit_never_discards)
{
    const char *quorum = "{\"x-queue-type\": \"quorum\"}", *dead_letters = "{\"dead-letter-exchange\": \"x\"}";
    ck_assert_uint_eq(delivery_limit(quorum, dead_letters), 20);
    ck_assert_uint_eq(delivery_limit(quorum, ""), RULE_NONE);
    ck_assert_uint_eq(delivery_limit("{}", dead_letters), RULE_NONE);
    ck_assert_uint_eq(delivery_limit("{\"x-queue-type\": \"quorum\", \"x-delivery-limit\": -1}", dead_letters),
                      RULE_NONE);
    ck_assert_uint_eq(delivery_limit("{\"x-delivery-limit\": -1}", "{\"delivery-limit\": 30}"), 30);
}

static size_t copies(struct rules rules)
{
    rules_deinit(&rules);
    return rules.copies;
}

START_TEST(mirroring_policies_apply_to_shared_classic_queues)
{
    const char *all = "{\"ha-mode\": \"all\"}", *two = "{\"ha-mode\": \"exactly\", \"ha-params\": 2}";
    ck_assert_uint_eq(copies(parse("{}", "", "")), 1);
    ck_assert_uint_eq(copies(parse("{}", all, "{\"max-length\": 1}")), CLUSTER_MAX_MEMBERS);
    ck_assert_uint_eq(copies(parse("{}", all, two)), 2);
    ck_assert_uint_eq(copies(parse("{\"x-queue-type\": \"quorum\"}", two, "")), 3);
    ck_assert_uint_eq(copies(rules_of(json_object(), json_loads(all, 0, NULL), NULL, 1)), 1);
}

SUITE("rules", lowest_number_wins_whoever_gives_it, text_comes_from_the_argument_then_the_operator_then_the_policy,
      empty_name_differs_from_none, default_delivery_limit_never_discards,
      mirroring_policies_apply_to_shared_classic_queues)

/* Filters, by example and against SQLite's reading of the same expressions. */
#include "broker/amqp/properties.h"
#include "broker/amqp/reply.h"
#include "broker/amqp/table.h"
#include "broker/filter/filter.h"
#include "broker/filter/like.h"
#include "tests/common/dice.h"
#include "tests/support/suite.h"

#include <sqlite3.h>

enum { NOW_MS = 5000000 };

static struct filter *compile_expression(const char *text, struct error *error)
{
    struct buf arguments = {0};
    struct filter *filter;
    table_put_text(&arguments, SLICE("x-stream-filter-expression"), slice_from(text));
    bool valid = filter_compile(buf_slice(&arguments), &filter, error);
    ck_assert(valid == (filter != NULL));
    buf_deinit(&arguments);
    return filter;
}

static bool passes(const struct filter *filter, struct slice headers)
{
    struct properties properties = {.present = PROPERTY_HEADERS | PROPERTY_PRIORITY | PROPERTY_TYPE |
                                               PROPERTY_TIMESTAMP | PROPERTY_EXPIRATION,
                                    .headers = headers,
                                    .priority = 7,
                                    .type = SLICE("order"),
                                    .expiration = SLICE("250"),
                                    .timestamp = 4000};
    struct buf wire = {0};
    properties_encode(&properties, &wire);
    struct message message = {SLICE("shop"), SLICE("eu.paid"), buf_slice(&wire), .ttl_ms = 250, .expires = true};
    int64_t budget = 0;
    bool matches = filter_matches(filter, &message, NOW_MS, &budget);
    ck_assert_int_lt(budget, 0);
    buf_deinit(&wire);
    return matches;
}

static bool holds(const char *text, struct slice headers)
{
    struct error error = {0};
    struct filter *filter = compile_expression(text, &error);
    ck_assert_msg(filter, "%s: %s", text, error.text);
    bool result = passes(filter, headers);
    filter_free(filter);
    return result;
}

/* 'T', 'F', or '?' if neither it nor its negation holds. */
static char verdict(const char *text, struct slice headers)
{
    struct buf negation = {0};
    buf_printf(&negation, "NOT (%s)", text);
    bool yes = holds(text, headers);
    bool no = holds((const char *)negation.data, headers);
    ck_assert_msg(!(yes && no), "%s is both true and false", text);
    buf_deinit(&negation);
    return "?TF"[yes + 2 * no];
}

static void assert_refused(const char *text, const char *expected)
{
    struct error error = {0};
    ck_assert_msg(!compile_expression(text, &error), "%s was accepted", text);
    ck_assert_int_eq(error.code, REPLY_PRECONDITION_FAILED);
    ck_assert_msg(strstr(error.text, expected), "%.80s gave: %s", text, error.text);
}

START_TEST(expressions_mean_what_the_manual_says)
{
    static const char *const cases[] = {
        "T region = 'eu'",
        "T region = \"eu\" and headers.region <> 'us' AND a.region != 'EU'",
        "T\tregion\r\n=\n'eu' ",
        "? Region = 'eu'",
        "T [x-it]]s] = 'it''s ü' AND [x-it]]s] LIKE '%s _' AND [in] IS NULL",
        "T small = -3 AND small < -2.5 AND - -3 = -small AND 1 - small * 2 = 7 AND 7 / 2 = 3.5 AND 7 % 4 = 3",
        "T big = 9007199254740993 AND big <> 9007199254740992 AND big - 1 = 9007199254740992",
        "T price = 19.99 AND price BETWEEN 1e1 AND 2.0E+1 AND half = .5 AND time = 60",
        "? nan = nan OR nan <> 1",
        "? 1 / 0 > 0 OR 1 % 0 = 0",
        "T paid AND paid = TRUE AND NOT paid = false",
        "? region",
        "? region = 1 OR small = '-3' OR small LIKE '%' OR list = list OR region + 1 = 1",
        "T void IS NULL AND absent IS NULL AND list IS NOT NULL",
        "T absent = 1 OR TRUE",
        "F absent = 1 AND FALSE",
        "T region IN (1, absent, 'eu')",
        "? region NOT IN ('us', absent)",
        "F 5 BETWEEN 6 AND absent",
        "T region > 'e' AND region < 'ev'",
        "T '50%' LIKE '50ü%' ESCAPE 'ü' AND '500' NOT LIKE '50\\%' ESCAPE '\\'",
        "T properties.type = 'order' AND p.priority = 7 AND header.priority = 7 AND p.expiration = 250",
        "T p.exchange = 'shop' AND p.routing_key LIKE 'eu.%' AND p.message_id IS NULL AND type IS NULL",
        "T p.timestamp = 4000 AND p.creation_time = UTC() - 1000000 AND p.delivery_mode IS NULL",
    };
    struct buf headers = {0};
    table_put_text(&headers, SLICE("region"), SLICE("eu"));
    table_put_text(&headers, SLICE("region"), SLICE("a repeat"));
    table_put_text(&headers, SLICE("x-it]s"), SLICE("it's ü"));
    table_put(&headers, SLICE("small"), (struct field){'b', SLICE("\xfd")});
    table_put_integer(&headers, SLICE("big"), 9007199254740993);
    table_put(&headers, SLICE("price"), (struct field){'D', SLICE("\x02\x00\x00\x07\xcf")});
    table_put(&headers, SLICE("half"), (struct field){'f', SLICE("\x3f\x00\x00\x00")});
    table_put(&headers, SLICE("nan"), (struct field){'f', SLICE("\x7f\xc0\x00\x00")});
    table_put_timestamp(&headers, SLICE("time"), 60);
    table_put_bool(&headers, SLICE("paid"), true);
    table_put(&headers, SLICE("void"), (struct field){'V', SLICE("")});
    table_put(&headers, SLICE("list"), (struct field){'A', SLICE("")});
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ck_assert_msg(verdict(cases[i] + 1, buf_slice(&headers)) == cases[i][0], "not %s", cases[i]);
    buf_deinit(&headers);
}

START_TEST(a_mistake_is_refused_with_its_position)
{
    static const char *const cases[][2] = {
        {"", "position 1: expected a name or a value, found the end"},
        {"a = 1 AND", "position 10: expected a name or a value, found the end"},
        {"a == 1", "position 4: expected a name or a value, found ="},
        {"a = 1 b", "position 7: expected an operator or the end, found b"},
        {"a < b < c", "position 7: expected an operator or the end, found <"},
        {"'üü' = a § 2", "position 10: expected an operator or the end, found §"},
        {"(a = 1", "position 7: expected ), found the end"},
        {"a = 'b", "position 5: this ' is never closed"},
        {"[a = 1", "position 1: this [ is never closed"},
        {"a = NULL", "position 5: nothing compares with NULL"},
        {"a = 1x", "position 5: expected a decimal number, found 1x"},
        {"a = 0x10", "position 5: expected a decimal number"},
        {"a = 1e999", "position 5: expected a decimal number"},
        {"a IN ()", "position 7: expected a name or a value, found )"},
        {"a NOT NULL", "position 7: expected IN, BETWEEN or LIKE, found NULL"},
        {"a IS 1", "position 6: expected NULL, found 1"},
        {"a BETWEEN 1 OR 2", "position 13: expected AND, found OR"},
        {"a LIKE b", "position 8: expected a pattern in quotes, found b"},
        {"a LIKE 'b' ESCAPE 'cd'", "position 19: expected one character in quotes"},
        {"a LIKE 'b!' ESCAPE '!'", "position 8: the pattern ends with its escape character"},
        {"p.colour = 1", "position 3: there is no property colour"},
        {"order.id = 1", "position 1: expected headers or properties before the dot"},
        {"lower(a) = 1", "position 1: there is no function lower"},
        {"a + 1", "position 1: expected a condition, found a number"},
        {"a AND (1 + 1)", "position 7: expected a condition, found a number"},
        {"x-region + 'eu' = 1", "position 12: expected a number, found a text"},
        {"p.priority = '5'", "position 14: expected a number, found a text"},
        {"a = '\xff'", "position 6: it is not UTF-8"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static const char *repeat(struct buf *text, const char *before, size_t count, const char *middle, const char *after)
{
    text->size = 0;
    for (size_t i = 0; i < count; i++)
        buf_printf(text, "%s", before);
    buf_printf(text, "%s", middle);
    for (size_t i = 0; i < count; i++)
        buf_printf(text, "%s", after);
    return (const char *)text->data;
}

START_TEST(limits_hold_exactly)
{
    struct buf text = {0};
    ck_assert(holds(repeat(&text, "(", 32, "TRUE", ")"), SLICE("")));
    assert_refused(repeat(&text, "(", 33, "TRUE", ")"), "position 33: it is nested more than 32 deep");
    assert_refused(repeat(&text, "NOT ", 1000, "TRUE", ""), "nested more than 32 deep");
    assert_refused(repeat(&text, "-", 4000, "1 = 1", ""), "nested more than 32 deep");
    ck_assert(holds(repeat(&text, "1+", 2045, "0=2045", ""), SLICE("")));
    assert_refused(repeat(&text, "1+", 2045, "0=2045 ", ""), "longer than 4096 bytes");

    struct buf headers = {0};
    table_put_bool(&headers, SLICE("h63"), true);
    repeat(&text, "", 0, "h0", "");
    for (unsigned i = 1; i < 64; i++)
        buf_printf(&text, " OR h%u OR h0", i);
    ck_assert(holds((const char *)text.data, buf_slice(&headers)));
    buf_printf(&text, " OR h64");
    assert_refused((const char *)text.data, "more than 64 headers");
    buf_deinit(&headers);
    buf_deinit(&text);
}

START_TEST(like_takes_steps_in_proportion_to_its_text)
{
    struct buf pattern = {0};
    struct buf text = {0};
    repeat(&pattern, "%a_", 1000, "%b", "");
    repeat(&text, "a", 10000, "", "");
    struct like *like = like_compile(buf_slice(&pattern), SLICE(""));
    uint64_t steps = 0;
    ck_assert(!like_matches(like, buf_slice(&text), &steps));
    ck_assert_uint_le(steps, text.size * (pattern.size / 64 + 1));
    buf_printf(&text, "b");
    ck_assert(like_matches(like, buf_slice(&text), &steps));
    free(like);
    buf_deinit(&pattern);
    buf_deinit(&text);
}

START_TEST(like_agrees_with_sqlite)
{
    static const char *const characters[] = {"a", "b", "é", "è", "😎", "%", "_", "!"};
    unsigned seed = 1;
    unsigned matched = 0;
    for (unsigned round = 0; round < 20000; round++) {
        struct buf pattern = {0};
        struct buf text = {0};
        buf_printf(&pattern, "%s", "");
        buf_printf(&text, "%s", "");
        size_t length = roll(&seed, round % 10 ? 6 : 150);
        for (size_t i = 0; i < length; i++) {
            size_t kind = roll(&seed, 8);
            const char *character = characters[roll(&seed, COUNT_OF(characters))];
            buf_printf(&pattern, "%s%s", kind == 0 ? "%" : kind == 1 ? "_" : "!", kind > 1 ? character : "");
            for (size_t count = kind && roll(&seed, length + 1) ? 1 : roll(&seed, 3); count; count--)
                buf_printf(&text, "%s", character);
        }
        struct like *like = like_compile(buf_slice(&pattern), SLICE("!"));
        uint64_t steps = 0;
        bool expected = !sqlite3_strlike((const char *)pattern.data, (const char *)text.data, '!');
        if (like_matches(like, buf_slice(&text), &steps) != expected)
            ck_abort_msg("'%s' LIKE '%s' is not %d", text.data, pattern.data, expected);
        matched += expected;
        free(like);
        buf_deinit(&pattern);
        buf_deinit(&text);
    }
    ck_assert(matched > 4000 && matched < 16000);
}

/* Expands a symbol of a grammar in which C is a condition, # a number and $ a text. Its columns are m, n, s and t. */
static void generate(char symbol, unsigned depth, unsigned *seed, struct buf *out)
{
    static const char *const conditions[] = {
        "# = #",       "# <> #",        "# < #",           "# >= #",        "$ <= $",       "$ > $",
        "$ != $",      "# is null",     "$ is not null",   "# in (#, #)",   "$ not in ($)", "# between # and #",
        "$ like 'a%'", "$ like '%_b%'", "$ not like '__'", "C and C",       "C or C",       "not C",
        "(C)",         "C or C and C",  "not (C or C)",    "(C or C) and C"};
    static const char *const numbers[] = {"m", "n", "0", "1", "2.5", "# + #", "# - #", "# * #", "(#)", "- #"};
    static const char *const texts[] = {"s", "t", "'a'", "'ab'", "''"};
    const char *rule = symbol == 'C'   ? conditions[roll(seed, depth ? COUNT_OF(conditions) : 15)]
                       : symbol == '#' ? numbers[roll(seed, depth ? COUNT_OF(numbers) : 5)]
                                       : texts[roll(seed, COUNT_OF(texts))];
    for (; *rule; rule++) {
        if (strchr("C#$", *rule))
            generate(*rule, depth ? depth - 1 : 0, seed, out);
        else
            buf_printf(out, "%c", *rule);
    }
}

static void compare_with_sqlite(uint64_t first_seed)
{
    static const char *const texts[] = {"", "a", "ab", "bb"};
    unsigned seed = (unsigned)first_seed;
    sqlite3 *db;
    ck_assert_int_eq(sqlite3_open(":memory:", &db), SQLITE_OK);
    for (unsigned round = 0; round < 1000; round++) {
        struct buf text = {0};
        struct buf query = {0};
        struct buf headers = {0};
        sqlite3_stmt *statement;
        generate('C', 3, &seed, &text);
        buf_printf(&query, "SELECT %s FROM (SELECT ? AS m, ? AS n, ? AS s, ? AS t)", text.data);
        ck_assert_int_eq(sqlite3_prepare_v2(db, (const char *)query.data, -1, &statement, NULL), SQLITE_OK);
        for (int column = 0; column < 4; column++) {
            size_t choice = roll(&seed, 5);
            if (choice < 4 && column < 2) {
                table_put_integer(&headers, slice_of(&"mnst"[column], 1), (int64_t)choice - 1);
                sqlite3_bind_int(statement, column + 1, (int)choice - 1);
            } else if (choice < 4) {
                table_put_text(&headers, slice_of(&"mnst"[column], 1), slice_from(texts[choice]));
                sqlite3_bind_text(statement, column + 1, texts[choice], -1, SQLITE_STATIC);
            }
        }
        ck_assert_int_eq(sqlite3_step(statement), SQLITE_ROW);
        char expected = "FT?"[sqlite3_column_type(statement, 0) == SQLITE_NULL ? 2 : sqlite3_column_int(statement, 0)];
        ck_assert_msg(verdict((const char *)text.data, buf_slice(&headers)) == expected, "%s is not %c",
                      sqlite3_expanded_sql(statement), expected);
        sqlite3_finalize(statement);
        buf_deinit(&headers);
        buf_deinit(&query);
        buf_deinit(&text);
    }
    sqlite3_close(db);
}

START_TEST(random_expressions_agree_with_sqlite)
{
    suite_run_seeds(4, compare_with_sqlite);
}

/* Which of four messages pass: those with the values "a", "b" and 1, and one with none. */
static void assert_selects(struct buf *arguments, const char *expected)
{
    const struct field values[] = {{'S', SLICE("a")}, {'S', SLICE("b")}, {'b', SLICE("\1")}};
    struct filter *filter;
    struct error error;
    ck_assert(filter_compile(buf_slice(arguments), &filter, &error));
    for (size_t i = 0; i <= COUNT_OF(values); i++) {
        struct buf headers = {0};
        if (i < COUNT_OF(values))
            table_put(&headers, SLICE("x-stream-filter-value"), values[i]);
        ck_assert_int_eq(!filter || passes(filter, buf_slice(&headers)) ? 'y' : '-', expected[i]);
        buf_deinit(&headers);
    }
    filter_free(filter);
}

START_TEST(values_select_exactly)
{
    struct buf arguments = {0};
    assert_selects(&arguments, "yyyy");
    table_put_text(&arguments, SLICE("x-stream-filter"), SLICE("a"));
    assert_selects(&arguments, "y---");
    table_put_bool(&arguments, SLICE("x-stream-match-unfiltered"), true);
    assert_selects(&arguments, "y-yy");
    table_put_text(&arguments, SLICE("x-stream-filter-expression"), SLICE("[x-stream-filter-value] IS NOT NULL"));
    assert_selects(&arguments, "y-y-");
    arguments.size = 0;
    table_put(&arguments, SLICE("x-stream-filter"), (struct field){'A', SLICE("S\0\0\0\1bS\0\0\0\1a")});
    assert_selects(&arguments, "yy--");
    buf_deinit(&arguments);
}

START_TEST(arguments_of_the_wrong_type_are_refused)
{
    static const char *const names[] = {"x-stream-filter", "x-stream-match-unfiltered", "x-stream-filter-expression"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct buf arguments = {0};
        struct filter *filter;
        struct error error;
        table_put(&arguments, slice_from(names[i]), (struct field){'A', SLICE("b\1")});
        ck_assert(!filter_compile(buf_slice(&arguments), &filter, &error) && !filter);
        ck_assert_ptr_nonnull(strstr(error.text, names[i]));
        buf_deinit(&arguments);
    }
}

SUITE("filter", expressions_mean_what_the_manual_says, a_mistake_is_refused_with_its_position, limits_hold_exactly,
      like_takes_steps_in_proportion_to_its_text, like_agrees_with_sqlite, random_expressions_agree_with_sqlite,
      values_select_exactly, arguments_of_the_wrong_type_are_refused)

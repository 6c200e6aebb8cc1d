#include "broker/amqp/table.h"
#include "broker/amqp/table_json.h"
#include "common/utf8.h"
#include "tests/broker/amqp/dice.h"
#include "tests/support/suite.h"

#define FIELD(type, bytes) ((struct field){type, SLICE(bytes)})

static void roll_items(struct dice *dice, uint8_t container, unsigned depth, struct buf *out)
{
    static const char types[] = "bBsuIilLfdtVDTSxAF";
    static const uint8_t widths[] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 1, 0, 5, 8, 3, 9, 0, 0};
    for (uint32_t count = roll(dice, 6); count > 0; count--) {
        uint32_t pick = roll(dice, COUNT_OF(widths));
        uint8_t type = (uint8_t)types[pick];
        struct buf bytes = {0};
        roll_bytes(dice, widths[pick], &bytes);
        if ((type == 'A' || type == 'F') && depth < 4)
            roll_items(dice, type, depth + 1, &bytes);
        if (container == 'F')
            table_put(out, slice_of(types, roll(dice, 5)), (struct field){type, buf_slice(&bytes)});
        else
            array_put(out, (struct field){type, buf_slice(&bytes)});
        buf_deinit(&bytes);
    }
}

static void check_cut(struct slice table, size_t size, bool between_fields)
{
    uint8_t *cut = exact_copy(table, size);
    struct field part = {'F', slice_of(cut, size)};
    ck_assert(table_valid(part.bytes) == between_fields);
    ck_assert(!field_equal(part, (struct field){'F', table}));
    json_decref(table_to_json(part.bytes));
    free(cut);
}

START_TEST(random_tables_survive_copying_and_are_valid_only_when_cut_between_fields)
{
    for (int seed = 0; seed < 200; seed++) {
        struct dice dice = dice_seeded(seed);
        struct buf table = {0};
        struct buf copy = {0};
        roll_items(&dice, 'F', 1, &table);
        struct cursor c = cursor_over(buf_slice(&table));
        struct slice name;
        struct field value;
        while (table_next(&c, &name, &value)) {
            size_t start = copy.size;
            table_put(&copy, name, value);
            for (size_t size = start; size < copy.size; size++)
                check_cut(buf_slice(&table), size, size == start);
        }
        ck_assert_msg(table_valid(buf_slice(&table)) && slice_equal(buf_slice(&table), buf_slice(&copy)), "seed %d",
                      seed);
        ck_assert(field_equal((struct field){'F', buf_slice(&table)}, (struct field){'F', buf_slice(&copy)}));
        buf_deinit(&table);
        buf_deinit(&copy);
    }
}
END_TEST

START_TEST(nesting_is_limited)
{
    struct buf table = {0};
    for (int depth = 1; depth <= TABLE_MAX_DEPTH + 1; depth++) {
        ck_assert(table_valid(buf_slice(&table)) == (depth <= TABLE_MAX_DEPTH));
        struct buf outer = {0};
        table_put(&outer, SLICE("a"), (struct field){'F', buf_slice(&table)});
        buf_deinit(&table);
        table = outer;
    }
    buf_deinit(&table);
}
END_TEST

START_TEST(unknown_type_is_invalid_at_any_depth)
{
    ck_assert(!table_valid(SLICE("\1aZ")));
    ck_assert(!table_valid(SLICE("\1aA\0\0\0\1Z")));
    ck_assert(table_valid(SLICE("\1aA\0\0\0\1V")));
}
END_TEST

START_TEST(values_compare_by_kind_not_by_width)
{
    ck_assert(field_equal(FIELD('b', "\xFE"), FIELD('l', "\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFE")));
    ck_assert(field_equal(FIELD('B', "\xFE"), FIELD('I', "\0\0\0\xFE")));
    ck_assert(!field_equal(FIELD('b', "\xFE"), FIELD('B', "\xFE")));
    ck_assert(field_equal(FIELD('f', "\x3F\xC0\0\0"), FIELD('d', "\x3F\xF8\0\0\0\0\0\0")));
    ck_assert(field_equal(FIELD('S', "a"), FIELD('x', "a")));
    ck_assert(!field_equal(FIELD('t', "\1"), FIELD('b', "\1")));
    ck_assert(field_equal(FIELD('A', "b\1"), FIELD('A', "s\0\1")));
    ck_assert(!field_equal(FIELD('F', "\1aV"), FIELD('F', "\1bV")));
}
END_TEST

START_TEST(first_field_of_a_name_is_found)
{
    struct buf table = {0};
    table_put_text(&table, SLICE("ab"), SLICE("text"));
    table_put_integer(&table, SLICE("a"), INT64_MIN);
    table_put_integer(&table, SLICE("a"), 2);
    struct field value;
    int64_t integer;
    ck_assert(table_find(buf_slice(&table), SLICE("a"), &value) && field_integer(value, &integer));
    ck_assert_int_eq(integer, INT64_MIN);
    ck_assert(!table_find(buf_slice(&table), SLICE("b"), &value));
    buf_deinit(&table);
}
END_TEST

#define SAMPLE          \
    "\1ns\xFF\xFE"      \
    "\1sS\0\0\0\2a\xFF" \
    "\1lA\0\0\0\3t\1V"  \
    "\1dD\2\0\0\0\x96"

START_TEST(fields_are_printed_as_rabbitmq_shows_them)
{
    struct buf text = {0};
    field_print(FIELD('F', SAMPLE), &text);
    ck_assert_str_eq((char *)text.data,
                     "[{<<\"n\">>,short,-2},{<<\"s\">>,longstr,<<\"a\xFF\">>},"
                     "{<<\"l\">>,array,[{bool,true},{void,undefined}]},{<<\"d\">>,decimal,{2,150}}]");
    buf_deinit(&text);
}
END_TEST

START_TEST(json_replaces_bytes_that_are_not_text)
{
    json_t *object = table_to_json(SLICE(SAMPLE));
    char *text = json_dumps(object, JSON_COMPACT | JSON_ENSURE_ASCII);
    ck_assert_str_eq(text, "{\"n\":-2,\"s\":\"a\\uFFFD\",\"l\":[true,null],\"d\":1.5}");
    free(text);
    json_decref(object);
}
END_TEST

START_TEST(utf8_check_agrees_with_jansson)
{
    static const uint8_t edges[] = {0x41, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0,
                                    0xC1, 0xC2, 0xDF, 0xE0, 0xED, 0xEF, 0xF0, 0xF4, 0xF5};
    struct dice dice = dice_seeded(1);
    for (int i = 0; i < 200000; i++) {
        uint8_t bytes[4];
        size_t size = 1 + roll(&dice, sizeof bytes);
        for (size_t at = 0; at < size; at++)
            bytes[at] = edges[roll(&dice, sizeof edges)];
        json_t *string = json_stringn((char *)bytes, size);
        if (utf8_valid(slice_of(bytes, size)) != (string != NULL))
            ck_abort_msg("case %d", i);
        json_decref(string);
    }
}
END_TEST

SUITE("amqp table", random_tables_survive_copying_and_are_valid_only_when_cut_between_fields, nesting_is_limited,
      unknown_type_is_invalid_at_any_depth, values_compare_by_kind_not_by_width, first_field_of_a_name_is_found,
      fields_are_printed_as_rabbitmq_shows_them, json_replaces_bytes_that_are_not_text, utf8_check_agrees_with_jansson)

#include "broker/admin/packed.h"
#include "broker/admin/values.h"
#include "tests/support/suite.h"

static const char sample[] =
    " {\"v\" : 12, \"a\":[ {\"k\":[{}],\"\\u00fc\":\"\\u0000\"} ,\r\n{},1.5,[{}],\"x\"],\"e\":[],"
    "\"o\":{\"o\":{\"o\":{\"o\":{\"a\":[{\"n\":null}]}},\"a\":[{\"t\":true}]}},\"k\\\\u0000\":{}}\n";

static void assert_read_as_by_the_library(struct slice text)
{
    json_t *whole = value_load(text), *packed = packed_load(text);
    ck_assert_msg(!whole == !packed, "%.*s", SLICE_ARGS(text));
    struct buf expected = {0}, got = {0};
    if (whole) {
        value_dump(whole, &expected);
        packed_dump(packed, &got);
    }
    ck_assert_msg(slice_equal(buf_slice(&expected), buf_slice(&got)), "%.*s", SLICE_ARGS(text));
    buf_deinit(&expected);
    buf_deinit(&got);
    json_decref(whole);
    json_decref(packed);
}

START_TEST(text_that_is_cut_or_altered_at_any_byte_reads_as_by_the_library)
{
    assert_read_as_by_the_library(slice_of(sample, sizeof sample));
    static const char bytes[] = "{}[],:\" \\1u\xFF";
    for (size_t at = 0; at < sizeof sample - 1; at++) {
        assert_read_as_by_the_library(slice_of(sample, at));
        assert_read_as_by_the_library(slice_of(sample + at, sizeof sample - 1 - at));
        for (size_t i = 0; i < sizeof bytes - 1; i++) {
            char altered[sizeof sample];
            memcpy(altered, sample, sizeof sample);
            altered[at] = bytes[i];
            assert_read_as_by_the_library(slice_of(altered, sizeof sample - 1));
        }
    }
}

START_TEST(only_objects_in_arrays_are_packed)
{
    json_t *all = packed_load(SLICE("{\"o\":{},\"a\":[{\"k\":1},\"text\"]}")), *items = json_object_get(all, "a");
    ck_assert(json_is_object(json_object_get(all, "o")) && !packed_is(json_array_get(items, 1)));
    ck_assert(packed_is(json_array_get(items, 0)));
    json_t *row = packed_open(json_array_get(items, 0));
    ck_assert_int_eq(json_integer_value(json_object_get(row, "k")), 1);
    json_decref(row);
    json_decref(all);
}

START_TEST(rows_sort_by_their_keys)
{
    const struct slice keys[] = {SLICE("b\0"), SLICE("a\0z"), SLICE("ab\0"), SLICE("")};
    json_t *rows = json_array();
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *row = json_pack("{si}", "n", (int)i);
        json_array_append_new(rows, packed_new(row, keys[i]));
        json_decref(row);
    }
    packed_sort(rows);
    struct buf text = {0};
    packed_dump(rows, &text);
    ck_assert(slice_equal(buf_slice(&text), SLICE("[{\"n\":3},{\"n\":1},{\"n\":2},{\"n\":0}]")));
    buf_deinit(&text);
    json_decref(rows);
}

SUITE("packed", text_that_is_cut_or_altered_at_any_byte_reads_as_by_the_library, only_objects_in_arrays_are_packed,
      rows_sort_by_their_keys)

#include "common/blob.h"
#include "common/buf.h"
#include "common/cursor.h"
#include "common/error.h"
#include "common/log.h"
#include "tests/common/dice.h"
#include "tests/support/suite.h"

START_TEST(numbers_are_only_digits_that_fit)
{
    uint64_t value = 0;
    ck_assert(slice_to_u64(SLICE("018446744073709551615"), &value) && value == UINT64_MAX);
    const char *const bad[] = {"", "18446744073709551616", "-1", "+1", " 1", "1 ", "1:", "/"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        ck_assert_msg(!slice_to_u64(slice_from(bad[i]), &value), "accepted '%s'", bad[i]);
}

START_TEST(slices_order_bytewise_with_a_prefix_first)
{
    ck_assert_int_lt(slice_compare(SLICE("ab"), SLICE("abc")), 0);
    ck_assert_int_gt(slice_compare(SLICE("\xff"), SLICE("abc")), 0);
    ck_assert_int_eq(slice_compare((struct slice){0}, SLICE("")), 0);
}

START_TEST(slices_differ_by_any_one_byte_at_any_size)
{
    uint8_t same[40] = {0};
    uint8_t other[sizeof same] = {0};
    for (size_t at = 0; at < sizeof same; at++) {
        other[at] = 1;
        for (size_t size = 0; size <= sizeof same; size++)
            ck_assert(slice_equal(slice_of(same, size), slice_of(other, size)) == (at >= size));
        other[at] = 0;
    }
}

START_TEST(a_cursor_reads_what_a_buf_wrote_and_fails_when_cut)
{
    struct buf b = {0};
    buf_u16(&b, 0x0102);
    size_t opened_at = buf_open_length(&b);
    buf_printf(&b, "%d", 345);
    buf_close_length(&b, opened_at);
    buf_u64(&b, UINT64_MAX - 1);
    for (size_t size = 0; size <= b.size; size++) {
        struct cursor c = cursor_over(slice_of(b.data, size));
        bool same = cursor_u16(&c) == 0x0102;
        same &= slice_equal(cursor_longstr(&c), SLICE("345"));
        same &= cursor_u64(&c) == UINT64_MAX - 1;
        ck_assert(same == (size == b.size) && cursor_done(&c) == same);
    }
    buf_deinit(&b);
}

START_TEST(printing_grows_the_buf_at_every_size)
{
    for (int width = 1; width < 200; width++) {
        struct buf b = {0};
        buf_put(&b, SLICE("ab"));
        buf_printf(&b, "%*s", width, "z");
        ck_assert_uint_eq(strlen((char *)b.data), (size_t)width + 2);
        buf_drop(&b, (size_t)width + 1);
        ck_assert(slice_equal(buf_slice(&b), SLICE("z")));
        buf_deinit(&b);
    }
}

START_TEST(blobs_keep_their_bytes_and_refuse_impossible_sizes)
{
    struct blob *blob = blob_copy(SLICE("abc"));
    ck_assert(!blob_resize(&blob, (size_t)UINT32_MAX + 1) && blob->size == 3);
    ck_assert(blob_resize(&blob, 100000) && slice_starts_with(blob_slice(blob), SLICE("abc")));
    ck_assert(!blob->note[0] && !blob->note[1]);
    blob_unref(blob);
    ck_assert_ptr_null(blob_new(SIZE_MAX));
}

START_TEST(pooled_blobs_never_share_bytes_and_outlive_their_pool)
{
    struct blob_pool *pool = blob_pool_new();
    struct blob *held[2000] = {0};
    unsigned seed = 1;
    for (size_t round = 0; round < 30 * COUNT_OF(held); round++) {
        size_t at = roll(&seed, COUNT_OF(held));
        struct blob *old = held[at];
        ck_assert(!old || !old->size || (old->data[0] == (uint8_t)at && old->data[old->size - 1] == (uint8_t)at));
        blob_unref(old);
        held[at] = blob_from(pool, roll(&seed, 5000));
        ck_assert(!held[at]->note[0] && !held[at]->note[1] && held[at]->refs == 1);
        if (!roll(&seed, 10))
            ck_assert(blob_resize(&held[at], roll(&seed, 5000)));
        memset(held[at]->data, (uint8_t)at, held[at]->size);
        held[at]->note[1] = 1;
    }
    ck_assert_ptr_null(blob_from(pool, SIZE_MAX));
    blob_pool_free(pool);
    for (size_t at = 0; at < COUNT_OF(held); at++)
        blob_unref(held[at]);
}

START_TEST(an_error_can_wrap_its_own_text_and_is_cut_to_fit)
{
    struct error error;
    error_set(&error, 1, "inner");
    ck_assert(!error_set(&error, 2, "outer: %s", error.text));
    ck_assert_str_eq(error.text, "outer: inner");
    error_set(&error, 3, "%2000s", "");
    ck_assert_uint_eq(strlen(error.text), sizeof error.text - 1);
}

START_TEST(a_log_line_cannot_be_forged)
{
    char *text = NULL;
    size_t size = 0;
    struct log log = {open_memstream(&text, &size), .level = LOG_LEVEL_INFO};
    log_debug(&log, "hidden");
    log_warning(&log, "queue '%s'", "\xc3\xa9\n\x1b[2J\xc2\x9b%s");
    ck_assert_int_eq(fclose(log.file), 0);
    ck_assert_str_eq(strchr(text, ' '), " [warning] queue '\xc3\xa9\\x0a\\x1b[2J\\u009b%s'\n");
    free(text);
}

SUITE("bytes", numbers_are_only_digits_that_fit, slices_order_bytewise_with_a_prefix_first,
      slices_differ_by_any_one_byte_at_any_size, a_cursor_reads_what_a_buf_wrote_and_fails_when_cut,
      printing_grows_the_buf_at_every_size, blobs_keep_their_bytes_and_refuse_impossible_sizes,
      an_error_can_wrap_its_own_text_and_is_cut_to_fit, pooled_blobs_never_share_bytes_and_outlive_their_pool,
      a_log_line_cannot_be_forged)

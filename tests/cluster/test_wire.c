#include "cluster/wire.h"
#include "tests/support/suite.h"

START_TEST(addresses_are_read_in_every_form)
{
    const char *forms[][2] = {{"db1", "db1:25672"},        {"db1:7", "db1:7"},
                              {"rabbit@db1", "db1:25672"}, {"n@10.0.0.1:65535", "10.0.0.1:65535"},
                              {"::1", "[::1]:25672"},      {"n@[fe80::1]:9", "[fe80::1]:9"},
                              {"[::1]", "[::1]:25672"}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct cluster_address address;
        struct error error;
        ck_assert_msg(cluster_address_parse(forms[i][0], &address, &error), "%s", error.text);
        struct address_text shown = address_format(&address);
        ck_assert_str_eq(shown.text, forms[i][1]);
    }
}
END_TEST

START_TEST(bad_addresses_and_names_are_refused)
{
    const char *addresses[] = {"", ":1", "n@", "a:", "a:0", "a:65536", "a:1x", "[::1", "[::1]x", "a b", "a@b@c", "a\n"};
    const char *names[] = {"host", "@host", "n@", "n m@host", "n@ho\tst"};
    struct cluster_address address;
    struct error error;
    for (size_t i = 0; i < COUNT_OF(addresses); i++)
        ck_assert_msg(!cluster_address_parse(addresses[i], &address, &error), "%s", addresses[i]);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        ck_assert_msg(!address_from_name(names[i], &address, &error), "%s", names[i]);
}
END_TEST

START_TEST(a_hello_is_read_whole_or_not_at_all)
{
    struct hello sent = {WIRE_PROTOCOL, ROLE_DETOUR, 2, 3, 4, 5, 6, 7, {"host", 8}, 9}, got;
    struct buf bytes = {0}, again = {0};
    hello_encode(&sent, &bytes);
    for (size_t size = 0; size < bytes.size; size++)
        ck_assert(!hello_decode(slice_of(bytes.data, size), &got));
    buf_put(&bytes, SLICE("a later field"));
    ck_assert(hello_decode(buf_slice(&bytes), &got));
    hello_encode(&got, &again);
    buf_put(&again, SLICE("a later field"));
    ck_assert(slice_equal(buf_slice(&bytes), buf_slice(&again)));
    buf_deinit(&bytes);
    buf_deinit(&again);

    ck_assert(hello_decode(SLICE("\x00\x09"), &got));
    ck_assert_uint_eq(got.protocol, 9);
}
END_TEST

START_TEST(a_report_is_read_whole_or_not_at_all)
{
    struct report sent = {9, 2, {{1, 2, HEARING_HEARD}, {3, 4, HEARING_SUSPECT}}}, got;
    struct buf bytes = {0};
    report_encode(&sent, &bytes);
    for (size_t size = 0; size < bytes.size; size++)
        ck_assert(!report_decode(slice_of(bytes.data, size), &got));
    ck_assert(report_decode(buf_slice(&bytes), &got));
    ck_assert(got.uptime == 9 && got.count == 2);
    ck_assert(got.sightings[1].node == 3 && got.sightings[1].incarnation == 4);
    ck_assert_int_eq(got.sightings[1].hearing, HEARING_SUSPECT);
    bytes.data[bytes.size - 1] = HEARING_SUSPECT + 1;
    ck_assert(!report_decode(buf_slice(&bytes), &got));
    buf_deinit(&bytes);
}
END_TEST

SUITE("wire", addresses_are_read_in_every_form, bad_addresses_and_names_are_refused,
      a_hello_is_read_whole_or_not_at_all, a_report_is_read_whole_or_not_at_all)

#include "broker/admin/values.h"
#include "tests/support/suite.h"

START_TEST(arguments_survive_a_trip_through_a_field_table)
{
    json_t *object = value_load(SLICE("{\"s\":\"x\",\"i\":-5,\"r\":1.5,\"b\":true,\"n\":null,\"a\":[1,{\"k\":[]}]}"));
    struct buf table = {0};
    ck_assert(value_to_table(object, &table));
    json_t *back = table_to_json(buf_slice(&table));
    ck_assert(json_equal(object, back));
    json_decref(object);
    json_decref(back);
    buf_deinit(&table);
}

START_TEST(what_cannot_be_a_field_table_is_refused)
{
    char long_name[300] = "";
    memset(long_name, 'k', sizeof long_name - 1);
    json_t *deep = json_object();
    for (int i = 0; i < 100; i++)
        deep = json_pack("{so}", "k", deep);
    json_t *wrong[] = {json_string("text"), json_pack("{s[{si}]}", "a", long_name, 1), deep};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        struct buf table = {0};
        ck_assert(!value_to_table(wrong[i], &table));
        buf_deinit(&table);
        json_decref(wrong[i]);
    }
}

SUITE("values", arguments_survive_a_trip_through_a_field_table, what_cannot_be_a_field_table_is_refused)

/* Field tables and properties: what is valid is written back unchanged, and what is not is still safe to read. */
#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"
#include "broker/amqp/table_json.h"

#include <stdlib.h>

static void check_table(struct slice table)
{
    struct buf copy = {0};
    struct cursor c = cursor_over(table);
    struct slice name;
    struct field value;
    while (table_next(&c, &name, &value))
        table_put(&copy, name, value);
    bool equal = field_equal((struct field){'F', table}, (struct field){'F', buf_slice(&copy)});
    ASSERT(!table_valid(table) || (equal && slice_equal(table, buf_slice(&copy))));
    field_print((struct field){'F', table}, &copy);
    buf_deinit(&copy);

    json_t *object = table_to_json(table);
    char *text = json_dumps(object, 0);
    ASSERT(text);
    free(text);
    json_decref(object);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = slice_of(data, size);
    check_table(input);
    struct properties properties;
    if (properties_decode(input, &properties)) {
        struct buf copy = {0};
        properties_encode(&properties, &copy);
        ASSERT(slice_equal(input, buf_slice(&copy)));
        buf_deinit(&copy);
    }
    return 0;
}

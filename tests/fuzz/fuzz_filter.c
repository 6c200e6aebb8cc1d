/* An expression, then after a NUL a table that serves as headers and as arguments. A refusal gives a position within
 * the expression, and a condition and its negation never both hold. */
#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"
#include "broker/filter/filter.h"
#include "common/utf8.h"

static bool passes(struct slice arguments, const struct message *message, struct error *error)
{
    struct filter *filter;
    int64_t budget = 0;
    bool matches = filter_compile(arguments, &filter, error) && filter && filter_matches(filter, message, 1, &budget);
    filter_free(filter);
    return matches;
}

static bool holds(const char *before, struct slice text, const char *after, const struct message *message)
{
    struct buf expression = {0};
    struct buf arguments = {0};
    struct error error = {0};
    buf_printf(&expression, "%s%.*s%s", before, SLICE_ARGS(text), after);
    table_put_text(&arguments, SLICE("x-stream-filter-expression"), buf_slice(&expression));
    bool result = passes(buf_slice(&arguments), message, &error);
    if (error.code) {
        unsigned long position = strtoul(strpbrk(error.text, "0123456789"), NULL, 10);
        ASSERT(position >= 1 && position <= expression.size + 1 && utf8_valid(slice_from(error.text)));
    }
    buf_deinit(&arguments);
    buf_deinit(&expression);
    return result;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor c = cursor_over(slice_of(data, size));
    struct slice text = cursor_bytes(&c, strnlen((const char *)data, size));
    cursor_skip(&c, 1);
    struct slice table = cursor_rest(&c);
    struct buf wire = {0};
    struct error error;
    properties_encode(&(struct properties){PROPERTY_HEADERS | PROPERTY_TYPE, .headers = table, .type = SLICE("t")},
                      &wire);
    struct message message = {.properties = buf_slice(&wire)};
    ASSERT(!holds("", text, "", &message) || !holds("NOT (", text, ")", &message));
    passes(table, &message, &error);
    buf_deinit(&wire);
    return 0;
}

#include "broker/filter/filter.h"

#include "broker/amqp/reply.h"
#include "broker/filter/expression.h"

enum { MATCH_STEPS = 32 };

struct filter {
    struct slice arguments; /* A copy, which the keys of `values` point into. */
    struct map values;
    bool match_unfiltered;
    struct expression expression; /* Without a root if there is none. */
};

static bool refuse(const char *argument, const char *wanted, struct field found, struct error *error)
{
    return error_set(error, REPLY_PRECONDITION_FAILED, "invalid arg '%s': expected %s, got %s", argument, wanted,
                     field_type_name(found));
}

/* A null counts as absent. */
static bool find_argument(const struct filter *filter, const char *name, struct field *out)
{
    return table_find(filter->arguments, slice_from(name), out) && out->type != 'V';
}

static bool add_value(struct filter *filter, struct field field, struct error *error)
{
    struct slice text;
    if (!field_text(field, &text))
        return refuse("x-stream-filter", "a string or an array of strings", field, error);
    map_put(&filter->values, text, filter);
    return true;
}

static bool read_values(struct filter *filter, struct error *error)
{
    struct field field;
    if (find_argument(filter, "x-stream-match-unfiltered", &field) && !field_bool(field, &filter->match_unfiltered))
        return refuse("x-stream-match-unfiltered", "a boolean", field, error);
    if (!find_argument(filter, "x-stream-filter", &field))
        return true;
    if (field.type != 'A')
        return add_value(filter, field, error);
    for (struct cursor items = cursor_over(field.bytes); array_next(&items, &field);)
        if (!add_value(filter, field, error))
            return false;
    return filter->values.count ||
           error_set(error, REPLY_PRECONDITION_FAILED, "invalid arg 'x-stream-filter': the array is empty");
}

static bool read_expression(struct filter *filter, struct error *error)
{
    struct field field;
    struct slice text;
    if (!find_argument(filter, "x-stream-filter-expression", &field))
        return true;
    return field_text(field, &text) ? expression_parse(text, &filter->expression, error)
                                    : refuse("x-stream-filter-expression", "a string", field, error);
}

bool filter_compile(struct slice arguments, struct filter **out, struct error *error)
{
    struct filter *filter = xcalloc(1, sizeof *filter);
    filter->arguments = slice_copy(arguments);
    bool valid = read_values(filter, error) && read_expression(filter, error);
    *out = valid && (filter->values.count || filter->expression.root) ? filter : NULL;
    if (!*out)
        filter_free(filter);
    return valid;
}

void filter_free(struct filter *filter)
{
    if (!filter)
        return;
    expression_deinit(&filter->expression);
    map_deinit(&filter->values);
    slice_free(filter->arguments);
    free(filter);
}

static bool has_wanted_value(const struct filter *filter, struct slice headers)
{
    struct field field;
    struct slice value;
    if (table_find(headers, SLICE("x-stream-filter-value"), &field) && field_text(field, &value))
        return map_get(&filter->values, value);
    return filter->match_unfiltered;
}

bool filter_matches(const struct filter *filter, const struct message *message, uint64_t wall_ms, int64_t *budget_bytes)
{
    struct properties properties;
    if (!properties_decode(message->properties, &properties))
        properties = (struct properties){0};
    uint64_t steps = MATCH_STEPS + properties.headers.size;
    bool matches =
        (!filter->values.count || has_wanted_value(filter, properties.headers)) &&
        (!filter->expression.root || expression_holds(&filter->expression, message, &properties, wall_ms, &steps));
    *budget_bytes -= (int64_t)steps;
    return matches;
}

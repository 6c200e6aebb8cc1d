/* SQL's three-valued logic: whatever involves an absent value, or one of the wrong type, is null. */
#include "broker/filter/expression.h"

#include <math.h>

enum { TERM_STEPS = 8, COMPARED_BYTES_PER_STEP = 16 };

static const struct value unknown = {0};

struct scope {
    const struct message *message;
    const struct properties *properties;
    uint64_t wall_ms, steps;
    uint64_t present; /* A bit for each of `headers` that is set. */
    struct field headers[EXPRESSION_MAX_HEADERS];
};

static bool is(struct value value, bool truth)
{
    return value.type == VALUE_TRUTH && value.truth == truth;
}

/* True if no further operand can change the result. */
static bool decided(enum join join, struct value so_far)
{
    return (join == JOIN_AND || join == JOIN_OR) && is(so_far, join == JOIN_OR);
}

static struct value combine(enum join junction, struct value a, struct value b)
{
    if (decided(junction, a) || decided(junction, b))
        return value_of_truth(junction == JOIN_OR);
    return a.type == VALUE_TRUTH && b.type == VALUE_TRUTH ? a : unknown;
}

static struct value compare(enum join comparison, struct value a, struct value b, struct scope *scope)
{
    int order;
    if (a.type != b.type)
        return unknown;
    if (a.type == VALUE_TEXT) {
        order = slice_compare(a.text, b.text);
        scope->steps += min_u64(a.text.size, b.text.size) / COMPARED_BYTES_PER_STEP;
    } else if (a.type == VALUE_NUMBER && !isunordered(a.number, b.number)) {
        order = (a.number > b.number) - (a.number < b.number);
    } else if (a.type == VALUE_TRUTH) {
        order = a.truth - b.truth;
    } else {
        return unknown;
    }
    return value_of_truth(comparison & (order < 0 ? JOIN_LESS : order ? JOIN_GREATER : JOIN_EQUAL));
}

static long double calculate(enum join join, long double a, long double b)
{
    switch (join) {
    case JOIN_ADD:
        return a + b;
    case JOIN_SUBTRACT:
        return a - b;
    case JOIN_MULTIPLY:
        return a * b;
    case JOIN_DIVIDE:
        return a / b;
    default:
        return fmodl(a, b);
    }
}

static struct value apply(enum join join, struct value a, struct value b, struct scope *scope)
{
    if (join < JOIN_AND)
        return compare(join, a, b, scope);
    if (join <= JOIN_OR)
        return combine(join, a, b);
    if (a.type != VALUE_NUMBER || b.type != VALUE_NUMBER)
        return unknown;
    long double result = calculate(join, a.number, b.number);
    return isfinite(result) ? value_of_number(result) : unknown;
}

static struct value evaluate(const struct term *term, struct scope *scope);

static struct value evaluate_operator(const struct term *term, struct scope *scope)
{
    const struct term *next = term->first->next;
    struct value first = evaluate(term->first, scope);
    switch (term->kind) {
    case TERM_CHAIN:
        for (; next && !decided(next->join, first); next = next->next)
            first = apply(next->join, first, evaluate(next, scope), scope);
        return first;
    case TERM_TESTS: {
        struct value result = value_of_truth(term->junction == JOIN_AND);
        for (; next && !decided(term->junction, result); next = next->next)
            result = combine(term->junction, result, compare(next->join, first, evaluate(next, scope), scope));
        return result;
    }
    case TERM_NOT:
        return first.type == VALUE_TRUTH ? value_of_truth(!first.truth) : unknown;
    case TERM_LIKE:
        return first.type == VALUE_TEXT ? value_of_truth(like_matches(term->like, first.text, &scope->steps)) : unknown;
    default:
        return value_of_truth(first.type == VALUE_NULL);
    }
}

static struct value evaluate(const struct term *term, struct scope *scope)
{
    scope->steps += TERM_STEPS;
    switch (term->kind) {
    case TERM_CONSTANT:
        return term->constant;
    case TERM_HEADER:
        return scope->present >> term->header & 1 ? value_of_field(scope->headers[term->header]) : unknown;
    case TERM_PROPERTY:
        return value_of_property(term->property, scope->message, scope->properties);
    case TERM_UTC:
        return value_of_number(scope->wall_ms);
    default:
        return evaluate_operator(term, scope);
    }
}

/* Of headers with one name, the first counts. */
static void find_headers(const struct map *wanted, struct scope *scope)
{
    struct cursor c = cursor_over(scope->properties->headers);
    struct slice name;
    struct field value;
    for (uint32_t missing = wanted->count; missing && table_next(&c, &name, &value);) {
        const struct term *term = map_get(wanted, name);
        if (!term || scope->present >> term->header & 1)
            continue;
        scope->present |= UINT64_C(1) << term->header;
        scope->headers[term->header] = value;
        missing--;
    }
}

bool expression_holds(const struct expression *expression, const struct message *message,
                      const struct properties *properties, uint64_t wall_ms, uint64_t *steps)
{
    struct scope scope; /* Clearing `headers` would take longer than most expressions do. */
    scope.message = message;
    scope.properties = properties;
    scope.wall_ms = wall_ms;
    scope.steps = scope.present = 0;
    find_headers(&expression->headers, &scope);
    bool holds = is(evaluate(expression->root, &scope), true);
    *steps += scope.steps;
    return holds;
}

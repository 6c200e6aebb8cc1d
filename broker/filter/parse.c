/* Recursive descent, from the loosest rank to the tightest:
 *
 *   OR | AND | NOT | comparisons, IS, IN, BETWEEN and LIKE | + - | * / % | signs | constants, names and ( )
 *
 * After the first mistake every token reads as the end, so the descent unwinds without checks of its own. */
#include "broker/amqp/reply.h"
#include "broker/filter/expression.h"
#include "broker/filter/token.h"
#include "common/utf8.h"

#include <math.h>

enum { SHOWN_BYTES = 40 };

struct parser {
    struct slice source;
    struct cursor rest;
    struct token token;
    unsigned depth;
    struct expression *expression;
    struct error *error;
    bool failed;
};

struct joiner {
    const char *spelling; /* NULL ends a list. */
    enum join join;
};

static const char *const type_names[] = {
    [VALUE_TRUTH] = "a condition", [VALUE_NUMBER] = "a number", [VALUE_TEXT] = "a text"};

static size_t here(const struct parser *p)
{
    return (size_t)(p->token.source.data - p->source.data);
}

PRINTF_LIKE(3, 4) static void fail(struct parser *p, size_t at, const char *format, ...)
{
    if (p->failed)
        return;
    struct buf cause = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&cause, format, arguments);
    va_end(arguments);
    error_set(p->error, REPLY_PRECONDITION_FAILED, "invalid filter expression at position %zu: %s",
              utf8_length(slice_of(p->source.data, at)) + 1, (const char *)cause.data);
    buf_deinit(&cause);
    p->failed = true;
    p->token.kind = TOKEN_END;
}

static struct slice shown(struct slice text)
{
    return slice_of(text.data, utf8_valid_bytes(slice_of(text.data, min_u64(text.size, SHOWN_BYTES))));
}

static void fail_expecting(struct parser *p, const char *wanted)
{
    fail(p, here(p), "expected %s, found %.*s", wanted,
         SLICE_ARGS(p->token.kind == TOKEN_END ? SLICE("the end") : shown(p->token.source)));
}

/* Returns the token that was current. */
static struct token advance(struct parser *p)
{
    struct token taken = p->token;
    if (!p->failed)
        p->token = token_next(&p->rest, &p->expression->texts);
    if (p->token.kind == TOKEN_UNCLOSED)
        fail(p, here(p), "this %c is never closed", p->token.source.data[0]);
    return taken;
}

static bool take(struct parser *p, const char *spelling)
{
    bool found = token_is(&p->token, spelling);
    if (found)
        advance(p);
    return found;
}

static void expect(struct parser *p, const char *spelling)
{
    if (!take(p, spelling))
        fail_expecting(p, spelling);
}

/* Zero if the token is none of these. */
static enum join take_joiner(struct parser *p, const struct joiner *joiners)
{
    while (joiners->spelling && !take(p, joiners->spelling))
        joiners++;
    return joiners->join;
}

static struct term *add(struct parser *p, struct term model)
{
    struct term *term = xmalloc(sizeof *term);
    *term = model;
    term->older = p->expression->newest;
    return p->expression->newest = term;
}

static struct term *constant(struct parser *p, size_t at, struct value value)
{
    return add(p, (struct term){TERM_CONSTANT, value.type, .at = at, .constant = value});
}

static struct term *over(struct parser *p, enum term_kind kind, enum value_type type, struct term *first)
{
    return add(p, (struct term){kind, type, .at = first->at, .first = first});
}

static struct term *require(struct parser *p, enum value_type type, struct term *term)
{
    if (type && term->type && term->type != type)
        fail(p, term->at, "expected %s, found %s", type_names[type], type_names[term->type]);
    return term;
}

/* Returns the new last operand. */
static struct term *append(struct term *last, enum join join, struct term *operand)
{
    operand->join = join;
    return last->next = operand;
}

static struct term *nested(struct parser *p, size_t at, struct term *(*parse)(struct parser *p))
{
    if (++p->depth > EXPRESSION_MAX_DEPTH)
        fail(p, at, "it is nested more than %d deep", EXPRESSION_MAX_DEPTH);
    struct term *term = parse(p);
    p->depth--;
    return term;
}

static struct value read_number(struct parser *p)
{
    uint64_t integer;
    if (slice_to_u64(p->token.text, &integer))
        return value_of_number(integer);
    struct slice copy = slice_copy(p->token.text);
    const char *text = (const char *)copy.data;
    char *end;
    double real = strtod(text, &end);
    if (*end || !isfinite(real) || strpbrk(text, "xX"))
        fail_expecting(p, "a decimal number");
    slice_free(copy);
    return value_of_number(real);
}

static struct term *header(struct parser *p, size_t at, struct slice name)
{
    struct map *headers = &p->expression->headers;
    const struct term *earlier = map_get(headers, name);
    struct term *term =
        add(p, (struct term){TERM_HEADER, .at = at, .header = earlier ? earlier->header : headers->count});
    if (!earlier)
        map_put(headers, name, term);
    if (headers->count > EXPRESSION_MAX_HEADERS)
        fail(p, at, "it names more than %d headers", EXPRESSION_MAX_HEADERS);
    return term;
}

static bool is_one_of(const struct token *token, const char *const *spellings)
{
    while (*spellings && !token_is(token, *spellings))
        spellings++;
    return *spellings;
}

/* What follows "section.". The short sections are those of RabbitMQ's filters for AMQP 1.0. */
static struct term *parse_member(struct parser *p, size_t at, const struct token *section)
{
    static const char *const of_headers[] = {"headers", "application_properties", "a", NULL};
    static const char *const of_properties[] = {"properties", "p", "header", "h", NULL};
    if (p->token.kind != TOKEN_WORD && p->token.kind != TOKEN_NAME)
        fail_expecting(p, "a name");
    size_t name_at = here(p);
    struct slice name = advance(p).text;
    const struct property *property = value_find_property(name);
    if (is_one_of(section, of_headers))
        return header(p, at, name);
    if (!is_one_of(section, of_properties))
        fail(p, at, "expected headers or properties before the dot; a name with a dot goes in [brackets]");
    else if (!property)
        fail(p, name_at, "there is no property %.*s", SLICE_ARGS(shown(name)));
    return add(p, (struct term){TERM_PROPERTY, property ? property->type : VALUE_NULL, .at = at, .property = property});
}

static struct term *parse_name(struct parser *p)
{
    static const char *const reserved[] = {"AND", "OR", "NOT", "IN", "IS", "LIKE", "ESCAPE", "BETWEEN", NULL};
    size_t at = here(p);
    if (token_is(&p->token, "NULL"))
        fail(p, at, "nothing compares with NULL; use IS NULL or IS NOT NULL");
    if ((p->token.kind != TOKEN_WORD && p->token.kind != TOKEN_NAME) || is_one_of(&p->token, reserved))
        fail_expecting(p, "a name or a value");
    struct token name = advance(p);
    if (take(p, "."))
        return parse_member(p, at, &name);
    if (!take(p, "("))
        return header(p, at, name.text);
    if (!token_is(&name, "UTC"))
        fail(p, at, "there is no function %.*s", SLICE_ARGS(shown(name.text)));
    expect(p, ")");
    return add(p, (struct term){TERM_UTC, VALUE_NUMBER, .at = at});
}

static struct term *parse_or(struct parser *p);

static struct term *parse_operand(struct parser *p)
{
    static const struct joiner signs[] = {{"+", JOIN_ADD}, {"-", JOIN_SUBTRACT}, {0}};
    size_t at = here(p);
    enum join sign = take_joiner(p, signs);
    if (sign) {
        struct term *zero = constant(p, at, value_of_number(0));
        append(zero, sign, require(p, VALUE_NUMBER, nested(p, at, parse_operand)));
        return over(p, TERM_CHAIN, VALUE_NUMBER, zero);
    }
    if (take(p, "(")) {
        struct term *inner = nested(p, at, parse_or);
        expect(p, ")");
        inner->at = at;
        return inner;
    }
    struct value value;
    if (token_is(&p->token, "TRUE") || token_is(&p->token, "FALSE"))
        value = value_of_truth(token_is(&p->token, "TRUE"));
    else if (p->token.kind == TOKEN_TEXT)
        value = value_of_text(p->token.text);
    else if (p->token.kind == TOKEN_NUMBER)
        value = read_number(p);
    else
        return parse_name(p);
    advance(p);
    return constant(p, at, value);
}

static struct term *parse_chain(struct parser *p, const struct joiner *joiners, enum value_type type,
                                struct term *(*parse)(struct parser *p))
{
    struct term *first = parse(p);
    struct term *last = first;
    for (enum join join; (join = take_joiner(p, joiners));) {
        require(p, type, last);
        last = append(last, join, require(p, type, parse(p)));
    }
    return first == last ? first : over(p, TERM_CHAIN, type, first);
}

static struct term *parse_product(struct parser *p)
{
    static const struct joiner joiners[] = {{"*", JOIN_MULTIPLY}, {"/", JOIN_DIVIDE}, {"%", JOIN_REMAINDER}, {0}};
    return parse_chain(p, joiners, VALUE_NUMBER, parse_operand);
}

static struct term *parse_sum(struct parser *p)
{
    static const struct joiner joiners[] = {{"+", JOIN_ADD}, {"-", JOIN_SUBTRACT}, {0}};
    return parse_chain(p, joiners, VALUE_NUMBER, parse_product);
}

/* Reads what the subject is compared with, and puts it after `last`. */
static struct term *add_test(struct parser *p, const struct term *subject, struct term *last, enum join comparison)
{
    return append(last, comparison, require(p, subject->type, parse_sum(p)));
}

static struct term *tests(struct parser *p, struct term *subject, enum join junction)
{
    struct term *term = over(p, TERM_TESTS, VALUE_TRUTH, subject);
    term->junction = junction;
    return term;
}

static struct term *parse_in(struct parser *p, struct term *subject)
{
    struct term *last = subject;
    expect(p, "(");
    do
        last = add_test(p, subject, last, JOIN_EQUAL);
    while (take(p, ","));
    expect(p, ")");
    return tests(p, subject, JOIN_OR);
}

static struct term *parse_between(struct parser *p, struct term *subject)
{
    struct term *least = add_test(p, subject, subject, JOIN_GREATER | JOIN_EQUAL);
    expect(p, "AND");
    add_test(p, subject, least, JOIN_LESS | JOIN_EQUAL);
    return tests(p, subject, JOIN_AND);
}

static struct term *parse_like(struct parser *p, struct term *subject)
{
    struct term *term = over(p, TERM_LIKE, VALUE_TRUTH, require(p, VALUE_TEXT, subject));
    size_t at = here(p);
    if (p->token.kind != TOKEN_TEXT)
        fail_expecting(p, "a pattern in quotes");
    struct slice pattern = advance(p).text;
    struct slice escape = {0};
    if (take(p, "ESCAPE")) {
        if (p->token.kind != TOKEN_TEXT || utf8_length(p->token.text) != 1)
            fail_expecting(p, "one character in quotes");
        escape = advance(p).text;
    }
    term->like = like_compile(pattern, escape);
    if (!term->like)
        fail(p, at, "the pattern ends with its escape character");
    return term;
}

static struct term *parse_predicate(struct parser *p)
{
    static const struct joiner comparisons[] = {{"=", JOIN_EQUAL},
                                                {"<>", JOIN_LESS | JOIN_GREATER},
                                                {"!=", JOIN_LESS | JOIN_GREATER},
                                                {"<", JOIN_LESS},
                                                {"<=", JOIN_LESS | JOIN_EQUAL},
                                                {">", JOIN_GREATER},
                                                {">=", JOIN_GREATER | JOIN_EQUAL},
                                                {0}};
    struct term *term = parse_sum(p);
    enum join comparison = take_joiner(p, comparisons);
    if (comparison) {
        add_test(p, term, term, comparison);
        return over(p, TERM_CHAIN, VALUE_TRUTH, term);
    }
    bool is = take(p, "IS");
    bool negated = take(p, "NOT");
    if (is) {
        expect(p, "NULL");
        term = over(p, TERM_IS_NULL, VALUE_TRUTH, term);
    } else if (take(p, "IN")) {
        term = parse_in(p, term);
    } else if (take(p, "BETWEEN")) {
        term = parse_between(p, term);
    } else if (take(p, "LIKE")) {
        term = parse_like(p, term);
    } else if (negated) {
        fail_expecting(p, "IN, BETWEEN or LIKE");
    }
    return negated ? over(p, TERM_NOT, VALUE_TRUTH, term) : term;
}

static struct term *parse_not(struct parser *p)
{
    size_t at = here(p);
    if (!take(p, "NOT"))
        return parse_predicate(p);
    struct term *operand = require(p, VALUE_TRUTH, nested(p, at, parse_not));
    return add(p, (struct term){TERM_NOT, VALUE_TRUTH, .at = at, .first = operand});
}

static struct term *parse_and(struct parser *p)
{
    static const struct joiner joiners[] = {{"AND", JOIN_AND}, {0}};
    return parse_chain(p, joiners, VALUE_TRUTH, parse_not);
}

static struct term *parse_or(struct parser *p)
{
    static const struct joiner joiners[] = {{"OR", JOIN_OR}, {0}};
    return parse_chain(p, joiners, VALUE_TRUTH, parse_and);
}

bool expression_parse(struct slice text, struct expression *out, struct error *error)
{
    struct parser p = {.source = text, .rest = cursor_over(text), .expression = out, .error = error};
    *out = (struct expression){0};
    if (text.size > EXPRESSION_MAX_BYTES)
        fail(&p, EXPRESSION_MAX_BYTES, "it is longer than %d bytes", EXPRESSION_MAX_BYTES);
    else if (!utf8_valid(text))
        fail(&p, utf8_valid_bytes(text), "it is not UTF-8");
    if (p.failed)
        return false;
    buf_reserve(&out->texts, text.size);
    advance(&p);
    out->root = parse_or(&p);
    if (p.token.kind != TOKEN_END)
        fail_expecting(&p, "an operator or the end");
    require(&p, VALUE_TRUTH, out->root);
    return !p.failed;
}

void expression_deinit(struct expression *expression)
{
    for (struct term *term; (term = expression->newest); free(term)) {
        expression->newest = term->older;
        if (term->kind == TERM_LIKE)
            free(term->like);
    }
    map_deinit(&expression->headers);
    buf_deinit(&expression->texts);
}

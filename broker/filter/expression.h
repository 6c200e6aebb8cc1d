/* A condition in SQL's syntax, as a tree of terms. parse.c builds it and evaluate.c walks it.
 *
 * Operators of equal rank share one term, so the tree is only as deep as the text's nesting. */
#pragma once
#include "broker/filter/like.h"
#include "broker/filter/value.h"
#include "common/error.h"
#include "common/map.h"

enum { EXPRESSION_MAX_BYTES = LIKE_MAX_BYTES, EXPRESSION_MAX_DEPTH = 32, EXPRESSION_MAX_HEADERS = 64 };

enum term_kind {
    TERM_CONSTANT,
    TERM_HEADER,
    TERM_PROPERTY,
    TERM_UTC,
    TERM_CHAIN, /* Its operands, each joined to what those before it gave. */
    TERM_TESTS, /* Its first operand, compared with each of the others. `junction` combines the results. */
    TERM_NOT,
    TERM_IS_NULL,
    TERM_LIKE,
};

/* A comparison is the set of orders in which it holds. */
enum join {
    JOIN_LESS = 1,
    JOIN_EQUAL = 2,
    JOIN_GREATER = 4,
    JOIN_AND = 8,
    JOIN_OR,
    JOIN_ADD,
    JOIN_SUBTRACT,
    JOIN_MULTIPLY,
    JOIN_DIVIDE,
    JOIN_REMAINDER,
};

struct term {
    enum term_kind kind;
    enum value_type type; /* What it gives when it is not null. VALUE_NULL if only the message can tell. */
    enum join join;
    size_t at; /* Where its text starts. */
    struct term *first, *next;
    struct term *older; /* Links all of an expression's terms. */
    union {
        struct value constant;
        size_t header; /* The same for each mention of one name. */
        const struct property *property;
        enum join junction;
        struct like *like;
    };
};

struct expression {
    struct term *root, *newest;
    struct map headers; /* By name, the first term that mentions it. */
    struct buf texts;   /* Names and constants without their quotes. It never moves. */
};

/* False, with a reply code and the mistake's position in *error, if the text is no condition or passes a limit.
 * Deinit *out either way. */
MUST_USE bool expression_parse(struct slice text, struct expression *out, struct error *error);
void expression_deinit(struct expression *expression);

/* False if it is false or unknown. Adds the work done, in steps of about a nanosecond, to *steps. */
bool expression_holds(const struct expression *expression, const struct message *message,
                      const struct properties *properties, uint64_t wall_ms, uint64_t *steps);

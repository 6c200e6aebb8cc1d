/* Cuts an expression into tokens. */
#pragma once
#include "common/buf.h"
#include "common/cursor.h"

enum token_kind {
    TOKEN_END,
    TOKEN_WORD,   /* A keyword or a name. */
    TOKEN_NAME,   /* [In brackets]. */
    TOKEN_TEXT,   /* 'In quotes' or "in quotes". */
    TOKEN_NUMBER, /* Digits, and whatever sticks to them. */
    TOKEN_SIGN,   /* Any other character, or a comparison of two. */
    TOKEN_UNCLOSED,
};

struct token {
    enum token_kind kind;
    struct slice source;
    struct slice text; /* Without quotes or brackets. */
};

/* Appends the token's text to `texts`, which must have room for all of the input. */
struct token token_next(struct cursor *c, struct buf *texts);
/* True if it is this sign, or this keyword in any case. */
bool token_is(const struct token *token, const char *spelling);

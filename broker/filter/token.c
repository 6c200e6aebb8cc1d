#include "broker/filter/token.h"

#include "common/utf8.h"

#include <ctype.h>
#include <strings.h>

static uint8_t peek(struct cursor c, size_t ahead)
{
    cursor_skip(&c, ahead);
    return cursor_u8(&c);
}

static bool in_word(uint8_t byte)
{
    return isalnum(byte) || byte == '_';
}

static size_t number_bytes(struct cursor c)
{
    size_t size = 1;
    for (uint8_t byte; (byte = peek(c, size)); size++)
        if (!in_word(byte) && byte != '.' && !(strchr("+-", byte) && tolower(peek(c, size - 1)) == 'e'))
            break;
    return size;
}

/* A closing mark that is doubled stands for itself. False if there is none. */
static bool read_enclosed(struct cursor *c, uint8_t closer, struct buf *texts)
{
    cursor_skip(c, 1);
    while (cursor_left(c)) {
        uint8_t byte = cursor_u8(c);
        if (byte == closer && peek(*c, 0) != closer)
            return true;
        cursor_skip(c, byte == closer);
        buf_u8(texts, byte);
    }
    return false;
}

static enum token_kind read_token(struct cursor *c, struct buf *texts)
{
    uint8_t first = peek(*c, 0);
    uint8_t second = peek(*c, 1);
    enum token_kind kind = TOKEN_SIGN;
    size_t size = 1;
    if (!cursor_left(c))
        return TOKEN_END;
    if (first == '[')
        return read_enclosed(c, ']', texts) ? TOKEN_NAME : TOKEN_UNCLOSED;
    if (first == '\'' || first == '"')
        return read_enclosed(c, first, texts) ? TOKEN_TEXT : TOKEN_UNCLOSED;
    if (isdigit(first) || (first == '.' && isdigit(second))) {
        kind = TOKEN_NUMBER;
        size = number_bytes(*c);
    } else if (in_word(first)) {
        kind = TOKEN_WORD;
        while (in_word(peek(*c, size)))
            size++;
    } else if ((second == '=' && (first == '<' || first == '>' || first == '!')) || (first == '<' && second == '>')) {
        size = 2;
    } else {
        while (utf8_continues(peek(*c, size)))
            size++;
    }
    buf_put(texts, cursor_bytes(c, size));
    return kind;
}

struct token token_next(struct cursor *c, struct buf *texts)
{
    while (isspace(peek(*c, 0)))
        cursor_skip(c, 1);
    struct cursor start = *c;
    size_t kept = texts->size;
    enum token_kind kind = read_token(c, texts);
    return (struct token){kind, slice_of(start.at, start.left - c->left),
                          slice_of(texts->data + kept, texts->size - kept)};
}

bool token_is(const struct token *token, const char *spelling)
{
    return (token->kind == TOKEN_WORD || token->kind == TOKEN_SIGN) && token->text.size == strlen(spelling) &&
           strncasecmp((const char *)token->text.data, spelling, token->text.size) == 0;
}

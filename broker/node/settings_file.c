#include "broker/node/settings_file.h"

#include "broker/node/files.h"
#include "broker/node/keys.h"
#include "common/cursor.h"

#include <ctype.h>
#include <stdlib.h>

enum { MAX_VALUE_BYTES = 4096 };

/* Text that is copied from a web page often has these for spaces. */
#define NO_BREAK_SPACE SLICE("\xC2\xA0")

/* Each gives the length of the space at that end, or zero. */
static size_t leading_space(struct slice text)
{
    return slice_starts_with(text, NO_BREAK_SPACE) ? 2 : text.size && isspace(text.data[0]);
}

static size_t trailing_space(struct slice text)
{
    if (text.size >= 2 && slice_equal(slice_of(text.data + text.size - 2, 2), NO_BREAK_SPACE))
        return 2;
    return text.size && isspace(text.data[text.size - 1]);
}

static struct slice trim(struct slice text)
{
    for (size_t space; (space = leading_space(text));)
        text = slice_of(text.data + space, text.size - space);
    for (size_t space; (space = trailing_space(text));)
        text.size -= space;
    return text;
}

/* Reads up to the first of the stops, or to the end. */
static struct slice read_until(struct cursor *c, const char *stops)
{
    size_t size = 0;
    while (size < cursor_left(c) && !strchr(stops, c->at[size]))
        size++;
    return cursor_bytes(c, size);
}

static bool read_literal(struct cursor *c, struct slice literal)
{
    bool found = slice_starts_with(slice_of(c->at, cursor_left(c)), literal);
    cursor_skip(c, found ? literal.size : 0);
    return found;
}

/* Only a "#" after a space starts a comment, so that one inside a password is not cut off in silence. */
static struct slice without_comment(struct slice text)
{
    for (size_t i = 1; i < text.size; i++) {
        if (text.data[i] == '#' && trailing_space(slice_of(text.data, i)))
            return slice_of(text.data, i);
    }
    return text;
}

static bool expand_variable(struct cursor *c, struct buf *out, struct error *error)
{
    struct slice name = slice_copy(read_until(c, ")"));
    const char *value = getenv((const char *)name.data);
    bool ok = read_literal(c, SLICE(")")) || error_set(error, 0, "'$(' has no ')'");
    if (ok && !value)
        ok = error_set(error, 0, "the environment has no variable '%.200s'", (const char *)name.data);
    else if (ok)
        buf_put(out, slice_from(value));
    slice_free(name);
    return ok;
}

/* Appends the value and a NUL. As in RabbitMQ, double quotes around a password are part of it. */
static bool read_value(struct slice text, bool secret, struct buf *out, struct error *error)
{
    struct cursor c = cursor_over(trim(text));
    bool literal = read_literal(&c, SLICE("'"));
    if (literal || (!secret && read_literal(&c, SLICE("\"")))) {
        text = read_until(&c, literal ? "'" : "\"");
        cursor_skip(&c, 1);
        struct slice rest = trim(cursor_rest(&c));
        if (!cursor_ok(&c) || (rest.size && rest.data[0] != '#'))
            return error_set(error, 0, "a quoted value must end with its quote");
    } else {
        text = trim(without_comment(text));
    }
    for (c = cursor_over(text); cursor_left(&c) && out->size <= MAX_VALUE_BYTES;) {
        if (literal || !read_literal(&c, SLICE("$(")))
            buf_u8(out, cursor_u8(&c));
        else if (!expand_variable(&c, out, error))
            return false;
    }
    buf_u8(out, 0);
    return out->size <= MAX_VALUE_BYTES + 1 || error_set(error, 0, "a value has at most %d bytes", MAX_VALUE_BYTES);
}

static bool parse_line(struct settings *settings, struct slice line, struct error *error)
{
    if (!line.size || line.data[0] == '#')
        return true;
    struct cursor c = cursor_over(line);
    struct slice typed = trim(read_until(&c, "="));
    if (!typed.size || !read_literal(&c, SLICE("=")))
        return error_set(error, 0, "expected 'key = value'");
    char *name = (char *)slice_copy(typed).data;
    const struct key *key = key_find(name);
    struct buf value = {0};
    bool ok = read_value(cursor_rest(&c), key && key->type == KEY_SECRET, &value, error) &&
              settings_set(settings, SETTINGS_FILE, name, (const char *)value.data, error);
    buf_deinit(&value);
    free(name);
    return ok;
}

bool settings_parse(struct settings *settings, const char *name, struct slice text, struct error *error)
{
    if (text.size && memchr(text.data, 0, text.size))
        return error_set(error, 0, "%s holds NUL bytes, as UTF-16 does; save it as UTF-8", name);
    struct cursor c = cursor_over(files_without_bom(text));
    for (size_t number = 1; cursor_left(&c); number++) {
        struct error cause;
        if (!parse_line(settings, trim(read_until(&c, "\r\n")), &cause))
            return error_set(error, 0, "%s:%zu: %s", name, number, cause.text);
        read_literal(&c, SLICE("\r"));
        read_literal(&c, SLICE("\n"));
    }
    return true;
}

static bool read_one(void *settings, const char *path, struct error *error)
{
    struct buf text = {0};
    bool ok = files_read(path, SETTINGS_MAX_FILE_BYTES, &text, error) &&
              settings_parse(settings, path, buf_slice(&text), error);
    buf_deinit(&text);
    return ok;
}

bool settings_read_file(struct settings *settings, const char *path, struct error *error)
{
    return files_is_folder(path) ? files_each(path, ".conf", read_one, settings, error)
                                 : read_one(settings, path, error);
}

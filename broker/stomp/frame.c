#include "broker/stomp/frame.h"

#include "common/cursor.h"

/* Where the byte first is, or the size. */
static size_t find_byte(struct slice text, uint8_t byte)
{
    const uint8_t *found = text.size ? memchr(text.data, byte, text.size) : NULL;
    return found ? (size_t)(found - text.data) : text.size;
}

static bool has_byte(struct slice text, uint8_t byte)
{
    return find_byte(text, byte) < text.size;
}

static struct slice unread(const struct cursor *c)
{
    return slice_of(c->at, cursor_left(c));
}

/* Without its end. Fails the cursor if that has not come. */
static struct slice read_line(struct cursor *c)
{
    struct slice line = cursor_bytes(c, find_byte(unread(c), '\n'));
    cursor_skip(c, 1);
    line.size -= line.size && line.data[line.size - 1] == '\r';
    return line;
}

/* `room` has enough reserved, so earlier results stay valid. */
static bool unescape(struct buf *room, struct slice *text)
{
    if (!has_byte(*text, '\\'))
        return true;
    size_t start = room->size;
    for (struct cursor c = cursor_over(*text); cursor_left(&c);) {
        uint8_t byte = cursor_u8(&c);
        if (byte == '\\') {
            size_t which = find_byte(SLICE("nrc\\"), cursor_u8(&c));
            if (!(byte = (uint8_t) "\n\r:\\"[which]))
                return false;
        }
        buf_u8(room, byte);
    }
    *text = slice_of(room->data + start, room->size - start);
    return true;
}

struct slice stomp_header(const struct stomp_frame *frame, struct slice name)
{
    for (size_t i = 0; i < frame->header_count; i++)
        if (slice_equal(frame->headers[i].name, name))
            return frame->headers[i].value;
    return (struct slice){0};
}

static bool read_headers(struct stomp_reader *reader, struct slice lines, struct stomp_frame *out, struct error *error)
{
    bool escaped = reader->version > STOMP_1_0 && has_byte(lines, '\\');
    if (escaped) {
        reader->unescaped.size = 0;
        buf_reserve(&reader->unescaped, lines.size);
    }
    struct cursor c = cursor_over(lines);
    size_t count = 0;
    for (struct slice line; (line = read_line(&c)).size;) {
        struct cursor parts = cursor_over(line);
        struct stomp_header header = {.name = cursor_bytes(&parts, find_byte(line, ':'))};
        cursor_skip(&parts, 1);
        header.value = cursor_rest(&parts);
        if (!cursor_ok(&parts) || !header.name.size)
            return error_set(error, 0, "a header has no name or no colon");
        if (escaped && !(unescape(&reader->unescaped, &header.name) && unescape(&reader->unescaped, &header.value)))
            return error_set(error, 0, "a header has an unknown escape");
        if (++count > STOMP_MAX_HEADERS)
            return error_set(error, 0, "a frame has more than %d headers", STOMP_MAX_HEADERS);
        if (!stomp_header(out, header.name).data)
            out->headers[out->header_count++] = header;
    }
    return true;
}

/* Fails the cursor if the body is incomplete. */
static bool read_body(struct stomp_reader *reader, struct cursor *c, size_t max_bytes, struct stomp_frame *out,
                      struct error *error)
{
    struct slice stated = stomp_header(out, SLICE("content-length"));
    uint64_t length;
    if (stated.data && !slice_to_u64(stated, &length))
        return error_set(error, 0, "the content-length is not a number");
    if (!stated.data) {
        struct cursor search = *c;
        cursor_skip(&search, reader->searched);
        length = reader->searched += find_byte(unread(&search), 0);
    }
    if (length > max_bytes)
        return error_set(error, 0, "a body is larger than the limit of %zu bytes", max_bytes);
    out->body = cursor_bytes(c, length);
    return !cursor_u8(c) || error_set(error, 0, "a body is longer than its content-length");
}

bool stomp_decode(struct stomp_reader *reader, struct slice input, size_t max_body_bytes, struct stomp_frame *out,
                  size_t *size, struct error *error)
{
    out->command = out->body = SLICE("");
    out->header_count = 0;
    *size = 0;
    while (*size < input.size && (input.data[*size] == '\n' || input.data[*size] == '\r' || !input.data[*size]))
        ++*size;
    if (*size)
        return true;

    struct slice start = slice_of(input.data, min_u64(input.size, STOMP_MAX_HEAD_BYTES));
    struct cursor head = cursor_over(start);
    struct slice command = read_line(&head), lines = unread(&head);
    while (read_line(&head).size)
        continue;
    lines.size -= cursor_left(&head);
    start.size -= cursor_left(&head);
    if (has_byte(start, 0))
        return error_set(error, 0, "a frame ends inside its headers");
    if (!cursor_ok(&head))
        return input.size < STOMP_MAX_HEAD_BYTES ||
               error_set(error, 0, "a frame's headers take more than %d bytes", STOMP_MAX_HEAD_BYTES);

    struct cursor c = cursor_over(input);
    cursor_skip(&c, start.size);
    if (!read_headers(reader, lines, out, error) || !read_body(reader, &c, max_body_bytes, out, error))
        return false;
    if (cursor_ok(&c)) {
        out->command = command;
        *size = input.size - cursor_left(&c);
        reader->searched = 0;
    }
    return true;
}

static uint8_t escape_of(uint8_t byte, enum stomp_version version)
{
    switch (byte) {
    case '\n':
        return 'n'; /* Also in 1.0, where it would otherwise start another header. */
    case '\r':
        return version == STOMP_1_2 ? 'r' : 0;
    case ':':
        return version > STOMP_1_0 ? 'c' : 0;
    case '\\':
        return version > STOMP_1_0 ? '\\' : 0;
    default:
        return 0;
    }
}

void stomp_put_text(struct buf *out, enum stomp_version version, struct slice text)
{
    uint8_t *at = buf_reserve(out, 2 * text.size);
    for (size_t i = 0; i < text.size; i++) {
        uint8_t escape = escape_of(text.data[i], version);
        if (UNLIKELY(escape))
            *at++ = '\\';
        *at++ = escape ? escape : text.data[i];
    }
    out->size = (size_t)(at - out->data);
}

void stomp_put_header(struct buf *out, enum stomp_version version, struct slice name, struct slice value)
{
    if (!name.size || has_byte(name, 0) || has_byte(value, 0) || (version == STOMP_1_0 && has_byte(name, ':')))
        return;
    stomp_put_text(out, version, name);
    buf_u8(out, ':');
    stomp_put_text(out, version, value);
    buf_u8(out, '\n');
}

void stomp_put_number(struct buf *out, uint64_t number)
{
    uint8_t digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = (uint8_t)('0' + number % 10);
    while (number /= 10);
    buf_put(out, slice_of(digits + first, sizeof digits - first));
}

void stomp_put_body(struct buf *out, struct slice body, bool measured)
{
    if (measured) {
        buf_put(out, SLICE("content-length:"));
        stomp_put_number(out, body.size);
        buf_u8(out, '\n');
    }
    buf_u8(out, '\n');
    buf_put(out, body);
    buf_put(out, SLICE("\0\n")); /* The line feed is optional. RabbitMQ sends it. */
}

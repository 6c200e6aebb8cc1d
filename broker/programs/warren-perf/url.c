#include "broker/programs/warren-perf/url.h"

#include "broker/programs/warren-perf/text.h"
#include "common/cursor.h"

#include <ctype.h>
#include <stdlib.h>

enum { AMQP_PORT = 5672, AMQPS_PORT = 5671 };

static bool unescape(struct slice text, char *out, size_t room, const char *what, struct error *error)
{
    size_t size = 0;
    for (struct cursor c = cursor_over(text); cursor_left(&c);) {
        char next = (char)cursor_u8(&c);
        if (next == '%') {
            char digits[3] = {0};
            cursor_copy(&c, digits, 2);
            next = (char)strtol(digits, NULL, 16);
            if (!isxdigit((unsigned char)digits[0]) || !isxdigit((unsigned char)digits[1]) || !next)
                return error_set(error, 0, "the %s has a bad escape: write a percent sign as %%25", what);
        }
        if (size == room - 1)
            return error_set(error, 0, "the %s is longer than %zu bytes", what, size);
        out[size++] = next;
    }
    out[size] = '\0';
    return true;
}

static bool parse_login(struct slice login, struct url *out, struct error *error)
{
    return unescape(text_cut(&login, ':'), out->user, sizeof out->user, "user name", error) &&
           (!login.data || unescape(login, out->password, sizeof out->password, "password", error));
}

static bool parse_address(struct slice address, struct url *out, struct error *error)
{
    struct slice host;
    if (slice_starts_with(address, SLICE("["))) {
        text_cut(&address, '[');
        host = text_cut(&address, ']');
        if (!address.data || text_cut(&address, ':').size)
            return error_set(error, 0, "write an IPv6 address as [ADDRESS] or [ADDRESS]:PORT");
    } else {
        host = text_cut(&address, ':');
    }
    uint64_t port = out->tls ? AMQPS_PORT : AMQP_PORT;
    if (address.data && (!slice_to_u64(address, &port) || !port || port > UINT16_MAX))
        return error_set(error, 0, "the port must be from 1 to 65535");
    out->port = (uint16_t)port;
    return !host.size || unescape(host, out->host, sizeof out->host, "host", error);
}

bool url_parse(struct slice text, struct url *out, struct error *error)
{
    *out = (struct url){.host = "localhost", .user = "guest", .password = "guest", .vhost = "/"};
    out->tls = slice_starts_with(text, SLICE("amqps://"));
    if (!out->tls && !slice_starts_with(text, SLICE("amqp://")))
        return error_set(error, 0, "a URI starts with amqp:// or amqps://");
    if (memchr(text.data, '?', text.size))
        return error_set(error, 0, "a URI takes no query: use flags, or write a question mark as %%3F");
    text_cut(&text, '/');
    text_cut(&text, '/');
    struct slice address = text_cut(&text, '/');
    if (memchr(address.data, '@', address.size) && !parse_login(text_cut(&address, '@'), out, error))
        return false;
    return parse_address(address, out, error) &&
           (!text.size || unescape(text, out->vhost, sizeof out->vhost, "virtual host", error));
}

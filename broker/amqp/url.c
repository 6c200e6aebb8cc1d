#include "broker/amqp/url.h"

#include "common/cursor.h"
#include "common/text.h"

#include <ctype.h>
#include <stdlib.h>

enum { AMQP_PORT = 5672, AMQPS_PORT = 5671, HEARTBEAT_S = 10, CONNECTION_TIMEOUT_MS = 20000 };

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
    out->has_user = true;
    out->has_password = login.size && memchr(login.data, ':', login.size) != NULL;
    return unescape(text_cut(&login, ':'), out->user, sizeof out->user, "user name", error) &&
           (!login.data || unescape(login, out->password, sizeof out->password, "password", error));
}

static bool parse_address(struct slice address, struct url *out, struct error *error)
{
    struct slice host;
    out->has_address = address.size > 0;
    /* The rest of such a password would be shown, and looked up, as the host. */
    if (address.size && memchr(address.data, '@', address.size))
        return error_set(error, 0, "in a user name or a password, write @ as %%40");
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
    if (address.size && memchr(address.data, '@', address.size) && !parse_login(text_cut(&address, '@'), out, error))
        return false;
    return parse_address(address, out, error) &&
           (!text.size || unescape(text, out->vhost, sizeof out->vhost, "virtual host", error));
}

static void put_escaped(struct buf *out, struct slice text)
{
    for (struct cursor c = cursor_over(text); cursor_left(&c);) {
        uint8_t next = cursor_u8(&c);
        if (isalnum(next) || (next && strchr("-._~", next)))
            buf_u8(out, next);
        else
            buf_printf(out, "%%%02X", next);
    }
}

void url_print(const struct url *url, struct buf *out)
{
    buf_printf(out, url->tls ? "amqps://" : "amqp://");
    if (url->has_address)
        buf_printf(out, strchr(url->host, ':') ? "[%s]:%u" : "%s:%u", url->host, url->port);
    if (strcmp(url->vhost, "/") != 0) {
        buf_u8(out, '/');
        put_escaped(out, slice_from(url->vhost));
    }
    *buf_reserve(out, 1) = '\0';
}

void url_print_local(struct slice vhost, struct buf *out)
{
    buf_printf(out, "amqp:///");
    put_escaped(out, vhost);
}

static bool parse_choice(struct slice value, const char *yes, const char *no, bool *out)
{
    *out = slice_equal(value, slice_from(yes));
    return *out || slice_equal(value, slice_from(no));
}

static bool parse_option(struct slice name, struct slice value, struct url_query *out, struct error *error)
{
    static const char *const unused[] = {"channel_max", "frame_max", "fail_if_no_peer_cert",
                                         "customize_hostname_check"};
    const struct {
        const char *name;
        char *text;
        size_t room;
    } texts[] = {{"cacertfile", out->cacertfile, sizeof out->cacertfile},
                 {"certfile", out->certfile, sizeof out->certfile},
                 {"keyfile", out->keyfile, sizeof out->keyfile},
                 {"password", out->key_password, sizeof out->key_password},
                 {"server_name_indication", out->server_name, sizeof out->server_name}};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (slice_equal(name, slice_from(texts[i].name)))
            return unescape(value, texts[i].text, texts[i].room, texts[i].name, error);
    for (size_t i = 0; i < COUNT_OF(unused); i++)
        if (slice_equal(name, slice_from(unused[i])))
            return true;
    if (slice_equal(name, SLICE("verify")))
        return parse_choice(value, "verify_none", "verify_peer", &out->insecure) ||
               error_set(error, 0, "verify must be verify_peer or verify_none");
    if (slice_equal(name, SLICE("auth_mechanism")))
        return parse_choice(value, "external", "plain", &out->external) ||
               error_set(error, 0, "auth_mechanism must be plain or external");
    if (slice_equal(name, SLICE("connection_timeout")))
        return (slice_to_u64(value, &out->connection_timeout_ms) && out->connection_timeout_ms) ||
               error_set(error, 0, "connection_timeout must be a number of milliseconds");
    uint64_t seconds = 0;
    if (!slice_equal(name, SLICE("heartbeat")))
        return error_set(error, 0,
                         "the query may have cacertfile, certfile, keyfile, password, verify, server_name_indication, "
                         "auth_mechanism, heartbeat and connection_timeout. In a password, write ? as %%3F");
    bool valid = slice_to_u64(value, &seconds) && seconds <= UINT16_MAX;
    out->heartbeat_s = (uint16_t)seconds;
    return valid || error_set(error, 0, "heartbeat must be from 0 to 65535 seconds");
}

bool url_parse_query(struct slice text, struct url_query *out, struct error *error)
{
    *out = (struct url_query){.heartbeat_s = HEARTBEAT_S, .connection_timeout_ms = CONNECTION_TIMEOUT_MS};
    while (text.size) {
        struct slice value = text_cut(&text, '&'), name = text_cut(&value, '=');
        if (!parse_option(name, value, out, error))
            return false;
    }
    if (strcmp(out->server_name, "disable") == 0)
        out->server_name[0] = '\0';
    return true;
}

#include "cluster/address.h"

#include <strings.h>

static bool copy_word(struct slice word, char out[CLUSTER_NAME_BYTES])
{
    out[0] = '\0';
    if (!word.size || word.size >= CLUSTER_NAME_BYTES)
        return false;
    for (size_t i = 0; i < word.size; i++)
        if (word.data[i] <= ' ' || word.data[i] == '\x7F')
            return false;
    memcpy(out, word.data, word.size);
    out[word.size] = '\0';
    return true;
}

bool cluster_address_parse(const char *text, struct cluster_address *out, struct error *error)
{
    const char *at = strchr(text, '@');
    const char *start = at ? at + 1 : text;
    const char *colon = strchr(start, ':'), *bracket = strchr(start, ']');
    struct slice host = slice_from(start);
    const char *rest = "";
    if (start[0] == '[' && bracket) {
        host = slice_of(start + 1, (size_t)(bracket - start) - 1);
        rest = bracket + 1;
    } else if (colon && colon == strrchr(start, ':')) {
        host.size = (size_t)(colon - start);
        rest = colon;
    }
    if (!copy_word(host, out->host) || strpbrk(out->host, "@[]") || (rest[0] && rest[0] != ':'))
        return error_set(error, 0, "'%s' is not a node's address: write HOST, HOST:PORT or [IPV6]:PORT", text);

    uint64_t port = CLUSTER_DEFAULT_PORT;
    if (rest[0] && (!slice_to_u64(slice_from(rest + 1), &port) || port == 0 || port > UINT16_MAX))
        return error_set(error, 0, "'%s' is not a node's address: the port must be from 1 to 65535", text);
    out->port = (uint16_t)port;
    return true;
}

bool address_from_name(const char *name, struct cluster_address *out, struct error *error)
{
    char whole[CLUSTER_NAME_BYTES];
    const char *at = strchr(name, '@');
    if (at && at != name && copy_word(slice_from(name), whole) && cluster_address_parse(name, out, error))
        return true;
    return error_set(error, 0, "'%s' is not a node's name: write NAME@HOST, in at most %d bytes and without spaces",
                     name, CLUSTER_NAME_BYTES - 1);
}

struct address_text address_format(const struct cluster_address *address)
{
    struct address_text out;
    (void)snprintf(out.text, sizeof out.text, strchr(address->host, ':') ? "[%s]:%u" : "%s:%u", address->host,
                   address->port);
    return out;
}

bool address_equal(const struct cluster_address *a, const struct cluster_address *b)
{
    return a->port == b->port && strcasecmp(a->host, b->host) == 0;
}

void address_encode(const struct cluster_address *address, struct buf *out)
{
    buf_shortstr(out, slice_from(address->host));
    buf_u16(out, address->port);
}

void address_decode_name(struct cursor *c, char out[CLUSTER_NAME_BYTES])
{
    if (!copy_word(cursor_shortstr(c), out))
        cursor_fail(c);
}

void address_decode(struct cursor *c, struct cluster_address *out)
{
    address_decode_name(c, out->host);
    out->port = cursor_u16(c);
}

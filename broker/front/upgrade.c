#include "broker/front/upgrade.h"

#include "broker/amqp/describe.h"
#include "broker/front/fields.h"

#include <arpa/inet.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdlib.h>

#define KEY_SUFFIX SLICE("258EAFA5-E914-47DA-95CA-C5AB0DC85B11")
#define REQUEST_END "\r\n\r\n"

enum { KEY_BYTES = 24, BAD_REQUEST = 400, NOT_FOUND = 404, UPGRADE_REQUIRED = 426, TOO_LARGE = 431 };

struct upgrade {
    const struct upgrade_options *options;
    struct stream *stream;
    struct list link;
    struct timer deadline;
};

static bool same_word(struct slice a, struct slice b)
{
    return a.size == b.size && (!a.size || strncasecmp((const char *)a.data, (const char *)b.data, a.size) == 0);
}

/* Reads up to and including the next header of this name. False if there is none. */
static bool next_header(struct cursor *lines, struct slice name, struct slice *value)
{
    while (cursor_left(lines)) {
        struct cursor line = cursor_over(fields_next_item(lines, '\n'));
        if (same_word(fields_next_item(&line, ':'), name)) {
            *value = fields_next_item(&line, '\r');
            return true;
        }
    }
    return false;
}

/* No pointer if there is none. */
static struct slice header(struct cursor lines, struct slice name)
{
    struct slice value = {0};
    next_header(&lines, name, &value);
    return value;
}

static bool lists(struct cursor lines, struct slice name, struct slice word)
{
    for (struct slice value; next_header(&lines, name, &value);)
        for (struct cursor items = cursor_over(value); cursor_left(&items);)
            if (same_word(fields_next_item(&items, ','), word))
                return true;
    return false;
}

/* Any other name could be an attacker's, made to resolve to loopback. */
static bool names_loopback(struct slice authority)
{
    struct cursor c = cursor_over(authority);
    struct slice host = fields_next_item(&c, ':');
    char text[INET_ADDRSTRLEN + 1];
    struct in_addr address;
    snprintf(text, sizeof text, "%.*s", SLICE_ARGS(host));
    return same_word(host, SLICE("localhost")) || slice_starts_with(authority, SLICE("[::1]")) ||
           (inet_pton(AF_INET, text, &address) == 1 && ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

static bool is_foreign(struct slice origin, struct slice host)
{
    struct cursor c = cursor_over(origin);
    fields_next_item(&c, '/');
    cursor_skip(&c, 1);
    return origin.data && !(same_word(cursor_rest(&c), host) && names_loopback(host));
}

static void put_acceptance(struct buf *out, struct slice key, const char *subprotocol)
{
    struct buf keyed = {0};
    uint8_t digest[SHA_DIGEST_LENGTH], proof[2 * SHA_DIGEST_LENGTH];
    buf_put(&keyed, key);
    buf_put(&keyed, KEY_SUFFIX);
    EVP_EncodeBlock(proof, SHA1(keyed.data, keyed.size, digest), sizeof digest);
    buf_deinit(&keyed);
    buf_printf(out,
               "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
               "Sec-WebSocket-Accept: %s\r\n",
               proof);
    if (subprotocol)
        buf_printf(out, "Sec-WebSocket-Protocol: %s\r\n", subprotocol);
    buf_put(out, SLICE("\r\n"));
}

static bool check_request(const struct upgrade_options *options, struct slice request, struct buf *response,
                          bool *foreign, struct error *error)
{
    if (request.size > UPGRADE_MAX_REQUEST_BYTES)
        return error_set(error, TOO_LARGE, "the request is larger than %d bytes", UPGRADE_MAX_REQUEST_BYTES);
    struct cursor lines = cursor_over(request), first = cursor_over(fields_next_item(&lines, '\n'));
    if (!slice_equal(fields_next_item(&first, ' '), SLICE("GET")))
        return error_set(error, BAD_REQUEST, "this port takes only WebSocket connections");
    struct cursor target = cursor_over(fields_next_item(&first, ' '));
    if (!slice_equal(fields_next_item(&target, '?'), slice_from(options->path)))
        return error_set(error, NOT_FOUND, "the WebSocket's path is %s", options->path);
    if (!lists(lines, SLICE("Upgrade"), SLICE("websocket")) || !lists(lines, SLICE("Connection"), SLICE("upgrade")) ||
        !slice_equal(header(lines, SLICE("Sec-WebSocket-Version")), SLICE("13")))
        return error_set(error, UPGRADE_REQUIRED, "this port takes only WebSocket connections of version 13");
    struct slice key = header(lines, SLICE("Sec-WebSocket-Key"));
    if (key.size != KEY_BYTES)
        return error_set(error, BAD_REQUEST, "Sec-WebSocket-Key is missing or malformed");
    const char *const *subprotocol = options->subprotocols;
    while (*subprotocol && !lists(lines, SLICE("Sec-WebSocket-Protocol"), slice_from(*subprotocol)))
        subprotocol++;
    if (!*subprotocol && header(lines, SLICE("Sec-WebSocket-Protocol")).size)
        return error_set(error, BAD_REQUEST, "this port's subprotocol is %s", options->subprotocols[0]);
    *foreign = is_foreign(header(lines, SLICE("Origin")), header(lines, SLICE("Host")));
    put_acceptance(response, key, *subprotocol);
    return true;
}

bool upgrade_answer(const struct upgrade_options *options, struct slice request, struct buf *response, bool *foreign,
                    struct error *error)
{
    if (check_request(options, request, response, foreign, error))
        return true;
    buf_printf(response,
               "HTTP/1.1 %d Refused\r\nConnection: close\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
               "Content-Type: text/plain\r\nContent-Length: %zu\r\n\r\n%s\n",
               error->code, strlen(error->text) + 1, error->text);
    return false;
}

static void upgrade_free(struct upgrade *upgrade)
{
    timer_stop(&upgrade->deadline);
    list_remove(&upgrade->link);
    free(upgrade);
}

static void end(struct upgrade *upgrade, const char *why, void (*close_stream)(struct stream *stream))
{
    struct slice name = describe_ends(upgrade->stream);
    /* Health checks connect and leave. */
    if (stream_bytes_read(upgrade->stream))
        log_gated(&upgrade->options->logs->faults, LOG_LEVEL_WARNING, "closing WebSocket connection %.*s: %s",
                  SLICE_ARGS(name), why);
    slice_free(name);
    close_stream(upgrade->stream);
    upgrade_free(upgrade);
}

static void on_end(void *owner, const char *why)
{
    end(owner, why, stream_close);
}

static void on_timeout(struct timer *timer)
{
    on_end(CONTAINER_OF(timer, struct upgrade, deadline), "the handshake took too long");
}

static size_t on_data(void *owner, struct slice data)
{
    struct upgrade *upgrade = owner;
    const struct upgrade_options *options = upgrade->options;
    struct stream *stream = upgrade->stream;
    const uint8_t *blank = memmem(data.data, data.size, REQUEST_END, strlen(REQUEST_END));
    bool promising = slice_starts_with(data, slice_of("GET ", min_u64(data.size, strlen("GET ")))), foreign = true;
    struct error error;
    if (!blank && promising && data.size <= UPGRADE_MAX_REQUEST_BYTES)
        return 0;
    if (blank && blank + strlen(REQUEST_END) != data.data + data.size) {
        on_end(upgrade, "the client did not wait for the handshake's response");
    } else if (!upgrade_answer(options, data, stream_output(stream), &foreign, &error)) {
        end(upgrade, error.text, stream_finish);
    } else {
        upgrade_free(upgrade);
        stream_speak_websocket(stream, options->text, foreign);
        options->accept(options->owner, stream, NULL);
    }
    return data.size;
}

void upgrade_start(const struct upgrade_options *options, struct list *list, struct stream *stream, SSL *tls)
{
    static const struct stream_ops ops = {.on_data = on_data, .on_end = on_end};
    struct upgrade *upgrade = xmalloc(sizeof *upgrade);
    *upgrade = (struct upgrade){.options = options, .stream = stream};
    list_push(list, &upgrade->link);
    timer_start(options->loop, &upgrade->deadline, options->timeout_ms, on_timeout);
    stream_start(stream, tls, &ops, upgrade);
}

void upgrades_stop(struct list *list)
{
    for (struct list *link; (link = list_pop(list));)
        on_end(CONTAINER_OF(link, struct upgrade, link), "the node no longer accepts clients");
}

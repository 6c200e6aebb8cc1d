#include "broker/node/front.h"

#include "broker/node/version.h"

#include <openssl/ssl.h>
#include <stdlib.h>

const char *front_host(const struct front_listener *listener)
{
    return listener->address.host[0] ? listener->address.host : NULL;
}

void front_print_protocol(const struct front_listener *listener, struct buf *out)
{
    if (listener->web_path)
        buf_printf(out, "http%s/web-%s", listener->tls ? "s" : "", listener->end->name);
    else
        buf_printf(out, "%s%s", listener->end->name, listener->tls ? "/ssl" : "");
}

struct key_name {
    char text[64];
};

static struct key_name key_in(const char *family, const char *suffix)
{
    struct key_name name;
    snprintf(name.text, sizeof name.text, "%.40s.%.22s", family, suffix);
    return name;
}

static bool add_listener(struct front *front, const struct settings *settings, struct front_listener listener,
                         struct error *error)
{
    const char *bind = settings_text(settings, "node.bind");
    if (front->listener_count == FRONT_MAX_LISTENERS)
        return error_set(error, 0, "there are more than %d listeners", FRONT_MAX_LISTENERS);
    if (bind && !front_host(&listener))
        snprintf(listener.address.host, sizeof listener.address.host, "%s", bind);
    front->listeners[front->listener_count++] = listener;
    return true;
}

/* Only plain AMQP has a listener that nobody asked for. */
static bool add_listeners(struct front *front, const struct settings *settings, const struct front_end *end, bool tls,
                          struct error *error)
{
    if (settings_given(settings, key_in(end->listeners, tls ? "ssl" : "tcp").text))
        return true;
    struct front_listener listener = {.tls = tls ? &front->amqp.tls : NULL, .end = end};
    struct setting each;
    bool any = false;
    for (size_t at = 0; settings_next(settings, key_in(end->listeners, tls ? "ssl." : "tcp.").text, &at, &each);) {
        any = settings_parse_listener(each.value, &listener.address);
        if (!add_listener(front, settings, listener, error))
            return false;
    }
    if (any || tls || end != front_ends)
        return true;
    settings_parse_listener(settings_text(settings, "listeners.tcp.default"), &listener.address);
    return add_listener(front, settings, listener, error);
}

static const char **loopback_users(const struct settings *settings)
{
    const char **users = xcalloc(SETTINGS_MAX + 2, sizeof *users);
    size_t count = 0;
    struct setting each;
    if (!settings_given(settings, "loopback_users") && !settings_given(settings, "loopback_users.guest"))
        users[count++] = "guest";
    for (size_t at = 0; settings_next(settings, "loopback_users.", &at, &each);) {
        if (strcmp(each.value, "true") == 0)
            users[count++] = each.suffix;
    }
    return xrealloc(users, (count + 1) * sizeof *users);
}

/* Bit N is set if a key of the family has the Nth of the NULL-terminated values. */
static unsigned value_set(const struct settings *settings, const char *family, const char *const *values)
{
    unsigned set = 0;
    struct setting each;
    for (size_t at = 0; settings_next(settings, family, &at, &each);) {
        for (unsigned i = 0; values[i]; i++)
            set |= (unsigned)(strcmp(values[i], each.value) == 0) << i;
    }
    return set;
}

static struct tls_options tls_options(const struct settings *settings, const char *family, struct buf *ciphers)
{
    struct setting each;
    for (size_t at = 0; settings_next(settings, key_in(family, "ciphers.").text, &at, &each);)
        buf_printf(ciphers, "%s%s", ciphers->size ? ":" : "", each.value);
    struct tls_options tls = {
        .family = family,
        .certfile = settings_text(settings, key_in(family, "certfile").text),
        .keyfile = settings_text(settings, key_in(family, "keyfile").text),
        .password = settings_text(settings, key_in(family, "password").text),
        .cacertfile = settings_text(settings, key_in(family, "cacertfile").text),
        .ciphers = (const char *)ciphers->data,
        .versions = value_set(settings, key_in(family, "versions.").text, (const char *[]){"tlsv1.2", "tlsv1.3", NULL}),
        .depth = (unsigned)settings_number(settings, key_in(family, "depth").text),
        .verify_peer = settings_is(settings, key_in(family, "verify").text, "verify_peer"),
        .fail_if_no_peer_cert = settings_is(settings, key_in(family, "fail_if_no_peer_cert").text, "true"),
        .honor_cipher_order = settings_is(settings, key_in(family, "honor_cipher_order").text, "true"),
        .login_from = TLS_LOGIN_ALTERNATIVE_NAME,
        .name_index = (unsigned)settings_number(settings, "ssl_cert_login_san_index"),
    };
    if (settings_is(settings, "ssl_cert_login_from", "distinguished_name"))
        tls.login_from = TLS_LOGIN_DISTINGUISHED_NAME;
    if (settings_is(settings, "ssl_cert_login_from", "common_name"))
        tls.login_from = TLS_LOGIN_COMMON_NAME;
    if (settings_is(settings, "ssl_cert_login_san_type", "email"))
        tls.name_type = TLS_NAME_EMAIL;
    if (settings_is(settings, "ssl_cert_login_san_type", "uri"))
        tls.name_type = TLS_NAME_URI;
    return tls;
}

/* Without a certificate of its own, it uses ssl_options. */
static bool add_web_listener(struct front *front, const struct settings *settings, const struct front_end *end,
                             bool tls, struct error *error)
{
    struct key_name family = key_in(end->web, tls ? "ssl" : "tcp");
    const char *address = settings_text(settings, key_in(family.text, "ip").text);
    struct front_listener listener = {.address.port =
                                          (uint16_t)settings_number(settings, key_in(family.text, "port").text),
                                      .tls = tls ? &front->amqp.tls : NULL,
                                      .end = end,
                                      .web_path = settings_text(settings, key_in(end->web, "ws_path").text),
                                      .web_text = settings_is(settings, key_in(end->web, "ws_frame").text, "text")};
    snprintf(listener.address.host, sizeof listener.address.host, "%s", address ? address : "");
    if (tls && settings_given(settings, key_in(family.text, "certfile").text)) {
        size_t index = (size_t)(end - front_ends);
        front->web_tls[index] = tls_options(settings, end->web_tls, &front->web_ciphers[index]);
        listener.tls = &front->web_tls[index];
    }
    return !listener.address.port || add_listener(front, settings, listener, error);
}

static void add_http_listener(struct front *front, const struct settings *settings, uint64_t port, const char *address,
                              bool tls)
{
    if (!port)
        return;
    struct front_listener *listener = &front->http[front->http_count++];
    *listener = (struct front_listener){.address.port = (uint16_t)port, .tls = tls ? &front->https : NULL};
    address = address ? address : settings_text(settings, "node.bind");
    snprintf(listener->address.host, sizeof listener->address.host, "%s", address ? address : "");
}

/* As in RabbitMQ, whoever asks only for HTTPS gets no plain port. */
static void add_http_listeners(struct front *front, const struct settings *settings)
{
    const char *port =
        settings_given(settings, "management.listener.port") ? "management.listener.port" : "management.tcp.port";
    const char *address =
        settings_given(settings, "management.listener.ip") ? "management.listener.ip" : "management.tcp.ip";
    uint64_t tls_port = settings_number(settings, "management.ssl.port");
    if (settings_given(settings, port) || !tls_port)
        add_http_listener(front, settings, settings_number(settings, port), settings_text(settings, address), false);
    add_http_listener(front, settings, tls_port, settings_text(settings, "management.ssl.ip"), true);
    front->https = tls_options(settings, "management.ssl", &front->https_ciphers);
    uint64_t metrics_port = settings_number(settings, "prometheus.tcp.port");
    add_http_listener(front, settings, metrics_port, settings_text(settings, "prometheus.tcp.ip"), false);
    if (metrics_port)
        front->http[front->http_count - 1].metrics_only = true;
}

_Static_assert(TLS_VERSION_1_2 == 1 && TLS_VERSION_1_3 == 2 && AMQP_MECHANISM_PLAIN == 1 &&
                   AMQP_MECHANISM_AMQPLAIN == 2 && AMQP_MECHANISM_EXTERNAL == 4,
               "value_set yields these bits");

bool front_init(struct front *front, const struct settings *settings, struct error *error)
{
    *front = (struct front){.loopback_users = loopback_users(settings)};
    unsigned mechanisms =
        value_set(settings, "auth_mechanisms.", (const char *[]){"PLAIN", "AMQPLAIN", "EXTERNAL", NULL});
    front->amqp = (struct amqp_options){
        .version = WARREN_VERSION,
        .mechanisms = mechanisms ? mechanisms : AMQP_MECHANISM_PLAIN | AMQP_MECHANISM_AMQPLAIN,
        .heartbeat_s = (uint16_t)settings_number(settings, "heartbeat"),
        .channel_max = (uint16_t)settings_number(settings, "channel_max"),
        .frame_max = (uint32_t)settings_number(settings, "frame_max"),
        .max_message_bytes = (uint32_t)settings_number(settings, "max_message_size"),
        .handshake_timeout_ms = settings_number(settings, "handshake_timeout"),
        .tls = tls_options(settings, "ssl_options", &front->ciphers),
    };
    add_http_listeners(front, settings);
    for (const struct front_end *end = front_ends; end < front_ends + FRONT_ENDS; end++)
        for (int tls = 0; tls <= 1; tls++)
            if (!add_listeners(front, settings, end, tls, error) || !add_web_listener(front, settings, end, tls, error))
                return false;
    for (size_t i = 0; i < front->listener_count; i++) {
        SSL_CTX *context = front->listeners[i].tls ? tls_context_new(front->listeners[i].tls, error) : NULL;
        if (front->listeners[i].tls && !context)
            return false;
        SSL_CTX_free(context);
    }
    return true;
}

void front_deinit(struct front *front)
{
    free(front->loopback_users);
    buf_deinit(&front->ciphers);
    for (size_t i = 0; i < FRONT_ENDS; i++)
        buf_deinit(&front->web_ciphers[i]);
    buf_deinit(&front->https_ciphers);
}

#include "broker/node/front.h"

#include "broker/node/version.h"

#include <openssl/ssl.h>
#include <stdlib.h>

const char *front_host(const struct front_listener *listener)
{
    return listener->address.host[0] ? listener->address.host : NULL;
}

static bool add_listener(struct front *front, const struct settings *settings, const char *text, bool tls,
                         struct error *error)
{
    if (front->listener_count == FRONT_MAX_LISTENERS)
        return error_set(error, 0, "there are more than %d listeners", FRONT_MAX_LISTENERS);
    struct front_listener *listener = &front->listeners[front->listener_count++];
    const char *bind = settings_text(settings, "node.bind");
    listener->tls = tls;
    settings_parse_listener(text, &listener->address);
    if (bind && !front_host(listener))
        snprintf(listener->address.host, sizeof listener->address.host, "%s", bind);
    return true;
}

static bool add_listeners(struct front *front, const struct settings *settings, bool tls, struct error *error)
{
    if (settings_given(settings, tls ? "listeners.ssl" : "listeners.tcp"))
        return true;
    struct setting each;
    bool any = false;
    for (size_t at = 0; settings_next(settings, tls ? "listeners.ssl." : "listeners.tcp.", &at, &each); any = true) {
        if (!add_listener(front, settings, each.value, tls, error))
            return false;
    }
    return any || tls || add_listener(front, settings, settings_text(settings, "listeners.tcp.default"), false, error);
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

struct key_name {
    char text[64];
};

static struct key_name key_in(const char *family, const char *suffix)
{
    struct key_name name;
    snprintf(name.text, sizeof name.text, "%s.%s", family, suffix);
    return name;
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

static void add_http_listener(struct front *front, const struct settings *settings, uint64_t port, const char *address,
                              bool tls)
{
    if (!port)
        return;
    struct front_listener *listener = &front->http[front->http_count++];
    *listener = (struct front_listener){.address.port = (uint16_t)port, .tls = tls};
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
    if (!add_listeners(front, settings, false, error))
        return false;
    size_t plain = front->listener_count;
    if (!add_listeners(front, settings, true, error))
        return false;
    if (front->listener_count == plain)
        return true;
    SSL_CTX *context = tls_context_new(&front->amqp.tls, error);
    bool usable = context;
    SSL_CTX_free(context);
    return usable;
}

void front_deinit(struct front *front)
{
    free(front->loopback_users);
    buf_deinit(&front->ciphers);
    buf_deinit(&front->https_ciphers);
}

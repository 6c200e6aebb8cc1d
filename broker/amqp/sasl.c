#include "broker/amqp/sasl.h"

#include "broker/amqp/table.h"

static struct slice read_to_nul(struct cursor *c)
{
    size_t size = cursor_left(c) ? strnlen((const char *)c->at, cursor_left(c)) : 0;
    struct slice text = cursor_bytes(c, size);
    cursor_skip(c, 1);
    return text;
}

/* RFC 4616: identity to act as, NUL, user, NUL, password. */
static const char *read_plain(struct sasl_exchange *exchange)
{
    struct cursor c = cursor_over(exchange->response);
    struct slice acts_as = read_to_nul(&c);
    exchange->credentials.user = read_to_nul(&c);
    exchange->credentials.password = cursor_rest(&c);
    if (!cursor_ok(&c))
        return "the response lacks a user or a password";
    if (acts_as.size && !slice_equal(acts_as, exchange->credentials.user))
        return "a user cannot act as another";
    return NULL;
}

static bool find_text(struct slice table, struct slice name, struct slice *out)
{
    struct field value;
    return table_find(table, name, &value) && field_text(value, out);
}

static const char *read_amqplain(struct sasl_exchange *exchange)
{
    bool whole = find_text(exchange->response, SLICE("LOGIN"), &exchange->credentials.user) &&
                 find_text(exchange->response, SLICE("PASSWORD"), &exchange->credentials.password);
    return whole ? NULL : "the response lacks LOGIN or PASSWORD";
}

/* As in RabbitMQ, only the certificate counts, whatever the response says. */
static const char *read_external(struct sasl_exchange *exchange)
{
    if (!tls_peer_login(exchange->tls, exchange->tls_options, &exchange->storage))
        return "the client's certificate lacks the name that ssl_cert_login_from selects";
    exchange->credentials.user = buf_slice(&exchange->storage);
    exchange->credentials.external = true;
    return NULL;
}

static const struct sasl_mechanism mechanisms[] = {
    {"PLAIN", AMQP_MECHANISM_PLAIN, read_plain},
    {"AMQPLAIN", AMQP_MECHANISM_AMQPLAIN, read_amqplain},
    {"EXTERNAL", AMQP_MECHANISM_EXTERNAL, read_external},
};

static bool offered(const struct sasl_mechanism *mechanism, const struct amqp_options *options, const SSL *tls)
{
    return (options->mechanisms & mechanism->flag) &&
           (mechanism->flag != AMQP_MECHANISM_EXTERNAL || (tls && tls_peer_verified(tls)));
}

void sasl_list(const struct amqp_options *options, const SSL *tls, struct buf *out)
{
    size_t start = out->size;
    for (size_t i = 0; i < COUNT_OF(mechanisms); i++)
        if (offered(&mechanisms[i], options, tls))
            buf_printf(out, "%s%s", out->size > start ? " " : "", mechanisms[i].name);
}

const struct sasl_mechanism *sasl_find(const struct amqp_options *options, const SSL *tls, struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(mechanisms); i++)
        if (slice_equal(name, slice_from(mechanisms[i].name)) && offered(&mechanisms[i], options, tls))
            return &mechanisms[i];
    return NULL;
}

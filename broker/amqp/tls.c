#include "broker/amqp/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

/* Forward secrecy and authenticated encryption only, as every suite of TLS 1.3 has. */
#define DEFAULT_TLS_1_2_CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

static bool refuse(struct error *error, const struct tls_options *options, const char *setting, const char *value,
                   const char *what)
{
    unsigned long first = ERR_get_error();
    const char *cause = ERR_SYSTEM_ERROR(first) ? strerror(ERR_GET_REASON(first)) : ERR_reason_error_string(first);
    ERR_clear_error();
    return error_set(error, 0, "%s.%s = %s: %s%s%s", options->family, setting, value, what, cause ? ": " : "",
                     cause ? cause : "");
}

static bool load_identity(SSL_CTX *context, const struct tls_options *options, struct error *error)
{
    if (!options->certfile)
        return error_set(error, 0, "a TLS listener needs %s.certfile", options->family);
    if (!SSL_CTX_use_certificate_chain_file(context, options->certfile))
        return refuse(error, options, "certfile", options->certfile, "cannot load a PEM certificate");
    const char *keyfile = options->keyfile ? options->keyfile : options->certfile;
    /* With no password at all, OpenSSL would ask for one at the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(context, (void *)(options->password ? options->password : ""));
    if (!SSL_CTX_use_PrivateKey_file(context, keyfile, SSL_FILETYPE_PEM) || !SSL_CTX_check_private_key(context)) {
        struct error what;
        error_set(&what, 0, "cannot load the certificate's key (an encrypted one needs %s.password)", options->family);
        return refuse(error, options, "keyfile", keyfile, what.text);
    }
    return true;
}

static bool load_trust(SSL_CTX *context, const struct tls_options *options, struct error *error)
{
    if (options->cacertfile && !SSL_CTX_load_verify_file(context, options->cacertfile))
        return refuse(error, options, "cacertfile", options->cacertfile, "cannot load PEM certificates");
    if (!options->verify_peer)
        return !options->fail_if_no_peer_cert ||
               error_set(error, 0, "%s.fail_if_no_peer_cert = true needs %s.verify = verify_peer", options->family,
                         options->family);
    if (!options->cacertfile)
        return error_set(error, 0, "%s.verify = verify_peer needs %s.cacertfile", options->family, options->family);
    SSL_CTX_set_client_CA_list(context, SSL_load_client_CA_file(options->cacertfile));
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | (options->fail_if_no_peer_cert ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
                       NULL);
    SSL_CTX_set_verify_depth(context, (int)min_u64(options->depth, UINT8_MAX));
    return true;
}

/* OpenSSL keeps one list for TLS 1.3 and one for 1.2, and takes from the setting the names that belong in each.
 * A version for which the setting names no cipher is turned off. */
static bool choose_protocols(SSL_CTX *context, const struct tls_options *options, struct error *error)
{
    unsigned versions = options->versions ? options->versions : TLS_VERSION_1_2 | TLS_VERSION_1_3;
    if (options->ciphers && !SSL_CTX_set_ciphersuites(context, options->ciphers))
        versions &= ~(unsigned)TLS_VERSION_1_3;
    if (!SSL_CTX_set_cipher_list(context, options->ciphers ? options->ciphers : DEFAULT_TLS_1_2_CIPHERS))
        versions &= ~(unsigned)TLS_VERSION_1_2;
    ERR_clear_error();
    if (!versions)
        return error_set(error, 0, "%s.ciphers names no cipher of the TLS versions in use", options->family);
    SSL_CTX_set_min_proto_version(context, versions & TLS_VERSION_1_2 ? TLS1_2_VERSION : TLS1_3_VERSION);
    SSL_CTX_set_max_proto_version(context, versions & TLS_VERSION_1_3 ? TLS1_3_VERSION : TLS1_2_VERSION);
    return true;
}

SSL_CTX *tls_context_new(const struct tls_options *options, struct error *error)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context) {
        error_set(error, 0, "OpenSSL cannot make a TLS context");
        return NULL;
    }
    /* Connections are long, so resuming them gains little. Without it, every certificate is checked every time. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET |
                                     (options->honor_cipher_order ? SSL_OP_CIPHER_SERVER_PREFERENCE : 0));
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    if (load_identity(context, options, error) && load_trust(context, options, error) &&
        choose_protocols(context, options, error))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

void tls_print_name(const X509_NAME *name, struct buf *out)
{
    BIO *memory = BIO_new(BIO_s_mem());
    if (memory && X509_NAME_print_ex(memory, name, 0, XN_FLAG_RFC2253 & ~(unsigned long)ASN1_STRFLGS_ESC_MSB) > 0) {
        char *text;
        long size = BIO_get_mem_data(memory, &text);
        buf_put(out, slice_of(text, (size_t)size));
    }
    BIO_free(memory);
}

static void put_string(const ASN1_STRING *string, struct buf *out)
{
    unsigned char *text;
    int size = ASN1_STRING_to_UTF8(&text, string);
    if (size < 0)
        return;
    buf_put(out, slice_of(text, (size_t)size));
    OPENSSL_free(text);
}

/* Several are joined by commas, as RabbitMQ joins them. */
static void put_common_names(const X509_NAME *subject, struct buf *out)
{
    size_t start = out->size;
    for (int i = -1; (i = X509_NAME_get_index_by_NID(subject, NID_commonName, i)) >= 0;) {
        if (out->size > start)
            buf_u8(out, ',');
        put_string(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, i)), out);
    }
}

static void put_alternative_name(const X509 *certificate, const struct tls_options *options, struct buf *out)
{
    static const int types[] = {[TLS_NAME_DNS] = GEN_DNS, [TLS_NAME_EMAIL] = GEN_EMAIL, [TLS_NAME_URI] = GEN_URI};
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    unsigned seen = 0;
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        int type;
        const ASN1_STRING *value = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names, i), &type);
        if (type == types[options->name_type] && seen++ == options->name_index)
            put_string(value, out);
    }
    GENERAL_NAMES_free(names);
}

bool tls_peer_verified(const SSL *tls)
{
    return SSL_get0_peer_certificate(tls) && SSL_get_verify_result(tls) == X509_V_OK;
}

bool tls_peer_login(const SSL *tls, const struct tls_options *options, struct buf *out)
{
    if (!tls_peer_verified(tls))
        return false;
    const X509 *certificate = SSL_get0_peer_certificate(tls);
    size_t start = out->size;
    if (options->login_from == TLS_LOGIN_COMMON_NAME)
        put_common_names(X509_get_subject_name(certificate), out);
    else if (options->login_from == TLS_LOGIN_ALTERNATIVE_NAME)
        put_alternative_name(certificate, options, out);
    else
        tls_print_name(X509_get_subject_name(certificate), out);
    return out->size > start;
}

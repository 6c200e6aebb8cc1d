/* The server's side of TLS for clients, set up from a family of settings such as `ssl_options.*`. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

#include <openssl/types.h>

enum tls_version { TLS_VERSION_1_2 = 1, TLS_VERSION_1_3 = 2 };

/* The part of a client's certificate that is its user name. */
enum tls_login_from { TLS_LOGIN_DISTINGUISHED_NAME, TLS_LOGIN_COMMON_NAME, TLS_LOGIN_ALTERNATIVE_NAME };
enum tls_name_type { TLS_NAME_DNS, TLS_NAME_EMAIL, TLS_NAME_URI };

/* Files are PEM. Texts that are not set are NULL. */
struct tls_options {
    const char *family;   /* Of the settings, for errors: "ssl_options". */
    const char *certfile; /* The certificate, then any intermediates. */
    const char *keyfile;  /* NULL if the key is in `certfile`. */
    const char *password; /* Of the key. */
    const char *cacertfile;
    const char *ciphers; /* OpenSSL's names, of either version, joined by colons. */
    unsigned versions;   /* A set of tls_version. Zero means all. */
    unsigned depth;      /* The most intermediates that a client's chain may have. */
    bool verify_peer, fail_if_no_peer_cert, honor_cipher_order;
    enum tls_login_from login_from;
    enum tls_name_type name_type; /* For TLS_LOGIN_ALTERNATIVE_NAME, with the index among the names of that type. */
    unsigned name_index;
};

/* Reads the files. NULL on failure, with the setting and the cause in *error. Release with SSL_CTX_free. */
SSL_CTX *tls_context_new(const struct tls_options *options, struct error *error);

/* True if the client showed a certificate that a trusted authority issued. */
bool tls_peer_verified(const SSL *tls);

/* Appends the user name in the client's certificate. False if there is no verified certificate or no such name. */
MUST_USE bool tls_peer_login(const SSL *tls, const struct tls_options *options, struct buf *out);

/* Appends a name from a certificate in RFC 4514's form: "CN=guest,O=Example". */
void tls_print_name(const X509_NAME *name, struct buf *out);

#include "cluster/psk.h"

#include <openssl/ssl.h>

#define IDENTITY "warren"
#define SUITE_NAME "TLS_AES_128_GCM_SHA256"
#define SUITE_NUMBER "\x13\x01"

static SSL_SESSION *session_for(SSL *connection)
{
    const struct psk *psk = SSL_CTX_get_app_data(SSL_get_SSL_CTX(connection));
    SSL_SESSION *session = SSL_SESSION_new();
    bool made = session && SSL_SESSION_set1_master_key(session, psk->key.bytes, sizeof psk->key.bytes) &&
                SSL_SESSION_set_cipher(session, SSL_CIPHER_find(connection, (const uint8_t *)SUITE_NUMBER)) &&
                SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION);
    ASSERT(made);
    return session;
}

static int offer_key(SSL *connection, UNUSED const EVP_MD *digest, const uint8_t **identity, size_t *identity_bytes,
                     SSL_SESSION **session)
{
    /* No authority is trusted, so a server that ignores the key and shows a certificate is refused. */
    SSL_set_verify(connection, SSL_VERIFY_PEER, NULL);
    *identity = (const uint8_t *)IDENTITY;
    *identity_bytes = sizeof IDENTITY - 1;
    *session = session_for(connection);
    return 1;
}

static int find_key(SSL *connection, const uint8_t *identity, size_t identity_bytes, SSL_SESSION **session)
{
    *session = slice_equal(slice_of(identity, identity_bytes), SLICE(IDENTITY)) ? session_for(connection) : NULL;
    return 1;
}

/* A server answers a proof made with another key by one of these two alerts, depending on OpenSSL's version. */
static void note_alert(const SSL *connection, int where, int alert)
{
    int description = alert & UINT8_MAX;
    if ((where & SSL_CB_ALERT) && (description == SSL_AD_ILLEGAL_PARAMETER || description == SSL_AD_DECRYPT_ERROR))
        SSL_set_app_data((SSL *)connection, (SSL *)connection);
}

bool psk_mismatched(const SSL *connection)
{
    return connection && SSL_get_app_data(connection);
}

static SSL_CTX *context_for(struct psk *psk)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    bool made = context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
                SSL_CTX_set_ciphersuites(context, SUITE_NAME) && SSL_CTX_set_num_tickets(context, 0) &&
                SSL_CTX_set_app_data(context, psk);
    ASSERT(made);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    SSL_CTX_set_info_callback(context, note_alert);
    return context;
}

SSL *psk_connection(struct psk *psk)
{
    if (!psk->context)
        psk->context = context_for(psk);
    SSL *connection = SSL_new(psk->context);
    ASSERT(connection);
    return connection;
}

void psk_deinit(struct psk *psk)
{
    SSL_CTX_free(psk->context);
    OPENSSL_cleanse(psk, sizeof *psk);
}

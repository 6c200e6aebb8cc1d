/* TLS 1.3 in which both ends prove that they hold the cookie's key. There are no certificates. */
#pragma once
#include "cluster/cookie.h"

#include <openssl/types.h>

/* Set the key and zero the rest. It must not move, and must outlive its connections' handshakes. */
struct psk {
    struct cookie_key key;
    SSL_CTX *context; /* Made for the first connection, so a lone node does not pay for it. */
};

void psk_deinit(struct psk *psk);

/* For either end of one connection. */
SSL *psk_connection(struct psk *psk);
/* True if the handshake failed because the two ends hold different keys. */
bool psk_mismatched(const SSL *connection);

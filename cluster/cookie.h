/* The cookie: the secret that all nodes of a cluster, and warrenctl, share. Links use a key derived from it. */
#pragma once
#include "common/error.h"
#include "common/slice.h"

enum { COOKIE_KEY_BYTES = 32, COOKIE_MAX_BYTES = 4096 };

struct cookie_key {
    uint8_t bytes[COOKIE_KEY_BYTES];
};

enum cookie_missing { COOKIE_CREATE, COOKIE_REQUIRE };

/* Reads the cookie file and derives its key. COOKIE_CREATE gives a missing file a random cookie and mode 0600, also
 * when several processes do so at once. A byte-order mark and white space at either end are not part of the cookie.
 * Refuses a file that is empty, too long, or open to other users. */
MUST_USE bool cookie_load(const char *path, enum cookie_missing missing, struct cookie_key *key, struct error *error);

/* Slow on purpose, because cookies may be short: it takes some tens of milliseconds. */
void cookie_derive(struct slice cookie, struct cookie_key *key);

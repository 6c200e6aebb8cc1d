/* Password hashes. Every function is safe on any thread.
 *
 * A hash is base64 text, as in RabbitMQ's definitions, of one of:
 *   warren_password_hashing_pbkdf2_sha512          u32 rounds | 16-byte salt | 32 bytes of PBKDF2-HMAC-SHA512
 *   rabbit_password_hashing_{sha256,sha512,md5}    4-byte salt | digest(salt | password) */
#pragma once
#include "common/error.h"
#include "common/slice.h"

enum password_scheme { PASSWORD_PBKDF2, PASSWORD_SHA256, PASSWORD_SHA512, PASSWORD_MD5, PASSWORD_SCHEMES };

struct password_hash {
    enum password_scheme scheme;
    char text[96]; /* Empty for a user without a password, which matches none. */
};

const char *password_scheme_name(enum password_scheme scheme);
/* By its name, or by the short form: pbkdf2, sha256, sha512 or md5. PASSWORD_SCHEMES if there is none. */
enum password_scheme password_scheme_named(const char *name);

/* Checks a hash that was made elsewhere. False, with a reply code in *error, if it is not one of the above. */
MUST_USE bool password_hash_parse(const char *scheme_name, const char *text, struct password_hash *out,
                                  struct error *error);

/* With PASSWORD_PBKDF2 these take a noticeable part of a second: keep them off the loop. */
struct password_hash password_hash_new(enum password_scheme scheme, struct slice password);
MUST_USE bool password_verify(const struct password_hash *hash, struct slice password);

/* Wipes and frees the result of slice_copy. */
void password_free(struct slice copy);

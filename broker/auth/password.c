#include "broker/auth/password.h"

#include "broker/amqp/reply.h"
#include "common/cursor.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <strings.h>

enum { ROUNDS = 210000, MAX_ROUNDS = 10 * ROUNDS, MAX_HASH_BYTES = 72 };

static const struct scheme {
    const char *name, *short_name;
    const EVP_MD *(*digest)(void);
    size_t prefix_bytes, digest_bytes; /* The prefix is all that comes before the digest. */
} schemes[PASSWORD_SCHEMES] = {
    [PASSWORD_PBKDF2] = {"warren_password_hashing_pbkdf2_sha512", "pbkdf2", EVP_sha512, 4 + 16, 32},
    [PASSWORD_SHA256] = {"rabbit_password_hashing_sha256", "sha256", EVP_sha256, 4, 32},
    [PASSWORD_SHA512] = {"rabbit_password_hashing_sha512", "sha512", EVP_sha512, 4, 64},
    [PASSWORD_MD5] = {"rabbit_password_hashing_md5", "md5", EVP_md5, 4, 16},
};

const char *password_scheme_name(enum password_scheme scheme)
{
    return schemes[scheme].name;
}

enum password_scheme password_scheme_named(const char *name)
{
    enum password_scheme scheme = 0;
    while (scheme < PASSWORD_SCHEMES && strcmp(schemes[scheme].name, name) != 0 &&
           strcasecmp(schemes[scheme].short_name, name) != 0)
        scheme++;
    return scheme;
}

static bool decode(const struct password_hash *hash, uint8_t raw[MAX_HASH_BYTES])
{
    const struct scheme *scheme = &schemes[hash->scheme];
    size_t bytes = scheme->prefix_bytes + scheme->digest_bytes, length = strlen(hash->text);
    if (length != (bytes + 2) / 3 * 4 || EVP_DecodeBlock(raw, (const uint8_t *)hash->text, (int)length) < (int)bytes)
        return false;
    struct cursor c = cursor_over(slice_of(raw, bytes));
    uint32_t rounds = cursor_u32(&c);
    return hash->scheme != PASSWORD_PBKDF2 || (rounds > 0 && rounds <= MAX_ROUNDS);
}

static bool derive(enum password_scheme kind, const uint8_t *prefix, struct slice password, uint8_t *out)
{
    const struct scheme *scheme = &schemes[kind];
    if (kind == PASSWORD_PBKDF2) {
        struct cursor c = cursor_over(slice_of(prefix, scheme->prefix_bytes));
        int rounds = (int)cursor_u32(&c);
        struct slice salt = cursor_rest(&c);
        return PKCS5_PBKDF2_HMAC((const char *)password.data, (int)password.size, salt.data, (int)salt.size, rounds,
                                 scheme->digest(), (int)scheme->digest_bytes, out);
    }
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok = context && EVP_DigestInit_ex(context, scheme->digest(), NULL) &&
              EVP_DigestUpdate(context, prefix, scheme->prefix_bytes) &&
              EVP_DigestUpdate(context, password.data, password.size) && EVP_DigestFinal_ex(context, out, NULL);
    EVP_MD_CTX_free(context);
    return ok;
}

bool password_hash_parse(const char *scheme_name, const char *text, struct password_hash *out, struct error *error)
{
    *out = (struct password_hash){.scheme = password_scheme_named(scheme_name)};
    if (out->scheme == PASSWORD_SCHEMES || strcmp(schemes[out->scheme].name, scheme_name) != 0)
        return error_set(error, REPLY_PRECONDITION_FAILED, "unknown hashing algorithm '%s'", scheme_name);
    uint8_t raw[MAX_HASH_BYTES];
    bool fits = (size_t)snprintf(out->text, sizeof out->text, "%s", text) < sizeof out->text;
    if (!fits || (*text && !decode(out, raw)))
        return error_set(error, REPLY_PRECONDITION_FAILED, "the password hash is not a valid one for %s", scheme_name);
    return true;
}

struct password_hash password_hash_new(enum password_scheme scheme, struct slice password)
{
    uint8_t raw[MAX_HASH_BYTES];
    size_t prefix_bytes = schemes[scheme].prefix_bytes;
    bool made = RAND_bytes(raw, (int)prefix_bytes) == 1;
    if (scheme == PASSWORD_PBKDF2) {
        uint32_t rounds = htobe32(ROUNDS);
        memcpy(raw, &rounds, sizeof rounds);
    }
    made = made && derive(scheme, raw, password, raw + prefix_bytes);
    ASSERT(made);
    struct password_hash hash = {.scheme = scheme};
    EVP_EncodeBlock((uint8_t *)hash.text, raw, (int)(prefix_bytes + schemes[scheme].digest_bytes));
    return hash;
}

bool password_verify(const struct password_hash *hash, struct slice password)
{
    const struct scheme *scheme = &schemes[hash->scheme];
    uint8_t raw[MAX_HASH_BYTES], digest[EVP_MAX_MD_SIZE];
    return decode(hash, raw) && derive(hash->scheme, raw, password, digest) &&
           CRYPTO_memcmp(digest, raw + scheme->prefix_bytes, scheme->digest_bytes) == 0;
}

void password_free(struct slice copy)
{
    OPENSSL_cleanse((void *)copy.data, copy.size);
    slice_free(copy);
}

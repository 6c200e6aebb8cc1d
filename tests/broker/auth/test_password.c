#include "broker/auth/password.h"
#include "broker/auth/pattern.h"
#include "tests/support/suite.h"

/* Hashes of "test12", made with Python's hashlib. */
static const char *const known[PASSWORD_SCHEMES] = {
    [PASSWORD_PBKDF2] = "AAAD6AABAgMEBQYHCAkKCwwNDg/czwV3h8X8u71G45KxPMUzbgyAbTw/Ew1Aax2W/TUVqg==",
    [PASSWORD_SHA256] = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR",
    [PASSWORD_SHA512] = "kI3GChuNuIYf8lRbCCxZjgjKwsY19ns6+uFO0zcXRBGA/XGJPYD8OWMy7EB8TaOmAzjP2azv84GbINYwX2cDWb4DHnc=",
    [PASSWORD_MD5] = "kI3GChNpte2FApYFXScl+0dIluk=",
};

START_TEST(hashes_made_elsewhere_verify)
{
    for (enum password_scheme scheme = 0; scheme < PASSWORD_SCHEMES; scheme++) {
        struct password_hash hash;
        struct error error;
        ck_assert(password_hash_parse(password_scheme_name(scheme), known[scheme], &hash, &error));
        ck_assert(password_verify(&hash, SLICE("test12")));
        ck_assert(!password_verify(&hash, SLICE("test13")));
        ck_assert(!password_verify(&hash, SLICE("")));
    }
}

START_TEST(new_hashes_are_salted)
{
    struct password_hash one = password_hash_new(PASSWORD_PBKDF2, SLICE("secret"));
    struct password_hash other = password_hash_new(PASSWORD_PBKDF2, SLICE("secret"));
    ck_assert_str_ne(one.text, other.text);
    ck_assert(password_verify(&one, SLICE("secret")));
}

START_TEST(an_empty_hash_matches_no_password)
{
    struct password_hash hash;
    struct error error;
    ck_assert(password_hash_parse("rabbit_password_hashing_sha256", "", &hash, &error));
    ck_assert(!password_verify(&hash, SLICE("")));
}

START_TEST(malformed_hashes_are_refused)
{
    const char *endless = "gAAAAAABAgMEBQYHCAkKCwwNDg8AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA==";
    struct password_hash hash;
    struct error error;
    ck_assert(!password_hash_parse("rot13", known[PASSWORD_MD5], &hash, &error));
    ck_assert(!password_hash_parse(password_scheme_name(PASSWORD_SHA256), known[PASSWORD_MD5], &hash, &error));
    ck_assert(!password_hash_parse(password_scheme_name(PASSWORD_MD5), "!!!!!!!!!!!!!!!!!!!!!!!!!!!!", &hash, &error));
    ck_assert(!password_hash_parse(password_scheme_name(PASSWORD_PBKDF2), endless, &hash, &error));
}

START_TEST(runaway_patterns_give_up)
{
    struct error error;
    struct pattern *pattern = pattern_new(SLICE("^(a+)+$"), &error);
    ck_assert(pattern_matches(pattern, SLICE("aaaa")));
    ck_assert(!pattern_matches(pattern, SLICE("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!")));
    pattern_free(pattern);
    ck_assert_ptr_null(pattern_new(SLICE("a("), &error));
    ck_assert_ptr_nonnull(strstr(error.text, "offset 2"));
}

SUITE("password", hashes_made_elsewhere_verify, new_hashes_are_salted, an_empty_hash_matches_no_password,
      malformed_hashes_are_refused, runaway_patterns_give_up)

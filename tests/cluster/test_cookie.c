#include "cluster/cookie.h"
#include "tests/support/suite.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct place {
    char dir[32], path[48];
};

static struct place new_place(void)
{
    struct place place = {.dir = "/tmp/warren-cookie-XXXXXX"};
    ck_assert_ptr_nonnull(mkdtemp(place.dir));
    (void)snprintf(place.path, sizeof place.path, "%s/cookie", place.dir);
    return place;
}

/* Also proves that nothing else was left there. */
static void remove_place(const struct place *place)
{
    unlink(place->path);
    ck_assert_int_eq(rmdir(place->dir), 0);
}

static bool load_text(struct slice text, mode_t mode, struct cookie_key *key, struct error *error)
{
    struct place place = new_place();
    int fd = open(place.path, O_WRONLY | O_CREAT, mode);
    ck_assert_int_eq(fchmod(fd, mode), 0);
    ck_assert_int_eq(write(fd, text.data, text.size), (ssize_t)text.size);
    close(fd);
    bool loaded = cookie_load(place.path, COOKIE_CREATE, key, error);
    remove_place(&place);
    return loaded;
}

START_TEST(a_missing_file_is_created_private_random_and_stable)
{
    struct place one = new_place(), other = new_place();
    struct cookie_key first, again, different;
    struct error error;
    ck_assert(!cookie_load(one.path, COOKIE_REQUIRE, &first, &error));
    ck_assert_ptr_nonnull(strstr(error.text, one.path));
    ck_assert(cookie_load(one.path, COOKIE_CREATE, &first, &error));
    ck_assert(cookie_load(one.path, COOKIE_REQUIRE, &again, &error));
    ck_assert(cookie_load(other.path, COOKIE_CREATE, &different, &error));
    ck_assert_mem_eq(&first, &again, sizeof first);
    ck_assert_mem_ne(&first, &different, sizeof first);
    struct stat status;
    ck_assert_int_eq(stat(one.path, &status), 0);
    ck_assert_uint_eq(status.st_mode & ACCESSPERMS, 0600);
    remove_place(&one);
    remove_place(&other);
}
END_TEST

/* From Python: hashlib.pbkdf2_hmac("sha256", b"SECRET", b"warren cluster link 1", 100000). */
START_TEST(the_key_is_the_documented_one_however_an_editor_saved_the_file)
{
    const char *texts[] = {"SECRET", "SECRET\n", "\xEF\xBB\xBF SECRET\r\n\r\n"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct cookie_key key;
        struct error error;
        ck_assert(load_text(slice_from(texts[i]), 0400, &key, &error));
        ck_assert_mem_eq(key.bytes, "\x10\xda\x6f\xda\xfc\xc3\xfe\x11", 8);
    }
}
END_TEST

static void expect_refusal(struct slice text, mode_t mode, const char *cause)
{
    struct cookie_key key;
    struct error error;
    ck_assert(!load_text(text, mode, &key, &error));
    ck_assert_msg(strstr(error.text, cause), "%s", error.text);
}

START_TEST(an_exposed_empty_or_oversized_file_is_refused)
{
    expect_refusal(SLICE("SECRET"), 0640, "chmod 600");
    expect_refusal(SLICE("SECRET"), 0602, "chmod 600");
    expect_refusal(SLICE(" \r\n"), 0600, "is empty");
    char text[COOKIE_MAX_BYTES + 1];
    memset(text, 'x', sizeof text);
    expect_refusal(slice_of(text, sizeof text), 0600, "longer than");
}
END_TEST

SUITE("cookie", a_missing_file_is_created_private_random_and_stable,
      the_key_is_the_documented_one_however_an_editor_saved_the_file, an_exposed_empty_or_oversized_file_is_refused)

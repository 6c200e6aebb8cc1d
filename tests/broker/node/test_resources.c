#include "broker/node/files.h"
#include "broker/node/resources.h"
#include "tests/support/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void write_file(const char *directory, const char *name, const char *text)
{
    struct error error;
    struct buf path = {0};
    close(files_lock_directory(directory, &error));
    buf_printf(&path, "%s/%s", directory, name);
    FILE *file = fopen((const char *)path.data, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
    buf_deinit(&path);
}

START_TEST(the_tightest_cgroup_counts)
{
    char root[] = "/tmp/warren-cgroup-XXXXXX";
    struct error error;
    ck_assert(mkdtemp(root) && chdir(root) == 0);
    ck_assert_uint_eq(resources_cgroup_limit("self", "."), UINT64_MAX);

    write_file(".", "self", "0::/slice/unit\n");
    write_file("slice/unit", "memory.max", "max\n");
    ck_assert_uint_eq(resources_cgroup_limit("self", "."), UINT64_MAX);
    write_file("slice", "memory.max", "5000\n");
    ck_assert_uint_eq(resources_cgroup_limit("self", "."), 5000);

    /* In a container of version 1, the process's own group is mounted as the root. */
    write_file(".", "self", "5:cpu:/slice\n4:memory:/docker/abc\n");
    write_file("memory", "memory.limit_in_bytes", "7000\n");
    ck_assert_uint_eq(resources_cgroup_limit("self", "."), 7000);
    ck_assert(files_empty_directory(root, &error));
    ck_assert_int_eq(rmdir(root), 0);
    ck_assert_int_ne(access(root, F_OK), 0);
}

START_TEST(a_file_past_the_limit_is_refused)
{
    struct buf text = {0};
    struct error error;
    ck_assert(!files_read("/dev/zero", 100000, &text, &error));
    ck_assert_ptr_nonnull(strstr(error.text, "larger than 100000"));
    buf_deinit(&text);
}

SUITE("resources", the_tightest_cgroup_counts, a_file_past_the_limit_is_refused)

/* The store with real files, threads and syncs. */
#include "broker/store/backlog.h"
#include "tests/support/suite.h"

#include <ftw.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 20000, BATCH = 1000, SIZE = 300 };

struct site {
    struct loop *loop;
    struct log log;
    struct store *store;
    struct backlog *backlog;
};

static void open_site(struct site *site, const char *directory)
{
    *site = (struct site){.loop = loop_new(), .log = {stderr, .level = LOG_LEVEL_WARNING}};
    struct store_options options = {.directory = directory, .segment_bytes = 1 << 20, .cache_bytes = 1 << 20};
    struct error error;
    site->store = store_open(site->loop, &site->log, &options, &error);
    ck_assert_msg(site->store, "%s", error.text);
    site->backlog = backlog_open(site->store, (struct backlog_key){1, 1}, NULL, NULL);
}

static void close_site(struct site *site)
{
    store_close(site->store);
    loop_free(site->loop);
}

static void publish(struct site *site)
{
    for (uint64_t id = 1; id <= COUNT; id++) {
        struct entry entry = {.id = id, .message = blob_new(SIZE), .persistent = true};
        memset(entry.message->data, (uint8_t)id, SIZE);
        uint64_t ticket = backlog_add(site->backlog, &entry);
        blob_unref(entry.message);
        while (id % BATCH == 0 && store_ticket_state(site->store, ticket) == TICKET_PENDING)
            loop_pass(site->loop, 100);
    }
}

static void consume(struct site *site, uint64_t first, uint64_t last)
{
    for (uint64_t id = first; id <= last; id++) {
        struct entry entry;
        enum entry_read result;
        while ((result = backlog_peek(site->backlog, &entry)) == ENTRY_LOADING)
            loop_pass(site->loop, 100);
        if (result != ENTRY_FOUND || entry.id != id || !entry.redelivered || entry.message->size != SIZE ||
            entry.message->data[SIZE - 1] != (uint8_t)id)
            ck_abort_msg("message %lu is wrong", (unsigned long)id);
        backlog_remove(site->backlog, id, id);
    }
}

static int remove_entry(const char *path, UNUSED const struct stat *facts, UNUSED int kind, UNUSED struct FTW *walk)
{
    return remove(path);
}

START_TEST(confirmed_messages_outlive_their_process)
{
    char parent[] = "/tmp/warren-store-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(parent));
    char directory[sizeof parent + 8];
    (void)snprintf(directory, sizeof directory, "%s/store", parent);
    struct site site;
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (!child) {
        open_site(&site, directory);
        publish(&site);
        _exit(0);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);

    open_site(&site, directory);
    consume(&site, 1, COUNT / 2);
    close_site(&site);
    open_site(&site, directory);
    consume(&site, COUNT / 2 + 1, COUNT);
    ck_assert_uint_eq(backlog_live(site.backlog)->count, 0);
    close_site(&site);
    ck_assert_int_eq(nftw(parent, remove_entry, 4, FTW_DEPTH), 0);
}
END_TEST

START_TEST(a_directory_that_cannot_be_made_is_named)
{
    struct loop *loop = loop_new();
    struct log log = {stderr, .level = LOG_LEVEL_NONE};
    struct error error;
    ck_assert_ptr_null(store_open(loop, &log, &(struct store_options){.directory = "/dev/null/store"}, &error));
    ck_assert_str_eq(error.text, "cannot open the message store in /dev/null/store: Not a directory");
    loop_free(loop);
}
END_TEST

SUITE("store on disk", confirmed_messages_outlive_their_process, a_directory_that_cannot_be_made_is_named)

/* Real replicas on a real loop, with SQLite files. */
#include "common/buf.h"
#include "common/ring.h"
#include "mnesia-lite/replica.h"
#include "tests/support/suite.h"

#include <errno.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { HOSTS = 3, TABLE = 9 };

/* SQLite's writes and syncs come here. Once the countdown is used up they fail, until it is set to zero. */
static atomic_uint syncs, fail_countdown;

static bool fails_now(int cause)
{
    if (fail_countdown > 1) {
        fail_countdown--;
        return false;
    }
    if (fail_countdown)
        errno = cause;
    return fail_countdown;
}

int fdatasync(int fildes)
{
    syncs++;
    return fails_now(EIO) ? -1 : (int)syscall(SYS_fdatasync, fildes);
}

int fsync(int fd)
{
    return fdatasync(fd);
}

static ssize_t faulty_pwrite(int fd, const void *data, size_t size, off_t offset)
{
    return fails_now(ENOSPC) ? -1 : pwrite(fd, data, size, offset);
}

struct letter {
    uint64_t from, to;
    struct slice bytes;
};

struct host {
    struct lab *lab;
    struct mnesia *db;
    uint64_t node, incarnation;
    bool ram, planned, may_vote;
    char path[64];
    struct mnesia_subscriber subscriber;
    size_t heard_records, status_changes;
    uint64_t heard_applied;
};

struct lab {
    struct loop *loop;
    struct log log;
    char directory[32];
    struct host hosts[HOSTS];
    struct ring letters;
    struct error error;
};

struct request {
    struct mnesia_call call;
    enum mnesia_result result;
};

static void on_send(void *owner, uint64_t node, struct slice message)
{
    struct host *host = owner;
    *RING_PUSH(&host->lab->letters, struct letter) = (struct letter){host->node, node, slice_copy(message)};
}

static size_t on_plan(void *owner, struct replica_wish wishes[REPLICA_MAX_SEATS])
{
    size_t count = 0;
    for (size_t i = 0; i < HOSTS; i++) {
        const struct host *host = &((struct host *)owner)->lab->hosts[i];
        if (host->planned)
            wishes[count++] = (struct replica_wish){host->node, host->may_vote};
    }
    return count;
}

static void on_status(void *owner)
{
    ((struct host *)owner)->status_changes++;
}

static void on_applied(void *owner)
{
    struct host *host = owner;
    host->heard_applied = mnesia_applied(host->db);
}

static void on_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                      const struct mnesia_record *after)
{
    CONTAINER_OF(subscriber, struct host, subscriber)->heard_records += (size_t)!before - (size_t)!after;
}

static void link_to_others(struct host *host, bool up)
{
    for (struct host *other = host->lab->hosts; other < host->lab->hosts + HOSTS; other++) {
        if (other == host || !other->db)
            continue;
        replica_link(host->db, other->node, up);
        replica_link(other->db, host->node, up);
        if (!up)
            replica_peer_gone(other->db, host->node);
    }
}

static bool try_start(struct host *host)
{
    struct replica_options options = {.loop = host->lab->loop,
                                      .log = &host->lab->log,
                                      .path = host->path,
                                      .ram = host->ram,
                                      .node = host->node,
                                      .incarnation = ++host->incarnation,
                                      .hooks = {host, on_send, on_plan, on_status, on_applied}};
    host->db = replica_open(&options, &host->lab->error);
    if (!host->db)
        return false;
    host->planned = true;
    host->heard_records = 0;
    host->subscriber.on_change = on_change;
    mnesia_subscribe(host->db, TABLE, &host->subscriber);
    link_to_others(host, true);
    return true;
}

static void start(struct host *host)
{
    ck_assert_msg(try_start(host), "%s", host->lab->error.text);
}

static void deliver(struct lab *lab)
{
    for (; lab->letters.count; ring_pop(&lab->letters)) {
        const struct letter *letter = RING_AT(&lab->letters, struct letter, 0);
        ck_assert(replica_receive(lab->hosts[letter->to - 1].db, letter->from, letter->bytes));
        slice_free(letter->bytes);
    }
}

static void pass(struct lab *lab)
{
    loop_pass(lab->loop, 5);
    deliver(lab);
}

static void stop(struct host *host)
{
    link_to_others(host, false);
    replica_close(host->db);
    host->db = NULL;
}

static void on_done(struct mnesia_call *call, enum mnesia_result result)
{
    CONTAINER_OF(call, struct request, call)->result = result;
}

static void submit(const struct host *host, struct mnesia_txn *txn, struct request *request)
{
    *request = (struct request){.call.done = on_done};
    mnesia_submit(host->db, txn, MNESIA_WAIT_EVERYWHERE, &request->call);
}

static enum mnesia_result await(struct lab *lab, const struct request *request)
{
    while (request->call.pending)
        pass(lab);
    return request->result;
}

static struct mnesia_txn *insertion(uint32_t key, struct slice value)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    mnesia_guard_absent(txn, TABLE, slice_of(&key, sizeof key));
    mnesia_put(txn, TABLE, slice_of(&key, sizeof key), value, NULL);
    return txn;
}

static enum mnesia_result transact(const struct host *host, struct mnesia_txn *txn)
{
    struct request request;
    submit(host, txn, &request);
    return await(host->lab, &request);
}

static void insert(const struct host *host, uint32_t key)
{
    ck_assert_int_eq(transact(host, insertion(key, SLICE("value"))), MNESIA_OK);
}

static void await_vote(const struct host *host, bool votes)
{
    while (replica_votes(host->db, host->node) != votes)
        pass(host->lab);
}

/* A letter for each node that starts: d for disk and r for RAM. The first founds the cluster, and inserts key 0. */
static struct lab *lab_new(const char *kinds)
{
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
    vfs->xSetSystemCall(vfs, "pwrite", (sqlite3_syscall_ptr)faulty_pwrite);
    vfs->xSetSystemCall(vfs, "pwrite64", (sqlite3_syscall_ptr)faulty_pwrite);
    struct lab *lab = xmalloc(sizeof *lab);
    *lab = (struct lab){
        .loop = loop_new(), .log = {stderr, .level = LOG_LEVEL_NONE}, .directory = "/tmp/warren-tables-XXXXXX"};
    ck_assert_ptr_nonnull(mkdtemp(lab->directory));
    for (size_t i = 0; i < HOSTS; i++) {
        lab->hosts[i] = (struct host){.lab = lab, .node = i + 1, .may_vote = true};
        snprintf(lab->hosts[i].path, sizeof lab->hosts[i].path, "%s/%c.db", lab->directory, (char)('a' + i));
    }
    for (size_t i = 0; kinds[i]; i++) {
        lab->hosts[i].ram = kinds[i] == 'r';
        start(&lab->hosts[i]);
    }
    if (*kinds) {
        replica_found(lab->hosts[0].db);
        insert(&lab->hosts[0], 0);
    }
    for (size_t i = 0; kinds[i]; i++)
        await_vote(&lab->hosts[i], true);
    return lab;
}

static void lab_free(struct lab *lab)
{
    for (size_t i = 0; i < HOSTS; i++) {
        if (lab->hosts[i].db)
            stop(&lab->hosts[i]);
        unlink(lab->hosts[i].path);
    }
    ck_assert_msg(rmdir(lab->directory) == 0, "a file is left in %s", lab->directory);
    ring_deinit(&lab->letters);
    loop_free(lab->loop);
    free(lab);
}

static bool has_file(const struct host *host)
{
    return access(host->path, F_OK) == 0;
}

START_TEST(a_single_node_is_trusted_as_soon_as_it_has_restarted)
{
    struct lab *lab = lab_new("d");
    struct host *host = &lab->hosts[0];
    insert(host, 1);
    ck_assert_int_eq(transact(host, insertion(1, SLICE("again"))), MNESIA_CONFLICT);
    ck_assert(mnesia_current(host->db) && host->status_changes && host->heard_applied == mnesia_applied(host->db));
    struct stat file;
    ck_assert(stat(host->path, &file) == 0 && (file.st_mode & 0077) == 0);
    stop(host);
    start(host);
    ck_assert(replica_status(host->db)->trusted && !replica_status(host->db)->blank);
    size_t position = 0, found = 0;
    for (const struct mnesia_record *record; (record = mnesia_next(host->db, TABLE, &position));)
        found += slice_equal(record->value, SLICE("value"));
    ck_assert_uint_eq(found, 2);
    insert(host, 2);
    lab_free(lab);
}

START_TEST(a_transaction_costs_one_sync_and_so_do_ten_thousand_in_one_pass)
{
    struct lab *lab = lab_new("d");
    struct host *host = &lab->hosts[0];
    unsigned before = syncs;
    for (uint32_t key = 1; key <= 20; key++)
        insert(host, key);
    ck_assert_uint_eq(syncs - before, 20);
    for (uint32_t key = 21; key < 10020; key++)
        mnesia_submit(host->db, insertion(key, SLICE("")), MNESIA_WAIT_HERE, NULL);
    insert(host, 10020);
    ck_assert_uint_eq(syncs - before, 21);
    ck_assert_uint_eq(mnesia_count(host->db, TABLE), 10021);
    lab_free(lab);
}

START_TEST(calls_may_be_abandoned_too_large_or_open_at_the_end)
{
    struct lab *lab = lab_new("d");
    struct host *host = &lab->hosts[0];
    struct request abandoned, large, open;
    submit(host, insertion(0, SLICE("")), &abandoned);
    submit(host, insertion(1, SLICE("")), &open);
    mnesia_abandon(&abandoned.call);
    void *zeroes = xcalloc(1, MNESIA_MAX_TXN_BYTES);
    submit(host, insertion(2, slice_of(zeroes, MNESIA_MAX_TXN_BYTES)), &large);
    free(zeroes);
    ck_assert_ptr_nonnull(large.call.pending);
    ck_assert_int_eq(await(lab, &large), MNESIA_TOO_LARGE);
    ck_assert_int_eq(await(lab, &open), MNESIA_OK);
    ck_assert_int_eq(abandoned.result, MNESIA_OK);
    ck_assert_uint_eq(host->heard_records, 2);
    submit(host, mnesia_txn_new(), &open);
    lab_free(lab);
    ck_assert_ptr_null(open.call.pending);
}

START_TEST(the_file_follows_the_tables_and_not_their_history)
{
    enum { VALUE_BYTES = 100000, ROUNDS = 200 };
    struct lab *lab = lab_new("d");
    struct host *host = &lab->hosts[0];
    uint8_t *value = xcalloc(1, VALUE_BYTES);
    for (int round = 1; round <= ROUNDS; round++) {
        value[0] = (uint8_t)round;
        struct mnesia_txn *txn = mnesia_txn_new();
        mnesia_put(txn, TABLE, slice_of(&(int){round % 15}, 1), slice_of(value, VALUE_BYTES), NULL);
        ck_assert_int_eq(transact(host, txn), MNESIA_OK);
    }
    free(value);
    stop(host);
    struct stat file;
    ck_assert(stat(host->path, &file) == 0);
    ck_assert_int_lt(file.st_size, ROUNDS * VALUE_BYTES / 4);
    start(host);
    ck_assert_uint_eq(mnesia_get(host->db, TABLE, slice_of(&(int){ROUNDS % 15}, 1))->value.data[0], ROUNDS);
    ck_assert_uint_eq(host->heard_records, 16);
    lab_free(lab);
}

/* The first transaction creates the file, so this reaches every kind of write. The labs wait for their retries
 * together. */
START_TEST(each_write_and_sync_may_fail_in_turn)
{
    enum { MAX_CALLS = 64 };
    struct lab *labs[MAX_CALLS];
    struct request requests[MAX_CALLS];
    size_t count = 0;
    for (bool failed = true; failed; count++) {
        ck_assert_uint_lt(count, MAX_CALLS);
        struct lab *lab = labs[count] = lab_new("");
        struct host *host = &lab->hosts[0];
        start(host);
        fail_countdown = (unsigned)count + 1;
        replica_found(host->db);
        submit(host, insertion(0, SLICE("value")), &requests[count]);
        while (requests[count].call.pending && !replica_status(host->db)->disk_failing)
            pass(lab);
        failed = fail_countdown == 1;
        fail_countdown = 0;
    }
    ck_assert_uint_gt(count, 10);
    for (size_t i = 0; i < count; i++) {
        struct host *host = &labs[i]->hosts[0];
        ck_assert_int_eq(await(labs[i], &requests[i]), MNESIA_OK);
        ck_assert(!replica_status(host->db)->disk_failing);
        stop(host);
        start(host);
        ck_assert_uint_eq(host->heard_records, 1);
        lab_free(labs[i]);
    }
}

static struct buf contents_of(const char *path)
{
    struct buf contents = {0};
    FILE *file = fopen(path, "rb");
    ck_assert_ptr_nonnull(file);
    for (size_t got; (got = fread(buf_reserve(&contents, BUFSIZ), 1, BUFSIZ, file));)
        contents.size += got;
    fclose(file);
    return contents;
}

static void expect_refusal(const char *sabotage, const char *complaint)
{
    struct lab *lab = lab_new("d");
    struct host *host = &lab->hosts[0];
    insert(host, 1);
    stop(host);
    sqlite3 *sql = NULL;
    ck_assert(sqlite3_open(host->path, &sql) == SQLITE_OK &&
              sqlite3_exec(sql, sabotage, NULL, NULL, NULL) == SQLITE_OK);
    sqlite3_close(sql);
    struct buf before = contents_of(host->path);
    ck_assert(!try_start(host));
    ck_assert_msg(strstr(lab->error.text, complaint), "%s", lab->error.text);
    struct buf after = contents_of(host->path);
    ck_assert(slice_equal(buf_slice(&before), buf_slice(&after)));
    buf_deinit(&before);
    buf_deinit(&after);
    host->ram = true;
    start(host);
    ck_assert(!has_file(host));
    lab_free(lab);
}

START_TEST(a_newer_foreign_or_damaged_file_is_refused_untouched)
{
    expect_refusal("PRAGMA user_version = 2", "format version 2");
    expect_refusal("PRAGMA application_id = 5", "is not a file of Warren's");
    expect_refusal("UPDATE log SET data = replace(data, 'value', 'velue')", "damaged in its log");
    expect_refusal("DELETE FROM log WHERE id = 3", "damaged in its log");
    expect_refusal("DELETE FROM image", "damaged in its image");
    expect_refusal("DELETE FROM ballot", "damaged in its ballot");
}

START_TEST(three_nodes_carry_on_through_hand_over_and_restarts)
{
    struct lab *lab = lab_new("ddr");
    struct host *a = &lab->hosts[0], *b = &lab->hosts[1], *ram = &lab->hosts[2];
    insert(ram, 1);
    ck_assert(a->heard_records == 2 && b->heard_records == 2 && !has_file(ram));
    ck_assert(replica_lag(a->db, b->node) == 0 && replica_lag(b->db, a->node) == UINT64_MAX);
    ck_assert(!replica_hand_over(b->db, 0) && replica_hand_over(a->db, ram->node));
    while (replica_status(b->db)->leader != ram->node)
        pass(lab);
    stop(ram);
    insert(b, 2);
    stop(a);
    stop(b);
    start(ram);
    start(b);
    ck_assert(b->heard_records == 3 && !replica_status(b->db)->trusted && replica_status(ram->db)->blank);
    start(a);
    insert(ram, 3);
    await_vote(ram, true);
    ck_assert(ram->heard_records == 4 && replica_status(ram->db)->trusted);
    lab_free(lab);
}

START_TEST(a_node_without_a_vote_changes_its_type)
{
    struct lab *lab = lab_new("ddd");
    struct host *host = &lab->hosts[2];
    for (uint32_t round = 1; round <= 2; round++) {
        host->ram = !host->ram;
        ck_assert(!replica_set_ram(host->db, host->ram, &lab->error));
        host->may_vote = false;
        await_vote(host, false);
        ck_assert(replica_set_ram(host->db, host->ram, &lab->error));
        host->may_vote = true;
        await_vote(host, true);
        insert(host, round);
        ck_assert(has_file(host) != host->ram);
    }
    stop(host);
    start(host);
    ck_assert_uint_eq(host->heard_records, 3);
    lab_free(lab);
}

START_TEST(a_reset_deletes_everything_and_a_force_revives_the_rest)
{
    struct lab *lab = lab_new("dd");
    struct host *a = &lab->hosts[0], *b = &lab->hosts[1];
    insert(b, 1);
    struct request request;
    submit(a, insertion(2, SLICE("")), &request);
    link_to_others(a, false);
    ck_assert(replica_reset(a->db, a->node, &lab->error));
    ck_assert(a->heard_records == 0 && !has_file(a) && replica_status(a->db)->blank);
    ck_assert_int_eq(await(lab, &request), MNESIA_UNAVAILABLE);
    ck_assert(!replica_force(a->db, &lab->error) && replica_force(b->db, &lab->error));
    insert(b, 2);
    link_to_others(a, true);
    insert(a, 3);
    ck_assert_uint_eq(a->heard_records, 4);
    lab_free(lab);
}

SUITE("mnesia-lite replica", a_single_node_is_trusted_as_soon_as_it_has_restarted,
      a_transaction_costs_one_sync_and_so_do_ten_thousand_in_one_pass,
      calls_may_be_abandoned_too_large_or_open_at_the_end, the_file_follows_the_tables_and_not_their_history,
      each_write_and_sync_may_fail_in_turn, a_newer_foreign_or_damaged_file_is_refused_untouched,
      three_nodes_carry_on_through_hand_over_and_restarts, a_node_without_a_vote_changes_its_type,
      a_reset_deletes_everything_and_a_force_revives_the_rest)

/* The look-up index, on the fake disk. SEED and SEEDS choose the random runs. */
#include "broker/store/lookup.h"
#include "tests/store/rig.h"
#include "tests/support/suite.h"

#include <errno.h>

/* With this many terms, a run fills every thousand messages. */
enum { TERMS = 64, COMMON = 0, SHARED = 1, RARE = 2, SHARERS = 7, DEFAULT_SEEDS = 6, STEPS = 150 };

struct bench {
    struct rig rig;
    struct backlog *backlog;
    struct slice scheme;
    uint64_t next[2]; /* Of each lane. */
    bool transient;
};

/* All messages have one term of the first kind, a seventh of them each of the second, and the others are their own. */
static uint64_t value_of(struct slice scheme, uint8_t kind, uint64_t id)
{
    return scheme.size + (kind == COMMON ? 0 : kind == SHARED ? id % SHARERS : id);
}

static void scan(struct slice scheme, struct slice message, lookup_visitor *visit, void *owner)
{
    uint64_t id;
    memcpy(&id, message.data, sizeof id);
    for (uint8_t kind = 0; kind < (uint8_t)TERMS; kind++) {
        uint64_t value = value_of(scheme, kind, id);
        visit(owner, (struct lookup_term){kind, slice_of(&value, sizeof value)});
    }
}

static void open_backlog(struct bench *b)
{
    rig_open(&b->rig);
    b->backlog = rig_backlog(&b->rig, 1);
}

static void init(struct bench *b, uint64_t seed)
{
    *b = (struct bench){.scheme = SLICE(""), .next = {1, entry_id(3, 1)}};
    rig_init(&b->rig, seed, 256 << 10, 256 << 10);
    open_backlog(b);
}

static void start(struct bench *b)
{
    lookup_start(b->backlog, scan, b->scheme);
}

static uint32_t below(struct bench *b, uint64_t bound)
{
    return fake_loop_below(&b->rig.loop, bound);
}

static void pass(struct bench *b, unsigned count, uint64_t elapsed_ms)
{
    while (count--)
        fake_loop_pass(&b->rig.loop, elapsed_ms);
}

static void add_one(struct bench *b, uint64_t id)
{
    struct entry entry = {.id = id, .message = rig_message(id, 16), .persistent = !b->transient};
    backlog_add(b->backlog, &entry);
    blob_unref(entry.message);
}

static void add(struct bench *b, unsigned lane, unsigned count)
{
    for (unsigned i = 1; i <= count; i++) {
        add_one(b, b->next[lane]++);
        pass(b, i % 50 == 0, 1);
    }
}

static void complete(struct bench *b)
{
    for (unsigned passes = 0; lookup_missing(b->backlog); passes++) {
        EXPECT(&b->rig, passes < RIG_MAX_PASSES);
        pass(b, 1, 10);
    }
}

/* Lets merges and removals run their course. */
static void rest(struct bench *b)
{
    complete(b);
    pass(b, 1000, 10);
}

static void on_done(UNUSED struct lookup_search *search)
{
}

/* Checks that searches give exactly the live ids, from `from` on, that share this id's term. Returns how many. */
static uint64_t check(struct bench *b, uint8_t kind, uint64_t like, uint64_t from)
{
    struct lookup_search search = {.done = on_done};
    uint64_t value = value_of(b->scheme, kind, like), count = 0;
    for (struct range live; ranges_next(backlog_live(b->backlog), from, &live);) {
        if (live.first > search.last) {
            complete(b);
            lookup_search(b->backlog, (struct lookup_term){kind, slice_of(&value, sizeof value)}, live.first, &search);
            while (search.pending)
                pass(b, 1, 1);
            continue;
        }
        bool has = value_of(b->scheme, kind, live.first) == value;
        EXPECT(&b->rig, ranges_contain(&search.ids, live.first) == has);
        count += has;
        from = live.first + 1;
    }
    lookup_search_deinit(&search);
    return count;
}

struct files {
    unsigned count;
    uint64_t bytes;
    char last[100];
};

static void note_file(void *owner, const char *name, uint64_t bytes)
{
    struct files *files = owner;
    if (!strstr(name, ".lookup"))
        return;
    files->count++;
    files->bytes += bytes;
    (void)snprintf(files->last, sizeof files->last, "%s", name);
}

static struct files files(struct bench *b)
{
    struct files found = {0};
    ck_assert_int_eq(b->rig.options.disk->list(b->rig.options.disk, note_file, &found), 0);
    return found;
}

static struct fake_disk_counts counts(struct bench *b)
{
    return fake_disk_counts(b->rig.disk);
}

static void init_filled(struct bench *b, unsigned count)
{
    init(b, 1);
    start(b);
    add(b, 0, count);
    rest(b);
}

START_TEST(runs_are_merged_and_a_search_reads_a_few_blocks_of_each)
{
    struct bench b;
    init_filled(&b, 20 * 1024);
    ck_assert_uint_eq(files(&b).count, 2 + 3);
    uint64_t before = counts(&b).reads;
    for (uint64_t id = 1; id <= 20000; id += 1000)
        ck_assert_uint_eq(check(&b, RARE, id, 1), 1);
    ck_assert_uint_le(counts(&b).reads - before, 20 * 5 * 4);
    ck_assert_uint_eq(check(&b, RARE, 30000, 1), 0);
    ck_assert_uint_eq(check(&b, COMMON, 1, 1), 20 * 1024);
    ck_assert_uint_eq(check(&b, SHARED, 7, 7001), 1925);
    rig_deinit(&b.rig);
}
END_TEST

START_TEST(a_queue_whose_consumers_keep_up_writes_no_run)
{
    struct bench b;
    init(&b, 1);
    b.transient = true;
    start(&b);
    uint64_t before = counts(&b).written_bytes;
    for (unsigned round = 0; round < 100; round++) {
        add(&b, 0, 100);
        backlog_remove(b.backlog, 1, b.next[0] - 11);
    }
    ck_assert_uint_eq(check(&b, COMMON, 1, 1), 10);
    ck_assert_uint_lt(counts(&b).written_bytes - before, 64 << 10);
    rig_deinit(&b.rig);
}
END_TEST

START_TEST(the_index_shrinks_as_messages_go)
{
    struct bench b;
    init_filled(&b, 10000);
    uint64_t full = files(&b).bytes;
    for (uint64_t id = 1; id < 10000; id += 10)
        backlog_remove(b.backlog, id, id + 8);
    rest(&b);
    ck_assert_uint_lt(files(&b).bytes, full / 5);
    ck_assert_uint_eq(check(&b, COMMON, 1, 1), 1000);
    backlog_remove(b.backlog, 1, UINT64_MAX - 1);
    rest(&b);
    ck_assert_uint_eq(files(&b).count, 0);
    rig_deinit(&b.rig);
}
END_TEST

START_TEST(an_index_on_an_existing_backlog_says_that_it_is_incomplete)
{
    struct bench b;
    init(&b, 1);
    add(&b, 0, 5000);
    rig_settle(&b.rig);
    ck_assert_uint_eq(files(&b).count, 0);
    start(&b);
    ck_assert_uint_eq(lookup_missing(b.backlog), 5000);
    add(&b, 1, 500);
    ck_assert_uint_eq(check(&b, COMMON, 1, 1), 5500);
    rig_deinit(&b.rig);
}
END_TEST

START_TEST(a_restart_keeps_the_runs_and_another_scheme_does_not)
{
    struct bench b;
    init_filled(&b, 5000);
    struct files before = files(&b);
    rig_close(&b.rig);
    open_backlog(&b);
    start(&b);
    ck_assert_uint_gt(lookup_missing(b.backlog), 0);
    ck_assert_uint_eq(check(&b, COMMON, 1, 1), 5000);
    ck_assert_str_eq(files(&b).last, before.last);
    ck_assert_uint_eq(files(&b).count, before.count);

    rig_close(&b.rig);
    open_backlog(&b);
    b.scheme = SLICE("other");
    start(&b);
    ck_assert_uint_eq(check(&b, COMMON, 1, 1), 5000);
    rest(&b);
    ck_assert_uint_eq(files(&b).count, before.count);
    rig_deinit(&b.rig);
}
END_TEST

START_TEST(runs_go_with_their_index_or_their_backlog)
{
    for (unsigned way = 0; way < 3; way++) {
        struct bench b;
        init_filled(&b, 3000);
        ck_assert_uint_gt(files(&b).count, 0);
        if (way == 0) {
            lookup_stop(b.backlog);
        } else if (way == 1) {
            backlog_destroy(b.backlog);
        } else {
            rig_close(&b.rig);
            rig_open(&b.rig);
            backlog_destroy_unopened(b.rig.store);
        }
        rig_settle(&b.rig);
        ck_assert_uint_eq(files(&b).count, 0);
        rig_deinit(&b.rig);
    }
}
END_TEST

START_TEST(a_run_of_another_version_is_left_alone)
{
    struct bench b;
    init_filled(&b, 1500);
    rig_close(&b.rig);
    struct files old = files(&b), newer = old;
    newer.last[strlen(newer.last) - 1]++;
    ck_assert_int_eq(b.rig.options.disk->rename(b.rig.options.disk, old.last, newer.last), 0);
    open_backlog(&b);
    start(&b);
    ck_assert_uint_eq(check(&b, COMMON, 1, 1), 1500);
    lookup_stop(b.backlog);
    rig_settle(&b.rig);
    ck_assert_str_eq(files(&b).last, newer.last);
    rig_deinit(&b.rig);
}
END_TEST

START_TEST(a_damaged_or_missing_run_is_rebuilt)
{
    for (unsigned missing = 0; missing < 2; missing++) {
        struct bench b;
        init_filled(&b, 1500);
        struct files run = files(&b);
        for (uint64_t offset = 100; offset < run.bytes; offset += DISK_BLOCK)
            ck_assert(fake_disk_flip(b.rig.disk, run.last, offset, 1));
        if (missing)
            ck_assert_int_eq(b.rig.options.disk->remove(b.rig.options.disk, run.last), 0);
        ck_assert_uint_eq(check(&b, RARE, 5, 1), 1);
        ck_assert(rig_has_logged(&b.rig, "rebuilding part of a look-up index"));
        rig_deinit(&b.rig);
    }
}
END_TEST

START_TEST(damage_that_a_merge_meets_is_not_passed_on)
{
    struct bench b;
    init_filled(&b, 1500);
    ck_assert(fake_disk_flip(b.rig.disk, files(&b).last, 100 * DISK_BLOCK, 1));
    add(&b, 0, 8000);
    rest(&b);
    ck_assert(rig_has_logged(&b.rig, "rebuilding part of a look-up index"));
    ck_assert_uint_eq(check(&b, COMMON, 1, 1), 9500);
    rig_deinit(&b.rig);
}
END_TEST

START_TEST(on_a_full_disk_it_is_incomplete_until_there_is_room)
{
    struct bench b;
    init(&b, 1);
    add(&b, 0, 5000);
    rig_settle(&b.rig);
    fake_disk_set_capacity(b.rig.disk, counts(&b).bytes);
    start(&b);
    pass(&b, 500, 10);
    ck_assert_uint_gt(lookup_missing(b.backlog), 0);
    ck_assert(rig_has_logged(&b.rig, "cannot write a look-up index"));
    fake_disk_set_capacity(b.rig.disk, UINT64_MAX);
    ck_assert_uint_eq(check(&b, COMMON, 1, 1), 5000);
    rig_deinit(&b.rig);
}
END_TEST

START_TEST(a_burst_that_outruns_the_worker_is_indexed_afterwards)
{
    struct bench b;
    init(&b, 1);
    start(&b);
    while (b.next[0] <= 8000)
        add_one(&b, b.next[0]++);
    ck_assert_uint_gt(lookup_missing(b.backlog), 0);
    ck_assert_uint_eq(check(&b, COMMON, 1, 1), 8000);
    rig_deinit(&b.rig);
}
END_TEST

static uint64_t some_id(struct bench *b)
{
    uint64_t next = b->next[below(b, 2)];
    return entry_id(entry_lane(next), 1 + below(b, entry_sequence(next)));
}

static void restart(struct bench *b)
{
    if (below(b, 3))
        rig_crash(&b->rig, below(b, 2));
    rig_close(&b->rig);
    fake_disk_restart(b->rig.disk, false);
    open_backlog(b);
    start(b);
}

/* A crash brings back entries whose removal was not synced, and a slave's catch-up adds ids that it had before. */
static void step(struct bench *b)
{
    uint32_t choice = below(b, 100);
    uint64_t id = some_id(b);
    struct files runs;
    if (choice < 35) {
        b->transient = below(b, 5) == 0;
        add(b, below(b, 2), below(b, 1200));
    } else if (choice < 50) {
        backlog_remove(b->backlog, id, id + below(b, 1U << below(b, 13)));
    } else if (choice < 55) {
        if (id < b->next[entry_lane(id) != 0] && !ranges_contain(backlog_live(b->backlog), id))
            add_one(b, id);
    } else if (choice < 75) {
        check(b, (uint8_t)below(b, 4), id, below(b, 2) ? 1 : some_id(b));
    } else if (choice < 81) {
        restart(b);
    } else if (choice < 85) {
        fake_disk_fail(b->rig.disk, 0, 0, 0);
        if ((runs = files(b)).count)
            fake_disk_flip(b->rig.disk, runs.last, below(b, runs.bytes / runs.count + 1), 1);
    } else if (choice < 89) {
        fake_disk_fail(b->rig.disk, 1 + below(b, 20), 1 + below(b, 3), ENOSPC);
    } else if (choice < 90) {
        b->scheme = b->scheme.size ? SLICE("") : SLICE("other");
        start(b);
    } else {
        pass(b, below(b, 30), below(b, 200));
    }
}

static void run(uint64_t seed)
{
    struct bench b;
    init(&b, seed);
    start(&b);
    for (unsigned i = 0; i < STEPS; i++)
        step(&b);
    restart(&b);
    EXPECT(&b.rig, check(&b, COMMON, 1, 1) == backlog_live(b.backlog)->count);
    backlog_remove(b.backlog, 1, UINT64_MAX - 1);
    rest(&b);
    EXPECT(&b.rig, files(&b).count == 0);
    rig_deinit(&b.rig);
}

START_TEST(a_complete_index_finds_every_live_entry_through_crashes_and_faults)
{
    suite_run_seeds(DEFAULT_SEEDS, run);
}
END_TEST

SUITE("look-up index", runs_are_merged_and_a_search_reads_a_few_blocks_of_each,
      a_queue_whose_consumers_keep_up_writes_no_run, the_index_shrinks_as_messages_go,
      an_index_on_an_existing_backlog_says_that_it_is_incomplete, a_restart_keeps_the_runs_and_another_scheme_does_not,
      runs_go_with_their_index_or_their_backlog, a_run_of_another_version_is_left_alone,
      a_damaged_or_missing_run_is_rebuilt, damage_that_a_merge_meets_is_not_passed_on,
      on_a_full_disk_it_is_incomplete_until_there_is_room, a_burst_that_outruns_the_worker_is_indexed_afterwards,
      a_complete_index_finds_every_live_entry_through_crashes_and_faults)

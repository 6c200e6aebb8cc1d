#include "broker/store/frame.h"
#include "broker/store/segments.h"
#include "tests/store/rig.h"
#include "tests/support/suite.h"

enum { SEGMENT = 256 << 10, CACHE = 240 << 10, SIZE = 200 };

static void start(struct rig *rig)
{
    rig_init(rig, 1, SEGMENT, CACHE);
    rig_open(rig);
}

/* Each message is made from its id. Returns the last ticket. */
static uint64_t add(struct backlog *backlog, uint64_t first, uint64_t last, bool persistent)
{
    uint64_t ticket = 0;
    for (uint64_t id = first; id <= last; id++) {
        struct entry entry = {.id = id, .message = rig_message(id, SIZE), .weight = SIZE, .persistent = persistent};
        ticket = backlog_add(backlog, &entry);
        blob_unref(entry.message);
    }
    return ticket;
}

/* Adds a hundred at a time, as a publisher that heeds its tickets. */
static void fill(struct rig *rig, struct backlog *backlog, uint64_t first, uint64_t last, bool persistent)
{
    for (; first <= last; first += 100)
        EXPECT(rig, rig_await(rig, add(backlog, first, min_u64(first + 99, last), persistent)) == TICKET_SYNCED);
}

/* Returns how many entries there were. */
static uint64_t drain(struct rig *rig, struct backlog *backlog)
{
    uint64_t count = 0;
    for (struct entry entry; rig_read(rig, backlog, 0, &entry) == ENTRY_FOUND; count++) {
        EXPECT(rig, rig_serial(rig, entry.message) == entry.id);
        backlog_remove(backlog, entry.id, entry.id);
    }
    return count;
}

static uint64_t written(struct rig *rig)
{
    return fake_disk_counts(rig->disk).written_bytes;
}

static uint64_t offset_of_message(struct rig *rig, uint64_t id)
{
    struct blob *message = rig_message(id, SIZE);
    uint64_t offset = 0;
    EXPECT(rig, fake_disk_find(rig->disk, segment_name(0).text, blob_slice(message), &offset));
    blob_unref(message);
    return offset;
}

static void flip(struct rig *rig, const char *name, uint64_t offset)
{
    EXPECT(rig, fake_disk_flip(rig->disk, name, offset, 2));
}

START_TEST(what_is_consumed_promptly_never_touches_the_disk)
{
    struct rig rig;
    start(&rig);
    uint64_t calls = fake_disk_counts(rig.disk).calls;
    struct backlog *backlog = rig_backlog(&rig, 1);
    for (uint64_t id = 1; id < 5000; id++) {
        uint64_t ticket = add(backlog, id, id, id % 2);
        EXPECT(&rig, drain(&rig, backlog) == 1 && rig_await(&rig, ticket) == TICKET_SYNCED);
    }
    rig_settle(&rig);
    ck_assert_uint_eq(fake_disk_counts(rig.disk).calls, calls);
    rig_deinit(&rig);
}
END_TEST

START_TEST(one_sync_and_one_body_serve_many_queues)
{
    struct rig rig;
    start(&rig);
    struct fake_disk_counts before = fake_disk_counts(rig.disk);
    struct entry entry = {.id = 7, .message = rig_message(7, 100000), .persistent = true};
    uint64_t ticket = 0;
    for (uint64_t queue = 0; queue < 50; queue++)
        ticket = backlog_add(rig_backlog(&rig, queue), &entry);
    blob_unref(entry.message);
    ck_assert_int_eq(rig_await(&rig, ticket), TICKET_SYNCED);
    ck_assert_uint_eq(fake_disk_counts(rig.disk).syncs, before.syncs + 1);
    ck_assert_uint_lt(written(&rig) - before.written_bytes, 110000);
    rig_crash(&rig, true);
    rig_open(&rig);
    for (uint64_t queue = 0; queue < 50; queue++)
        ck_assert_uint_eq(drain(&rig, rig_backlog(&rig, queue)), 1);
    rig_deinit(&rig);
}
END_TEST

START_TEST(a_removal_waits_for_company_but_not_forever)
{
    struct rig rig;
    start(&rig);
    fill(&rig, rig_backlog(&rig, 1), 1, 10, true);
    rig_settle(&rig);
    uint64_t before = written(&rig);
    backlog_remove(rig_backlog(&rig, 1), 1, 4);
    for (int pass = 0; pass < 20; pass++)
        fake_loop_pass(&rig.loop, 1);
    ck_assert_uint_eq(written(&rig), before);
    rig_settle(&rig);
    rig_crash(&rig, true);
    rig_open(&rig);
    ck_assert_uint_eq(backlog_live(rig_backlog(&rig, 1))->count, 6);
    rig_deinit(&rig);
}
END_TEST

START_TEST(a_backlog_is_paged_out_and_read_back_in_large_pieces)
{
    for (int persistent = 0; persistent < 2; persistent++) {
        struct rig rig;
        start(&rig);
        struct backlog *backlog = rig_backlog(&rig, 1);
        for (uint64_t id = 1; id < 30000; id += 100) {
            fill(&rig, backlog, id, id + 99, persistent);
            EXPECT(&rig, store_status(rig.store).cached_bytes < 2 * CACHE);
        }
        ck_assert_uint_eq(backlog_live_weight(backlog), 30000 * SIZE);
        ck_assert_uint_eq(drain(&rig, backlog), 30000);
        ck_assert_uint_lt(fake_disk_counts(rig.disk).reads, 30000 / 30);
        rig_deinit(&rig);
    }
}
END_TEST

/* Returns the bytes that are written while a consumer stays `lag` messages behind a transient publisher. */
static uint64_t written_with_lag(uint64_t lag)
{
    enum { STEP = 20, COUNT = 20000 };
    struct rig rig;
    rig_init(&rig, 1, 100 * SEGMENT, 10 * CACHE);
    rig_open(&rig);
    struct backlog *backlog = rig_backlog(&rig, 1);
    add(backlog, 1, lag, false);
    for (uint64_t id = 1; id <= COUNT; id++) {
        struct entry entry;
        EXPECT(&rig, rig_read(&rig, backlog, 0, &entry) == ENTRY_FOUND && entry.id == id);
        backlog_remove(backlog, id, id);
        add(backlog, id + lag, id + lag, false);
        if (id % STEP == 0)
            fake_loop_pass(&rig.loop, 0);
    }
    uint64_t bytes = written(&rig);
    rig_deinit(&rig);
    return bytes;
}

START_TEST(only_the_overflow_of_a_queue_in_use_meets_the_disk)
{
    ck_assert_uint_lt(written_with_lag(7500), 4 * DISK_BLOCK);
    ck_assert_uint_lt(written_with_lag(9500), 20000 * SIZE * 3 / 4);
}
END_TEST

START_TEST(a_purge_reads_nothing_and_gives_the_disk_back)
{
    struct rig rig;
    start(&rig);
    struct backlog *backlog = rig_backlog(&rig, 1);
    fill(&rig, backlog, 1, 30000, true);
    rig_settle(&rig);
    uint64_t reads = fake_disk_counts(rig.disk).reads;
    backlog_remove(backlog, 0, UINT64_MAX);
    ck_assert_uint_eq(backlog_live_weight(backlog), 0);
    rig_settle(&rig);
    ck_assert_uint_eq(fake_disk_counts(rig.disk).reads, reads);
    ck_assert_uint_lt(fake_disk_counts(rig.disk).bytes, 2 * SEGMENT);
    rig_deinit(&rig);
}
END_TEST

START_TEST(spare_segments_can_be_given_up_at_once)
{
    struct rig rig;
    start(&rig);
    struct backlog *backlog = rig_backlog(&rig, 1);
    for (uint64_t id = 1; id < 20000; id += 100) {
        fill(&rig, backlog, id, id + 99, true);
        backlog_remove(backlog, id, id + 99);
        uint64_t before = store_status(rig.store).disk_bytes;
        store_drop_spares(rig.store);
        if (store_status(rig.store).disk_bytes < before) {
            rig_deinit(&rig);
            return;
        }
    }
    ck_abort_msg("no segment was ever given up");
}
END_TEST

START_TEST(old_messages_pin_little)
{
    struct rig rig;
    start(&rig);
    for (uint64_t i = 1; i <= 40; i++) {
        add(rig_backlog(&rig, 2), i, i, true);
        fill(&rig, rig_backlog(&rig, 1), i * 1000, i * 1000 + 999, true);
    }
    ck_assert_uint_gt(store_status(rig.store).disk_bytes, 30 * SEGMENT);
    drain(&rig, rig_backlog(&rig, 1));
    rig_settle(&rig);
    ck_assert_uint_lt(fake_disk_counts(rig.disk).bytes, 3 * SEGMENT);
    ck_assert_uint_le(store_status(rig.store).disk_bytes, fake_disk_counts(rig.disk).bytes);
    rig_crash(&rig, true);
    rig_open(&rig);
    ck_assert_uint_eq(drain(&rig, rig_backlog(&rig, 2)), 40);
    rig_deinit(&rig);
}
END_TEST

START_TEST(a_message_may_be_larger_than_a_segment_and_the_cache)
{
    struct rig rig;
    start(&rig);
    for (uint64_t id = 1; id <= 3; id++) {
        struct entry entry = {.id = id, .message = rig_message(id, 3 * FILE_BUFFER_BYTES + 5), .persistent = true};
        rig_await(&rig, backlog_add(rig_backlog(&rig, 1), &entry));
        blob_unref(entry.message);
    }
    rig_settle(&rig);
    ck_assert_uint_lt(store_status(rig.store).cached_bytes, CACHE);
    rig_crash(&rig, true);
    rig_open(&rig);
    ck_assert_uint_eq(drain(&rig, rig_backlog(&rig, 1)), 3);
    rig_deinit(&rig);
}
END_TEST

START_TEST(backlogs_that_nobody_opens_can_be_destroyed)
{
    struct rig rig;
    start(&rig);
    fill(&rig, rig_backlog(&rig, 1), 1, 5, true);
    fill(&rig, rig_backlog(&rig, 2), 1, 5, true);
    rig_close(&rig);
    rig_open(&rig);
    rig_backlog(&rig, 2);
    backlog_destroy_unopened(rig.store);
    rig_settle(&rig);
    rig_crash(&rig, true);
    rig_open(&rig);
    ck_assert_uint_eq(drain(&rig, rig_backlog(&rig, 1)), 0);
    ck_assert_uint_eq(drain(&rig, rig_backlog(&rig, 2)), 5);
    rig_deinit(&rig);
}
END_TEST

static void consume(void *owner)
{
    struct backlog *backlog = *(struct backlog **)owner;
    for (struct entry entry; backlog_peek(backlog, &entry) == ENTRY_FOUND;)
        backlog_remove(backlog, entry.id, entry.id);
}

START_TEST(many_cold_backlogs_do_not_evict_each_others_reads)
{
    struct rig rig;
    rig_init(&rig, 1, 100 * SEGMENT, CACHE); /* One segment, so that compaction reads nothing. */
    rig_open(&rig);
    enum { QUEUES = 400, EACH = 50 };
    struct backlog *consumers[QUEUES];
    for (uint64_t id = 1; id <= EACH; id++) {
        for (uint64_t queue = 0; queue < QUEUES; queue++)
            add(rig_backlog(&rig, queue), id, id, true);
        rig_settle(&rig);
    }
    uint64_t reads = fake_disk_counts(rig.disk).reads;
    for (uint64_t queue = 0; queue < QUEUES; queue++) {
        consumers[queue] = backlog_open(rig.store, (struct backlog_key){queue, 1}, consume, &consumers[queue]);
        consume(&consumers[queue]);
    }
    rig_settle(&rig);
    for (uint64_t queue = 0; queue < QUEUES; queue++)
        EXPECT(&rig, backlog_live(consumers[queue])->count == 0);
    ck_assert_uint_lt(fake_disk_counts(rig.disk).reads - reads, QUEUES * EACH * 5 / 4);
    rig_deinit(&rig);
}
END_TEST

/* With the nth call failing, a synced ticket must still mean that everything before it outlasts a power cut. */
static bool survives_failure_of(uint64_t nth)
{
    struct rig rig;
    rig_init(&rig, nth, 2 * DISK_BLOCK, CACHE);
    fake_disk_fail(rig.disk, nth, 1, EIO);
    if (!rig_try_open(&rig))
        rig_open(&rig);
    struct backlog *backlog = rig_backlog(&rig, 1);
    for (uint64_t id = 1; id <= 300; id += 20) {
        uint64_t ticket = add(backlog, id, id + 19, true);
        bool failed = rig_await(&rig, ticket) == TICKET_FAILED;
        EXPECT(&rig, failed == store_status(rig.store).failing);
        EXPECT(&rig, rig_await(&rig, store_barrier(rig.store)) == TICKET_SYNCED || !failed);
        EXPECT(&rig, failed == (store_ticket_state(rig.store, ticket) == TICKET_FAILED));
        if (id == 101)
            backlog_remove(backlog, 1, 100);
    }
    EXPECT(&rig, rig_await(&rig, store_barrier(rig.store)) == TICKET_SYNCED);
    bool reached = fake_disk_counts(rig.disk).failures > 0;
    rig_crash(&rig, true);
    rig_open(&rig);
    EXPECT(&rig, drain(&rig, rig_backlog(&rig, 1)) == 200 && !backlog_damaged(rig_backlog(&rig, 1)));
    rig_deinit(&rig);
    return reached;
}

START_TEST(each_call_can_fail_in_turn)
{
    uint64_t nth = 1;
    while (survives_failure_of(nth))
        nth++;
    ck_assert_uint_gt(nth, 60);
}
END_TEST

START_TEST(what_a_killed_process_left_unsynced_is_synced_before_it_is_believed)
{
    for (uint64_t nth = 1; nth <= 30; nth++) {
        struct rig rig;
        rig_init(&rig, nth, SEGMENT, CACHE);
        rig_open(&rig);
        fake_disk_die_at(rig.disk, nth);
        for (uint64_t id = 1; rig_await(&rig, add(rig_backlog(&rig, 1), id, id + 9, true)) == TICKET_SYNCED;)
            id += 10;
        rig_crash(&rig, false);
        rig_open(&rig);
        uint64_t recovered = backlog_live(rig_backlog(&rig, 1))->count;
        rig_crash(&rig, true);
        rig_open(&rig);
        ck_assert_uint_eq(drain(&rig, rig_backlog(&rig, 1)), recovered);
        rig_deinit(&rig);
    }
}
END_TEST

START_TEST(a_full_disk_fails_tickets_and_lets_consumers_carry_on)
{
    struct rig rig;
    start(&rig);
    struct backlog *backlog = rig_backlog(&rig, 1);
    fake_disk_set_capacity(rig.disk, 10 * SEGMENT);
    uint64_t id = 1;
    while (rig_await(&rig, add(backlog, id, id + 99, true)) == TICKET_SYNCED)
        id += 100;
    ck_assert(rig_has_logged(&rig, strerror(ENOSPC)));
    ck_assert_int_eq(rig_await(&rig, add(backlog, id + 100, id + 100, true)), TICKET_FAILED);
    ck_assert_uint_eq(drain(&rig, backlog), id + 100);

    /* Nobody else frees any space. */
    rig_settle(&rig);
    ck_assert(!store_status(rig.store).failing);
    fill(&rig, backlog, id + 101, id + 5100, true);
    rig_crash(&rig, true);
    rig_open(&rig);
    ck_assert_uint_eq(drain(&rig, rig_backlog(&rig, 1)), 5000);
    ck_assert(!backlog_damaged(rig_backlog(&rig, 1)));
    rig_deinit(&rig);
}
END_TEST

START_TEST(a_torn_last_frame_is_cut_without_alarm)
{
    struct rig rig;
    start(&rig);
    fill(&rig, rig_backlog(&rig, 1), 1, 150, true);
    rig_crash(&rig, false);
    flip(&rig, segment_name(0).text, offset_of_message(&rig, 120));
    rig_open(&rig);
    ck_assert_uint_eq(backlog_live(rig_backlog(&rig, 1))->count, 100);
    fill(&rig, rig_backlog(&rig, 1), 200, 200, true);
    rig_crash(&rig, true);
    rig_open(&rig);
    ck_assert_uint_eq(drain(&rig, rig_backlog(&rig, 1)), 101);
    ck_assert(!backlog_damaged(rig_backlog(&rig, 1)));
    rig_deinit(&rig);
}
END_TEST

START_TEST(a_damaged_message_marks_only_its_backlog_and_its_file_is_kept)
{
    struct rig rig;
    start(&rig);
    fill(&rig, rig_backlog(&rig, 2), 1, 10, true);
    fill(&rig, rig_backlog(&rig, 1), 11, 20, true);
    rig_settle(&rig);
    rig_crash(&rig, true);
    uint64_t offset = offset_of_message(&rig, 15);
    flip(&rig, segment_name(0).text, offset);
    rig_open(&rig);
    ck_assert_uint_eq(drain(&rig, rig_backlog(&rig, 1)), 9);
    ck_assert_uint_eq(drain(&rig, rig_backlog(&rig, 2)), 10);
    ck_assert(rig_has_logged(&rig, "of queue 1: fake/0000000000000000.segment is damaged"));
    rig_settle(&rig);
    rig_crash(&rig, true);
    rig_open(&rig);
    ck_assert(backlog_damaged(rig_backlog(&rig, 1)) && !backlog_damaged(rig_backlog(&rig, 2)));

    backlog_mend(rig_backlog(&rig, 1));
    fill(&rig, rig_backlog(&rig, 1), 21, 21, true);
    rig_settle(&rig);
    rig_crash(&rig, true);
    rig_open(&rig);
    ck_assert(!backlog_damaged(rig_backlog(&rig, 1)));
    ck_assert(fake_disk_flip(rig.disk, segment_kept_name(0).text, offset, 0));
    rig_deinit(&rig);
}
END_TEST

START_TEST(lost_records_put_every_backlog_in_doubt)
{
    struct rig rig;
    start(&rig);
    fill(&rig, rig_backlog(&rig, 1), 1, 10, true);
    fill(&rig, rig_backlog(&rig, 2), 11, 20, true);
    rig_crash(&rig, true);
    flip(&rig, segment_name(0).text, 20);
    rig_open(&rig);
    ck_assert(rig_has_logged(&rig, "damaged in fake/0000000000000000.segment"));
    rig_crash(&rig, true);
    rig_open(&rig);
    ck_assert(backlog_damaged(rig_backlog(&rig, 1)) && backlog_damaged(rig_backlog(&rig, 2)));
    ck_assert_uint_eq(drain(&rig, rig_backlog(&rig, 2)), 10);
    backlog_destroy_unopened(rig.store);
    ck_assert(!backlog_damaged(rig_backlog(&rig, 3)));
    rig_deinit(&rig);
}
END_TEST

START_TEST(no_flipped_bit_loses_or_changes_a_message_in_silence)
{
    unsigned noticed = 0;
    for (uint64_t seed = 1; seed <= 150; seed++) {
        struct rig rig;
        rig_init(&rig, seed, 0, 20000);
        rig_open(&rig);
        fill(&rig, rig_backlog(&rig, 1), 1, 600, true);
        rig_settle(&rig);
        if (seed % 2)
            rig_close(&rig);
        rig_crash(&rig, true);
        flip(&rig, segment_name(0).text, fake_loop_below(&rig.loop, offset_of_message(&rig, 600) + 2 * DISK_BLOCK));
        rig_open(&rig);
        bool whole = drain(&rig, rig_backlog(&rig, 1)) == 600;
        EXPECT(&rig, whole || (backlog_damaged(rig_backlog(&rig, 1)) && rig_has_logged(&rig, "damaged")));
        noticed += !whole;
        rig_deinit(&rig);
    }
    ck_assert_uint_gt(noticed, 50);
}
END_TEST

START_TEST(either_checkpoint_is_enough_and_losing_both_is_refused)
{
    struct rig rig;
    start(&rig);
    fill(&rig, rig_backlog(&rig, 1), 1, 5000, true);
    const char *names[] = {"checkpoint.0", "checkpoint.1"};
    for (unsigned i = 0; i < 2; i++) {
        rig_close(&rig);
        flip(&rig, names[i], i ? 100 : 4);
        rig_open(&rig);
        ck_assert_uint_eq(backlog_live(rig_backlog(&rig, 1))->count, 5000);
    }
    rig_close(&rig);
    flip(&rig, names[0], 100);
    flip(&rig, names[1], 100);
    uint64_t before = written(&rig);
    ck_assert(!rig_try_open(&rig));
    ck_assert_ptr_nonnull(strstr(rig.error.text, "both checkpoints"));
    ck_assert_uint_eq(written(&rig), before);
    rig_deinit(&rig);
}
END_TEST

START_TEST(a_newer_format_is_refused_untouched)
{
    struct rig rig;
    start(&rig);
    rig_close(&rig);
    flip(&rig, "checkpoint.0", 4);
    flip(&rig, "checkpoint.1", 4);
    uint64_t before = written(&rig);
    ck_assert(!rig_try_open(&rig));
    ck_assert_ptr_nonnull(strstr(rig.error.text, "has format 514"));
    ck_assert_uint_eq(written(&rig), before);
    rig_deinit(&rig);
}
END_TEST

static uint64_t add_at(struct rig *rig, uint64_t now_ms, uint64_t id)
{
    rig->loop.now_ms = now_ms;
    uint64_t wall_ms = loop_wall_ms(&rig->loop);
    struct entry entry = {.id = id, .message = rig_message(id, 100), .persistent = true};
    ck_assert_int_eq(rig_await(rig, backlog_add(rig_backlog(rig, 1), &entry)), TICKET_SYNCED);
    blob_unref(entry.message);
    return wall_ms;
}

START_TEST(times_of_arrival_outlive_a_stop_and_a_crash)
{
    enum { HOUR_MS = 3600000, SLACK_MS = 100 };
    struct rig rig;
    rig_init(&rig, 1, 0, 0);
    rig_open(&rig);
    uint64_t arrived_ms[3];
    arrived_ms[0] = add_at(&rig, HOUR_MS, 1);
    arrived_ms[1] = add_at(&rig, 2 * (uint64_t)HOUR_MS, 2);
    rig_close(&rig);
    rig_open(&rig);
    arrived_ms[2] = add_at(&rig, 3 * (uint64_t)HOUR_MS, 3);
    rig_crash(&rig, true);
    rig.loop.now_ms += HOUR_MS;
    rig_open(&rig);
    struct backlog *backlog = rig_backlog(&rig, 1);
    for (uint64_t id = 1; id <= COUNT_OF(arrived_ms); id++) {
        ck_assert_uint_lt(backlog_oldest_ms(backlog, backlog_live(backlog)) - arrived_ms[id - 1], SLACK_MS);
        backlog_remove(backlog, id, id);
    }
    rig_deinit(&rig);
}
END_TEST

SUITE("store", times_of_arrival_outlive_a_stop_and_a_crash, what_is_consumed_promptly_never_touches_the_disk,
      one_sync_and_one_body_serve_many_queues, a_removal_waits_for_company_but_not_forever,
      a_backlog_is_paged_out_and_read_back_in_large_pieces, only_the_overflow_of_a_queue_in_use_meets_the_disk,
      a_purge_reads_nothing_and_gives_the_disk_back, spare_segments_can_be_given_up_at_once, old_messages_pin_little,
      a_message_may_be_larger_than_a_segment_and_the_cache, backlogs_that_nobody_opens_can_be_destroyed,
      many_cold_backlogs_do_not_evict_each_others_reads, each_call_can_fail_in_turn,
      what_a_killed_process_left_unsynced_is_synced_before_it_is_believed, a_torn_last_frame_is_cut_without_alarm,
      a_damaged_message_marks_only_its_backlog_and_its_file_is_kept, lost_records_put_every_backlog_in_doubt,
      no_flipped_bit_loses_or_changes_a_message_in_silence, either_checkpoint_is_enough_and_losing_both_is_refused,
      a_newer_format_is_refused_untouched, a_full_disk_fails_tickets_and_lets_consumers_carry_on)

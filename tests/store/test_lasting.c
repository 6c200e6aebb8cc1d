/* Long backlogs that are read without being consumed, as streams are. */
#include "broker/store/state.h"
#include "tests/store/rig.h"
#include "tests/support/suite.h"

enum { SEGMENT = 256 << 10, CACHE = 240 << 10, SIZE = 24, BATCH = 500, LONG = 40000 };

static struct backlog *start(struct rig *rig)
{
    rig_init(rig, 1, SEGMENT, CACHE);
    rig_open(rig);
    struct backlog *backlog = rig_backlog(rig, 1);
    backlog_set_lasting(backlog);
    return backlog;
}

static void fill(struct rig *rig, struct backlog *backlog, struct range ids, uint32_t size)
{
    for (uint64_t id = ids.first; id <= ids.last; id++) {
        struct entry entry = {id, rig_message(id, size), .deadline_ms = 7 * id, .weight = size, .persistent = true};
        uint64_t ticket = backlog_add(backlog, &entry);
        blob_unref(entry.message);
        if (id % BATCH == 0 || id == ids.last)
            EXPECT(rig, rig_await(rig, ticket) == TICKET_SYNCED);
    }
}

static void replay(struct rig *rig, struct backlog *backlog, struct range ids, bool redelivered)
{
    for (uint64_t id = ids.first; id <= ids.last; id++) {
        struct entry entry;
        EXPECT(rig, rig_read(rig, backlog, id, &entry) == ENTRY_FOUND);
        EXPECT(rig, rig_serial(rig, entry.message) == id && entry.deadline_ms == 7 * id);
        EXPECT(rig, entry.redelivered == redelivered);
    }
    rig_settle(rig);
}

static uint64_t written(const struct rig *rig)
{
    return fake_disk_counts(rig->disk).written_bytes;
}

START_TEST(cold_pages_are_shelved_also_after_a_crash_and_a_replay)
{
    struct rig rig;
    struct backlog *backlog = start(&rig);
    fill(&rig, backlog, (struct range){1, LONG}, SIZE);
    for (int crashes = 0; crashes < 3; crashes++) {
        ck_assert_uint_lt(backlog->pages.count, LONG / PAGE_IDS / 4);
        replay(&rig, backlog, (struct range){1, LONG}, crashes > 0);
        replay(&rig, backlog, (struct range){1, LONG}, crashes > 0);
        ck_assert_uint_lt(backlog->pages.count, LONG / PAGE_IDS / 4);
        ck_assert_uint_eq(backlog_live_weight(backlog), (uint64_t)LONG * SIZE);
        rig_crash(&rig, true);
        rig_open(&rig);
        backlog = rig_backlog(&rig, 1);
    }
    rig_deinit(&rig);
}
END_TEST

struct eager {
    struct rig *rig;
    struct backlog *backlog;
    uint64_t next, most_cached;
};

/* As a queue does, it asks for more before the store has trimmed its cache. */
static void read_on(void *owner)
{
    struct eager *eager = owner;
    for (struct entry entry; backlog_read(eager->backlog, eager->next, &entry) == ENTRY_FOUND;)
        eager->next++;
    eager->most_cached = max_u64(eager->most_cached, store_status(eager->rig->store).cached_bytes);
}

START_TEST(replaying_large_messages_stays_within_the_cache)
{
    struct rig rig;
    struct backlog *backlog = start(&rig);
    fill(&rig, backlog, (struct range){1, PAGE_IDS - 1}, 8000);
    rig_close(&rig);
    rig_open(&rig);
    backlog = rig_backlog(&rig, 1);
    struct eager eager = {&rig, backlog, .next = 1};
    backlog_open(rig.store, (struct backlog_key){1, 1}, read_on, &eager);
    read_on(&eager);
    rig_settle(&rig);
    ck_assert_uint_eq(eager.next, PAGE_IDS);
    ck_assert_uint_lt(eager.most_cached, CACHE);
    rig_deinit(&rig);
}
END_TEST

START_TEST(a_second_replay_writes_nothing)
{
    struct rig rig;
    struct backlog *backlog = start(&rig);
    fill(&rig, backlog, (struct range){1, LONG}, SIZE);
    replay(&rig, backlog, (struct range){1, LONG}, false);
    uint64_t before = written(&rig);
    replay(&rig, backlog, (struct range){1, LONG}, false);
    ck_assert_uint_eq(written(&rig), before);
    rig_deinit(&rig);
}
END_TEST

START_TEST(compaction_moves_shelved_pages_and_those_being_read)
{
    enum { PAGES = 60, PASSING = 100 };
    struct rig rig;
    struct backlog *backlog = start(&rig), *passing = rig_backlog(&rig, 2);
    struct range ids = {PAGE_IDS, (PAGES + 1) * PAGE_IDS - 1};
    for (uint64_t page = 1; page <= PAGES; page++) {
        fill(&rig, backlog, (struct range){page * PAGE_IDS, (page + 1) * PAGE_IDS - 1}, 8);
        fill(&rig, passing, (struct range){page * PASSING, (page + 1) * PASSING - 1}, 1000);
    }
    replay(&rig, backlog, (struct range){ids.first, ids.last / 2}, false);
    ck_assert_uint_gt(backlog->shelves.count, 0);
    uint64_t before = store_status(rig.store).disk_bytes;
    backlog_destroy(passing);
    rig_settle(&rig);
    ck_assert_uint_lt(store_status(rig.store).disk_bytes, before / 3);
    replay(&rig, backlog, ids, false);
    rig_crash(&rig, true);
    rig_open(&rig);
    replay(&rig, rig_backlog(&rig, 1), ids, true);
    rig_deinit(&rig);
}
END_TEST

START_TEST(slots_answer_without_their_messages)
{
    struct rig rig;
    struct backlog *backlog = start(&rig);
    struct entry entry;
    fill(&rig, backlog, (struct range){1, 10000}, 1000);
    rig_settle(&rig);
    uint64_t before = fake_disk_counts(rig.disk).reads;
    ck_assert_int_eq(backlog_describe(backlog, 10001, &entry), ENTRY_NONE);
    ck_assert_int_eq(backlog_describe(backlog, 3000, &entry), ENTRY_LOADING);
    rig_settle(&rig);
    ck_assert_int_eq(backlog_describe(backlog, 3000, &entry), ENTRY_FOUND);
    ck_assert(entry.deadline_ms == 21000 && entry.weight == 1000);
    ck_assert_uint_lt(backlog_skip(backlog, 0, 5000001), 5002);
    rig_settle(&rig);
    ck_assert_uint_eq(backlog_skip(backlog, 0, 5000001), 5002);
    ck_assert_uint_eq(fake_disk_counts(rig.disk).reads - before, 2);
    rig_deinit(&rig);
}
END_TEST

/* Returns how much was written in all, with a trickle of entries of this size among many that come and go. */
static uint64_t written_with_trickle(bool lasting, uint32_t size)
{
    enum { ROUNDS = 1000, PASSING = 25, PASSING_SIZE = 1000 };
    struct rig rig;
    rig_init(&rig, 1, SEGMENT, 8 * CACHE);
    rig_open(&rig);
    struct backlog *passing = rig_backlog(&rig, 1), *trickle = rig_backlog(&rig, 2);
    if (lasting)
        backlog_set_lasting(trickle);
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        fill(&rig, trickle, (struct range){round, round}, size);
        fill(&rig, passing, (struct range){round * PASSING, (round + 1) * PASSING - 1}, PASSING_SIZE);
        backlog_remove(passing, 1, (round + 1) * PASSING);
    }
    rig_settle(&rig);
    uint64_t bytes = written(&rig);
    ck_assert_uint_le(store_status(rig.store).disk_bytes, (uint64_t)7 * SEGMENT);
    replay(&rig, trickle, (struct range){1, ROUNDS}, false);
    rig_deinit(&rig);
    return bytes;
}

START_TEST(a_lasting_trickle_is_moved_less_and_pins_few_segments)
{
    uint64_t least = written_with_trickle(true, 8);
    ck_assert_uint_lt(3 * (written_with_trickle(true, 64) - least), 2 * (written_with_trickle(false, 64) - least));
}
END_TEST

SUITE("lasting backlogs", cold_pages_are_shelved_also_after_a_crash_and_a_replay,
      replaying_large_messages_stays_within_the_cache, a_second_replay_writes_nothing,
      compaction_moves_shelved_pages_and_those_being_read, slots_answer_without_their_messages,
      a_lasting_trickle_is_moved_less_and_pins_few_segments)

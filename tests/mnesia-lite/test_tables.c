#include "mnesia-lite/state.h"
#include "mnesia-lite/txn.h"
#include "tests/support/suite.h"

enum { HOSTS = 1, QUEUES, BINDINGS, TABLE_COUNT };

struct listener {
    struct mnesia_subscriber subscriber;
    struct buf *heard;
};

struct fixture {
    struct state state;
    struct listener listeners[TABLE_COUNT];
    struct buf heard; /* +key, -key and ~key, in order. */
};

static void on_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                      const struct mnesia_record *after)
{
    const char *sign = !before ? "+" : after ? "~" : "-";
    struct slice key = (after ? after : before)->key;
    buf_printf(CONTAINER_OF(subscriber, struct listener, subscriber)->heard, "%s%.*s ", sign, SLICE_ARGS(key));
}

static struct fixture *fixture_new(void)
{
    struct fixture *f = xcalloc(1, sizeof *f);
    state_init(&f->state);
    for (uint8_t table = HOSTS; table < (uint8_t)TABLE_COUNT; table++) {
        f->listeners[table] = (struct listener){.subscriber.on_change = on_change, .heard = &f->heard};
        tables_subscribe(&f->state.tables, table, &f->listeners[table].subscriber);
    }
    return f;
}

static void fixture_free(struct fixture *f)
{
    state_deinit(&f->state);
    buf_deinit(&f->heard);
    free(f);
}

static void expect_heard(struct fixture *f, const char *expected)
{
    buf_u8(&f->heard, 0);
    ck_assert_str_eq((const char *)f->heard.data, expected);
    f->heard.size = 0;
}

static bool apply(struct fixture *f, struct mnesia_txn *txn)
{
    bool applied = txn_apply(&f->state.tables, buf_slice(&txn->steps));
    mnesia_txn_free(txn);
    return applied;
}

static struct mnesia_txn *put(struct mnesia_txn *txn, uint8_t table, const char *key, struct mnesia_ties ties)
{
    mnesia_put(txn, table, slice_from(key), SLICE("value"), &ties);
    return txn;
}

static struct mnesia_txn *delete_txn(uint8_t table, const char *key)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    mnesia_delete(txn, table, slice_from(key));
    return txn;
}

static const struct mnesia_record *get(const struct fixture *f, uint8_t table, const char *key)
{
    const struct record *record = tables_find(&f->state.tables, table, slice_from(key));
    ck_assert_ptr_nonnull(record);
    return &record->view;
}

/* A host h with queues q and x, and bindings a and b from x to q. x lives only while it has bindings. */
static struct fixture *family_new(void)
{
    struct fixture *f = fixture_new();
    struct mnesia_ref host = {HOSTS, SLICE("h")}, q = {QUEUES, SLICE("q")}, x = {QUEUES, SLICE("x")};
    struct mnesia_txn *txn = put(mnesia_txn_new(), HOSTS, "h", (struct mnesia_ties){0});
    put(txn, QUEUES, "q", (struct mnesia_ties){.parents = {host}});
    put(txn, QUEUES, "x", (struct mnesia_ties){.parents = {host}, .while_used = true});
    put(txn, BINDINGS, "a", (struct mnesia_ties){.parents = {x, q}});
    put(txn, BINDINGS, "b", (struct mnesia_ties){.parents = {x, q}});
    ck_assert(apply(f, txn));
    expect_heard(f, "+h +q +x +a +b ");
    return f;
}

static struct blob *image_of(const struct fixture *f)
{
    struct journal_point point = {.index = 7, .term = 3, .roster = {1, {{.node = 1, .life = 1}}}};
    return state_encode(&f->state, &point);
}

START_TEST(an_update_keeps_identity_and_ties)
{
    struct fixture *f = family_new();
    struct mnesia_record before = *get(f, QUEUES, "q");
    struct mnesia_txn *txn = mnesia_txn_new();
    mnesia_put(txn, QUEUES, SLICE("q"), SLICE("other"), &(struct mnesia_ties){.parents = {{HOSTS, SLICE("none")}}});
    ck_assert(apply(f, txn));
    const struct mnesia_record *after = get(f, QUEUES, "q");
    ck_assert(slice_equal(after->value, SLICE("other")) && slice_equal(before.value, SLICE("value")));
    ck_assert_uint_eq(after->created, before.created);
    ck_assert_uint_gt(after->version, get(f, BINDINGS, "b")->version);
    ck_assert(apply(f, delete_txn(HOSTS, "h")));
    expect_heard(f, "~q -a -b -q -x -h ");
    fixture_free(f);
}

static bool guard_passes(struct fixture *f, void (*guard)(struct mnesia_txn *, uint8_t, struct slice, uint64_t),
                         const char *key, uint64_t stamp)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    guard(txn, QUEUES, slice_from(key), stamp);
    return apply(f, txn);
}

static void guard_absent(struct mnesia_txn *txn, uint8_t table, struct slice key, UNUSED uint64_t ignored)
{
    mnesia_guard_absent(txn, table, key);
}

static void guard_unused(struct mnesia_txn *txn, uint8_t table, struct slice key, UNUSED uint64_t ignored)
{
    mnesia_guard_unused(txn, table, key);
}

static void guard_bindings(struct mnesia_txn *txn, uint8_t table, struct slice key, uint64_t limit)
{
    mnesia_guard_children(txn, table, key, BINDINGS, limit);
}

static void guard_queues(struct mnesia_txn *txn, uint8_t table, struct slice key, uint64_t limit)
{
    mnesia_guard_children(txn, table, key, QUEUES, limit);
}

START_TEST(each_guard_passes_and_fails)
{
    struct fixture *f = family_new();
    ck_assert(apply(f, put(mnesia_txn_new(), QUEUES, "q", (struct mnesia_ties){0})));
    struct mnesia_record q = *get(f, QUEUES, "q");
    ck_assert(guard_passes(f, guard_absent, "none", 0) && !guard_passes(f, guard_absent, "q", 0));
    ck_assert(guard_passes(f, mnesia_guard_created, "q", q.created));
    ck_assert(!guard_passes(f, mnesia_guard_created, "q", q.version));
    ck_assert(!guard_passes(f, mnesia_guard_created, "none", 0));
    ck_assert(guard_passes(f, mnesia_guard_version, "q", q.version));
    ck_assert(!guard_passes(f, mnesia_guard_version, "q", q.created));
    ck_assert(guard_passes(f, guard_unused, "q", 0) && !guard_passes(f, guard_unused, "x", 0));
    ck_assert(guard_passes(f, guard_bindings, "x", 2) && !guard_passes(f, guard_bindings, "x", 1));
    ck_assert(guard_passes(f, guard_queues, "x", 0));
    fixture_free(f);
}

START_TEST(a_record_that_lives_while_used_goes_with_its_last_user)
{
    struct fixture *f = family_new();
    ck_assert(apply(f, delete_txn(BINDINGS, "a")));
    expect_heard(f, "-a ");
    ck_assert(apply(f, delete_txn(QUEUES, "q")));
    expect_heard(f, "-b -q -x ");
    ck_assert(apply(f, delete_txn(QUEUES, "q")));
    expect_heard(f, "");
    fixture_free(f);
}

START_TEST(a_failed_transaction_leaves_no_trace)
{
    struct fixture *f = family_new();
    struct blob *before = image_of(f);
    struct mnesia_txn *txn = put(delete_txn(BINDINGS, "a"), HOSTS, "h", (struct mnesia_ties){0});
    put(txn, HOSTS, "new", (struct mnesia_ties){0});
    mnesia_delete(txn, HOSTS, SLICE("h"));
    put(txn, BINDINGS, "c", (struct mnesia_ties){.parents = {{HOSTS, SLICE("new")}, {QUEUES, SLICE("q")}}});
    ck_assert(!apply(f, txn));
    struct blob *after = image_of(f);
    ck_assert(slice_equal(blob_slice(before), blob_slice(after)));
    ck_assert(apply(f, delete_txn(QUEUES, "x")));
    expect_heard(f, "-a -b -x ");
    blob_unref(before);
    blob_unref(after);
    fixture_free(f);
}

START_TEST(guards_see_earlier_steps)
{
    struct fixture *f = family_new();
    uint64_t old = get(f, QUEUES, "q")->created;
    struct mnesia_txn *txn = delete_txn(QUEUES, "q");
    mnesia_guard_absent(txn, QUEUES, SLICE("x"));
    ck_assert(apply(f, put(txn, QUEUES, "q", (struct mnesia_ties){0})));
    expect_heard(f, "-a -b -q -x +q ");
    ck_assert_uint_gt(get(f, QUEUES, "q")->created, old);
    fixture_free(f);
}

START_TEST(a_very_long_line_of_descent_is_deleted)
{
    enum { DEPTH = 100000 };
    struct fixture *f = fixture_new();
    struct mnesia_txn *txn = mnesia_txn_new();
    for (uint32_t key = 0, parent = 0; key < DEPTH; parent = key++) {
        struct mnesia_ties ties = {.parents = {{key ? TABLE_COUNT : 0, slice_of(&parent, sizeof parent)}}};
        mnesia_put(txn, TABLE_COUNT, slice_of(&key, sizeof key), SLICE(""), &ties);
    }
    ck_assert(apply(f, txn));
    ck_assert_uint_eq(f->state.tables.by_key[TABLE_COUNT].count, DEPTH);
    txn = mnesia_txn_new();
    mnesia_delete(txn, TABLE_COUNT, slice_of(&(uint32_t){0}, sizeof(uint32_t)));
    ck_assert(apply(f, txn));
    ck_assert_uint_eq(f->state.tables.bytes, 0);
    fixture_free(f);
}

START_TEST(a_snapshot_is_announced_as_the_difference)
{
    struct fixture *behind = family_new(), *ahead = family_new();
    struct mnesia_txn *txn = put(delete_txn(QUEUES, "x"), QUEUES, "q", (struct mnesia_ties){0});
    put(txn, QUEUES, "x", (struct mnesia_ties){0});
    ck_assert(apply(ahead, put(txn, BINDINGS, "a", (struct mnesia_ties){.parents = {{QUEUES, SLICE("x")}}})));
    struct blob *image = image_of(ahead);
    struct state decoded;
    struct journal_point point;
    state_init(&decoded);
    ck_assert(state_decode(&decoded, &point, blob_slice(image)));
    state_become(&behind->state, &decoded);
    expect_heard(behind, "-b -a -x ~q +x +a ");
    struct blob *result = image_of(behind);
    ck_assert(slice_equal(blob_slice(result), blob_slice(image)));
    blob_unref(result);
    blob_unref(image);
    state_deinit(&decoded);
    fixture_free(behind);
    fixture_free(ahead);
}

static void leave_with_next(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                            const struct mnesia_record *after)
{
    on_change(subscriber, before, after);
    if (!after) {
        mnesia_unsubscribe(subscriber);
        mnesia_unsubscribe(&(CONTAINER_OF(subscriber, struct listener, subscriber) + 1)->subscriber);
    }
}

START_TEST(subscribers_come_late_and_leave_inside_callbacks)
{
    struct fixture *f = family_new();
    mnesia_unsubscribe(&f->listeners[BINDINGS].subscriber);
    struct listener late[] = {{{.on_change = leave_with_next}, &f->heard}, {{.on_change = on_change}, &f->heard}};
    tables_subscribe(&f->state.tables, BINDINGS, &late[0].subscriber);
    tables_subscribe(&f->state.tables, BINDINGS, &late[1].subscriber);
    expect_heard(f, "+a +b +a +b ");
    ck_assert(apply(f, delete_txn(QUEUES, "x")));
    expect_heard(f, "-a -x ");
    fixture_free(f);
}

START_TEST(a_step_that_is_cut_short_changes_nothing)
{
    struct fixture *f = family_new();
    struct mnesia_txn *txn = delete_txn(BINDINGS, "a");
    size_t first_step = txn->steps.size;
    put(txn, BINDINGS, "c", (struct mnesia_ties){.parents = {{QUEUES, SLICE("x")}, {QUEUES, SLICE("q")}}});
    for (size_t size = first_step + 1; size < txn->steps.size; size++)
        ck_assert(!txn_apply(&f->state.tables, slice_of(txn->steps.data, size)));
    expect_heard(f, "");
    ck_assert(apply(f, txn));
    expect_heard(f, "-a +c ");
    fixture_free(f);
}

static bool admits(struct fixture *f, uint64_t incarnation, uint64_t number, uint64_t oldest)
{
    return state_admit(&f->state, &(struct batch_head){{9, incarnation, number}, oldest});
}

START_TEST(a_batch_is_admitted_once_and_in_its_turn)
{
    struct fixture *f = fixture_new();
    ck_assert(!admits(f, 1, 2, 1));
    ck_assert(admits(f, 1, 1, 1) && !admits(f, 1, 1, 1) && admits(f, 1, 2, 1));
    ck_assert(admits(f, 1, 5, 5) && !admits(f, 1, 3, 3));
    ck_assert(admits(f, 2, 1, 1) && !admits(f, 1, 6, 6));
    fixture_free(f);
}

SUITE("mnesia-lite tables", an_update_keeps_identity_and_ties, each_guard_passes_and_fails,
      a_record_that_lives_while_used_goes_with_its_last_user, a_failed_transaction_leaves_no_trace,
      guards_see_earlier_steps, a_very_long_line_of_descent_is_deleted, a_snapshot_is_announced_as_the_difference,
      subscribers_come_late_and_leave_inside_callbacks, a_step_that_is_cut_short_changes_nothing,
      a_batch_is_admitted_once_and_in_its_turn)

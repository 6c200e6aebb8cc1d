/* Random operations, crashes and disk faults, checked against a plain model. SEED and SEEDS choose the runs. */
#include "tests/store/rig.h"
#include "tests/support/suite.h"

#include <errno.h>

enum { QUEUES = 3, LANE_IDS = 900, IDS = 2 * LANE_IDS, STEPS = 2500, DEFAULT_SEEDS = 30, PROMISES = 8 };

/* Each change has a time. What changed no later than `synced_time` must survive a crash exactly. */
struct expected {
    bool live, held, persistent, redelivered;
    uint32_t size, deliveries;
    uint64_t serial, changed_time, counted_time;
    uint64_t oldest_serial; /* No earlier message of this id can come back. */
};

struct promise {
    struct store_waiter waiter;
    struct model *model;
    uint64_t time;
};

struct model {
    struct rig rig;
    struct backlog *backlogs[QUEUES];
    struct expected entries[QUEUES][IDS];
    unsigned next[QUEUES];
    uint64_t time, synced_time, serial, last_ticket;
    struct promise promises[PROMISES];
    unsigned transient_percent, largest;
};

static uint32_t below(struct model *m, uint64_t bound)
{
    return fake_loop_below(&m->rig.loop, bound);
}

static uint64_t id_of(unsigned at)
{
    return at < LANE_IDS ? 1 + at : entry_id(UINT8_MAX, 1000000 + at);
}

static uint32_t weight_of(uint32_t size)
{
    return size - 3;
}

static uint64_t deadline_of(uint64_t serial)
{
    return serial % 3 ? 0 : serial << 30;
}

static void keep_promise(struct store_waiter *waiter)
{
    struct promise *promise = CONTAINER_OF(waiter, struct promise, waiter);
    struct model *m = promise->model;
    enum ticket_state state = store_ticket_state(m->rig.store, waiter->ticket);
    EXPECT(&m->rig, state != TICKET_PENDING);
    if (state == TICKET_SYNCED)
        m->synced_time = max_u64(m->synced_time, promise->time);
}

static void note_ticket(struct model *m, uint64_t ticket)
{
    if (!ticket)
        return;
    EXPECT(&m->rig, ticket >= m->last_ticket);
    m->last_ticket = ticket;
    struct promise *promise = &m->promises[below(m, PROMISES)];
    if (list_linked(&promise->waiter.link))
        return;
    *promise = (struct promise){{.on_ticket = keep_promise}, m, m->time};
    store_wait(m->rig.store, &promise->waiter, ticket);
}

static void change(struct model *m, struct expected *e)
{
    if (e->changed_time <= m->synced_time)
        e->oldest_serial = e->live && e->persistent ? e->serial : m->serial;
    e->changed_time = ++m->time;
}

static void add(struct model *m, unsigned queue, unsigned at, struct blob *message)
{
    struct expected *e = &m->entries[queue][at];
    if (e->live)
        return;
    change(m, e);
    *e = (struct expected){.live = true,
                           .persistent = m->serial * 7 % 100 >= m->transient_percent,
                           .redelivered = !below(m, 20),
                           .size = message->size,
                           .deliveries = below(m, 20) ? 0 : 70000,
                           .serial = m->serial,
                           .changed_time = e->changed_time,
                           .oldest_serial = e->oldest_serial};
    struct entry entry = {id_of(at),     message,       deadline_of(e->serial), weight_of(e->size),
                          e->deliveries, e->persistent, e->redelivered};
    uint64_t ticket = backlog_add(m->backlogs[queue], &entry);
    EXPECT(&m->rig, ticket || !e->persistent);
    note_ticket(m, ticket);
}

static void add_some(struct model *m, unsigned queue)
{
    bool fans_out = !below(m, 5);
    if (!below(m, 6))
        m->next[queue] = below(m, IDS);
    for (unsigned count = 1 + below(m, below(m, 8) ? 4 : 300); count; count--) {
        struct blob *message = rig_message(++m->serial, 8 + below(m, below(m, 50) ? 100 : m->largest));
        for (unsigned q = 0; q < QUEUES; q++)
            if (q == queue || fans_out)
                add(m, q, m->next[q]++ % IDS, message);
        blob_unref(message);
    }
}

enum range_operation { HOLD, RELEASE, COUNT, REMOVE, RANGE_OPERATIONS };

static void expect_range(struct model *m, unsigned queue, enum range_operation operation, unsigned first, unsigned last)
{
    for (struct expected *e = &m->entries[queue][first]; e <= &m->entries[queue][last]; e++) {
        if (!e->live)
            continue;
        if (operation == REMOVE) {
            change(m, e);
            e->live = false;
        } else if (operation == COUNT) {
            e->deliveries++;
            e->redelivered = true;
            e->counted_time = ++m->time;
        } else {
            e->held = operation == HOLD;
        }
    }
}

static void change_range(struct model *m, unsigned queue)
{
    static void (*const calls[])(struct backlog *, uint64_t, uint64_t) = {backlog_hold, backlog_release,
                                                                          backlog_count_delivery, backlog_remove};
    static const unsigned longest[] = {1, 1, 5, 40, 40, 300, 600};
    enum range_operation operation = below(m, RANGE_OPERATIONS);
    bool all = !below(m, 200);
    unsigned first = all ? 0 : below(m, IDS);
    unsigned last = all ? IDS - 1 : (unsigned)min_u64(IDS - 1, first + below(m, longest[below(m, COUNT_OF(longest))]));
    calls[operation](m->backlogs[queue], all ? 0 : id_of(first), all ? UINT64_MAX : id_of(last));
    expect_range(m, queue, operation, first, last);
}

static void check_entry(struct model *m, unsigned queue, unsigned at, enum entry_read result, const struct entry *got)
{
    struct rig *rig = &m->rig;
    if (result == ENTRY_LOADING)
        return;
    EXPECT(rig, (result == ENTRY_FOUND) == (at < IDS && m->entries[queue][at].live));
    if (result == ENTRY_NONE)
        return;
    const struct expected *e = &m->entries[queue][at];
    EXPECT(rig, got->id == id_of(at) && got->message->size == e->size && rig_serial(rig, got->message) == e->serial);
    EXPECT(rig, got->deadline_ms == deadline_of(e->serial) && got->weight == weight_of(e->size));
    EXPECT(rig, got->persistent == e->persistent && got->deliveries == e->deliveries);
    EXPECT(rig, got->redelivered == e->redelivered);
}

static void consume_some(struct model *m, unsigned queue)
{
    struct backlog *backlog = m->backlogs[queue];
    unsigned at = 0;
    for (unsigned count = 1 + below(m, 60); count; count--) {
        while (at < IDS && (!m->entries[queue][at].live || m->entries[queue][at].held))
            at++;
        struct entry got;
        enum entry_read result = below(m, 4) ? rig_read(&m->rig, backlog, 0, &got) : backlog_peek(backlog, &got);
        check_entry(m, queue, at, result, &got);
        if (result != ENTRY_FOUND)
            return;
        bool removes = below(m, 3);
        (removes ? backlog_remove : backlog_hold)(backlog, got.id, got.id);
        expect_range(m, queue, removes ? REMOVE : HOLD, at, at);
    }
}

static void check_sets(struct model *m, unsigned queue, bool weights)
{
    struct backlog *backlog = m->backlogs[queue];
    uint64_t counts[2] = {0};
    uint64_t sums[2] = {0};
    for (unsigned at = 0; at < IDS; at++) {
        const struct expected *e = &m->entries[queue][at];
        EXPECT(&m->rig, ranges_contain(backlog_live(backlog), id_of(at)) == e->live);
        EXPECT(&m->rig, ranges_contain(backlog_ready(backlog), id_of(at)) == (e->live && !e->held));
        counts[e->held] += e->live;
        sums[e->held] += e->live ? weight_of(e->size) : 0;
    }
    EXPECT(&m->rig,
           backlog_ready(backlog)->count == counts[0] && backlog_live(backlog)->count == counts[0] + counts[1]);
    EXPECT(&m->rig, !backlog_damaged(backlog));
    EXPECT(&m->rig, !weights || backlog_ready_weight(backlog) == sums[0]);
    EXPECT(&m->rig, !weights || backlog_live_weight(backlog) == sums[0] + sums[1]);
}

static void check_at_rest(struct model *m)
{
    fake_disk_fail(m->rig.disk, 0, 0, 0);
    fake_disk_set_capacity(m->rig.disk, UINT64_MAX);
    if (fake_disk_dead(m->rig.disk))
        return;
    for (unsigned passes = 0; fake_loop_pass(&m->rig.loop, 10); passes++) {
        EXPECT(&m->rig, passes < RIG_MAX_PASSES);
        if (fake_disk_dead(m->rig.disk))
            return;
    }
    m->synced_time = m->time;
    for (unsigned queue = 0; queue < QUEUES; queue++)
        check_sets(m, queue, true);
    struct store_status status = store_status(m->rig.store);
    EXPECT(&m->rig, !status.failing && status.cached_bytes <= m->rig.options.cache_bytes + 2 * m->largest + 11000);
}

/* Accepts any outcome that the crash allows, and expects that one from now on. */
static void adopt_recovered(struct model *m, unsigned queue, unsigned at)
{
    struct rig *rig = &m->rig;
    struct expected *e = &m->entries[queue][at];
    bool certain = e->changed_time <= m->synced_time;
    bool live = ranges_contain(backlog_live(m->backlogs[queue]), id_of(at));
    EXPECT(rig, !certain || live == (e->live && e->persistent));
    e->live = live;
    e->redelivered = true;
    if (!live || (certain && e->counted_time <= m->synced_time))
        return;
    struct entry got;
    EXPECT(rig, rig_read(rig, m->backlogs[queue], id_of(at), &got) == ENTRY_FOUND && got.persistent);
    uint64_t serial = rig_serial(rig, got.message);
    EXPECT(rig, certain ? serial == e->serial : serial >= e->oldest_serial && serial <= e->serial);
    EXPECT(rig, serial != e->serial || got.deliveries <= e->deliveries);
    e->serial = serial;
    e->size = got.message->size;
    e->deliveries = got.deliveries;
    e->persistent = true;
}

static void restart(struct model *m, bool clean)
{
    struct rig *rig = &m->rig;
    if (clean) {
        fake_disk_restart(rig->disk, false);
        fake_disk_set_capacity(rig->disk, UINT64_MAX);
        rig_settle(rig);
        change_range(m, 0);
        add_some(m, 1);
        fake_loop_pass(&rig->loop, 0);
        rig_close(rig);
        fake_disk_restart(rig->disk, true);
    } else {
        rig_crash(rig, below(m, 3));
        while (!below(m, 4)) { /* Recovery itself is cut short. */
            fake_disk_die_at(rig->disk, below(m, 30));
            rig_try_open(rig);
            rig_crash(rig, below(m, 2));
        }
        fake_disk_set_capacity(rig->disk, UINT64_MAX);
    }
    rig_open(rig);
    m->last_ticket = 0;
    for (unsigned queue = 0; queue < QUEUES; queue++) {
        m->backlogs[queue] = rig_backlog(rig, queue);
        for (unsigned at = 0; at < IDS; at++) {
            struct expected *e = &m->entries[queue][at];
            if (clean) {
                e->live &= e->persistent;
                e->redelivered |= e->held;
            } else {
                adopt_recovered(m, queue, at);
            }
            e->held = false;
        }
        check_sets(m, queue, false);
    }
    m->synced_time = m->time;
}

static void upset(struct model *m, unsigned queue)
{
    static const int causes[] = {ENOSPC, EMFILE, EROFS};
    struct fake_disk *disk = m->rig.disk;
    switch (below(m, 10)) {
    case 0:
        restart(m, true);
        break;
    case 1:
        restart(m, false);
        break;
    case 2:
    case 3:
        fake_disk_die_at(disk, 1 + below(m, 60));
        break;
    case 4:
    case 5:
        fake_disk_fail(disk, 1 + below(m, 30), 1 + below(m, below(m, 2) ? 4 : 40), causes[below(m, COUNT_OF(causes))]);
        break;
    case 6:
        fake_disk_set_capacity(disk, fake_disk_counts(disk).bytes + below(m, 50000));
        break;
    case 7:
        backlog_destroy(m->backlogs[queue]);
        expect_range(m, queue, REMOVE, 0, IDS - 1);
        m->backlogs[queue] = rig_backlog(&m->rig, queue);
        break;
    default:
        check_at_rest(m);
    }
}

static void step(struct model *m)
{
    unsigned queue = below(m, QUEUES);
    unsigned choice = below(m, 100);
    if (choice < 25) {
        add_some(m, queue);
    } else if (choice < 45) {
        change_range(m, queue);
    } else if (choice < 50) {
        consume_some(m, queue);
    } else if (choice < 58) {
        struct entry got;
        unsigned at = below(m, IDS);
        check_entry(m, queue, at, rig_read(&m->rig, m->backlogs[queue], id_of(at), &got), &got);
    } else if (choice < 60) {
        note_ticket(m, store_barrier(m->rig.store));
    } else if (choice < 62) {
        upset(m, queue);
    } else {
        fake_loop_pass(&m->rig.loop, below(m, 100));
    }
    if (fake_disk_dead(m->rig.disk))
        restart(m, false);
}

static void run(uint64_t seed)
{
    struct model *m = xcalloc(1, sizeof *m);
    struct rig *rig = &m->rig;
    rig_init(rig, seed, 0, 0);
    rig->options.segment_bytes = (size_t)DISK_BLOCK << (1 + below(m, 6));
    rig->options.cache_bytes = (size_t)2000 << below(m, 10);
    m->transient_percent = below(m, 3) * below(m, 50);
    m->largest = 200U << below(m, 8);
    rig_open(rig);
    for (unsigned queue = 0; queue < QUEUES; queue++)
        m->backlogs[queue] = rig_backlog(rig, queue);
    for (unsigned i = 0; i < STEPS; i++)
        step(m);

    restart(m, below(m, 2));
    check_at_rest(m);
    for (unsigned queue = 0; queue < QUEUES; queue++) {
        for (unsigned at = 0; at < IDS; at++) {
            struct entry got;
            check_entry(m, queue, at, rig_read(rig, m->backlogs[queue], id_of(at), &got), &got);
        }
        backlog_remove(m->backlogs[queue], 0, UINT64_MAX);
    }
    rig_settle(rig);
    EXPECT(rig, store_status(rig->store).cached_bytes == 0);
    EXPECT(rig, fake_disk_counts(rig->disk).files <= 3); /* The checkpoints and the newest segment. */
    rig_deinit(rig);
    free(m);
}

START_TEST(the_store_agrees_with_its_model_through_crashes_and_faults)
{
    suite_run_seeds(DEFAULT_SEEDS, run);
}
END_TEST

SUITE("store simulator", the_store_agrees_with_its_model_through_crashes_and_faults)

/* Gives a replica arbitrary messages from its peers, as time passes. It starts as the leader of a cluster of one that
 * plans for three. Each step of the input is a control byte, then a message with a one-byte length, in which a byte of
 * 0xf8 + n stands for n + 1 zeroes so that small numbers are easy to find. */
#include "mnesia-lite/engine.h"

enum { NODES = 3, ZEROES = 0xf8 };

static void send_message(UNUSED void *owner, UNUSED uint64_t node, struct slice message)
{
    ASSERT(message.size <= REPLICA_MAX_MESSAGE_BYTES);
}

static size_t plan(UNUSED void *owner, struct replica_wish wishes[REPLICA_MAX_SEATS])
{
    for (size_t i = 0; i < NODES; i++)
        wishes[i] = (struct replica_wish){i + 1, true};
    return NODES;
}

static void wake(UNUSED struct mnesia *db)
{
}

static uint64_t clock_ms(const struct mnesia *db)
{
    return max_u64(db->raft.now_ms, 1);
}

static void run(struct mnesia *db)
{
    struct engine_write write;
    engine_run(db);
    if (engine_begin_write(db, false, &write))
        engine_end_write(db, &write, true);
}

static void receive(struct mnesia *db, uint64_t node, struct slice packed)
{
    struct buf message = {0};
    for (size_t i = 0; i < packed.size; i++) {
        if (packed.data[i] < ZEROES)
            buf_u8(&message, packed.data[i]);
        for (int zero = ZEROES; zero <= packed.data[i]; zero++)
            buf_u8(&message, 0);
    }
    raft_link(&db->raft, node, RAFT_LINK_UP);
    if (!raft_receive(&db->raft, node, buf_slice(&message)))
        raft_link(&db->raft, node, RAFT_LINK_DOWN);
    buf_deinit(&message);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct engine_setup setup = {.node = 1,
                                 .incarnation = 1,
                                 .tuning = engine_default_tuning(),
                                 .hooks = {.send = send_message, .plan = plan},
                                 .wake = wake,
                                 .clock_ms = clock_ms};
    setup.tuning.raft.keep_bytes = setup.tuning.compact_bytes = 200;
    struct mnesia db;
    engine_init(&db, &setup);
    engine_found(&db);
    for (int i = 0; i < 5; i++)
        run(&db);
    for (struct cursor c = cursor_over(slice_of(data, size)); cursor_left(&c);) {
        uint8_t control = cursor_u8(&c);
        receive(&db, 2 + (control & 1), cursor_shortstr(&c));
        if (control & 2)
            mnesia_submit(&db, mnesia_txn_new(), MNESIA_WAIT_HERE, NULL);
        db.raft.now_ms += (uint64_t)(control >> 3) * (control >> 3) * 2;
        if (!(control & 4))
            run(&db);
    }
    engine_deinit(&db);
    return 0;
}

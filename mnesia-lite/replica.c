/* Hosts an engine on the loop, with its disk on a worker thread. */
#include "mnesia-lite/replica.h"

#include "common/worker.h"
#include "mnesia-lite/table_file.h"

struct replica {
    struct mnesia db;
    struct loop *loop;
    const struct log *log;
    struct task run, write_out;
    struct timer timer;

    struct table_file *file;
    struct worker *worker;
    struct job job; /* While it is out, the worker owns the disk and the rest of these fields. */
    struct engine_write write;
    bool written;
    struct error write_error;
};

static struct replica *replica_of(const struct mnesia *db)
{
    return CONTAINER_OF(db, struct replica, db);
}

static uint64_t clock_ms(const struct mnesia *db)
{
    return loop_now_ms(replica_of(db)->loop);
}

static void run(struct task *task);

static void wake(struct mnesia *db)
{
    struct replica *replica = replica_of(db);
    loop_defer(replica->loop, &replica->run, run);
}

/* Begins each event from outside: the engine learns the time now, and runs when the stack has unwound. */
static struct raft *enter(struct mnesia *db)
{
    db->raft.now_ms = clock_ms(db);
    wake(db);
    return &db->raft;
}

static void on_timer(struct timer *timer)
{
    wake(&CONTAINER_OF(timer, struct replica, timer)->db);
}

static void write_on_worker(struct job *job)
{
    struct replica *replica = CONTAINER_OF(job, struct replica, job);
    replica->written = table_file_write(replica->file, &replica->write, &replica->write_error);
}

static void on_written(struct job *job)
{
    struct replica *replica = CONTAINER_OF(job, struct replica, job);
    struct mnesia *db = &replica->db;
    if (!replica->written && !db->disk_failing)
        log_error(replica->log, "%s; this node stores no definitions until a retry succeeds",
                  replica->write_error.text);
    if (replica->written && db->disk_failing)
        log_info(replica->log, "definitions are being stored again");
    enter(db);
    engine_end_write(db, &replica->write, replica->written);
}

static bool start_write(struct replica *replica, bool hurry)
{
    bool started = engine_begin_write(&replica->db, hurry, &replica->write);
    if (started)
        worker_submit(replica->worker, &replica->job);
    return started;
}

/* False if the disk then lacks something; write_error says why. */
static bool write_now(struct replica *replica)
{
    worker_drain(replica->worker);
    bool started = start_write(replica, true);
    worker_drain(replica->worker);
    return !started || replica->written;
}

/* Last in the pass, so that all the transactions of a pass share one write. */
static void write_out(struct task *task)
{
    struct replica *replica = CONTAINER_OF(task, struct replica, write_out);
    start_write(replica, false);
    uint64_t due_ms = engine_deadline_ms(&replica->db), now_ms = loop_now_ms(replica->loop);
    if (due_ms == UINT64_MAX)
        timer_stop(&replica->timer);
    else
        timer_start(replica->loop, &replica->timer, due_ms > now_ms ? due_ms - now_ms : 1, on_timer);
}

static void run(struct task *task)
{
    struct replica *replica = CONTAINER_OF(task, struct replica, run);
    replica->db.raft.now_ms = loop_now_ms(replica->loop);
    if (engine_run(&replica->db)) {
        task_cancel(task); /* A callback may have asked for this pass, which has had its share. */
        loop_yield(replica->loop, task, run);
    }
    loop_flush(replica->loop, &replica->write_out, write_out);
}

static void replica_free(struct replica *replica)
{
    worker_free(replica->worker);
    task_cancel(&replica->run);
    task_cancel(&replica->write_out);
    timer_stop(&replica->timer);
    table_file_free(replica->file);
    engine_deinit(&replica->db);
    free(replica);
}

struct mnesia *replica_open(const struct replica_options *options, struct error *error)
{
    struct replica *replica = xcalloc(1, sizeof *replica);
    replica->loop = options->loop;
    replica->log = options->log;
    replica->file = table_file_new(options->path);
    replica->worker = worker_new(options->loop, "tables");
    replica->job = (struct job){.work = write_on_worker, .done = on_written};
    struct engine_setup setup = {.node = options->node,
                                 .incarnation = options->incarnation,
                                 .ram = options->ram,
                                 .tuning = engine_default_tuning(),
                                 .hooks = options->hooks,
                                 .wake = wake,
                                 .clock_ms = clock_ms};
    loop_random(options->loop, &setup.seed, sizeof setup.seed);
    struct mnesia *db = &replica->db;
    engine_init(db, &setup);
    if (!(options->ram ? table_file_remove(replica->file, error) : table_file_load(replica->file, db, error))) {
        replica_free(replica);
        return NULL;
    }
    wake(db);
    return db;
}

void replica_close(struct mnesia *db)
{
    write_now(replica_of(db));
    replica_free(replica_of(db));
}

void replica_found(struct mnesia *db)
{
    enter(db);
    engine_found(db);
}

static bool remove_file(struct mnesia *db, struct error *error)
{
    worker_drain(replica_of(db)->worker);
    return table_file_remove(replica_of(db)->file, error);
}

bool replica_reset(struct mnesia *db, uint64_t node, struct error *error)
{
    enter(db);
    if (!remove_file(db, error))
        return false;
    engine_reset(db, node);
    return true;
}

bool replica_set_ram(struct mnesia *db, bool ram, struct error *error)
{
    const struct raft *raft = enter(db);
    if (ram == raft->ram)
        return true;
    if (engine_votes(db))
        return error_set(error, 0, "this node still has a vote in the cluster, so its type cannot change yet");
    if (!remove_file(db, error))
        return false;
    engine_set_ram(db, ram);
    return true;
}

bool replica_force(struct mnesia *db, struct error *error)
{
    struct raft *raft = enter(db);
    if (raft->ram)
        return error_set(error, 0, "a RAM node cannot carry the cluster alone: force a disk node instead");
    if (!raft->stored)
        return error_set(error, 0, "this node has no stored copy of the cluster's definitions");
    raft_force(raft);
    engine_review_status(db);
    /* Peers that hear of the new era abandon the old one, so it must not be lost in a crash. */
    if (write_now(replica_of(db)))
        return true;
    *error = replica_of(db)->write_error;
    return false;
}

void replica_link(struct mnesia *db, uint64_t node, bool up)
{
    raft_link(enter(db), node, up ? RAFT_LINK_UP : RAFT_LINK_DOWN);
}

void replica_peer_gone(struct mnesia *db, uint64_t node)
{
    if (raft_link_state(&db->raft, node) != RAFT_LINK_UP)
        raft_link(enter(db), node, RAFT_LINK_GONE);
}

bool replica_receive(struct mnesia *db, uint64_t node, struct slice message)
{
    return raft_receive(enter(db), node, message);
}

bool replica_hand_over(struct mnesia *db, uint64_t node)
{
    return raft_hand_over(enter(db), node);
}

const struct replica_status *replica_status(const struct mnesia *db)
{
    return &db->status;
}

bool replica_votes(const struct mnesia *db, uint64_t node)
{
    for (size_t i = 0; i < db->status.seat_count; i++) {
        if (db->status.seats[i].node == node)
            return db->status.seats[i].voter;
    }
    return false;
}

uint64_t replica_lag(const struct mnesia *db, uint64_t node)
{
    const struct raft *raft = &db->raft;
    const struct raft_peer *peer = raft_peer(raft, node);
    if (raft->leading && node == raft->node)
        return raft->commit - raft->applied;
    return peer && peer->life ? raft->commit - min_u64(peer->applied, raft->commit) : UINT64_MAX;
}

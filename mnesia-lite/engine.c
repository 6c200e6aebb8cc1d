#include "mnesia-lite/engine.h"

#include "mnesia-lite/txn.h"

/* Each era's stamps start above all that an earlier one can have given out, including those that were lost with it. */
enum { STAMP_ERA_SHIFT = 44 };

struct engine_tuning engine_default_tuning(void)
{
    return (struct engine_tuning){.raft = {.heartbeat_ms = 100,
                                           .election_ms = 1200,
                                           .stagger_ms = 10,
                                           .lease_ms = 1500,
                                           .message_bytes = 128 << 10,
                                           .window_bytes = 1 << 20,
                                           .keep_bytes = 256 << 10,
                                           .backlog_bytes = 64 << 20},
                                  .txn_timeout_ms = 10000,
                                  .apply_bytes = 512 << 10,
                                  .compact_bytes = 2 << 20};
}

static struct blob *take_image(void *owner)
{
    const struct mnesia *db = owner;
    struct journal_point point = {db->raft.applied, journal_term(&db->raft.journal, db->raft.applied), db->roster};
    return state_encode(&db->state, &point);
}

static void free_state(struct state *state)
{
    if (state)
        state_deinit(state);
    free(state);
}

static bool accept_image(void *owner, struct slice image, struct journal_point *point)
{
    struct mnesia *db = owner;
    struct state *state = xmalloc(sizeof *state);
    state_init(state);
    struct journal_point found;
    if (!state_decode(state, &found, image) || found.index != point->index || found.term != point->term) {
        free_state(state);
        return false;
    }
    *point = found;
    free_state(db->incoming);
    db->incoming = state;
    return true;
}

static void send_message(void *owner, uint64_t node, struct slice message)
{
    const struct mnesia *db = owner;
    db->setup.hooks.send(db->setup.hooks.owner, node, message);
}

static size_t ask_plan(void *owner, struct replica_wish wishes[REPLICA_MAX_SEATS])
{
    const struct mnesia *db = owner;
    return db->setup.hooks.plan(db->setup.hooks.owner, wishes);
}

static void start_blank(struct mnesia *db, uint64_t node, bool ram, uint64_t seed)
{
    db->raft = (struct raft){.node = node,
                             .ram = ram,
                             .tuning = db->setup.tuning.raft,
                             .hooks = {db, send_message, ask_plan, take_image, accept_image},
                             .random = seed,
                             .now_ms = db->setup.clock_ms(db)};
    raft_init(&db->raft);
    db->roster.count = 0;
    db->trusted = db->disk_failing = false;
    db->stored_commit = db->stored_log_bytes = db->write_due_ms = 0;
    engine_review_status(db);
}

void engine_init(struct mnesia *db, const struct engine_setup *setup)
{
    *db = (struct mnesia){.setup = *setup};
    state_init(&db->state);
    proposals_init(&db->proposals, &db->raft, setup->incarnation, setup->tuning.txn_timeout_ms);
    start_blank(db, setup->node, setup->ram, setup->seed);
}

void engine_deinit(struct mnesia *db)
{
    proposals_deinit(&db->proposals);
    raft_deinit(&db->raft);
    free_state(db->incoming);
    state_deinit(&db->state);
}

static void apply_batch(struct mnesia *db, struct slice batch)
{
    struct cursor c = cursor_over(batch);
    struct batch_head head = batch_head_decode(&c);
    if (!cursor_ok(&c) || !state_admit(&db->state, &head))
        return;
    bool own = head.id.node == db->raft.node && head.id.incarnation == db->setup.incarnation;
    for (size_t position = 0; cursor_left(&c); position++) {
        bool succeeded = txn_apply(&db->state.tables, cursor_longstr(&c));
        if (own)
            proposals_outcome(&db->proposals, head.id.number, position, succeeded);
    }
    if (own)
        proposals_applied(&db->proposals, head.id.number);
}

static void apply_entry(struct mnesia *db)
{
    struct journal_entry entry = *journal_at(&db->raft.journal, ++db->raft.applied);
    struct tables *tables = &db->state.tables;
    tables->stamp = max_u64(tables->stamp, entry.term >> RAFT_ERA_SHIFT << STAMP_ERA_SHIFT);
    if (entry.kind == JOURNAL_BATCH)
        apply_batch(db, blob_slice(entry.data));
    if (entry.kind == JOURNAL_ROSTER) {
        struct cursor c = cursor_over(blob_slice(entry.data));
        roster_decode(&c, &db->roster);
    }
    db->applied_changed = true;
}

static void stand_at_base(struct mnesia *db)
{
    db->raft.applied = db->raft.journal.base.index;
    db->roster = db->raft.journal.base.roster;
    db->applied_changed = true;
}

static void apply(struct mnesia *db, uint64_t budget_bytes)
{
    struct raft *raft = &db->raft;
    if (db->incoming) {
        stand_at_base(db);
        state_become(&db->state, db->incoming);
        free_state(db->incoming);
        db->incoming = NULL;
    }
    uint64_t last_own = state_last_batch(&db->state, raft->node, db->setup.incarnation);
    proposals_applied(&db->proposals, last_own);
    for (uint64_t from = raft->applied;
         raft->applied < raft->commit && journal_bytes(&raft->journal, from, raft->applied) < budget_bytes;)
        apply_entry(db);
    /* Whatever this node applied before it started was committed before any batch of this process. */
    if (state_last_batch(&db->state, raft->node, db->setup.incarnation) ||
        (raft_sole_voter(raft) && raft->applied == journal_last(&raft->journal)))
        db->trusted = true;
}

bool engine_load_image(struct mnesia *db, struct slice image)
{
    struct journal_point point;
    if (!state_decode(&db->state, &point, image))
        return false;
    journal_restart(&db->raft.journal, &point);
    stand_at_base(db);
    return true;
}

bool engine_load_entry(struct mnesia *db, uint64_t index, const struct raft_wire_entry *entry)
{
    struct journal *journal = &db->raft.journal;
    /* Written after an image whose write was reported as failed, but had taken effect. */
    if (index <= journal->base.index)
        return true;
    if (index != journal_last(journal) + 1 || entry->term < journal_term(journal, index - 1) ||
        !journal_entry_valid(entry->kind, entry->data))
        return false;
    journal_append(journal, entry->term, entry->kind, entry->data);
    return true;
}

bool engine_load_ballot(struct mnesia *db, struct raft_ballot ballot, uint64_t commit)
{
    struct journal *journal = &db->raft.journal;
    uint64_t last = journal_last(journal);
    if (!ballot.life || commit > last || ballot.term < journal_term(journal, last))
        return false;
    raft_recover(&db->raft, ballot, commit);
    db->stored_commit = commit;
    db->stored_log_bytes = journal_bytes(journal, journal->base.index, last);
    apply(db, UINT64_MAX);
    tables_sweep(&db->state.tables);
    engine_review_status(db);
    return true;
}

void engine_found(struct mnesia *db)
{
    ASSERT(!journal_last(&db->raft.journal) && !db->raft.ram);
    raft_found(&db->raft);
    stand_at_base(db);
    db->trusted = true;
    engine_review_status(db);
}

void engine_reset(struct mnesia *db, uint64_t node)
{
    proposals_give_up(&db->proposals);
    raft_deinit(&db->raft);
    start_blank(db, node, db->raft.ram, db->raft.random);
    free_state(db->incoming);
    db->incoming = NULL;
    db->applied_changed = true;
    struct state empty;
    state_init(&empty);
    state_become(&db->state, &empty);
    state_deinit(&empty);
}

void engine_set_ram(struct mnesia *db, bool ram)
{
    raft_change_storage(&db->raft, ram);
    db->disk_failing = false;
    db->write_due_ms = 0;
    engine_review_status(db);
}

bool engine_votes(const struct mnesia *db)
{
    const struct raft *raft = &db->raft;
    return roster_votes(&db->roster, raft->node, raft->ballot.life) ||
           roster_votes(&raft->journal.roster, raft->node, raft->ballot.life);
}

void engine_review_status(struct mnesia *db)
{
    const struct raft *raft = &db->raft;
    struct replica_status *status = &db->status;
    bool blank = !journal_last(&raft->journal) || (db->incoming && status->blank);
    bool same = status->leader == raft->leader && status->term == raft->ballot.term && status->blank == blank &&
                status->trusted == db->trusted && status->disk_failing == db->disk_failing &&
                status->seat_count == db->roster.count;
    status->leader = raft->leader;
    status->term = raft->ballot.term;
    status->blank = blank;
    status->trusted = db->trusted;
    status->disk_failing = db->disk_failing;
    status->seat_count = db->roster.count;
    for (size_t i = 0; i < db->roster.count; i++) {
        const struct seat *seat = &db->roster.seats[i];
        const struct seat *proposed = roster_find(&raft->journal.roster, seat->node);
        bool voter = seat->node == raft->node ? engine_votes(db) : seat->life || (proposed && proposed->life);
        same = same && status->seats[i].node == seat->node && status->seats[i].voter == voter;
        status->seats[i] = (struct replica_seat){seat->node, voter};
    }
    db->status_changed = db->status_changed || !same;
}

static bool store_owed(const struct raft *raft)
{
    uint64_t last = journal_last(&raft->journal);
    return last && (raft->stored < last || !raft_ballot_stored(raft));
}

static void call_hook(const struct mnesia *db, bool *due, void (*hook)(void *owner))
{
    bool was_due = *due;
    *due = false;
    if (was_due && hook)
        hook(db->setup.hooks.owner);
}

bool engine_run(struct mnesia *db)
{
    struct raft *raft = &db->raft;
    if (raft->ram && store_owed(raft)) {
        raft_storing(raft);
        raft_stored(raft, raft->ballot);
    }
    apply(db, db->setup.tuning.apply_bytes);
    engine_review_status(db);
    call_hook(db, &db->applied_changed, db->setup.hooks.on_applied);
    if (!db->trusted && raft->leader && list_empty(&db->proposals.batches))
        proposals_add(&db->proposals, mnesia_txn_new(), MNESIA_WAIT_HERE, NULL);
    proposals_send(&db->proposals);
    bool handing_over = raft->leading && raft->leading->heir;
    raft_flush(raft);
    engine_review_status(db);
    call_hook(db, &db->status_changed, db->setup.hooks.on_status);
    proposals_complete(&db->proposals);
    tables_sweep(&db->state.tables);
    bool may_propose_now =
        raft->leading && (db->proposals.sent_to != raft->node || (handing_over && !raft->leading->heir));
    return raft->applied < raft->commit || (raft->ram && store_owed(raft)) || may_propose_now;
}

uint64_t engine_deadline_ms(const struct mnesia *db)
{
    uint64_t due_ms = min_u64(raft_deadline_ms(&db->raft), proposals_deadline_ms(&db->proposals));
    return db->write_due_ms && !db->writing ? min_u64(due_ms, db->write_due_ms) : due_ms;
}

/* The commit index only makes the tables of a restarted node fresher, so it waits a while for a write to ride on. */
static bool write_wanted(struct mnesia *db, uint64_t commit, bool hurry)
{
    const struct raft *raft = &db->raft;
    if (!store_owed(raft) && commit <= db->stored_commit && !db->disk_failing) {
        db->write_due_ms = 0;
        return false;
    }
    if (hurry || (store_owed(raft) && !db->disk_failing))
        return true;
    if (!db->write_due_ms)
        db->write_due_ms = raft->now_ms + raft->tuning.heartbeat_ms;
    return raft->now_ms >= db->write_due_ms;
}

bool engine_begin_write(struct mnesia *db, bool hurry, struct engine_write *out)
{
    struct raft *raft = &db->raft;
    const struct journal *journal = &raft->journal;
    uint64_t commit = raft_sole_voter(raft) ? 0 : raft->commit;
    if (raft->ram || db->writing || db->incoming || !write_wanted(db, commit, hurry))
        return false;
    *out = (struct engine_write){.ballot = raft->ballot, .commit = commit, .first = raft->stored + 1};
    if (raft->stored < journal->base.index ||
        db->stored_log_bytes > max_u64(db->setup.tuning.compact_bytes, db->state.tables.bytes)) {
        out->image = take_image(db);
        out->first = raft->applied + 1;
        /* Even if it fails, so that a disk with no room for an image still takes entries. */
        db->stored_log_bytes = 0;
    }
    out->entry_count = journal_last(journal) + 1 - out->first;
    out->entries = xcalloc(out->entry_count + 1, sizeof *out->entries);
    for (size_t i = 0; i < out->entry_count; i++) {
        out->entries[i] = *journal_at(journal, out->first + i);
        blob_ref(out->entries[i].data);
    }
    raft_storing(raft);
    db->writing = true;
    db->write_due_ms = 0;
    return true;
}

void engine_end_write(struct mnesia *db, struct engine_write *write, bool succeeded)
{
    struct raft *raft = &db->raft;
    db->writing = false;
    db->disk_failing = !succeeded;
    if (succeeded) {
        db->stored_commit = write->commit;
        db->stored_log_bytes += journal_bytes(&raft->journal, write->first - 1, write->first - 1 + write->entry_count);
        raft_stored(raft, write->ballot);
    }
    for (size_t i = 0; i < write->entry_count; i++)
        blob_unref(write->entries[i].data);
    free(write->entries);
    blob_unref(write->image);
    *write = (struct engine_write){0};
}

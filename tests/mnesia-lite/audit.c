#include "tests/mnesia-lite/audit.h"

#include <check.h>
#include <inttypes.h>
#include <xxhash.h>

enum { FAMILY_KEYS = 6 };

struct witness {
    struct mnesia_subscriber subscriber;
    struct world_node *node;
    uint8_t table;
};

struct node_notes {
    struct witness witnesses[AUDIT_TABLES];
    uint64_t digest; /* Of the tables, worked out from nothing but what subscribers heard. */
    uint64_t checked_commit;
    uint64_t ever_applied, applied_before_start;
    uint64_t member_since_ms;
};

struct life {
    uint64_t life, term, stored;
};

/* All but the calls, leaders and votes describe the latest era. */
struct audit {
    struct node_notes notes[WORLD_NODES];
    struct ring calls;
    struct idmap leaders; /* By term. */
    struct idmap votes;   /* By life and term. */
    uint64_t era, committed, committed_in_term;
    struct ring entries, digests; /* By index, and zero where unknown. */
    struct ring lives;            /* Each that has been, with the most that it acknowledged as stored in each term. */
    struct roster roster;
    uint64_t roster_index;
    uint64_t told_stamp; /* Of the latest write that was reported as done everywhere. */
};

struct audit *audit_new(void)
{
    return xcalloc(1, sizeof(struct audit));
}

void audit_free(struct audit *audit)
{
    for (size_t i = 0; i < audit->calls.count; i++)
        free(*RING_AT(&audit->calls, struct audit_call *, i));
    ring_deinit(&audit->calls);
    ring_deinit(&audit->lives);
    ring_deinit(&audit->entries);
    ring_deinit(&audit->digests);
    idmap_deinit(&audit->leaders);
    idmap_deinit(&audit->votes);
    free(audit);
}

static void describe(const struct world_node *node)
{
    const struct raft *raft = &node->db.raft;
    fprintf(stderr, "node %zu: %s%s%s%s", node->index + 1, node->ram ? "ram" : "disk", node->planned ? ", planned" : "",
            node->may_vote ? ", may vote" : "", node->running ? "" : ", down\n");
    if (!node->running)
        return;
    fprintf(stderr,
            ", role %d, term %" PRIx64 ", leader %" PRIu64 ", base %" PRIu64 ", applied %" PRIu64 ", commit %" PRIu64
            ", stored %" PRIu64 ", last %" PRIu64 ", trusted %d, current %d, seats",
            raft->role, raft->ballot.term, raft->leader, raft->journal.base.index, raft->applied, raft->commit,
            raft->stored, journal_last(&raft->journal), node->db.trusted, mnesia_current(&node->db));
    for (size_t i = 0; i < raft->journal.roster.count; i++) {
        const struct seat *seat = &raft->journal.roster.seats[i];
        bool alive = seat->life == node->world->nodes[seat->node - 1].db.raft.ballot.life;
        fprintf(stderr, " %" PRIu64 "%s", seat->node, !seat->life ? "(learner)" : alive ? "" : "(lost)");
    }
    fputc('\n', stderr);
}

void audit_require(struct world *world, bool holds, const char *complaint)
{
    if (holds)
        return;
    for (size_t i = 0; i < world->size; i++)
        describe(&world->nodes[i]);
    ck_abort_msg("%s at %" PRIu64 " ms; replay with SEED=%" PRIu64, complaint, world->now_ms, world->seed);
}

static struct node_notes *notes_of(const struct world_node *node)
{
    return &node->world->audit->notes[node->index];
}

static uint64_t era_of(const struct world_node *node)
{
    const struct journal *journal = &node->db.raft.journal;
    return journal_term(journal, journal_last(journal)) >> RAFT_ERA_SHIFT;
}

static bool in_latest_era(const struct world_node *node)
{
    return era_of(node) == node->world->audit->era && !node->db.incoming;
}

static uint64_t digest_of(uint8_t table, const struct mnesia_record *record)
{
    if (!record)
        return 0;
    uint64_t stamps[] = {table, record->created, record->version};
    uint64_t digest = XXH3_64bits(stamps, sizeof stamps);
    digest = XXH3_64bits_withSeed(record->key.data, record->key.size, digest);
    return XXH3_64bits_withSeed(record->value.data, record->value.size, digest);
}

/* A child's key begins with its parent's key. */
static void on_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                      const struct mnesia_record *after)
{
    const struct witness *witness = CONTAINER_OF(subscriber, struct witness, subscriber);
    const struct world_node *node = witness->node;
    notes_of(node)->digest += digest_of(witness->table, after) - digest_of(witness->table, before);
    if (witness->table == AUDIT_MARKS && after)
        audit_require(node->world, after->version == after->created, "a transaction took effect twice");
    if (witness->table == AUDIT_CHILDREN) {
        struct slice parent = slice_of((after ? after : before)->key.data, 1);
        audit_require(node->world, mnesia_get(&node->db, AUDIT_PARENTS, parent), "a child is without its parent");
    }
}

void audit_start(struct world_node *node)
{
    struct node_notes *notes = notes_of(node);
    notes->digest = notes->checked_commit = 0;
    notes->applied_before_start = notes->ever_applied;
    for (uint8_t table = AUDIT_MARKS; table < (uint8_t)AUDIT_TABLES; table++) {
        notes->witnesses[table] = (struct witness){.subscriber.on_change = on_change, .node = node, .table = table};
        mnesia_subscribe(&node->db, table, &notes->witnesses[table].subscriber);
    }
}

void audit_new_era(struct world_node *node)
{
    struct audit *audit = node->world->audit;
    audit->era = era_of(node);
    audit->committed = audit->committed_in_term = audit->roster_index = audit->told_stamp = 0;
    audit->roster.count = 0;
    ring_deinit(&audit->entries);
    ring_deinit(&audit->digests);
    for (size_t i = 0; i < WORLD_NODES; i++)
        audit->notes[i].ever_applied = audit->notes[i].applied_before_start = audit->notes[i].checked_commit = 0;
}

/* True if the value is the first that is seen at this index, or equals it. */
static bool agrees(struct ring *seen, uint64_t index, uint64_t value)
{
    while (seen->count <= index)
        *RING_PUSH(seen, uint64_t) = 0;
    uint64_t *first = RING_AT(seen, uint64_t, index);
    if (!*first)
        *first = value | 1;
    return *first == (value | 1);
}

static uint64_t *acknowledged_by(struct audit *audit, uint64_t life, uint64_t term)
{
    for (size_t i = audit->lives.count; i-- > 0;) {
        struct life *known = RING_AT(&audit->lives, struct life, i);
        if (known->life == life && known->term == term)
            return &known->stored;
    }
    struct life *added = RING_PUSH(&audit->lives, struct life);
    *added = (struct life){life, term, 0};
    return &added->stored;
}

void audit_message(struct world_node *from, struct world_node *to, struct slice bytes)
{
    struct world *world = from->world;
    const struct world_disk *disk = &from->disk;
    struct raft_message message;
    audit_require(world, raft_message_decode(bytes, &message), "a message is malformed");
    if (message.type == RAFT_VOTE_REPLY && message.ok) {
        const struct world_node *other = idmap_put(&world->audit->votes, message.life ^ message.term, to);
        audit_require(world, !other || other == to, "a node votes twice in a term");
        audit_require(world, from->ram || (disk->ballot.term == message.term && disk->ballot.vote == to->index + 1),
                      "a vote is given before it is stored");
    }
    if (message.type == RAFT_ACK && message.stored) {
        audit_require(world, from->ram || message.stored < disk->first + disk->entries.count,
                      "an entry is acknowledged before it is stored");
        uint64_t *stored = acknowledged_by(world->audit, message.life, message.term);
        *stored = max_u64(*stored, message.stored);
    }
}

static bool majority_stored(struct world_node *leader, uint64_t roster_index)
{
    const struct raft *raft = &leader->db.raft;
    struct roster roster;
    journal_roster_at(&raft->journal, max_u64(roster_index, raft->journal.base.index), &roster);
    size_t copies = 0;
    for (size_t i = 0; i < roster.count; i++) {
        uint64_t life = roster.seats[i].life;
        copies += raft->commit <= (life == raft->ballot.life
                                       ? raft->stored
                                       : *acknowledged_by(leader->world->audit, life, raft->ballot.term));
    }
    return copies >= roster_majority(&roster);
}

/* The leader may have gone on to the next roster since it counted. */
static void check_new_commit(struct world_node *leader)
{
    const struct raft *raft = &leader->db.raft;
    uint64_t roster_index = raft->journal.roster_index;
    audit_require(leader->world, journal_term(&raft->journal, raft->commit) == raft->ballot.term,
                  "an entry of an earlier term is committed by counting");
    audit_require(leader->world, majority_stored(leader, roster_index) || majority_stored(leader, roster_index - 1),
                  "an entry is committed without a majority");
}

static void check_roster_follows_log(struct world_node *node)
{
    const struct journal *journal = &node->db.raft.journal;
    struct buf logged = {0}, in_force = {0};
    if (journal->roster_index > journal->base.index)
        buf_put(&logged, blob_slice(journal_at(journal, journal->roster_index)->data));
    else
        roster_encode(&journal->base.roster, &logged);
    roster_encode(&journal->roster, &in_force);
    audit_require(node->world, slice_equal(buf_slice(&logged), buf_slice(&in_force)), "the roster is not the log's");
    buf_deinit(&logged);
    buf_deinit(&in_force);
}

static void check_roster(struct world_node *node, uint64_t index)
{
    struct audit *audit = node->world->audit;
    if (index <= audit->roster_index)
        return;
    audit->roster_index = index;
    journal_roster_at(&node->db.raft.journal, index, &audit->roster);
    size_t ram_voters = 0;
    for (size_t i = 0; i < audit->roster.count; i++)
        ram_voters += audit->roster.seats[i].life && audit->roster.seats[i].ram;
    audit_require(node->world, ram_voters < roster_majority(&audit->roster), "RAM nodes alone form a majority");
}

static void check_commits(struct world_node *node)
{
    struct audit *audit = node->world->audit;
    const struct raft *raft = &node->db.raft;
    struct node_notes *notes = notes_of(node);
    for (uint64_t index = max_u64(notes->checked_commit, raft->journal.base.index) + 1; index <= raft->commit;
         index++) {
        const struct journal_entry *entry = journal_at(&raft->journal, index);
        audit_require(
            node->world,
            agrees(&audit->entries, index, XXH3_64bits_withSeed(entry->data->data, entry->data->size, entry->term)),
            "two entries are committed at one index");
    }
    notes->checked_commit = raft->commit;
    if (raft->commit > audit->committed) {
        audit->committed = raft->commit;
        audit->committed_in_term = raft->ballot.term;
        check_roster(node, raft->commit);
        if (raft->leading)
            check_new_commit(node);
    }
}

static void check_leader(struct world_node *node)
{
    struct audit *audit = node->world->audit;
    const struct raft *raft = &node->db.raft;
    const struct world_node *other = idmap_put(&audit->leaders, raft->ballot.term, node);
    audit_require(node->world, !other || other == node, "a term has two leaders");
    if (in_latest_era(node) && raft->ballot.term > audit->committed_in_term)
        audit_require(node->world, raft->leading->first_index > audit->committed, "a leader lacks a committed entry");
}

void audit_node(struct world_node *node)
{
    const struct raft *raft = &node->db.raft;
    struct node_notes *notes = notes_of(node);
    if (raft->leading)
        check_leader(node);
    check_roster_follows_log(node);
    if (!in_latest_era(node))
        return;
    check_commits(node);
    audit_require(node->world, agrees(&node->world->audit->digests, raft->applied, notes->digest),
                  "two nodes have different tables at one index");
    audit_require(node->world, !node->db.trusted || raft->applied >= notes->applied_before_start,
                  "a node trusts tables older than it has seen");
    notes->ever_applied = max_u64(notes->ever_applied, raft->applied);
}

/* A node that is removed, or left in an earlier era, keeps its last lease to the end. */
void audit_world(struct world *world)
{
    struct audit *audit = world->audit;
    for (size_t i = 0; i < world->size; i++) {
        const struct world_node *node = &world->nodes[i];
        struct node_notes *notes = &audit->notes[i];
        if (!roster_find(&audit->roster, i + 1) || (node->running && era_of(node) != audit->era))
            notes->member_since_ms = world->now_ms;
        if (node->running && node->db.state.tables.stamp < audit->told_stamp &&
            world->now_ms - notes->member_since_ms > world->tuning.raft.lease_ms)
            audit_require(world, !mnesia_current(&node->db),
                          "a node holds a lease but lacks a change that was reported");
    }
}

static const struct mnesia_record *mark_of(const struct world_node *node, const struct audit_call *call)
{
    return mnesia_get(&node->db, AUDIT_MARKS, slice_of(&call->number, sizeof call->number));
}

bool audit_marked(const struct world_node *node, const struct audit_call *call)
{
    return mark_of(node, call) != NULL;
}

static void check_outcome(const struct world_node *node, const struct audit_call *call)
{
    if (call->ended && call->era == node->world->audit->era && call->result != MNESIA_UNAVAILABLE)
        audit_require(node->world, audit_marked(node, call) == (call->result == MNESIA_OK),
                      "a transaction's result contradicts the tables");
}

static void on_done(struct mnesia_call *done, enum mnesia_result result)
{
    struct audit_call *call = CONTAINER_OF(done, struct audit_call, call);
    struct audit *audit = call->node->world->audit;
    call->ended = true;
    call->result = result;
    call->ended_ms = call->node->world->now_ms;
    check_outcome(call->node, call);
    if (result == MNESIA_OK && call->wait == MNESIA_WAIT_EVERYWHERE && call->era == audit->era)
        audit->told_stamp = max_u64(audit->told_stamp, mark_of(call->node, call)->created);
}

void audit_outcomes(struct world *world)
{
    const struct world_node *leader = world_leader(world);
    if (!in_latest_era(leader)) {
        audit_require(world, world->disk_lost, "an earlier era has prevailed, though no disk was lost");
        return;
    }
    uint64_t last_stamps[WORLD_NODES] = {0};
    for (size_t i = 0; i < world->audit->calls.count; i++) {
        const struct audit_call *call = *RING_AT(&world->audit->calls, struct audit_call *, i);
        check_outcome(leader, call);
        const struct mnesia_record *mark = mark_of(leader, call);
        if (!mark)
            continue;
        audit_require(world, mark->created > last_stamps[call->node->index], "a node's transactions changed order");
        last_stamps[call->node->index] = mark->created;
    }
}

static const struct audit_call *submit(struct world_node *node, enum mnesia_wait wait,
                                       void (*add_steps)(struct world *world, struct mnesia_txn *txn))
{
    struct audit *audit = node->world->audit;
    struct audit_call *call = xmalloc(sizeof *call);
    *call = (struct audit_call){
        .call.done = on_done, .node = node, .number = audit->calls.count, .era = era_of(node), .wait = wait};
    *RING_PUSH(&audit->calls, struct audit_call *) = call;
    struct mnesia_txn *txn = mnesia_txn_new();
    mnesia_put(txn, AUDIT_MARKS, slice_of(&call->number, sizeof call->number), SLICE(""), NULL);
    if (add_steps)
        add_steps(node->world, txn);
    mnesia_submit(&node->db, txn, wait, &call->call);
    return call;
}

const struct audit_call *audit_submit(struct world_node *node, enum mnesia_wait wait)
{
    return submit(node, wait, NULL);
}

static void add_random_steps(struct world *world, struct mnesia_txn *txn)
{
    for (uint64_t left = world_random(world, 4); left; left--) {
        uint8_t key[] = {(uint8_t)world_random(world, FAMILY_KEYS), (uint8_t)world_random(world, FAMILY_KEYS)};
        struct slice parent = slice_of(key, 1), child = slice_of(key, 2);
        struct slice value = slice_of(&world->now_ms, sizeof world->now_ms);
        switch (world_random(world, 8)) {
        case 0:
            mnesia_delete(txn, AUDIT_PARENTS, parent);
            break;
        case 1:
            mnesia_delete(txn, AUDIT_CHILDREN, child);
            break;
        case 2:
            mnesia_guard_unused(txn, AUDIT_PARENTS, parent);
            break;
        case 3:
        case 4:
            mnesia_put(txn, AUDIT_PARENTS, parent, value, &(struct mnesia_ties){.while_used = key[1] % 2});
            break;
        default:
            mnesia_put(txn, AUDIT_CHILDREN, child, value, &(struct mnesia_ties){.parents = {{AUDIT_PARENTS, parent}}});
        }
    }
}

const struct audit_call *audit_submit_random(struct world_node *node)
{
    return submit(node, world_random(node->world, 2) ? MNESIA_WAIT_EVERYWHERE : MNESIA_WAIT_HERE, add_random_steps);
}

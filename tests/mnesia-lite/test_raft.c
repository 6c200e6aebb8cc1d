/* One Raft core, with the test playing its peers message by message. */
#include "mnesia-lite/engine.h"
#include "tests/support/suite.h"

/* Each node's life is its id, so `voters` in these tests is a set of bits, one for each id. */
enum { SELF = 1, NODES = 5, FIRST_THREE = 0xe };

struct bench {
    struct raft raft;
    struct raft_message last_to[NODES]; /* Without the data. */
    unsigned planned;
    struct roster snapshot_roster;
};

static struct roster roster_of(unsigned voters)
{
    struct roster roster = {0};
    for (uint64_t node = 1; node < NODES; node++) {
        if (voters >> node & 1)
            roster_put(&roster, (struct seat){.node = node, .life = node});
    }
    return roster;
}

static void on_send(void *owner, uint64_t node, struct slice message)
{
    ck_assert(raft_message_decode(message, &((struct bench *)owner)->last_to[node]));
}

static size_t on_plan(void *owner, struct replica_wish wishes[REPLICA_MAX_SEATS])
{
    struct roster roster = roster_of(((struct bench *)owner)->planned);
    for (size_t i = 0; i < roster.count; i++)
        wishes[i] = (struct replica_wish){roster.seats[i].node, true};
    return roster.count;
}

static bool on_accept(void *owner, UNUSED struct slice image, struct journal_point *point)
{
    point->roster = ((struct bench *)owner)->snapshot_roster;
    return true;
}

/* The log is committed up to index 1, of term 1. */
static struct bench *bench_new(unsigned voters)
{
    struct bench *b = xcalloc(1, sizeof *b);
    b->raft = (struct raft){.node = SELF,
                            .tuning = engine_default_tuning().raft,
                            .hooks = {.owner = b, .send = on_send, .plan = on_plan, .accept = on_accept},
                            .now_ms = 1000,
                            .applied = 1};
    raft_init(&b->raft);
    journal_restart(&b->raft.journal, &(struct journal_point){1, 1, roster_of(voters)});
    raft_recover(&b->raft, (struct raft_ballot){.life = SELF, .term = 1}, 1);
    for (uint64_t node = SELF + 1; node < NODES; node++)
        raft_link(&b->raft, node, RAFT_LINK_UP);
    return b;
}

static void bench_free(struct bench *b)
{
    raft_deinit(&b->raft);
    free(b);
}

static void store_and_flush(struct bench *b)
{
    raft_storing(&b->raft);
    raft_stored(&b->raft, b->raft.ballot);
    b->raft.applied = b->raft.commit;
    raft_flush(&b->raft);
}

static bool offer(struct bench *b, uint64_t from, struct raft_message message)
{
    struct buf bytes = {0};
    message.life = message.life ? message.life : from;
    raft_message_encode(&message, &bytes);
    bool accepted = raft_receive(&b->raft, from, buf_slice(&bytes));
    buf_deinit(&bytes);
    return accepted;
}

static void hear(struct bench *b, uint64_t from, struct raft_message message)
{
    ck_assert(offer(b, from, message));
    store_and_flush(b);
}

/* One entry of this term: a roster, or an empty one if there are no voters. */
static void hear_entry(struct bench *b, uint64_t leader, uint64_t term, uint64_t index, unsigned voters)
{
    struct buf data = {0};
    buf_u64(&data, term);
    buf_u8(&data, voters ? JOURNAL_ROSTER : JOURNAL_EMPTY);
    size_t opened = buf_open_length(&data);
    struct roster roster = roster_of(voters);
    if (voters)
        roster_encode(&roster, &data);
    buf_close_length(&data, opened);
    hear(b, leader,
         (struct raft_message){.type = RAFT_APPEND,
                               .term = term,
                               .index = index - 1,
                               .index_term = journal_term(&b->raft.journal, index - 1),
                               .round = 1,
                               .data = buf_slice(&data)});
    buf_deinit(&data);
}

static struct raft_message ack_of(const struct bench *b, uint64_t index)
{
    return (struct raft_message){
        .type = RAFT_ACK, .ok = true, .term = b->raft.ballot.term, .index = index, .stored = index, .round = 1};
}

static void stand(struct bench *b)
{
    b->raft.now_ms = b->raft.election_due_ms;
    store_and_flush(b);
    ck_assert(offer(b, 2, (struct raft_message){.type = RAFT_PRE_VOTE_REPLY, .ok = true, .term = b->raft.ballot.term}));
    ck_assert_int_eq(b->raft.role, RAFT_CANDIDATE);
}

static void win_election(struct bench *b)
{
    stand(b);
    hear(b, 2, (struct raft_message){.type = RAFT_VOTE_REPLY, .ok = true, .term = b->raft.ballot.term});
    ck_assert_int_eq(b->raft.role, RAFT_LEADER);
    store_and_flush(b);
}

START_TEST(a_follower_acknowledges_and_commits_only_what_was_checked)
{
    struct bench *b = bench_new(FIRST_THREE);
    hear_entry(b, 2, 2, 2, 0);
    hear_entry(b, 2, 2, 3, 0);
    ck_assert_uint_eq(b->last_to[2].stored, 3);
    hear(b, 3, (struct raft_message){.type = RAFT_APPEND, .term = 3, .index = 2, .index_term = 2, .commit = 3});
    ck_assert(b->last_to[3].ok);
    ck_assert_uint_eq(b->last_to[3].index, 2);
    ck_assert_uint_eq(b->last_to[3].stored, 2);
    ck_assert_uint_eq(b->raft.commit, 2);
    bench_free(b);
}

START_TEST(older_terms_and_seats_wait_for_the_leaders_empty_entry)
{
    struct bench *b = bench_new(FIRST_THREE);
    hear_entry(b, 2, 2, 2, 0);
    b->planned = FIRST_THREE | 1 << 4;
    win_election(b);
    ck_assert_int_eq(journal_at(&b->raft.journal, 3)->kind, JOURNAL_EMPTY);
    hear(b, 2, ack_of(b, 2));
    ck_assert_uint_eq(b->raft.commit, 1);
    ck_assert_uint_eq(journal_last(&b->raft.journal), 3);
    hear(b, 2, ack_of(b, 3));
    ck_assert_uint_eq(b->raft.commit, 3);
    ck_assert_uint_eq(b->raft.journal.roster.count, 4);
    ck_assert_uint_eq(roster_voters(&b->raft.journal.roster), 3);
    bench_free(b);
}

START_TEST(truncation_and_snapshots_restore_the_roster)
{
    struct bench *b = bench_new(FIRST_THREE);
    const struct roster *roster = &b->raft.journal.roster;
    hear_entry(b, 2, 2, 2, FIRST_THREE | 1 << 4);
    ck_assert(roster_votes(roster, 4, 4));
    hear_entry(b, 3, 3, 2, 0);
    ck_assert_uint_eq(roster->count, 3);
    hear_entry(b, 3, 3, 3, FIRST_THREE | 1 << 4);
    b->snapshot_roster = roster_of(1 << 1 | 1 << 2);
    hear(b, 2,
         (struct raft_message){
             .type = RAFT_SNAPSHOT, .term = 4, .index = 3, .index_term = 4, .total = 1, .data = SLICE("s")});
    ck_assert_uint_eq(roster->count, 2);
    ck_assert_uint_eq(b->raft.commit, 3);
    bench_free(b);
}

START_TEST(a_node_that_thinks_it_has_no_vote_gives_one_once_it_is_stored)
{
    struct bench *b = bench_new(1 << 2 | 1 << 3);
    struct raft_message request = {.type = RAFT_PRE_VOTE, .term = 1, .index = 2, .index_term = 1};
    hear(b, 2, request);
    ck_assert(b->last_to[2].type == RAFT_PRE_VOTE_REPLY && b->last_to[2].ok);
    request.type = RAFT_VOTE;
    request.term = 2;
    ck_assert(offer(b, 2, request));
    raft_flush(&b->raft);
    ck_assert_int_eq(b->last_to[2].type, RAFT_PRE_VOTE_REPLY);
    store_and_flush(b);
    ck_assert(b->last_to[2].type == RAFT_VOTE_REPLY && b->last_to[2].ok);
    hear(b, 3, request);
    ck_assert(b->last_to[3].type == RAFT_VOTE_REPLY && !b->last_to[3].ok);
    bench_free(b);
}

START_TEST(a_candidate_takes_office_only_once_its_own_vote_is_stored)
{
    struct bench *b = bench_new(FIRST_THREE);
    stand(b);
    ck_assert(offer(b, 2, (struct raft_message){.type = RAFT_VOTE_REPLY, .ok = true, .term = 2}));
    raft_flush(&b->raft);
    ck_assert_int_eq(b->raft.role, RAFT_CANDIDATE);
    store_and_flush(b);
    ck_assert_int_eq(b->raft.role, RAFT_LEADER);
    bench_free(b);
}

START_TEST(a_voter_in_another_life_neither_elects_nor_commits)
{
    struct bench *b = bench_new(FIRST_THREE);
    stand(b);
    hear(b, 3, (struct raft_message){.type = RAFT_VOTE_REPLY, .ok = true, .term = 2, .life = 99});
    ck_assert_int_eq(b->raft.role, RAFT_CANDIDATE);
    win_election(b);
    struct raft_message ack = ack_of(b, 2);
    ack.life = 99;
    hear(b, 3, ack);
    ck_assert_uint_eq(b->raft.commit, 1);
    bench_free(b);
}

START_TEST(a_node_whose_demotion_is_uncommitted_still_stands)
{
    struct bench *b = bench_new(1 << 1 | 1 << 2);
    hear_entry(b, 2, 2, 2, 1 << 2);
    win_election(b);
    hear(b, 2, ack_of(b, 3));
    ck_assert_int_eq(b->last_to[2].type, RAFT_TAKE_OVER);
    bench_free(b);
}

START_TEST(messages_that_are_cut_short_or_impossible_are_refused)
{
    struct bench *b = bench_new(FIRST_THREE);
    for (uint8_t type = RAFT_PRE_VOTE; type <= (uint8_t)RAFT_PROPOSE; type++) {
        struct buf bytes = {0};
        struct raft_message message = {.type = type, .term = 1, .life = 2, .index_term = 1};
        raft_message_encode(&message, &bytes);
        for (size_t size = 0; size < bytes.size; size++)
            ck_assert(!raft_receive(&b->raft, 2, slice_of(bytes.data, size)));
        ck_assert(raft_message_decode(buf_slice(&bytes), &message));
        buf_deinit(&bytes);
    }
    ck_assert(!offer(b, 2, (struct raft_message){.type = RAFT_VOTE, .term = UINT64_MAX}));
    win_election(b);
    ck_assert(!offer(b, 2, ack_of(b, 50)));
    ck_assert_uint_eq(b->raft.commit, 1);
    bench_free(b);
}

SUITE("mnesia-lite raft", a_follower_acknowledges_and_commits_only_what_was_checked,
      older_terms_and_seats_wait_for_the_leaders_empty_entry, truncation_and_snapshots_restore_the_roster,
      a_node_that_thinks_it_has_no_vote_gives_one_once_it_is_stored,
      a_candidate_takes_office_only_once_its_own_vote_is_stored, a_voter_in_another_life_neither_elects_nor_commits,
      a_node_whose_demotion_is_uncommitted_still_stands, messages_that_are_cut_short_or_impossible_are_refused)

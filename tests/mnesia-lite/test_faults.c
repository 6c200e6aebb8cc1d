/* Named faults on whole clusters with the shipped timings. Every duration here is on the world's fake clock. */
#include "tests/mnesia-lite/audit.h"
#include "tests/support/suite.h"

enum { PATIENCE_MS = 10000, SEEDS = 20 };

static void calm_down(struct world *world)
{
    audit_require(world, world_await(world, world_calm, PATIENCE_MS), "the cluster does not calm down");
}

static struct world *calm_world(uint64_t seed, const char *kinds)
{
    struct world *world = world_new(seed, kinds, engine_default_tuning());
    calm_down(world);
    return world;
}

static void finish(struct world *world)
{
    calm_down(world);
    audit_outcomes(world);
    world_free(world);
}

/* Gives how long the call took from now. */
static uint64_t await_result(const struct audit_call *call, enum mnesia_result expected)
{
    struct world *world = call->node->world;
    uint64_t from_ms = world->now_ms;
    while (!call->ended && world->now_ms - from_ms <= 2 * PATIENCE_MS)
        world_run(world, 1);
    audit_require(world, call->ended && call->result == expected, "a transaction has the wrong result");
    return world->now_ms - from_ms;
}

static uint64_t commit_ms(struct world_node *node, enum mnesia_wait wait)
{
    return await_result(audit_submit(node, wait), MNESIA_OK);
}

START_TEST(a_killed_leader_is_replaced_within_50_ms)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct world *world = calm_world(seed, seed % 2 ? "ddd" : "dddrr");
        for (size_t i = 0; i < world->size; i++)
            audit_submit(&world->nodes[i], MNESIA_WAIT_HERE);
        const struct audit_call *in_flight = audit_submit(&world->nodes[2], MNESIA_WAIT_EVERYWHERE);
        world_run(world, seed % 7);
        world_crash(&world->nodes[0], true);
        ck_assert_uint_le(await_result(in_flight, MNESIA_OK) + commit_ms(&world->nodes[1], MNESIA_WAIT_EVERYWHERE), 50);
        finish(world);
    }
}

START_TEST(a_silent_leader_is_replaced_within_two_seconds_and_resigns)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct world *world = calm_world(seed, "ddd");
        struct world_node *old = &world->nodes[0];
        world_isolate(old, true);
        const struct audit_call *stranded = audit_submit(old, MNESIA_WAIT_HERE);
        uint64_t took_ms = commit_ms(&world->nodes[1], MNESIA_WAIT_HERE);
        ck_assert_uint_le(took_ms, 2000);
        world_run(world, 2000 - took_ms);
        ck_assert(!old->db.status.leader && !mnesia_current(&old->db));
        world_isolate(old, false);
        await_result(stranded, MNESIA_OK);
        finish(world);
    }
}

START_TEST(a_cut_link_a_pause_or_a_returning_node_deposes_nobody)
{
    struct world *world = calm_world(1, "ddd");
    uint64_t term = world->nodes[0].db.status.term;
    world_link(&world->nodes[0], &world->nodes[1], false);
    world_run(world, PATIENCE_MS);
    world_link(&world->nodes[0], &world->nodes[1], true);
    world_isolate(&world->nodes[2], true);
    world_run(world, PATIENCE_MS);
    world_isolate(&world->nodes[2], false);
    calm_down(world);
    world->nodes[0].paused = true;
    world_run(world, 1000);
    world->nodes[0].paused = false;
    calm_down(world);
    ck_assert_uint_eq(world->nodes[0].db.status.term, term);
    finish(world);
}

START_TEST(a_reply_waits_for_a_silent_member_but_not_for_a_dead_one)
{
    struct world *world = calm_world(1, "ddddd");
    world_crash(&world->nodes[4], true);
    ck_assert_uint_le(commit_ms(&world->nodes[1], MNESIA_WAIT_EVERYWHERE), 20);
    world_isolate(&world->nodes[3], true);
    ck_assert_uint_le(commit_ms(&world->nodes[1], MNESIA_WAIT_HERE), 20);
    ck_assert(mnesia_current(&world->nodes[3].db));
    ck_assert_uint_le(commit_ms(&world->nodes[1], MNESIA_WAIT_EVERYWHERE), world->tuning.raft.lease_ms);
    ck_assert(!mnesia_current(&world->nodes[3].db));
    ck_assert_uint_le(commit_ms(&world->nodes[1], MNESIA_WAIT_EVERYWHERE), 20);
    world_isolate(&world->nodes[3], false);
    finish(world);
}

START_TEST(a_leader_hands_over_before_it_is_removed_and_load_goes_on)
{
    struct world *world = calm_world(1, "ddd");
    const struct audit_call *calls[200];
    uint64_t from_ms = world->now_ms;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        world->nodes[0].planned = i < 50;
        calls[i] = audit_submit(&world->nodes[1 + i % 2], MNESIA_WAIT_EVERYWHERE);
        world_run(world, 1);
        const struct world_node *leader = world_leader(world);
        ck_assert(!leader || roster_find(&leader->db.raft.journal.roster, leader->index + 1));
    }
    ck_assert_uint_eq(world->nodes[1].db.status.seat_count, 2);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        await_result(calls[i], MNESIA_OK);
        ck_assert_uint_le(calls[i]->ended_ms, from_ms + i + 40);
    }
    finish(world);
}

START_TEST(leases_last_through_load_and_failover)
{
    struct world *world = calm_world(1, "ddd");
    world->max_delay_ms = 5;
    for (int i = 0; i < 5000; i++) {
        if (i == 2500)
            world_crash(&world->nodes[0], true);
        audit_submit(&world->nodes[1], MNESIA_WAIT_HERE);
        world_run(world, 1);
        audit_require(world, mnesia_current(&world->nodes[1].db) && mnesia_current(&world->nodes[2].db),
                      "a lease lapsed");
    }
    finish(world);
}

START_TEST(a_restarted_ram_voter_gets_its_tables_and_vote_back)
{
    struct world *world = calm_world(1, "ddr");
    struct world_node *ram = &world->nodes[2];
    const struct audit_call *call = audit_submit(ram, MNESIA_WAIT_EVERYWHERE);
    await_result(call, MNESIA_OK);
    world_crash(ram, true);
    world_start(ram);
    ck_assert(ram->db.status.blank && !ram->disk.image);
    calm_down(world);
    ck_assert(audit_marked(ram, call));
    world_crash(&world->nodes[0], true);
    commit_ms(ram, MNESIA_WAIT_EVERYWHERE);
    finish(world);
}

START_TEST(a_node_that_gave_up_its_vote_may_stop)
{
    struct world *world = calm_world(1, "ddr");
    world->nodes[0].may_vote = false;
    calm_down(world);
    ck_assert_uint_eq(roster_voters(&world->nodes[1].db.roster), 1);
    world_crash(&world->nodes[0], true);
    world_crash(&world->nodes[2], true);
    commit_ms(&world->nodes[1], MNESIA_WAIT_EVERYWHERE);
    world->nodes[1].may_vote = false;
    world_run(world, 1000);
    ck_assert(replica_votes(&world->nodes[1].db, 2));
    finish(world);
}

START_TEST(an_absent_disk_voter_keeps_its_vote_while_a_ram_voter_has_one)
{
    struct world *world = calm_world(1, "ddr");
    world_crash(&world->nodes[1], true);
    world->nodes[1].may_vote = false;
    world_run(world, PATIENCE_MS);
    ck_assert_uint_eq(roster_voters(&world->nodes[0].db.raft.journal.roster), 3);
    world->nodes[1].planned = false;
    calm_down(world);
    ck_assert_uint_eq(roster_voters(&world->nodes[0].db.roster), 1);
    finish(world);
}

static bool second_is_promoted(struct world *world)
{
    return roster_voters(&world->nodes[1].db.raft.journal.roster) == 2;
}

START_TEST(a_node_knows_that_it_is_needed_before_its_promotion_commits)
{
    struct world *world = world_new(1, "dd", engine_default_tuning());
    ck_assert(world_await(world, second_is_promoted, PATIENCE_MS));
    ck_assert_uint_eq(roster_voters(&world->nodes[1].db.roster), 1);
    ck_assert(replica_votes(&world->nodes[1].db, 2));
    ck_assert(replica_votes(&world->nodes[0].db, 2));
    finish(world);
}

START_TEST(an_old_refusal_does_not_end_the_lease_of_a_node_that_came_back)
{
    struct world *world = calm_world(1, "ddd");
    struct world_node *heir = &world->nodes[1], *returned = &world->nodes[2];
    world_crash(returned, true);
    world_start(returned);
    world_link(heir, returned, false);
    raft_link(world_enter(heir), returned->index + 1, RAFT_LINK_GONE);
    world_run(world, 1000);
    ck_assert(mnesia_current(&returned->db) && raft_hand_over(world_enter(world->nodes), heir->index + 1));
    world_run(world, 50);
    ck_assert_ptr_eq(world_leader(world), heir);
    commit_ms(heir, MNESIA_WAIT_EVERYWHERE);
    ck_assert(!mnesia_current(&returned->db));
    world_link(heir, returned, true);
    finish(world);
}

START_TEST(without_a_majority_a_node_has_its_tables_but_does_not_trust_them)
{
    struct world *world = calm_world(1, "ddd");
    struct world_node *lone = &world->nodes[1];
    const struct audit_call *call = audit_submit(lone, MNESIA_WAIT_EVERYWHERE);
    world_run(world, 500);
    for (size_t i = 0; i < world->size; i++)
        world_crash(&world->nodes[i], false);
    world_start(lone);
    ck_assert(audit_marked(lone, call));
    await_result(audit_submit(lone, MNESIA_WAIT_HERE), MNESIA_UNAVAILABLE);
    ck_assert(!lone->db.status.trusted && !mnesia_current(&lone->db));
    world_start(&world->nodes[2]);
    calm_down(world);
    ck_assert(lone->db.status.trusted);
    finish(world);
}

START_TEST(nodes_that_return_after_a_force_take_its_tables)
{
    struct world *world = calm_world(1, "ddd");
    struct world_node *forced = &world->nodes[2];
    world_isolate(forced, true);
    const struct audit_call *lost = audit_submit(&world->nodes[0], MNESIA_WAIT_HERE);
    await_result(lost, MNESIA_OK);
    uint64_t lost_stamp = world->nodes[0].db.state.tables.stamp;
    ck_assert(world_force(forced));
    const struct audit_call *kept = audit_submit(forced, MNESIA_WAIT_HERE);
    await_result(kept, MNESIA_OK);
    ck_assert_uint_gt(forced->db.state.tables.stamp, lost_stamp + UINT32_MAX);
    world_isolate(forced, false);
    calm_down(world);
    ck_assert(audit_marked(&world->nodes[0], kept) && !audit_marked(&world->nodes[0], lost));
    finish(world);
}

START_TEST(a_full_disk_on_the_leader_stops_nothing)
{
    struct world *world = calm_world(1, "ddd");
    world->nodes[0].disk_full = true;
    ck_assert_uint_le(commit_ms(&world->nodes[0], MNESIA_WAIT_EVERYWHERE), 20);
    ck_assert(world->nodes[0].db.status.disk_failing);
    world->nodes[0].disk_full = false;
    world_run(world, 500);
    ck_assert(!world->nodes[0].db.status.disk_failing);
    ck_assert_uint_eq(world->nodes[0].db.raft.stored, world->nodes[0].db.raft.commit);
    finish(world);
}

START_TEST(a_short_absence_costs_entries_and_a_long_one_a_snapshot)
{
    struct world *world = calm_world(1, "ddd");
    const struct world_wire *wire = &world->wires[0][2];
    uint64_t sent[2];
    for (size_t absence = 0; absence < COUNT_OF(sent); absence++) {
        world_crash(&world->nodes[2], true);
        for (int i = 0; i < (absence ? 10 : 50000); i++)
            audit_submit(&world->nodes[1], MNESIA_WAIT_HERE);
        calm_down(world);
        uint64_t before = wire->bytes;
        world_start(&world->nodes[2]);
        calm_down(world);
        sent[absence] = wire->bytes - before;
    }
    uint64_t image_bytes = world->nodes[0].db.state.tables.bytes;
    ck_assert(sent[0] > image_bytes - 1000 && sent[0] < image_bytes + 10000);
    ck_assert_uint_lt(sent[1], 10000);
    finish(world);
}

START_TEST(an_idle_single_node_sets_no_timer)
{
    struct world *world = calm_world(1, "d");
    commit_ms(&world->nodes[0], MNESIA_WAIT_EVERYWHERE);
    ck_assert_uint_eq(engine_deadline_ms(&world->nodes[0].db), UINT64_MAX);
    finish(world);
}

SUITE("mnesia-lite faults", a_killed_leader_is_replaced_within_50_ms,
      a_silent_leader_is_replaced_within_two_seconds_and_resigns, a_cut_link_a_pause_or_a_returning_node_deposes_nobody,
      a_reply_waits_for_a_silent_member_but_not_for_a_dead_one,
      a_leader_hands_over_before_it_is_removed_and_load_goes_on, leases_last_through_load_and_failover,
      an_old_refusal_does_not_end_the_lease_of_a_node_that_came_back,
      a_restarted_ram_voter_gets_its_tables_and_vote_back, a_node_that_gave_up_its_vote_may_stop,
      an_absent_disk_voter_keeps_its_vote_while_a_ram_voter_has_one,
      a_node_knows_that_it_is_needed_before_its_promotion_commits,
      without_a_majority_a_node_has_its_tables_but_does_not_trust_them, nodes_that_return_after_a_force_take_its_tables,
      a_full_disk_on_the_leader_stops_nothing, a_short_absence_costs_entries_and_a_long_one_a_snapshot,
      an_idle_single_node_sets_no_timer)

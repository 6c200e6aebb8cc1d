#include "cluster/verdict.h"
#include "tests/support/suite.h"

enum { NODES = 5, UPTIME = 7 };

struct scene {
    struct view view;
    struct member members[NODES];
    struct report reports[NODES];
};

/* One row for each node, as node 1 sees them: whom it hears (H), suspects (s) or cannot judge (?). All are disk voters
 * in their first incarnation, with sessions. */
static struct view *stage(struct scene *scene, const char *const *rows, size_t count)
{
    *scene = (struct scene){.view = {.self = 1, .voters = count, .count = count}};
    for (size_t i = 0; i < count; i++) {
        struct report *report = &scene->reports[i];
        scene->members[i] = (struct member){.id = i + 1, .incarnation = 1, .session = i + 1};
        scene->view.nodes[i] = (struct view_node){&scene->members[i], rows[0][i] == 'H' ? report : NULL, true, false};
        for (const char *mark = rows[i]; *mark; mark++, report->count++) {
            enum hearing hearing = *mark == 'H' ? HEARING_HEARD : *mark == 's' ? HEARING_SUSPECT : HEARING_UNKNOWN;
            report->sightings[report->count] = (struct sighting){report->count + 1, 1, hearing};
        }
    }
    return &scene->view;
}

#define STAGE(scene, ...) stage(scene, (const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__})))

static void restart(struct scene *scene, size_t index)
{
    for (size_t i = 0; i < NODES; i++)
        scene->reports[i].sightings[index].incarnation++;
}

START_TEST(it_takes_a_majority_of_voters_to_declare_a_node_down)
{
    struct scene s;
    ck_assert(verdict_down(STAGE(&s, "HHs", "HHs", ""), &s.members[2]));
    ck_assert(!verdict_down(STAGE(&s, "HHs", "HHH", ""), &s.members[2]));
    ck_assert(!verdict_down(STAGE(&s, "HHs", "HH?", ""), &s.members[2]));
    ck_assert(!verdict_down(STAGE(&s, "Hss", "", ""), &s.members[2]));
    ck_assert(verdict_down(STAGE(&s, "HHHss", "HHHss", "HHHss", "", ""), &s.members[4]));
    s.view.nodes[1].voter = false;
    s.view.voters--;
    ck_assert(!verdict_down(&s.view, &s.members[4]));
}
END_TEST

START_TEST(voters_get_time_to_link_to_a_newcomer)
{
    struct scene s;
    STAGE(&s, "HHHH", "HHHs", "HHHs", "H??H");
    s.view.nodes[3].voter = false;
    s.view.voters--;
    ck_assert(verdict_down(&s.view, &s.members[3]));
    s.view.nodes[3].newly_heard = true;
    ck_assert(!verdict_down(&s.view, &s.members[3]));
}
END_TEST

START_TEST(a_later_process_proves_the_earlier_one_dead)
{
    struct scene s;
    ck_assert(!verdict_down(STAGE(&s, "HHH", "HHH", "HHH"), &s.members[2]));
    restart(&s, 2);
    ck_assert(verdict_down(&s.view, &s.members[2]));
}
END_TEST

START_TEST(leadership_moves_only_to_a_voter_that_hears_more)
{
    struct scene s;
    ck_assert_uint_eq(verdict_better_leader(STAGE(&s, "HHs", "HHs", "")), 0);
    ck_assert_uint_eq(verdict_better_leader(STAGE(&s, "HHs", "HHH", "")), 2);
    s.view.nodes[1].voter = false;
    ck_assert_uint_eq(verdict_better_leader(&s.view), 0);
    ck_assert_uint_eq(verdict_better_leader(STAGE(&s, "HHHss", "HHHHs", "HHHHH", "", "")), 3);
}
END_TEST

START_TEST(the_uptime_is_over_only_when_no_process_of_it_can_be_left)
{
    struct scene s;
    const char *third[][2] = {{"HHs", "HHs"}, {"HH?", "HHs"}, {"HHs", "HHH"}};
    enum uptime_verdict expected[] = {UPTIME_OVER, UPTIME_UNDECIDED, UPTIME_CONTINUES};
    for (size_t i = 0; i < COUNT_OF(third); i++) {
        STAGE(&s, third[i][0], third[i][1], "");
        restart(&s, 0);
        restart(&s, 1);
        ck_assert_int_eq(verdict_uptime(&s.view, UPTIME), expected[i]);
    }
    STAGE(&s, "HH", "HH");
    s.members[0].session = s.members[1].session = 0;
    ck_assert_int_eq(verdict_uptime(&s.view, UPTIME), UPTIME_OVER);
    s.reports[1].uptime = UPTIME;
    ck_assert_int_eq(verdict_uptime(&s.view, UPTIME), UPTIME_CONTINUES);
}
END_TEST

START_TEST(votes_are_given_up_only_where_that_keeps_the_rest_running)
{
    struct scene s;
    ck_assert(!verdict_stop_needs_votes(STAGE(&s, "H")));
    ck_assert(!verdict_stop_needs_votes(STAGE(&s, "HHH", "HHH", "HHH")));
    ck_assert(verdict_stop_needs_votes(STAGE(&s, "HHs", "HHs", "")));
    ck_assert(verdict_stop_needs_votes(STAGE(&s, "HH", "HH")));
    s.members[1].ram = true;
    ck_assert(!verdict_stop_needs_votes(&s.view));
}
END_TEST

SUITE("verdict", it_takes_a_majority_of_voters_to_declare_a_node_down, voters_get_time_to_link_to_a_newcomer,
      a_later_process_proves_the_earlier_one_dead, leadership_moves_only_to_a_voter_that_hears_more,
      the_uptime_is_over_only_when_no_process_of_it_can_be_left,
      votes_are_given_up_only_where_that_keeps_the_rest_running)

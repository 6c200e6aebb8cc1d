/* Rows are written as text: each copy's node, from `a`, in upper case if it is synchronised. The master is first. */
#include "cluster/placement.h"
#include "tests/support/suite.h"

#include <ctype.h>

enum { NODES = 5 };

/* Stands in for the real one at link time. */
struct cluster {
    size_t count;
    struct member members[NODES];
};

size_t cluster_size(const struct cluster *cluster)
{
    return cluster->count;
}

const struct member *cluster_member_at(const struct cluster *cluster, size_t index)
{
    return &cluster->members[index];
}

const struct member *cluster_member(const struct cluster *cluster, uint64_t id)
{
    for (size_t i = 0; i < cluster->count; i++)
        if (cluster->members[i].id == id)
            return &cluster->members[i];
    return NULL;
}

uint64_t cluster_self(UNUSED const struct cluster *cluster)
{
    return 'a';
}

uint64_t cluster_incarnation(const struct cluster *cluster)
{
    return cluster->members[0].incarnation;
}

/* One letter for each node: up, down, restarted, forgotten, in maintenance or leaving. */
static struct cluster nodes(const char *states)
{
    struct cluster cluster = {0};
    for (size_t i = 0; states[i]; i++) {
        enum duty duty = states[i] == 'm' ? DUTY_RESTING : states[i] == 'l' ? DUTY_LEAVING : DUTY_FULL;
        if (states[i] != 'f')
            cluster.members[cluster.count++] = (struct member){
                .id = 'a' + i, .incarnation = states[i] == 'r' ? 2 : 1, .session = states[i] != 'd', .duty = duty};
    }
    return cluster;
}

static struct placement row(const char *text)
{
    struct placement placement = {.durable = true, .epoch = 1, .id_floor = 1};
    for (; *text; text++)
        placement.copies[placement.count++] = (struct copy){.node = (uint64_t)tolower(*text),
                                                            .incarnation = 1,
                                                            .number = ++placement.copies_made,
                                                            .synchronised = isupper(*text)};
    return placement;
}

static const char *text_of(const struct placement *placement)
{
    static char text[NODES + 1];
    memset(text, 0, sizeof text);
    for (size_t i = 0; i < placement->count; i++) {
        int letter = (int)placement->copies[i].node;
        text[i] = (char)(placement->copies[i].synchronised ? toupper(letter) : letter);
    }
    return text;
}

static const char *after_failover(const char *text, const char *states, bool any)
{
    struct cluster cluster = nodes(states);
    struct placement placement = row(text);
    if (!placement_vacant(&placement, &cluster))
        return "served";
    size_t successor = placement_successor(&placement, &cluster, any);
    if (successor == PLACEMENT_NOBODY)
        return placement_lost(&placement, &cluster) ? "lost" : "stranded";
    placement_promote(&placement, &cluster, successor, false);
    ck_assert_uint_eq(placement.epoch, 2);
    return text_of(&placement);
}

START_TEST(the_oldest_synchronised_slave_that_stayed_up_takes_over)
{
    static const char *const cases[][3] = {
        {"ABC", "uuu", "served"}, {"ABC", "duu", "BCa"},      {"AbC", "duu", "Cba"}, {"ACB", "duu", "CBa"},
        {"ABC", "ddu", "Cba"},    {"ABC", "dru", "Cab"},      {"ABC", "ruu", "BCa"}, {"ABC", "rrr", "Abc"},
        {"ABC", "drr", "Bac"},    {"Abc", "duu", "stranded"}, {"A", "r", "served"},  {"A", "d", "stranded"},
        {"A", "fu", "lost"},      {"Ab", "fu", "B"},          {"ABC", "dmu", "CBa"}, {"AB", "dm", "Ba"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *result = after_failover(cases[i][0], cases[i][1], false);
        ck_assert_msg(strcmp(result, cases[i][2]) == 0, "%s on %s gave %s", cases[i][0], cases[i][1], result);
    }
    ck_assert_str_eq(after_failover("Abc", "duu", true), "Bca");
    ck_assert_str_eq(after_failover("AbC", "duu", true), "Cba");
}
END_TEST

START_TEST(a_transient_group_is_lost_with_its_synchronised_copies)
{
    struct placement placement = row("ABc");
    placement.durable = false;
    struct cluster cluster = nodes("duu");
    ck_assert(!placement_lost(&placement, &cluster));
    cluster = nodes("dru");
    ck_assert(placement_lost(&placement, &cluster));
    ck_assert_uint_eq(placement_successor(&placement, &cluster, false), PLACEMENT_NOBODY);
}
END_TEST

START_TEST(a_new_master_starts_above_every_id_of_the_old_one)
{
    struct cluster cluster = nodes("ru");
    struct placement placement = row("AB");
    uint64_t ceiling = placement_id_floor(&placement, 2) + PLACEMENT_ID_BLOCK;
    ck_assert_uint_ge(placement_id_floor(&placement, 2), placement_id_floor(&placement, 1) + PLACEMENT_ID_BLOCK);
    placement_promote(&placement, &cluster, 1, false);
    ck_assert_uint_ge(placement_id_floor(&placement, 1), ceiling);
}
END_TEST

START_TEST(copies_follow_the_wish_without_lowering_safety_on_the_way)
{
    static const struct {
        const char *row, *states;
        struct wish wish;
        const char *result;
        char heir;
    } cases[] = {
        {"A", "uuu", {.copies = CLUSTER_MAX_MEMBERS}, "Abc", 0},
        {"A", "udu", {.copies = 2}, "Ac", 0},
        {"AB", "udu", {.copies = 2}, "Abc", 0},
        {"AbC", "udu", {.copies = 2}, "AC", 0},
        {"AbC", "uuu", {.copies = 2}, "AC", 0},
        {"ABC", "uuu", {.copies = 1}, "A", 0},
        {"ABC", "uduu", {.copies = 3, .quorum = true}, "AbC", 0},
        {"ABC", "ufuu", {.copies = 3, .quorum = true}, "ACd", 0},
        {"AB", "uuu", {.copies = 2, .node_count = 2, .nodes = {'a', 'c'}}, "ABc", 0},
        {"ABC", "uuu", {.copies = 2, .node_count = 2, .nodes = {'a', 'c'}}, "AC", 0},
        {"Ab", "uu", {.copies = 1, .node_count = 1, .nodes = {'b'}}, "Ab", 0},
        {"AB", "uu", {.copies = 1, .node_count = 1, .nodes = {'b'}}, "AB", 'b'},
        {"AB", "mu", {.copies = 2}, "AB", 'b'},
        {"AB", "ulu", {.copies = 2}, "ABc", 0},
        {"ABC", "ulu", {.copies = 2}, "AC", 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct cluster cluster = nodes(cases[i].states);
        struct placement placement = row(cases[i].row);
        placement_follow(&placement, &cluster);
        char heir = (char)placement_fit(&placement, &cluster, &cases[i].wish, 0, 0);
        ck_assert_msg(strcmp(text_of(&placement), cases[i].result) == 0 && heir == cases[i].heir,
                      "case %zu gave %s and heir %d", i, text_of(&placement), heir);
    }
}
END_TEST

START_TEST(a_row_decodes_only_when_it_is_whole_and_of_this_version)
{
    struct placement placement = row("CAb"), decoded;
    struct slice definition;
    struct buf bytes = {0};
    placement_encode(&placement, SLICE("xy"), &bytes);
    for (size_t size = 0; size < bytes.size - 2; size++)
        ck_assert(!placement_decode(slice_of(bytes.data, size), &decoded, &definition));
    ck_assert(placement_decode(buf_slice(&bytes), &decoded, &definition));
    ck_assert_str_eq(text_of(&decoded), "CAb");
    ck_assert(slice_equal(definition, SLICE("xy")));
    bytes.data[0]++;
    ck_assert(!placement_decode(buf_slice(&bytes), &decoded, &definition));
    buf_deinit(&bytes);
}
END_TEST

SUITE("placement", the_oldest_synchronised_slave_that_stayed_up_takes_over,
      a_transient_group_is_lost_with_its_synchronised_copies, a_new_master_starts_above_every_id_of_the_old_one,
      copies_follow_the_wish_without_lowering_safety_on_the_way,
      a_row_decodes_only_when_it_is_whole_and_of_this_version)

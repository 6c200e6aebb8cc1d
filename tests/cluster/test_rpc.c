#include "cluster/rpc.h"
#include "tests/support/cluster_fixture.h"
#include "tests/support/suite.h"

enum { PATIENT_MS = 60000 };

/* Echoes each request, except "hold", which it leaves in the node's owner. */
static void echo(void *owner, struct rpc_request *request, struct slice body)
{
    if (slice_equal(body, SLICE("hold")))
        ((struct bed_node *)owner)->owner = request;
    else
        rpc_reply(request, body);
}

static struct bed_node *echoing_cluster(struct bed *bed, const char *types)
{
    struct bed_node *nodes = bed_cluster(bed, types);
    for (size_t i = 0; types[i]; i++)
        rpc_serve(nodes[i].cluster, RPC_NODE, echo, &nodes[i]);
    return nodes;
}

struct answer {
    struct rpc_call call;
    struct error error;
    struct buf reply;
};

static void on_answer(struct rpc_call *call, const struct error *error, struct slice reply)
{
    struct answer *answer = CONTAINER_OF(call, struct answer, call);
    if (error)
        answer->error = *error;
    buf_put(&answer->reply, reply);
}

static struct rpc_call *expect(struct answer *answer)
{
    *answer = (struct answer){.call.done = on_answer};
    return &answer->call;
}

static void await(struct bed *bed, struct answer *answer, enum rpc_result result, struct slice reply)
{
    ck_assert_ptr_nonnull(answer->call.pending);
    BED_UNTIL(bed, !answer->call.pending);
    ck_assert_msg(answer->error.code == (int)result, "%d: %s", answer->error.code, answer->error.text);
    ck_assert(slice_equal(buf_slice(&answer->reply), reply));
    buf_deinit(&answer->reply);
}

static void release_held(struct bed_node *node)
{
    rpc_reply(node->owner, SLICE("late"));
    node->owner = NULL;
}

START_TEST(a_call_to_this_node_behaves_as_one_to_another)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = echoing_cluster(bed, "dd");
    struct answer answer;
    struct buf large = {0};
    for (uint32_t i = 0; i < 1000000; i++)
        buf_u32(&large, i);
    for (size_t i = 0; i < 2; i++) {
        uint64_t id = cluster_self(nodes[i].cluster);
        rpc_send(nodes->cluster, id, RPC_NODE, buf_slice(&large), PATIENT_MS, expect(&answer));
        await(bed, &answer, RPC_OK, buf_slice(&large));
        rpc_send(nodes->cluster, id, RPC_ADMIN, SLICE("x"), PATIENT_MS, expect(&answer));
        await(bed, &answer, RPC_REFUSED, SLICE(""));

        rpc_send(nodes->cluster, id, RPC_NODE, SLICE("hold"), 10, expect(&answer));
        await(bed, &answer, RPC_TIMEOUT, SLICE(""));
        BED_UNTIL(bed, nodes[i].owner);
        release_held(&nodes[i]);
        rpc_send(nodes->cluster, id, RPC_NODE, SLICE("next"), PATIENT_MS, expect(&answer));
        await(bed, &answer, RPC_OK, SLICE("next"));
    }
    buf_deinit(&large);
    bed_free(bed);
}
END_TEST

START_TEST(a_call_tells_a_lost_request_from_one_that_was_never_sent)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = echoing_cluster(bed, "dd");
    struct answer answer;
    uint64_t id = cluster_self(nodes[1].cluster);
    rpc_send(nodes->cluster, id, RPC_NODE, SLICE("hold"), PATIENT_MS, expect(&answer));
    BED_UNTIL(bed, nodes[1].owner);
    bed_kill(&nodes[1]);
    release_held(&nodes[1]);
    await(bed, &answer, RPC_LOST, SLICE(""));
    rpc_send(nodes->cluster, id, RPC_NODE, SLICE("x"), PATIENT_MS, expect(&answer));
    await(bed, &answer, RPC_UNREACHABLE, SLICE(""));
    BED_ASSERT_CONTAINS(answer.error.text, nodes[1].name);
    bed_free(bed);
}
END_TEST

struct tally {
    struct rpc_gather gather;
    unsigned answered, failed, done;
    bool impatient;
};

static void count_reply(struct rpc_gather *gather, UNUSED uint64_t node, const struct error *error, struct slice reply)
{
    struct tally *tally = CONTAINER_OF(gather, struct tally, gather);
    tally->failed += error != NULL;
    tally->answered += slice_equal(reply, SLICE("x"));
    if (tally->impatient)
        rpc_abandon_all(gather);
}

static void count_done(struct rpc_gather *gather)
{
    CONTAINER_OF(gather, struct tally, gather)->done++;
}

START_TEST(a_gather_hears_of_each_member_once_unless_it_is_abandoned)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = echoing_cluster(bed, "ddd");
    bed_kill(&nodes[2]);
    struct tally whole = {.gather = {.on_reply = count_reply, .done = count_done}}, first = whole;
    first.impatient = true;
    rpc_send_all(nodes->cluster, RPC_NODE, SLICE("x"), PATIENT_MS, &first.gather);
    rpc_send_all(nodes->cluster, RPC_NODE, SLICE("x"), PATIENT_MS, &whole.gather);
    BED_UNTIL(bed, whole.done);
    ck_assert(whole.answered == 2 && whole.failed == 1 && whole.done == 1);
    ck_assert(first.answered + first.failed == 1 && !first.done);
    bed_free(bed);
}
END_TEST

START_TEST(a_client_tells_a_wrong_cookie_from_a_node_that_is_silent_or_absent)
{
    struct bed *bed = bed_new();
    struct bed_node *node = echoing_cluster(bed, "d");
    struct answer answer;
    struct rpc_target target = {node->address, node->config.key, 0}, wrong = target;
    rpc_dial(bed->loop, bed->net, &target, RPC_NODE, SLICE("x"), expect(&answer));
    await(bed, &answer, RPC_OK, SLICE("x"));

    wrong.key.bytes[0]++;
    rpc_dial(bed->loop, bed->net, &wrong, RPC_NODE, SLICE("hold"), expect(&answer));
    await(bed, &answer, RPC_WRONG_COOKIE, SLICE(""));
    BED_ASSERT_CONTAINS(answer.error.text, "--cookie-file");
    ck_assert_ptr_null(node->owner);

    rpc_dial(bed->loop, bed->net, &target, RPC_NODE, SLICE("hold"), expect(&answer));
    BED_UNTIL(bed, node->owner);
    rpc_abandon(&answer.call);
    bed_run_for(bed, 10);
    release_held(node);

    node->paused = true;
    target.timeout_ms = 20;
    rpc_dial(bed->loop, bed->net, &target, RPC_NODE, SLICE("x"), expect(&answer));
    await(bed, &answer, RPC_UNREACHABLE, SLICE(""));

    bed_kill(node);
    target.timeout_ms = 0;
    ck_assert(!rpc_ask(&target, RPC_NODE, SLICE("x"), &answer.reply, &answer.error));
    BED_ASSERT_CONTAINS(answer.error.text, "check that it is running");
    bed_free(bed);
}
END_TEST

SUITE("rpc", a_call_to_this_node_behaves_as_one_to_another, a_call_tells_a_lost_request_from_one_that_was_never_sent,
      a_gather_hears_of_each_member_once_unless_it_is_abandoned,
      a_client_tells_a_wrong_cookie_from_a_node_that_is_silent_or_absent)

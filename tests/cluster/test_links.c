#include "cluster/peer.h"
#include "tests/support/cluster_fixture.h"
#include "tests/support/suite.h"

/* Counts frames, each of which starts with its number. */
struct inbox {
    struct cluster_watcher watcher;
    struct bed_node *node;
    uint32_t frames;
    unsigned ups, downs, drains;
    bool had_record; /* When the last frame came. */
};

static bool take_numbered(void *owner, UNUSED uint64_t node, struct slice frame)
{
    struct inbox *inbox = owner;
    struct cursor c = cursor_over(frame);
    uint32_t number = cursor_u32(&c);
    if (!cursor_ok(&c))
        return false;
    ck_assert_uint_eq(number, inbox->frames++);
    inbox->had_record = bed_has(inbox->node, "record");
    return true;
}

static void count_link(struct cluster_watcher *watcher, UNUSED uint64_t node, bool up)
{
    struct inbox *inbox = CONTAINER_OF(watcher, struct inbox, watcher);
    inbox->ups += up;
    inbox->downs += !up;
}

static void count_drain(struct cluster_watcher *watcher, UNUSED uint64_t node)
{
    CONTAINER_OF(watcher, struct inbox, watcher)->drains++;
}

static void open_inbox(struct inbox *inbox, struct bed_node *node)
{
    *inbox = (struct inbox){.watcher = {.on_link = count_link, .on_drain = count_drain}, .node = node};
    cluster_watch(node->cluster, &inbox->watcher);
    cluster_serve(node->cluster, LINK_MIRROR, take_numbered, inbox);
}

static struct link *link_between(const struct bed_node *from, const struct bed_node *to)
{
    return cluster_link(from->cluster, cluster_self(to->cluster));
}

static void send_numbered(struct link *link, uint32_t number, size_t padding)
{
    struct buf *out = link_begin(link, LINK_MIRROR);
    buf_u32(out, number);
    memset(buf_reserve(out, padding), 0, padding);
    out->size += padding;
    link_end(link);
}

START_TEST(frames_of_any_size_arrive_in_order_and_congestion_drains)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "dd");
    struct inbox sender, receiver;
    open_inbox(&sender, nodes);
    open_inbox(&receiver, &nodes[1]);
    ck_assert_ptr_null(link_between(nodes, nodes));
    struct link *link = link_between(nodes, &nodes[1]);
    uint32_t sent = 0;
    for (; !link_congested(link); sent++)
        send_numbered(link, sent, sent % 300);
    send_numbered(link, sent++, 3 << 20);
    BED_UNTIL(bed, receiver.frames == sent && sender.drains);
    ck_assert_uint_eq(sender.downs, 0);
    bed_free(bed);
}
END_TEST

START_TEST(a_frame_waits_until_the_receiver_has_applied_what_the_sender_had)
{
    struct bed *bed = bed_new();
    struct bed_node *leader = bed_cluster(bed, "drr"), *sender = &leader[1], *receiver = &leader[2];
    struct inbox inbox;
    open_inbox(&inbox, receiver);
    bed_cut(leader, receiver);
    mnesia_submit(cluster_db(sender->cluster), bed_record("record", (struct mnesia_ref){0}), MNESIA_WAIT_HERE, NULL);
    BED_UNTIL(bed, bed_has(sender, "record"));
    send_numbered(link_between(sender, receiver), 0, 0);
    bed_run_for(bed, 30);
    ck_assert_uint_eq(inbox.frames, 0);
    bed_heal(bed);
    BED_UNTIL(bed, inbox.frames == 1);
    ck_assert(inbox.had_record);
    bed_free(bed);
}
END_TEST

START_TEST(a_malformed_frame_costs_the_bulk_link_but_no_session)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "dr");
    struct inbox inboxes[2];
    open_inbox(&inboxes[0], &nodes[0]);
    open_inbox(&inboxes[1], &nodes[1]);
    for (unsigned i = 0; i < 2; i++) {
        struct link *link = link_between(&nodes[i], &nodes[1 - i]);
        link_begin(link, LINK_MIRROR);
        link_end(link);
        BED_UNTIL(bed, inboxes[0].ups == i + 1 && inboxes[1].ups == i + 1);
        ck_assert(inboxes[0].downs == i + 1 && inboxes[1].downs == i + 1);
    }
    ck_assert_uint_eq(nodes[1].sessions_lost, 0);
    bed_free(bed);
}
END_TEST

static void expect_traffic(struct bed_node *from, struct inbox *to)
{
    uint32_t number = to->frames;
    BED_UNTIL(from->bed, link_between(from, to->node) && link_between(to->node, from));
    send_numbered(link_between(from, to->node), number, 0);
    BED_UNTIL(from->bed, to->frames > number);
}

/* Cuts the first two nodes apart, and waits for their detour. */
static void force_detour(struct bed_node *nodes, struct inbox inboxes[2])
{
    open_inbox(&inboxes[0], &nodes[0]);
    open_inbox(&inboxes[1], &nodes[1]);
    bed_cut(&nodes[0], &nodes[1]);
    BED_UNTIL(nodes->bed, inboxes[0].ups && inboxes[1].ups);
    ck_assert(!bed_status(nodes).nodes[1].linked);
}

START_TEST(a_cut_link_runs_through_a_third_member_until_it_heals)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "ddr");
    struct inbox inboxes[2];
    force_detour(nodes, inboxes);
    bed_put(nodes, "record");
    expect_traffic(&nodes[0], &inboxes[1]);
    expect_traffic(&nodes[1], &inboxes[0]);
    bed_run_for(bed, 2 * BED_SILENCE_MS);
    ck_assert(inboxes[0].downs == 1 && inboxes[1].downs == 1);

    bed_heal(bed);
    BED_UNTIL(bed, inboxes[0].ups == 2 && inboxes[1].ups == 2);
    nodes[2].paused = true;
    expect_traffic(&nodes[0], &inboxes[1]);
    ck_assert(inboxes[0].ups == 2 && !nodes[0].sessions_lost && !nodes[1].sessions_lost);
    bed_free(bed);
}
END_TEST

START_TEST(a_relay_passes_congestion_back_to_the_sender)
{
    enum { FRAME_BYTES = 64 << 10, TOO_MANY = 4096, IDLE_STEPS = 100 };
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "ddd");
    struct inbox inboxes[2];
    force_detour(nodes, inboxes);
    struct link *link = link_between(&nodes[0], &nodes[1]), *far_end = link_between(&nodes[1], &nodes[0]);
    link_stamp(far_end, cluster_db(nodes[1].cluster));
    uint32_t sent = 0;
    for (unsigned idle = 0; idle < IDLE_STEPS; idle++, bed_step(bed)) {
        ck_assert_uint_lt(sent, TOO_MANY);
        for (; !link_congested(link); idle = 0)
            send_numbered(link, sent++, FRAME_BYTES);
    }
    ck_assert_uint_eq(inboxes[1].frames, 0);
    link_release(far_end);
    BED_UNTIL(bed, inboxes[1].frames == sent && !link_congested(link));
    bed_free(bed);
}
END_TEST

START_TEST(a_detour_moves_to_another_member_when_its_relay_falls_silent)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "ddddd");
    struct inbox inboxes[2];
    force_detour(nodes, inboxes);
    uint64_t via = peer_find(nodes->cluster, cluster_self(nodes[1].cluster))->via;
    for (size_t i = 2; i < bed->count; i++)
        nodes[i].paused = cluster_self(nodes[i].cluster) == via;
    BED_UNTIL(bed, inboxes[0].ups == 2 && inboxes[1].ups == 2);
    expect_traffic(&nodes[0], &inboxes[1]);
    bed_free(bed);
}
END_TEST

START_TEST(a_bulk_link_that_alone_falls_silent_is_replaced_within_the_timeout)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "dd");
    struct inbox inbox;
    open_inbox(&inbox, nodes);
    uint64_t first_tick = nodes->cluster->ticks;
    stream_pause(link_between(nodes, &nodes[1])->stream);
    BED_UNTIL(bed, inbox.downs);
    ck_assert_uint_le(nodes->cluster->ticks - first_tick, SILENCE_TICKS + 2);
    BED_UNTIL(bed, inbox.ups);
    bed_free(bed);
}
END_TEST

START_TEST(the_link_to_a_node_that_is_not_ready_is_left_alone)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "ddr");
    for (size_t i = 0; i < 3; i++)
        bed_kill(&nodes[i]);
    bed_start(&nodes[0]);
    bed_start(&nodes[2]);
    struct inbox inbox;
    open_inbox(&inbox, nodes);
    BED_UNTIL(bed, inbox.ups);
    bed_run_for(bed, 5 * BED_SILENCE_MS);
    ck_assert(!cluster_ready(nodes[2].cluster));
    ck_assert_uint_eq(inbox.downs, 0);
    bed_free(bed);
}
END_TEST

/* A connection that says one thing, and notes the answer. */
struct caller {
    struct slice says;
    struct stream *stream;
    struct buf heard;
    bool ended;
};

static void speak(void *owner)
{
    struct caller *caller = owner;
    buf_put(stream_output(caller->stream), caller->says);
}

static size_t listen_to(void *owner, struct slice data)
{
    buf_put(&((struct caller *)owner)->heard, data);
    return data.size;
}

static void hang_up(void *owner, UNUSED const char *why)
{
    struct caller *caller = owner;
    caller->ended = true;
    stream_close(caller->stream);
}

/* Returns the refusal, if one came before the node closed the connection. */
static enum refusal call(struct bed_node *node, bool encrypted, struct slice says)
{
    static const struct stream_ops ops = {.on_ready = speak, .on_data = listen_to, .on_end = hang_up};
    struct psk psk = {.key = node->config.key};
    struct caller caller = {.says = says, .stream = stream_connect(node->bed->net, node->bind, node->address.port)};
    stream_start(caller.stream, encrypted ? psk_connection(&psk) : NULL, &ops, &caller);
    BED_UNTIL(node->bed, caller.ended);
    struct cursor c = cursor_over(buf_slice(&caller.heard));
    enum refusal refusal = cursor_u32(&c) == 2 && cursor_u8(&c) == FRAME_REFUSAL ? cursor_u8(&c) : REFUSAL_NONE;
    buf_deinit(&caller.heard);
    psk_deinit(&psk);
    return refusal;
}

static enum refusal greet(struct bed_node *node, bool encrypted, struct hello hello)
{
    struct buf frame = {0};
    size_t opened_at = buf_open_length(&frame);
    buf_u8(&frame, FRAME_HELLO);
    hello_encode(&hello, &frame);
    buf_close_length(&frame, opened_at);
    enum refusal refusal = call(node, encrypted, buf_slice(&frame));
    buf_deinit(&frame);
    return refusal;
}

START_TEST(a_hello_that_does_not_fit_is_refused_with_its_reason)
{
    struct bed *bed = bed_new();
    struct bed_node *node = bed_cluster(bed, "d");
    struct hello hello = {.protocol = WIRE_PROTOCOL,
                          .role = ROLE_BULK,
                          .cluster = cluster_id(node->cluster),
                          .node = 1,
                          .incarnation = 1,
                          .target = cluster_self(node->cluster),
                          .address = {"127.0.0.1", 1}};
    ck_assert_int_eq(greet(node, true, hello), REFUSAL_CROSSED);
    hello.target++;
    ck_assert_int_eq(greet(node, true, hello), REFUSAL_OTHER_NODE);
    struct hello detour = hello;
    detour.role = ROLE_DETOUR;
    detour.via = cluster_self(node->cluster);
    ck_assert_int_eq(greet(node, true, detour), REFUSAL_NO_ROUTE);
    hello.cluster++;
    ck_assert_int_eq(greet(node, true, hello), REFUSAL_OTHER_CLUSTER);
    hello.protocol++;
    ck_assert_int_eq(greet(node, true, hello), REFUSAL_PROTOCOL);
    ck_assert_int_eq(greet(node, false, hello), REFUSAL_NONE);
    bed_free(bed);
}
END_TEST

START_TEST(silent_and_garbled_connections_are_closed_and_disturb_nothing)
{
    struct bed *bed = bed_new();
    struct bed_node *nodes = bed_cluster(bed, "dd");
    struct inbox inbox;
    open_inbox(&inbox, nodes);
    ck_assert_int_eq(call(nodes, false, SLICE("")), REFUSAL_NONE);
    const struct slice garbled[] = {SLICE("\xFF\xFF\xFF\xFF"), SLICE("\0\0\0\0"), SLICE("\0\0\0\1\x20"),
                                    SLICE("\0\0\0\x09\x24\0\0\0\0\0\0\0\1")};
    for (size_t i = 0; i < COUNT_OF(garbled); i++)
        ck_assert_int_eq(call(nodes, true, garbled[i]), REFUSAL_NONE);
    bed_put(nodes, "after");
    ck_assert_uint_eq(inbox.downs, 0);
    bed_free(bed);
}
END_TEST

SUITE("links", frames_of_any_size_arrive_in_order_and_congestion_drains,
      a_frame_waits_until_the_receiver_has_applied_what_the_sender_had,
      a_malformed_frame_costs_the_bulk_link_but_no_session, a_hello_that_does_not_fit_is_refused_with_its_reason,
      silent_and_garbled_connections_are_closed_and_disturb_nothing,
      a_cut_link_runs_through_a_third_member_until_it_heals, a_relay_passes_congestion_back_to_the_sender,
      a_detour_moves_to_another_member_when_its_relay_falls_silent, the_link_to_a_node_that_is_not_ready_is_left_alone,
      a_bulk_link_that_alone_falls_silent_is_replaced_within_the_timeout)

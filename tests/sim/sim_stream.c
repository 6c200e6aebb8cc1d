/* A stream beside the queues: its publishers, lone readers and one consumer group, and what they are promised. */
#include "broker/queue/stream_arguments.h"
#include "tests/sim/sim.h"

#include <inttypes.h>

enum { MOST_PENDING = 64, MOST_MESSAGES = 1 << 16, RETAINED_BYTES = 4000 };

struct sent {
    const struct sim_node *publisher;
    bool confirmed, present;
};

/* What clients have seen at one offset. */
struct place {
    uint32_t serial;
    bool unflagged, finished;      /* By the group. */
    const struct sim_node *holder; /* Its member holds the message, or has acknowledged it. */
    uint32_t holder_era;
};

struct held {
    struct hold hold;
    uint64_t offset;
};

struct user {
    struct sim_node *node;
    struct handle *handle;
    struct consumer *consumer;
    struct handle_call consume;
    struct ring holds;
    bool member, paused, started;
    uint64_t next; /* Once a lone reader has started. */
};

struct site {
    struct sim_node *node;
    struct user users[3];
    struct publisher publisher;
    struct mnesia_call declare;
    struct handle_call rewind;
    struct timer act;
};

static struct {
    bool limited; /* It has retention. */
    struct site sites[SIM_NODES];
    struct ring sent, places; /* By serial from 1, and by offset. */
    bool auditing;
} stream;

static struct sent *sent_at(uint32_t serial)
{
    EXPECT(serial && serial <= stream.sent.count, "message %u was never published to the stream", serial);
    return RING_AT(&stream.sent, struct sent, serial - 1);
}

static struct place *place_at(uint64_t offset)
{
    EXPECT(offset < MOST_MESSAGES, "offset %" PRIu64 " is beyond all that was published", offset);
    while (stream.places.count <= offset)
        *RING_PUSH(&stream.places, struct place) = (struct place){0};
    return RING_AT(&stream.places, struct place, offset);
}

static struct handle *find(const struct sim_node *node)
{
    return queues_find(node->queues, SLICE("/"), SLICE(SIM_STREAM));
}

static void settle_first(struct user *user, enum settlement settlement)
{
    struct held held = *RING_AT(&user->holds, struct held, 0);
    struct place *place = place_at(held.offset);
    ring_pop(&user->holds);
    place->finished |= user->member && settlement == SETTLE_ACK;
    if (user->member && settlement != SETTLE_ACK && place->holder == user->node)
        place->holder = NULL;
    handle_settle(user->handle, held.hold, settlement);
}

static void check_share(const struct user *user, struct place *place, const struct delivery *delivery)
{
    const struct sim_node *holder = place->holder;
    EXPECT(delivery->redelivered || !place->unflagged, "the group got offset %" PRIu64 " again without the flag",
           delivery->offset);
    EXPECT(!sim.gentle || !holder || holder->victim || holder->era != place->holder_era || user->node->victim,
           "the group got offset %" PRIu64 " again although a surviving member had it", delivery->offset);
    place->unflagged |= !delivery->redelivered;
    place->holder = user->node;
    place->holder_era = user->node->era;
}

static void check_sequence(struct user *user, uint64_t offset)
{
    EXPECT(!user->started || offset == user->next || (stream.limited && offset > user->next),
           "a reader got offset %" PRIu64 " in place of %" PRIu64, offset, user->next);
    user->started = true;
    user->next = offset + 1;
}

static void on_delivery(void *owner, const struct delivery *delivery)
{
    struct user *user = owner;
    struct message message;
    uint32_t serial = 0;
    EXPECT(user->consumer && !user->paused && !user->consume.pending, "a stream delivered to the wrong consumer");
    EXPECT(message_decode(blob_slice(delivery->message), &message) && message.body.size >= sizeof serial,
           "a stream's delivery is malformed");
    memcpy(&serial, message.body.data, sizeof serial);
    TRACE("%s %u at offset %" PRIu64 "%s", user->member ? "shares" : "reads", serial, delivery->offset,
          delivery->redelivered ? ", redelivered" : "");
    struct place *place = place_at(delivery->offset);
    EXPECT(!place->serial || place->serial == serial, "offset %" PRIu64 " had message %u and now has %u",
           delivery->offset, place->serial, serial);
    place->serial = serial;
    sent_at(serial)->present |= stream.auditing;
    if (user->member)
        check_share(user, place, delivery);
    else
        check_sequence(user, delivery->offset);
    *RING_PUSH(&user->holds, struct held) = (struct held){delivery->hold, delivery->offset};
    if (stream.auditing || sim_one_in(2))
        settle_first(user, SETTLE_ACK);
}

static void on_cancel(void *owner)
{
    struct user *user = owner;
    user->consumer = NULL;
    oracle_disturbed(user->node, "a stream's consumer was cancelled");
}

static void on_consuming(struct handle_call *call, const struct handle_reply *reply)
{
    struct user *user = CONTAINER_OF(call, struct user, consume);
    if (!reply->error)
        return;
    user->consumer = NULL;
    oracle_disturbed(user->node, reply->error->text);
}

static void leave(struct user *user)
{
    handle_abandon(&user->consume);
    if (user->consumer)
        consumer_cancel(user->consumer, NULL);
    user->consumer = NULL;
}

static void consume(struct user *user, const char *start)
{
    struct buf arguments = {0};
    if (user->member)
        table_put_text(&arguments, SLICE(ARGUMENT_GROUP), SLICE("group"));
    table_put_text(&arguments, SLICE(ARGUMENT_OFFSET), slice_from(start));
    user->handle = user->handle ? user->handle : handle_ref(find(user->node));
    user->paused = false;
    user->started = strcmp(start, "first") == 0;
    user->next = 0;
    TRACE("%s the stream at %s", user->member ? "joins" : "reads", start);
    user->consumer = handle_consume(user->handle,
                                    &(struct consumer_options){.prefetch = 1 + (uint32_t)sim_below(20),
                                                               .arguments = buf_slice(&arguments),
                                                               .owner = user,
                                                               .on_delivery = on_delivery,
                                                               .on_cancel = on_cancel},
                                    &user->consume);
    buf_deinit(&arguments);
}

static void use(struct user *user)
{
    static const char *const starts[] = {"first", "last", "next", "1s"};
    uint64_t dice = sim_below(16);
    if (!user->consumer && dice < 8)
        consume(user, starts[user->member ? 0 : sim_below(COUNT_OF(starts))]);
    else if (user->consumer && (user->paused || dice == 0))
        consumer_pause(user->consumer, user->paused = !user->paused);
    else if (dice == 1)
        leave(user);
    for (uint64_t count = sim_below(8); count && user->holds.count; count--)
        settle_first(user, sim_one_in(8) ? SETTLE_REQUEUE : SETTLE_ACK);
}

static void on_outcome(struct publisher *publisher, uint64_t token, UNUSED struct blob *message, enum outcome outcome)
{
    struct site *site = CONTAINER_OF(publisher, struct site, publisher);
    site->node->pending--;
    TRACE("%" PRIu64 " is %s by the stream", token, outcome == OUTCOME_ACCEPTED ? "confirmed" : "refused");
    sent_at((uint32_t)token)->confirmed = outcome == OUTCOME_ACCEPTED;
    if (outcome != OUTCOME_ACCEPTED)
        oracle_disturbed(site->node, "a publish to the stream was refused");
}

static uint32_t publish(struct site *site)
{
    static uint8_t body[600];
    *RING_PUSH(&stream.sent, struct sent) = (struct sent){.publisher = site->node};
    uint32_t serial = stream.sent.count;
    memcpy(body, &serial, sizeof serial);
    struct slice bytes = slice_of(body, sizeof serial + sim_below(sim_one_in(8) ? sizeof body - sizeof serial : 40));
    struct blob *message = message_encode(NULL, &(struct message){.properties = SLICE("\0\0"), .body = bytes});
    TRACE("publishes %u to the stream", serial);
    site->node->pending++;
    enum outcome outcome = handle_publish(find(site->node), message, false, &site->publisher, serial);
    if (outcome != OUTCOME_PENDING)
        on_outcome(&site->publisher, serial, message, outcome);
    blob_unref(message);
    return serial;
}

static void on_declared(UNUSED struct mnesia_call *call, UNUSED enum mnesia_result result)
{
}

static void on_rewound(UNUSED struct handle_call *call, UNUSED const struct handle_reply *reply)
{
}

static void declare(struct site *site)
{
    struct buf arguments = {0};
    struct error error;
    table_put_text(&arguments, SLICE("x-queue-type"), SLICE("stream"));
    if (stream.limited)
        table_put_integer(&arguments, SLICE("x-max-length-bytes"), RETAINED_BYTES);
    struct queue_spec spec = {SLICE("/"), SLICE(SIM_STREAM), buf_slice(&arguments), .durable = true};
    struct mnesia_txn *txn = mnesia_txn_new();
    EXPECT(queues_declare(site->node->queues, &spec, txn, &error), "%s", error.text);
    mnesia_submit(cluster_db(site->node->cluster), txn, MNESIA_WAIT_EVERYWHERE, &site->declare);
    buf_deinit(&arguments);
}

static void rewind_group(struct site *site)
{
    struct buf arguments = {0};
    TRACE("rewinds the group");
    table_put_text(&arguments, SLICE(ARGUMENT_GROUP), SLICE("group"));
    table_put_text(&arguments, SLICE(ARGUMENT_OFFSET), SLICE("first"));
    handle_rewind_group(find(site->node), buf_slice(&arguments), &site->rewind);
    buf_deinit(&arguments);
}

static void act(struct timer *timer)
{
    struct site *site = CONTAINER_OF(timer, struct site, act);
    if (!sim.loaded || !find(site->node))
        return;
    for (uint64_t count = sim_below(4); count && site->node->pending < MOST_PENDING; count--)
        publish(site);
    use(&site->users[sim_below(COUNT_OF(site->users))]);
    if (!sim.gentle && !site->rewind.pending && sim_one_in(200))
        rewind_group(site);
    timer_start(&site->node->machine.loop, timer, 1 + sim_below(sim.now_us < sim.busy_until_us ? 4 : 3000), act);
}

void sim_stream_wake(struct sim_node *node)
{
    struct site *site = &stream.sites[node->index];
    if (sim.streaming)
        timer_start(&node->machine.loop, &site->act, sim_below(3), act);
}

void sim_stream_open(struct sim_node *node)
{
    struct site *site = &stream.sites[node->index];
    site->node = node;
    site->publisher.on_outcome = on_outcome;
    site->declare.done = on_declared;
    site->rewind.done = on_rewound;
    for (size_t i = 0; i < COUNT_OF(site->users); i++)
        site->users[i] = (struct user){.node = node, .consume.done = on_consuming, .member = i > 0};
    sim_stream_wake(node);
}

void sim_stream_close(struct sim_node *node)
{
    struct site *site = &stream.sites[node->index];
    for (struct user *user = site->users; user < site->users + COUNT_OF(site->users); user++) {
        leave(user);
        while (user->holds.count)
            settle_first(user, SETTLE_REQUEUE);
        ring_deinit(&user->holds);
        if (user->handle)
            handle_unref(user->handle);
        user->handle = NULL;
    }
    mnesia_abandon(&site->declare);
    handle_abandon(&site->rewind);
    timer_stop(&site->act);
}

struct sim_node *sim_stream_master(void)
{
    each_node(node) {
        struct handle_placement placement;
        const struct handle *handle = node->queues ? find(node) : NULL;
        if (handle)
            handle_placement(handle, &placement);
        if (handle && placement.copies[0].node == node->id)
            return node;
    }
    return NULL;
}

const char *sim_stream_obstacle(void)
{
    const struct sim_node *master = sim_stream_master();
    struct site *site = &stream.sites[sim.seed % sim.node_count];
    if (!master && !site->declare.pending && !find(sim_as(site->node)))
        declare(site);
    if (!master)
        return "the stream has no master";
    struct handle_placement placement;
    handle_placement(find(master), &placement);
    size_t synchronised = 0;
    for (size_t i = 0; i < placement.count; i++)
        synchronised += placement.copies[i].synchronised;
    return synchronised == placement.count && synchronised == min_u64(sim.node_count, 3) ? NULL
                                                                                         : "the stream lacks a copy";
}

void sim_stream_begin(void)
{
    sim.streaming = true;
    stream.limited = sim_one_in(4);
}

/* The last message to be published, which the audit waits for. */
static uint32_t last_serial;

static const char *audit_obstacle(void)
{
    struct site *site = &stream.sites[sim.seed % sim.node_count];
    struct group_facts group;
    size_t position = 0;
    for (size_t i = 0; i < 2; i++)
        if (!site->users[i].consumer && sim_as(site->node))
            consume(&site->users[i], "first");
    if (!site->node->pending && !(last_serial && sent_at(last_serial)->confirmed) && sim_as(site->node))
        last_serial = publish(site);
    if (!sent_at(last_serial)->present || !sim_stream_master() ||
        !handle_next_group(find(sim_stream_master()), &position, &group))
        return "the stream's last message is not delivered";
    return group.lag || site->users[0].next != group.next_offset ? "the stream is not read to its end" : NULL;
}

void sim_stream_audit(uint64_t limit_us)
{
    stream.auditing = true;
    last_serial = 0;
    sim_await(audit_obstacle, limit_us);
    uint32_t last[SIM_NODES] = {0};
    EXPECT(stream.sites[sim.seed % sim.node_count].users[0].next == stream.places.count,
           "an offset that was seen is gone");
    for (uint64_t offset = 0; offset < stream.places.count && !stream.limited; offset++) {
        const struct place *place = place_at(offset);
        size_t publisher = sent_at(place->serial)->publisher->index;
        EXPECT(place->finished, "the group never got offset %" PRIu64, offset);
        EXPECT(!sim.gentle || sim.nodes[publisher].era || place->serial > last[publisher],
               "message %u is in the stream twice, or out of order", place->serial);
        last[publisher] = place->serial;
    }
    for (uint32_t serial = 1; serial <= stream.sent.count && !stream.limited; serial++)
        EXPECT(sent_at(serial)->present || !sent_at(serial)->confirmed, "the stream has lost message %u", serial);
}

void sim_stream_reset(void)
{
    ring_deinit(&stream.sent);
    ring_deinit(&stream.places);
    memset(&stream, 0, sizeof stream);
}

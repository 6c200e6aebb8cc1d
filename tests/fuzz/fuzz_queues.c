/* Mirror and handle frames, between two nodes with real queues and stores. Each node is the master of one mirrored
 * queue and the slave of the other. The input is a list of steps: clients act, time passes, the link or a session is
 * lost, and frames are altered on their way. So a bad frame has a valid stream or token, and meets any state.
 * In an input of odd length, the second queue is a stream.
 *
 * This file stands in for cluster.h. The two nodes share one loop and one replica of the tables. */
#include "broker/queue/handle.h"
#include "broker/queue/stream_arguments.h"
#include "broker/store/tables.h"
#include "cluster/lifecycle.h"
#include "common/ring.h"
#include "mnesia-lite/engine.h"
#include "tests/store/fake_loop.h"
#include "tests/support/fake_disk.h"

enum { NODES = 2, FRAME_HEAD_BYTES = 14, MOST_STEPS = 200, SETTLING_PASSES = 12, SEGMENT_BYTES = 64 << 10 };

#define VHOST SLICE("/")

/* Frames, each a length, a service and a payload. */
struct link {
    struct buf frames;
    size_t frame_at;
    bool congested;
};

/* One node's use of one queue. */
struct client {
    struct handle *handle;
    struct consumer *consumer;
    struct handle_call consume, request;
    bool no_ack;
    struct ring holds;
};

struct cluster {
    struct world *world;
    struct member member;
    struct link link; /* To the other node. */
    struct list watchers;
    struct {
        bool (*on_frame)(void *owner, uint64_t node, struct slice frame);
        void *owner;
    } servers[LINK_SERVICES];

    struct fake_disk *disk;
    struct store *store;
    struct queues *queues;
    struct client clients[NODES];
};

struct world {
    struct loop loop;
    struct mnesia db;
    struct cluster nodes[NODES];
    json_t *policy;
    uint64_t sessions;
    bool linked;
    struct publisher publisher;
    size_t unanswered; /* Publishes. */
};

struct mnesia *cluster_db(const struct cluster *cluster)
{
    return &cluster->world->db;
}

uint64_t cluster_self(const struct cluster *cluster)
{
    return cluster->member.id;
}

uint64_t cluster_incarnation(const struct cluster *cluster)
{
    return cluster->member.incarnation;
}

uint64_t cluster_session(const struct cluster *cluster)
{
    return cluster->member.session;
}

bool cluster_leading(const struct cluster *cluster)
{
    return cluster == cluster->world->nodes;
}

uint32_t cluster_feature_level(UNUSED const struct cluster *cluster)
{
    return UINT32_MAX;
}

size_t cluster_size(UNUSED const struct cluster *cluster)
{
    return NODES;
}

const struct member *cluster_member_at(const struct cluster *cluster, size_t index)
{
    return index < NODES ? &cluster->world->nodes[index].member : NULL;
}

const struct member *cluster_member(const struct cluster *cluster, uint64_t id)
{
    return cluster_member_at(cluster, id - 1);
}

const struct member *cluster_find(UNUSED const struct cluster *cluster, UNUSED const char *name)
{
    return NULL;
}

struct mnesia_ref cluster_session_ref(const struct cluster *cluster)
{
    return (struct mnesia_ref){TABLE_SESSIONS, slice_of(&cluster->member.session, sizeof cluster->member.session)};
}

struct mnesia_ref cluster_uptime_ref(UNUSED const struct cluster *cluster)
{
    return (struct mnesia_ref){TABLE_VHOSTS, VHOST};
}

void cluster_watch(struct cluster *cluster, struct cluster_watcher *watcher)
{
    list_push(&cluster->watchers, &watcher->link);
}

void cluster_unwatch(struct cluster_watcher *watcher)
{
    list_remove(&watcher->link);
}

void cluster_serve(struct cluster *cluster, enum link_service service,
                   bool (*on_frame)(void *owner, uint64_t node, struct slice frame), void *owner)
{
    cluster->servers[service].on_frame = on_frame;
    cluster->servers[service].owner = owner;
}

static struct cluster *other(const struct cluster *node)
{
    return &node->world->nodes[node->member.id % NODES];
}

struct link *cluster_link(const struct cluster *cluster, uint64_t node)
{
    struct cluster *peer = other(cluster);
    return cluster->world->linked && node == peer->member.id ? &other(peer)->link : NULL;
}

struct buf *link_begin(struct link *link, enum link_service service)
{
    link->frame_at = buf_open_length(&link->frames);
    buf_u8(&link->frames, (uint8_t)service);
    return &link->frames;
}

void link_end(struct link *link)
{
    buf_close_length(&link->frames, link->frame_at);
}

bool link_congested(struct link *link)
{
    return link->congested;
}

#define TELL(node, callback, ...)                                                           \
    list_each(item, &(node)->watchers) {                                                    \
        struct cluster_watcher *watcher = CONTAINER_OF(item, struct cluster_watcher, link); \
        if (watcher->callback)                                                              \
            watcher->callback(__VA_ARGS__);                                                 \
    }

static void set_linked(struct world *world, bool up)
{
    world->linked = up;
    for (struct cluster *node = world->nodes; node < world->nodes + NODES; node++) {
        node->link.frames.size = 0;
        node->link.congested = false;
    }
    for (struct cluster *node = world->nodes; node < world->nodes + NODES; node++)
        TELL(node, on_link, watcher, other(node)->member.id, up)
}

static void run_tables(struct world *world)
{
    struct engine_write write;
    world->db.raft.now_ms = loop_now_ms(&world->loop);
    engine_run(&world->db);
    if (engine_begin_write(&world->db, true, &write))
        engine_end_write(&world->db, &write, true);
}

static void on_committed(UNUSED struct mnesia_call *call, enum mnesia_result result)
{
    ASSERT(result == MNESIA_OK);
}

static void commit(struct world *world, struct mnesia_txn *txn)
{
    struct mnesia_call call = {.done = on_committed};
    mnesia_submit(&world->db, txn, MNESIA_WAIT_HERE, &call);
    while (call.pending) {
        world->loop.now_ms++;
        run_tables(world);
    }
}

static void toggle_session(struct cluster *node)
{
    uint64_t session = node->member.session ? 0 : ++node->world->sessions;
    struct mnesia_txn *txn = mnesia_txn_new();
    if (session)
        mnesia_put(txn, TABLE_SESSIONS, slice_of(&session, sizeof session), SLICE(""), NULL);
    else
        mnesia_delete(txn, TABLE_SESSIONS, cluster_session_ref(node).key);
    commit(node->world, txn);
    node->member.session = session;
    if (!node->member.session)
        TELL(node, on_session_lost, watcher)
    TELL(node, on_members, watcher)
    TELL(other(node), on_members, watcher)
}

/* Gives the node's frames to the other. Each is a block of its own, so that a read past its end is caught. */
static void carry(struct cluster *from)
{
    struct buf frames = from->link.frames;
    from->link.frames = (struct buf){0};
    const struct cluster *to = other(from);
    bool valid = true;
    for (struct cursor c = cursor_over(buf_slice(&frames)); valid && cursor_left(&c);) {
        struct cursor frame = cursor_over(cursor_longstr(&c));
        uint8_t service = cursor_u8(&frame);
        struct slice payload = slice_copy(cursor_rest(&frame));
        valid = service < LINK_SERVICES && to->servers[service].on_frame &&
                to->servers[service].on_frame(to->servers[service].owner, from->member.id, payload);
        slice_free(payload);
    }
    buf_deinit(&frames);
    if (!valid) {
        set_linked(from->world, false);
        set_linked(from->world, true);
    }
}

static void pass(struct world *world, uint64_t elapsed_ms)
{
    carry(&world->nodes[0]);
    carry(&world->nodes[1]);
    run_tables(world);
    fake_loop_pass(&world->loop, elapsed_ms);
}

static void settle(struct world *world)
{
    for (unsigned i = 0; i < SETTLING_PASSES; i++)
        pass(world, 1);
}

enum alteration { ALTER_BYTE, ALTER_TAIL, ALTER_LOSE, ALTER_REPEAT, ALTER_FOLLOW, ALTERATIONS };

static void put_altered(struct buf *out, struct slice frame, struct cursor *c)
{
    enum alteration alteration = cursor_u8(c) % ALTERATIONS;
    if (alteration == ALTER_LOSE)
        return;
    if (alteration >= ALTER_REPEAT)
        buf_longstr(out, frame);
    size_t opened_at = buf_open_length(out);
    buf_put(out, frame);
    if (alteration == ALTER_BYTE) {
        size_t at = cursor_u8(c) % frame.size;
        out->data[opened_at + at] ^= cursor_u8(c);
    } else if (alteration == ALTER_TAIL) {
        out->size = opened_at + 1 + cursor_u8(c) % frame.size;
        buf_put(out, cursor_shortstr(c));
    } else if (alteration == ALTER_FOLLOW && frame.size >= FRAME_HEAD_BYTES) {
        /* Any kind of frame, with the queue and the stream or token of this one. */
        out->data[opened_at + 1] = cursor_u8(c);
        out->size = opened_at + FRAME_HEAD_BYTES;
        buf_put(out, cursor_shortstr(c));
    }
    buf_close_length(out, opened_at);
}

static void alter(struct link *link, struct cursor *c)
{
    struct buf altered = {0};
    struct cursor frames = cursor_over(buf_slice(&link->frames));
    for (int skip = cursor_u8(c) % 8; cursor_left(&frames); skip--) {
        struct slice frame = cursor_longstr(&frames);
        if (skip == 0 || (skip > 0 && !cursor_left(&frames)))
            put_altered(&altered, frame, c);
        else
            buf_longstr(&altered, frame);
    }
    buf_deinit(&link->frames);
    link->frames = altered;
}

static void on_outcome(struct publisher *publisher, UNUSED uint64_t token, UNUSED struct blob *message,
                       UNUSED enum outcome outcome)
{
    struct world *world = CONTAINER_OF(publisher, struct world, publisher);
    ASSERT(world->unanswered > 0);
    world->unanswered--;
}

/* The sessions decode what they are given without checking it again. */
static void check_message(const struct delivery *delivery)
{
    struct message message;
    bool valid = message_decode(blob_slice(delivery->message), &message);
    ASSERT(valid);
}

static void on_delivery(void *owner, const struct delivery *delivery)
{
    struct client *client = owner;
    check_message(delivery);
    if (!client->no_ack)
        *RING_PUSH(&client->holds, struct hold) = delivery->hold;
}

static void on_cancel(void *owner)
{
    ((struct client *)owner)->consumer = NULL;
}

static void on_consuming(struct handle_call *call, const struct handle_reply *reply)
{
    if (reply->error)
        on_cancel(CONTAINER_OF(call, struct client, consume));
}

static void on_reply(struct handle_call *call, const struct handle_reply *reply)
{
    if (reply->error || !reply->delivery)
        return;
    check_message(reply->delivery);
    *RING_PUSH(&CONTAINER_OF(call, struct client, request)->holds, struct hold) = reply->delivery->hold;
}

static void publish(struct world *world, const struct client *client, uint8_t choice)
{
    struct blob *message = message_encode(NULL, &(struct message){.properties = SLICE("\0\0"),
                                                                  .body = SLICE("body"),
                                                                  .ttl_ms = 5,
                                                                  .priority = choice >> 6,
                                                                  .persistent = choice & 1,
                                                                  .expires = choice & 2});
    ASSERT(message);
    world->unanswered += handle_publish(client->handle, message, choice & 4, &world->publisher, 0) == OUTCOME_PENDING;
    blob_unref(message);
}

static void stop_consuming(struct client *client)
{
    handle_abandon(&client->consume);
    if (client->consumer)
        consumer_cancel(client->consumer, NULL);
    client->consumer = NULL;
}

/* For a stream. Release with buf_deinit. */
static struct buf stream_arguments(uint8_t choice, bool grouped)
{
    static const char *const starts[] = {"first", "last", "next", "1s"};
    struct buf arguments = {0};
    table_put_text(&arguments, SLICE(ARGUMENT_OFFSET), slice_from(starts[choice >> 4 & 3]));
    if (grouped)
        table_put_text(&arguments, SLICE(ARGUMENT_GROUP), SLICE("g"));
    return arguments;
}

static void consume(struct client *client, uint8_t choice)
{
    stop_consuming(client);
    client->no_ack = choice & 1;
    struct buf arguments = stream_arguments(choice, choice & 8);
    struct consumer_options options = {.prefetch = choice >> 6,
                                       .arguments = buf_slice(&arguments),
                                       .no_ack = client->no_ack,
                                       .exclusive = choice & 2,
                                       .cancel_on_failover = choice & 4,
                                       .owner = client,
                                       .on_delivery = on_delivery,
                                       .on_cancel = on_cancel};
    client->consumer = handle_consume(client->handle, &options, &client->consume);
    buf_deinit(&arguments);
}

static void steer_group(struct client *client, uint8_t choice)
{
    struct buf arguments = stream_arguments(choice, true);
    (choice & 1 ? handle_rewind_group : handle_delete_group)(client->handle, buf_slice(&arguments), &client->request);
    buf_deinit(&arguments);
}

static void request(struct client *client, uint8_t choice)
{
    handle_abandon(&client->request);
    if (choice & 128)
        steer_group(client, choice);
    else if (choice % 4 == 0)
        handle_get(client->handle, false, &client->request);
    else if (choice % 4 == 1)
        handle_inspect(client->handle, choice & 4, &client->request);
    else if (choice % 4 == 2)
        handle_purge(client->handle, &client->request);
    else
        handle_delete(client->handle, choice & 4, choice & 8, &client->request);
}

enum step {
    STEP_PASS,
    STEP_SETTLE,
    STEP_WAIT,
    STEP_ALTER,
    STEP_LINK,
    STEP_CONGEST,
    STEP_SESSION,
    STEP_MOVE,
    STEP_PUBLISH,
    STEP_CONSUME,
    STEP_CANCEL,
    STEP_PAUSE,
    STEP_ACK,
    STEP_REQUEST,
    STEP_COUNT,
};

/* A step's octet also picks the node and the queue. */
static void take_step(struct world *world, struct cursor *c)
{
    uint8_t octet = cursor_u8(c);
    struct cluster *node = &world->nodes[octet & 1];
    struct client *client = &node->clients[octet >> 1 & 1];
    switch ((octet >> 2) % STEP_COUNT) {
    case STEP_PASS:
        pass(world, 1);
        break;
    case STEP_SETTLE:
        settle(world);
        break;
    case STEP_WAIT:
        pass(world, UINT64_C(200) * cursor_u8(c));
        break;
    case STEP_ALTER:
        alter(&node->link, c);
        break;
    case STEP_LINK:
        set_linked(world, !world->linked);
        break;
    case STEP_CONGEST:
        node->link.congested = !node->link.congested;
        if (!node->link.congested && world->linked)
            TELL(node, on_drain, watcher, other(node)->member.id)
        break;
    case STEP_SESSION:
        toggle_session(node);
        break;
    case STEP_MOVE:
        handle_move(client->handle, other(node)->member.id);
        break;
    case STEP_PUBLISH:
        publish(world, client, cursor_u8(c));
        break;
    case STEP_CONSUME:
        consume(client, cursor_u8(c));
        break;
    case STEP_CANCEL:
        stop_consuming(client);
        break;
    case STEP_PAUSE:
        if (client->consumer)
            consumer_pause(client->consumer, cursor_u8(c) & 1);
        break;
    case STEP_ACK:
        if (client->holds.count) {
            handle_settle(client->handle, *RING_AT(&client->holds, struct hold, 0), cursor_u8(c) % (SETTLE_UNSEEN + 1));
            ring_pop(&client->holds);
        }
        break;
    default:
        request(client, cursor_u8(c));
    }
}

static struct slice queue_name(size_t index)
{
    return index ? SLICE("plain") : SLICE("ranked");
}

static struct queue_policy find_policy(void *owner, UNUSED struct slice vhost, UNUSED struct slice name,
                                       UNUSED enum queue_kind kind)
{
    return (struct queue_policy){.user = ((struct cluster *)owner)->world->policy};
}

/* The first queue's dead letters go to the second. */
static size_t route(void *owner, UNUSED struct slice vhost, UNUSED const struct message *message,
                    struct handle *const **targets)
{
    struct client *client = &((struct cluster *)owner)->clients[1];
    *targets = &client->handle;
    return client->handle && !handle_deleted(client->handle);
}

static void open_node(struct world *world, size_t index)
{
    static const struct log quiet = {.level = LOG_LEVEL_NONE};
    struct cluster *node = &world->nodes[index];
    struct error error;
    node->disk = fake_disk_new(index);
    struct store_options options = {
        .directory = "fake", .segment_bytes = SEGMENT_BYTES, .disk = fake_disk_interface(node->disk)};
    node->store = store_open(&world->loop, &quiet, &options, &error);
    ASSERT(node->store);
    node->queues = queues_new(&(struct queues_options){.loop = &world->loop,
                                                       .log = &quiet,
                                                       .cluster = node,
                                                       .store = node->store,
                                                       .owner = node,
                                                       .find_policy = find_policy,
                                                       .route = route});
}

static void declare_queues(struct world *world, bool streaming)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    struct buf arguments = {0}, second = {0};
    struct error error;
    mnesia_put(txn, TABLE_VHOSTS, VHOST, SLICE(""), NULL);
    table_put_integer(&arguments, SLICE("x-max-priority"), 2);
    table_put_integer(&arguments, SLICE("x-max-length"), 4);
    table_put_text(&arguments, SLICE("x-dead-letter-exchange"), SLICE("dead"));
    if (streaming) {
        table_put_text(&second, SLICE("x-queue-type"), SLICE("stream"));
        table_put_text(&second, SLICE("x-max-age"), SLICE("20s"));
        table_put_integer(&second, SLICE("x-max-length-bytes"), 100);
    }
    for (size_t i = 0; i < NODES; i++) {
        struct queue_spec spec = {VHOST, queue_name(i), buf_slice(i ? &second : &arguments), .durable = true};
        bool valid = queues_declare(world->nodes[i].queues, &spec, txn, &error);
        ASSERT(valid);
    }
    buf_deinit(&arguments);
    buf_deinit(&second);
    commit(world, txn);
    settle(world);
    for (struct cluster *node = world->nodes; node < world->nodes + NODES; node++)
        for (size_t i = 0; i < NODES; i++)
            node->clients[i] = (struct client){.handle = handle_ref(queues_find(node->queues, VHOST, queue_name(i))),
                                               .consume.done = on_consuming,
                                               .request.done = on_reply};
}

static size_t plan(UNUSED void *owner, UNUSED struct replica_wish wishes[REPLICA_MAX_SEATS])
{
    return 0;
}

static void wake(UNUSED struct mnesia *db)
{
}

static uint64_t clock_ms(const struct mnesia *db)
{
    return loop_now_ms(&CONTAINER_OF(db, struct world, db)->loop);
}

static void open_world(struct world *world)
{
    *world = (struct world){
        .policy = json_pack("{ss}", "ha-mode", "all"), .linked = true, .publisher.on_outcome = on_outcome};
    fake_loop_init(&world->loop, 1);
    engine_init(&world->db, &(struct engine_setup){.node = 1,
                                                   .incarnation = 1,
                                                   .tuning = engine_default_tuning(),
                                                   .hooks.plan = plan,
                                                   .wake = wake,
                                                   .clock_ms = clock_ms});
    engine_found(&world->db);
    for (size_t i = 0; i < NODES; i++) {
        world->nodes[i] = (struct cluster){.world = world, .member = {.id = i + 1, .incarnation = 1, .name = "n"}};
        list_init(&world->nodes[i].watchers);
    }
    for (size_t i = 0; i < NODES; i++) {
        toggle_session(&world->nodes[i]);
        open_node(world, i);
    }
}

static void close_node(struct cluster *node)
{
    for (struct client *client = node->clients; client < node->clients + NODES; client++) {
        stop_consuming(client);
        handle_abandon(&client->request);
        ring_deinit(&client->holds);
        handle_unref(client->handle);
    }
    queues_free(node->queues);
    store_close(node->store);
    fake_disk_free(node->disk);
    buf_deinit(&node->link.frames);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct world world;
    open_world(&world);
    declare_queues(&world, size % 2);
    struct cursor c = cursor_over(slice_of(data, size));
    for (unsigned steps = 0; cursor_left(&c) && steps < MOST_STEPS; steps++)
        take_step(&world, &c);
    settle(&world);
    for (size_t i = 0; i < NODES; i++)
        close_node(&world.nodes[i]);
    engine_deinit(&world.db);
    json_decref(world.policy);
    return 0;
}

/* Clients that use queues at random through their handles, and tell the oracle all that they do and see. */
#include "broker/amqp/table.h"
#include "broker/store/tables.h"
#include "tests/sim/sim.h"

enum { MOST_PENDING = 48, MOST_HOLDS = 24 };

struct held {
    struct hold hold;
    uint32_t serial;
};

static void settle(struct sim_client *client, struct held held, enum settlement settlement)
{
    oracle_settle(client, held.serial, settlement);
    handle_settle(client->handle, held.hold, settlement);
}

static void settle_some(struct sim_client *client)
{
    uint64_t dice = sim_below(10);
    enum settlement settlement = dice < 6                                ? SETTLE_ACK
                                 : dice < 8 && client->slot != DEAD_SLOT ? SETTLE_REJECT
                                                                         : SETTLE_REQUEUE;
    for (uint64_t count = 1 + sim_below(4); count && client->holds.count; count--) {
        struct held *first = RING_AT(&client->holds, struct held, 0);
        struct held *chosen =
            sim_one_in(3) ? RING_AT(&client->holds, struct held, sim_below(client->holds.count)) : first;
        struct held held = *chosen;
        *chosen = *first;
        ring_pop(&client->holds);
        settle(client, held, settlement);
    }
}

static void take(struct sim_client *client, const struct delivery *delivery, bool no_ack)
{
    struct held held = {delivery->hold, oracle_delivery(client, delivery)};
    if (no_ack)
        oracle_settle(client, held.serial, SETTLE_ACK);
    else if (sim.draining || client->holds.count >= MOST_HOLDS || (!sim.plain && sim_one_in(4)))
        settle(client, held, SETTLE_ACK);
    else
        *RING_PUSH(&client->holds, struct held) = held;
}

static void on_delivery(void *owner, const struct delivery *delivery)
{
    struct sim_client *client = owner;
    EXPECT(client->consumer && !client->paused && !client->consume.pending, "a delivery came to the wrong consumer");
    take(client, delivery, client->no_ack);
    /* Nothing is added or requeued by then, so ids show the order of delivery. */
    if (sim.draining && client->slot != DEAD_SLOT && !sim.rotten) {
        EXPECT(delivery->hold.id > client->drained_id, "a queue delivered out of order");
        client->drained_id = delivery->hold.id;
    }
}

static void on_cancel(void *owner)
{
    struct sim_client *client = owner;
    client->consumer = NULL;
    oracle_disturbed(client->node, "a consumer was cancelled");
}

static bool succeeded(const struct sim_client *client, const struct handle_reply *reply)
{
    if (reply->error)
        oracle_refusal(client, reply->error->text);
    return !reply->error;
}

static void on_consuming(struct handle_call *call, const struct handle_reply *reply)
{
    struct sim_client *client = CONTAINER_OF(call, struct sim_client, consume);
    if (!succeeded(client, reply))
        client->consumer = NULL;
}

static void on_got(struct handle_call *call, const struct handle_reply *reply)
{
    struct sim_client *client = CONTAINER_OF(call, struct sim_client, get);
    if (succeeded(client, reply) && reply->delivery)
        take(client, reply->delivery, client->getting_no_ack);
}

static void on_purged(struct handle_call *call, const struct handle_reply *reply)
{
    struct sim_client *client = CONTAINER_OF(call, struct sim_client, purge);
    if (succeeded(client, reply))
        oracle_purge(client, false);
}

static void on_other(struct handle_call *call, const struct handle_reply *reply)
{
    succeeded(CONTAINER_OF(call, struct sim_client, other), reply);
}

static void cancel(struct sim_client *client, struct handle_call *call)
{
    TRACE("cancels on %.*s", SLICE_ARGS(sim.slots[client->slot].name));
    handle_abandon(&client->consume);
    consumer_cancel(client->consumer, call);
    client->consumer = NULL;
}

static void close_client(struct sim_client *client)
{
    if (!client->handle)
        return;
    if (client->consumer)
        cancel(client, NULL);
    handle_abandon(&client->get);
    handle_abandon(&client->purge);
    handle_abandon(&client->other);
    sim_client_settle_all(client, SETTLE_REQUEUE);
    ring_deinit(&client->holds);
    handle_unref(client->handle);
    client->handle = NULL;
}

static bool look_up(struct sim_client *client)
{
    struct handle *handle = sim_node_find(client->node, client->slot);
    if (handle != client->handle) {
        close_client(client);
        client->handle = handle ? handle_ref(handle) : NULL;
    }
    return handle;
}

static void on_declared(struct mnesia_call *call, enum mnesia_result result)
{
    const struct sim_client *client = CONTAINER_OF(call, struct sim_client, declare);
    if (result == MNESIA_OK)
        oracle_declared(client);
}

void sim_choose_queue(size_t index)
{
    struct sim_slot *slot = &sim.slots[index];
    slot->durable = index == DEAD_SLOT || !sim_one_in(6);
    slot->quorum = slot->durable && sim_one_in(6);
    slot->auto_delete = index == SIM_SLOTS - 1 && !slot->quorum && sim_one_in(5);
    if (slot->quorum)
        table_put_text(&slot->arguments, SLICE("x-queue-type"), SLICE("quorum"));
    else if (sim_one_in(3))
        table_put_integer(&slot->arguments, SLICE("x-max-priority"), 2);
    if (sim_one_in(2))
        table_put_text(&slot->arguments, SLICE("x-queue-leader-locator"), SLICE("random"));
    if (index == DEAD_SLOT) {
        table_put_integer(&slot->arguments, SLICE("x-delivery-limit"), -1);
        return;
    }
    table_put_text(&slot->arguments, SLICE("x-dead-letter-exchange"), SLICE("dead"));
    if (sim_one_in(8))
        table_put_bool(&slot->arguments, SLICE("x-single-active-consumer"), true);
    if (sim_one_in(6))
        table_put_integer(&slot->arguments, SLICE("x-max-length"), 8);
    if (!sim.gentle && sim_one_in(2))
        table_put_text(&slot->arguments, SLICE("x-overflow"), SLICE("reject-publish"));
}

void sim_client_declare(struct sim_client *client)
{
    const struct sim_slot *slot = &sim.slots[client->slot];
    if (client->declare.pending || look_up(client))
        return;
    struct queue_spec spec = {SLICE("/"), slot->name, buf_slice(&slot->arguments), .durable = slot->durable,
                              .auto_delete = slot->auto_delete};
    struct mnesia_txn *txn = mnesia_txn_new();
    struct error error;
    mnesia_put(txn, TABLE_VHOSTS, spec.vhost, SLICE("v"), NULL);
    EXPECT(queues_declare(client->node->queues, &spec, txn, &error), "%s", error.text);
    TRACE("declares %.*s", SLICE_ARGS(slot->name));
    client->declare.done = on_declared;
    client->declared_after = mnesia_applied(cluster_db(client->node->cluster));
    mnesia_submit(cluster_db(client->node->cluster), txn, MNESIA_WAIT_EVERYWHERE, &client->declare);
}

static void on_outcome(struct publisher *publisher, uint64_t token, UNUSED struct blob *message, enum outcome outcome)
{
    struct sim_node *node = CONTAINER_OF(publisher, struct sim_node, publisher);
    node->pending--;
    oracle_outcome(node, (uint32_t)token, outcome);
}

uint32_t sim_client_publish(struct sim_client *client)
{
    struct sim_node *node = client->node;
    uint32_t serial = 0;
    if (!look_up(client))
        return 0;
    bool immediate = !sim.plain && sim_one_in(24);
    struct blob *message = oracle_compose(client, &serial);
    enum outcome outcome = handle_publish(client->handle, message, immediate, &node->publisher, serial);
    node->pending++;
    if (outcome != OUTCOME_PENDING)
        on_outcome(&node->publisher, serial, message, outcome);
    blob_unref(message);
    return serial;
}

void sim_client_consume(struct sim_client *client)
{
    if (!look_up(client) || client->consumer)
        return;
    client->no_ack = sim.plain ? client->no_ack : sim_one_in(6);
    client->drained_id = 0;
    client->paused = false;
    struct consumer_options options = {.prefetch =
                                           client->no_ack || sim.draining || sim.plain ? 0 : (uint32_t)sim_below(6),
                                       .priority = (int32_t)sim_below(2),
                                       .no_ack = client->no_ack,
                                       .owner = client,
                                       .on_delivery = on_delivery,
                                       .on_cancel = on_cancel};
    TRACE("consumes from %.*s, prefetch %u", SLICE_ARGS(sim.slots[client->slot].name), options.prefetch);
    client->consumer = handle_consume(client->handle, &options, &client->consume);
}

void sim_client_settle_one(struct sim_client *client, enum settlement settlement)
{
    settle(client, *RING_AT(&client->holds, struct held, 0), settlement);
    ring_pop(&client->holds);
}

void sim_client_settle_all(struct sim_client *client, enum settlement settlement)
{
    while (client->holds.count)
        sim_client_settle_one(client, settlement);
}

static void change_consumer(struct sim_client *client)
{
    uint64_t dice = sim_below(4);
    if (!client->consumer) {
        if (dice < 2)
            sim_client_consume(client);
    } else if (client->paused || dice == 0) {
        consumer_pause(client->consumer, client->paused = !client->paused);
    } else if (dice == 1 && !client->no_ack) {
        consumer_set_prefetch(client->consumer, (uint32_t)sim_below(6));
    } else {
        cancel(client, client->other.pending || sim_one_in(2) ? NULL : &client->other);
    }
}

static void act_rarely(struct sim_client *client)
{
    uint64_t dice = sim_below(16);
    bool expendable = client->slot != DEAD_SLOT;
    if (dice == 0 && expendable && !client->purge.pending) {
        oracle_purge(client, true);
        handle_purge(client->handle, &client->purge);
    } else if (dice == 1 && expendable && !client->other.pending && !sim.gentle) {
        oracle_delete(client);
        handle_delete(client->handle, sim_one_in(4), sim_one_in(4), &client->other);
    } else if (dice < 6) {
        close_client(client);
    } else if (!client->other.pending) {
        handle_inspect(client->handle, false, &client->other);
    }
}

static void act_once(struct sim_client *client)
{
    uint64_t dice = sim_below(100);
    if (!look_up(client)) {
        sim_client_declare(client);
    } else if (dice < 40) {
        for (uint64_t count = 1 + sim_below(3); count && client->node->pending < MOST_PENDING; count--)
            sim_client_publish(client);
    } else if (dice < 70) {
        settle_some(client);
    } else if (dice < 85) {
        change_consumer(client);
    } else if (dice < 90) {
        act_rarely(client);
    } else if (!client->get.pending) {
        client->getting_no_ack = sim_one_in(4);
        handle_get(client->handle, client->getting_no_ack, &client->get);
    }
}

static void act(struct timer *timer)
{
    struct sim_node *node = CONTAINER_OF(timer, struct sim_node, act);
    if (!sim.loaded)
        return;
    for (uint64_t count = 1 + sim_below(3); count; count--)
        act_once(&node->clients[sim_one_in(8) ? DEAD_SLOT : 1 + sim_below(SIM_SLOTS - 1)]);
    timer_start(&node->machine.loop, timer, 1 + sim_below(sim.now_us < sim.busy_until_us ? 4 : 3000), act);
}

void sim_clients_hurry(uint64_t duration_us)
{
    sim.busy_until_us = sim.now_us + duration_us;
    each_node(node) {
        if (!sim_node_serves(node))
            continue;
        timer_start(&node->machine.loop, &node->act, sim_below(3), act);
        sim_stream_wake(node);
        node->machine.due_us = sim.now_us;
    }
}

static void on_session_lost(struct cluster_watcher *watcher)
{
    struct sim_node *node = CONTAINER_OF(watcher, struct sim_node, client_watcher);
    oracle_disturbed(node, "its node was declared down");
    for (size_t slot = 0; slot < SIM_SLOTS; slot++)
        close_client(&node->clients[slot]);
    sim_stream_close(node);
}

void sim_clients_open(struct sim_node *node)
{
    for (size_t slot = 0; slot < SIM_SLOTS; slot++)
        node->clients[slot] = (struct sim_client){.node = node,
                                                  .slot = slot,
                                                  .consume.done = on_consuming,
                                                  .get.done = on_got,
                                                  .purge.done = on_purged,
                                                  .other.done = on_other};
    node->publisher.on_outcome = on_outcome;
    node->client_watcher.on_session_lost = on_session_lost;
    cluster_watch(node->cluster, &node->client_watcher);
    sim_stream_open(node);
    timer_start(&node->machine.loop, &node->act, sim_below(3), act);
}

void sim_clients_close(struct sim_node *node)
{
    for (size_t slot = 0; slot < SIM_SLOTS; slot++) {
        close_client(&node->clients[slot]);
        mnesia_abandon(&node->clients[slot].declare);
    }
    sim_stream_close(node);
    cluster_unwatch(&node->client_watcher);
    timer_stop(&node->act);
}

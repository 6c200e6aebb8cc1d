/* Builds and takes apart a node in the order that broker/node/node.c does, with policies in place of a router. */
#include "broker/store/tables.h"
#include "tests/sim/sim.h"

enum { SEGMENT_BYTES = 64 << 10 };

static const struct log quiet = {.level = LOG_LEVEL_NONE};

static const json_t *policy_definition(enum sim_policy policy)
{
    static const char *const texts[POLICY_COUNT] = {
        [POLICY_ALL] = "{\"ha-mode\":\"all\"}",
        [POLICY_TWO] = "{\"ha-mode\":\"exactly\",\"ha-params\":2}",
        [POLICY_LISTED] = "{\"ha-mode\":\"nodes\",\"ha-params\":[\"n@h1\",\"n@h2\"]}",
        [POLICY_NONE] = "{}",
        [POLICY_MANUAL] = "{\"ha-mode\":\"all\",\"ha-sync-mode\":\"manual\"}",
        [POLICY_ONE_LISTED] = "{\"ha-mode\":\"nodes\",\"ha-params\":[\"n@h1\"]}",
        [POLICY_ASYNC] = "{\"ha-mode\":\"all\",\"confirm-replication\":\"async\",\"confirm-flush\":\"async\"}",
        [POLICY_PROMOTE_ANY] =
            "{\"ha-mode\":\"all\",\"ha-promote-on-failure\":\"always\",\"ha-promote-on-shutdown\":\"always\"}",
    };
    static json_t *parsed[POLICY_COUNT];
    if (!parsed[policy])
        parsed[policy] = json_loads(texts[policy], 0, NULL);
    return parsed[policy];
}

static struct queue_policy find_policy(void *owner, UNUSED struct slice vhost, struct slice name, enum queue_kind kind)
{
    const struct sim_node *node = owner;
    const struct mnesia_record *record = mnesia_get(cluster_db(node->cluster), TABLE_POLICIES, name);
    return (struct queue_policy){.user =
                                     record && kind == QUEUE_CLASSIC ? policy_definition(record->value.data[0]) : NULL};
}

void sim_node_set_policy(struct sim_node *node, size_t slot, enum sim_policy policy)
{
    TRACE("policy %d for %.*s", policy, SLICE_ARGS(sim.slots[slot].name));
    sim.slots[slot].waived |= policy >= POLICY_ASYNC;
    sim.slots[slot].steered |= policy == POLICY_LISTED || policy == POLICY_ONE_LISTED;
    struct mnesia_txn *txn = mnesia_txn_new();
    mnesia_put(txn, TABLE_POLICIES, sim.slots[slot].name, slice_of(&(uint8_t){(uint8_t)policy}, 1), NULL);
    mnesia_submit(cluster_db(node->cluster), txn, MNESIA_WAIT_HERE, NULL);
}

static void on_policy(struct mnesia_subscriber *subscriber, UNUSED const struct mnesia_record *before,
                      UNUSED const struct mnesia_record *after)
{
    queues_policies_changed(CONTAINER_OF(subscriber, struct sim_node, policies)->queues);
}

struct handle *sim_node_find(const struct sim_node *node, size_t slot)
{
    return node->queues ? queues_find(node->queues, SLICE("/"), sim.slots[slot].name) : NULL;
}

static size_t route(void *owner, UNUSED struct slice vhost, UNUSED const struct message *message,
                    struct handle *const **targets)
{
    struct sim_node *node = owner;
    node->route = sim_node_find(node, sim.letters_slot);
    *targets = &node->route;
    return node->route != NULL;
}

static void build_broker(struct sim_node *node)
{
    struct loop *loop = &node->machine.loop;
    struct error error;
    fake_disk_fail(node->machine.disk, 1, 0, 0);
    struct store_options options = {"messages", SEGMENT_BYTES, sim.cache_bytes,
                                    fake_disk_interface(node->machine.disk)};
    node->store = store_open(loop, &quiet, &options, &error);
    EXPECT(node->store, "the store does not open: %s", error.text);
    node->id = cluster_self(node->cluster);
    node->queues = queues_new(
        &(struct queues_options){loop, &quiet, node->cluster, node->store, node, find_policy, .route = route});
    node->policies.on_change = on_policy;
    mnesia_subscribe(cluster_db(node->cluster), TABLE_POLICIES, &node->policies);
    sim_clients_open(node);
}

static void on_ready(struct cluster_watcher *watcher, bool ready)
{
    struct sim_node *node = CONTAINER_OF(watcher, struct sim_node, watcher);
    EXPECT(ready, "a member was cast out");
    if (!node->stopping)
        build_broker(node);
}

void sim_node_start(struct sim_node *node)
{
    sim.current = node;
    TRACE("starts");
    machine_start(&node->machine);
    struct error error;
    struct cluster_config config = {.loop = &node->machine.loop,
                                    .log = &quiet,
                                    .data_dir = "data",
                                    .name = node->name,
                                    .port = CLUSTER_DEFAULT_PORT,
                                    .seeds = &(struct cluster_address){"h0", CLUSTER_DEFAULT_PORT},
                                    .seed_count = node->index > 0,
                                    .ram = node->ram};
    node->cluster = cluster_open(&config, &error);
    EXPECT(node->cluster, "the node does not start: %s", error.text);
    node->watcher.on_ready = on_ready;
    cluster_watch(node->cluster, &node->watcher);
    oracle_watch(node);
}

void sim_node_exit(struct sim_node *node)
{
    sim.current = node;
    if (node->queues) {
        sim_clients_close(node);
        mnesia_unsubscribe(&node->policies);
        queues_free(node->queues);
        store_close(node->store);
    }
    mnesia_unsubscribe(&node->rows);
    cluster_free(node->cluster);
    machine_exit(&node->machine);
    node->cluster = NULL;
    node->store = NULL;
    node->queues = NULL;
    node->stop = (struct cluster_op){0};
    node->stopping = node->stopped = false;
    node->pending = 0;
}

void sim_node_crash(struct sim_node *node, bool power_lost)
{
    sim.current = node;
    TRACE(power_lost ? "loses power" : "is killed");
    machine_crash(&node->machine, power_lost);
    sim_node_exit(node);
}

static void on_stopped(struct cluster_op *op, UNUSED const struct error *error)
{
    TRACE("has stopped");
    CONTAINER_OF(op, struct sim_node, stop)->stopped = true;
}

static void stop_cluster(void *owner)
{
    struct sim_node *node = owner;
    node->stop.done = on_stopped;
    cluster_stop(node->cluster, &node->stop);
}

void sim_node_stop(struct sim_node *node)
{
    sim.current = node;
    TRACE("begins to stop");
    node->stopping = true;
    node->machine.due_us = sim.now_us;
    if (node->queues) {
        sim_clients_close(node);
        queues_hand_over(node->queues, stop_cluster, node);
    } else {
        stop_cluster(node);
    }
}

bool sim_node_serves(const struct sim_node *node)
{
    return node->queues && !node->stopping && !node->machine.paused;
}

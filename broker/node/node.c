#include "broker/node/node.h"

#include "broker/auth/document.h"
#include "broker/bridge/bridges.h"
#include "broker/node/files.h"
#include "broker/node/parameters.h"
#include "broker/node/place.h"
#include "broker/node/ports.h"
#include "broker/node/resources.h"
#include "broker/node/supervisor.h"
#include "broker/node/version.h"
#include "broker/stats/stats.h"
#include "broker/store/tables.h"

#include <stdlib.h>
#include <unistd.h>

static void advance(struct task *task);

static void schedule(struct node *node)
{
    loop_defer(node->loop, &node->advance, advance);
}

static void on_alarm(void *sessions, const char *reason)
{
    sessions_set_alarm(sessions, reason);
}

static void name_cluster(struct node *node)
{
    json_t *parameter =
        parameter_find(cluster_db(node->cluster), (struct parameter_id){.name = SLICE(PARAMETER_CLUSTER_NAME)});
    const char *name = parameter ? (const char *)document_text(parameter, "value").data
                                 : settings_text(node->settings, "cluster_name");
    if (!name && cluster_size(node->cluster))
        name = cluster_member_at(node->cluster, 0)->name;
    if (name)
        snprintf(node->broker->cluster_name, sizeof node->broker->cluster_name, "%s", name);
    json_decref(parameter);
}

static void on_parameter(struct mnesia_subscriber *subscriber, UNUSED const struct mnesia_record *before,
                         UNUSED const struct mnesia_record *after)
{
    name_cluster(CONTAINER_OF(subscriber, struct node, parameters));
}

static void open_front(struct node *node, struct broker *broker)
{
    name_cluster(node);
    node->parameters.on_change = on_parameter;
    mnesia_subscribe(cluster_db(node->cluster), TABLE_PARAMETERS, &node->parameters);
    broker->ports = ports_new(node);
}

static void build_broker(struct node *node)
{
    struct mnesia *db = cluster_db(node->cluster);
    struct broker *broker = node->broker = xcalloc(1, sizeof *broker);
    broker->stats = stats_new(node->loop, db, settings_number(node->settings, "collect_statistics_interval"));
    broker->router = router_new(db, &node->log);
    broker->queues = queues_new(&(struct queues_options){.loop = node->loop,
                                                         .log = &node->log,
                                                         .cluster = node->cluster,
                                                         .store = node->store,
                                                         .owner = broker->router,
                                                         .find_policy = router_find_policy,
                                                         .route = router_route_by_name,
                                                         .stats = broker->stats});
    router_attach(broker->router, broker->queues);
    broker->access = access_new(db);
    broker->logins = logins_new(node->loop, db, node->front.loopback_users);
    broker->sessions = sessions_new(
        &(struct sessions_options){.loop = node->loop,
                                   .log = &node->log,
                                   .cluster = node->cluster,
                                   .queues = broker->queues,
                                   .router = broker->router,
                                   .access = broker->access,
                                   .stats = broker->stats,
                                   .client_logs = &node->client_logs,
                                   .max_connections = min_u64(settings_number(node->settings, "connection_max"),
                                                              settings_number(node->settings, "max_connections")),
                                   .consumer_timeout_ms = settings_number(node->settings, "consumer_timeout"),
                                   .max_transaction_bytes = settings_number(node->settings, "max_transaction_size")});
    broker->alarms = alarms_new(&(struct alarms_options){.loop = node->loop,
                                                         .log = &node->log,
                                                         .cluster = node->cluster,
                                                         .store = node->store,
                                                         .directory_fd = node->directory_fd,
                                                         .limits = &node->alarm_limits,
                                                         .on_change = on_alarm,
                                                         .owner = broker->sessions});
    open_front(node, broker);
    broker->bridges = bridges_new(
        &(struct bridges_options){.loop = node->loop,
                                  .net = node->net,
                                  .log = &node->log,
                                  .cluster = node->cluster,
                                  .queues = broker->queues,
                                  .router = broker->router,
                                  .sessions = broker->sessions,
                                  .logins = broker->logins,
                                  .cluster_name = broker->cluster_name,
                                  .max_message_bytes = (uint32_t)settings_number(node->settings, "max_message_size")});
}

static void close_clients(struct node *node)
{
    if (!node->listening)
        return;
    node->listening = node->suspended = false;
    ports_stop(node->broker->ports, node->mode == NODE_DRAINED || node->leaving
                                        ? "Node was put into maintenance mode"
                                        : "broker forced connection closure with reason 'shutdown'");
    log_info(&node->log, "no longer accepting clients");
}

static void free_broker(struct node *node)
{
    struct broker *broker = node->broker;
    if (!broker)
        return;
    if (node->hooks.on_broker_end)
        node->hooks.on_broker_end(node->hooks.owner);
    close_clients(node);
    mnesia_unsubscribe(&node->parameters);
    node->broker = NULL;
    node->stage = NODE_BARE;
    node->handing_over = false;
    ports_free(broker->ports);
    bridges_free(broker->bridges);
    alarms_free(broker->alarms);
    sessions_free(broker->sessions);
    queues_free(broker->queues);
    router_free(broker->router);
    logins_free(broker->logins);
    access_free(broker->access);
    stats_free(broker->stats);
    free(broker);
}

static void let_clients_in(struct node *node)
{
    struct error error;
    node->listening = true;
    if (!ports_listen(node->broker->ports, &error)) {
        node_fail(node, &error);
        return;
    }
    supervisor_notify("READY=1");
}

void node_suspend_listeners(struct node *node, bool suspended)
{
    if (!node->listening || node->suspended == suspended)
        return;
    node->suspended = suspended;
    if (suspended)
        ports_unlisten(node->broker->ports);
    else
        let_clients_in(node);
}

static void on_cluster_stopped(struct cluster_op *op, UNUSED const struct error *error)
{
    loop_stop(CONTAINER_OF(op, struct node, stop)->loop);
}

/* Takes the next step towards what is wanted. */
static void advance(struct task *task)
{
    struct node *node = CONTAINER_OF(task, struct node, advance);
    if (node->stopping) {
        if (!node->handing_over && !node->stop.done) {
            node->stop.done = on_cluster_stopped;
            cluster_stop(node->cluster, &node->stop);
        }
        return;
    }
    if (!node->broker || node_duty(node) != DUTY_FULL)
        return;
    if (node->stage == NODE_BARE) {
        node->stage = NODE_PROVISIONING;
        node->hooks.on_provision(node->hooks.owner);
    } else if (node->stage == NODE_PROVISIONED && !node->listening) {
        let_clients_in(node);
    }
}

bool node_reload_tls(struct node *node, struct error *error)
{
    return (!node->broker || ports_reload_tls(node->broker->ports, error)) &&
           (!node->https.reload_tls || node->https.reload_tls(node->https.owner, error));
}

void node_provisioned(struct node *node)
{
    node->stage = NODE_PROVISIONED;
    schedule(node);
}

static void on_handed_over(void *owner)
{
    struct node *node = owner;
    node->handing_over = false;
    schedule(node);
}

void node_withdraw(struct node *node)
{
    close_clients(node);
    if (node->broker && !node->handing_over) {
        node->handing_over = true;
        queues_hand_over(node->broker->queues, on_handed_over, node);
    }
}

enum duty node_duty(const struct node *node)
{
    return node->leaving ? DUTY_LEAVING : node->mode == NODE_SERVING ? DUTY_FULL : DUTY_RESTING;
}

static void take_up_duty(struct node *node)
{
    if (node_duty(node) != DUTY_FULL)
        close_clients(node);
    cluster_set_duty(node->cluster, node_duty(node));
    schedule(node);
}

void node_set_mode(struct node *node, enum node_mode mode)
{
    node->mode = mode;
    take_up_duty(node);
}

void node_set_leaving(struct node *node, bool leaving)
{
    node->leaving = leaving;
    take_up_duty(node);
}

void node_stop(struct node *node)
{
    if (node->stopping)
        return;
    node->stopping = true;
    supervisor_notify("STOPPING=1");
    node_withdraw(node);
    schedule(node);
}

void node_fail(struct node *node, const struct error *cause)
{
    if (!node->failure.text[0])
        node->failure = *cause;
    node_stop(node);
}

/* The broker is built before any link frame is read, because peers may already be talking to its queues. */
static void on_ready(struct cluster_watcher *watcher, bool ready)
{
    struct node *node = CONTAINER_OF(watcher, struct node, watcher);
    if (!ready)
        free_broker(node);
    else if (!node->broker && !node->stopping)
        build_broker(node);
    schedule(node);
}

/* The marker says that the directory has held a store. The tables would take a new, empty store for a good copy of
 * each queue, and the other copies would be made to match it. */
static bool prepare_store(const char *directory, const char *marker, bool wipe, struct error *error)
{
    if (wipe)
        return files_remove(marker, error) && files_empty_directory(directory, error);
    return access(marker, F_OK) != 0 || files_any_in(directory) ||
           error_set(error, 0,
                     "the message store in %s is missing: put it back, or replace this node. On a single node, delete "
                     "%s to start with empty queues",
                     directory, marker);
}

static bool open_store(struct node *node, bool wipe, struct error *error)
{
    struct buf directory = {0}, marker = {0};
    buf_printf(&directory, "%s/messages", settings_text(node->settings, "node.data_dir"));
    buf_printf(&marker, "%s.expected", (const char *)directory.data);
    struct store_options options = {.directory = (const char *)directory.data,
                                    .segment_bytes = settings_number(node->settings, "store.segment_size"),
                                    .cache_bytes = settings_number(node->settings, "store.cache_size")};
    node->store = NULL;
    if (prepare_store(options.directory, (const char *)marker.data, wipe, error))
        node->store = store_open(node->loop, &node->log, &options, error);
    bool opened = node->store && files_create((const char *)marker.data, error);
    buf_deinit(&directory);
    buf_deinit(&marker);
    return opened;
}

static void on_blank(struct cluster_watcher *watcher)
{
    struct node *node = CONTAINER_OF(watcher, struct node, watcher);
    struct error error;
    free_broker(node);
    store_close(node->store);
    if (open_store(node, true, &error))
        return;
    /* Returning would tell the cluster that the old messages are gone. The next start tries again. */
    log_error(&node->log, "%s", error.text);
    _exit(EXIT_FAILURE);
}

static const char *cluster_bind(const struct settings *settings)
{
    const char *address = settings_text(settings, "distribution.listener.interface");
    return address ? address : settings_text(settings, "node.bind");
}

static void refuse_client(UNUSED void *owner, struct stream *stream)
{
    stream_close(stream);
}

/* Clients' ports open only once the cluster is ready, which may be hours away, so a busy one is looked for now. */
static bool probe_ports(struct node *node, struct error *error)
{
    struct listener *probes[FRONT_MAX_LISTENERS + 1];
    size_t count = 0;
    struct listener *probe = listener_new(node->net, cluster_bind(node->settings), place_cluster_port(node->settings),
                                          refuse_client, NULL, error);
    while (probe) {
        probes[count++] = probe;
        if (count > node->front.listener_count)
            break;
        const struct front_listener *listener = &node->front.listeners[count - 1];
        probe = listener_new(node->net, front_host(listener), listener->address.port, refuse_client, NULL, error);
    }
    bool all_free = probe;
    while (count)
        listener_free(probes[--count]);
    return all_free;
}

static bool open_cluster(struct node *node, const struct cookie_key *key, struct error *error)
{
    const struct settings *settings = node->settings;
    struct cluster_address seeds[CLUSTER_MAX_MEMBERS];
    struct cluster_config config = {
        .loop = node->loop,
        .net = node->net,
        .log = &node->log,
        .data_dir = settings_text(settings, "node.data_dir"),
        .name = settings_text(settings, "node.name"),
        .bind = cluster_bind(settings),
        .port = place_cluster_port(settings),
        .key = *key,
        .silence_ms = settings_number(settings, "cluster_silence_timeout"),
        .seeds = seeds,
        .ram = settings_is(settings, "cluster_formation.node_type", "ram"),
    };
    struct setting seed;
    for (size_t at = 0; settings_next(settings, PLACE_SEEDS, &at, &seed);) {
        if (config.seed_count == COUNT_OF(seeds))
            return error_set(error, 0, "a cluster has at most %d nodes, and more are listed", CLUSTER_MAX_MEMBERS);
        if (!cluster_address_parse(seed.value, &seeds[config.seed_count++], error))
            return false;
    }
    node->cluster = cluster_open(&config, error);
    return node->cluster;
}

/* A limit in bytes wins over its relative form, as in RabbitMQ. */
static uint64_t alarm_limit(const struct node *node, const char *absolute, const char *relative)
{
    if (settings_given(node->settings, absolute) || !settings_text(node->settings, relative))
        return settings_number(node->settings, absolute);
    return (uint64_t)(settings_ratio(node->settings, relative) * (double)node->total_memory_bytes);
}

static void size_up(struct node *node)
{
    uint64_t stated = settings_number(node->settings, "total_memory_available_override_value");
    node->total_memory_bytes = stated ? min_u64(stated, UINT64_MAX >> 12) : resources_total_memory();
    node->alarm_limits.bytes[ALARM_MEMORY] =
        alarm_limit(node, "vm_memory_high_watermark.absolute", "vm_memory_high_watermark.relative");
    node->alarm_limits.bytes[ALARM_DISK] = alarm_limit(node, "disk_free_limit.absolute", "disk_free_limit.relative");
    node->descriptor_limit = resources_raise_descriptor_limit();
}

static enum log_level log_level(const struct settings *settings, const char *key)
{
    enum log_level level;
    const char *name = settings_text(settings, key);
    return name && log_level_named(name, &level) ? level : LOG_LEVEL_DEBUG;
}

static void open_log(struct node *node)
{
    const struct settings *settings = node->settings;
    bool inherits = !settings_given(settings, "log.console.level") && settings_given(settings, "log.default.level");
    node->log = (struct log){stderr, log_level(settings, inherits ? "log.default.level" : "log.console.level"),
                             settings_is(settings, "log.console.formatter", "json"), &node->log_losses};
    client_logs_init(&node->client_logs, &node->log, node->loop, log_level(settings, "log.connection.level"));
}

static bool open_base(struct node *node, struct error *error)
{
    struct cookie_key key;
    if (!front_init(&node->front, node->settings, error))
        return false;
    node->directory_fd = files_lock_directory(settings_text(node->settings, "node.data_dir"), error);
    if (node->directory_fd < 0)
        return false;
    alarms_spend_reserve(node->directory_fd);
    return probe_ports(node, error) &&
           cookie_load(settings_text(node->settings, "node.cookie_file"), COOKIE_CREATE, &key, error) &&
           open_store(node, false, error) && open_cluster(node, &key, error);
}

struct node *node_open(struct loop *loop, const struct settings *settings, struct error *error)
{
    struct node *node = xmalloc(sizeof *node);
    *node = (struct node){.loop = loop,
                          .settings = settings,
                          .net = net_new(loop),
                          .started_ms = loop_now_ms(loop),
                          .directory_fd = -1,
                          .watcher = {.on_ready = on_ready, .on_blank = on_blank}};
    open_log(node);
    size_up(node);
    if (!open_base(node, error)) {
        node_free(node);
        return NULL;
    }
    cluster_watch(node->cluster, &node->watcher);
    chronicle_init(&node->chronicle, node->cluster, &node->log);
    return node;
}

void node_announce(const struct node *node)
{
    const struct settings *settings = node->settings;
    log_info(&node->log, "Warren " WARREN_VERSION " is starting as %s, with data in %s and cluster port %u",
             settings_text(settings, "node.name"), settings_text(settings, "node.data_dir"),
             cluster_port(node->cluster));
    struct setting setting;
    for (size_t at = 0; settings_next(settings, "", &at, &setting);) {
        if (setting.unused)
            log_warning(&node->log, "the setting %s is unused: it tunes something that Warren does not have",
                        setting.key);
    }
    if (place_lacks_pods(settings))
        log_warning(&node->log, "no peers can be discovered, because this node's host is not named as a StatefulSet's "
                                "pod is; see --name and --join");
}

/* The cluster's port closes after the store does, which tells `warrenctl stop` that the data is at rest. */
void node_free(struct node *node)
{
    free_broker(node);
    task_cancel(&node->advance);
    if (node->store)
        store_close(node->store);
    if (node->cluster) {
        chronicle_deinit(&node->chronicle);
        cluster_unwatch(&node->watcher);
        cluster_free(node->cluster);
    }
    if (node->directory_fd >= 0)
        close(node->directory_fd);
    net_free(node->net);
    front_deinit(&node->front);
    client_logs_deinit(&node->client_logs);
    if (node->stopping && !node->failure.text[0])
        log_info(&node->log, "stopped");
    free(node);
}

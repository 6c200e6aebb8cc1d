#include "broker/admin/scrape.h"

#include "broker/admin/values.h"
#include "broker/node/resources.h"
#include "broker/routing/exchange.h"
#include "broker/stats/stats.h"
#include "cluster/tables.h"

#include <inttypes.h>
#include <stdlib.h>

enum { QUEUES_PER_PASS = 1000 };

static void release(void *state)
{
    struct scrape *scrape = state;
    while (scrape->unmeasured)
        handle_unref(scrape->queues[--scrape->unmeasured]);
    free((void *)scrape->queues);
    for (enum subject subject = 0; subject < SUBJECTS; subject++)
        buf_deinit(&scrape->tables[subject].rows);
    json_decref(scrape->groups);
    free(scrape);
}

/* What is known of one object. */
struct object {
    enum subject subject;
    const struct meter *meter; /* NULL if it has counted nothing. */
    const int64_t *gauges;     /* By measure, or NULL. */
    struct {
        const char *name;
        struct slice value;
    } labels[2];
};

static int64_t value_of(const struct object *object, unsigned measure)
{
    if (measure >= STATS)
        return object->gauges ? object->gauges[measure] : MEASURE_ABSENT;
    if (object->subject == SUBJECT_QUEUE && measure == STAT_ROUTED)
        measure = STAT_PUBLISH;
    return object->meter ? meter_total(object->meter, measure) : MEASURE_ABSENT;
}

static void add_object(struct scrape *scrape, const struct object *object)
{
    for (unsigned measure = STATS; object->gauges && measure < MEASURES; measure++) {
        int64_t *sum = &scrape->node[measure], value = object->gauges[measure];
        *sum = measure < MEASURE_READY_AGE_MS ? *sum + value : value > *sum ? value : *sum;
    }
    struct series_table *table = &scrape->tables[object->subject];
    if (!table->width || (!object->meter && !object->gauges))
        return;
    size_t opened_at = buf_open_length(&table->rows);
    for (size_t i = 0; i < COUNT_OF(object->labels) && object->labels[i].name; i++) {
        buf_put(&table->rows, i ? SLICE(",") : SLICE(""));
        exposition_put_label(&table->rows, object->labels[i].name, object->labels[i].value);
    }
    buf_close_length(&table->rows, opened_at);
    for (size_t i = 0; i < table->width; i++)
        buf_u64(&table->rows, (uint64_t)value_of(object, table->measures[i]));
}

static bool in_wanted_vhost(const struct scrape *scrape, struct slice vhost)
{
    for (size_t i = 0; i < json_array_size(scrape->vhosts); i++)
        if (slice_equal(vhost, slice_from(json_string_value(json_array_get(scrape->vhosts, i)))))
            return true;
    return !json_array_size(scrape->vhosts);
}

static void measure_slaves(const struct handle *queue, int64_t *gauges)
{
    struct handle_placement placement;
    handle_placement(queue, &placement);
    uint64_t missing = 0, lag_bytes = 0;
    for (size_t i = 1; i < placement.count; i++) {
        gauges[MEASURE_SLAVES]++;
        gauges[MEASURE_SLAVES_BEHIND] += !placement.copies[i].synchronised;
        missing = max_u64(missing, placement.copies[i].missing);
        lag_bytes = max_u64(lag_bytes, placement.copies[i].lag_bytes);
    }
    gauges[MEASURE_LAG_MESSAGES] = (int64_t)missing;
    gauges[MEASURE_LAG_BYTES] = (int64_t)lag_bytes;
}

static void measure_queue(struct scrape *scrape, struct handle *queue)
{
    const struct queue_spec *spec = handle_spec(queue);
    struct queue_figures figures;
    bool led = handle_figures(queue, &figures);
    if (handle_type(queue)->kind == QUEUE_DELAYS) {
        int64_t gauges[MEASURES] = {[MEASURE_DELAYED] = (int64_t)figures.ready};
        add_object(scrape, &(struct object){SUBJECT_EXCHANGE,
                                            NULL,
                                            led ? gauges : NULL,
                                            {{"vhost", spec->vhost}, {"exchange", spec->name}}});
        return;
    }
    int64_t gauges[MEASURES] = {
        [MEASURE_MASTERS] = 1,
        [MEASURE_READY] = (int64_t)figures.ready,
        [MEASURE_UNACKED] = (int64_t)figures.unacked,
        [MEASURE_MESSAGES] = (int64_t)(figures.ready + figures.unacked),
        [MEASURE_READY_BYTES] = (int64_t)figures.ready_bytes,
        [MEASURE_UNACKED_BYTES] = (int64_t)figures.unacked_bytes,
        [MEASURE_BYTES] = (int64_t)(figures.ready_bytes + figures.unacked_bytes),
        [MEASURE_QUEUE_CONSUMERS] = (int64_t)figures.consumers,
        [MEASURE_READY_AGE_MS] = (int64_t)figures.ready_age_ms,
        [MEASURE_UNACKED_AGE_MS] = (int64_t)figures.unacked_age_ms,
    };
    if (led)
        measure_slaves(queue, gauges);
    const struct meter *meter = meter_used(handle_meter(queue)) ? handle_meter(queue) : NULL;
    add_object(scrape, &(struct object){
                           SUBJECT_QUEUE, meter, led ? gauges : NULL, {{"vhost", spec->vhost}, {"queue", spec->name}}});
}

static void measure_queues(struct request *request)
{
    struct scrape *scrape = request->state;
    for (size_t i = 0; i < QUEUES_PER_PASS && scrape->unmeasured; i++) {
        struct handle *queue = scrape->queues[--scrape->unmeasured];
        if (!handle_deleted(queue) && in_wanted_vhost(scrape, handle_spec(queue)->vhost))
            measure_queue(scrape, queue);
        handle_unref(queue);
    }
    request_yield(request, scrape->unmeasured ? measure_queues : exposition_start);
}

static void measure_exchanges(struct scrape *scrape, const struct broker *broker)
{
    const struct exchange *exchange;
    for (size_t at = 0; scrape->tables[SUBJECT_EXCHANGE].width && (exchange = exchange_next(broker->router, &at));) {
        const struct exchange_spec *spec = exchange_spec(exchange);
        if (in_wanted_vhost(scrape, spec->vhost))
            add_object(scrape,
                       &(struct object){.subject = SUBJECT_EXCHANGE,
                                        .meter = stats_find_exchange(broker->stats, exchange_identity(exchange)),
                                        .labels = {{"vhost", spec->vhost}, {"exchange", spec->name}}});
    }
}

/* RabbitMQ too calls a connection's label "channel". */
static void on_session(void *scrape, const struct session_info *info)
{
    int64_t gauges[MEASURES] = {[MEASURE_CONNECTIONS] = 1, [MEASURE_CONNECTION_CHANNELS] = info->channels};
    add_object(scrape, &(struct object){SUBJECT_CONNECTION, info->meter, gauges, {{"channel", info->name}}});
}

static void on_channel(void *owner, const struct channel_info *info)
{
    struct scrape *scrape = owner;
    int64_t gauges[MEASURES] = {
        [MEASURE_PUBLISHERS] = meter_total(info->meter, STAT_PUBLISH) > 0,
        [MEASURE_CHANNEL_CONSUMERS] = info->consumers,
        [MEASURE_CHANNEL_UNACKED] = (int64_t)info->unacked,
        [MEASURE_CHANNEL_UNCONFIRMED] = (int64_t)info->unconfirmed,
        [MEASURE_CHANNEL_UNCOMMITTED] = (int64_t)info->uncommitted_messages,
        [MEASURE_CHANNEL_ACKS_UNCOMMITTED] = (int64_t)info->uncommitted_acks,
        [MEASURE_CHANNEL_PREFETCH] = info->global_prefetch,
        [MEASURE_CONSUMER_PREFETCH] = info->prefetch,
    };
    struct buf name = {0};
    if (scrape->tables[SUBJECT_CHANNEL].width)
        buf_printf(&name, "%.*s (%u)", SLICE_ARGS(info->session->name), info->number);
    add_object(scrape, &(struct object){SUBJECT_CHANNEL,
                                        meter_used(info->meter) ? info->meter : NULL,
                                        gauges,
                                        {{"channel", buf_slice(&name)}}});
    buf_deinit(&name);
}

static void measure_cluster(const struct cluster *cluster, int64_t *gauges)
{
    struct cluster_status status;
    cluster_get_status(cluster, &status);
    for (size_t i = 0; i < status.count; i++)
        gauges[MEASURE_NODES_RUNNING] += status.nodes[i].running;
    gauges[MEASURE_NODES] = (int64_t)status.count;
    gauges[MEASURE_MAJORITY] = status.majority;
    gauges[MEASURE_SPARE_FAILURES] = (int64_t)status.spare_failures;
}

static void measure_node(const struct node *node, int64_t *out)
{
    const struct broker *broker = node->broker;
    struct store_status store = store_status(node->store);
    uint64_t self = cluster_self(node->cluster);
    const uint64_t gauges[MEASURES] = {
        [MEASURE_UPTIME_MS] = loop_now_ms(node->loop) - node->started_ms,
        [MEASURE_RESIDENT_BYTES] = alarms_reading(broker->alarms, ALARM_MEMORY),
        [MEASURE_MEMORY_LIMIT] = node->alarm_limits.bytes[ALARM_MEMORY],
        [MEASURE_DISK_FREE] = alarms_reading(broker->alarms, ALARM_DISK),
        [MEASURE_DISK_LIMIT] = node->alarm_limits.bytes[ALARM_DISK] + store.reserve_bytes,
        [MEASURE_MEMORY_ALARM] = alarms_on(broker->alarms, self, ALARM_MEMORY),
        [MEASURE_DISK_ALARM] = alarms_on(broker->alarms, self, ALARM_DISK),
        [MEASURE_DESCRIPTORS] = resources_open_descriptors(),
        [MEASURE_DESCRIPTOR_LIMIT] = node->descriptor_limit,
        [MEASURE_STORE_BYTES] = store.disk_bytes,
        [MEASURE_STORE_CACHED] = store.cached_bytes,
        [MEASURE_STORE_FAILING] = store.failing,
        [MEASURE_LOGINS_REFUSED] = node->client_logs.logins.offered,
        [MEASURE_LOG_LOSSES] = node->log_losses.total,
    };
    stats_flush(broker->stats);
    for (unsigned measure = 0; measure < MEASURES; measure++)
        out[measure] = measure < STATS ? meter_total(stats_node(broker->stats), measure)
                                       : (int64_t)min_u64(gauges[measure], INT64_MAX);
    for (enum statistic stat = STAT_DELIVER; stat <= STAT_GET_NO_ACK; stat++)
        out[MEASURE_DELIVERED] += out[stat];
    measure_cluster(node->cluster, out);
}

static bool read_query(const struct request *request, struct scrape *scrape, struct error *error)
{
    const char *detail = request_string(request, "detail");
    bool per_object = settings_is(request->node->settings, "prometheus.return_per_object_metrics", "true");
    if (strcmp(detail, "detailed") == 0) {
        scrape->detail = SCRAPE_DETAILED;
        scrape->vhosts = request_argument(request, "vhosts");
        value_add_words(scrape->groups, request_string(request, "family"));
    } else if (strcmp(detail, "per-object") == 0 || (per_object && !*detail)) {
        scrape->detail = SCRAPE_PER_OBJECT;
    } else if (*detail && strcmp(detail, "aggregated") != 0) {
        return error_set(error, FAULT_USAGE, "<detail> must be aggregated, per-object or detailed");
    }
    return true;
}

void scrape_start(struct request *request)
{
    const struct broker *broker = request->broker;
    struct scrape *scrape = request->state = xcalloc(1, sizeof *scrape);
    request->release = release;
    scrape->groups = json_array();
    struct error error;
    if (!read_query(request, scrape, &error)) {
        request_fail(request, &error);
        return;
    }
    for (const struct family *family = families_all(); scrape->detail != SCRAPE_AGGREGATED && family->name; family++) {
        struct series_table *table = &scrape->tables[family->subject];
        if (family->subject != SUBJECT_NODE && scrape_wants(scrape, family->groups))
            table->measures[table->width++] = family->measure;
    }
    measure_node(request->node, scrape->node);
    sessions_visit(broker->sessions, &(struct sessions_visitor){.on_session = on_session, .on_channel = on_channel},
                   scrape);
    measure_exchanges(scrape, broker);
    size_t rows = mnesia_count(cluster_db(request->node->cluster), TABLE_GROUPS);
    scrape->queues = (struct handle **)xcalloc(rows + 1, sizeof(struct handle *));
    struct handle *queue;
    for (size_t at = 0; (queue = queues_next_with_hidden(broker->queues, &at));)
        scrape->queues[scrape->unmeasured++] = handle_ref(queue);
    request_yield(request, measure_queues);
}

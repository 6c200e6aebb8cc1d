#include "broker/bridge/contexts.h"
#include "broker/bridge/plans.h"
#include "broker/bridge/terms.h"
#include "broker/node/parameters.h"
#include "broker/store/tables.h"
#include "common/map.h"

/* A review takes time in proportion to the queues, so it waits for a burst of changes, and for longer if it was slow.
 */
enum { GATHER_MS = 20, RESTS_PER_REVIEW = 20, DELETION_RETRY_MS = 5000 };

struct watch {
    struct mnesia_subscriber subscriber;
    struct bridges *bridges;
};

static const uint8_t watched[] = {TABLE_PARAMETERS, TABLE_BINDINGS, TABLE_POLICIES, TABLE_EXCHANGES, TABLE_QUEUES};

struct bridges {
    struct bridges_options options;
    struct map running; /* By id. */
    struct contexts contexts;
    struct watch watches[COUNT_OF(watched)];
    struct cluster_watcher watcher;
    struct timer review;
    struct task ended;
    uint64_t rest_ms;
    bool federates;
};

struct review {
    struct bridges *bridges;
    struct map before; /* Those that no plan has had the id of. */
};

static void review_all(struct timer *timer);

static void review_within(struct bridges *bridges, uint64_t delay_ms)
{
    struct loop *loop = bridges->options.loop;
    if (!timer_pending(&bridges->review) || bridges->review.due_ms > loop_now_ms(loop) + delay_ms)
        timer_start(loop, &bridges->review, delay_ms, review_all);
}

static void review_soon(struct bridges *bridges)
{
    review_within(bridges, GATHER_MS + bridges->rest_ms);
}

static void keep(struct bridges *bridges, struct bridge *bridge)
{
    map_put(&bridges->running, slice_from(bridge->plan.id), bridge);
}

static void delete_shovel(struct bridges *bridges, const struct bridge_plan *plan)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    struct parameter_id id = {plan->vhost, SLICE(COMPONENT_SHOVEL), plan->name};
    parameter_guard(txn, id, plan->version);
    parameter_delete(txn, id);
    mnesia_submit(cluster_db(bridges->options.cluster), txn, MNESIA_WAIT_HERE, NULL);
    review_within(bridges, DELETION_RETRY_MS);
}

/* A bridge's successor waits for it to end, so that messages keep their order. */
static void on_plan(void *owner, const struct bridge_plan *plan, uint64_t node)
{
    struct review *review = owner;
    struct bridges *bridges = review->bridges;
    if (map_get(&bridges->running, slice_from(plan->id)))
        return; /* A set names an upstream twice. */
    struct bridge *bridge = map_remove(&review->before, slice_from(plan->id));
    bool here = node == cluster_self(bridges->options.cluster);
    bool same =
        bridge && bridge->plan.version == plan->version && json_equal(bridge->plan.definition, plan->definition);
    if (same && bridge->fulfilled) {
        if (bridge->phase == BRIDGE_ENDED)
            delete_shovel(bridges, plan);
    } else if (bridge && bridge->phase == BRIDGE_ENDED) {
        bridge_free(bridge);
        bridge = NULL;
    } else if (bridge && !(same && here)) {
        bridge_retire(bridge, false);
    }
    if (!bridge && here)
        bridge = bridge_new(&bridges->options, plan, &bridges->ended);
    if (bridge)
        keep(bridges, bridge);
}

static void review_all(struct timer *timer)
{
    struct bridges *bridges = CONTAINER_OF(timer, struct bridges, review);
    uint64_t began_ms = loop_pass_age_ms(bridges->options.loop);
    struct review review = {bridges, bridges->running};
    bridges->running = (struct map){0};
    bridges->federates = plans_visit(&bridges->options, on_plan, &review);
    size_t at = 0;
    for (struct bridge *bridge; (bridge = map_next(&review.before, &at));) {
        if (bridge->phase == BRIDGE_ENDED) {
            bridge_free(bridge);
        } else {
            bridge_retire(bridge, true);
            keep(bridges, bridge);
        }
    }
    map_deinit(&review.before);
    bridges->rest_ms = RESTS_PER_REVIEW * (loop_pass_age_ms(bridges->options.loop) - began_ms);
}

static void on_ended(struct task *task)
{
    review_soon(CONTAINER_OF(task, struct bridges, ended));
}

static void on_members(struct cluster_watcher *watcher)
{
    review_soon(CONTAINER_OF(watcher, struct bridges, watcher));
}

static void tell_binding(const struct bridges *bridges, const struct mnesia_record *record, bool exists)
{
    struct binding_spec binding;
    if (!binding_read(record, &binding))
        return;
    size_t at = 0;
    for (struct bridge *bridge; (bridge = map_next(&bridges->running, &at));)
        if (bridge->plan.kind->on_binding && (bridge->phase == BRIDGE_PREPARING || bridge->phase == BRIDGE_MOVING))
            bridge->plan.kind->on_binding(bridge, &binding, exists);
}

static void on_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                      const struct mnesia_record *after)
{
    struct watch *watch = CONTAINER_OF(subscriber, struct watch, subscriber);
    struct bridges *bridges = watch->bridges;
    uint8_t table = watched[watch - bridges->watches];
    if (table == TABLE_PARAMETERS || (bridges->federates && table != TABLE_BINDINGS)) {
        review_soon(bridges);
    } else if (bridges->federates) {
        if (after) /* First, so that one that is only written again never loses its copy. */
            tell_binding(bridges, after, true);
        if (before)
            tell_binding(bridges, before, false);
    }
}

struct bridges *bridges_new(const struct bridges_options *options)
{
    struct bridges *bridges = xmalloc(sizeof *bridges);
    *bridges = (struct bridges){.options = *options, .watcher.on_members = on_members, .ended.run = on_ended};
    bridges->options.contexts = &bridges->contexts;
    for (size_t i = 0; i < COUNT_OF(watched); i++) {
        bridges->watches[i] = (struct watch){.subscriber.on_change = on_change, .bridges = bridges};
        mnesia_subscribe(cluster_db(options->cluster), watched[i], &bridges->watches[i].subscriber);
    }
    cluster_watch(options->cluster, &bridges->watcher);
    return bridges;
}

void bridges_free(struct bridges *bridges)
{
    size_t at = 0;
    for (struct bridge *bridge; (bridge = map_next(&bridges->running, &at));)
        bridge_free(bridge);
    map_deinit(&bridges->running);
    contexts_deinit(&bridges->contexts);
    for (size_t i = 0; i < COUNT_OF(watched); i++)
        mnesia_unsubscribe(&bridges->watches[i].subscriber);
    cluster_unwatch(&bridges->watcher);
    timer_stop(&bridges->review);
    task_cancel(&bridges->ended);
    free(bridges);
}

json_t *bridges_rows(const struct bridges *bridges, bool shovels)
{
    json_t *rows = json_array();
    size_t at = 0;
    for (const struct bridge *bridge; (bridge = map_next(&bridges->running, &at));)
        if ((bridge->plan.kind == &shovel_kind) == shovels && bridge->phase != BRIDGE_ENDED)
            json_array_append_new(rows, bridge_row(bridge));
    return rows;
}

void bridges_restart(struct bridges *bridges, struct slice id)
{
    struct bridge *bridge = map_get(&bridges->running, id);
    if (bridge)
        bridge_restart(bridge);
}

/* Joins mirror groups, the store, links and policies to handles and masters. */
#include "broker/amqp/reply.h"
#include "broker/amqp/table.h"
#include "broker/queue/browse.h"
#include "broker/queue/definition.h"
#include "broker/queue/delay.h"
#include "broker/queue/master.h"
#include "broker/store/backlog.h"
#include "broker/store/tables.h"

enum { SWEEP_MS = 1000 };

static bool hidden(const struct handle *handle)
{
    return handle->rules.type->kind == QUEUE_DELAYS;
}

const char *queues_title(struct queues *queues, const struct handle *handle)
{
    snprintf(queues->title, sizeof queues->title,
             hidden(handle) ? "delayed exchange '%.*s' in vhost '%.*s'" : QUEUE_TITLE, QUEUE_TITLE_ARGS(&handle->spec));
    return queues->title;
}

static void read_rules(const struct queues *queues, const struct queue_spec *spec, struct rules *out)
{
    const struct queues_options *options = &queues->options;
    enum queue_kind kind = queue_type_of(spec->arguments)->kind;
    rules_init(out, spec,
               kind == QUEUE_DELAYS ? (struct queue_policy){0}
                                    : options->find_policy(options->owner, spec->vhost, spec->name, kind));
}

static void on_loaded(void *owner)
{
    struct handle *handle = owner;
    struct backlog *backlog = group_backlog(handle->group);
    if (backlog_damaged(backlog) && !handle->damage_logged)
        log_error(handle->queues->options.log, "the copy of %s on this node has lost messages that could not be read",
                  queues_title(handle->queues, handle));
    handle->damage_logged = backlog_damaged(backlog);
    group_loaded(handle->group);
    browsers_wake(handle);
    if (handle->queue)
        queue_progressed(handle->queue);
}

/* Every copy has its own index, so a new master can answer at once. */
static void review_index(const struct handle *handle, struct backlog *backlog)
{
    if (handle->rules.lookup_header.data)
        lookup_start(backlog, terms_scan, handle->rules.lookup_header);
    else
        lookup_stop(backlog);
}

static struct backlog *open_copy(void *owner, uint64_t group, uint64_t copy)
{
    struct handle *handle = owner;
    struct backlog *backlog =
        backlog_open(handle->queues->options.store, (struct backlog_key){group, copy}, on_loaded, handle);
    if (handle->rules.type->retains)
        backlog_set_lasting(backlog);
    review_index(handle, backlog);
    return backlog;
}

static void on_slave_stored(struct store_waiter *waiter)
{
    groups_stored(CONTAINER_OF(waiter, struct queues, slave_waiter)->groups);
}

static void await_store(void *host, uint64_t ticket)
{
    struct queues *queues = host;
    store_wait(queues->options.store, &queues->slave_waiter, ticket);
}

static const struct group_storage storage = {
    .open = open_copy,
    .close = backlog_close,
    .destroy = backlog_destroy,
    .damaged = backlog_damaged,
    .mend = backlog_mend,
    .refuses = backlog_refuses,
    .add = backlog_add,
    .read = backlog_read,
    .count_delivery = backlog_count_delivery,
    .remove = backlog_remove,
    .live = backlog_live,
    .barrier = store_barrier,
    .ticket_state = store_ticket_state,
    .wait = await_store,
};

static void *on_added(void *host, struct group *group, struct slice definition)
{
    struct queues *queues = host;
    struct handle *handle = handle_new(queues, group, definition);
    if (handle) {
        read_rules(queues, &handle->spec, &handle->rules);
        meter_init(&handle->meter, hidden(handle) ? NULL : queues->options.stats, METER_QUEUE, handle->spec.vhost);
        map_put(&queues->by_key, handle->key, handle);
        queues->hidden_count += hidden(handle);
    }
    return handle;
}

static void on_removed(void *owner)
{
    struct handle *handle = owner;
    map_remove(&handle->queues->by_key, handle->key);
    handle->queues->hidden_count -= hidden(handle);
    handle->queues->recent = NULL;
    if (handle->master_node == cluster_self(handle->queues->options.cluster))
        meter_add_above(&handle->meter, STAT_QUEUE_DELETED, 1);
    meter_deinit(&handle->meter);
    handle_retire(handle);
}

static void on_lead(void *owner, bool fresh)
{
    struct handle *handle = owner;
    handle->queue = queue_new(handle, fresh);
    if (fresh)
        meter_add_above(&handle->meter, STAT_QUEUE_CREATED, 1);
    queue_report_lead(handle->queue);
    /* When every node is stopping, a queue goes round them only once. */
    if (handle->handed_over_by_ms != handle->queues->hand_over.deadline_ms)
        hand_over_include(handle);
}

static void on_yield(void *owner)
{
    struct handle *handle = owner;
    handle_detach(handle);
    browsers_wake(handle);
    queue_free(handle->queue, handle->queues->stopping);
    handle->queue = NULL;
    handle->handed_over_by_ms = handle->queues->hand_over.deadline_ms;
}

static void on_moved(void *owner)
{
    struct handle *handle = owner;
    handle_review(handle);
    if (handle->queue)
        queue_report_slaves(handle->queue);
}

static void on_progress(void *owner)
{
    struct handle *handle = owner;
    if (handle->queue)
        queue_progressed(handle->queue);
}

static void wish(void *owner, struct wish *out)
{
    const struct handle *handle = owner;
    rules_wish(&handle->rules, handle->queues->options.cluster, out);
}

static const char *title(void *owner)
{
    const struct handle *handle = owner;
    return queues_title(handle->queues, handle);
}

static const struct group_ops group_ops = {on_added, on_removed, on_lead, on_yield, on_moved, on_progress, wish, title};

static bool on_frame(void *owner, uint64_t node, struct slice frame)
{
    struct queues *queues = owner;
    struct cursor c = cursor_over(frame);
    uint8_t kind = cursor_u8(&c);
    uint64_t id = cursor_u64(&c);
    uint32_t token = cursor_u32(&c);
    if (!cursor_ok(&c))
        return false;
    if (UNLIKELY(kind == FRAME_ROLL_CALL || kind == FRAME_PRESENT)) {
        roll_call_receive(queues, node, kind, token);
        return true;
    }
    /* The sender learns of a deletion or a new master from the tables, so frames that come too late need no reply. */
    struct handle *handle = groups_find(queues->groups, id);
    if (!handle)
        return true;
    if (kind >= EVENT_OPEN)
        return !handle->master.link || handle->master.token != token || node != group_master(handle->group) ||
               handle_on_event(handle, kind, &c);
    if (!handle->queue)
        return true;
    return kind == FRAME_ATTACH ? queue_attach(handle->queue, node, token, &c)
                                : queue_receive(handle->queue, node, token, kind, &c);
}

/* Until the node has a session, its tables may lack queues that were made just before it last stopped. */
static void destroy_orphans(struct queues *queues)
{
    if (queues->orphans_destroyed || !cluster_session(queues->options.cluster))
        return;
    queues->orphans_destroyed = true;
    backlog_destroy_unopened(queues->options.store);
}

static void on_members(struct cluster_watcher *watcher)
{
    struct queues *queues = CONTAINER_OF(watcher, struct queues, watcher);
    destroy_orphans(queues);
    struct handle *handle;
    for (size_t at = 0; (handle = map_next(&queues->by_key, &at));) {
        if (handle->queue)
            queue_members_changed(handle->queue);
        handle_review(handle);
    }
    roll_call_review(queues, 0);
}

static void on_session_lost(struct cluster_watcher *watcher)
{
    struct queues *queues = CONTAINER_OF(watcher, struct queues, watcher);
    struct handle *handle;
    for (size_t at = 0; (handle = map_next(&queues->by_key, &at));)
        handle_on_session_lost(handle);
}

static void on_link(struct cluster_watcher *watcher, uint64_t node, bool up)
{
    struct queues *queues = CONTAINER_OF(watcher, struct queues, watcher);
    struct handle *handle;
    for (size_t at = 0; (handle = map_next(&queues->by_key, &at));) {
        if (handle->queue && !up)
            queue_link_lost(handle->queue, node);
        if (group_master(handle->group) != node)
            continue;
        if (!up)
            handle_detach(handle);
        handle_review(handle);
    }
    if (up)
        roll_call_review(queues, node);
}

static void on_drain(struct cluster_watcher *watcher, UNUSED uint64_t node)
{
    struct queues *queues = CONTAINER_OF(watcher, struct queues, watcher);
    for (struct list *link; (link = list_pop(&queues->blocked));)
        handle_wake(CONTAINER_OF(link, struct handle, blocked));
    attachments_drained(queues);
}

static void sweep(struct timer *timer)
{
    struct queues *queues = CONTAINER_OF(timer, struct queues, sweep);
    struct list busy;
    list_init(&busy);
    list_splice(&busy, &queues->busy);
    for (struct list *link; (link = list_pop(&busy));)
        handle_on_sweep(CONTAINER_OF(link, struct handle, busy));
    attachments_sweep(queues);
    if (!list_empty(&queues->busy) || !list_empty(&queues->severed))
        queues_start_sweep(queues);
}

void queues_start_sweep(struct queues *queues)
{
    if (!timer_pending(&queues->sweep))
        timer_start(queues->options.loop, &queues->sweep, SWEEP_MS, sweep);
}

struct queues *queues_new(const struct queues_options *options)
{
    struct queues *queues = xmalloc(sizeof *queues);
    *queues = (struct queues){
        .options = *options,
        .events = {options->log, options->loop, .subject = "queues that failed over, caught up or expired"},
        .slave_waiter.on_ticket = on_slave_stored,
        .watcher = {.on_members = on_members,
                    .on_session_lost = on_session_lost,
                    .on_link = on_link,
                    .on_drain = on_drain},
    };
    struct list *lists[] = {&queues->retired, &queues->busy,    &queues->blocked,          &queues->severed,
                            &queues->choked,  &queues->parcels, &queues->roll_call.called, &queues->roll_call.waiting,
                            &queues->browsers};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    loop_random(options->loop, &queues->by_key.seed, sizeof queues->by_key.seed);
    queues->groups = groups_new(&(struct groups_options){options->loop, options->log, options->cluster, options->store,
                                                         &storage, &group_ops, queues});
    groups_start(queues->groups);
    destroy_orphans(queues);
    cluster_serve(options->cluster, LINK_HANDLE, on_frame, queues);
    cluster_watch(options->cluster, &queues->watcher);
    return queues;
}

void queues_free(struct queues *queues)
{
    queues->stopping = true;
    cluster_unwatch(&queues->watcher);
    cluster_serve(queues->options.cluster, LINK_HANDLE, NULL, NULL);
    groups_free(queues->groups);
    letters_discard(queues);
    for (struct list *link; (link = list_pop(&queues->retired));)
        handle_free(CONTAINER_OF(link, struct handle, retired));
    store_cancel_wait(&queues->slave_waiter);
    task_cancel(&queues->refresh);
    task_cancel(&queues->roll_call.step);
    timer_stop(&queues->roll_call.deadline);
    timer_stop(&queues->hand_over.poll);
    timer_stop(&queues->sweep);
    log_gate_deinit(&queues->events);
    map_deinit(&queues->by_key);
    free(queues);
}

static void refresh(struct task *task)
{
    struct queues *queues = CONTAINER_OF(task, struct queues, refresh);
    struct handle *handle;
    for (size_t at = 0; (handle = map_next(&queues->by_key, &at));) {
        rules_deinit(&handle->rules);
        read_rules(queues, &handle->spec, &handle->rules);
        if (group_backlog(handle->group))
            review_index(handle, group_backlog(handle->group));
        if (handle->queue)
            queue_rules_changed(handle->queue);
        group_review(handle->group);
        handle_review(handle);
    }
}

void queues_policies_changed(struct queues *queues)
{
    loop_defer(queues->options.loop, &queues->refresh, refresh);
}

struct handle *queues_find(struct queues *queues, struct slice vhost, struct slice name)
{
    struct scoped_key room;
    struct handle *handle = queues->recent;
    if (!vhost.size || vhost.size > UINT8_MAX || name.size > UINT8_MAX)
        return NULL;
    if (!handle || !slice_equal(handle->spec.name, name) || !slice_equal(handle->spec.vhost, vhost))
        handle = queues->recent = map_get(&queues->by_key, scoped_key(&room, vhost, name));
    return handle && handle->health != GROUP_LOST ? handle : NULL;
}

struct handle *queues_find_delays(const struct queues *queues, struct slice vhost, struct slice exchange)
{
    struct delay_key room;
    return map_get(&queues->by_key, delay_key(&room, vhost, exchange));
}

struct handle *queues_next_with_hidden(const struct queues *queues, size_t *position)
{
    struct handle *handle;
    do
        handle = map_next(&queues->by_key, position);
    while (handle && handle->health == GROUP_LOST);
    return handle;
}

struct handle *queues_next(const struct queues *queues, size_t *position)
{
    struct handle *handle;
    do
        handle = queues_next_with_hidden(queues, position);
    while (handle && hidden(handle));
    return handle;
}

size_t queues_count(const struct queues *queues)
{
    return queues->by_key.count - queues->hidden_count;
}

/* Of the running nodes that the wish allows, the one that the locator likes best. This node if there is none. */
static uint64_t locate(const struct queues *queues, enum locator locator, const struct wish *wished, uint64_t spread)
{
    const struct cluster *cluster = queues->options.cluster;
    uint64_t self = cluster_self(cluster);
    uint64_t best = self;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < cluster_size(cluster); i++) {
        const struct member *member = cluster_member_at(cluster, (spread + i) % cluster_size(cluster));
        uint64_t score = locator == LOCATOR_FEWEST  ? groups_led_by(queues->groups, member->id)
                         : locator == LOCATOR_LOCAL ? member->id != self
                                                    : 0;
        score += (uint64_t)member->duty << 32; /* A lesser duty outweighs any locator. */
        if (member->session && wish_allows(wished, member->id) && score < least) {
            best = member->id;
            least = score;
        }
    }
    return best;
}

static void create(struct queues *queues, const struct queue_spec *spec, struct slice key,
                   const struct mnesia_ties *ties, struct mnesia_txn *txn)
{
    struct cluster *cluster = queues->options.cluster;
    struct rules rules;
    struct wish wished;
    struct placement placement;
    uint32_t spread = 0;
    read_rules(queues, spec, &rules);
    rules_wish(&rules, cluster, &wished);
    if (cluster_size(cluster) > 1)
        loop_random(queues->options.loop, &spread, sizeof spread);
    uint64_t master = spec->owner ? cluster_self(cluster) : locate(queues, rules.locator, &wished, spread);
    placement_init(&placement, cluster, master, spec->durable, &wished, spread);
    rules_deinit(&rules);

    struct buf definition = {0};
    definition_encode(spec, &definition);
    groups_create(queues->groups, txn, key, &placement, buf_slice(&definition), ties);
    buf_deinit(&definition);
}

bool queues_declare(struct queues *queues, const struct queue_spec *spec, struct mnesia_txn *txn, struct error *error)
{
    if (!definition_valid(spec, error))
        return false;
    struct cluster *cluster = queues->options.cluster;
    const struct queue_type *type = queue_type_of(spec->arguments);
    if (type->feature_level > cluster_feature_level(cluster))
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "cannot declare " QUEUE_TITLE " of type %s until every node has been upgraded",
                         QUEUE_TITLE_ARGS(spec), type->name);
    struct mnesia_ties ties = {.parents = {{TABLE_VHOSTS, spec->vhost}}};
    if (!spec->durable)
        ties.parents[1] = spec->owner ? cluster_session_ref(cluster) : cluster_uptime_ref(cluster);
    struct scoped_key room;
    create(queues, spec, scoped_key(&room, spec->vhost, spec->name), &ties, txn);
    return true;
}

void queues_declare_delays(struct queues *queues, struct slice vhost, struct slice exchange, struct mnesia_txn *txn)
{
    struct buf arguments = {0};
    struct delay_key room;
    table_put_text(&arguments, SLICE("x-queue-type"), SLICE(DELAY_TYPE));
    /* As its first parent, the virtual host would count it towards max-queues. */
    struct mnesia_ties ties = {.parents[1] = {TABLE_VHOSTS, vhost}, .while_used = true};
    create(queues, &(struct queue_spec){vhost, exchange, buf_slice(&arguments), .durable = true},
           delay_key(&room, vhost, exchange), &ties, txn);
    buf_deinit(&arguments);
}

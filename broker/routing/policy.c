/* A record's value:  version u8 | priority i64 | apply_to shortstr | pattern longstr | definition as JSON */
#include "broker/auth/pattern.h"
#include "broker/routing/index.h"
#include "broker/routing/policy_keys.h"

/* A kind of queue is the bit SUBJECT_QUEUE << kind. */
enum subject { SUBJECT_EXCHANGE = 1, SUBJECT_QUEUE = 2 };

static const struct scope {
    const char *name;
    unsigned subjects;
} scopes[] = {
    {"all", ~0U},
    {"exchanges", SUBJECT_EXCHANGE},
    {"queues", ~(unsigned)SUBJECT_EXCHANGE},
    {"classic_queues", SUBJECT_QUEUE << QUEUE_CLASSIC},
    {"quorum_queues", SUBJECT_QUEUE << QUEUE_QUORUM},
    {"streams", SUBJECT_QUEUE << QUEUE_STREAM},
};

struct policy {
    struct policy_spec spec;
    struct list link; /* In its ranking. */
    struct slice key;
    struct pattern *pattern;
    unsigned subjects;
};

/* One virtual host's policies of one kind, the strongest first. */
struct ranking {
    struct list policies;
    struct slice vhost;
};

static const struct scope *scope_named(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(scopes); i++)
        if (slice_equal(name, slice_from(scopes[i].name)))
            return &scopes[i];
    return NULL;
}

static const struct policy_spec *spec_of(const struct policy *policy)
{
    return policy ? &policy->spec : NULL;
}

const struct policy_spec *policy_find(const struct router *router, enum policy_kind kind, struct slice vhost,
                                      struct slice name)
{
    struct scoped_key room;
    if (vhost.size > UINT8_MAX || name.size > UINT8_MAX)
        return NULL;
    return spec_of(map_get(&router->policies[kind], scoped_key(&room, vhost, name)));
}

const struct policy_spec *policy_next(const struct router *router, enum policy_kind kind, size_t *position)
{
    return spec_of(map_next(&router->policies[kind], position));
}

static const struct policy_spec *strongest(const struct router *router, enum policy_kind kind, struct slice vhost,
                                           struct slice name, unsigned subject)
{
    const struct ranking *ranking = map_get(&router->rankings[kind], vhost);
    if (!ranking)
        return NULL;
    list_each(link, &ranking->policies) {
        const struct policy *policy = CONTAINER_OF(link, struct policy, link);
        if ((policy->subjects & subject) && pattern_matches(policy->pattern, name))
            return &policy->spec;
    }
    return NULL;
}

const struct policy_spec *policy_of_queue(const struct router *router, enum policy_kind kind, struct slice vhost,
                                          struct slice name, enum queue_kind type)
{
    return strongest(router, kind, vhost, name, (unsigned)SUBJECT_QUEUE << type);
}

const struct policy_spec *policy_of_exchange(const struct router *router, struct slice vhost, struct slice name)
{
    return name.size ? strongest(router, POLICY_USER, vhost, name, SUBJECT_EXCHANGE) : NULL;
}

struct queue_policy router_find_policy(void *router, struct slice vhost, struct slice name, enum queue_kind kind)
{
    const struct policy_spec *user = policy_of_queue(router, POLICY_USER, vhost, name, kind);
    const struct policy_spec *imposed = policy_of_queue(router, POLICY_OPERATOR, vhost, name, kind);
    return (struct queue_policy){user ? user->definition : NULL, imposed ? imposed->definition : NULL};
}

static bool spec_valid(enum policy_kind kind, const struct policy_spec *spec, struct error *error)
{
    if (spec->vhost.size > UINT8_MAX || !spec->name.size || spec->name.size > UINT8_MAX)
        return error_set(error, REPLY_PRECONDITION_FAILED, "Validation failed: names must have 1 to 255 bytes");
    const struct scope *scope = scope_named(spec->apply_to);
    if (!scope)
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "Validation failed: apply-to '%.*s' unrecognised; should be one of: 'queues', "
                         "'classic_queues', 'quorum_queues', 'streams', 'exchanges', or 'all'",
                         SLICE_ARGS(spec->apply_to));
    if (kind == POLICY_OPERATOR && scope->subjects == SUBJECT_EXCHANGE)
        return error_set(error, REPLY_PRECONDITION_FAILED, "Validation failed: operator policies apply only to queues");
    struct pattern *pattern = pattern_new(spec->pattern, error);
    if (!pattern)
        return false;
    pattern_free(pattern);
    return policy_keys_valid(kind, spec->definition, error);
}

bool policy_put(enum policy_kind kind, const struct policy_spec *spec, struct mnesia_txn *txn, struct error *error)
{
    if (!spec_valid(kind, spec, error))
        return false;
    struct buf value = {0};
    buf_u8(&value, RECORD_VERSION);
    buf_u64(&value, (uint64_t)spec->priority);
    buf_shortstr(&value, spec->apply_to);
    buf_longstr(&value, spec->pattern);
    record_put_json(&value, spec->definition);
    struct scoped_key room;
    struct mnesia_ties ties = {.parents = {{TABLE_VHOSTS, spec->vhost}}};
    mnesia_put(txn, policy_tables[kind].table, scoped_key(&room, spec->vhost, spec->name), buf_slice(&value), &ties);
    buf_deinit(&value);
    return true;
}

void policy_delete(enum policy_kind kind, struct slice vhost, struct slice name, struct mnesia_txn *txn)
{
    struct scoped_key room;
    if (vhost.size <= UINT8_MAX && name.size <= UINT8_MAX)
        mnesia_delete(txn, policy_tables[kind].table, scoped_key(&room, vhost, name));
}

static void announce(struct router *router)
{
    router->policy_generation++;
    if (router->queues)
        queues_policies_changed(router->queues);
}

static bool outranks(const struct policy_spec *a, const struct policy_spec *b)
{
    return a->priority != b->priority ? a->priority > b->priority : slice_compare(a->name, b->name) < 0;
}

static void rank(struct map *rankings, struct policy *policy)
{
    struct ranking *ranking = map_get(rankings, policy->spec.vhost);
    if (!ranking) {
        ranking = xmalloc(sizeof *ranking);
        list_init(&ranking->policies);
        ranking->vhost = slice_copy(policy->spec.vhost);
        map_put(rankings, ranking->vhost, ranking);
    }
    struct list *place = ranking->policies.next;
    while (place != &ranking->policies && outranks(&CONTAINER_OF(place, struct policy, link)->spec, &policy->spec))
        place = place->next;
    list_push(place, &policy->link);
}

static void unrank(struct map *rankings, struct policy *policy)
{
    struct ranking *ranking = map_get(rankings, policy->spec.vhost);
    list_remove(&policy->link);
    if (!list_empty(&ranking->policies))
        return;
    map_remove(rankings, ranking->vhost);
    slice_free(ranking->vhost);
    free(ranking);
    if (!rankings->count)
        map_deinit(rankings);
}

static void policy_free(struct policy *policy)
{
    pattern_free(policy->pattern);
    json_decref((json_t *)policy->spec.definition);
    slice_free(policy->spec.pattern);
    slice_free(policy->key);
    free(policy);
}

static enum policy_kind kind_of(uint8_t table)
{
    return table == TABLE_POLICIES ? POLICY_USER : POLICY_OPERATOR;
}

static bool add_policy(struct follower *follower, const struct mnesia_record *record, struct cursor *value)
{
    struct policy *policy = xcalloc(1, sizeof *policy);
    struct policy_spec *spec = &policy->spec;
    struct error error;
    policy->key = slice_copy(record->key);
    spec->priority = (int64_t)cursor_u64(value);
    const struct scope *scope = scope_named(cursor_shortstr(value));
    spec->pattern = slice_copy(cursor_longstr(value));
    spec->definition = record_json(value);
    policy->pattern = pattern_new(spec->pattern, &error);
    if (!scope || !spec->definition || !policy->pattern || !record_scope(policy->key, &spec->vhost, &spec->name)) {
        policy_free(policy);
        return false;
    }
    spec->apply_to = slice_from(scope->name);
    policy->subjects = scope->subjects;
    map_put(follower->items, policy->key, policy);
    rank(&follower->router->rankings[kind_of(follower->ops->table)], policy);
    announce(follower->router);
    return true;
}

static void remove_policy(struct follower *follower, void *item)
{
    unrank(&follower->router->rankings[kind_of(follower->ops->table)], item);
    policy_free(item);
    announce(follower->router);
}

const struct table_ops policy_tables[POLICY_KINDS] = {
    {TABLE_POLICIES, "policy", add_policy, remove_policy},
    {TABLE_OPERATOR_POLICIES, "operator policy", add_policy, remove_policy},
};

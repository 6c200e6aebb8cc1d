#include "broker/queue/rules.h"

#include "broker/amqp/table.h"
#include "broker/queue/delay.h"
#include "broker/queue/stream_arguments.h"
#include "cluster/lifecycle.h"

enum { QUORUM_COPIES = 3, QUORUM_DELIVERY_LIMIT = 20 };

struct sources {
    struct slice arguments;
    struct queue_policy policy;
};

/* Settings go by their argument's name. The policy key is the same without "x-". */
static const char *policy_key(const char *argument)
{
    return argument + 2;
}

/* The lowest that is given, where a negative one means "no limit". `fallback` if none is. */
static uint64_t number(const struct sources *from, const char *name, uint64_t fallback)
{
    struct field field;
    int64_t value = -1;
    bool given = table_find(from->arguments, slice_from(name), &field) && field_integer(field, &value);
    uint64_t lowest = value < 0 ? RULE_NONE : (uint64_t)value;
    const json_t *policies[] = {from->policy.user, from->policy.operator};
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        const json_t *setting = json_object_get(policies[i], policy_key(name));
        given |= json_is_integer(setting);
        if (json_is_integer(setting) && json_integer_value(setting) >= 0)
            lowest = min_u64(lowest, (uint64_t)json_integer_value(setting));
    }
    return given ? lowest : fallback;
}

static struct slice policy_text(const struct sources *from, const char *key)
{
    const json_t *setting = json_object_get(from->policy.operator, key);
    setting = setting ? setting : json_object_get(from->policy.user, key);
    return slice_of(json_string_value(setting), json_string_length(setting));
}

/* It has no pointer if nothing sets it. */
static struct slice text(const struct sources *from, const char *name)
{
    struct field field;
    struct slice value;
    if (table_find(from->arguments, slice_from(name), &field) && field_text(field, &value))
        return value;
    return policy_text(from, policy_key(name));
}

static struct slice keep(struct slice value)
{
    return value.data ? slice_copy(value) : value;
}

static size_t copies_under(const json_t *policy)
{
    const char *mode = json_string_value(json_object_get(policy, "ha-mode"));
    if (!mode)
        return 0;
    if (strcmp(mode, "exactly") != 0)
        return CLUSTER_MAX_MEMBERS;
    return min_u64((uint64_t)json_integer_value(json_object_get(policy, "ha-params")), CLUSTER_MAX_MEMBERS);
}

static void read_mirroring(struct rules *rules, const struct sources *from)
{
    const json_t *policy = copies_under(from->policy.operator) ? from->policy.operator: from->policy.user;
    json_t *params = json_object_get(policy, "ha-params");
    rules->copies = max_u64(copies_under(policy), 1);
    rules->nodes = json_is_array(params) ? json_incref(params) : NULL;
    rules->manual_sync = slice_equal(policy_text(from, "ha-sync-mode"), SLICE("manual"));
    rules->promote_on_failure = slice_equal(policy_text(from, "ha-promote-on-failure"), SLICE("always"));
    rules->promote_on_shutdown = slice_equal(policy_text(from, "ha-promote-on-shutdown"), SLICE("always"));
    rules->async_replication = slice_equal(policy_text(from, "confirm-replication"), SLICE("async"));
}

static enum locator read_locator(const struct sources *from)
{
    struct slice name = text(from, "x-queue-leader-locator");
    name = name.data ? name : text(from, "x-queue-master-locator");
    if (!name.data || slice_equal(name, SLICE("client-local")))
        return LOCATOR_LOCAL;
    return slice_equal(name, SLICE("random")) ? LOCATOR_RANDOM : LOCATOR_FEWEST;
}

static enum overflow read_overflow(const struct sources *from)
{
    struct slice name = text(from, "x-overflow");
    if (slice_equal(name, SLICE("reject-publish-dlx")))
        return OVERFLOW_REJECT_AND_DEAD_LETTER;
    return slice_equal(name, SLICE("reject-publish")) ? OVERFLOW_REJECT : OVERFLOW_DROP_HEAD;
}

static struct slice read_lookup_header(const struct sources *from)
{
    struct slice header = text(from, "x-lookup-header");
    struct field field;
    bool wanted = json_is_true(json_object_get(from->policy.user, "lookup"));
    if (table_find(from->arguments, SLICE("x-lookup"), &field))
        field_bool(field, &wanted);
    return wanted && !header.data ? SLICE("") : header;
}

static uint64_t lower_age(uint64_t age_ms, struct slice text)
{
    uint64_t given_ms;
    return stream_interval(text, &given_ms) ? min_u64(age_ms, given_ms) : age_ms;
}

/* Of all that can limit a queue, a stream heeds only its bytes. */
static void fit_stream(struct rules *rules, const struct sources *from)
{
    const struct sources user = {.policy.user = from->policy.user};
    rules->max_age_ms = lower_age(lower_age(RULE_NONE, text(from, "x-max-age")), policy_text(from, "max-age"));
    rules->max_age_ms = lower_age(rules->max_age_ms, policy_text(&user, "max-age"));
    rules->ttl_ms = rules->max_length = rules->delivery_limit = rules->expires_ms = RULE_NONE;
    rules->max_priority = 0;
    rules->overflow = OVERFLOW_DROP_HEAD;
    rules->async_flush = false;
}

void rules_init(struct rules *rules, const struct queue_spec *spec, struct queue_policy policy)
{
    const struct sources from = {spec->arguments, policy};
    *rules = (struct rules){
        .type = queue_type_of(spec->arguments),
        .ttl_ms = number(&from, "x-message-ttl", RULE_NONE),
        .max_length = number(&from, "x-max-length", RULE_NONE),
        .max_bytes = number(&from, "x-max-length-bytes", RULE_NONE),
        .expires_ms = number(&from, "x-expires", RULE_NONE),
        .consumer_timeout_ms = number(&from, "x-consumer-timeout", RULE_NONE),
        .max_priority = (uint8_t)number(&from, "x-max-priority", 0),
        .async_flush = slice_equal(policy_text(&from, "confirm-flush"), SLICE("async")),
        .overflow = read_overflow(&from),
        .locator = read_locator(&from),
        .dead_letter_exchange = keep(text(&from, "x-dead-letter-exchange")),
        .dead_letter_key = keep(text(&from, "x-dead-letter-routing-key")),
        .lookup_header = keep(read_lookup_header(&from)),
        .max_age_ms = RULE_NONE,
        .copies = 1,
    };
    /* Without a dead-letter exchange, a default limit would discard confirmed messages unasked. */
    bool limited = rules->type->kind == QUEUE_QUORUM && rules->dead_letter_exchange.data;
    rules->delivery_limit = number(&from, "x-delivery-limit", limited ? QUORUM_DELIVERY_LIMIT : RULE_NONE);
    struct field field;
    bool flag = false;
    rules->single_active =
        table_find(spec->arguments, SLICE("x-single-active-consumer"), &field) && field_bool(field, &flag) && flag;
    if (rules->type->retains)
        fit_stream(rules, &from);
    if (rules->type->replicated) {
        uint64_t initial = number(&from, rules->type->copies_argument, QUORUM_COPIES);
        rules->copies = min_u64(number(&from, "x-target-group-size", initial), CLUSTER_MAX_MEMBERS);
    } else if (rules->type->kind == QUEUE_DELAYS) {
        rules->copies = DELAY_COPIES;
    } else if (!spec->owner) {
        read_mirroring(rules, &from);
    }
}

void rules_deinit(struct rules *rules)
{
    slice_free(rules->dead_letter_exchange);
    slice_free(rules->dead_letter_key);
    slice_free(rules->lookup_header);
    json_decref(rules->nodes);
}

void rules_wish(const struct rules *rules, const struct cluster *cluster, struct wish *out)
{
    *out = (struct wish){
        .copies = rules->copies,
        .quorum = rules->type->replicated,
        .ordered = rules->type->retains,
        .manual_sync = rules->manual_sync,
        .promote_on_failure = rules->promote_on_failure,
        .promote_on_shutdown = rules->promote_on_shutdown,
        .async_replication = rules->async_replication,
    };
    for (size_t i = 0; i < json_array_size(rules->nodes) && out->node_count < CLUSTER_MAX_MEMBERS; i++) {
        const struct member *member = cluster_find(cluster, json_string_value(json_array_get(rules->nodes, i)));
        if (member && member->duty != DUTY_LEAVING)
            out->nodes[out->node_count++] = member->id;
    }
    if (rules->nodes && !out->node_count)
        out->copies = 1;
}

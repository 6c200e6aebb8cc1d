#include "broker/routing/policy_keys.h"

#include "broker/amqp/reply.h"
#include "broker/queue/stream_arguments.h"
#include "broker/store/message.h"

enum form { FORM_NAME, FORM_CHOICE, FORM_INTEGER, FORM_BOOLEAN, FORM_INTERVAL, FORM_HA_PARAMS };

struct rule {
    const char *key, *meaning;
    enum form form;
    bool for_operators;
    int64_t least, most; /* For integers. A `most` of zero is no limit. */
    const char *choices[7];
};

static const struct rule rules[] = {
    {"alternate-exchange", "alternate exchange name", .form = FORM_NAME},
    {"dead-letter-exchange", "dead letter exchange name", .form = FORM_NAME},
    {"dead-letter-routing-key", "dead letter routing key", .form = FORM_NAME},
    {"dead-letter-strategy", "dead letter strategy", FORM_CHOICE, .choices = {"at-most-once", "at-least-once"}},
    {"message-ttl", "message TTL", FORM_INTEGER, true, .most = MESSAGE_MAX_TTL_MS},
    {"expires", "queue expiry", FORM_INTEGER, true, .least = 1, .most = MESSAGE_MAX_TTL_MS},
    {"max-length", "maximum length", FORM_INTEGER, .for_operators = true},
    {"max-length-bytes", "maximum length in bytes", FORM_INTEGER, .for_operators = true},
    {"max-in-memory-length", "maximum length in memory", FORM_INTEGER, .for_operators = true},
    {"max-in-memory-bytes", "maximum memory in bytes", FORM_INTEGER, .for_operators = true},
    {"overflow", "overflow value", FORM_CHOICE, true, .choices = {"drop-head", "reject-publish", "reject-publish-dlx"}},
    {"delivery-limit", "delivery limit", FORM_INTEGER, true, .least = INT64_MIN},
    {"consumer-timeout", "consumer timeout", .form = FORM_INTEGER},
    {"lookup", "lookup value: true or false", .form = FORM_BOOLEAN},
    {"lookup-header", "lookup header name", .form = FORM_NAME},
    {"queue-mode", "queue-mode value", FORM_CHOICE, .choices = {"default", "lazy"}},
    {"queue-version", "queue-version value", FORM_INTEGER, true, .least = 1, .most = 2},
    {"queue-master-locator", "queue-master-locator value", FORM_CHOICE,
     .choices = {"client-local", "min-masters", "random", "balanced"}},
    {"queue-leader-locator", "queue leader locator value", FORM_CHOICE,
     .choices = {"client-local", "balanced", "random", "least-leaders"}},
    {"max-age", "maximum age; use a number and one of Y, M, D, h, m, s", FORM_INTERVAL, .for_operators = true},
    {"stream-max-segment-size-bytes", "segment size", FORM_INTEGER, .most = STREAM_MAX_SEGMENT_BYTES},
    {"stream-filter-size-bytes", "filter size", FORM_INTEGER, .least = 16, .most = UINT8_MAX},
    {"initial-cluster-size", "cluster size", FORM_INTEGER, .least = 1},
    {"target-group-size", "target group size", FORM_INTEGER, true, .least = 1},
    {"confirm-flush", "confirm-flush value", FORM_CHOICE, true, .choices = {"sync", "async"}},
    {"confirm-replication", "confirm-replication value", FORM_CHOICE, true, .choices = {"sync", "async"}},
    {"federation-upstream", "federation upstream name", .form = FORM_NAME},
    {"federation-upstream-set", "federation upstream set name", .form = FORM_NAME},
    {"ha-mode", "ha-mode value", FORM_CHOICE, true, .choices = {"all", "exactly", "nodes"}},
    {"ha-params", "ha-params value", FORM_HA_PARAMS, .for_operators = true},
    {"ha-sync-mode", "ha-sync-mode value", FORM_CHOICE, true, .choices = {"automatic", "manual"}},
    {"ha-sync-batch-size", "ha-sync-batch-size value", FORM_INTEGER, .least = 1},
    {"ha-promote-on-shutdown", "ha-promote-on-shutdown value", FORM_CHOICE, .choices = {"always", "when-synced"}},
    {"ha-promote-on-failure", "ha-promote-on-failure value", FORM_CHOICE, .choices = {"always", "when-synced"}},
};

static bool text_is(const json_t *value, const char *text)
{
    return json_is_string(value) &&
           slice_equal(slice_of(json_string_value(value), json_string_length(value)), slice_from(text));
}

static bool obeys(const struct rule *rule, const json_t *value)
{
    uint64_t age_ms;
    switch (rule->form) {
    case FORM_INTERVAL:
        return stream_interval(slice_of(json_string_value(value), json_string_length(value)), &age_ms);
    case FORM_NAME:
        return json_is_string(value) && json_string_length(value) <= UINT8_MAX;
    case FORM_INTEGER:
        return json_is_integer(value) && json_integer_value(value) >= rule->least &&
               (!rule->most || json_integer_value(value) <= rule->most);
    case FORM_BOOLEAN:
        return json_is_boolean(value);
    case FORM_CHOICE:
        for (const char *const *choice = rule->choices; *choice; choice++)
            if (text_is(value, *choice))
                return true;
        return false;
    case FORM_HA_PARAMS:
        break; /* It depends on the mode: see mirroring_fault. */
    }
    return true;
}

static bool key_valid(enum policy_kind kind, const char *key, const json_t *value, struct error *error)
{
    const struct rule *rule = rules;
    while (rule < rules + COUNT_OF(rules) && strcmp(rule->key, key) != 0)
        rule++;
    if (rule == rules + COUNT_OF(rules) || (kind == POLICY_OPERATOR && !rule->for_operators))
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "Validation failed: [%s] are not recognised %spolicy settings", key,
                         kind == POLICY_OPERATOR ? "operator " : "");
    if (obeys(rule, value))
        return true;
    struct buf hint = {0};
    for (const char *const *choice = rule->choices; *choice; choice++)
        buf_printf(&hint, "%s%s", hint.size ? ", " : "; use one of ", *choice);
    char *shown = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
    error_set(error, REPLY_PRECONDITION_FAILED, "Validation failed: %.300s is not a valid %s%.*s", shown ? shown : "",
              rule->meaning, SLICE_ARGS(buf_slice(&hint)));
    free(shown);
    buf_deinit(&hint);
    return false;
}

static bool names_nodes(const json_t *params)
{
    for (size_t i = 0; i < json_array_size(params); i++)
        if (!json_is_string(json_array_get(params, i)))
            return false;
    return json_array_size(params) > 0;
}

/* NULL if the `ha-` keys agree with each other. */
static const char *mirroring_fault(const json_t *definition)
{
    const json_t *mode = json_object_get(definition, "ha-mode");
    const json_t *params = json_object_get(definition, "ha-params");
    if (text_is(mode, "all"))
        return params ? "ha-mode=\"all\" does not take parameters" : NULL;
    if (text_is(mode, "exactly"))
        return json_integer_value(params) > 0 ? NULL : "ha-mode=\"exactly\" takes a positive integer in ha-params";
    if (text_is(mode, "nodes"))
        return names_nodes(params) ? NULL : "ha-mode=\"nodes\" takes a non-empty list of node names in ha-params";
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)definition, key, value)
        if (slice_starts_with(slice_from(key), SLICE("ha-")))
            return "ha-mode must be specified to specify ha-params, ha-sync-mode or ha-promote-on-shutdown";
    return NULL;
}

bool policy_keys_valid(enum policy_kind kind, const json_t *definition, struct error *error)
{
    if (!json_is_object(definition))
        return error_set(error, REPLY_PRECONDITION_FAILED, "Validation failed: definition must be a JSON object");
    if (!json_object_size(definition))
        return error_set(error, REPLY_PRECONDITION_FAILED, "Validation failed: no policy provided");
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)definition, key, value)
        if (!key_valid(kind, key, value, error))
            return false;
    const char *fault = mirroring_fault(definition);
    return !fault || error_set(error, REPLY_PRECONDITION_FAILED, "Validation failed: %s", fault);
}

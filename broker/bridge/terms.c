#include "broker/bridge/terms.h"

#include "broker/admin/message_json.h"
#include "broker/admin/values.h"
#include "broker/bridge/end.h"
#include "broker/node/spelling.h"

enum form { FORM_URIS, FORM_NAME, FORM_NUMBER, FORM_FLAG, FORM_CHOICE, FORM_TABLE, FORM_PROPERTIES, FORM_END };

struct rule {
    const char *key;
    enum form form;
    json_int_t most;     /* For a number. */
    const char *choices; /* Each is followed by a comma and a space. */
};

#define ACK_MODES "on-confirm, on-publish, no-ack, "
#define PROTOCOLS "amqp091, local, "

enum { DAY_S = 24 * 3600 };

static const struct rule shovel_rules[] = {
    {"src-uri", .form = FORM_URIS},
    {"src-protocol", FORM_CHOICE, .choices = PROTOCOLS},
    {"src-queue", .form = FORM_NAME},
    {"src-queue-args", .form = FORM_TABLE},
    {"src-exchange", .form = FORM_NAME},
    {"src-exchange-key", .form = FORM_NAME},
    {"src-consumer-args", .form = FORM_TABLE},
    {"src-consumer-name", .form = FORM_NAME},
    {"src-prefetch-count", FORM_NUMBER, .most = UINT16_MAX},
    {"src-delete-after", FORM_END, INT64_MAX, "never, queue-length, "},
    {"src-predeclared", .form = FORM_FLAG},
    {"dest-uri", .form = FORM_URIS},
    {"dest-protocol", FORM_CHOICE, .choices = PROTOCOLS},
    {"dest-queue", .form = FORM_NAME},
    {"dest-queue-args", .form = FORM_TABLE},
    {"dest-exchange", .form = FORM_NAME},
    {"dest-exchange-key", .form = FORM_NAME},
    {"dest-publish-properties", .form = FORM_PROPERTIES},
    {"dest-add-forward-headers", .form = FORM_FLAG},
    {"dest-add-timestamp-header", .form = FORM_FLAG},
    {"dest-predeclared", .form = FORM_FLAG},
    {"ack-mode", FORM_CHOICE, .choices = ACK_MODES},
    {"reconnect-delay", FORM_NUMBER, .most = DAY_S},
    {0},
};

/* An item of a set may have all of these. An upstream has no `upstream`. */
static const struct rule upstream_rules[] = {
    {"upstream", .form = FORM_NAME},
    {"uri", .form = FORM_URIS},
    {"exchange", .form = FORM_NAME},
    {"queue", .form = FORM_NAME},
    {"consumer-tag", .form = FORM_NAME},
    {"prefetch-count", FORM_NUMBER, .most = UINT16_MAX},
    {"reconnect-delay", FORM_NUMBER, .most = DAY_S},
    {"max-hops", FORM_NUMBER, .most = INT16_MAX},
    {"expires", FORM_NUMBER, .most = MESSAGE_MAX_TTL_MS},
    {"message-ttl", FORM_NUMBER, .most = MESSAGE_MAX_TTL_MS},
    {"trust-user-id", .form = FORM_FLAG},
    {"ack-mode", FORM_CHOICE, .choices = ACK_MODES},
    {"resource-cleanup-mode", FORM_CHOICE, .choices = "default, never, "},
    {"queue-type", FORM_CHOICE, .choices = "classic, quorum, "},
    {"ha-policy", .form = FORM_NAME},
    {"bind-nowait", .form = FORM_FLAG},
    {"channel-use-mode", FORM_CHOICE, .choices = "multiple, single, "},
    {0},
};

/* Before RabbitMQ 3.7 these had no prefix. */
static const char *old_name(const char *key)
{
    static const char *const keys[] = {"src-prefetch-count", "src-delete-after", "dest-publish-properties",
                                       "dest-add-forward-headers", "dest-add-timestamp-header"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (strcmp(key, keys[i]) == 0)
            return strchr(key, '-') + 1;
    return key;
}

json_t *terms_value(const json_t *definition, const char *key)
{
    json_t *value = json_object_get(definition, key);
    value = value ? value : json_object_get(definition, old_name(key));
    return json_is_null(value) ? NULL : value;
}

static struct slice text_of(const json_t *value)
{
    return slice_of(json_string_value(value), json_string_length(value));
}

struct slice terms_text(const json_t *definition, const char *key, struct slice otherwise)
{
    const json_t *value = terms_value(definition, key);
    return json_is_string(value) ? text_of(value) : otherwise;
}

uint64_t terms_number(const json_t *definition, const char *key, uint64_t otherwise)
{
    const json_t *value = terms_value(definition, key);
    return json_is_integer(value) ? (uint64_t)json_integer_value(value) : otherwise;
}

bool terms_says(const json_t *definition, const char *key, const char *choice)
{
    return slice_equal(terms_text(definition, key, SLICE("")), slice_from(choice));
}

static size_t count_of(const json_t *uris)
{
    return json_is_array(uris) ? json_array_size(uris) : uris != NULL;
}

static const json_t *item_of(const json_t *uris, uint64_t turn)
{
    return json_is_array(uris) ? json_array_get(uris, turn % json_array_size(uris)) : uris;
}

struct slice terms_uri(const json_t *definition, const char *key, uint64_t turn)
{
    return text_of(item_of(terms_value(definition, key), turn));
}

static bool uris_valid(const json_t *uris, struct error *error)
{
    struct url url;
    struct url_query query;
    if (!count_of(uris) || !(value_is_text(uris) || value_is_texts(uris)))
        return error_set(error, 0, "it must be a URI, or a list of them");
    for (size_t i = 0; i < count_of(uris); i++)
        if (!end_parse_uri(text_of(item_of(uris, i)), &url, &query, error))
            return false;
    return true;
}

static bool is_choice(const json_t *value, const char *choices)
{
    for (const char *at = choices; *at; at = strchr(at, ' ') + 1)
        if (json_is_string(value) && slice_equal(text_of(value), slice_of(at, strcspn(at, ","))))
            return true;
    return false;
}

static bool obeys(const struct rule *rule, json_t *value, struct error *error)
{
    bool in_range = json_is_integer(value) && json_integer_value(value) >= 0 && json_integer_value(value) <= rule->most;
    struct buf table = {0};
    switch (rule->form) {
    case FORM_URIS:
        return uris_valid(value, error);
    case FORM_NAME:
        return value_is_name(value) || error_set(error, 0, "it must be text of at most 255 bytes");
    case FORM_NUMBER:
        return in_range || error_set(error, 0, "it must be a whole number from 0 to %lld", rule->most);
    case FORM_FLAG:
        return json_is_boolean(value) || error_set(error, 0, "it must be true or false");
    case FORM_CHOICE:
        return is_choice(value, rule->choices) ||
               error_set(error, 0, "it must be one of %.*s", (int)strlen(rule->choices) - 2, rule->choices);
    case FORM_END:
        return in_range || is_choice(value, rule->choices) ||
               error_set(error, 0, "it must be %sor a number of messages", rule->choices);
    case FORM_PROPERTIES:
        return json_is_object(value) ? message_set_properties(value, &(struct properties){0}, error)
                                     : error_set(error, 0, "it must be an object of properties");
    case FORM_TABLE:
        break;
    }
    bool valid = value_to_table(value, &table);
    buf_deinit(&table);
    return valid || error_set(error, 0, "it must be an object of arguments");
}

static bool is_known(const struct rule *rules, const char *key, struct error *error)
{
    struct suggestion suggestion = {.typed = slice_from(key)};
    for (const struct rule *rule = rules; rule->key; rule++) {
        if (strcmp(rule->key, key) == 0 || strcmp(old_name(rule->key), key) == 0)
            return true;
        spelling_consider(&suggestion, rule->key);
    }
    return error_set(error, 0, "\"%.100s\" is not a known key%s%s", key, suggestion.nearest ? "; the nearest is " : "",
                     suggestion.nearest ? suggestion.nearest : "");
}

/* Values come first, so that a protocol that is not spoken is named before its keys are. */
static bool keys_valid(const struct rule *rules, const json_t *definition, const char *required, struct error *error)
{
    if (!json_is_object(definition))
        return error_set(error, 0, "a definition must be a JSON object");
    for (const struct rule *rule = rules; rule->key; rule++) {
        json_t *value = terms_value(definition, rule->key);
        if (value && !obeys(rule, value, error))
            return error_set(error, 0, "\"%s\" is invalid: %s", rule->key, error->text);
    }
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)definition, key, value)
        if (!is_known(rules, key, error))
            return false;
    return terms_value(definition, required) || error_set(error, 0, "\"%s\" is missing", required);
}

static bool shovel_valid(const json_t *shovel, struct error *error)
{
    if (!keys_valid(shovel_rules, shovel, "src-uri", error))
        return false;
    const json_t *limit = terms_value(shovel, "src-delete-after");
    if (!terms_value(shovel, "dest-uri"))
        return error_set(error, 0, "\"dest-uri\" is missing");
    if (!terms_text(shovel, "src-queue", SLICE("")).size && !terms_text(shovel, "src-exchange", SLICE("")).size)
        return error_set(error, 0, "a shovel needs \"src-queue\" or \"src-exchange\"");
    if (terms_value(shovel, "dest-queue") && terms_value(shovel, "dest-exchange"))
        return error_set(error, 0, "a shovel cannot have both \"dest-queue\" and \"dest-exchange\"");
    if (terms_says(shovel, "dest-queue", "") && terms_value(shovel, "dest-queue"))
        return error_set(error, 0, "\"dest-queue\" is empty");
    return !limit || terms_says(shovel, "src-delete-after", "never") || !terms_says(shovel, "ack-mode", "no-ack") ||
           error_set(error, 0, "\"src-delete-after\" would lose messages with the \"ack-mode\" no-ack");
}

static bool set_valid(const json_t *set, struct error *error)
{
    for (size_t i = 0; i < json_array_size(set); i++)
        if (!keys_valid(upstream_rules, json_array_get(set, i), "upstream", error))
            return false;
    return json_is_array(set) || error_set(error, 0, "a set must be a list such as [{\"upstream\": \"NAME\"}]");
}

bool terms_component(struct slice component)
{
    return slice_equal(component, SLICE(COMPONENT_SHOVEL)) || slice_equal(component, SLICE(COMPONENT_UPSTREAM)) ||
           slice_equal(component, SLICE(COMPONENT_UPSTREAM_SET));
}

bool terms_valid(struct slice component, const json_t *value, struct error *error)
{
    if (slice_equal(component, SLICE(COMPONENT_SHOVEL)))
        return shovel_valid(value, error);
    return slice_equal(component, SLICE(COMPONENT_UPSTREAM)) ? keys_valid(upstream_rules + 1, value, "uri", error)
                                                             : set_valid(value, error);
}

static void add_local_vhosts(json_t *vhosts, const json_t *uris)
{
    struct url url;
    struct url_query query;
    struct error unused;
    for (size_t i = 0; i < count_of(uris); i++)
        if (end_parse_uri(text_of(item_of(uris, i)), &url, &query, &unused) && !url.has_address)
            json_array_append_new(vhosts, text_to_json(slice_from(url.vhost)));
}

json_t *terms_local_vhosts(const json_t *value)
{
    static const char *const keys[] = {"src-uri", "dest-uri", "uri"};
    json_t *vhosts = json_array();
    for (size_t i = 0; i < count_of(value); i++)
        for (size_t k = 0; k < COUNT_OF(keys); k++)
            add_local_vhosts(vhosts, terms_value(item_of(value, i), keys[k]));
    return vhosts;
}

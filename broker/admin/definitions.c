#include "broker/admin/definitions.h"

#include "broker/admin/copies.h"
#include "broker/admin/rows.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/auth/users.h"
#include "broker/store/tables.h"

#include <stdlib.h>

#define PROVISIONED SLICE("provisioned")

enum { ITEMS_PER_COMMIT = 2000, SECTIONS = 9, MARK_VERSION = 1 };

enum purpose { IMPORT_PLAIN, IMPORT_FIRST, IMPORT_DEFAULTS };

struct position {
    size_t section, index;
};

/* An import walks its items twice: a rehearsal that checks them all, then the commits. */
struct import {
    struct request *request;
    json_t *definitions;
    bool rehearsing;
    json_t *named; /* The things that the rehearsal has met, as keys. */
    struct position at, after_commit;
    struct buf arguments, key; /* Of the present item. */
    enum purpose purpose;
};

static void release(void *state)
{
    struct import *import = state;
    json_decref(import->definitions);
    json_decref(import->named);
    buf_deinit(&import->arguments);
    buf_deinit(&import->key);
    free(import);
}

static const char *key_of(struct import *import, const char *kind, struct slice vhost, struct slice name)
{
    import->key.size = 0;
    buf_printf(&import->key, "%s %zu %.*s%.*s", kind, vhost.size, SLICE_ARGS(vhost), SLICE_ARGS(name));
    return (const char *)import->key.data;
}

static bool introduce(struct import *import, const char *kind, struct slice vhost, struct slice name,
                      struct error *error)
{
    const char *key = key_of(import, kind, vhost, name);
    if (!import->rehearsing)
        return true;
    if (json_object_get(import->named, key))
        return error_set(error, 0, "%s '%.*s' is listed twice", kind, SLICE_ARGS(name));
    json_object_set_new(import->named, key, json_true());
    return true;
}

static bool require(struct import *import, const char *kind, struct slice vhost, struct slice name, bool exists,
                    struct error *error)
{
    return exists || json_object_get(import->named, key_of(import, kind, vhost, name)) ||
           error_set(error, 0, "%s '%.*s' does not exist", kind, SLICE_ARGS(name));
}

static bool import_vhost(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    struct slice name = document_text(item, "name");
    json_t *metadata = row_to_vhost_metadata(item);
    bool ok = introduce(import, "virtual host", SLICE(""), name, error) &&
              vhost_put(import->request->broker->router, name, metadata, txn, error);
    json_decref(metadata);
    return ok;
}

static bool import_user(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    struct slice name = document_text(item, "name");
    json_t *user = user_new((const char *)name.data);
    json_object_update_existing(user, item);
    json_object_set_new(user, "tags", row_to_tags(json_object_get(item, "tags")));
    if (json_is_array(json_object_get(user, "limits")) && !json_array_size(json_object_get(user, "limits")))
        json_object_set_new(user, "limits", json_object());
    bool ok = introduce(import, "user", SLICE(""), name, error) && user_put(txn, user, error);
    json_decref(user);
    return ok;
}

static bool import_grant(struct import *import, uint8_t table, json_t *item, struct mnesia_txn *txn,
                         struct error *error)
{
    struct slice user = document_text(item, "user");
    return require(import, "user", SLICE(""), user, request_find_user(import->request, user, error), error) &&
           permission_put(txn, table, item, error);
}

static bool import_permission(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    return import_grant(import, TABLE_PERMISSIONS, item, txn, error);
}

static bool import_topic_permission(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    return import_grant(import, TABLE_TOPIC_PERMISSIONS, item, txn, error);
}

/* An absent pattern must not pass for the empty one, which matches everything. */
static bool policy_row_valid(const json_t *row, struct error *error)
{
    const json_t *priority = json_object_get(row, "priority"), *apply_to = json_object_get(row, "apply-to");
    if (!json_is_string(json_object_get(row, "pattern")))
        return error_set(error, 0, "\"pattern\" must be text");
    if (apply_to && !json_is_string(apply_to))
        return error_set(error, 0, "\"apply-to\" must be text");
    return !priority || json_is_integer(priority) || error_set(error, 0, "\"priority\" must be a whole number");
}

static bool import_policy(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    struct policy_spec spec = row_to_policy(item);
    if (import->rehearsing)
        copies_warn_of_strangers(import->request, &spec);
    return policy_row_valid(item, error) && policy_put(POLICY_USER, &spec, txn, error);
}

static bool import_parameter(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    const struct router *router = import->request->broker->router;
    struct slice component = document_text(item, "component"), vhost = document_text(item, "vhost");
    json_t *value = json_object_get(item, "value");
    if (slice_equal(component, SLICE("vhost-limits")))
        return introduce(import, "the limits of", SLICE(""), vhost, error) &&
               ((import->rehearsing && !vhost_find(router, vhost)) ||
                vhost_set_limits(router, vhost, value, txn, error));
    if (slice_equal(component, SLICE("operator_policy"))) {
        struct policy_spec spec = row_to_policy(value);
        spec.vhost = vhost;
        spec.name = document_text(item, "name");
        return policy_row_valid(value, error) && policy_put(POLICY_OPERATOR, &spec, txn, error);
    }
    if (import->rehearsing)
        request_warn(import->request, "skipped the parameter '%.*s': Warren has no %.*s",
                     SLICE_ARGS(document_text(item, "name")), SLICE_ARGS(component));
    return true;
}

static bool import_exchange(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    struct exchange_spec spec = {.vhost = document_text(item, "vhost"),
                                 .name = document_text(item, "name"),
                                 .type = document_text(item, "type"),
                                 .arguments = buf_slice(&import->arguments),
                                 .durable = !json_is_false(json_object_get(item, "durable")),
                                 .auto_delete = json_is_true(json_object_get(item, "auto_delete")),
                                 .internal = json_is_true(json_object_get(item, "internal"))};
    if (!spec.name.size || slice_starts_with(spec.name, SLICE("amq.")))
        return true;
    if (!introduce(import, "exchange", spec.vhost, spec.name, error) || !exchange_spec_valid(&spec, error))
        return false;
    const struct router *router = import->request->broker->router;
    return exchange_find(router, spec.vhost, spec.name) ||
           exchange_declare(router, import->request->node->cluster, &spec, txn, error);
}

static bool import_queue(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    struct queues *queues = import->request->broker->queues;
    struct queue_spec spec = {.vhost = document_text(item, "vhost"),
                              .name = document_text(item, "name"),
                              .arguments = buf_slice(&import->arguments),
                              .durable = !json_is_false(json_object_get(item, "durable")),
                              .auto_delete = json_is_true(json_object_get(item, "auto_delete"))};
    return (spec.name.size || error_set(error, 0, "a queue needs a name")) &&
           introduce(import, "queue", spec.vhost, spec.name, error) &&
           (queues_find(queues, spec.vhost, spec.name) || queues_declare(queues, &spec, txn, error));
}

static bool require_exchange(struct import *import, struct slice vhost, struct slice name, struct error *error)
{
    const struct router *router = import->request->broker->router;
    bool standard = !vhost_find(router, vhost) && slice_starts_with(name, SLICE("amq."));
    if (!name.size)
        return error_set(error, 0, "the default exchange takes no bindings");
    return require(import, "exchange", vhost, name, standard || exchange_find(router, vhost, name), error);
}

static bool import_binding(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    const struct broker *broker = import->request->broker;
    struct slice kind = document_text(item, "destination_type");
    if (json_object_get(item, "destination_type") && !slice_equal(kind, SLICE("queue")) &&
        !slice_equal(kind, SLICE("exchange")))
        return error_set(error, 0, "\"destination_type\" must be queue or exchange");
    struct binding_spec spec = {.vhost = document_text(item, "vhost"),
                                .source = document_text(item, "source"),
                                .destination = document_text(item, "destination"),
                                .key = document_text(item, "routing_key"),
                                .arguments = buf_slice(&import->arguments),
                                .to_exchange = slice_equal(kind, SLICE("exchange"))};
    const struct exchange *source = exchange_find(broker->router, spec.vhost, spec.source);
    bool ok = require_exchange(import, spec.vhost, spec.source, error) &&
              (spec.to_exchange ? require_exchange(import, spec.vhost, spec.destination, error)
                                : require(import, "queue", spec.vhost, spec.destination,
                                          queues_find(broker->queues, spec.vhost, spec.destination), error)) &&
              (!source || binding_valid(exchange_spec(source), &spec, error));
    if (ok)
        binding_create(&spec, txn);
    return ok;
}

static const struct section {
    const char *name;
    bool (*import)(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error);
    bool scoped; /* Its items are in a virtual host. */
    bool waits;  /* Its items read what earlier sections made, so those are committed first. */
} sections[SECTIONS] = {
    {"vhosts", import_vhost, false, false},          {"users", import_user, false, false},
    {"permissions", import_permission, true, false}, {"topic_permissions", import_topic_permission, true, false},
    {"policies", import_policy, true, false},        {"parameters", import_parameter, true, true},
    {"exchanges", import_exchange, true, false},     {"queues", import_queue, true, true},
    {"bindings", import_binding, true, true},
};

static bool import_item(struct import *import, const struct section *section, json_t *item, struct mnesia_txn *txn,
                        struct error *error)
{
    static const char *const names[] = {"name", "vhost", "user", "type", "source", "destination", "routing_key"};
    static const char *const flags[] = {"durable", "auto_delete", "internal"};
    if (!json_is_object(item))
        return error_set(error, 0, "it is not an object");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (json_object_get(item, names[i]) && !value_is_name(json_object_get(item, names[i])))
            return error_set(error, 0, "\"%s\" must be text of at most 255 bytes", names[i]);
    }
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (json_object_get(item, flags[i]) && !json_is_boolean(json_object_get(item, flags[i])))
            return error_set(error, 0, "\"%s\" must be true or false", flags[i]);
    }
    import->arguments.size = 0;
    if (!value_to_table(json_object_get(item, "arguments"), &import->arguments))
        return error_set(error, 0, "\"arguments\" cannot be a field table");
    if (section->scoped && !json_object_get(item, "vhost"))
        json_object_set_new(item, "vhost", json_string("/"));
    struct slice vhost = document_text(item, "vhost");
    return (!section->scoped || require(import, "virtual host", SLICE(""), vhost,
                                        request_find_vhost(import->request, vhost, error), error)) &&
           section->import(import, item, txn, error);
}

/* Adds one commit's worth of items, and sets after_commit to the first that is left. */
static bool add_items(struct import *import, struct mnesia_txn *txn, struct error *error)
{
    struct position at = import->at;
    for (size_t added = 0; at.section < SECTIONS && added < ITEMS_PER_COMMIT;) {
        const struct section *section = &sections[at.section];
        json_t *items = json_object_get(import->definitions, section->name), *item = json_array_get(items, at.index);
        struct error cause;
        if (items && !json_is_array(items))
            return error_set(error, FAULT_REFUSED, "\"%s\" must be a list", section->name);
        if (!item) {
            at = (struct position){at.section + 1, 0};
            continue;
        }
        if (section->waits && !at.index && added)
            break;
        if (!import_item(import, section, item, txn, &cause))
            return error_set(error, FAULT_REFUSED, "item %zu of \"%s\": %s", at.index + 1, section->name, cause.text);
        at.index++;
        added++;
    }
    import->after_commit = at;
    return true;
}

static bool provisioned(const struct request *request)
{
    return mnesia_get(cluster_db(request->node->cluster), TABLE_PARAMETERS, PROVISIONED);
}

static bool build(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    struct import *import = request->state;
    if (import->purpose == IMPORT_DEFAULTS && provisioned(request))
        import->at.section = SECTIONS; /* Another node came first. */
    else if (import->purpose == IMPORT_DEFAULTS)
        mnesia_guard_absent(txn, TABLE_PARAMETERS, PROVISIONED);
    if (!add_items(import, txn, error))
        return false;
    if (import->purpose != IMPORT_PLAIN && import->after_commit.section == SECTIONS && !provisioned(request))
        mnesia_put(txn, TABLE_PARAMETERS, PROVISIONED, slice_of(&(uint8_t){MARK_VERSION}, 1), NULL);
    return true;
}

static void commit_rest(struct request *request)
{
    struct import *import = request->state;
    import->at = import->after_commit;
    if (import->at.section == SECTIONS)
        request_done(request);
    else
        request_commit(request, build, commit_rest);
}

static void rehearse(struct request *request)
{
    struct import *import = request->state;
    struct error error;
    json_object_set(import->definitions, "users", json_object_get(request->notes, "users"));
    bool valid = true;
    for (import->rehearsing = true; valid && import->at.section < SECTIONS; import->at = import->after_commit) {
        struct mnesia_txn *txn = mnesia_txn_new();
        valid = add_items(import, txn, &error);
        mnesia_txn_free(txn);
    }
    import->rehearsing = false;
    import->after_commit = (struct position){0};
    if (valid)
        commit_rest(request);
    else
        request_fail(request, &error);
}

/* Takes the reference. */
static void begin(struct request *request, json_t *definitions, enum purpose purpose)
{
    struct import *import = request->state = xmalloc(sizeof *import);
    *import =
        (struct import){.request = request, .definitions = definitions, .named = json_object(), .purpose = purpose};
    request->release = release;
    json_t *users = json_object_get(definitions, "users");
    if (json_is_object(definitions))
        request_hash_passwords(request, users ? json_incref(users) : json_array(), rehearse);
    else
        request_refuse(request, FAULT_REFUSED, "definitions must be a JSON object, of UTF-8 text");
}

void definitions_import(struct request *request)
{
    begin(request, json_incref(request_argument(request, "file")), IMPORT_PLAIN);
}

static json_t *default_definitions(const struct settings *settings)
{
    const char *user = settings_text(settings, "default_user"), *vhost = settings_text(settings, "default_vhost");
    json_t *tags = json_array();
    struct setting tag;
    if (!settings_given(settings, "default_user_tags.administrator"))
        json_array_append_new(tags, json_string("administrator"));
    for (size_t at = 0; settings_next(settings, "default_user_tags.", &at, &tag);) {
        if (strcmp(tag.value, "true") == 0)
            json_array_append_new(tags, json_string(tag.suffix));
    }
    return json_pack("{s[{ss}] s[{ss ss so}] s[{ss ss ss ss ss}]}", "vhosts", "name", vhost, "users", "name", user,
                     "password", settings_text(settings, "default_pass"), "tags", tags, "permissions", "user", user,
                     "vhost", vhost, "configure", settings_text(settings, "default_permissions.configure"), "write",
                     settings_text(settings, "default_permissions.write"), "read",
                     settings_text(settings, "default_permissions.read"));
}

static void provision(struct request *request)
{
    json_t *file = request->admin->definitions;
    bool alone = !cluster_session(request->node->cluster);
    if (file && alone && provisioned(request))
        request_warn(request, "load_definitions is skipped this time, because the cluster has no majority");
    if (provisioned(request) && (!file || alone))
        request_done(request);
    else if (file)
        begin(request, json_incref(file), IMPORT_FIRST);
    else
        begin(request, default_definitions(request->node->settings), IMPORT_DEFAULTS);
}

const struct operation provision_operation = {"provision", .needs = NEEDS_BROKER, .run = provision};

void definitions_describe_added(const struct mnesia *db, struct buf *out)
{
    static const struct {
        uint8_t table;
        const char *one, *many;
    } kinds[] = {
        {TABLE_QUEUES, "queue", "queues"},
        {TABLE_VHOSTS, "virtual host", "virtual hosts"},
        {TABLE_EXCHANGES, "exchange", "exchanges"},
        {TABLE_BINDINGS, "binding", "bindings"},
        {TABLE_POLICIES, "policy", "policies"},
        {TABLE_OPERATOR_POLICIES, "operator policy", "operator policies"},
        {TABLE_USERS, "user", "users"},
        {TABLE_PERMISSIONS, "permission", "permissions"},
        {TABLE_TOPIC_PERMISSIONS, "topic permission", "topic permissions"},
    };
    const struct mnesia_record *mark = mnesia_get(db, TABLE_PARAMETERS, PROVISIONED), *record;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        size_t added = 0, position = 0;
        while ((record = mnesia_next(db, kinds[i].table, &position)))
            added += !mark || record->version > mark->version || kinds[i].table == TABLE_QUEUES;
        if (added)
            buf_printf(out, "%s%zu %s", out->size ? ", " : "", added, added == 1 ? kinds[i].one : kinds[i].many);
    }
}

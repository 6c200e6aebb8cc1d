/* Importing definitions. */
#include "broker/admin/copies.h"
#include "broker/admin/definitions.h"
#include "broker/admin/packed.h"
#include "broker/admin/parameters.h"
#include "broker/admin/rows.h"
#include "broker/admin/values.h"
#include "broker/amqp/table.h"
#include "broker/auth/document.h"
#include "broker/auth/users.h"
#include "broker/node/parameters.h"
#include "broker/store/tables.h"

#include <inttypes.h>
#include <stdlib.h>

#define LIMITS "the limits of"

enum { ITEMS_PER_COMMIT = 2000, SECTIONS = 10, MARK_VERSION = 1, MAX_WARNINGS = 20 };

/* A commit takes no further item once it has this much, and no item may have more. So no commit is too large. */
enum { BYTES_PER_COMMIT = MNESIA_MAX_TXN_BYTES / 4 };

struct position {
    size_t section, index;
};

/* An import walks its items twice: a rehearsal that checks them all, then the commits. */
struct import {
    struct request *request;
    json_t *definitions;
    bool rehearsing;
    json_t *named;      /* The items that the rehearsal has met, by key_of. */
    json_t *new_queues; /* How many it has met that do not exist, by virtual host. */
    size_t passed_over; /* Bindings. */
    struct position at, after_commit;
    struct buf arguments, exchange_arguments, key; /* Of the present item. */
    enum import_purpose purpose;
};

static void release(void *state)
{
    struct import *import = state;
    json_decref(import->definitions);
    json_decref(import->named);
    json_decref(import->new_queues);
    buf_deinit(&import->arguments);
    buf_deinit(&import->exchange_arguments);
    buf_deinit(&import->key);
    free(import);
}

static const char *key_of(struct import *import, const char *kind, struct slice vhost, struct slice name)
{
    import->key.size = 0;
    buf_printf(&import->key, "%s %zu %.*s%.*s", kind, vhost.size, SLICE_ARGS(vhost), SLICE_ARGS(name));
    return (const char *)import->key.data;
}

/* NULL unless the rehearsal has met such an item. */
static json_t *met(struct import *import, const char *kind, struct slice vhost, struct slice name)
{
    return json_object_get(import->named, key_of(import, kind, vhost, name));
}

static bool introduce(struct import *import, const char *kind, struct slice vhost, struct slice name, json_t *item,
                      struct error *error)
{
    if (!import->rehearsing)
        return true;
    if (met(import, kind, vhost, name))
        return error_set(error, 0, "%s '%.*s' is listed twice", kind, SLICE_ARGS(name));
    json_object_set(import->named, key_of(import, kind, vhost, name), item);
    return true;
}

static bool require(struct import *import, const char *kind, struct slice vhost, struct slice name, bool exists,
                    struct error *error)
{
    return exists || met(import, kind, vhost, name) ||
           error_set(error, 0, "%s '%.*s' does not exist", kind, SLICE_ARGS(name));
}

json_t *definitions_vhost_metadata(const struct request *request, const json_t *row)
{
    json_t *metadata = row_to_vhost_metadata(row);
    const char *type = settings_text(request->node->settings, "default_queue_type");
    struct slice own = document_text(metadata, "default_queue_type");
    if (type && (!own.size || slice_equal(own, SLICE("undefined"))) &&
        !vhost_find(request->broker->router, document_text(row, "name")))
        json_object_set_new(metadata, "default_queue_type", json_string(type));
    return metadata;
}

static bool import_vhost(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    struct slice name = document_text(item, "name");
    json_t *metadata = definitions_vhost_metadata(import->request, item);
    bool ok = introduce(import, "virtual host", SLICE(""), name, metadata, error) &&
              vhost_put(import->request->broker->router, name, metadata, txn, error);
    json_decref(metadata);
    return ok;
}

static bool import_user(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    struct slice name = document_text(item, "name");
    json_t *tags = json_object_get(item, "tags"), *hash = json_object_get(item, "password_hash");
    if (tags && !value_is_text(tags) && !value_is_texts(tags))
        return error_set(error, 0, "\"tags\" must be text or a list of texts");
    if ((hash && !value_is_text(hash)) || json_object_get(item, "password"))
        return error_set(error, 0, "\"password\" and \"password_hash\" must be text");
    json_t *user = user_new((const char *)name.data);
    json_object_update_existing(user, item);
    json_object_set_new(user, "tags", row_to_tags(tags));
    if (json_is_array(json_object_get(user, "limits")) && !json_array_size(json_object_get(user, "limits")))
        json_object_set_new(user, "limits", json_object());
    bool ok = introduce(import, "user", SLICE(""), name, item, error) && user_put(txn, user, error);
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

static bool import_policy(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    struct policy_spec spec = row_to_policy(item);
    if (import->rehearsing)
        copies_warn_of_strangers(import->request, &spec);
    return row_is_policy(item, error) && policy_put(POLICY_USER, &spec, txn, error);
}

/* rabbitmqctl exports an operator policy's definition as [[KEY, VALUE]...]. */
static void unpair(json_t *policy)
{
    json_t *pairs = json_object_get(policy, "definition"), *definition = json_object(), *pair;
    size_t index;
    json_array_foreach(pairs, index, pair) {
        if (json_array_size(pair) == 2)
            json_object_set(definition, json_string_value(json_array_get(pair, 0)), json_array_get(pair, 1));
    }
    if (json_is_array(pairs) && json_object_size(definition) == json_array_size(pairs))
        json_object_set(policy, "definition", definition);
    json_decref(definition);
}

static bool import_parameter(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    if (slice_equal(document_text(item, "component"), SLICE("operator_policy")))
        unpair(json_object_get(item, "value"));
    if (import->rehearsing)
        parameters_warn_if_idle(import->request, item);
    return (!slice_equal(document_text(item, "component"), SLICE("vhost-limits")) ||
            introduce(import, LIMITS, SLICE(""), document_text(item, "vhost"), item, error)) &&
           parameters_put_row(import->request->broker, item, txn, error);
}

static bool import_global_parameter(UNUSED struct import *import, json_t *item, struct mnesia_txn *txn,
                                    struct error *error)
{
    struct parameter_id id = {.name = document_text(item, "name")};
    return parameter_put(txn, id, json_object_get(item, "value"), error);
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
    if (!introduce(import, "exchange", spec.vhost, spec.name, item, error) || !exchange_spec_valid(&spec, error))
        return false;
    const struct router *router = import->request->broker->router;
    return exchange_find(router, spec.vhost, spec.name) ||
           exchange_declare(router, import->request->node->cluster, &spec, txn, error);
}

/* Without x-queue-type, a queue has the type that its item states, or else its virtual host's default. */
static void add_queue_type(struct import *import, const json_t *item, struct queue_spec *spec)
{
    const json_t *metadata = met(import, "virtual host", SLICE(""), spec->vhost);
    const struct vhost *vhost = vhost_find(import->request->broker->router, spec->vhost);
    if (vhost && !json_object_get(metadata, "default_queue_type"))
        metadata = vhost->metadata;
    const struct queue_type *type = queue_type_named(document_text(item, "type"));
    if (!type)
        type = vhost_default_type(metadata, spec);
    if (type && type->replicated && !json_object_get(json_object_get(item, "arguments"), "x-queue-type"))
        table_put_text(&import->arguments, SLICE("x-queue-type"), slice_from(type->name));
    spec->arguments = buf_slice(&import->arguments);
}

static bool import_queue(struct import *import, json_t *item, struct mnesia_txn *txn, struct error *error)
{
    struct queues *queues = import->request->broker->queues;
    struct queue_spec spec = {.vhost = document_text(item, "vhost"),
                              .name = document_text(item, "name"),
                              .arguments = buf_slice(&import->arguments),
                              .durable = !json_is_false(json_object_get(item, "durable")),
                              .auto_delete = json_is_true(json_object_get(item, "auto_delete"))};
    if (!spec.name.size)
        return error_set(error, 0, "a queue needs a name");
    if (!introduce(import, "queue", spec.vhost, spec.name, json_true(), error))
        return false;
    if (queues_find(queues, spec.vhost, spec.name))
        return true;
    const char *vhost = (const char *)spec.vhost.data;
    if (import->rehearsing)
        json_object_set_new(import->new_queues, vhost,
                            json_integer(json_integer_value(json_object_get(import->new_queues, vhost)) + 1));
    add_queue_type(import, item, &spec);
    return queues_declare(queues, &spec, txn, error);
}

/* Completes the spec of an exchange that exists, or that will by the time that the bindings are made. Its arguments
 * last until the next call. */
static bool require_exchange(struct import *import, struct exchange_spec *spec, struct error *error)
{
    const struct exchange *exchange = exchange_find(import->request->broker->router, spec->vhost, spec->name);
    const char *standard = vhost_standard_type(spec->name);
    const json_t *item = exchange ? NULL : met(import, "exchange", spec->vhost, spec->name);
    import->exchange_arguments.size = 0;
    if (exchange) {
        *spec = *exchange_spec(exchange);
    } else if (standard) {
        spec->type = slice_from(standard);
    } else if (value_to_table(json_object_get(item, "arguments"), &import->exchange_arguments)) {
        spec->type = document_text(item, "type");
        spec->arguments = buf_slice(&import->exchange_arguments);
    }
    return require(import, "exchange", spec->vhost, spec->name, spec->type.size, error);
}

/* rabbitmqctl exports the bindings of exclusive queues and of internal exchanges, but not those ends themselves. A
 * generated name shows that the queue belonged to a connection, and RabbitMQ's log and event exchanges are its own. */
static bool pass_over(struct import *import, const struct binding_spec *spec, struct slice missing, struct error *error)
{
    bool harmless = strstr((const char *)missing.data, ".gen-") || slice_starts_with(missing, SLICE("amq.rabbitmq."));
    if (!harmless && !request_flag(import->request, "skip-dangling-bindings")) {
        return error_set(error, 0,
                         "%s. rabbitmqctl leaves exclusive queues and internal exchanges out of its exports: export "
                         "through RabbitMQ's HTTP API, or import with --skip-dangling-bindings",
                         error->text);
    }
    if (import->rehearsing && import->passed_over++ < MAX_WARNINGS)
        request_warn(import->request, "skipped the binding from '%.*s' to '%.*s' in vhost '%.*s': %s",
                     SLICE_ARGS(spec->source), SLICE_ARGS(spec->destination), SLICE_ARGS(spec->vhost), error->text);
    return true;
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
    struct exchange_spec source = {.vhost = spec.vhost, .name = spec.source};
    struct exchange_spec destination = {.vhost = spec.vhost, .name = spec.destination};
    if (!spec.source.size || (spec.to_exchange && !spec.destination.size))
        return error_set(error, 0, "the default exchange takes no bindings");
    if (!require_exchange(import, &source, error))
        return pass_over(import, &spec, spec.source, error);
    if (!binding_valid(&source, &spec, error))
        return false;
    if (!(spec.to_exchange ? require_exchange(import, &destination, error)
                           : require(import, "queue", spec.vhost, spec.destination,
                                     queues_find(broker->queues, spec.vhost, spec.destination), error)))
        return pass_over(import, &spec, spec.destination, error);
    binding_create(&spec, txn);
    return true;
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
    {"bindings", import_binding, true, true},        {"global_parameters", import_global_parameter, false, false},
};

static bool import_item(struct import *import, const struct section *section, json_t *item, struct mnesia_txn *txn,
                        struct error *error)
{
    static const char *const names[] = {"name",        "vhost",       "user",      "type",    "source",
                                        "destination", "routing_key", "component", "exchange"};
    static const char *const flags[] = {"durable", "auto_delete", "internal"};
    if (!json_is_object(item))
        return error_set(error, 0, "it is not an object");
    if (!document_shallow(item, error))
        return false;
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
    if (request_argument(import->request, "vhost"))
        json_object_set(item, "vhost", request_argument(import->request, "vhost"));
    else if (section->scoped && !json_object_get(item, "vhost"))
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
    size_t added = 0;
    while (at.section < SECTIONS && added < ITEMS_PER_COMMIT && mnesia_txn_bytes(txn) < BYTES_PER_COMMIT) {
        const struct section *section = &sections[at.section];
        json_t *items = json_object_get(import->definitions, section->name), *item = json_array_get(items, at.index);
        struct error cause;
        if (items && !json_is_array(items))
            return error_set(error, FAULT_REFUSED, "\"%s\" must be a list", section->name);
        if (!item || (!section->scoped && request_argument(import->request, "vhost"))) {
            at = (struct position){at.section + 1, 0};
            continue;
        }
        if (section->waits && !at.index && added)
            break;
        size_t bytes = mnesia_txn_bytes(txn);
        json_t *row = packed_open(item);
        bool valid = import_item(import, section, row, txn, &cause);
        json_decref(row);
        if (!valid || !(mnesia_txn_bytes(txn) - bytes <= BYTES_PER_COMMIT ||
                        error_set(&cause, 0, "it is larger than %d bytes", BYTES_PER_COMMIT)))
            return error_set(error, FAULT_REFUSED, "item %zu of \"%s\": %s", at.index + 1, section->name, cause.text);
        at.index++;
        added++;
    }
    import->after_commit = at;
    return true;
}

static bool build(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    struct import *import = request->state;
    if (import->purpose == IMPORT_DEFAULTS && definitions_provisioned(request))
        import->at.section = SECTIONS; /* Another node came first. */
    else if (import->purpose == IMPORT_DEFAULTS)
        mnesia_guard_absent(txn, TABLE_PARAMETERS, DEFINITIONS_PROVISIONED);
    if (!add_items(import, txn, error))
        return false;
    if (import->purpose != IMPORT_PLAIN && import->after_commit.section == SECTIONS &&
        !definitions_provisioned(request))
        mnesia_put(txn, TABLE_PARAMETERS, DEFINITIONS_PROVISIONED, slice_of(&(uint8_t){MARK_VERSION}, 1), NULL);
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

/* A limit that the definitions set themselves is not held against them, since it was in force beside those queues. */
static bool queues_fit(struct import *import, struct error *error)
{
    const struct broker *broker = import->request->broker;
    size_t position = 0;
    for (const struct handle *queue;
         json_object_size(import->new_queues) && (queue = queues_next(broker->queues, &position));) {
        struct slice vhost = handle_spec(queue)->vhost;
        json_t *count = json_object_getn(import->new_queues, (const char *)vhost.data, vhost.size);
        json_integer_set(count, json_integer_value(count) + 1);
    }
    const char *name;
    json_t *count;
    json_object_foreach(import->new_queues, name, count) {
        const struct vhost *vhost = vhost_find(broker->router, slice_from(name));
        if (vhost && vhost->max_queues >= 0 && json_integer_value(count) > vhost->max_queues &&
            !met(import, LIMITS, SLICE(""), vhost->name))
            return error_set(error, FAULT_REFUSED, "vhost '%s' would have %lld queues, and its limit is %" PRId64, name,
                             json_integer_value(count), vhost->max_queues);
    }
    return true;
}

static void rehearse(struct request *request)
{
    struct import *import = request->state;
    struct error error;
    struct mnesia_txn *txn = mnesia_txn_new();
    bool valid = add_items(import, txn, &error);
    mnesia_txn_free(txn);
    import->at = import->after_commit;
    if (!valid || (import->at.section == SECTIONS && !queues_fit(import, &error))) {
        request_fail(request, &error);
    } else if (import->at.section < SECTIONS) {
        request_yield(request, rehearse);
    } else {
        if (import->passed_over > MAX_WARNINGS)
            request_warn(request, "skipped %zu more such bindings", import->passed_over - MAX_WARNINGS);
        import->rehearsing = false;
        import->after_commit = (struct position){0};
        commit_rest(request);
    }
}

static bool is_section(const char *name)
{
    size_t i = 0;
    while (i < SECTIONS && strcmp(sections[i].name, name) != 0)
        i++;
    return i < SECTIONS;
}

static void begin_rehearsal(struct request *request)
{
    struct import *import = request->state;
    const char *name;
    const json_t *value;
    json_object_foreach(import->definitions, name, value) {
        const json_t *first = json_array_get(value, 0);
        if ((packed_is(first) || json_is_object(first)) && !is_section(name))
            request_warn(request, "ignored the list \"%s\", which is no part of definitions", name);
    }
    json_object_set(import->definitions, "users", json_object_get(request->notes, "users"));
    rehearse(request);
}

void definitions_import(struct request *request, json_t *definitions, enum import_purpose purpose)
{
    struct import *import = request->state = xmalloc(sizeof *import);
    *import = (struct import){.request = request,
                              .definitions = definitions,
                              .rehearsing = true,
                              .named = json_object(),
                              .new_queues = json_object(),
                              .purpose = purpose};
    request->release = release;
    json_t *users = request_argument(request, "vhost") ? NULL : json_object_get(definitions, "users");
    struct slice origin = document_text(definitions, "original_vhost_name");
    if (origin.size && !slice_equal(origin, SLICE("/")) && !request_argument(request, "vhost"))
        request_refuse(request, FAULT_REFUSED,
                       "these are the definitions of the one virtual host '%.*s'; name the one to import them into",
                       SLICE_ARGS(origin));
    else if (json_is_object(definitions))
        request_hash_passwords(request, users ? json_incref(users) : json_array(), begin_rehearsal);
    else
        request_refuse(request, FAULT_REFUSED, "definitions must be a JSON object, of UTF-8 text");
}

/* A record's value:  version u8 | max_connections i64 | max_queues i64 | metadata as JSON */
#include "broker/amqp/table.h"
#include "broker/routing/index.h"

static const struct {
    const char *name, *type;
    bool internal;
} standard_exchanges[] = {
    {"", "direct", false},
    {"amq.direct", "direct", false},
    {"amq.fanout", "fanout", false},
    {"amq.topic", "topic", false},
    {"amq.headers", "headers", false},
    {"amq.match", "headers", false},
    {"amq.rabbitmq.trace", "topic", true},
};

const struct vhost *vhost_find(const struct router *router, struct slice name)
{
    return map_get(&router->vhosts, name);
}

const struct vhost *vhost_next(const struct router *router, size_t *position)
{
    return map_next(&router->vhosts, position);
}

static void write_vhost(const struct router *router, const struct vhost *vhost, struct mnesia_txn *txn)
{
    const struct mnesia_record *record = mnesia_get(router->db, TABLE_VHOSTS, vhost->name);
    if (record)
        mnesia_guard_version(txn, TABLE_VHOSTS, vhost->name, record->version);
    else
        mnesia_guard_absent(txn, TABLE_VHOSTS, vhost->name);
    struct buf value = {0};
    buf_u8(&value, RECORD_VERSION);
    buf_u64(&value, (uint64_t)vhost->max_connections);
    buf_u64(&value, (uint64_t)vhost->max_queues);
    record_put_json(&value, vhost->metadata);
    mnesia_put(txn, TABLE_VHOSTS, vhost->name, buf_slice(&value), NULL);
    buf_deinit(&value);
}

static bool metadata_valid(const json_t *metadata, struct error *error)
{
    if (metadata && !json_is_object(metadata))
        return error_set(error, REPLY_PRECONDITION_FAILED, "a virtual host's metadata must be a JSON object");
    const json_t *type = json_object_get(metadata, "default_queue_type");
    const char *name = json_string_value(type);
    if (!type || (name && (queue_type_named(slice_from(name)) || !strcmp(name, "undefined"))))
        return true;
    return error_set(error, REPLY_PRECONDITION_FAILED, "the default queue type must be classic, quorum or stream");
}

bool vhost_put(const struct router *router, struct slice name, const json_t *metadata, struct mnesia_txn *txn,
               struct error *error)
{
    if (!name.size || name.size > UINT8_MAX)
        return error_set(error, REPLY_PRECONDITION_FAILED, "a virtual host's name must have 1 to 255 bytes");
    if (!metadata_valid(metadata, error))
        return false;
    const struct vhost *existing = vhost_find(router, name);
    struct vhost vhost = existing ? *existing : (struct vhost){.name = name, .max_connections = -1, .max_queues = -1};
    json_t *merged = existing ? json_deep_copy(existing->metadata) : json_object();
    if (metadata)
        json_object_update_new(merged, json_deep_copy(metadata));
    vhost.metadata = merged;
    write_vhost(router, &vhost, txn);
    json_decref(merged);

    for (size_t i = 0; !existing && i < COUNT_OF(standard_exchanges); i++) {
        struct exchange_spec spec = {.vhost = name,
                                     .name = slice_from(standard_exchanges[i].name),
                                     .type = slice_from(standard_exchanges[i].type),
                                     .durable = true,
                                     .internal = standard_exchanges[i].internal};
        exchange_create(&spec, (struct mnesia_ref){0}, txn);
    }
    return true;
}

const char *vhost_standard_type(struct slice exchange)
{
    for (size_t i = 0; i < COUNT_OF(standard_exchanges); i++)
        if (slice_equal(exchange, slice_from(standard_exchanges[i].name)))
            return standard_exchanges[i].type;
    return NULL;
}

const struct queue_type *vhost_default_type(const json_t *metadata, const struct queue_spec *spec)
{
    const char *name = json_string_value(json_object_get(metadata, "default_queue_type"));
    const struct queue_type *type = name ? queue_type_named(slice_from(name)) : NULL;
    struct field named;
    bool applies = type && type->replicated && spec->durable && !spec->auto_delete &&
                   !table_find(spec->arguments, SLICE("x-queue-type"), &named);
    return applies ? type : NULL;
}

bool vhost_limits_valid(const json_t *limits, struct error *error)
{
    if (limits && !json_is_object(limits))
        return error_set(error, REPLY_PRECONDITION_FAILED, "limits must be a JSON object");
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)limits, key, value) {
        if (strcmp(key, "max-queues") != 0 && strcmp(key, "max-connections") != 0)
            return error_set(error, REPLY_PRECONDITION_FAILED, "'%s' is not a limit; use max-connections or max-queues",
                             key);
        if (!json_is_integer(value))
            return error_set(error, REPLY_PRECONDITION_FAILED, "%s should be an integer", key);
    }
    return true;
}

static int64_t limit_of(const json_t *limits, const char *key)
{
    return json_object_get(limits, key) ? json_integer_value(json_object_get(limits, key)) : -1;
}

bool vhost_set_limits(const struct router *router, struct slice name, const json_t *limits, struct mnesia_txn *txn,
                      struct error *error)
{
    const struct vhost *existing = vhost_find(router, name);
    if (!existing)
        return error_set(error, REPLY_NOT_FOUND, "Virtual host '%.*s' does not exist", SLICE_ARGS(name));
    if (!vhost_limits_valid(limits, error))
        return false;
    struct vhost vhost = {name, existing->metadata, limit_of(limits, "max-connections"),
                          limit_of(limits, "max-queues")};
    write_vhost(router, &vhost, txn);
    return true;
}

void vhost_delete(struct slice name, struct mnesia_txn *txn)
{
    mnesia_delete(txn, TABLE_VHOSTS, name);
}

static bool add_vhost(struct follower *follower, const struct mnesia_record *record, struct cursor *value)
{
    int64_t max_connections = (int64_t)cursor_u64(value);
    int64_t max_queues = (int64_t)cursor_u64(value);
    json_t *metadata = record_json(value);
    if (!metadata)
        return false;
    struct vhost *vhost = xmalloc(sizeof *vhost);
    *vhost = (struct vhost){slice_copy(record->key), metadata, max_connections, max_queues};
    map_put(follower->items, vhost->name, vhost);
    return true;
}

static void remove_vhost(UNUSED struct follower *follower, void *item)
{
    struct vhost *vhost = item;
    json_decref((json_t *)vhost->metadata);
    slice_free(vhost->name);
    free(vhost);
}

const struct table_ops vhost_table = {TABLE_VHOSTS, "virtual host", add_vhost, remove_vhost};

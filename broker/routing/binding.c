/* A record's key:    vhost shortstr | source shortstr | to_exchange u8 | destination shortstr | key shortstr
 *                    | digest of the arguments (16 bytes), if there are any
 * A record's value:  version u8 | arguments */
#include "broker/amqp/table.h"
#include "broker/queue/handle.h"
#include "broker/routing/index.h"

#include <xxhash.h>

/* A sum of the fields' hashes, so that their order does not count. Nor does an integer's width. */
static void put_digest(struct buf *out, struct slice arguments)
{
    struct cursor c = cursor_over(arguments);
    struct slice name;
    struct field value;
    struct buf field = {0};
    XXH128_hash_t sum = {0};
    while (table_next(&c, &name, &value)) {
        int64_t integer;
        field.size = 0;
        if (field_integer(value, &integer))
            table_put_integer(&field, name, integer);
        else
            table_put(&field, name, value);
        XXH128_hash_t hash = XXH3_128bits(field.data, field.size);
        sum.high64 += hash.high64;
        sum.low64 += hash.low64;
    }
    buf_deinit(&field);
    buf_u64(out, sum.high64);
    buf_u64(out, sum.low64);
}

static struct buf key_of(const struct binding_spec *spec)
{
    struct buf key = {0};
    buf_shortstr(&key, spec->vhost);
    buf_shortstr(&key, spec->source);
    buf_u8(&key, spec->to_exchange);
    buf_shortstr(&key, spec->destination);
    buf_shortstr(&key, spec->key);
    if (spec->arguments.size)
        put_digest(&key, spec->arguments);
    return key;
}

static const struct binding_spec *spec_of(const struct binding *binding)
{
    return binding ? &binding->spec : NULL;
}

const struct binding_spec *binding_find(const struct router *router, const struct binding_spec *spec)
{
    struct buf key = key_of(spec);
    const struct binding *binding = map_get(&router->bindings, buf_slice(&key));
    buf_deinit(&key);
    return spec_of(binding);
}

const struct binding_spec *binding_next(const struct router *router, size_t *position)
{
    return spec_of(map_next(&router->bindings, position));
}

uint64_t binding_identity(const struct binding_spec *found)
{
    return CONTAINER_OF(found, struct binding, spec)->identity;
}

bool binding_valid(const struct exchange_spec *source, const struct binding_spec *spec, struct error *error)
{
    const struct exchange_type *type = exchange_type_of(source);
    return !type->accepts || type->accepts(spec, error);
}

void binding_create(const struct binding_spec *spec, struct mnesia_txn *txn)
{
    struct scoped_key source;
    struct scoped_key destination;
    struct mnesia_ties ties = {.parents = {{TABLE_EXCHANGES, scoped_key(&source, spec->vhost, spec->source)},
                                           {spec->to_exchange ? TABLE_EXCHANGES : TABLE_QUEUES,
                                            scoped_key(&destination, spec->vhost, spec->destination)}}};
    struct buf key = key_of(spec);
    struct buf value = {0};
    buf_u8(&value, RECORD_VERSION);
    buf_put(&value, spec->arguments);
    mnesia_put(txn, TABLE_BINDINGS, buf_slice(&key), buf_slice(&value), &ties);
    buf_deinit(&value);
    buf_deinit(&key);
}

void binding_delete(const struct binding_spec *spec, struct mnesia_txn *txn)
{
    struct buf key = key_of(spec);
    mnesia_delete(txn, TABLE_BINDINGS, buf_slice(&key));
    buf_deinit(&key);
}

static bool read_key(struct slice key, struct binding_spec *spec)
{
    struct cursor c = cursor_over(key);
    spec->vhost = cursor_shortstr(&c);
    spec->source = cursor_shortstr(&c);
    spec->to_exchange = cursor_u8(&c);
    spec->destination = cursor_shortstr(&c);
    spec->key = cursor_shortstr(&c);
    return cursor_ok(&c);
}

bool binding_read(const struct mnesia_record *record, struct binding_spec *out)
{
    struct cursor value = cursor_over(record->value);
    bool known = cursor_u8(&value) == RECORD_VERSION;
    out->arguments = cursor_rest(&value);
    return known && read_key(record->key, out);
}

static bool resolve(struct router *router, struct binding *binding)
{
    struct binding_spec *spec = &binding->spec;
    if (!read_key(binding->key, spec))
        return false;
    binding->source = (struct exchange *)exchange_find(router, spec->vhost, spec->source);
    if (spec->to_exchange)
        binding->exchange = (struct exchange *)exchange_find(router, spec->vhost, spec->destination);
    else
        binding->queue = queues_find(router->queues, spec->vhost, spec->destination);
    binding->queue_mark = binding->queue ? handle_route_mark(binding->queue) : NULL;
    return spec->source.size && binding->source && (binding->exchange || binding->queue);
}

static bool add_binding(struct follower *follower, const struct mnesia_record *record, struct cursor *value)
{
    struct slice arguments = cursor_rest(value);
    size_t size = record->key.size + arguments.size;
    struct binding *binding = xcalloc(1, sizeof *binding + size);
    struct buf bytes = {(uint8_t *)(binding + 1), 0, size}; /* Exactly large enough, so it never grows. */
    buf_put(&bytes, record->key);
    buf_put(&bytes, arguments);
    binding->identity = record->created;
    binding->key = slice_of(bytes.data, record->key.size);
    binding->spec.arguments = slice_of(bytes.data + record->key.size, arguments.size);
    if (!resolve(follower->router, binding)) {
        free(binding);
        return false;
    }
    struct exchange *source = binding->source;
    if (!source->bindings++)
        source->index = xcalloc(1, source->type->index_bytes);
    source->type->bind(source->index, binding);
    map_put(follower->items, binding->key, binding);
    return true;
}

static void remove_binding(UNUSED struct follower *follower, void *item)
{
    struct binding *binding = item;
    struct exchange *source = binding->source;
    source->type->unbind(source->index, binding);
    if (!--source->bindings) {
        free(source->index);
        source->index = NULL;
    }
    free(binding);
}

const struct table_ops binding_table = {TABLE_BINDINGS, "binding", add_binding, remove_binding};

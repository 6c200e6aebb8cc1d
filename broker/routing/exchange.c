/* A record's value:  version u8 | flags u8 | type shortstr | arguments */
#include "broker/amqp/table.h"
#include "broker/routing/index.h"

enum { FLAG_DURABLE = 1, FLAG_AUTO_DELETE = 2, FLAG_INTERNAL = 4 };

static const struct exchange_type *const types[] = {&direct_exchange, &fanout_exchange, &topic_exchange,
                                                    &headers_exchange, &consistent_hash_exchange};

const char *exchange_type_name(size_t index)
{
    return index < COUNT_OF(types) ? types[index]->name : index == COUNT_OF(types) ? DELAY_TYPE : NULL;
}

bool exchange_spec_delayed(const struct exchange_spec *spec)
{
    return slice_equal(spec->type, SLICE(DELAY_TYPE));
}

const struct exchange_type *exchange_type_of(const struct exchange_spec *spec)
{
    struct slice name = spec->type;
    struct field field;
    if (exchange_spec_delayed(spec) && table_find(spec->arguments, SLICE("x-delayed-type"), &field))
        field_text(field, &name);
    /* What RabbitMQ declares when it federates from this cluster. Its link counts the hops again. */
    if (slice_equal(name, SLICE("x-federation-upstream")))
        return &fanout_exchange;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (slice_equal(name, slice_from(types[i]->name)))
            return types[i];
    return NULL;
}

const struct exchange *exchange_find(const struct router *router, struct slice vhost, struct slice name)
{
    struct scoped_key room;
    if (vhost.size > UINT8_MAX || name.size > UINT8_MAX)
        return NULL;
    return map_get(&router->exchanges, scoped_key(&room, vhost, name));
}

const struct exchange *exchange_next(const struct router *router, size_t *position)
{
    return map_next(&router->exchanges, position);
}

const struct exchange_spec *exchange_spec(const struct exchange *exchange)
{
    return &exchange->spec;
}

uint64_t exchange_identity(const struct exchange *exchange)
{
    return exchange->identity;
}

bool exchange_in_use(const struct exchange *exchange)
{
    return exchange->bindings > 0;
}

bool exchange_spec_alternate(const struct exchange_spec *spec, struct slice *name)
{
    struct field field;
    return table_find(spec->arguments, SLICE("alternate-exchange"), &field) && field_text(field, name);
}

bool exchange_spec_valid(const struct exchange_spec *spec, struct error *error)
{
    const struct exchange_type *type = exchange_type_of(spec);
    if (!type && exchange_spec_delayed(spec))
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "Invalid argument, 'x-delayed-type' must be an existing exchange type");
    if (!type)
        return error_set(error, REPLY_PRECONDITION_FAILED, "unknown exchange type '%.*s'", SLICE_ARGS(spec->type));
    if (type->valid && !type->valid(spec->arguments, error))
        return false;
    struct field field;
    struct slice name;
    if (!table_find(spec->arguments, SLICE("alternate-exchange"), &field))
        return true;
    if (!field_text(field, &name))
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "invalid type '%s' for arg 'alternate-exchange' in exchange '%.*s' in vhost '%.*s'",
                         field_type_name(field), SLICE_ARGS(spec->name), SLICE_ARGS(spec->vhost));
    return name.size <= UINT8_MAX ||
           error_set(error, REPLY_PRECONDITION_FAILED, "arg 'alternate-exchange' is longer than 255 bytes");
}

static bool same(const struct exchange_spec *spec, const char *what, struct slice received, struct slice current,
                 struct error *error)
{
    return slice_equal(received, current) ||
           error_set(error, REPLY_PRECONDITION_FAILED,
                     "inequivalent arg '%s' for exchange '%.*s' in vhost '%.*s': received %.*s but current is %.*s",
                     what, SLICE_ARGS(spec->name), SLICE_ARGS(spec->vhost), SLICE_ARGS(received), SLICE_ARGS(current));
}

static bool same_flag(const struct exchange_spec *spec, const char *what, bool received, bool current,
                      struct error *error)
{
    const struct slice shown[] = {SLICE("'false'"), SLICE("'true'")};
    return same(spec, what, shown[received], shown[current], error);
}

/* A name without a pointer is absent. */
static bool same_name(const struct exchange_spec *spec, const char *what, struct slice received, struct slice current,
                      struct error *error)
{
    const struct slice names[] = {received, current};
    struct buf shown[2] = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!names[i].data)
            buf_printf(&shown[i], "none");
        else if (!names[1 - i].data)
            buf_printf(&shown[i], "the value '%.*s' of type 'longstr'", SLICE_ARGS(names[i]));
        else
            buf_printf(&shown[i], "'%.*s'", SLICE_ARGS(names[i]));
    }
    bool equal = same(spec, what, buf_slice(&shown[0]), buf_slice(&shown[1]), error);
    buf_deinit(&shown[0]);
    buf_deinit(&shown[1]);
    return equal;
}

bool exchange_spec_equivalent(const struct exchange_spec *existing, const struct exchange_spec *wanted,
                              struct error *error)
{
    struct slice received = {0};
    struct slice current = {0};
    exchange_spec_alternate(wanted, &received);
    exchange_spec_alternate(existing, &current);
    return same_name(existing, "type", wanted->type, existing->type, error) &&
           same_flag(existing, "durable", wanted->durable, existing->durable, error) &&
           same_flag(existing, "auto_delete", wanted->auto_delete, existing->auto_delete, error) &&
           same_flag(existing, "internal", wanted->internal, existing->internal, error) &&
           same_name(existing, "alternate-exchange", received, current, error);
}

/* An alias is not stored, since an older node would ignore the exchange. */
static struct slice own_type_name(const struct exchange_spec *spec)
{
    return slice_from(exchange_spec_delayed(spec) ? DELAY_TYPE : exchange_type_of(spec)->name);
}

void exchange_create(const struct exchange_spec *spec, struct mnesia_ref uptime, struct mnesia_txn *txn)
{
    struct buf value = {0};
    buf_u8(&value, RECORD_VERSION);
    buf_u8(&value, (uint8_t)((spec->durable ? FLAG_DURABLE : 0) | (spec->auto_delete ? FLAG_AUTO_DELETE : 0) |
                             (spec->internal ? FLAG_INTERNAL : 0)));
    buf_shortstr(&value, own_type_name(spec));
    buf_put(&value, spec->arguments);

    struct mnesia_ties ties = {.parents = {{TABLE_VHOSTS, spec->vhost}}, .while_used = spec->auto_delete};
    if (!spec->durable)
        ties.parents[1] = uptime;
    struct delay_key delays;
    if (exchange_spec_delayed(spec))
        ties.parents[0] = (struct mnesia_ref){TABLE_QUEUES, delay_key(&delays, spec->vhost, spec->name)};
    struct scoped_key room;
    struct slice key = scoped_key(&room, spec->vhost, spec->name);
    mnesia_guard_absent(txn, TABLE_EXCHANGES, key);
    mnesia_put(txn, TABLE_EXCHANGES, key, buf_slice(&value), &ties);
    buf_deinit(&value);
}

void exchange_delete(const struct exchange *exchange, bool if_unused, struct mnesia_txn *txn)
{
    mnesia_guard_created(txn, TABLE_EXCHANGES, exchange->key, exchange->identity);
    if (if_unused)
        mnesia_guard_unused(txn, TABLE_EXCHANGES, exchange->key);
    mnesia_delete(txn, TABLE_EXCHANGES, exchange->key);
}

/* The argument wins over a policy. No pointer if there is neither. */
static struct slice alternate_name(const struct router *router, const struct exchange_spec *spec)
{
    struct slice argument;
    if (exchange_spec_alternate(spec, &argument))
        return argument;
    const struct policy_spec *policy = policy_of_exchange(router, spec->vhost, spec->name);
    const json_t *name = policy ? json_object_get(policy->definition, "alternate-exchange") : NULL;
    return slice_of(json_string_value(name), json_string_length(name));
}

struct exchange *exchange_alternate(const struct router *router, struct exchange *exchange)
{
    if (exchange->policy_generation != router->policy_generation) {
        exchange->policy_generation = router->policy_generation;
        exchange->alternate = alternate_name(router, &exchange->spec);
    }
    return exchange->alternate.size
               ? (struct exchange *)exchange_find(router, exchange->spec.vhost, exchange->alternate)
               : NULL;
}

static bool add_exchange(struct follower *follower, const struct mnesia_record *record, struct cursor *value)
{
    uint8_t flags = cursor_u8(value);
    struct exchange_spec spec = {
        .durable = flags & FLAG_DURABLE, .auto_delete = flags & FLAG_AUTO_DELETE, .internal = flags & FLAG_INTERNAL};
    spec.type = cursor_shortstr(value);
    spec.arguments = cursor_rest(value);
    const struct exchange_type *type = exchange_type_of(&spec);
    struct slice key = slice_copy(record->key);
    if (!type || !record_scope(key, &spec.vhost, &spec.name)) {
        slice_free(key);
        return false;
    }
    spec.type = own_type_name(&spec);
    spec.arguments = slice_copy(spec.arguments);
    struct exchange *exchange = xmalloc(sizeof *exchange);
    *exchange = (struct exchange){
        .type = type, .delayed = exchange_spec_delayed(&spec), .spec = spec, .key = key, .identity = record->created};
    map_put(follower->items, key, exchange);
    return true;
}

/* An exchange's record never changes, and its bindings are deleted before it. */
static void remove_exchange(struct follower *follower, void *item)
{
    struct exchange *exchange = item;
    ASSERT(!exchange->bindings);
    follower->router->generation++;
    slice_free(exchange->spec.arguments);
    slice_free(exchange->key);
    free(exchange);
}

const struct table_ops exchange_table = {TABLE_EXCHANGES, "exchange", add_exchange, remove_exchange};

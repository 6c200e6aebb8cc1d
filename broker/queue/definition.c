#include "broker/queue/definition.h"

#include "broker/amqp/reply.h"
#include "broker/queue/stream_arguments.h"

#include <inttypes.h>

/* A definition's version is its type's feature level, so a release that lacks the type refuses only such rows. */
enum { DEFINITION_DURABLE = 1, DEFINITION_AUTO_DELETE = 2 };

enum form { FORM_INTEGER, FORM_BOOLEAN, FORM_NAME, FORM_CHOICE, FORM_TYPE, FORM_INTERVAL };
enum scope {
    SCOPE_ANY,
    SCOPE_CLASSIC = 1 << QUEUE_CLASSIC,
    SCOPE_QUORUM = 1 << QUEUE_QUORUM,
    SCOPE_STREAM = 1 << QUEUE_STREAM,
    SCOPE_CONSUMED = SCOPE_CLASSIC | SCOPE_QUORUM,
};

struct argument {
    const char *name;
    enum form form;
    enum scope scope;    /* The types of queue that take it. */
    int64_t least, most; /* A `most` of zero is no limit. */
    const char *choices[6];
    const char *refusal; /* Of another choice. If it ends with a space, the value follows. */
    bool uncompared;
};

#define LOCATORS "client-local", "min-masters", "least-leaders", "random", "balanced"

static const struct argument arguments[] = {
    {"x-expires", FORM_INTEGER, SCOPE_CONSUMED, .least = 1, .most = MESSAGE_MAX_TTL_MS},
    {"x-message-ttl", FORM_INTEGER, SCOPE_CONSUMED, .most = MESSAGE_MAX_TTL_MS},
    {"x-dead-letter-exchange", FORM_NAME, .scope = SCOPE_CONSUMED},
    {"x-dead-letter-routing-key", FORM_NAME, .scope = SCOPE_CONSUMED},
    {"x-dead-letter-strategy", FORM_CHOICE, SCOPE_QUORUM, .choices = {"at-most-once", "at-least-once"},
     .refusal = "invalid_dlx_strategy"},
    {"x-max-length", FORM_INTEGER, .scope = SCOPE_CONSUMED},
    {"x-max-length-bytes", .form = FORM_INTEGER},
    {"x-max-priority", FORM_INTEGER, SCOPE_CLASSIC, .most = UINT8_MAX},
    {"x-overflow", FORM_CHOICE, SCOPE_CONSUMED, .choices = {"drop-head", "reject-publish", "reject-publish-dlx"},
     .refusal = "invalid_overflow"},
    {"x-queue-mode", FORM_CHOICE, SCOPE_CLASSIC, .choices = {"default", "lazy"}, .refusal = "unsupported queue mode "},
    {"x-queue-version", FORM_INTEGER, SCOPE_CONSUMED, .least = 1, .most = 2},
    {"x-single-active-consumer", FORM_BOOLEAN, .scope = SCOPE_CONSUMED},
    {"x-queue-type", FORM_TYPE, .choices = {"undefined"}, .refusal = "unsupported queue type ", .uncompared = true},
    {"x-queue-master-locator", FORM_CHOICE, SCOPE_CLASSIC, .choices = {LOCATORS},
     .refusal = "invalid_queue_locator_arg"},
    {"x-queue-leader-locator", FORM_CHOICE, .choices = {LOCATORS}, .refusal = "invalid_queue_locator_arg"},
    {"x-delivery-limit", FORM_INTEGER, SCOPE_CONSUMED, .least = INT64_MIN},
    {"x-max-in-memory-length", FORM_INTEGER, .scope = SCOPE_QUORUM},
    {"x-max-in-memory-bytes", FORM_INTEGER, .scope = SCOPE_QUORUM},
    {"x-max-age", FORM_INTERVAL, .scope = SCOPE_STREAM},
    {"x-stream-max-segment-size-bytes", FORM_INTEGER, SCOPE_STREAM, .most = STREAM_MAX_SEGMENT_BYTES},
    {"x-stream-filter-size-bytes", FORM_INTEGER, .least = 16, .most = UINT8_MAX, .uncompared = true},
    {"x-initial-cluster-size", FORM_INTEGER, .least = 1, .uncompared = true},
    {"x-quorum-initial-group-size", FORM_INTEGER, SCOPE_QUORUM, .least = 1},
    {"x-lookup", .form = FORM_BOOLEAN},
    {"x-lookup-header", .form = FORM_NAME},
    {"x-consumer-timeout", FORM_INTEGER, .uncompared = true},
};

static void check_integer(const struct argument *argument, struct field field, struct buf *fault)
{
    int64_t value;
    if (!field_integer(field, &value))
        buf_printf(fault, "\"expected integer, got %s\"", field_type_name(field));
    else if (value < argument->least)
        buf_printf(fault, "{value_%s,%" PRId64 "}", value ? "negative" : "zero", value);
    else if (argument->most && value > argument->most)
        buf_printf(fault, "{%s,%" PRId64 "}", argument->most == UINT8_MAX ? "max_value_exceeded" : "value_too_large",
                   value);
}

static void check_choice(const struct argument *argument, struct slice text, struct buf *fault)
{
    for (const char *const *choice = argument->choices; *choice; choice++)
        if (slice_equal(text, slice_from(*choice)))
            return;
    if (argument->refusal[strlen(argument->refusal) - 1] == ' ')
        buf_printf(fault, "\"%s'%.*s'\"", argument->refusal, SLICE_ARGS(text));
    else
        buf_printf(fault, "%s", argument->refusal);
}

static bool argument_valid(const struct queue_spec *spec, const struct argument *argument, struct field field,
                           struct error *error)
{
    struct buf fault = {0};
    struct slice text;
    bool flag;
    uint64_t age_ms;
    const struct queue_type *type = queue_type_of(spec->arguments);
    if (argument->form == FORM_NAME && !field_text(field, &text))
        return error_set(error, REPLY_PRECONDITION_FAILED, "invalid type '%s' for arg '%s' in " QUEUE_TITLE,
                         field_type_name(field), argument->name, QUEUE_TITLE_ARGS(spec));
    if (argument->scope != SCOPE_ANY && !(argument->scope & 1U << type->kind))
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "invalid arg '%s' for " QUEUE_TITLE " of queue type rabbit_%s_queue", argument->name,
                         QUEUE_TITLE_ARGS(spec), type->name);
    if (argument->form == FORM_INTEGER)
        check_integer(argument, field, &fault);
    else if (argument->form == FORM_BOOLEAN ? !field_bool(field, &flag) : !field_text(field, &text))
        buf_printf(&fault, "{unacceptable_type,%s}", field_type_name(field));
    else if (argument->form == FORM_CHOICE || (argument->form == FORM_TYPE && !queue_type_named(text)))
        check_choice(argument, text, &fault);
    else if (argument->form == FORM_INTERVAL && !stream_interval(text, &age_ms))
        buf_printf(&fault, "invalid_max_age");
    else if (argument->form == FORM_NAME && text.size > UINT8_MAX)
        buf_printf(&fault, "\"longer than 255 bytes\"");
    bool valid = !fault.size || error_set(error, REPLY_PRECONDITION_FAILED, "invalid arg '%s' for " QUEUE_TITLE ": %s",
                                          argument->name, QUEUE_TITLE_ARGS(spec), (const char *)fault.data);
    buf_deinit(&fault);
    return valid;
}

/* NULL if a replicated queue can be declared like this. */
static const char *replication_obstacle(const struct queue_spec *spec)
{
    if (spec->owner)
        return "exclusive-owner";
    if (spec->auto_delete)
        return "auto-delete";
    if (!spec->durable)
        return "non-durable";
    return slice_starts_with(spec->name, SLICE("amq.gen-")) ? "server-named" : NULL;
}

bool definition_valid(const struct queue_spec *spec, struct error *error)
{
    struct field field;
    for (size_t i = 0; spec->arguments.size && i < COUNT_OF(arguments); i++)
        if (table_find(spec->arguments, slice_from(arguments[i].name), &field) &&
            !argument_valid(spec, &arguments[i], field, error))
            return false;
    if (table_find(spec->arguments, SLICE("x-dead-letter-routing-key"), &field) &&
        !table_find(spec->arguments, SLICE("x-dead-letter-exchange"), &field))
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "invalid arg 'x-dead-letter-routing-key' for " QUEUE_TITLE ": routing_key_but_no_dlx_defined",
                         QUEUE_TITLE_ARGS(spec));
    const char *obstacle = queue_type_of(spec->arguments)->replicated ? replication_obstacle(spec) : NULL;
    return !obstacle || error_set(error, REPLY_PRECONDITION_FAILED, "invalid property '%s' for " QUEUE_TITLE, obstacle,
                                  QUEUE_TITLE_ARGS(spec));
}

/* Values are NULL where absent. The type is shown only beside "none". */
static void describe(const struct field *value, const struct field *other, struct buf *out)
{
    buf_printf(out, "%s", !value ? "none" : other ? "'" : "the value '");
    if (!value)
        return;
    field_print(*value, out);
    buf_printf(out, "'");
    if (!other)
        buf_printf(out, " of type '%s'", field_type_name(*value));
}

static bool differ(const struct queue_spec *spec, const char *name, const struct field *received,
                   const struct field *current, struct error *error)
{
    if (received && current ? field_equal(*received, *current) : received == current)
        return false;
    struct buf text = {0};
    describe(received, current, &text);
    buf_printf(&text, " but current is ");
    describe(current, received, &text);
    error_set(error, REPLY_PRECONDITION_FAILED, "inequivalent arg '%s' for " QUEUE_TITLE ": received %.*s", name,
              QUEUE_TITLE_ARGS(spec), SLICE_ARGS(buf_slice(&text)));
    buf_deinit(&text);
    return true;
}

static bool flags_differ(const struct queue_spec *spec, const char *name, uint8_t received, uint8_t current,
                         struct error *error)
{
    return differ(spec, name, &(struct field){'t', slice_of(&received, 1)}, &(struct field){'t', slice_of(&current, 1)},
                  error);
}

static bool arguments_differ(const struct queue_spec *existing, const struct queue_spec *wanted, const char *name,
                             struct error *error)
{
    struct field received;
    struct field current;
    return differ(existing, name, table_find(wanted->arguments, slice_from(name), &received) ? &received : NULL,
                  table_find(existing->arguments, slice_from(name), &current) ? &current : NULL, error);
}

bool queue_spec_equivalent(const struct queue_spec *existing, const struct queue_spec *wanted, struct error *error)
{
    if (flags_differ(existing, "durable", wanted->durable, existing->durable, error) ||
        flags_differ(existing, "auto_delete", wanted->auto_delete, existing->auto_delete, error) ||
        (queue_type_of(existing->arguments) != queue_type_of(wanted->arguments) &&
         arguments_differ(existing, wanted, "x-queue-type", error)))
        return false;
    for (size_t i = 0; (existing->arguments.size || wanted->arguments.size) && i < COUNT_OF(arguments); i++)
        if (!arguments[i].uncompared && arguments_differ(existing, wanted, arguments[i].name, error))
            return false;
    return definition_valid(wanted, error);
}

void definition_encode(const struct queue_spec *spec, struct buf *out)
{
    buf_u8(out, (uint8_t)queue_type_of(spec->arguments)->feature_level);
    buf_u8(out, (uint8_t)((spec->durable ? DEFINITION_DURABLE : 0) | (spec->auto_delete ? DEFINITION_AUTO_DELETE : 0)));
    buf_u64(out, spec->owner);
    buf_put(out, spec->arguments);
}

bool definition_decode(struct slice key, struct slice definition, struct queue_spec *out)
{
    struct cursor names = cursor_over(key);
    cursor_skip(&names, slice_starts_with(key, SLICE("\0"))); /* A hidden queue has its exchange's names. */
    out->vhost = cursor_shortstr(&names);
    out->name = cursor_rest(&names);
    struct cursor c = cursor_over(definition);
    uint8_t version = cursor_u8(&c);
    uint8_t flags = cursor_u8(&c);
    out->durable = (flags & DEFINITION_DURABLE) != 0;
    out->auto_delete = (flags & DEFINITION_AUTO_DELETE) != 0;
    out->owner = cursor_u64(&c);
    out->arguments = cursor_rest(&c);
    return cursor_ok(&names) && cursor_ok(&c) && version == queue_type_of(out->arguments)->feature_level;
}

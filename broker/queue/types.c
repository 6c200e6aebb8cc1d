#include "broker/queue/types.h"

#include "broker/amqp/table.h"
#include "broker/queue/delay.h"

static const struct queue_type types[] = {
    {QUEUE_CLASSIC, "classic", .feature_level = 1},
    {QUEUE_QUORUM, "quorum", 1, "x-quorum-initial-group-size", .replicated = true},
    {QUEUE_STREAM, "stream", 2, "x-initial-cluster-size", .replicated = true, .retains = true},
    {QUEUE_DELAYS, DELAY_TYPE, .feature_level = DELAY_FEATURE_LEVEL},
};

static const struct queue_type *find(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (slice_equal(name, slice_from(types[i].name)))
            return &types[i];
    return NULL;
}

const struct queue_type *queue_type_named(struct slice name)
{
    const struct queue_type *type = find(name);
    return type && type->kind != QUEUE_DELAYS ? type : NULL;
}

const struct queue_type *queue_type_of(struct slice arguments)
{
    struct field field;
    struct slice name;
    bool named = table_find(arguments, SLICE("x-queue-type"), &field) && field_text(field, &name);
    const struct queue_type *type = named ? find(name) : NULL;
    return type ? type : &types[QUEUE_CLASSIC];
}

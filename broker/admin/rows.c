#include "broker/admin/rows.h"

#include "broker/admin/values.h"
#include "broker/auth/document.h"

#include <inttypes.h>
#include <xxhash.h>

json_t *row_of_vhost(const struct vhost *vhost)
{
    json_t *row = json_pack("{so ss s[] ss}", "name", text_to_json(vhost->name), "description", "", "tags",
                            "default_queue_type", "classic");
    json_object_update_new(row, json_deep_copy(vhost->metadata));
    return row;
}

json_t *row_of_limits(const struct vhost *vhost)
{
    json_t *limits = json_object();
    if (vhost->max_connections >= 0)
        json_object_set_new(limits, "max-connections", json_integer(vhost->max_connections));
    if (vhost->max_queues >= 0)
        json_object_set_new(limits, "max-queues", json_integer(vhost->max_queues));
    return limits;
}

json_t *row_of_policy(const struct policy_spec *policy)
{
    return json_pack("{so so so so so sI}", "vhost", text_to_json(policy->vhost), "name", text_to_json(policy->name),
                     "pattern", text_to_json(policy->pattern), "apply-to", text_to_json(policy->apply_to), "definition",
                     json_deep_copy(policy->definition), "priority", (json_int_t)policy->priority);
}

json_t *row_of_exchange(const struct exchange_spec *spec)
{
    return json_pack("{so so so sb sb sb so}", "vhost", text_to_json(spec->vhost), "name", text_to_json(spec->name),
                     "type", text_to_json(spec->type), "durable", spec->durable, "auto_delete", spec->auto_delete,
                     "internal", spec->internal, "arguments", table_to_json(spec->arguments));
}

json_t *row_of_queue(const struct queue_spec *spec)
{
    return json_pack("{so so sb sb so}", "vhost", text_to_json(spec->vhost), "name", text_to_json(spec->name),
                     "durable", spec->durable, "auto_delete", spec->auto_delete, "arguments",
                     table_to_json(spec->arguments));
}

json_t *row_of_binding(const struct binding_spec *spec)
{
    return json_pack("{so so so ss so so}", "vhost", text_to_json(spec->vhost), "source", text_to_json(spec->source),
                     "destination", text_to_json(spec->destination), "destination_type",
                     spec->to_exchange ? "exchange" : "queue", "routing_key", text_to_json(spec->key), "arguments",
                     table_to_json(spec->arguments));
}

json_t *row_of_digest(const struct binding_spec *spec)
{
    return spec->arguments.size ? json_sprintf("%016" PRIx64, XXH3_64bits(spec->arguments.data, spec->arguments.size))
                                : json_string("");
}

struct policy_spec row_to_policy(const json_t *row)
{
    struct slice apply_to = document_text(row, "apply-to");
    return (struct policy_spec){.vhost = document_text(row, "vhost"),
                                .name = document_text(row, "name"),
                                .pattern = document_text(row, "pattern"),
                                .apply_to = apply_to.size ? apply_to : SLICE("all"),
                                .priority = json_integer_value(json_object_get(row, "priority")),
                                .definition = json_object_get(row, "definition")};
}

json_t *row_to_tags(json_t *tags)
{
    if (value_is_texts(tags))
        return json_copy(tags);
    json_t *list = json_array();
    if (json_is_string(tags))
        value_add_words(list, json_string_value(tags));
    return list;
}

json_t *row_to_vhost_metadata(const json_t *row)
{
    const json_t *places[] = {json_object_get(row, "metadata"), row};
    json_t *metadata = json_object();
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *fields[] = {"description", "default_queue_type"};
        for (size_t j = 0; j < COUNT_OF(fields); j++) {
            if (value_is_text(json_object_get(places[i], fields[j])))
                json_object_set(metadata, fields[j], json_object_get(places[i], fields[j]));
        }
        if (json_is_boolean(json_object_get(places[i], ROW_PROTECTED)))
            json_object_set(metadata, ROW_PROTECTED, json_object_get(places[i], ROW_PROTECTED));
        if (json_object_get(places[i], "tags"))
            json_object_set_new(metadata, "tags", row_to_tags(json_object_get(places[i], "tags")));
    }
    return metadata;
}

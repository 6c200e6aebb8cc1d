#include "broker/admin/operation.h"

#include "broker/admin/values.h"
#include "broker/node/spelling.h"

const struct operation_group *operation_groups(void)
{
    static const struct operation_group groups[] = {
        {"Node", node_operations},
        {"Health checks", check_operations},
        {"Monitoring", monitoring_operations},
        {"Certificates", certificate_operations},
        {"Cluster", cluster_operations},
        {"Users", user_operations},
        {"Permissions", permission_operations},
        {"Virtual hosts", vhost_operations},
        {"Policies", policy_operations},
        {"Parameters", parameter_operations},
        {"Queues", queue_operations},
        {"Messages", message_operations},
        {"Consumer groups", consumer_group_operations},
        {"Slaves", slave_operations},
        {"Masters", move_operations},
        {"Exchanges and bindings", topology_operations},
        {"Shovels and federation", bridge_operations},
        {"Clients", client_operations},
        {"Definitions", definition_operations},
        {0},
    };
    return groups;
}

static const struct operation *find_among(const struct operation *operations, const char *name)
{
    for (const struct operation *operation = operations; operation->name; operation++) {
        if (strcmp(operation->name, name) == 0)
            return operation;
    }
    return NULL;
}

const struct operation *operation_find(const char *name)
{
    static const struct operation *const unlisted[] = {declare_operations, traffic_operations, overview_operations};
    const struct operation *found = NULL;
    for (const struct operation_group *group = operation_groups(); !found && group->title; group++)
        found = find_among(group->operations, name);
    for (size_t i = 0; !found && i < COUNT_OF(unlisted); i++)
        found = find_among(unlisted[i], name);
    return found;
}

const struct parameter *operation_parameter(const struct operation *operation, struct slice name)
{
    for (const struct parameter *parameter = operation->parameters; parameter->name; parameter++) {
        if (slice_equal(slice_from(parameter->name), name))
            return parameter;
    }
    return NULL;
}

/* NULL if the value suits the type, and else what would. */
static const char *mismatch(enum parameter_type type, const json_t *value)
{
    switch (type) {
    case PARAMETER_TEXT:
    case PARAMETER_PASSWORD:
        return value_is_text(value) ? NULL : "text";
    case PARAMETER_KEY:
        return value_is_name(value) ? NULL : "text of at most 255 bytes";
    case PARAMETER_BYTES:
        return json_is_string(value) ? NULL : "text";
    case PARAMETER_INTEGER:
        return json_is_integer(value) ? NULL : "an integer";
    case PARAMETER_FLAG:
        return json_is_boolean(value) ? NULL : "true or false";
    case PARAMETER_OBJECT:
    case PARAMETER_FILE:
        return json_is_object(value) ? NULL : "a JSON object";
    case PARAMETER_JSON:
        return NULL;
    case PARAMETER_LIST:
        return value_is_texts(value) ? NULL : "a list of texts";
    default:
        return value_is_name(value) && json_string_length(value) ? NULL : "1 to 255 bytes long";
    }
}

json_t *operation_columns(const struct operation *operation, const json_t *arguments)
{
    json_t *columns = json_array(), *word;
    size_t index;
    json_array_foreach(json_object_get(arguments, "columns"), index, word)
        value_add_words(columns, json_string_value(word));
    if (!json_array_size(columns))
        value_add_words(columns, operation->columns);
    return columns;
}

static bool no_such_column(const struct operation *operation, const char *name, const json_t *known,
                           struct error *error)
{
    struct suggestion suggestion = {.typed = slice_from(name)};
    for (size_t i = 0; i < json_array_size(known); i++)
        spelling_consider(&suggestion, json_string_value(json_array_get(known, i)));
    if (suggestion.nearest)
        return error_set(error, FAULT_USAGE, "there is no column '%.100s'; the nearest is '%s'", name,
                         suggestion.nearest);
    return error_set(error, FAULT_USAGE, "there is no column '%.100s'; see warrenctl help %s", name, operation->name);
}

static bool columns_known(const struct operation *operation, const json_t *arguments, struct error *error)
{
    json_t *wanted = operation_columns(operation, arguments), *known = json_array(), *column;
    value_add_words(known, operation->columns);
    value_add_words(known, operation->more_columns ? operation->more_columns : "");
    bool ok = true;
    size_t index;
    json_array_foreach(wanted, index, column) {
        if (ok && !value_lists(known, json_string_value(column)))
            ok = no_such_column(operation, json_string_value(column), known, error);
    }
    json_decref(wanted);
    json_decref(known);
    return ok;
}

bool operation_check(const struct operation *operation, json_t *arguments, struct error *error)
{
    const char *name;
    json_t *value;
    if (!json_is_object(arguments))
        return error_set(error, FAULT_USAGE, "the arguments must be a JSON object");
    json_object_foreach(arguments, name, value) {
        const struct parameter *parameter = operation_parameter(operation, slice_from(name));
        if (!parameter)
            return error_set(error, FAULT_USAGE, "%s takes no argument '%s'", operation->name, name);
        const char *wanted = mismatch(parameter->type, value);
        if (wanted)
            return error_set(error, FAULT_USAGE, "<%s> must be %s", name, wanted);
    }
    for (const struct parameter *parameter = operation->parameters; parameter->name; parameter++) {
        if (parameter->place == PLACE_REQUIRED && !json_object_get(arguments, parameter->name))
            return error_set(error, FAULT_USAGE, "<%s> is missing", parameter->name);
    }
    return !operation->columns || columns_known(operation, arguments, error);
}

#include "broker/admin/audit.h"

#include "broker/admin/values.h"

/* Free text and objects may hold a secret, so only those that are known not to are shown. */
static bool shown(const struct parameter *parameter)
{
    static const char *const harmless[] = {"pattern", "definition", "apply-to", "configure", "conf",
                                           "write",   "read",       "tags",     "arguments", "routing_key"};
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        if (strcmp(parameter->name, harmless[i]) == 0)
            return true;
    enum parameter_type type = parameter->type;
    return type != PARAMETER_TEXT && type != PARAMETER_OBJECT && type != PARAMETER_PASSWORD && type != PARAMETER_FILE &&
           type != PARAMETER_JSON && type != PARAMETER_BYTES;
}

/* It has committed a change, or it announces an action to its caller and lists nothing. */
static bool acts(const struct request *request)
{
    const struct operation *operation = request->order.operation;
    return request->commits || (operation->banner && !operation->columns && operation->pace != PACE_AWAITS_NODE);
}

void audit_request(const struct request *request, const struct error *error)
{
    bool unsure = error && (error->code == FAULT_UNAVAILABLE || error->code == FAULT_TIMEOUT);
    if (!request->order.actor || request->order.local || !acts(request) || (error && !unsure))
        return;
    const struct operation *operation = request->order.operation;
    struct buf line = {0};
    buf_printf(&line, "%s %s %s", request->order.actor, unsure ? "began" : "ran", operation->name);
    for (const struct parameter *parameter = operation->parameters; parameter->name; parameter++) {
        const json_t *value = request_argument(request, parameter->name);
        if (!value || !shown(parameter))
            continue;
        buf_printf(&line, " %s=", parameter->name);
        value_dump(value, &line);
    }
    if (unsure)
        buf_printf(&line, ": %s", error->text);
    log_write(&request->node->log, unsure ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, "%.*s", SLICE_ARGS(buf_slice(&line)));
    buf_deinit(&line);
}

/* What the HTTP API reads itself, once libevent has parsed a request:  PATH \n CONTENT-TYPE \n BODY */
#include "broker/admin/message_json.h"
#include "broker/amqp/properties.h"
#include "broker/http/fields.h"

static struct slice take_line(struct slice *rest)
{
    const uint8_t *end = rest->size ? memchr(rest->data, '\n', rest->size) : NULL;
    struct slice line = slice_of(rest->data, end ? (size_t)(end - rest->data) : 0);
    if (end)
        *rest = slice_of(end + 1, rest->size - line.size - 1);
    return slice_copy(line);
}

static void use(const struct operation *operation, const json_t *fields)
{
    struct error error;
    struct buf wire = {0}, body = {0};
    struct properties properties;
    json_t *arguments = fields_to_arguments(fields, operation);
    if (operation_check(operation, arguments, &error) && message_from_json(arguments, &wire, &body, &error))
        ASSERT(properties_decode(buf_slice(&wire), &properties));
    json_decref(arguments);
    buf_deinit(&wire);
    buf_deinit(&body);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice body = slice_of(data, size), path = take_line(&body), type = take_line(&body);
    json_t *variables = json_object(), *fields = json_object();
    struct buf methods = {0};
    struct error error;
    const struct route *route = route_find("POST", (const char *)path.data, variables, &methods);
    if (route && route->operation && fields_read(fields, body, (const char *)type.data, NULL, variables, route, &error))
        use(operation_find(route->operation), fields);
    json_decref(variables);
    json_decref(fields);
    buf_deinit(&methods);
    slice_free(path);
    slice_free(type);
    return 0;
}

#include "broker/programs/warrenctl/output.h"

#include "broker/admin/values.h"
#include "broker/node/spelling.h"

void output_usage(const struct operation *operation, struct buf *out)
{
    if (!operation) {
        buf_printf(out, "Usage: warrenctl [OPTION]... COMMAND [ARGUMENT]...  (see warrenctl help)\n");
        return;
    }
    buf_printf(out, "Usage: warrenctl %s", operation->name);
    for (const struct parameter *parameter = operation->parameters; parameter->name; parameter++) {
        const char *name = parameter->name;
        if (parameter->place == PLACE_REQUIRED)
            buf_printf(out, " <%s>", name);
        else if (parameter->place == PLACE_OPTIONAL)
            buf_printf(out, " [<%s>%s]", name, parameter->type == PARAMETER_LIST ? "..." : "");
        else if (parameter->type == PARAMETER_VHOST)
            buf_printf(out, " [-p <vhost>]");
        else if (parameter->type == PARAMETER_FLAG)
            buf_printf(out, " [--%s]", name);
        else
            buf_printf(out, " [--%s <%s>]", name, name);
    }
    buf_printf(out, "\n");
}

void output_help(const struct operation *operation, struct buf *out)
{
    if (operation) {
        output_usage(operation, out);
        buf_printf(out, "\n%s.\n", operation->summary);
        if (operation->columns)
            buf_printf(out, "\nColumns: %s\n", operation->columns);
        if (operation->more_columns)
            buf_printf(out, "Others: %s\n", operation->more_columns);
        return;
    }
    buf_printf(out, "Usage: warrenctl [OPTION]... COMMAND [ARGUMENT]...\n"
                    "       warrenctl help COMMAND\n\n"
                    "Options, before or after the command:\n"
                    "  -n, --node HOST:PORT          A node's cluster port ($WARREN_NODE, or localhost:25672)\n"
                    "  --cookie-file FILE            Its cookie ($WARREN_NODE_COOKIE_FILE, or ~/.warren.cookie)\n"
                    "  -p, --vhost VHOST             The virtual host (/)\n"
                    "  -t, --timeout SECONDS         How long to wait, or infinity\n"
                    "  --formatter json              Print JSON\n"
                    "  -q, --quiet                   Print only the result\n"
                    "  --no-table-headers            Leave out the names of columns\n"
                    "  -s, --silent                  Both of those\n");
    for (const struct operation_group *group = operation_groups(); group->title; group++) {
        buf_printf(out, "\n%s:\n", group->title);
        for (operation = group->operations; operation->name; operation++) {
            if (operation->summary)
                buf_printf(out, "  %-29s %s\n", operation->name, operation->summary);
        }
    }
}

/* A field table as rabbitmqctl shows it: [{"x-max-length",5},{"x-overflow","drop-head"}]. */
static void put_term(json_t *value, struct buf *out)
{
    const char *name, *comma = "";
    json_t *item;
    size_t index;
    if (!json_is_object(value) && !json_is_array(value)) {
        value_dump(value, out);
        return;
    }
    buf_printf(out, "[");
    json_array_foreach(value, index, item) {
        buf_printf(out, "%s", index ? "," : "");
        put_term(item, out);
    }
    json_object_foreach(value, name, item) {
        json_t *key = json_string(name);
        buf_printf(out, "%s{", comma);
        value_dump(key, out);
        buf_printf(out, ",");
        put_term(item, out);
        buf_printf(out, "}");
        json_decref(key);
        comma = ",";
    }
    buf_printf(out, "]");
}

static void put_cell(json_t *value, struct buf *out)
{
    if (json_is_string(value)) {
        spelling_put_visible(out, slice_of(json_string_value(value), json_string_length(value)));
    } else if (json_is_array(value)) {
        buf_printf(out, "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            buf_printf(out, "%s", i ? ", " : "");
            put_cell(json_array_get(value, i), out);
        }
        buf_printf(out, "]");
    } else if (value && !json_is_null(value)) {
        value_dump(value, out);
    }
}

static void put_line(json_t *row, bool names, struct buf *out)
{
    const char *column, *tab = "";
    json_t *value;
    json_object_foreach(row, column, value) {
        buf_printf(out, "%s%s", tab, names ? column : "");
        tab = "\t";
        if (names)
            continue;
        if (strcmp(column, "arguments") == 0 || strcmp(column, "client_properties") == 0)
            put_term(value, out);
        else
            put_cell(value, out);
    }
    buf_printf(out, "\n");
}

static void put_template(const char *template, const json_t *values, struct buf *out)
{
    while (*template) {
        size_t plain = strcspn(template, "{");
        buf_put(out, slice_of(template, plain));
        template += plain;
        if (!*template)
            break;
        size_t length = strcspn(++template, "}");
        put_cell(json_object_getn(values, template, length), out);
        template += length + 1;
    }
}

void output_banner(const struct command *command, struct buf *out)
{
    if (command->quiet || command->json || !command->operation->banner)
        return;
    json_t *values = json_pack("{ss s[]}", "vhost", "/", "tags");
    json_object_update(values, command->arguments);
    put_template(command->operation->banner, values, out);
    buf_printf(out, " ...\n");
    json_decref(values);
}

static void put_json(json_t *result, struct buf *out)
{
    json_t *row;
    size_t index;
    if (json_is_array(result)) {
        buf_printf(out, "[");
        json_array_foreach(result, index, row) {
            buf_printf(out, "%s\n", index ? "," : "");
            value_dump(row, out);
        }
        buf_printf(out, "\n]");
    } else if (result) {
        value_dump(result, out);
    } else {
        buf_printf(out, "{\"result\":\"ok\"}");
    }
    buf_printf(out, "\n");
}

void output_result(const struct command *command, json_t *result, struct buf *out)
{
    const struct operation *operation = command->operation;
    if (command->json || (json_is_object(result) && !operation->print && !operation->outcome)) {
        put_json(result, out);
    } else if (operation->print) {
        operation->print(result, out);
    } else if (operation->outcome) {
        put_template(operation->outcome, result, out);
        buf_printf(out, "\n");
    } else if (json_is_string(result)) {
        buf_printf(out, "%s\n", json_string_value(result));
    } else {
        if (json_array_size(result) && !command->no_headers)
            put_line(json_array_get(result, 0), true, out);
        for (size_t i = 0; i < json_array_size(result); i++)
            put_line(json_array_get(result, i), false, out);
    }
}

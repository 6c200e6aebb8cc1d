#include "broker/programs/warrenctl/output.h"

#include "broker/admin/values.h"
#include "broker/programs/warrenctl/table.h"

static void put_template(const char *template, const json_t *values, struct buf *out)
{
    while (*template) {
        size_t plain = strcspn(template, "{");
        buf_put(out, slice_of(template, plain));
        template += plain;
        if (!*template)
            break;
        size_t length = strcspn(++template, "}");
        table_put_value(json_object_getn(values, template, length), out);
        template += length + 1;
    }
}

void output_banner(const struct command *command, struct buf *out)
{
    if (command->quiet || command->format == FORMAT_CSV || command->format == FORMAT_JSON ||
        !command->operation->banner)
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
    if (command->format == FORMAT_JSON || (json_is_object(result) && !operation->print && !operation->outcome)) {
        put_json(result, out);
    } else if (operation->print) {
        operation->print(result, out);
    } else if (operation->outcome) {
        put_template(operation->outcome, result, out);
        buf_printf(out, "\n");
    } else if (json_is_string(result)) {
        buf_printf(out, "%s\n", json_string_value(result));
    } else if (json_array_size(result)) {
        table_put_rows(result, command->format, !command->no_headers, out);
    }
}

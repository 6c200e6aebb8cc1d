#include "broker/programs/warrenctl/help.h"

#include "broker/admin/values.h"
#include "broker/programs/warrenctl/options.h"

enum { NAME_WIDTH = 29 };

void help_put_usage(const struct operation *command, struct buf *out)
{
    if (!command) {
        buf_printf(out, "Usage: warrenctl [OPTION]... COMMAND [ARGUMENT]...  (see warrenctl help)\n");
        return;
    }
    buf_printf(out, "Usage: warrenctl %s", command->name);
    for (const struct parameter *parameter = command->parameters; parameter->name; parameter++) {
        const char *name = parameter->name;
        if (parameter->place == PLACE_REQUIRED)
            buf_printf(out, " <%s>", name);
        else if (parameter->place == PLACE_OPTIONAL)
            buf_printf(out, " [<%s>%s]", name, parameter->type == PARAMETER_LIST ? "..." : "");
        else if (strcmp(name, "vhost") == 0)
            buf_printf(out, " [-p <vhost>]");
        else if (parameter->type == PARAMETER_FLAG)
            buf_printf(out, " [--%s]", name);
        else
            buf_printf(out, " [--%s <%s>]", name, name);
    }
    buf_printf(out, "\n");
}

static void put_overview(struct buf *out)
{
    buf_printf(out, "Usage: warrenctl [OPTION]... COMMAND [ARGUMENT]...\n"
                    "Runs one command on a node of the Warren message broker.\n\n"
                    "Options, before or after the command:\n");
    for (const struct option *option = options; option->help; option++) {
        char form[NAME_WIDTH + 1];
        snprintf(form, sizeof form, "%s%s%s %s", option->letter ? option->letter : "", option->letter ? ", " : "",
                 option->name, option->operand ? option->operand : "");
        buf_printf(out, "  %-*s  %s\n", NAME_WIDTH, form, option->help);
    }
    const struct operation_group *group = NULL;
    for (struct catalog at = {0}; catalog_next(&at); group = at.group) {
        if (at.group != group)
            buf_printf(out, "\n%s:\n", at.group->title);
        buf_printf(out, "  %-*s  %s\n", NAME_WIDTH, at.command->name, at.command->summary);
    }
}

void help_put_page(const struct operation *command, struct buf *out)
{
    if (!command) {
        put_overview(out);
        return;
    }
    help_put_usage(command, out);
    buf_printf(out, "\n%s.\n", command->summary);
    for (const struct parameter *parameter = command->parameters; parameter->name; parameter++) {
        if (parameter->type == PARAMETER_PASSWORD || parameter->type == PARAMETER_FILE)
            buf_printf(out, "If <%s> is left out, it is read from standard input.\n", parameter->name);
    }
    if (command->columns)
        buf_printf(out, "\nColumns: %s\n", command->columns);
    if (command->more_columns)
        buf_printf(out, "Others: %s\n", command->more_columns);
}

static void add_options(const struct operation *command, json_t *choices)
{
    for (const struct option *option = options; option->help; option++)
        json_array_append_new(choices, json_string(option->name));
    for (size_t i = 0; command && command->parameters[i].name; i++) {
        const struct parameter *parameter = &command->parameters[i];
        if (parameter->place == PLACE_OPTION && strcmp(parameter->name, "vhost") != 0)
            json_array_append_new(choices, json_sprintf("--%s", parameter->name));
    }
}

static void add_words(const struct operation *command, json_t *choices)
{
    if (!command || command == catalog_own(OWN_HELP)) {
        for (struct catalog at = {0}; catalog_next(&at);)
            json_array_append_new(choices, json_string(at.command->name));
    } else if (operation_parameter(command, SLICE("columns"))) {
        value_add_words(choices, command->columns);
        value_add_words(choices, command->more_columns ? command->more_columns : "");
    }
}

void help_put_completions(const json_t *words, struct buf *out)
{
    const struct operation *command = NULL;
    const char *start = "";
    enum option_id awaited = OPTIONS; /* The option whose value comes next. */
    struct error error;
    for (size_t i = 0; i < json_array_size(words); i++) {
        if (!command && awaited == OPTIONS)
            command = catalog_find(start, &error);
        awaited = option_find(slice_from(start));
        awaited = awaited != OPTIONS && options[awaited].operand ? awaited : OPTIONS;
        start = json_string_value(json_array_get(words, i));
    }
    json_t *choices = json_array(), *choice;
    for (enum format format = 0; awaited == OPTION_FORMATTER && format < FORMATS; format++)
        json_array_append_new(choices, json_string(format_names[format]));
    if (awaited == OPTIONS)
        (start[0] == '-' ? add_options : add_words)(command, choices);
    size_t index;
    json_array_foreach(choices, index, choice) {
        if (slice_starts_with(slice_from(json_string_value(choice)), slice_from(start)))
            buf_printf(out, "%s\n", json_string_value(choice));
    }
    json_decref(choices);
}

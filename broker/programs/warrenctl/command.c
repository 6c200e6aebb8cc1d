#include "broker/programs/warrenctl/command.h"

#include "broker/admin/definition_files.h"
#include "broker/admin/values.h"
#include "broker/node/files.h"
#include "broker/node/spelling.h"
#include "broker/node/units.h"
#include "broker/programs/warrenctl/gaps.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

enum { MAX_TIMEOUT_S = 100000000 };

struct reader {
    const char *const *words;
    struct command *command;
    struct error *error;
    size_t positional; /* Where the search for the next word's parameter starts. */
    const char *vhost;
    bool help, version;
};

static json_t *convert(const struct parameter *parameter, const char *word, struct error *error)
{
    json_error_t fault;
    json_t *value = NULL;
    char *end;
    if (parameter->type == PARAMETER_FILE)
        return definition_files_read(word, error);
    if (parameter->type == PARAMETER_OBJECT || parameter->type == PARAMETER_JSON) {
        if (!(value = json_loads(word, JSON_DECODE_ANY, &fault)))
            error_set(error, 0, "<%s> is not valid JSON: %s", parameter->name, fault.text);
    } else if (parameter->type == PARAMETER_INTEGER) {
        errno = 0;
        json_int_t number = strtoll(word, &end, 10);
        if (*word && !*end && !errno)
            return json_integer(number);
        error_set(error, 0, "<%s> must be an integer, not '%.100s'", parameter->name, word);
    } else if (!(value = json_string(word))) {
        error_set(error, 0, "<%s> is not UTF-8", parameter->name);
    }
    return value;
}

static bool give(struct reader *reader, const struct parameter *parameter, const char *word)
{
    json_t *arguments = reader->command->arguments, *value = convert(parameter, word, reader->error);
    if (!value)
        return false;
    if (parameter->type != PARAMETER_LIST)
        json_object_set_new(arguments, parameter->name, value);
    else if (json_object_get(arguments, parameter->name))
        json_array_append_new(json_object_get(arguments, parameter->name), value);
    else
        json_object_set_new(arguments, parameter->name, json_pack("[o]", value));
    return true;
}

/* Unnamed if there is no more. */
static const struct parameter *next_positional(struct reader *reader)
{
    const struct parameter *parameters = reader->command->operation->parameters;
    while (parameters[reader->positional].place == PLACE_OPTION)
        reader->positional++;
    return &parameters[reader->positional];
}

static bool read_word(struct reader *reader, const char *word)
{
    struct command *command = reader->command;
    if (!command->operation)
        return (command->operation = catalog_find(word, reader->error));
    const struct parameter *parameter = next_positional(reader);
    if (!parameter->name)
        return error_set(reader->error, 0, "too many arguments");
    reader->positional += parameter->type != PARAMETER_LIST;
    return give(reader, parameter, word);
}

/* The value of `--option=VALUE` or `--option VALUE`. NULL if there is none. */
static const char *option_value(struct reader *reader, const char *word)
{
    if (strchr(word, '='))
        return strchr(word, '=') + 1;
    if (!*reader->words)
        error_set(reader->error, 0, "%s needs a value", word);
    return *reader->words ? *reader->words++ : NULL;
}

static bool read_timeout(struct reader *reader, const char *value)
{
    double seconds = 0;
    if (strcmp(value, "infinity") != 0 && (!units_ratio(value, &seconds) || seconds > MAX_TIMEOUT_S))
        return error_set(reader->error, 0, "--timeout must be a number of seconds, or infinity");
    reader->command->timed = true;
    reader->command->timeout_ms = seconds > 0 ? max_u64(1, (uint64_t)(seconds * 1000)) : 0;
    return true;
}

static bool read_formatter(struct reader *reader, const char *value)
{
    enum format *format = &reader->command->format;
    for (*format = 0; *format < FORMATS; ++*format) {
        if (strcmp(value, format_names[*format]) == 0)
            return true;
    }
    return error_set(reader->error, 0, "--formatter must be %s", options[OPTION_FORMATTER].help);
}

static bool read_common_option(struct reader *reader, enum option_id id, const char *value)
{
    struct command *command = reader->command;
    switch (id) {
    case OPTION_NODE:
        return (command->node = value);
    case OPTION_COOKIE_FILE:
        return (command->cookie_file = value);
    case OPTION_VHOST:
        return (reader->vhost = value);
    case OPTION_TIMEOUT:
        return read_timeout(reader, value);
    case OPTION_FORMATTER:
        return read_formatter(reader, value);
    case OPTION_ERLANG_COOKIE:
        return error_set(reader->error, 0, "name a file that holds the cookie, with --cookie-file");
    default:
        break;
    }
    command->quiet |= id == OPTION_QUIET || id == OPTION_SILENT;
    command->no_headers =
        id == OPTION_NO_HEADERS || id == OPTION_SILENT || (command->no_headers && id != OPTION_HEADERS);
    reader->help |= id == OPTION_HELP;
    reader->version |= id == OPTION_VERSION;
    return true;
}

static bool unknown_option(struct reader *reader, const char *word, struct slice name)
{
    const struct operation *operation = reader->command->operation;
    struct suggestion suggestion = {.typed = name};
    for (enum option_id id = 0; id < OPTIONS; id++)
        spelling_consider(&suggestion, options[id].name + strlen("--"));
    for (size_t i = 0; operation && operation->parameters[i].name; i++) {
        if (operation->parameters[i].place == PLACE_OPTION)
            spelling_consider(&suggestion, operation->parameters[i].name);
    }
    if (suggestion.nearest)
        return error_set(reader->error, 0, "unknown option '%.100s'; the nearest is --%s", word, suggestion.nearest);
    return error_set(reader->error, 0, "unknown option '%.100s'; put -- before an argument that starts with -", word);
}

static bool read_option(struct reader *reader, const char *word)
{
    struct command *command = reader->command;
    const char *value = "", *bare = word + strspn(word, "-");
    enum option_id id = option_find(slice_of(word, strcspn(word, "=")));
    if (id != OPTIONS)
        return (!options[id].operand || (value = option_value(reader, word))) && read_common_option(reader, id, value);

    struct slice name = slice_of(bare, strcspn(bare, "="));
    const struct parameter *parameter = command->operation ? operation_parameter(command->operation, name) : NULL;
    if (!parameter || parameter->place != PLACE_OPTION || word[1] != '-')
        return unknown_option(reader, word, name);
    if (parameter->type != PARAMETER_FLAG)
        return (value = option_value(reader, word)) && give(reader, parameter, value);
    json_object_set_new(command->arguments, parameter->name, json_true());
    return !strchr(word, '=') || error_set(reader->error, 0, "--%s takes no value", parameter->name);
}

/* A password that is left out comes from standard input, which keeps it out of the list of processes. */
static bool read_password(struct reader *reader, const struct parameter *parameter)
{
    struct termios saved, hidden;
    bool terminal = tcgetattr(STDIN_FILENO, &saved) == 0;
    if (terminal) {
        hidden = saved;
        hidden.c_lflag = (hidden.c_lflag & ~(tcflag_t)ECHO) | ECHONL;
        tcsetattr(STDIN_FILENO, TCSANOW, &hidden);
        fputs("Password: ", stderr);
    }
    char *line = NULL;
    size_t capacity = 0;
    bool ok = true;
    if (getline(&line, &capacity, stdin) > 0) {
        line[strcspn(line, "\r\n")] = '\0';
        ok = give(reader, parameter, (const char *)files_without_bom(slice_from(line)).data);
    }
    if (terminal)
        tcsetattr(STDIN_FILENO, TCSANOW, &saved);
    free(line);
    return ok;
}

static bool complete(struct reader *reader)
{
    struct command *command = reader->command;
    if (reader->help || reader->version) {
        json_object_clear(command->arguments);
        if (reader->help && command->operation)
            json_object_set_new(command->arguments, "command", json_string(command->operation->name));
        command->operation = catalog_own(reader->help ? OWN_HELP : OWN_VERSION);
        return true;
    }
    if (!command->operation)
        return error_set(reader->error, 0, "a command is missing");
    /* As with rabbitmqctl, -p is harmless on a command that has no use for it. */
    const struct parameter *vhost = operation_parameter(command->operation, SLICE("vhost"));
    if (vhost && reader->vhost && !give(reader, vhost, reader->vhost))
        return false;
    const struct parameter *missing = next_positional(reader);
    if (missing->type == PARAMETER_PASSWORD && !read_password(reader, missing))
        return false;
    if (missing->type == PARAMETER_FILE && !isatty(STDIN_FILENO) && !give(reader, missing, "-"))
        return false;
    command->columns = gaps_remove(command->operation, command->arguments);
    return operation_check(command->operation, command->arguments, reader->error);
}

bool command_read(const char *const *words, struct command *out, struct error *error)
{
    *out = (struct command){.format = isatty(STDOUT_FILENO) ? FORMAT_ALIGNED : FORMAT_TABS, .arguments = json_object()};
    struct reader reader = {.words = words, .command = out, .error = error};
    bool options_ended = false;
    while (*reader.words) {
        const char *word = *reader.words++;
        bool option = !options_ended && word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
        if (option && strcmp(word, "--") == 0)
            options_ended = true;
        else if (!(option ? read_option(&reader, word) : read_word(&reader, word)))
            return false;
    }
    return complete(&reader);
}

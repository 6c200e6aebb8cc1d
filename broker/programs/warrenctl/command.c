#include "broker/programs/warrenctl/command.h"

#include "broker/admin/values.h"
#include "broker/node/files.h"
#include "broker/node/spelling.h"
#include "broker/node/units.h"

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
};

static json_t *convert(const struct parameter *parameter, const char *word, struct error *error)
{
    json_error_t fault;
    json_t *value = NULL;
    char *end;
    if (parameter->type == PARAMETER_FILE)
        return files_read_json(strcmp(word, "-") == 0 ? "/dev/stdin" : word, error);
    if (parameter->type == PARAMETER_OBJECT) {
        if (!(value = json_loads(word, 0, &fault)))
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

static bool unknown_command(const char *word, struct error *error)
{
    const char *nearest = "help";
    for (const struct operation_group *group = operation_groups(); group->title; group++) {
        for (const struct operation *each = group->operations; each->name; each++) {
            if (each->summary && spelling_distance(slice_from(word), slice_from(each->name)) <
                                     spelling_distance(slice_from(word), slice_from(nearest)))
                nearest = each->name;
        }
    }
    if (!spelling_resembles(slice_from(word), slice_from(nearest)))
        return error_set(error, 0, "there is no command '%.100s'", word);
    return error_set(error, 0, "there is no command '%.100s'; the nearest is '%s'", word, nearest);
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
    if (!command->operation) {
        if (strcmp(word, "help") == 0)
            return command->help = true;
        if (strcmp(word, "version") == 0)
            return command->version = true;
        const struct operation *operation = operation_find(word);
        if (!operation || !operation->summary)
            return unknown_command(word, reader->error);
        command->operation = operation;
        return true;
    }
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

static bool is(const char *word, const char *long_form, const char *short_form)
{
    return slice_equal(slice_of(word, strcspn(word, "=")), slice_from(long_form)) || strcmp(word, short_form) == 0;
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
    reader->command->json = strcmp(value, "json") == 0;
    return reader->command->json || strcmp(value, "table") == 0 ||
           error_set(reader->error, 0, "--formatter must be json or table");
}

static bool read_switch(struct command *command, const char *word)
{
    if (is(word, "--silent", "-s"))
        command->quiet = command->no_headers = true;
    else if (is(word, "--quiet", "-q"))
        command->quiet = true;
    else if (is(word, "--no-table-headers", ""))
        command->no_headers = true;
    else if (is(word, "--table-headers", ""))
        command->no_headers = false;
    else if (is(word, "--help", "-h") || strcmp(word, "-?") == 0)
        command->help = true;
    else if (is(word, "--version", ""))
        command->version = true;
    else
        return is(word, "--longnames", "-l"); /* Names need no such mode here. */
    return true;
}

static bool read_option(struct reader *reader, const char *word)
{
    struct command *command = reader->command;
    const char *value;
    if (read_switch(command, word))
        return true;
    if (is(word, "--node", "-n"))
        return (command->node = option_value(reader, word));
    if (is(word, "--cookie-file", ""))
        return (command->cookie_file = option_value(reader, word));
    if (is(word, "--erlang-cookie", ""))
        return error_set(reader->error, 0, "name a file that holds the cookie, with --cookie-file");
    if (is(word, "--vhost", "-p"))
        return (reader->vhost = option_value(reader, word));
    if (is(word, "--timeout", "-t"))
        return (value = option_value(reader, word)) && read_timeout(reader, value);
    if (is(word, "--formatter", ""))
        return (value = option_value(reader, word)) && read_formatter(reader, value);

    const struct parameter *parameter = NULL;
    if (command->operation && word[1] == '-')
        parameter = operation_parameter(command->operation, slice_of(word + 2, strcspn(word + 2, "=")));
    if (!parameter || parameter->place != PLACE_OPTION)
        return error_set(reader->error, 0, "unknown option '%.100s'; put -- before an argument that starts with -",
                         word);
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
        ok = give(reader, parameter, line);
    }
    if (terminal)
        tcsetattr(STDIN_FILENO, TCSANOW, &saved);
    free(line);
    return ok;
}

static bool complete(struct reader *reader)
{
    const struct command *command = reader->command;
    if (!command->operation)
        return error_set(reader->error, 0, "a command is missing");
    /* As with rabbitmqctl, -p is harmless on a command that has no use for it. */
    const struct parameter *vhost = operation_parameter(command->operation, SLICE("vhost"));
    if (vhost && reader->vhost && !give(reader, vhost, reader->vhost))
        return false;
    const struct parameter *missing = next_positional(reader);
    if (missing->type == PARAMETER_PASSWORD && !read_password(reader, missing))
        return false;
    return operation_check(command->operation, command->arguments, reader->error);
}

bool command_read(const char *const *words, struct command *out, struct error *error)
{
    *out = (struct command){.arguments = json_object()};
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
    return out->help || out->version || complete(&reader);
}

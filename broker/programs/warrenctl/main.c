/* warrenctl: runs one command, on a node or by itself. */
#include "broker/auth/document.h"
#include "broker/auth/password.h"
#include "broker/node/version.h"
#include "broker/programs/warrenctl/compound.h"
#include "broker/programs/warrenctl/console.h"
#include "broker/programs/warrenctl/help.h"
#include "broker/programs/warrenctl/output.h"

#include <signal.h>
#include <stdio.h>

static int misuse(const struct operation *command, const struct error *error)
{
    struct buf usage = {0};
    console_say("Error", error->text);
    help_put_usage(command, &usage);
    fputs((const char *)usage.data, stderr);
    buf_deinit(&usage);
    return EX_USAGE;
}

static int show(const struct command *command, const char *value)
{
    struct buf text = {0};
    json_t *result = json_string(value);
    output_result(command, result, &text);
    json_decref(result);
    return console_emit(&text, NULL);
}

static int help(const struct command *command)
{
    const char *name = json_string_value(json_object_get(command->arguments, "command"));
    struct error error;
    const struct operation *topic = name ? catalog_find(name, &error) : NULL;
    if (name && !topic)
        return misuse(NULL, &error);
    struct buf text = {0};
    help_put_page(topic, &text);
    return console_emit(&text, NULL);
}

static int autocomplete(const struct command *command)
{
    struct buf text = {0};
    help_put_completions(json_object_get(command->arguments, "words"), &text);
    return console_emit(&text, NULL);
}

static int hash_password(const struct command *command)
{
    struct slice algorithm = document_text(command->arguments, "hashing-algorithm");
    struct slice password = document_text(command->arguments, "password");
    enum password_scheme scheme =
        algorithm.size ? password_scheme_named((const char *)algorithm.data) : PASSWORD_SHA256;
    if (scheme == PASSWORD_SCHEMES)
        return misuse(command->operation, &(struct error){.text = "the algorithms are sha256, sha512, md5 and pbkdf2"});
    if (!password.size)
        return misuse(command->operation, &(struct error){.text = "the password is empty"});
    return show(command, password_hash_new(scheme, password).text);
}

static int on_node(const struct command *command, int (*run)(const struct command *command, struct rpc_target *target))
{
    struct rpc_target target;
    int status = remote_find(command, &target);
    return status == EX_OK ? run(command, &target) : status;
}

static int run(const struct command *command)
{
    switch (catalog_which_own(command->operation)) {
    case OWN_HELP:
        return help(command);
    case OWN_VERSION:
        return show(command, WARREN_VERSION);
    case OWN_AUTOCOMPLETE:
        return autocomplete(command);
    case OWN_HASH_PASSWORD:
        return hash_password(command);
    case OWN_REPORT:
        return on_node(command, compound_report);
    case OWN_CONNECTIVITY:
        return on_node(command, compound_check_connectivity);
    default:
        return on_node(command, remote_run);
    }
}

int main(UNUSED int argc, char **argv)
{
    struct command command;
    struct error error;
    signal(SIGPIPE, SIG_IGN);
    bool understood = command_read((const char *const *)argv + 1, &command, &error);
    int status = understood ? run(&command) : misuse(command.operation, &error);
    json_decref(command.arguments);
    json_decref(command.columns);
    return status;
}

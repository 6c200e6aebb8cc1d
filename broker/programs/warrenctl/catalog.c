#include "broker/programs/warrenctl/catalog.h"

#include "broker/admin/values.h"
#include "broker/node/spelling.h"

static const struct operation own_commands[OWN_NONE + 1] = {
    [OWN_HELP] = {"help", "Lists the commands, or describes one", .parameters = {OPTIONAL("command", TEXT)}},
    [OWN_VERSION] = {"version", .summary = "Shows warrenctl's own version"},
    [OWN_AUTOCOMPLETE] = {"autocomplete", "For shells: lists what the last word of a command line could become",
                          .parameters = {OPTIONAL("words", LIST)}},
    [OWN_HASH_PASSWORD] = {"hash_password", "Prints a hash of a password, for definitions or --pre-hashed-password",
                           .parameters = {OPTION("hashing-algorithm", NAME), REQUIRED("password", PASSWORD)}},
    [OWN_REPORT] = {"report", .summary = "Prints the state of the node, the cluster and each virtual host"},
    [OWN_CONNECTIVITY] = {"check_port_connectivity", "Fails unless each of the node's ports can be reached from here",
                          .parameters = {OPTION("address", NAME)},
                          .outcome = "Successfully connected to ports {ports}"},
};

static const struct operation_group own_group = {"warrenctl itself", own_commands};

/* Commands of RabbitMQ's tools that have no counterpart of the same name. */
static const struct {
    const char *commands, *advice;
} foreign[] = {
    {"eval eval_file exec remote_shell observer force_gc erlang_version maybe_stuck runtime_thread_stats",
     "there is no Erlang runtime"},
    {"list_feature_flags enable_feature_flag post_upgrade",
     "new features come on by themselves, once every node has been upgraded"},
    {"add_member delete_member grow shrink add_replica delete_replica",
     "copies follow each queue's policy; see set_policy, move_queue and leave_cluster"},
    {"log_location log_tail log_tail_stream rotate_logs", "a node logs to standard error; see journalctl -u warren"},
    {"list_unresponsive_queues", "see list_queues name state"},
    {"list_policies_that_match", "see list_queues name policy operator_policy"},
    {"memory_breakdown", "see status and metrics"},
    {"peek", "see browse_queue"},
    {"rename_cluster_node update_cluster_nodes", "a node takes its name and address from its settings"},
    {"restart_vhost", "a virtual host never stops by itself"},
    {"trace_on trace_off", "bind a queue to the exchange that you want to watch"},
};

bool catalog_next(struct catalog *at)
{
    if (!at->group)
        *at = (struct catalog){operation_groups(), operation_groups()->operations};
    else
        at->command++;
    while (!at->command->summary) {
        if (at->command->name) {
            at->command++;
            continue;
        }
        if (at->group == &own_group)
            return false;
        at->group = at->group[1].title ? at->group + 1 : &own_group;
        at->command = at->group->operations;
    }
    return true;
}

static const char *advice_for(const char *name)
{
    const char *advice = NULL;
    for (size_t i = 0; !advice && i < COUNT_OF(foreign); i++) {
        json_t *commands = json_array();
        value_add_words(commands, foreign[i].commands);
        advice = value_lists(commands, name) ? foreign[i].advice : NULL;
        json_decref(commands);
    }
    return advice;
}

const struct operation *catalog_find(const char *name, struct error *error)
{
    struct suggestion suggestion = {.typed = slice_from(name)};
    for (struct catalog at = {0}; catalog_next(&at);) {
        if (strcmp(at.command->name, name) == 0)
            return at.command;
        spelling_consider(&suggestion, at.command->name);
    }
    const char *advice = advice_for(name);
    if (advice)
        error_set(error, 0, "Warren has no %s: %s", name, advice);
    else if (suggestion.nearest)
        error_set(error, 0, "there is no command '%.100s'; the nearest is '%s'", name, suggestion.nearest);
    else
        error_set(error, 0, "there is no command '%.100s'", name);
    return NULL;
}

const struct operation *catalog_own(enum own_command own)
{
    return &own_commands[own];
}

enum own_command catalog_which_own(const struct operation *command)
{
    enum own_command own = 0;
    while (own < OWN_NONE && command != &own_commands[own])
        own++;
    return own;
}

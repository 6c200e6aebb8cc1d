/* The commands of warrenctl: the operations that have a summary, and a few that it carries out itself. */
#pragma once
#include "broker/admin/operation.h"

enum own_command { OWN_HELP, OWN_VERSION, OWN_AUTOCOMPLETE, OWN_HASH_PASSWORD, OWN_REPORT, OWN_CONNECTIVITY, OWN_NONE };

/* A place in the catalog. Start with a zeroed one. */
struct catalog {
    const struct operation_group *group;
    const struct operation *command;
};

/* Moves to the next command. False after the last. */
bool catalog_next(struct catalog *at);

/* NULL if there is none, and then *error has the nearest command, or what takes the place of one of RabbitMQ's. */
const struct operation *catalog_find(const char *name, struct error *error);

const struct operation *catalog_own(enum own_command own);
enum own_command catalog_which_own(const struct operation *command);

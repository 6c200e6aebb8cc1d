/* The table of admin operations. Each takes a JSON object of named arguments and gives one JSON value.
 * admin.h runs them. A caller needs only this table to parse, check and describe a command. */
#pragma once
#include "common/buf.h"
#include "common/error.h"
#include "mnesia-lite/mnesia.h"

#include <jansson.h>

struct request;

enum parameter_type {
    PARAMETER_TEXT,
    PARAMETER_NAME,     /* Text of 1 to 255 bytes. */
    PARAMETER_KEY,      /* Text of at most 255 bytes. */
    PARAMETER_BYTES,    /* Text that may hold NUL. */
    PARAMETER_VHOST,    /* The name of one that exists. "/" if it is left out. */
    PARAMETER_USER,     /* The name of one that exists. */
    PARAMETER_MEMBER,   /* The name or address of one. */
    PARAMETER_PASSWORD, /* Text that a command may read from standard input. */
    PARAMETER_INTEGER,
    PARAMETER_FLAG,
    PARAMETER_OBJECT,
    PARAMETER_JSON, /* Any value. */
    PARAMETER_FILE, /* An object that a command reads from a file. */
    PARAMETER_LIST, /* Of texts: all the remaining words of a command. */
};

/* How a command gives it: as a word that it must or may have, or after --NAME. */
enum parameter_place { PLACE_REQUIRED, PLACE_OPTIONAL, PLACE_OPTION };

struct parameter {
    const char *name;
    enum parameter_type type;
    enum parameter_place place;
};

/* clang-format off */
#define REQUIRED(name, type) {name, PARAMETER_##type, PLACE_REQUIRED}
#define OPTIONAL(name, type) {name, PARAMETER_##type, PLACE_OPTIONAL}
#define OPTION(name, type) {name, PARAMETER_##type, PLACE_OPTION}
/* clang-format on */
#define IN_VHOST OPTION("vhost", VHOST)
#define GLOBAL OPTION("global", FLAG) /* Every virtual host: `vhost` is then left out. */
#define COLUMNS OPTIONAL("columns", LIST)

/* Adds a change to txn. It runs again after each conflict. False if the change cannot be made. */
typedef bool operation_builder(struct request *request, struct mnesia_txn *txn, struct error *error);
typedef void operation_step(struct request *request);

enum operation_needs {
    NEEDS_APP,    /* The broker, and no stop_app in force. */
    NEEDS_BROKER, /* The node is ready in its cluster. */
    NEEDS_NOTHING,
};

/* How a remote caller should wait. */
enum operation_pace {
    PACE_QUICK,
    PACE_LONG,        /* It takes as long as its data does. */
    PACE_AWAITS_NODE, /* It waits for a state, and the node may not be listening yet. */
    PACE_ENDS_NODE,   /* It is complete once the node's port has closed. */
};

struct operation {
    const char *name, *summary;      /* One without a summary is no command: it is for other nodes, or the HTTP API. */
    struct parameter parameters[10]; /* Ends with an unnamed one. */
    enum operation_needs needs;
    enum operation_pace pace;

    /* It has one of the first two. */
    operation_builder *build;
    operation_step *run;
    /* For request_gather: this node's share of the answer, as a new array. */
    json_t *(*local)(struct request *request);
    operation_step *run_local; /* Or the steps to it, if it is long. */

    /* For a list of rows: the columns by default, and the others. Each is names joined by spaces. */
    const char *columns, *more_columns;

    /* For people: what to say before and after, with {NAME} for an argument or a field of the result; or a printer. */
    const char *banner, *outcome;
    void (*print)(const json_t *result, struct buf *out);
};

struct operation_group {
    const char *title;
    const struct operation *operations; /* Ends with an unnamed one. */
};

/* Ends with an untitled group. */
const struct operation_group *operation_groups(void);
/* NULL if there is none. */
const struct operation *operation_find(const char *name);
const struct parameter *operation_parameter(const struct operation *operation, struct slice name);

/* The codes of an operation's errors. They are sent, so they never change. */
enum admin_fault {
    FAULT_USAGE = 1, /* The arguments are malformed, or the node's mode does not allow the operation. */
    FAULT_NO_VHOST = 2,
    FAULT_NO_USER = 3,
    FAULT_NOT_FOUND = 4,
    FAULT_EXISTS = 5,
    FAULT_REFUSED = 6, /* It is invalid, or it would lose data. */
    FAULT_DENIED = 7,  /* A password is wrong. */
    FAULT_UNAVAILABLE = 8,
    FAULT_TIMEOUT = 9,
};

/* Checks the arguments' presence and types, and the names of columns. */
MUST_USE bool operation_check(const struct operation *operation, json_t *arguments, struct error *error);

/* A new array of the columns that the arguments ask for, or of the default ones. */
json_t *operation_columns(const struct operation *operation, const json_t *arguments);

extern const struct operation node_operations[], check_operations[], cluster_operations[], user_operations[],
    permission_operations[], vhost_operations[], policy_operations[], queue_operations[], message_operations[],
    consumer_group_operations[], slave_operations[], move_operations[], topology_operations[], client_operations[],
    bridge_operations[], definition_operations[], parameter_operations[], certificate_operations[],
    monitoring_operations[], declare_operations[], traffic_operations[], overview_operations[];

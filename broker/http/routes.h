/* The table of the HTTP API's paths. Most are one line, which names an admin operation.
 *
 * A call's *fields* are those of its JSON body, its query parameters and its path's variables, each beating the one
 * before. Those that the operation has as parameters are its arguments, converted to their types. `as` is always the
 * caller, and `global` is set exactly when the path has no :vhost. */
#pragma once
#include "broker/admin/operation.h"

struct api_call;

/* Who may call, and which rows of a list they see. An administrator may call everything and sees every row. */
enum role {
    ROLE_ADMINISTRATOR,
    ROLE_MONITOR,
    ROLE_GLOBAL_POLICYMAKER,
    ROLE_POLICYMAKER, /* And as ROLE_MEMBER. */
    ROLE_MEMBER,      /* Has permissions in :vhost. Sees the rows of such virtual hosts. */
    ROLE_WATCHER,     /* As ROLE_MEMBER, or a monitor, who sees every row. */
    ROLE_BRIDGER,     /* A monitor or a policymaker. Sees the rows that ROLE_MEMBER does. */
    ROLE_OWNER,       /* Has permissions in :vhost. Sees the rows whose `user` it is; a monitor sees every row. */
    ROLE_MANAGEMENT,  /* Has any of the four tags. */
    ROLE_ANYONE,      /* Need not log in. */
};

/* A permission on the field `queue`, for an operation that does not act as a user. */
enum route_needs { NEEDS_NO_PERMISSION, NEEDS_CONFIGURE, NEEDS_READ };

/* How the rows of an operation become RabbitMQ's. */
struct row_form {
    void (*shape)(json_t *row); /* Optional. May run on any thread. */
    const char *omit;           /* Columns not to ask for. */
    const char *vhost_field;    /* If that is not "vhost". */
    /* If set, rows keep their columns' names, so only those that the query wants are asked for, and these. */
    const char *essential;
};

struct route {
    const char *request; /* The method and the path, in which ":NAME" is a variable. The first match counts. */
    enum role role;
    const char *operation;
    /* For the thing that the path names. Without it a PUT gives 201, and any other method 404. */
    bool (*exists)(const struct api_call *call);
    enum route_needs needs;
    const char *given; /* One more field, as NAME=VALUE. */

    /* A GET of an operation with columns is a list, as is one with a form. It has the rows that agree with each path
     * variable that they have as a field. */
    const struct row_form *form;
    bool one; /* The answer is the only row, or 404. */

    bool upload; /* The whole body, or its multipart field, is the field `file`. */
    bool check;  /* The answer is that of a health check. */
    /* Runs in place of api_perform, which it may call. */
    void (*handler)(struct api_call *call);
};

/* NULL past the last. */
const struct route *route_at(size_t index);
/* Finds the route, and adds its variables to an object, with null for one that cannot be a name. Otherwise appends the
 * methods that the path has, if any. */
const struct route *route_find(const char *method, const char *path, json_t *variables, struct buf *methods);

/* One call to the HTTP API, as a route's handler sees it.
 *
 * A call is a chain of steps. Each ends by calling exactly one function that answers it or names the next step, and
 * does not touch the call afterwards. During a step the node has its broker. */
#pragma once
#include "broker/admin/admin.h"
#include "broker/http/listing.h"
#include "broker/http/routes.h"
#include "broker/node/node.h"
#include "common/worker.h"

struct api {
    struct node *node;
    struct admin *admin; /* NULL once the node is stopping. */
    struct gate *gate;
    struct worker *worker;
    struct list early; /* Calls that came while the node was starting. */
    struct timer retry;
};

struct api_call;
typedef void api_step(struct api_call *call);

struct api_call {
    struct api *api;
    struct http_call *http;
    const struct route *route;
    json_t *variables, *fields;
    json_t *user;   /* The caller's record, once it has logged in. */
    json_t *result; /* Of the last operation. May be NULL. */
    json_t *extra;  /* Fields to add to each row of a list. */
    struct listing *listing;

    struct list link;
    uint64_t arrived_ms;
    api_step *next, *admitted;
    struct job job;
    struct buf text;
    struct error error;
    bool failed, existed, withheld;
    json_t *vhosts; /* The names whose rows the caller sees, as keys. NULL for all. */
    bool own_rows;
};

struct api *api_new(struct node *node, struct admin *admin);
/* Call right after admin_free. Ends every call. */
void api_free(struct api *api);
/* `path` is the call's, without any prefix. False, with the call unanswered, if no route has it. */
bool api_serve(struct api *api, struct http_call *http, const char *path);

/* Empty if there is none. A NUL follows it. */
struct slice api_field(const struct api_call *call, const char *name);
/* Takes the reference. */
void api_set(struct api_call *call, const char *name, json_t *value);
/* True if the row agrees with each variable of the path that it has as a field. */
bool api_on_path(const struct api_call *call, const json_t *row);

/* These go on with `next`, unless they answer with a failure. */
/* Runs an operation with the call's fields, and sets `result`. */
void api_run(struct api_call *call, const char *operation, api_step *next);
/* Runs the route's operation, and sets `text` to what the listing makes of its rows. */
void api_list(struct api_call *call, api_step *next);

/* These answer the call. */
/* Runs the route's operation, and answers as its method and its result suggest. */
void api_perform(struct api_call *call);
/* With 200. Takes the reference. */
void api_answer(struct api_call *call, json_t *value);
/* With the status alone. */
void api_conclude(struct api_call *call, enum http_status status);
/* Takes the bytes of the body. */
void api_send(struct api_call *call, enum http_status status, const char *type, struct buf *body);
/* With {"error": WORD, "reason": TEXT}. The others choose the word. */
void api_fail(struct api_call *call, enum http_status status, const char *word, const char *reason);
PRINTF_LIKE(3, 4) void api_refuse(struct api_call *call, enum http_status status, const char *format, ...);
void api_not_found(struct api_call *call);

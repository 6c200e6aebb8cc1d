/* One running operation, as the code that implements it sees it.
 *
 * An operation is a chain of steps. Each step ends by calling exactly one function that finishes the request or names
 * the next step, and does not touch the request afterwards. A request may be finished between steps, by its timeout or
 * by the end of the broker. */
#pragma once
#include "broker/admin/admin.h"
#include "broker/admin/pulse.h"
#include "broker/node/node.h"
#include "broker/queue/handle.h"
#include "cluster/rpc.h"
#include "common/worker.h"

/* From this many rows on, a list is sorted and encoded on the worker. */
enum { ADMIN_LONG_LIST_ROWS = 1000 };

struct admin {
    struct node *node;
    struct list requests;
    struct worker *worker;
    json_t *definitions; /* From load_definitions, or NULL. */
    struct timer provision_retry;
    struct pulse pulse;
};

struct request {
    struct list link;
    struct admin *admin;
    struct node *node;
    struct broker *broker; /* Set if the operation needs it. Clear it to outlive the broker. */
    struct admin_order order;
    json_t *result, *warnings;
    json_t *notes;             /* An object for the operation's own use. */
    json_t *sort_by, *columns; /* From the first request_add_row on. */

    /* Optional memory of the operation's own, released when the request ends. */
    void *state;
    void (*release)(void *state);
    /* Optional. Runs if the request fails, and must not finish it. */
    operation_step *undo;

    /* For retreat_evacuate. `next` is set while that runs. */
    struct {
        operation_step *next;
        size_t left;
        unsigned idle_rounds;
    } evacuation;

    /* What the request is waiting for. */
    operation_step *next;
    operation_builder *builder;
    bool (*condition)(struct request *request);
    unsigned conflicts;
    bool commits; /* It has submitted a change. */
    uint64_t patience_ends_ms, poll_ms;
    uint64_t majority_ms; /* When it began, or last saw a majority. */
    struct task start;
    struct timer deadline, poll;
    struct mnesia_call commit;
    struct rpc_gather gather;
    struct rpc_call forward;
    struct cluster_op cluster_op;
    struct handle_call queue_call;
    struct login login;
    struct request **job_owner; /* Where a job on the worker keeps the request. Cleared when that ends. */
    struct request_round {
        uint64_t awaited[CLUSTER_MAX_MEMBERS];
        size_t count;
        void (*on_reply)(struct request *request, uint64_t node, struct slice reply);
        operation_step *next;
    } round;
    struct buf replies;
    struct shares *shares; /* From rates_gather. */
};

/* Arguments have been checked against the operation's parameters. One that is left out is NULL, empty or false. */
json_t *request_argument(const struct request *request, const char *name);
/* A NUL follows it. */
struct slice request_text(const struct request *request, const char *name);
const char *request_string(const struct request *request, const char *name);
bool request_flag(const struct request *request, const char *name);
/* True unless the argument is given, and differs. */
bool request_admits(const struct request *request, const char *name, struct slice value);
/* The same for `vhost`. */
bool request_covers(const struct request *request, struct slice vhost);
/* True if any of these columns, which are joined by spaces, is asked for. */
bool request_wants(const struct request *request, const char *columns);

/* How long to wait for queues to answer, where the operation by itself would wait `usual_ms`. Ask while waiting. */
uint64_t request_patience(const struct request *request, uint64_t usual_ms);

/* Takes a row of a list, for `result`, which is an array, or for the order's on_row. */
void request_add_row(struct request *request, json_t *row);

PRINTF_LIKE(2, 3) void request_warn(struct request *request, const char *format, ...);

bool request_has_majority(const struct request *request);
/* For a long wait to ask now and then: true if there has been no majority for longer than an election takes. */
bool request_majority_lost(struct request *request);

/* Fails each request that matches, but `cause`, which may be NULL. No filter matches all. */
typedef bool request_filter(const struct request *cause, const struct request *request);
void requests_interrupt(struct admin *admin, const struct request *cause, request_filter *filter, const char *why);

/* These finish the request. */
/* Succeeds with `result` as it stands. */
void request_done(struct request *request);
/* Takes the reference. */
void request_answer(struct request *request, json_t *result);
/* Takes an array of objects, sorts it by the operation's default columns and keeps the columns that were asked for. */
void request_answer_rows(struct request *request, json_t *rows);
/* The code is an admin_fault or a reply code. */
void request_fail(struct request *request, const struct error *error);
PRINTF_LIKE(3, 4) void request_refuse(struct request *request, enum admin_fault fault, const char *format, ...);

/* These go on with `next`, unless they fail the request. */
/* Commits the builder's change on every node. */
void request_commit(struct request *request, operation_builder *builder, operation_step *next);
/* Waits until every node has applied what this one has. Goes on at once without a majority. */
void request_barrier(struct request *request, operation_step *next);
/* Lets the loop make a pass, between the parts of a long job. */
void request_yield(struct request *request, operation_step *next);
/* Waits for the condition, but no longer than patience_ms unless that is zero. */
void request_await(struct request *request, bool (*condition)(struct request *request), uint64_t patience_ms,
                   operation_step *next);
/* Sends the body to every member, shows `take` the replies, and warns of the members that send none in time. */
void request_ask_all(struct request *request, enum rpc_service service, struct slice body, uint64_t patience_ms,
                     void (*take)(struct request *request, uint64_t node, struct slice reply), operation_step *next);
/* Sets `result` to the joined shares (`local`) of the members that answer in time, and warns of the others. */
void request_gather(struct request *request, uint64_t patience_ms, operation_step *next);
/* As request_gather, with another operation. Takes the arguments. */
void request_broadcast(struct request *request, const char *operation, json_t *arguments, uint64_t patience_ms,
                       operation_step *next);
/* Runs an operation on another member, taking the arguments, and sets `result` to its result. It also goes on, with
 * `result` as it was, if the link closes before the answer. */
void request_forward(struct request *request, uint64_t node, const char *operation, json_t *arguments,
                     operation_step *next);
/* Returns the cluster_op to pass to a function of lifecycle.h. From here on the request outlives the broker. */
struct cluster_op *request_cluster_op(struct request *request, operation_step *next);
/* Takes an array of users. Off the loop, replaces each "password" with its hash; then notes the array as "users". */
void request_hash_passwords(struct request *request, json_t *users, operation_step *next);

/* Each is false, with the fault in *error, if the thing is missing. */
MUST_USE bool request_find_vhost(const struct request *request, struct slice name, struct error *error);
MUST_USE bool request_find_user(const struct request *request, struct slice name, struct error *error);

/* The name of a member, or of what was one. */
const char *request_member_name(const struct request *request, uint64_t node);

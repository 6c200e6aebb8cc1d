/* A look at many queues at once, for listing them and for finding what an operation would lose. */
#pragma once
#include "broker/admin/request.h"

struct probe {
    struct handle *queue;
    bool counted; /* Its master answered, and `counts` is set. */
    struct handle_reply counts;
    struct handle_call call;
    struct survey *survey;
};

typedef bool survey_filter(const struct request *request, const struct handle *queue);

struct survey {
    struct probe *probes; /* By virtual host and name. */
    size_t count, waiting;
    size_t reported, batch_end; /* For the user of the survey to keep its place. */

    survey_filter *filter;
    bool counting;
    size_t unfiltered, unheaped, unsorted;
    uint64_t awaited_ms; /* When the present wait began, */
    size_t awaited;      /* and what `waiting` was then. */
    operation_step *next;
};

/* How many queues a step should deal with in one pass of the loop. */
enum { SURVEY_QUEUES_PER_PASS = 500 };

/* A step: makes the request's `state` a survey of the queues that pass the filter, hidden ones included. With
 * `counting`, it asks their masters, and waits while answers keep coming, but not for a node that is known to be down.
 */
void survey_take(struct request *request, survey_filter *filter, bool counting, operation_step *next);
/* The same, among the queues that an array of objects names by `vhost` and `name`. */
void survey_take_named(struct request *request, const json_t *names, survey_filter *filter, bool counting,
                       operation_step *next);

/* Appends, for a refusal: "2 queues ('a' in vhost '/' with 5 messages, 'b' in vhost '/')". */
void survey_describe(const struct survey *survey, struct buf *out);

#include "broker/admin/retreat.h"

#include "broker/admin/copies.h"
#include "broker/admin/survey.h"

enum {
    DUTY_PATIENCE_MS = 5000,
    REST_PATIENCE_MS = 30000,
    ROUND_MS = 1000,
    /* So many rounds in which no copy moves or is being fetched mean that the rest cannot move. */
    MAX_IDLE_ROUNDS = 4,
};

static uint64_t self(const struct request *request)
{
    return cluster_self(request->node->cluster);
}

static bool duty_recorded(struct request *request)
{
    const struct member *member = cluster_member(request->node->cluster, self(request));
    return member && member->session && member->duty == node_duty(request->node);
}

/* A node without a majority records its duty when it finds one, and nothing can move until then. */
static bool duty_settled(struct request *request)
{
    return duty_recorded(request) || !request_has_majority(request);
}

/* Counts no further than `limit`. */
static size_t count_queues(const struct request *request, survey_filter *filter, size_t limit)
{
    const struct broker *broker = request->node->broker;
    size_t position = 0, count = 0;
    for (const struct handle *queue;
         broker && count < limit && (queue = queues_next_with_hidden(broker->queues, &position));)
        count += filter(request, queue);
    return count;
}

static bool mastered_here(const struct request *request, const struct handle *queue)
{
    return !handle_spec(queue)->owner && copies_master(queue) == self(request);
}

static bool about_to_hand_over(const struct request *request, const struct handle *queue)
{
    struct handle_placement placement;
    handle_placement(queue, &placement);
    for (size_t i = 1; i < placement.count && placement.copies[0].node == self(request); i++) {
        if (placement.copies[i].synchronised && handle_may_move_to(queue, placement.copies[i].node))
            return true;
    }
    return false;
}

static bool rested(struct request *request)
{
    return !request_has_majority(request) || node_duty(request->node) == DUTY_FULL ||
           (duty_recorded(request) && !count_queues(request, about_to_hand_over, 1));
}

static void warn_of_masters(struct request *request)
{
    const struct survey *survey = request->state;
    struct buf left = {0};
    survey_describe(survey, &left);
    if (survey->count)
        request_warn(request, "this node is still the master of %s, which no other could take over. %s",
                     (const char *)left.data,
                     request_has_majority(request) ? "To keep them available while it is stopped, use move_queue"
                                                   : "It is not in touch with a majority");
    buf_deinit(&left);
    request_done(request);
}

static void survey_masters(struct request *request)
{
    if (cluster_size(request->node->cluster) > 1)
        survey_take(request, mastered_here, false, warn_of_masters);
    else
        request_done(request);
}

static void finish_drain(struct request *request)
{
    request_barrier(request, survey_masters);
}

void retreat_drain(struct request *request)
{
    node_set_mode(request->node, NODE_DRAINED);
    request_await(request, rested, REST_PATIENCE_MS, finish_drain);
}

void retreat_stop_app(struct request *request)
{
    node_set_mode(request->node, NODE_APP_STOPPED);
    request_await(request, rested, REST_PATIENCE_MS, request_done);
}

static bool serving(struct request *request)
{
    return request->node->listening && duty_settled(request);
}

static void spread_word(struct request *request)
{
    request->broker = request->node->broker;
    request_barrier(request, request_done);
}

static bool is_evacuation(UNUSED const struct request *request, const struct request *other)
{
    return other->evacuation.next;
}

void retreat_end(struct request *request)
{
    requests_interrupt(request->admin, request, is_evacuation, "the node was told to take clients again");
    node_set_mode(request->node, NODE_SERVING);
    request_await(request, serving, 0, spread_word);
}

static bool held_here(const struct request *request, const struct handle *queue)
{
    return !handle_spec(queue)->owner && copies_include(queue, self(request));
}

static bool being_fetched(const struct request *request, const struct handle *queue)
{
    return held_here(request, queue) && !handle_stranded(queue) && copies_catching_up(queue);
}

static bool evacuated(struct request *request)
{
    return !count_queues(request, held_here, 1);
}

static void go_on(struct request *request)
{
    operation_step *next = request->evacuation.next;
    request->evacuation.next = NULL;
    next(request);
}

static void judge_leftovers(struct request *request)
{
    const struct survey *survey = request->state;
    bool refused = survey->count && !request_flag(request, "force");
    struct buf left = {0};
    survey_describe(survey, &left);
    if (refused)
        request_refuse(request, FAULT_REFUSED,
                       "no running node can take this node's copy of %s. Start the nodes that are down, or change the "
                       "policies that tie the queues to them. --force leaves anyway, and loses what only this node has",
                       (const char *)left.data);
    else if (survey->count)
        request_warn(request, "this node's copy of %s was discarded", (const char *)left.data);
    buf_deinit(&left);
    if (!refused)
        go_on(request);
}

static void watch_evacuation(struct request *request)
{
    size_t left = count_queues(request, held_here, SIZE_MAX);
    bool moving = left != request->evacuation.left || count_queues(request, being_fetched, 1);
    request->evacuation.left = left;
    request->evacuation.idle_rounds = moving ? 0 : request->evacuation.idle_rounds + 1;
    if (!left)
        go_on(request);
    else if (request_majority_lost(request))
        request_refuse(request, FAULT_UNAVAILABLE, "this node has lost touch with the majority; see cluster_status");
    else if (request->evacuation.idle_rounds == MAX_IDLE_ROUNDS)
        survey_take(request, held_here, true, judge_leftovers);
    else
        request_await(request, evacuated, ROUND_MS, watch_evacuation);
}

/* Once every node knows the duty, none puts a new queue here. */
static void announce_leaving(struct request *request)
{
    if (duty_recorded(request))
        request_barrier(request, watch_evacuation);
    else
        request_refuse(request, FAULT_UNAVAILABLE, "no majority of the cluster answered; see cluster_status");
}

void retreat_evacuate(struct request *request, operation_step *next)
{
    requests_interrupt(request->admin, request, is_evacuation, "it was run again");
    node_set_leaving(request->node, true);
    request->evacuation.next = next;
    request_await(request, duty_recorded, DUTY_PATIENCE_MS, announce_leaving);
}

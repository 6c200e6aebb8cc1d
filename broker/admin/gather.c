/* The steps of request.h that ask every member. */
#include "broker/admin/envelope.h"
#include "broker/admin/request.h"
#include "broker/admin/values.h"

#include <stdlib.h>

enum { WATCH_MS = 20, BRIEF_PATIENCE_MS = 120, LONG_SHARES_BYTES = 128 * 1024 };

static bool lost(const struct request *request, uint64_t node)
{
    return pulse_lost(&request->admin->pulse, request->node->loop, request->node->cluster, node);
}

uint64_t request_patience(const struct request *request, uint64_t usual_ms)
{
    const struct cluster *cluster = request->node->cluster;
    bool any_lost = false;
    for (size_t i = 0; request->order.prompt && i < cluster_size(cluster); i++)
        any_lost |= cluster_member_at(cluster, i)->session && lost(request, cluster_member_at(cluster, i)->id);
    return request->order.prompt ? min_u64(usual_ms, any_lost ? BRIEF_PATIENCE_MS : PULSE_PATIENCE_MS) : usual_ms;
}

static void warn_of_silence(struct request *request, uint64_t node, const char *why)
{
    const struct member *member = cluster_member(request->node->cluster, node);
    if (!member || !member->session || json_object_get(request->notes, value_id(node).text))
        return;
    json_object_set_new(request->notes, value_id(node).text, json_true());
    request_warn(request, "%s did not answer: %s", member->name, why);
}

static void end_round(struct rpc_gather *gather)
{
    struct request *request = CONTAINER_OF(gather, struct request, gather);
    timer_stop(&request->poll);
    request->round.next(request);
}

static void watch(struct timer *timer)
{
    struct request *request = CONTAINER_OF(timer, struct request, poll);
    bool all_lost = true;
    for (size_t i = 0; i < request->round.count; i++)
        all_lost &= lost(request, request->round.awaited[i]);
    if (!all_lost) {
        timer_start(request->node->loop, timer, WATCH_MS, watch);
        return;
    }
    for (size_t i = 0; i < request->round.count; i++)
        warn_of_silence(request, request->round.awaited[i], "it has fallen silent");
    rpc_abandon_all(&request->gather);
    end_round(&request->gather);
}

static void on_reply(struct rpc_gather *gather, uint64_t node, const struct error *error, struct slice reply)
{
    struct request *request = CONTAINER_OF(gather, struct request, gather);
    for (size_t i = 0; i < request->round.count; i++) {
        if (request->round.awaited[i] == node)
            request->round.awaited[i] = request->round.awaited[--request->round.count];
    }
    if (error)
        warn_of_silence(request, node, error->text);
    else
        request->round.on_reply(request, node, reply);
    /* Those that remain may be known to be lost already. */
    if (request->order.prompt)
        timer_start(request->node->loop, &request->poll, 0, watch);
}

void request_ask_all(struct request *request, enum rpc_service service, struct slice body, uint64_t patience_ms,
                     void (*take)(struct request *request, uint64_t node, struct slice reply), operation_step *next)
{
    struct cluster *cluster = request->node->cluster;
    request->round = (struct request_round){.on_reply = take, .next = next, .count = cluster_size(cluster)};
    for (size_t i = 0; i < request->round.count; i++)
        request->round.awaited[i] = cluster_member_at(cluster, i)->id;
    request->gather = (struct rpc_gather){.on_reply = on_reply, .done = end_round};
    /* A prompt caller waits for every member that has a pulse, as long as its own timeout allows. */
    rpc_send_all(cluster, service, body, request->order.prompt ? UINT32_MAX : patience_ms, &request->gather);
    if (request->order.prompt)
        timer_start(request->node->loop, &request->poll, WATCH_MS, watch);
}

/* The members' answers on their way from text to rows. */
struct joining {
    struct job job;
    struct request *request; /* NULL once that has ended. */
    struct buf replies;
    json_t *rows, *faults;
};

static void keep_share(struct request *request, uint64_t node, struct slice reply)
{
    buf_u64(&request->replies, node);
    buf_longstr(&request->replies, reply);
}

static void read_shares(struct job *job)
{
    struct joining *joining = CONTAINER_OF(job, struct joining, job);
    for (struct cursor c = cursor_over(buf_slice(&joining->replies)); cursor_left(&c);) {
        uint64_t node = cursor_u64(&c);
        struct admin_answer answer;
        struct error room;
        json_t *envelope = envelope_read_answer(cursor_longstr(&c), &answer, &room);
        if (answer.error)
            json_object_set_new(joining->faults, value_id(node).text, text_to_json(slice_from(answer.error->text)));
        else
            json_array_extend(joining->rows, answer.result);
        json_decref(envelope);
    }
    buf_deinit(&joining->replies);
}

static void on_shares_read(struct job *job)
{
    struct joining *joining = CONTAINER_OF(job, struct joining, job);
    struct request *request = joining->request;
    if (request) {
        const char *node;
        json_t *fault;
        json_object_foreach(joining->faults, node, fault)
            warn_of_silence(request, strtoull(node, NULL, 10), json_string_value(fault));
        request->job_owner = NULL;
        json_decref(request->result);
        request->result = joining->rows;
    } else {
        json_decref(joining->rows);
    }
    json_decref(joining->faults);
    free(joining);
    if (request)
        request->next(request);
}

static void join_shares(struct request *request)
{
    struct joining *joining = xmalloc(sizeof *joining);
    *joining = (struct joining){
        {.work = read_shares, .done = on_shares_read}, request, request->replies, json_array(), json_object()};
    request->replies = (struct buf){0};
    request->job_owner = &joining->request;
    if (joining->replies.size >= LONG_SHARES_BYTES) {
        worker_submit(request->admin->worker, &joining->job);
        return;
    }
    read_shares(&joining->job);
    on_shares_read(&joining->job);
}

void request_gather(struct request *request, uint64_t patience_ms, operation_step *next)
{
    request_broadcast(request, request->order.operation->name, json_incref(request->order.arguments), patience_ms,
                      next);
}

void request_broadcast(struct request *request, const char *operation, json_t *arguments, uint64_t patience_ms,
                       operation_step *next)
{
    struct buf body = {0};
    envelope_put_order(&(struct admin_order){operation_find(operation), arguments,
                                             .timeout_ms = request->order.timeout_ms, .local = true},
                       &body);
    json_decref(arguments);
    request->next = next;
    request_ask_all(request, RPC_ADMIN, buf_slice(&body), patience_ms, keep_share, join_shares);
    buf_deinit(&body);
}

/* Health checks, for probes and scripts. Each fails, and says why, unless all is well. */
#include "broker/admin/status.h"
#include "broker/admin/survey.h"
#include "broker/queue/steering.h"

static void check_running(struct request *request)
{
    if (request->node->listening)
        request_done(request);
    else
        request_refuse(request, FAULT_UNAVAILABLE, "the node takes no clients: it is %s",
                       status_state_of(request->node));
}

static void check_local_alarms(struct request *request)
{
    for (enum alarm_resource resource = 0; resource < ALARM_RESOURCES; resource++) {
        if (alarms_on(request->broker->alarms, cluster_self(request->node->cluster), resource)) {
            request_refuse(request, FAULT_UNAVAILABLE, "the node has a %s alarm; see status", alarm_name(resource));
            return;
        }
    }
    request_done(request);
}

static bool mirrored_but_critical(const struct request *request, const struct handle *queue)
{
    return handle_wants_slaves(queue) && handle_depends_on(queue, cluster_self(request->node->cluster));
}

static void judge_critical(struct request *request)
{
    const struct survey *survey = request->state;
    struct buf critical = {0};
    survey_describe(survey, &critical);
    if (survey->count)
        request_refuse(request, FAULT_REFUSED, "this node has the only synchronised copy of %s",
                       (const char *)critical.data);
    else
        request_done(request);
    buf_deinit(&critical);
}

static void check_sync_critical(struct request *request)
{
    survey_take(request, mirrored_but_critical, false, judge_critical);
}

const struct operation check_operations[] = {
    {"check_running", "Fails unless the node takes clients", .needs = NEEDS_NOTHING, .run = check_running,
     .outcome = "The node is running"},
    {"check_local_alarms", "Fails if the node is low on memory or disk", .needs = NEEDS_BROKER,
     .run = check_local_alarms, .outcome = "The node has no alarms"},
    {"check_if_node_is_mirror_sync_critical", "Fails if a mirrored queue has no synchronised copy on another node",
     .needs = NEEDS_BROKER, .run = check_sync_critical, .outcome = "No mirrored queue depends on this node"},
    {0},
};

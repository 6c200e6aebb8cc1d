#include "broker/admin/survey.h"

#include "broker/store/tables.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PATIENCE_MS = 4000, NAMED_QUEUES = 3, NAME_BYTES = 60 };

static void release(void *state)
{
    struct survey *survey = state;
    for (size_t i = 0; i < survey->count; i++) {
        handle_abandon(&survey->probes[i].call);
        handle_unref(survey->probes[i].queue);
    }
    free(survey->probes);
    free(survey);
}

static int compare(const void *a, const void *b)
{
    const struct queue_spec *one = handle_spec(((const struct probe *)a)->queue);
    const struct queue_spec *other = handle_spec(((const struct probe *)b)->queue);
    int order = slice_compare(one->vhost, other->vhost);
    return order ? order : slice_compare(one->name, other->name);
}

static void on_counts(struct handle_call *call, const struct handle_reply *reply)
{
    struct probe *probe = CONTAINER_OF(call, struct probe, call);
    probe->counted = !reply->error;
    probe->counts = *reply;
    probe->survey->waiting--;
}

static bool complete(struct request *request)
{
    return !((const struct survey *)request->state)->waiting;
}

static void ask(struct request *request)
{
    struct survey *survey = request->state;
    for (size_t i = 0; i < SURVEY_QUEUES_PER_PASS && survey->asked < survey->count; i++) {
        struct probe *probe = &survey->probes[survey->asked++];
        struct handle_placement placement;
        handle_placement(probe->queue, &placement);
        if (!placement.running)
            continue;
        survey->waiting++;
        handle_inspect(probe->queue, false, &probe->call);
    }
    if (survey->asked < survey->count)
        request_yield(request, ask);
    else
        request_await(request, complete, PATIENCE_MS, survey->next);
}

void survey_take(struct request *request, survey_filter *filter, bool counting, operation_step *next)
{
    if (request->release)
        request->release(request->state);
    struct survey *survey = request->state = xcalloc(1, sizeof *survey);
    request->release = release;
    survey->probes = xcalloc(mnesia_count(cluster_db(request->node->cluster), TABLE_QUEUES) + 1, sizeof(struct probe));
    size_t position = 0;
    for (struct handle *queue; (queue = queues_next(request->broker->queues, &position));) {
        if (filter(request, queue))
            survey->probes[survey->count++] =
                (struct probe){.queue = handle_ref(queue), .call.done = on_counts, .survey = survey};
    }
    qsort(survey->probes, survey->count, sizeof(struct probe), compare);
    survey->next = next;
    request_yield(request, counting ? ask : next);
}

void survey_describe(const struct survey *survey, struct buf *out)
{
    buf_printf(out, "%zu queue%s (", survey->count, survey->count == 1 ? "" : "s");
    for (size_t i = 0; i < survey->count && i < NAMED_QUEUES; i++) {
        const struct probe *probe = &survey->probes[i];
        struct slice name = handle_spec(probe->queue)->name, vhost = handle_spec(probe->queue)->vhost;
        name.size = min_u64(name.size, NAME_BYTES);
        vhost.size = min_u64(vhost.size, NAME_BYTES);
        buf_printf(out, "%s'%.*s' in vhost '%.*s'", i ? ", " : "", SLICE_ARGS(name), SLICE_ARGS(vhost));
        if (probe->counted)
            buf_printf(out, " with %" PRIu64 " messages", probe->counts.messages + probe->counts.unacked);
    }
    buf_printf(out, "%s)", survey->count > NAMED_QUEUES ? ", ..." : "");
}

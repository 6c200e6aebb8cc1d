#include "broker/admin/survey.h"

#include "broker/auth/document.h"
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

static bool precedes(const struct probe *a, const struct probe *b)
{
    const struct queue_spec *one = handle_spec(a->queue), *other = handle_spec(b->queue);
    int order = slice_compare(one->vhost, other->vhost);
    return (order ? order : slice_compare(one->name, other->name)) < 0;
}

static void swap(struct probe *a, struct probe *b)
{
    struct handle *queue = a->queue;
    a->queue = b->queue;
    b->queue = queue;
}

static void sift_down(struct probe *heap, size_t size, size_t at)
{
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && precedes(&heap[child], &heap[child + 1]);
        if (!precedes(&heap[at], &heap[child]))
            return;
        swap(&heap[at], &heap[child]);
    }
}

static void on_counts(struct handle_call *call, const struct handle_reply *reply)
{
    struct probe *probe = CONTAINER_OF(call, struct probe, call);
    probe->counted = !reply->error;
    probe->counts = *reply;
    probe->survey->waiting--;
}

static bool answered(struct request *request)
{
    const struct survey *survey = request->state;
    return survey->waiting < survey->awaited ||
           loop_now_ms(request->node->loop) - survey->awaited_ms >= request_patience(request, PATIENCE_MS);
}

static void await_answers(struct request *request)
{
    struct survey *survey = request->state;
    bool stalled = survey->waiting == survey->awaited;
    survey->awaited = survey->waiting;
    survey->awaited_ms = loop_now_ms(request->node->loop);
    if (!survey->waiting || stalled)
        survey->next(request);
    else
        request_await(request, answered, 0, await_answers);
}

static void ask(struct survey *survey, struct probe *probe)
{
    struct handle_placement placement;
    handle_placement(probe->queue, &placement);
    if (!placement.running)
        return;
    survey->waiting++;
    probe->survey = survey;
    probe->call.done = on_counts;
    handle_inspect(probe->queue, false, &probe->call);
}

/* A heapsort, because it can stop after any step. Each queue is asked as it reaches its place. */
static void sort_and_ask(struct request *request)
{
    struct survey *survey = request->state;
    for (size_t i = 0; i < SURVEY_QUEUES_PER_PASS && survey->unsorted; i++) {
        if (survey->unheaped) {
            sift_down(survey->probes, survey->count, --survey->unheaped);
            continue;
        }
        swap(&survey->probes[0], &survey->probes[--survey->unsorted]);
        sift_down(survey->probes, survey->unsorted, 0);
        if (survey->counting)
            ask(survey, &survey->probes[survey->unsorted]);
    }
    if (survey->unsorted)
        request_yield(request, sort_and_ask);
    else
        await_answers(request);
}

static void apply_filter(struct request *request)
{
    struct survey *survey = request->state;
    for (size_t i = 0; i < SURVEY_QUEUES_PER_PASS && survey->unfiltered; i++) {
        struct probe *probe = &survey->probes[--survey->unfiltered];
        if (handle_deleted(probe->queue) || !survey->filter(request, probe->queue)) {
            handle_unref(probe->queue);
            probe->queue = survey->probes[--survey->count].queue;
        }
    }
    survey->unheaped = survey->count / 2;
    survey->unsorted = survey->count;
    request_yield(request, survey->unfiltered ? apply_filter : sort_and_ask);
}

static struct survey *begin(struct request *request, size_t most, survey_filter *filter, bool counting,
                            operation_step *next)
{
    if (request->release)
        request->release(request->state);
    struct survey *survey = request->state = xmalloc(sizeof *survey);
    *survey = (struct survey){
        .probes = xcalloc(most + 1, sizeof(struct probe)), .filter = filter, .counting = counting, .next = next};
    request->release = release;
    return survey;
}

static void include(struct survey *survey, struct handle *queue)
{
    survey->probes[survey->count++].queue = handle_ref(queue);
    survey->unfiltered++;
}

void survey_take(struct request *request, survey_filter *filter, bool counting, operation_step *next)
{
    size_t most = mnesia_count(cluster_db(request->node->cluster), TABLE_QUEUES), position = 0;
    struct survey *survey = begin(request, most, filter, counting, next);
    for (struct handle *queue; (queue = queues_next_with_hidden(request->broker->queues, &position));)
        include(survey, queue);
    apply_filter(request);
}

void survey_take_named(struct request *request, const json_t *names, survey_filter *filter, bool counting,
                       operation_step *next)
{
    struct survey *survey = begin(request, json_array_size(names), filter, counting, next);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *name = json_array_get(names, i);
        struct handle *queue =
            queues_find(request->broker->queues, document_text(name, "vhost"), document_text(name, "name"));
        if (queue)
            include(survey, queue);
    }
    apply_filter(request);
}

void survey_describe(const struct survey *survey, struct buf *out)
{
    buf_printf(out, "%zu queue%s (", survey->count, survey->count == 1 ? "" : "s");
    for (size_t i = 0; i < survey->count && i < NAMED_QUEUES; i++) {
        const struct probe *probe = &survey->probes[i];
        struct slice name = handle_spec(probe->queue)->name, vhost = handle_spec(probe->queue)->vhost;
        name.size = min_u64(name.size, NAME_BYTES);
        vhost.size = min_u64(vhost.size, NAME_BYTES);
        const char *kind = handle_type(probe->queue)->kind == QUEUE_DELAYS ? "that of delayed exchange " : "";
        buf_printf(out, "%s%s'%.*s' in vhost '%.*s'", i ? ", " : "", kind, SLICE_ARGS(name), SLICE_ARGS(vhost));
        if (probe->counted)
            buf_printf(out, " with %" PRIu64 " messages", probe->counts.messages + probe->counts.unacked);
    }
    buf_printf(out, "%s)", survey->count > NAMED_QUEUES ? ", ..." : "");
}

#include "broker/filter/filter.h"
#include "broker/queue/readings.h"

struct petition {
    struct list link;
    struct attachment *from;
    struct taker *taker; /* Of OP_CONSUME, until it is cancelled. */
    uint64_t number;     /* Of the op. Zero for a consumer that is being restored. */
    uint8_t kind;
    bool valid, seeking;
    struct blob *arguments;
    struct stream_arguments wanted;
    struct seek seek;
    uint64_t note; /* That records what it has changed, or zero before it has. */
};

/* What a step of a petition comes to, unless it is a verdict. */
enum { UNDECIDED = -1 };

static struct petition *petition_new(struct attachment *from, const struct op *op)
{
    struct petition *petition = xmalloc(sizeof *petition);
    struct error error;
    *petition = (struct petition){.from = from, .number = op->number, .kind = op->kind};
    if (op->flags & OP_ARGUMENTS) {
        petition->arguments = blob_ref(op->arguments);
        petition->valid = stream_arguments_read(blob_slice(op->arguments), &petition->wanted, &error);
    }
    list_push(&from->queue->readings->petitions, &petition->link);
    queue_work_soon(from->queue);
    return petition;
}

static void petition_free(struct petition *petition)
{
    if (petition->taker)
        petition->taker->petition = NULL;
    list_remove(&petition->link);
    filter_free(petition->wanted.filter);
    blob_unref(petition->arguments);
    free(petition);
}

void petition_consume(struct taker *taker, const struct restoration *restoration)
{
    struct petition *petition = taker->petition = petition_new(taker->attachment, &restoration->op);
    petition->taker = taker;
    if (restoration->rank) {
        petition->number = 0;
        petition->wanted.start = (struct start){START_OFFSET, restoration->offset};
    }
}

void petition_steer(struct attachment *from, const struct op *op)
{
    petition_new(from, op);
}

void petition_withdraw(struct taker *taker)
{
    taker->petition->taker = NULL;
}

void petitions_drop(struct attachment *from)
{
    struct list *petitions = &from->queue->readings->petitions;
    for (struct list *link = petitions->next; link != petitions;) {
        struct petition *petition = CONTAINER_OF(link, struct petition, link);
        link = link->next;
        if (petition->from == from)
            petition_free(petition);
    }
}

static bool find_start(struct readings *readings, struct petition *petition)
{
    if (!petition->seeking)
        petition->seek = history_seek(readings->history, petition->wanted.start);
    petition->seeking = true;
    return history_find(readings->history, &petition->seek);
}

static int consume(struct readings *readings, struct petition *petition, struct reading *reading)
{
    struct slice name = petition->wanted.group;
    if (!reading && !find_start(readings, petition))
        return UNDECIDED;
    if (!name.size && petition->wanted.start.kind == START_OFFSET) /* As in RabbitMQ, it waits for a later one. */
        petition->seek.low = max_u64(petition->seek.low, min_u64(petition->wanted.start.value, LAST_OFFSET));
    if (!reading)
        reading =
            name.size ? cohort_new(readings, name, petition->seek.low) : reading_new(readings, petition->seek.low);
    if (!reading)
        return VERDICT_TOO_MANY_GROUPS;
    if (!history_safe(readings->history, reading->first_note))
        return UNDECIDED;
    if (reading->members && !stream_filters_equal(blob_slice(reading->arguments), blob_slice(petition->arguments)))
        return VERDICT_OTHER_FILTER;
    reading_join(reading, petition->taker, petition->arguments, petition->wanted.filter);
    petition->wanted.filter = NULL;
    return VERDICT_DONE;
}

static int decide(struct readings *readings, struct petition *petition)
{
    if (!petition->valid)
        return VERDICT_UNSUPPORTED;
    if (petition->kind == OP_CONSUME && !petition->taker)
        return VERDICT_DONE;
    if (!history_safe(readings->history, petition->note))
        return UNDECIDED;
    if (petition->note)
        return VERDICT_DONE;
    struct reading *group = map_get(&readings->groups, petition->wanted.group);
    if (petition->kind == OP_CONSUME)
        return consume(readings, petition, group);
    if (!group)
        return VERDICT_NO_GROUP;
    if (petition->kind == OP_FORGET && group->members)
        return VERDICT_GROUP_IN_USE;
    if (petition->kind == OP_FORGET)
        petition->note = cohort_delete(group);
    else if (find_start(readings, petition))
        petition->note = cohort_rewind(group, petition->seek.low);
    return UNDECIDED;
}

static void conclude(struct petition *petition, enum verdict verdict)
{
    struct attachment *to = petition->from;
    struct taker *taker = petition->taker;
    struct answer answer = {.number = petition->number,
                            .verdict = (uint8_t)verdict,
                            .messages = petition->seek.low,
                            .stamp = taker ? taker->rank : 0};
    uint32_t consumer = taker ? taker->id : 0;
    petition_free(petition);
    if (taker && verdict != VERDICT_DONE)
        taker_free(taker);
    if (answer.number)
        attachment_answer(to, &answer, NULL);
    else if (consumer && verdict != VERDICT_DONE)
        attachment_tell(to, EVENT_EVICTED, (struct range){consumer, 0}, OUTCOME_PENDING);
}

/* Callbacks only queue ops, so nothing else frees a petition during the walk. */
void petitions_work(struct readings *readings)
{
    for (struct list *link = readings->petitions.next; link != &readings->petitions;) {
        struct petition *petition = CONTAINER_OF(link, struct petition, link);
        link = link->next;
        int verdict = decide(readings, petition);
        if (verdict != UNDECIDED)
            conclude(petition, (enum verdict)verdict);
    }
}

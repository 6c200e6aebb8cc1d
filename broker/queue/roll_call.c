/* A new master must not redeliver what other nodes' clients hold, nor take their consumers for gone. So it asks each
 * running node to answer once it has attached. One question covers any number of queues: a frame arrives only when its
 * receiver knows of every promotion that its sender did, and the answer is sent after that pass's attachments. */
#include "broker/queue/master.h"

/* Longer than it takes to declare a silent node down. A node that is up and out of reach delays no queue beyond it. */
enum { ROLL_CALL_MS = 3000 };

static void step(struct task *task);

static void step_soon(struct queues *queues)
{
    loop_flush(queues->options.loop, &queues->roll_call.step, step);
}

static void send_frame(const struct queues *queues, uint64_t node, enum queue_frame kind, uint32_t round)
{
    struct wire_end to = {.link = cluster_link(queues->options.cluster, node), .token = round};
    if (!to.link)
        return;
    protocol_begin(&to, (uint8_t)kind);
    link_end(to.link);
}

static void on_deadline(struct timer *timer)
{
    struct queues *queues = CONTAINER_OF(timer, struct queues, roll_call.deadline);
    queues->roll_call.absent_count = 0;
    step_soon(queues);
}

static void start_round(struct queues *queues)
{
    struct roll_call *call = &queues->roll_call;
    const struct cluster *cluster = queues->options.cluster;
    list_splice(&call->called, &call->waiting);
    call->round++;
    for (size_t i = 0; i < cluster_size(cluster); i++) {
        const struct member *member = cluster_member_at(cluster, i);
        if (member->session && member->id != cluster_self(cluster)) {
            call->absent[call->absent_count++] = member->id;
            send_frame(queues, member->id, FRAME_ROLL_CALL, call->round);
        }
    }
    timer_start(queues->options.loop, &call->deadline, ROLL_CALL_MS, on_deadline);
    step_soon(queues);
}

static void step(struct task *task)
{
    struct queues *queues = CONTAINER_OF(task, struct queues, roll_call.step);
    struct roll_call *call = &queues->roll_call;
    for (; call->owed_count; call->owed_count--)
        send_frame(queues, call->owed[call->owed_count - 1].node, FRAME_PRESENT,
                   call->owed[call->owed_count - 1].round);
    if (call->absent_count)
        return;
    timer_stop(&call->deadline);
    for (struct list *link; (link = list_pop(&call->called));)
        queue_open(link);
    if (!list_empty(&call->waiting))
        start_round(queues);
}

void roll_call_join(struct queues *queues, struct list *queue_link)
{
    list_push(&queues->roll_call.waiting, queue_link);
    step_soon(queues);
}

static void excuse(struct queues *queues, size_t index)
{
    struct roll_call *call = &queues->roll_call;
    call->absent[index] = call->absent[--call->absent_count];
    step_soon(queues);
}

void roll_call_review(struct queues *queues, uint64_t linked)
{
    struct roll_call *call = &queues->roll_call;
    for (size_t i = call->absent_count; i-- > 0;) {
        const struct member *member = cluster_member(queues->options.cluster, call->absent[i]);
        if (!member || !member->session)
            excuse(queues, i);
        else if (member->id == linked)
            send_frame(queues, linked, FRAME_ROLL_CALL, call->round);
    }
}

void roll_call_receive(struct queues *queues, uint64_t node, uint8_t kind, uint32_t round)
{
    struct roll_call *call = &queues->roll_call;
    if (kind == FRAME_PRESENT) {
        for (size_t i = call->absent_count; round == call->round && i-- > 0;)
            if (call->absent[i] == node)
                excuse(queues, i);
        return;
    }
    size_t at = 0;
    while (at < call->owed_count && call->owed[at].node != node)
        at++;
    if (at == COUNT_OF(call->owed))
        return;
    call->owed_count += at == call->owed_count;
    call->owed[at].node = node;
    call->owed[at].round = round;
    step_soon(queues);
}

#include "broker/session/receipts.h"

#include "broker/session/lifetime.h"
#include "broker/session/transaction.h"

/* The sessions whose publishes await their outcome share this much equally. One stops publishing at its share, and goes
 * on at half of it. A message counts once for each queue, with an allowance for bookkeeping. */
enum { CREDIT_BYTES = 8 << 20, LEAST_CREDIT_BYTES = 64 << 10, OVERHEAD_BYTES = 192 };

/* A session may also use what the others leave. */
static bool over_share(const struct session *session, const struct sessions *sessions, uint64_t credit)
{
    return sessions->pending_bytes > credit && session->pending_bytes > LEAST_CREDIT_BYTES &&
           session->pending_bytes * sessions->awaiting > credit;
}

struct receipt {
    uint32_t awaited;
    uint8_t flags;    /* Of enum publish_flag. */
    uint8_t outcomes; /* A bit for each kind that it has had. */
    bool reported;
};

static struct receipt *receipt_of(const struct receipts *receipts, uint64_t serial)
{
    return RING_AT(&receipts->ring, struct receipt, serial - receipts->retired - 1);
}

static bool had(const struct receipt *receipt, enum outcome outcome)
{
    return receipt->outcomes & (1U << outcome);
}

void receipts_deinit(struct receipts *receipts)
{
    task_cancel(&receipts->report);
    ring_deinit(&receipts->ring);
    ring_deinit(&receipts->early);
}

/* Confirms that follow each other and have the same verdict. */
struct run {
    uint64_t last, length;
    bool accepted;
};

static void send_run(struct channel *channel, struct run *run)
{
    if (run->length && run->accepted)
        meter_add(&channel->meter, STAT_CONFIRM, (int64_t)run->length);
    if (run->length && !channel->closed)
        channel->ops->on_confirm(channel->owner, run->last - channel->receipts.confirm_base, run->length > 1,
                                 run->accepted);
    run->length = 0;
}

static bool wants_confirm(const struct channel *channel, uint64_t serial)
{
    return channel->mode == MODE_CONFIRM && serial > channel->receipts.confirm_base;
}

static void retire(struct channel *channel)
{
    struct receipts *receipts = &channel->receipts;
    struct run run = {0};
    while (receipts->retired < receipts->complete && !channel->closed) {
        struct receipt receipt = *receipt_of(receipts, receipts->retired + 1);
        uint64_t serial = ++receipts->retired;
        ring_pop(&receipts->ring);
        bool accepted = !had(&receipt, OUTCOME_REFUSED);
        if (!accepted && channel->transaction.committing && serial > receipts->confirm_base)
            channel->transaction.refused = true;
        if (receipt.reported || !wants_confirm(channel, serial))
            continue;
        if (run.accepted != accepted)
            send_run(channel, &run);
        run = (struct run){serial, run.length + 1, accepted};
    }
    send_run(channel, &run);
}

/* So that one slow queue does not hold back the confirms of the others. */
static void confirm_early(struct channel *channel)
{
    struct receipts *receipts = &channel->receipts;
    while (receipts->early.count) {
        uint64_t serial = *RING_AT(&receipts->early, uint64_t, 0);
        ring_pop(&receipts->early);
        if (serial <= receipts->retired)
            continue;
        struct receipt *receipt = receipt_of(receipts, serial);
        receipt->reported = true;
        send_run(channel, &(struct run){serial, 1, !had(receipt, OUTCOME_REFUSED)});
    }
}

static void report(struct task *task)
{
    struct channel *channel = CONTAINER_OF(task, struct channel, receipts.report);
    struct receipts *receipts = &channel->receipts;
    retire(channel);
    confirm_early(channel);
    ring_trim(&receipts->ring);
    ring_trim(&receipts->early);
    if (channel->transaction.committing && !receipts->ring.count && !channel->transaction.publishes.count)
        transaction_conclude(channel);
}

void receipts_report(struct channel *channel)
{
    if (!list_linked(&channel->receipts.report.link))
        loop_defer(channel->sessions->options.loop, &channel->receipts.report, report);
}

/* Zero unless the message must come back. */
static int return_code(const struct channel *channel, const struct receipt *receipt)
{
    if (!receipt->flags || had(receipt, OUTCOME_ACCEPTED) ||
        (had(receipt, OUTCOME_REFUSED) && (channel->mode != MODE_PLAIN || !(receipt->flags & PUBLISH_IMMEDIATE))))
        return 0;
    bool routed = had(receipt, OUTCOME_NO_CONSUMER) || had(receipt, OUTCOME_REFUSED);
    return (receipt->flags & PUBLISH_MANDATORY) && !routed ? REPLY_NO_ROUTE : REPLY_NO_CONSUMERS;
}

void receipts_close(struct channel *channel, uint64_t token, struct blob *message)
{
    struct receipts *receipts = &channel->receipts;
    if (!token || channel->closed || --receipt_of(receipts, token)->awaited)
        return;
    uint64_t last = receipts->retired + receipts->ring.count;
    while (receipts->complete < last && !receipt_of(receipts, receipts->complete + 1)->awaited)
        receipts->complete++;
    if (token > receipts->complete && wants_confirm(channel, token))
        *RING_PUSH(&receipts->early, uint64_t) = token;
    receipts_report(channel);

    int code = return_code(channel, receipt_of(receipts, token));
    struct message decoded;
    if (UNLIKELY(code == REPLY_NO_ROUTE))
        meter_add(&channel->meter, STAT_RETURN, 1);
    if (code && message_decode(blob_slice(message), &decoded))
        channel->ops->on_return(channel->owner, code, &decoded);
}

uint64_t receipts_open(struct channel *channel, unsigned flags)
{
    struct receipts *receipts = &channel->receipts;
    if ((channel->mode == MODE_PLAIN && !flags) || channel->closed)
        return 0;
    meter_add(&channel->meter, STAT_CONFIRM_WANTED, channel->mode == MODE_CONFIRM);
    *RING_PUSH(&receipts->ring, struct receipt) = (struct receipt){.awaited = 1, .flags = (uint8_t)flags};
    return receipts->retired + receipts->ring.count;
}

void receipts_note(struct channel *channel, uint64_t token, const struct blob *message, enum outcome outcome)
{
    if (outcome == OUTCOME_PENDING) {
        struct session *session = channel->session;
        channel->pending++;
        channel->sessions->awaiting += !session->pending_bytes;
        session->pending_bytes += message->size + (uint64_t)OVERHEAD_BYTES;
        channel->sessions->pending_bytes += message->size + (uint64_t)OVERHEAD_BYTES;
        session->throttled |= over_share(session, channel->sessions, CREDIT_BYTES);
    }
    if (!token || channel->closed)
        return;
    struct receipt *receipt = receipt_of(&channel->receipts, token);
    receipt->awaited += outcome == OUTCOME_PENDING;
    receipt->outcomes |= (uint8_t)(1U << outcome);
}

void receipts_on_outcome(struct publisher *publisher, uint64_t token, struct blob *message, enum outcome outcome)
{
    struct channel *channel = CONTAINER_OF(publisher, struct channel, publisher);
    struct session *session = channel->session;
    channel->pending--;
    session->pending_bytes -= message->size + (uint64_t)OVERHEAD_BYTES;
    channel->sessions->pending_bytes -= message->size + (uint64_t)OVERHEAD_BYTES;
    channel->sessions->awaiting -= !session->pending_bytes;
    if (session->throttled && !over_share(session, channel->sessions, CREDIT_BYTES / 2)) {
        session->throttled = false;
        session_wake(session);
    }
    receipts_note(channel, token, message, outcome);
    receipts_close(channel, token, message);
    if (UNLIKELY(channel->transaction.committing))
        transaction_continue(channel);
    channel_reap_if_idle(channel);
}

static bool select_mode(struct channel *channel, enum channel_mode mode, const char *refusal, struct error *error)
{
    if (channel->mode == MODE_PLAIN) {
        channel->mode = mode;
        channel->receipts.confirm_base = channel->receipts.retired + channel->receipts.ring.count;
    }
    return channel->mode == mode || error_set(error, REPLY_PRECONDITION_FAILED, "%s", refusal);
}

bool channel_select_confirms(struct channel *channel, struct error *error)
{
    return select_mode(channel, MODE_CONFIRM, "cannot switch from tx to confirm mode", error);
}

bool channel_select_transactions(struct channel *channel, struct error *error)
{
    return select_mode(channel, MODE_TRANSACTION, "cannot switch from confirm to tx mode", error);
}

#include "broker/queue/protocol.h"

static struct blob *read_message(struct cursor *c)
{
    struct slice bytes = cursor_rest(c);
    struct message decoded;
    struct blob *message = cursor_ok(c) && message_decode(bytes, &decoded) ? blob_copy(bytes) : NULL;
    if (!message)
        cursor_fail(c);
    return message;
}

static bool has_arguments(const struct op *op)
{
    return (op->flags & OP_ARGUMENTS) && (op->kind == OP_CONSUME || op->kind == OP_REWIND || op->kind == OP_FORGET);
}

void protocol_release(const struct op *op)
{
    blob_unref(op->kind == OP_PUBLISH ? op->message : has_arguments(op) ? op->arguments : NULL);
}

void protocol_put_op(struct buf *out, const struct op *op)
{
    buf_u64(out, op->number);
    buf_u8(out, op->flags);
    if (op->kind == OP_PUBLISH) {
        buf_put(out, blob_slice(op->message));
        return;
    }
    buf_u32(out, op->consumer);
    if (op->kind == OP_SETTLE) {
        buf_u64(out, op->ids.first);
        buf_u64(out, op->ids.last);
    } else if (op->kind == OP_CONSUME || op->kind == OP_CREDIT) {
        buf_u32(out, op->terms.prefetch);
        buf_u32(out, (uint32_t)op->terms.priority);
        buf_u64(out, op->terms.window_bytes);
    }
    if (has_arguments(op))
        buf_longstr(out, blob_slice(op->arguments));
}

void protocol_read_op(struct cursor *c, uint8_t kind, struct op *out)
{
    *out = (struct op){.kind = kind};
    out->number = cursor_u64(c);
    out->flags = cursor_u8(c);
    if (kind == OP_PUBLISH) {
        out->message = read_message(c);
        return;
    }
    out->consumer = cursor_u32(c);
    if (kind == OP_SETTLE) {
        out->ids.first = cursor_u64(c);
        out->ids.last = cursor_u64(c);
        if (out->ids.first > out->ids.last || out->ids.last == UINT64_MAX || out->flags > SETTLE_UNSEEN)
            cursor_fail(c);
    } else if (kind == OP_CONSUME || kind == OP_CREDIT) {
        out->terms.prefetch = cursor_u32(c);
        out->terms.priority = (int32_t)cursor_u32(c);
        out->terms.window_bytes = cursor_u64(c);
    } else if (kind < OP_NOTHING || kind > OP_FORGET) {
        cursor_fail(c);
    }
    if (!has_arguments(out))
        return;
    out->arguments = blob_copy(cursor_longstr(c));
    if (!out->arguments)
        cursor_fail(c);
}

void protocol_put_restoration(struct buf *out, const struct restoration *restoration)
{
    protocol_put_op(out, &restoration->op);
    buf_u64(out, restoration->rank);
    buf_u32(out, restoration->outstanding);
    if (has_arguments(&restoration->op))
        buf_u64(out, restoration->offset);
}

void protocol_read_restoration(struct cursor *c, struct restoration *out)
{
    protocol_read_op(c, OP_CONSUME, &out->op);
    out->rank = cursor_u64(c);
    out->outstanding = cursor_u32(c);
    out->offset = has_arguments(&out->op) ? cursor_u64(c) : 0;
}

void protocol_put_entry(struct buf *out, const struct entry *entry)
{
    buf_u64(out, entry->id);
    buf_u32(out, entry->deliveries);
    buf_u8(out, entry->redelivered);
    buf_put(out, blob_slice(entry->message));
}

void protocol_read_entry(struct cursor *c, struct entry *out)
{
    *out = (struct entry){0};
    out->id = cursor_u64(c);
    out->deliveries = cursor_u32(c);
    out->redelivered = cursor_u8(c) != 0;
    if (!out->id || out->id == UINT64_MAX)
        cursor_fail(c);
    out->message = read_message(c);
}

void protocol_put_answer(struct buf *out, const struct answer *answer)
{
    buf_u64(out, answer->number);
    buf_u8(out, answer->verdict);
    buf_u32(out, answer->consumers);
    buf_u64(out, answer->messages);
    buf_u64(out, answer->unacked);
    buf_u64(out, answer->ready_bytes);
    buf_u64(out, answer->unacked_bytes);
    buf_u64(out, answer->stamp);
}

void protocol_read_answer(struct cursor *c, struct answer *out)
{
    out->number = cursor_u64(c);
    out->verdict = cursor_u8(c);
    out->consumers = cursor_u32(c);
    out->messages = cursor_u64(c);
    out->unacked = cursor_u64(c);
    out->ready_bytes = cursor_u64(c);
    out->unacked_bytes = cursor_u64(c);
    out->stamp = cursor_u64(c);
    if (out->verdict >= VERDICT_COUNT)
        cursor_fail(c);
}

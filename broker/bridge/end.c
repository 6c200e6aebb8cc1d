#include "broker/bridge/end.h"

#include "broker/amqp/reply.h"
#include "common/text.h"

bool end_parse_uri(struct slice uri, struct url *out, struct url_query *query, struct error *error)
{
    return url_parse(text_cut(&uri, '?'), out, error) && url_parse_query(uri, query, error);
}

struct end *end_open(const struct bridges_options *options, struct slice uri, const char *name,
                     const struct end_ops *ops, void *owner)
{
    struct url url;
    struct url_query query;
    struct end blank = {.options = options, .ops = ops, .owner = owner};
    bool valid = end_parse_uri(uri, &url, &query, &blank.failure);
    ASSERT(valid);
    url_print(&url, &blank.uri);
    memcpy(blank.vhost, url.vhost, sizeof blank.vhost);
    return url.has_address ? end_open_remote(&blank, &url, &query, name) : end_open_local(&blank, &url, name);
}

void end_free(struct end *end)
{
    if (!end)
        return;
    end->kind->free(end);
    task_cancel(&end->change);
    buf_deinit(&end->asks);
    buf_deinit(&end->uri);
    free(end);
}

/* The result points into the asks. */
static enum ask_kind take_ask(struct end *end, struct method *out)
{
    struct cursor c = cursor_over(buf_slice(&end->asks));
    cursor_skip(&c, end->asked_bytes);
    enum ask_kind kind = cursor_u8(&c);
    struct frame frame;
    bool valid = frame_decode(cursor_rest(&c), UINT32_MAX, &frame) == FRAME_WHOLE && method_decode(frame.payload, out);
    ASSERT(valid);
    end->asked_bytes += 1 + frame.payload.size + FRAME_OVERHEAD;
    return kind;
}

/* The owner hears first, because it may settle only between two asks. */
static void on_change(struct task *task)
{
    struct end *end = CONTAINER_OF(task, struct end, change);
    if (end->asked_bytes == end->asks.size) {
        buf_deinit(&end->asks);
        end->asked_bytes = 0;
    }
    end->ops->on_change(end->owner);
    if (end->state != END_OPEN || end->awaiting || !end->asks.size)
        return;
    struct method method;
    end->awaited = take_ask(end, &method);
    end->awaiting = true;
    end->kind->send(end, &method);
}

void end_changed(struct end *end)
{
    loop_yield(end->options->loop, &end->change, on_change);
}

void end_ask(struct end *end, enum ask_kind kind, const struct method *method)
{
    buf_u8(&end->asks, (uint8_t)kind);
    method_put(&end->asks, 1, method);
    end_changed(end);
}

void end_ensure(struct end *end, const struct method *declaration)
{
    struct method probe = *declaration;
    probe.passive = true;
    end_ask(end, ASK_PROBE, &probe);
    end_ask(end, ASK_PLAIN, declaration);
}

void end_answered(struct end *end, const struct error *refusal)
{
    bool tolerated = end->awaiting && (end->awaited == ASK_IN_VAIN ||
                                       (end->awaited == ASK_PROBE && refusal && refusal->code == REPLY_NOT_FOUND));
    if (refusal && !tolerated)
        end_fail(end, "%s", refusal->text);
    else if (!refusal && end->awaiting && end->awaited == ASK_PROBE)
        take_ask(end, &(struct method){0});
    end->awaiting = false;
    end_changed(end);
}

void end_fail(struct end *end, const char *format, ...)
{
    if (end->state == END_FAILED)
        return;
    end->state = END_FAILED;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(end->failure.text, sizeof end->failure.text, format, arguments);
    va_end(arguments);
    end_changed(end);
}

void end_returned(struct end *end, struct slice queue)
{
    end_fail(end, "the queue '%.*s' is gone", SLICE_ARGS(queue));
}

#include "cluster/link.h"

#include "common/cursor.h"

#include <stdlib.h>

static bool must_wait(const struct link *link)
{
    return link->held || link->stamp_received > mnesia_applied(link->db);
}

static bool take_frame(struct link *link, struct slice frame)
{
    struct cursor c = cursor_over(frame);
    uint8_t type = cursor_u8(&c);
    if (LIKELY(type != FRAME_STAMP))
        return cursor_ok(&c) && link->ops->on_frame(link, type, cursor_rest(&c));
    link->stamp_received = cursor_u64(&c);
    return link->db && cursor_done(&c);
}

static size_t on_data(void *owner, struct slice data)
{
    struct link *link = owner;
    struct cursor c = cursor_over(data);
    size_t used = 0;
    while (!link->closed) {
        if (link->db && UNLIKELY(must_wait(link))) {
            link->paused = true;
            stream_pause(link->stream);
            break;
        }
        uint32_t size = cursor_u32(&c);
        if (UNLIKELY(size > link->max_frame_bytes + 1)) {
            link->ops->on_end(link, "it sent an oversized frame");
            break;
        }
        struct slice frame = cursor_bytes(&c, size);
        if (!cursor_ok(&c))
            break;
        used = data.size - cursor_left(&c);
        if (UNLIKELY(!take_frame(link, frame)) && !link->closed)
            link->ops->on_end(link, "it sent a malformed frame");
    }
    return used;
}

static void on_ready(void *owner)
{
    struct link *link = owner;
    link->open = true;
    if (link->ops->on_open)
        link->ops->on_open(link);
}

static void on_drain(void *owner)
{
    struct link *link = owner;
    if (link->ops->on_drain)
        link->ops->on_drain(link);
}

static void on_end(void *owner, const char *why)
{
    struct link *link = owner;
    link->ops->on_end(link, why);
}

struct link *link_new(struct loop *loop, struct stream *stream, struct psk *psk, const struct link_ops *ops,
                      void *owner)
{
    static const struct stream_ops stream_ops = {on_ready, on_data, on_drain, .on_end = on_end};
    struct link *link = xmalloc(sizeof *link);
    *link = (struct link){
        .ops = ops, .owner = owner, .max_frame_bytes = LINK_GREETING_BYTES, .loop = loop, .stream = stream};
    stream_start(stream, psk_connection(psk), &stream_ops, link);
    return link;
}

static void reap(struct task *task)
{
    free(CONTAINER_OF(task, struct link, reap));
}

/* False if there was nothing to shut. */
static bool shut(struct link *link)
{
    if (!link || link->closed)
        return false;
    link->closed = true;
    list_remove(&link->item);
    timer_stop(&link->deadline);
    loop_defer(link->loop, &link->reap, reap);
    return true;
}

void link_close(struct link *link)
{
    if (shut(link))
        stream_close(link->stream);
}

void link_finish(struct link *link)
{
    if (shut(link))
        stream_finish(link->stream);
}

void link_give_up_stream(struct link *link, const struct stream_ops *ops, void *owner)
{
    if (shut(link))
        stream_adopt(link->stream, ops, owner);
}

static void on_deadline(struct timer *timer)
{
    struct link *link = CONTAINER_OF(timer, struct link, deadline);
    link->ops->on_end(link, "it did not answer in time");
}

void link_set_deadline(struct link *link, uint64_t delay_ms)
{
    if (delay_ms)
        timer_start(link->loop, &link->deadline, delay_ms, on_deadline);
    else
        timer_stop(&link->deadline);
}

static struct buf *begin(struct link *link, uint8_t type)
{
    struct buf *out = link->output = stream_output(link->stream);
    uint64_t applied = link->db ? mnesia_applied(link->db) : 0;
    if (UNLIKELY(applied != link->stamp_sent)) {
        link->stamp_sent = applied;
        buf_u32(out, 1 + sizeof applied);
        buf_u8(out, FRAME_STAMP);
        buf_u64(out, applied);
    }
    link->frame_at = buf_open_length(out);
    buf_u8(out, type);
    return out;
}

struct buf *link_begin(struct link *link, enum link_service service)
{
    return begin(link, (uint8_t)service);
}

struct buf *link_begin_frame(struct link *link, enum frame_type type)
{
    return begin(link, (uint8_t)type);
}

void link_end(struct link *link)
{
    ASSERT(link->output->size - link->frame_at <= (size_t)LINK_MAX_FRAME_BYTES + 1);
    buf_close_length(link->output, link->frame_at);
}

void link_send(struct link *link, enum frame_type type, struct slice payload)
{
    buf_put(link_begin_frame(link, type), payload);
    link_end(link);
}

bool link_congested(struct link *link)
{
    return stream_congested(link->stream);
}

void link_stamp(struct link *link, const struct mnesia *db)
{
    link->db = db;
    link->held = true;
}

void link_release(struct link *link)
{
    link->held = false;
    link_catch_up(link);
}

void link_catch_up(struct link *link)
{
    if (!link->paused || must_wait(link))
        return;
    link->paused = false;
    stream_resume(link->stream);
}

bool link_stirred(struct link *link)
{
    uint64_t before = link->bytes_noticed;
    link->bytes_noticed = stream_bytes_read(link->stream);
    return link->bytes_noticed != before;
}

bool link_wrong_cookie(const struct link *link)
{
    return !link->open && psk_mismatched(stream_tls(link->stream));
}

/* Reading, writing and closing.
 *
 * The socket is watched for input by level, and for room only after a short write. A watch is widened at once but
 * narrowed only when it fires for nothing, so a stream that pauses or fills briefly costs no system call. */
#include "common/stream_private.h"

#include <errno.h>
#include <event2/event.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SMALL_INPUT_BYTES = 16 * 1024,       /* Kept input up to this size is copied; above it, reads append to it. */
    CONGESTED_BYTES = 768 * 1024,        /* One pass's share of output. */
    CONGESTED_BLOCKED_BYTES = 64 * 1024, /* The same, while the peer is not keeping up. */
    PAUSED_POLLS = 2,                    /* Input that is ready this often in one pause stops being watched. */
    LINGER_MS = 5000,
};

static void on_event(evutil_socket_t fd, short what, void *argument);
static void flush(struct task *task);

struct stream *stream_new(struct net *net, int fd)
{
    struct stream *stream = xcalloc(1, sizeof *stream);
    stream->net = net;
    stream->fd = fd;
    list_push(&net->streams, &stream->link);
    return stream;
}

void stream_watch(struct stream *stream, short what)
{
    if (what == stream->watched)
        return;
    stream->watched = what;
    if (stream->event)
        event_free(stream->event);
    stream->event = NULL;
    if (!what)
        return;
    stream->event = event_new(loop_base(stream->net->loop), stream->fd, (short)(what | EV_PERSIST), on_event, stream);
    if (!stream->event || event_add(stream->event, NULL) != 0)
        system_failed("epoll_ctl", errno);
}

void stream_drop_socket(struct stream *stream)
{
    stream_watch(stream, 0);
    if (stream->fd >= 0)
        close(stream->fd);
    stream->fd = -1;
}

static bool connected(const struct stream *stream)
{
    return stream->fd >= 0 && !stream->dial;
}

/* A long pause watches input by edge: libevent reports a reset only as readiness to read. */
static void watch_as_needed(struct stream *stream)
{
    int what = stream->blocked ? EV_WRITE : 0;
    if (!stream->input_ended && !stream->held_end)
        what |= stream->paused_polls < PAUSED_POLLS ? EV_READ : EV_READ | EV_ET;
    if (connected(stream))
        stream_watch(stream, (short)what);
}

static void flush_later(struct stream *stream)
{
    if (!list_linked(&stream->flush.link) && !stream->closed)
        loop_flush(stream->net->loop, &stream->flush, flush);
}

void stream_end(struct stream *stream, const char *why)
{
    if (stream->input_ended)
        return;
    stream->input_ended = true;
    task_cancel(&stream->offer);
    task_cancel(&stream->drain);
    watch_as_needed(stream);
    if (stream->ops)
        stream->ops->on_end(stream->owner, why);
    else if (connected(stream) && stream->ready && !stream->output_ended)
        flush_later(stream);
    else
        stream_close(stream);
}

/* Output */

static size_t unsent(const struct stream *stream)
{
    return spool_size(&stream->output) + spool_size(&stream->sealed) + stream->unframed.buf.size;
}

struct buf *stream_output(struct stream *stream)
{
    flush_later(stream);
    if (UNLIKELY(stream->websocket))
        return stream_websocket_output(stream);
    return LIKELY(stream->output.buf.data) ? &stream->output.buf : spool_open(stream->net, &stream->output);
}

/* It stays true until on_drain, so that those who wait for room get it before those who merely come first. */
bool stream_congested(struct stream *stream)
{
    if (unsent(stream) >= (stream->blocked ? CONGESTED_BLOCKED_BYTES : CONGESTED_BYTES))
        stream->congested = true;
    return stream->congested;
}

static void drain(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, drain);
    stream->congested = false;
    if (!stream_congested(stream) && stream->ops && stream->ops->on_drain)
        stream->ops->on_drain(stream->owner);
}

static void note_traffic(const struct stream *stream, uint64_t *count, size_t bytes)
{
    *count += bytes;
    if (bytes && stream->ops && stream->ops->on_traffic)
        stream->ops->on_traffic(stream->owner);
}

/* A failed write is left for the reading side to report, after whatever the peer said last. */
static void send_once(struct stream *stream, struct spool *spool)
{
    struct slice bytes = spool_slice(spool);
    ssize_t sent = 0;
    if (bytes.size && !stream->write_error)
        sent = send(stream->fd, bytes.data, bytes.size, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) {
        stream->write_error = errno;
        shutdown(stream->fd, SHUT_RDWR);
    }
    size_t size = sent > 0 ? (size_t)sent : 0;
    note_traffic(stream, &stream->bytes_written, size);
    spool_use(stream->net, spool, stream->write_error ? bytes.size : size);
    stream->blocked = spool_size(spool) > 0;
    if (stream->blocked)
        watch_as_needed(stream);
}

/* Closing a socket that has unread input resets it, which can cost the peer our last bytes. So we send the end of the
 * stream, and read until the peer does too. */
static void end_output(struct stream *stream)
{
    if (!stream->output_ended && stream->tls) {
        SSL_shutdown(stream->tls);
        ERR_clear_error();
        send_once(stream, &stream->sealed);
    }
    stream->output_ended = true;
    shutdown(stream->fd, SHUT_WR);
    if (stream->input_ended)
        stream_close(stream);
}

/* Sends the alert that TLS has made, or WebSocket's closing frame, if the socket has room, and ends the stream. */
static void end_by_layer(struct stream *stream, const char *why)
{
    send_once(stream, stream->tls ? &stream->sealed : &stream->output);
    if (stream->input_ended && !stream->ops)
        stream_close(stream);
    else
        stream_end(stream, why);
}

static void flush(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, flush);
    if (UNLIKELY(stream->websocket))
        stream_websocket_seal(stream);
    if (!connected(stream) || stream->blocked)
        return;
    stream_congested(stream);
    struct error why;
    if (stream->tls && stream->ready && !stream_tls_seal(stream, &why)) {
        end_by_layer(stream, why.text);
        return;
    }
    send_once(stream, stream->tls ? &stream->sealed : &stream->output);
    if (!stream->ready)
        return;
    if (!spool_size(&stream->output))
        spool_use(stream->net, &stream->output, 0);
    else if (!stream->blocked)
        loop_yield(stream->net->loop, &stream->flush, flush);
    if (stream->congested && unsent(stream) < CONGESTED_BLOCKED_BYTES && !stream->input_ended)
        loop_yield(stream->net->loop, &stream->drain, drain);
    if (stream->finishing && !unsent(stream))
        end_output(stream);
}

/* Input */

/* Returns how much of the input is dealt with. */
static size_t offer(struct stream *stream, struct slice input)
{
    if (!stream->ops)
        return input.size;
    if (stream->paused || !input.size)
        return 0;
    stream->offering = true;
    size_t used = stream->ops->on_data(stream->owner, input);
    stream->offering = false;
    if (!stream->ops)
        return input.size;
    ASSERT(used <= input.size);
    return used;
}

static bool input_held(const struct stream *stream)
{
    return spool_size(&stream->input) && (stream->waiting || list_linked(&stream->offer.link));
}

static void offer_kept(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, offer);
    spool_use(stream->net, &stream->input, offer(stream, spool_slice(&stream->input)));
    if (stream->held_end && !input_held(stream))
        stream_end(stream, stream->held_end);
}

static void offer_shared(struct stream *stream)
{
    struct slice input = buf_slice(&stream->net->input);
    size_t used = offer(stream, input);
    if (used == input.size)
        return;
    struct slice rest = slice_of(input.data + used, input.size - used);
    buf_put(rest.size > SMALL_INPUT_BYTES ? spool_open(stream->net, &stream->input) : &stream->input.buf, rest);
}

static void become_ready(struct stream *stream)
{
    stream->ready = true;
    flush_later(stream);
    if (stream->ops && stream->ops->on_ready)
        stream->ops->on_ready(stream->owner);
}

/* Gives the owner what it left before, followed by the bytes that were just appended to `input`. */
static void deliver(struct stream *stream, const struct buf *input)
{
    if (input == &stream->net->input)
        offer_shared(stream);
    else
        offer_kept(&stream->offer);
}

static bool decrypt(struct stream *stream, struct slice ciphertext, struct buf *input, struct error *why)
{
    bool open = stream_tls_open(stream, ciphertext, input, why);
    if (spool_size(&stream->sealed))
        flush_later(stream);
    if (!stream->ready && (SSL_is_init_finished(stream->tls) || input->size))
        become_ready(stream);
    return open;
}

static bool unframe(struct stream *stream, struct buf *input, size_t from, struct error *why)
{
    struct error ignored;
    flush_later(stream);
    if (stream_websocket_open(stream, input, from, why))
        return true;
    stream_websocket_seal(stream);
    if (stream->tls)
        stream_tls_seal(stream, &ignored);
    return false;
}

/* Passes what was just read through TLS and WebSocket. Without TLS, it lies at the end of `input`, not yet counted. */
static void unwrap(struct stream *stream, struct slice received, struct buf *input)
{
    struct error why;
    size_t from = input->size;
    bool open = !stream->tls || decrypt(stream, received, input, &why);
    input->size += stream->tls ? 0 : received.size;
    if (UNLIKELY(stream->websocket))
        open &= unframe(stream, input, from, &why);
    deliver(stream, input);
    if (open || stream->closed)
        return;
    if (input_held(stream)) {
        stream->held_end = xstrdup(why.text);
        watch_as_needed(stream);
    } else {
        end_by_layer(stream, why.text);
    }
}

/* The buffer that new input goes to, holding the kept input. */
static struct buf *gather_input(struct stream *stream)
{
    struct slice kept = spool_slice(&stream->input);
    if (kept.size > SMALL_INPUT_BYTES)
        return &stream->input.buf;
    struct buf *shared = &stream->net->input;
    shared->size = 0;
    buf_put(shared, kept);
    if (stream->input.buf.capacity > SMALL_INPUT_BYTES)
        spool_use(stream->net, &stream->input, kept.size);
    else
        buf_deinit(&stream->input.buf); /* Too small to be of use as a spare. */
    stream->input.used = 0;
    return shared;
}

static void end_by_socket(struct stream *stream, int cause)
{
    if (!cause && stream->write_error != EPIPE)
        cause = stream->write_error;
    stream_end(stream, cause ? strerror(cause) : STREAM_CLOSED_BY_PEER);
}

static void receive(struct stream *stream)
{
    struct buf *input = gather_input(stream);
    struct buf *target = stream->tls ? &stream->net->ciphertext : input;
    ssize_t size = recv(stream->fd, buf_reserve(target, STREAM_READ_BYTES), STREAM_READ_BYTES, 0);
    if (size == 0 || (size < 0 && errno != EAGAIN)) {
        end_by_socket(stream, size ? errno : 0);
        return;
    }
    size_t got = size > 0 ? (size_t)size : 0;
    note_traffic(stream, &stream->bytes_read, got);
    unwrap(stream, slice_of(target->data + target->size, got), input);
}

static void check_paused(struct stream *stream)
{
    if (stream->paused_polls < PAUSED_POLLS) {
        stream->paused_polls++;
        watch_as_needed(stream);
        return;
    }
    struct pollfd state = {.fd = stream->fd, .events = stream->waiting ? 0 : POLLRDHUP};
    if (poll(&state, 1, 0) > 0)
        end_by_socket(stream, state.revents & POLLERR ? ECONNRESET : 0);
}

static void on_event(UNUSED evutil_socket_t fd, short what, void *argument)
{
    struct stream *stream = argument;
    if (stream->dial) {
        dial_check(stream);
        return;
    }
    if ((what & EV_WRITE) && stream->blocked) {
        stream->blocked = false;
        flush_later(stream);
    } else if (what & EV_WRITE) {
        watch_as_needed(stream);
    }
    if (!(what & EV_READ) || stream->input_ended || stream->held_end)
        return;
    if (stream->paused)
        check_paused(stream);
    else if (!list_linked(&stream->offer.link)) /* Kept input goes first, or it could grow without bound. */
        receive(stream);
}

static void offer_again(struct stream *stream)
{
    if (stream->input_ended)
        return;
    if (stream->offering)
        loop_yield(stream->net->loop, &stream->offer, offer_kept);
    else
        loop_defer(stream->net->loop, &stream->offer, offer_kept);
}

void stream_resume(struct stream *stream)
{
    bool narrowed = stream->paused_polls == PAUSED_POLLS;
    stream->paused = stream->waiting = false;
    stream->paused_polls = 0;
    if (narrowed)
        watch_as_needed(stream);
    offer_again(stream);
}

void stream_pause(struct stream *stream)
{
    if (stream->waiting)
        stream_resume(stream); /* Starts afresh, to notice a close that the wait passed over. */
    stream->paused = true;
}

void stream_wait(struct stream *stream)
{
    stream->paused = stream->waiting = true;
}

/* Life cycle */

void stream_connected(struct stream *stream)
{
    watch_as_needed(stream);
    if (!stream->tls)
        become_ready(stream);
    else if (stream->outgoing)
        unwrap(stream, SLICE(""), gather_input(stream));
}

static void start(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, start);
    if (stream->dial)
        dial_start(stream);
    else
        stream_connected(stream);
}

void stream_start(struct stream *stream, SSL *tls, const struct stream_ops *ops, void *owner)
{
    if (stream->ops) {
        stream_adopt(stream, ops, owner);
        return;
    }
    if (tls)
        stream_tls_attach(stream, tls);
    stream->ops = ops;
    stream->owner = owner;
    loop_defer(stream->net->loop, &stream->start, start);
}

void stream_adopt(struct stream *stream, const struct stream_ops *ops, void *owner)
{
    ASSERT(stream->ops);
    stream->ops = ops;
    stream->owner = owner;
    offer_again(stream);
}

void stream_free(struct stream *stream)
{
    list_remove(&stream->link);
    task_cancel(&stream->reap);
    SSL_free(stream->tls);
    stream_websocket_free(stream->websocket);
    buf_deinit(&stream->unframed.buf);
    free(stream->held_end);
    buf_deinit(&stream->input.buf);
    buf_deinit(&stream->output.buf);
    buf_deinit(&stream->sealed.buf);
    free(stream);
}

static void reap(struct task *task)
{
    stream_free(CONTAINER_OF(task, struct stream, reap));
}

void stream_close(struct stream *stream)
{
    if (stream->closed)
        return;
    stream->closed = stream->input_ended = true;
    stream->ops = NULL;
    if (stream->dial)
        dial_cancel(stream);
    stream_drop_socket(stream);
    task_cancel(&stream->start);
    task_cancel(&stream->offer);
    task_cancel(&stream->flush);
    task_cancel(&stream->drain);
    timer_stop(&stream->linger);
    loop_defer(stream->net->loop, &stream->reap, reap);
}

static void on_linger_end(struct timer *timer)
{
    stream_close(CONTAINER_OF(timer, struct stream, linger));
}

void stream_finish(struct stream *stream)
{
    if (stream->finishing)
        return;
    if (!stream->ops || (!stream->ready && (stream->input_ended || !unsent(stream)))) {
        stream_close(stream);
        return;
    }
    stream->ops = NULL;
    stream->finishing = true;
    stream_resume(stream);
    flush_later(stream);
    timer_start(stream->net->loop, &stream->linger, LINGER_MS, on_linger_end);
}

uint64_t stream_bytes_read(const struct stream *stream)
{
    return stream->bytes_read;
}

uint64_t stream_bytes_written(const struct stream *stream)
{
    return stream->bytes_written;
}

SSL *stream_tls(const struct stream *stream)
{
    return stream->tls;
}

struct endpoint stream_peer(const struct stream *stream)
{
    return stream->peer;
}

struct endpoint stream_local(const struct stream *stream)
{
    return endpoint_of_socket(stream->fd);
}

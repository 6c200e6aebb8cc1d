/* Outgoing connections: resolves the name, then tries its addresses in turn. */
#include "common/stream_private.h"
#include "common/worker.h"

#include <errno.h>
#include <event2/event.h>
#include <netdb.h>
#include <stdatomic.h>
#include <stdlib.h>

/* How long a silent address may hold up the next one. The last has as long as the stream's owner allows. */
enum { ATTEMPT_MS = 2000 };

struct dial {
    struct job job;
    struct stream *stream;
    char *host;
    uint16_t port;
    bool resolving;
    bool uncertain; /* An address failed otherwise than by refusing. */
    atomic_bool cancelled;
    int unresolved; /* From getaddrinfo. */
    struct addrinfo *addresses;
    const struct addrinfo *next;
};

struct stream *stream_connect(struct net *net, const char *host, uint16_t port)
{
    struct stream *stream = stream_new(net, -1);
    stream->outgoing = true;
    stream->dial = xcalloc(1, sizeof *stream->dial);
    stream->dial->stream = stream;
    stream->dial->host = xstrdup(host);
    stream->dial->port = port;
    return stream;
}

static void dial_free(struct dial *dial)
{
    if (dial->addresses)
        freeaddrinfo(dial->addresses);
    free(dial->host);
    free(dial);
}

void dial_cancel(struct stream *stream)
{
    struct dial *dial = stream->dial;
    stream->dial = NULL;
    timer_stop(&stream->deadline);
    if (dial->resolving)
        dial->cancelled = true;
    else
        dial_free(dial);
}

static void give_up(struct stream *stream, const char *why)
{
    dial_cancel(stream);
    stream_end(stream, why);
}

static void on_attempt_timeout(struct timer *timer);

/* `cause` is why the previous attempt failed, or 0 before the first. */
static void try_next(struct stream *stream, int cause)
{
    struct dial *dial = stream->dial;
    timer_stop(&stream->deadline);
    for (;;) {
        stream_drop_socket(stream);
        dial->uncertain |= cause && cause != ECONNREFUSED;
        const struct addrinfo *address = dial->next;
        if (!address)
            break;
        dial->next = address->ai_next;
        stream->peer = endpoint_of(address->ai_addr);
        stream->fd = net_socket(address->ai_family);
        if (stream->fd >= 0 &&
            (connect(stream->fd, address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS)) {
            stream_watch(stream, EV_WRITE);
            if (dial->next)
                timer_start(stream->net->loop, &stream->deadline, ATTEMPT_MS, on_attempt_timeout);
            return;
        }
        cause = errno;
    }
    stream->refused = !dial->uncertain;
    give_up(stream, strerror(cause));
}

bool stream_refused(const struct stream *stream)
{
    return stream->refused;
}

static void on_attempt_timeout(struct timer *timer)
{
    try_next(CONTAINER_OF(timer, struct stream, deadline), ETIMEDOUT);
}

void dial_check(struct stream *stream)
{
    int cause = 0;
    getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    /* With nothing listening on a local port, the kernel may pick that very port and connect the socket to itself. */
    struct endpoint local = endpoint_of_socket(stream->fd);
    if (!cause && local.port == stream->peer.port && strcmp(local.host, stream->peer.host) == 0)
        cause = ECONNREFUSED;
    if (cause) {
        try_next(stream, cause);
        return;
    }
    dial_cancel(stream);
    stream_connected(stream);
}

static void resolve(struct job *job)
{
    struct dial *dial = CONTAINER_OF(job, struct dial, job);
    if (!dial->cancelled)
        dial->unresolved = net_resolve(dial->host, dial->port, 0, &dial->addresses);
}

static void on_resolved(struct job *job)
{
    struct dial *dial = CONTAINER_OF(job, struct dial, job);
    dial->resolving = false;
    dial->next = dial->addresses;
    if (dial->cancelled)
        dial_free(dial);
    else if (dial->unresolved)
        give_up(dial->stream, gai_strerror(dial->unresolved));
    else
        try_next(dial->stream, 0);
}

void dial_start(struct stream *stream)
{
    struct dial *dial = stream->dial;
    if (net_resolve(dial->host, dial->port, AI_NUMERICHOST, &dial->addresses) == 0) {
        on_resolved(&dial->job);
        return;
    }
    dial->resolving = true;
    dial->job = (struct job){.work = resolve, .done = on_resolved};
    worker_submit(stream->net->resolver, &dial->job);
}

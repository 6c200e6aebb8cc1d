#include "common/sockets.h"
#include "common/stream_private.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

enum { ACCEPTS_PER_PASS = 128, ACCEPT_PAUSE_MS = 100, BACKLOG = 65535 /* The kernel lowers it to its own limit. */ };

struct listener {
    struct net *net;
    int fd; /* -1 once freed by its owner. */
    uint16_t port;
    struct event *event;
    struct timer pause;
    struct task reap;
    void (*on_accept)(void *owner, struct stream *stream);
    void *owner;
};

static void start_accepting(struct timer *timer)
{
    struct listener *listener = CONTAINER_OF(timer, struct listener, pause);
    if (event_add(listener->event, NULL) != 0)
        timer_start(listener->net->loop, timer, ACCEPT_PAUSE_MS, start_accepting);
}

static void on_acceptable(UNUSED evutil_socket_t listening, UNUSED short what, void *argument)
{
    struct listener *listener = argument;
    for (int i = 0; i < ACCEPTS_PER_PASS && listener->fd >= 0; i++) {
        struct sockaddr_storage peer = {0};
        int fd =
            accept4(listener->fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
                event_del(listener->event);
                timer_start(listener->net->loop, &listener->pause, ACCEPT_PAUSE_MS, start_accepting);
            }
            return;
        }
        struct stream *stream = stream_new(listener->net, fd);
        stream->peer = endpoint_of((struct sockaddr *)&peer);
        listener->on_accept(listener->owner, stream);
    }
}

/* A listening socket, or minus the errno value. */
static int listen_at(const struct addrinfo *address)
{
    int fd = net_socket(address->ai_family);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, BACKLOG) == 0)
        return fd;
    int cause = errno;
    close(fd);
    return -cause;
}

/* Takes the first address that this machine has, trying those of one family before the rest. */
static int listen_at_one(const struct addrinfo *addresses, int preferred_family)
{
    int result = -EADDRNOTAVAIL;
    for (int round = 0; round < 2; round++) {
        for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
            if ((address->ai_family == preferred_family) != (round == 0))
                continue;
            result = listen_at(address);
            if (result != -EADDRNOTAVAIL && result != -EAFNOSUPPORT)
                return result;
        }
    }
    return result;
}

int sockets_listen(const char *address, uint16_t port, struct error *error)
{
    struct addrinfo *addresses;
    int unresolved = net_resolve(address, port, AI_PASSIVE, &addresses);
    int fd = -1;
    if (!unresolved) {
        fd = listen_at_one(addresses, address ? AF_INET : AF_INET6); /* The IPv6 wildcard takes IPv4 too. */
        freeaddrinfo(addresses);
    }
    if (fd >= 0)
        return fd;
    error_set(error, 0, "cannot listen on port %u of %s: %s", port, address ? address : "every interface",
              unresolved ? gai_strerror(unresolved) : strerror(-fd));
    return -1;
}

struct endpoint sockets_peer(int fd)
{
    struct sockaddr_storage peer = {0};
    getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
    return endpoint_of((struct sockaddr *)&peer);
}

static void finish_at_once(void *stream)
{
    stream_finish(stream);
}

static void close_at_end(void *stream, UNUSED const char *why)
{
    stream_close(stream);
}

void sockets_linger(struct net *net, int fd)
{
    static const struct stream_ops ops = {.on_ready = finish_at_once, .on_end = close_at_end};
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return;
    struct stream *stream = stream_new(net, copy);
    stream_start(stream, NULL, &ops, stream);
}

struct listener *listener_new(struct net *net, const char *address, uint16_t port,
                              void (*on_accept)(void *owner, struct stream *stream), void *owner, struct error *error)
{
    int fd = sockets_listen(address, port, error);
    if (fd < 0)
        return NULL;
    struct listener *listener = xmalloc(sizeof *listener);
    *listener = (struct listener){
        .net = net, .fd = fd, .port = endpoint_of_socket(fd).port, .on_accept = on_accept, .owner = owner};
    listener->event = event_new(loop_base(net->loop), fd, EV_READ | EV_PERSIST, on_acceptable, listener);
    ASSERT(listener->event);
    start_accepting(&listener->pause);
    return listener;
}

uint16_t listener_port(const struct listener *listener)
{
    return listener->port;
}

static void reap(struct task *task)
{
    free(CONTAINER_OF(task, struct listener, reap));
}

void listener_free(struct listener *listener)
{
    if (!listener)
        return;
    timer_stop(&listener->pause);
    event_free(listener->event);
    close(listener->fd);
    listener->fd = -1;
    loop_defer(listener->net->loop, &listener->reap, reap); /* This may be inside on_accept. */
}

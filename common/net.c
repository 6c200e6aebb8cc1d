#include "common/stream_private.h"
#include "common/worker.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>

enum { SPARE_BYTES = 8 * 1024 * 1024, SPARE_LIFE_MS = 2000, IPV4_IN_IPV6_AT = 12 };

struct net *net_new(struct loop *loop)
{
    struct net *net = xcalloc(1, sizeof *net);
    net->loop = loop;
    net->resolver = worker_new(loop, "resolver");
    list_init(&net->streams);
    return net;
}

static void free_spares(struct timer *timer)
{
    struct net *net = CONTAINER_OF(timer, struct net, spare_expiry);
    while (net->spare_count)
        buf_deinit(&net->spares[--net->spare_count]);
    net->spare_bytes = 0;
}

void net_free(struct net *net)
{
    if (!net)
        return;
    for (struct list *link; (link = list_pop(&net->streams));) {
        struct stream *stream = CONTAINER_OF(link, struct stream, link);
        stream_close(stream);
        stream_free(stream);
    }
    worker_free(net->resolver);
    timer_stop(&net->spare_expiry);
    free_spares(&net->spare_expiry);
    buf_deinit(&net->input);
    buf_deinit(&net->ciphertext);
    BIO_meth_free(net->bio_method);
    free(net);
}

struct buf *spool_open(struct net *net, struct spool *spool)
{
    if (!spool->buf.data && net->spare_count) {
        spool->buf = net->spares[--net->spare_count];
        net->spare_bytes -= spool->buf.capacity;
    }
    return &spool->buf;
}

static void keep_spare(struct net *net, struct buf spare)
{
    if (!spare.data || net->spare_count == NET_SPARES || net->spare_bytes + spare.capacity > SPARE_BYTES) {
        buf_deinit(&spare);
        return;
    }
    spare.size = 0;
    net->spares[net->spare_count++] = spare;
    net->spare_bytes += spare.capacity;
    if (!timer_pending(&net->spare_expiry))
        timer_start(net->loop, &net->spare_expiry, SPARE_LIFE_MS, free_spares);
}

void spool_use(struct net *net, struct spool *spool, size_t size)
{
    spool->used += size;
    if (!spool_size(spool)) {
        keep_spare(net, spool->buf);
        *spool = (struct spool){0};
    } else if (spool->used >= spool_size(spool)) {
        buf_drop(&spool->buf, spool->used);
        spool->used = 0;
    }
}

struct endpoint endpoint_of(const struct sockaddr *address)
{
    struct endpoint endpoint = {0};
    const uint8_t *ipv4 = NULL;
    if (address->sa_family == AF_INET) {
        const struct sockaddr_in *in = (const void *)address;
        endpoint.port = ntohs(in->sin_port);
        ipv4 = (const uint8_t *)&in->sin_addr;
    } else if (address->sa_family == AF_INET6) {
        const struct sockaddr_in6 *in = (const void *)address;
        endpoint.port = ntohs(in->sin6_port);
        endpoint.loopback = IN6_IS_ADDR_LOOPBACK(&in->sin6_addr);
        if (IN6_IS_ADDR_V4MAPPED(&in->sin6_addr))
            ipv4 = &in->sin6_addr.s6_addr[IPV4_IN_IPV6_AT];
        else
            inet_ntop(AF_INET6, &in->sin6_addr, endpoint.host, sizeof endpoint.host);
    }
    if (ipv4) {
        endpoint.loopback = ipv4[0] == IN_LOOPBACKNET;
        inet_ntop(AF_INET, ipv4, endpoint.host, sizeof endpoint.host);
    }
    return endpoint;
}

struct endpoint endpoint_of_socket(int fd)
{
    struct sockaddr_storage local = {0};
    getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof local});
    return endpoint_of((struct sockaddr *)&local);
}

int net_socket(int family)
{
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)); /* Accepted sockets inherit it. */
    return fd;
}

int net_resolve(const char *host, uint16_t port, int flags, struct addrinfo **out)
{
    char service[sizeof "65535"];
    (void)snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    return getaddrinfo(host, service, &hints, out);
}

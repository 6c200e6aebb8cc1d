/* Feeds a running node what a holder of the cookie might send after the handshake. The first byte picks the kind of
 * link, whose hellos are supplied. This file stands in for common/stream, so there are no sockets. */
#include "cluster/identity.h"
#include "cluster/link.h"
#include "cluster/wire.h"

#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

enum { CLUSTER = 1, SELF = 2, PEER = 3, THIRD = 4, MAX_STREAMS = 3 };

/* The kinds of link besides the roles. In ROLE_DETOUR the node is at the end of one. */
enum { NO_HELLO = 0, RELAYED = ROLE_DETOUR + 1, KINDS };

struct stream {
    const struct stream_ops *ops; /* NULL once closed. */
    void *owner;
    struct buf output;
    bool paused;
};

struct listener {
    void (*on_accept)(void *owner, struct stream *stream);
    void *owner;
};

struct net {
    struct listener listener;
    struct stream accepted[MAX_STREAMS], dialled;
    size_t count;
};

struct net *net_new(UNUSED struct loop *loop)
{
    return xcalloc(1, sizeof(struct net));
}

void net_free(struct net *net)
{
    free(net);
}

struct listener *listener_new(struct net *net, UNUSED const char *address, UNUSED uint16_t port,
                              void (*on_accept)(void *owner, struct stream *stream), void *owner,
                              UNUSED struct error *error)
{
    net->listener = (struct listener){on_accept, owner};
    return &net->listener;
}

uint16_t listener_port(UNUSED const struct listener *listener)
{
    return CLUSTER_DEFAULT_PORT;
}

void listener_free(struct listener *listener)
{
    listener->on_accept = NULL;
}

/* It never connects. */
struct stream *stream_connect(struct net *net, UNUSED const char *host, UNUSED uint16_t port)
{
    return &net->dialled;
}

void stream_start(struct stream *stream, SSL *tls, const struct stream_ops *ops, void *owner)
{
    SSL_free(tls);
    *stream = (struct stream){.ops = ops, .owner = owner};
}

void stream_adopt(struct stream *stream, const struct stream_ops *ops, void *owner)
{
    stream->ops = ops;
    stream->owner = owner;
}

void stream_close(struct stream *stream)
{
    stream->ops = NULL;
    buf_deinit(&stream->output);
}

void stream_finish(struct stream *stream)
{
    stream_close(stream);
}

struct buf *stream_output(struct stream *stream)
{
    ASSERT(stream->ops);
    return &stream->output;
}

void stream_pause(struct stream *stream)
{
    stream->paused = true;
}

void stream_resume(struct stream *stream)
{
    stream->paused = false;
}

bool stream_congested(UNUSED struct stream *stream)
{
    return false;
}

bool stream_refused(UNUSED const struct stream *stream)
{
    return false;
}

uint64_t stream_bytes_read(UNUSED const struct stream *stream)
{
    return 0;
}

SSL *stream_tls(UNUSED const struct stream *stream)
{
    return NULL;
}

struct endpoint stream_peer(UNUSED const struct stream *stream)
{
    return (struct endpoint){"peer", 1, .loopback = true};
}

static void feed(struct stream *stream, struct slice data)
{
    size_t used = stream->ops && !stream->paused ? stream->ops->on_data(stream->owner, data) : 0;
    ASSERT(used <= data.size);
}

static struct stream *arrive(struct net *net, uint64_t node, int kind)
{
    struct stream *stream = &net->accepted[net->count++];
    net->listener.on_accept(net->listener.owner, stream);
    stream->ops->on_ready(stream->owner);
    if (kind == NO_HELLO)
        return stream;
    struct hello hello = {.protocol = WIRE_PROTOCOL,
                          .role = kind == RELAYED ? ROLE_DETOUR : (enum link_role)kind,
                          .cluster = CLUSTER,
                          .node = node,
                          .incarnation = 1,
                          .target = kind == RELAYED ? THIRD : SELF,
                          .address = {"peer", 1},
                          .via = kind == RELAYED ? SELF : THIRD};
    struct buf frame = {0};
    size_t opened_at = buf_open_length(&frame);
    buf_u8(&frame, FRAME_HELLO);
    hello_encode(&hello, &frame);
    buf_close_length(&frame, opened_at);
    feed(stream, buf_slice(&frame));
    buf_deinit(&frame);
    ASSERT(stream->ops);
    return stream;
}

static void run_node(const char *dir, int kind, struct slice input)
{
    struct loop *loop = loop_new();
    struct net *net = net_new(loop);
    struct log log = {stderr, .level = LOG_LEVEL_NONE};
    struct error error;
    struct cluster *cluster = cluster_open(
        &(struct cluster_config){.loop = loop, .net = net, .log = &log, .data_dir = dir, .name = "n@self"}, &error);
    ASSERT(cluster);
    arrive(net, THIRD, ROLE_CONTROL);
    if (kind == ROLE_BULK || kind == RELAYED)
        arrive(net, PEER, ROLE_CONTROL);
    struct stream *stream = arrive(net, PEER, kind);
    /* The node would hold bulk frames back until it is ready. */
    if (kind == ROLE_BULK || kind == ROLE_DETOUR)
        link_release(stream->owner);
    feed(stream, input);
    loop_pass(loop, 0);
    cluster_free(cluster);
    net_free(net);
    loop_free(loop);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char dir[] = "/dev/shm/warren-fuzz-XXXXXX", file[sizeof dir + sizeof "/identity"];
    struct identity identity = {.node = SELF,
                                .cluster = CLUSTER,
                                .standing = STANDING_MEMBER,
                                .ram = true,
                                .peers = {3, {{SELF, {"self", 1}}, {PEER, {"peer", 1}}, {THIRD, {"peer", 1}}}}};
    struct error error;
    bool saved = mkdtemp(dir) && identity_save(dir, &identity, &error);
    ASSERT(saved);

    struct cursor c = cursor_over(slice_of(data, size));
    int kind = cursor_u8(&c) % KINDS;
    run_node(dir, kind, cursor_rest(&c));

    (void)snprintf(file, sizeof file, "%s/identity", dir);
    unlink(file);
    rmdir(dir);
    return 0;
}

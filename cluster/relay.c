#include "cluster/relay.h"

#include "cluster/peer.h"

#include <stdlib.h>

struct relay_end {
    struct relay *relay;
    uint64_t node;
    struct stream *stream;
    struct relay_end *other;
};

struct relay {
    struct list item;
    struct relay_end dialler, target;
};

static void relay_close(struct relay *relay)
{
    stream_close(relay->dialler.stream);
    stream_close(relay->target.stream);
    list_remove(&relay->item);
    free(relay);
}

static size_t on_data(void *owner, struct slice data)
{
    const struct relay_end *end = owner;
    buf_put(stream_output(end->other->stream), data);
    if (stream_congested(end->other->stream))
        stream_pause(end->stream);
    return data.size;
}

static void on_drain(void *owner)
{
    const struct relay_end *end = owner;
    stream_resume(end->other->stream);
}

static void on_end(void *owner, UNUSED const char *why)
{
    const struct relay_end *end = owner;
    relay_close(end->relay);
}

/* NULL unless it has a control link. */
static const struct peer *linked_peer(const struct cluster *cluster, uint64_t node)
{
    const struct peer *peer = peer_find(cluster, node);
    return peer && peer->control ? peer : NULL;
}

/* Also closes the relay between these two, if there is one. */
static void close_stale(struct cluster *cluster, uint64_t dialler, uint64_t target)
{
    for (struct list *item = cluster->relays.next, *next; item != &cluster->relays; item = next) {
        struct relay *relay = CONTAINER_OF(item, struct relay, item);
        next = item->next;
        if ((relay->dialler.node == dialler && relay->target.node == target) ||
            !linked_peer(cluster, relay->dialler.node) || !linked_peer(cluster, relay->target.node))
            relay_close(relay);
    }
}

void relays_review(struct cluster *cluster)
{
    close_stale(cluster, 0, 0);
}

bool relay_open(struct cluster *cluster, struct link *link, const struct hello *hello)
{
    static const struct stream_ops ops = {.on_data = on_data, .on_drain = on_drain, .on_end = on_end};
    const struct peer *target = linked_peer(cluster, hello->target);
    if (!target || !linked_peer(cluster, hello->node))
        return false;
    close_stale(cluster, hello->node, hello->target);

    struct stream *stream = stream_connect(cluster->net, target->address.host, target->address.port);
    struct link *onward = link_new(cluster->loop, stream, &cluster->psk, NULL, NULL);
    hello_encode(hello, link_begin_frame(onward, FRAME_HELLO));
    link_end(onward);

    struct relay *relay = xmalloc(sizeof *relay);
    *relay = (struct relay){.dialler = {relay, hello->node, link->stream, &relay->target},
                            .target = {relay, hello->target, stream, &relay->dialler}};
    list_push(&cluster->relays, &relay->item);
    link_give_up_stream(link, &ops, &relay->dialler);
    link_give_up_stream(onward, &ops, &relay->target);
    return true;
}

/* Defines what common/stream.h and cluster/psk.h declare: ordered connections between machines, with no TLS.
 * Bytes are delayed and split at random, and wait while their direction is cut. Include it in one file. */
#pragma once
#include "cluster/psk.h"
#include "tests/sim/sim.h"

enum { CONNECT_RETRY_US = 250000 };

struct packet {
    uint64_t due_us;
    size_t size; /* Zero ends the stream. */
};

struct listener {
    struct machine *machine;
    void (*on_accept)(void *owner, struct stream *stream);
    void *owner;
};

struct stream {
    struct list link;
    struct sim_node *here, *there;
    struct stream *peer; /* NULL before it connects, and once the other end is gone. */
    const struct stream_ops *ops;
    void *owner;
    struct buf output, input;
    size_t arrived; /* Of the input. The rest is in `packets`. */
    struct ring packets;
    uint64_t connect_us, bytes_read;
    enum { STREAM_DIALLING, STREAM_UNACCEPTED, STREAM_OPEN, STREAM_ENDED } state;
    bool paused, congested, refused, closed;
    struct task flush, offer, reap;
};

SSL *psk_connection(UNUSED struct psk *psk)
{
    return NULL;
}

bool psk_mismatched(UNUSED const SSL *connection)
{
    return false;
}

void psk_deinit(UNUSED struct psk *psk)
{
}

static void machine_wake(struct machine *machine, uint64_t due_us)
{
    machine->due_us = min_u64(machine->due_us, due_us);
}

static uint64_t arrival_us(void)
{
    return sim.now_us + 20 + sim_below(sim_one_in(sim.spike_one_in) ? 80 * MS : sim.latency_us);
}

static struct packet *packet_at(const struct stream *stream, size_t index)
{
    return RING_AT(&stream->packets, struct packet, index);
}

static void post_packet(struct stream *to, size_t size)
{
    struct packet packet = {arrival_us(), size};
    *RING_PUSH(&to->packets, struct packet) = packet;
    machine_wake(&to->here->machine, packet.due_us);
}

static struct stream *stream_between(struct sim_node *here, struct sim_node *there)
{
    struct stream *stream = xcalloc(1, sizeof *stream);
    stream->here = here;
    stream->there = there;
    list_push(&here->machine.streams, &stream->link);
    return stream;
}

struct listener *listener_new(UNUSED struct net *net, UNUSED const char *address, UNUSED uint16_t port,
                              void (*on_accept)(void *owner, struct stream *stream), void *owner,
                              UNUSED struct error *error)
{
    struct listener *listener = xmalloc(sizeof *listener);
    *listener = (struct listener){&sim.current->machine, on_accept, owner};
    return listener->machine->listener = listener;
}

uint16_t listener_port(UNUSED const struct listener *listener)
{
    return CLUSTER_DEFAULT_PORT;
}

void listener_free(struct listener *listener)
{
    listener->machine->listener = NULL;
    free(listener);
}

/* Hosts are named h0, h1 and so on. */
struct stream *stream_connect(UNUSED struct net *net, const char *host, UNUSED uint16_t port)
{
    struct stream *stream = stream_between(sim.current, &sim.nodes[host[1] - '0']);
    stream->connect_us = arrival_us();
    return stream;
}

void stream_start(struct stream *stream, UNUSED SSL *tls, const struct stream_ops *ops, void *owner)
{
    stream->ops = ops;
    stream->owner = owner;
}

static void stream_flush(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, flush);
    if (stream->state == STREAM_DIALLING)
        return;
    if (stream->peer && stream->output.size) {
        size_t first = sim_one_in(16) ? sim_below(stream->output.size) : 0;
        buf_put(&stream->peer->input, buf_slice(&stream->output));
        if (first)
            post_packet(stream->peer, first);
        post_packet(stream->peer, stream->output.size - first);
    }
    stream->output.size = 0;
}

struct buf *stream_output(struct stream *stream)
{
    loop_flush(&stream->here->machine.loop, &stream->flush, stream_flush);
    return &stream->output;
}

static bool stream_full(const struct stream *stream)
{
    const struct stream *peer = stream->peer;
    size_t unread = peer ? peer->input.size - (peer->paused ? 0 : peer->arrived) : 0;
    return stream->output.size + unread >= sim.congested_bytes;
}

bool stream_congested(struct stream *stream)
{
    return stream->congested |= stream_full(stream);
}

static void stream_offer(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, offer);
    if (stream->paused || !stream->arrived || stream->state != STREAM_OPEN)
        return;
    size_t used = stream->ops->on_data(stream->owner, slice_of(stream->input.data, stream->arrived));
    buf_drop(&stream->input, used);
    stream->arrived -= used;
    if (stream->peer && stream->peer->congested)
        machine_wake(&stream->there->machine, arrival_us());
}

void stream_pause(struct stream *stream)
{
    stream->paused = true;
}

void stream_resume(struct stream *stream)
{
    stream->paused = false;
    if (stream->peer && stream->peer->congested)
        machine_wake(&stream->there->machine, arrival_us());
    if (!stream->closed)
        loop_defer(&stream->here->machine.loop, &stream->offer, stream_offer);
}

void stream_adopt(struct stream *stream, const struct stream_ops *ops, void *owner)
{
    stream_start(stream, NULL, ops, owner);
    loop_defer(&stream->here->machine.loop, &stream->offer, stream_offer);
}

/* Loses some of what has not yet arrived. */
static void lose_packets(struct stream *to)
{
    struct ring kept = {0};
    for (size_t i = 0, count = sim_below(to->packets.count + 1); i < count; i++)
        *RING_PUSH(&kept, struct packet) = *packet_at(to, i);
    ring_deinit(&to->packets);
    to->packets = kept;
}

static void stream_part(struct stream *stream, bool lossy, bool noticed)
{
    struct stream *peer = stream->peer;
    if (!peer)
        return;
    stream->peer = peer->peer = NULL;
    if (lossy)
        lose_packets(peer);
    if (noticed)
        post_packet(peer, 0);
}

static void stream_reap(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, reap);
    list_remove(&stream->link);
    buf_deinit(&stream->output);
    buf_deinit(&stream->input);
    ring_deinit(&stream->packets);
    free(stream);
}

void stream_close(struct stream *stream)
{
    if (stream->closed)
        return;
    stream->closed = true;
    stream->state = STREAM_ENDED;
    stream_part(stream, false, true);
    task_cancel(&stream->flush);
    task_cancel(&stream->offer);
    loop_defer(&stream->here->machine.loop, &stream->reap, stream_reap);
}

void stream_finish(struct stream *stream)
{
    stream_flush(&stream->flush);
    stream_close(stream);
}

bool stream_refused(const struct stream *stream)
{
    return stream->refused;
}

uint64_t stream_bytes_read(const struct stream *stream)
{
    return stream->bytes_read;
}

SSL *stream_tls(UNUSED const struct stream *stream)
{
    return NULL;
}

struct endpoint stream_peer(const struct stream *stream)
{
    return (struct endpoint){.host = {'h', (char)('0' + stream->there->index)}};
}

static void stream_end(struct stream *stream, const char *why)
{
    stream->state = STREAM_ENDED;
    stream->ops->on_end(stream->owner, why);
}

static void stream_become_ready(struct stream *stream)
{
    stream->state = STREAM_OPEN;
    stream_output(stream);
    if (stream->ops->on_ready)
        stream->ops->on_ready(stream->owner);
}

static void stream_dial(struct stream *stream)
{
    struct sim_node *here = stream->here, *there = stream->there;
    if (!there->machine.powered || sim.cut[here->index][there->index] || sim.cut[there->index][here->index]) {
        stream->connect_us = sim.now_us + CONNECT_RETRY_US;
    } else if (!there->machine.listener) {
        stream->refused = true;
        stream_end(stream, "connection refused");
    } else {
        stream->peer = stream_between(there, here);
        stream->peer->peer = stream;
        stream->peer->state = STREAM_UNACCEPTED;
        machine_wake(&there->machine, stream->peer->connect_us = arrival_us());
        stream_become_ready(stream);
    }
}

static uint64_t stream_due_us(const struct stream *stream)
{
    if (stream->state < STREAM_OPEN)
        return stream->connect_us;
    if (stream->state == STREAM_ENDED)
        return NEVER;
    if (stream->congested && !stream_full(stream))
        return sim.now_us;
    bool coming = stream->packets.count && !sim.cut[stream->there->index][stream->here->index];
    return coming ? packet_at(stream, 0)->due_us : NEVER;
}

static void stream_receive(struct stream *stream)
{
    if (stream->congested && !stream_full(stream)) {
        stream->congested = false;
        if (stream->ops->on_drain)
            stream->ops->on_drain(stream->owner);
        return;
    }
    size_t before = stream->arrived;
    for (; stream_due_us(stream) <= sim.now_us && packet_at(stream, 0)->size; ring_pop(&stream->packets))
        stream->arrived += packet_at(stream, 0)->size;
    stream->bytes_read += stream->arrived - before;
    if (stream->arrived == before)
        stream_end(stream, "closed by the peer");
    else
        stream_offer(&stream->offer);
}

static void net_pass(struct machine *machine)
{
    list_each(link, &machine->streams) {
        struct stream *stream = CONTAINER_OF(link, struct stream, link);
        if (stream_due_us(stream) > sim.now_us)
            continue;
        if (stream->state == STREAM_DIALLING) {
            stream_dial(stream);
        } else if (stream->state == STREAM_UNACCEPTED) {
            machine->listener->on_accept(machine->listener->owner, stream);
            if (!stream->closed)
                stream_become_ready(stream);
        } else {
            stream_receive(stream);
        }
    }
}

/* Breaks one connection at random, as a middlebox might. Its two ends find out at different times. */
static void net_reset_one(struct machine *machine, const struct sim_node *there)
{
    struct stream *chosen = NULL;
    size_t count = 0;
    list_each(link, &machine->streams) {
        struct stream *stream = CONTAINER_OF(link, struct stream, link);
        if (stream->peer && stream->there == there && sim_one_in(++count))
            chosen = stream;
    }
    if (!chosen)
        return;
    stream_part(chosen, true, true);
    lose_packets(chosen);
    post_packet(chosen, 0);
}

#include "broker/programs/warren-perf/consumer.h"

#include "broker/programs/warren-perf/topology.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static struct consumer *consumer_of(struct client *client)
{
    return CONTAINER_OF(client, struct consumer, client);
}

/* With more consumers than queues, each has one queue. */
static uint64_t queue_at(const struct consumer *c, uint64_t place)
{
    const struct options *o = c->run->options;
    return o->consumers > o->queues ? c->index % o->queues : c->index + place * o->consumers;
}

/* The same choices in every run, so that two brokers get the same load. */
static uint64_t roll(struct consumer *c, uint64_t sides)
{
    c->dice = c->dice * UINT64_C(6364136223846793005) + 1;
    return (c->dice >> 32) * sides >> 32;
}

static void commit(struct consumer *c)
{
    c->uncommitted = 0;
    client_send(&c->client, &(struct method){.id = TX_COMMIT});
}

static void count_settled(struct consumer *c, uint64_t count)
{
    uint64_t size = c->run->options->ctxsize;
    if (size && (c->uncommitted += count) >= size)
        commit(c);
}

static void ack(struct consumer *c, uint64_t tag, uint64_t count)
{
    method_put_inline(stream_output(c->client.stream), CLIENT_CHANNEL, BASIC_ACK,
                      &(struct method){.delivery_tag = tag, .multiple = count > 1});
    count_settled(c, count);
}

static void ack_held(struct consumer *c)
{
    if (c->run->options->multi_ack_every && c->held_count) {
        ack(c, c->held[c->held_count - 1], c->held_count);
        c->held_count = 0;
    }
    while (c->held_count) {
        uint64_t *chosen = &c->held[roll(c, c->held_count)];
        ack(c, *chosen, 1);
        *chosen = c->held[--c->held_count];
    }
}

/* False if the message went back to its queue. */
static bool settle(struct consumer *c, uint64_t tag)
{
    const struct options *o = c->run->options;
    if (o->autoack)
        return true;
    if (o->nack_percent && roll(c, 100) < o->nack_percent) {
        method_put_inline(stream_output(c->client.stream), CLIENT_CHANNEL, BASIC_NACK,
                          &(struct method){.delivery_tag = tag, .requeue = o->requeue});
        count_settled(c, 1);
        /* Or the last messages of a run would wait for a commit that never comes. */
        if (o->requeue && c->uncommitted)
            commit(c);
        return !o->requeue;
    }
    if (!c->held) {
        ack(c, tag, 1);
        return true;
    }
    c->held[c->held_count++] = tag;
    if (c->held_count == o->multi_ack_every + o->shuffle_acks)
        ack_held(c);
    return true;
}

static void get(struct timer *timer)
{
    struct consumer *c = CONTAINER_OF(timer, struct consumer, poll);
    c->polled = (c->polled + 1) % c->queue_count;
    struct name queue = topology_queue(c->run, queue_at(c, c->polled));
    client_send(&c->client,
                &(struct method){.id = BASIC_GET, .queue = slice_from(queue.text), .no_ack = c->run->options->autoack});
}

static void poll_again(struct consumer *c)
{
    uint64_t pause_ms = c->run->options->polling_interval_ms;
    if (pause_ms)
        timer_start(c->run->clients.loop, &c->poll, pause_ms, get);
    else
        get(&c->poll);
}

static void reply(struct consumer *c, const struct arrival *request)
{
    struct properties properties;
    if (!properties_decode(request->properties, &properties) || !properties.reply_to.size)
        return;
    struct buf *out = stream_output(c->client.stream);
    method_put_inline(out, CLIENT_CHANNEL, BASIC_PUBLISH, &(struct method){.routing_key = properties.reply_to});
    frame_put_content(out, CLIENT_CHANNEL, c->client.frame_max, SLICE("\0\0"), request->body);
    if (c->run->options->ctxsize)
        commit(c);
}

static void on_message(struct client *client, const struct arrival *arrival)
{
    struct consumer *c = consumer_of(client);
    struct run *run = c->run;
    struct ledger *ledger = &run->ledger;
    const struct options *o = run->options;
    uint64_t place = o->polling ? c->polled : arrival->consumer;
    if (UNLIKELY(place >= c->queue_count)) {
        client_fail(client, "the broker delivered to a consumer that does not exist");
        return;
    }
    struct stamp stamp;
    bool ours = ledger_identify(ledger, arrival->body, client->read_ns, &stamp);
    bool kept = settle(c, arrival->delivery_tag);
    if (ours && !arrival->redelivered)
        ledger_check_order(ledger, &stamp, &c->expected[place * ledger->slots]);
    if (o->reply)
        reply(c, arrival);
    else if (ours && kept)
        ledger_arrive(ledger, &stamp, queue_at(c, place));
    ledger->counts.received += kept;
    ledger->counts.requeued += !kept;
    ledger->counts.redelivered += arrival->redelivered;
    run->received_ns = client->read_ns;
    if (++c->taken == o->cmessages) {
        run->busy_consumers--;
        consumer_close(c);
    } else if (o->polling) {
        poll_again(c);
    }
}

static void on_method(struct client *client, const struct method *method)
{
    struct consumer *c = consumer_of(client);
    if (method->id == BASIC_GET_EMPTY)
        poll_again(c);
    else if (method->id == BASIC_CONSUME_OK)
        c->run->preparing--;
}

void consumer_start(struct consumer *c)
{
    const struct options *o = c->run->options;
    c->client.keep_envelope = o->reply;
    if (o->qos)
        client_send(&c->client, &(struct method){.id = BASIC_QOS, .prefetch_count = (uint16_t)o->qos});
    if (o->global_qos)
        client_send(&c->client,
                    &(struct method){.id = BASIC_QOS, .prefetch_count = (uint16_t)o->global_qos, .global = true});
    if (o->ctxsize)
        client_send(&c->client, &(struct method){.id = TX_SELECT});
    if (o->polling) {
        get(&c->poll);
        return;
    }
    for (uint64_t place = 0; place < c->queue_count; place++) {
        struct name queue = topology_queue(c->run, queue_at(c, place)), tag;
        snprintf(tag.text, sizeof tag.text, "%" PRIu64, place);
        c->run->preparing++;
        client_send(&c->client, &(struct method){.id = BASIC_CONSUME,
                                                 .queue = slice_from(queue.text),
                                                 .consumer_tag = slice_from(tag.text),
                                                 .no_ack = o->autoack,
                                                 .table = buf_slice(&o->consumer_args)});
    }
}

void consumer_open(struct consumer *c, struct run *run, uint64_t index, const struct url *url)
{
    static const struct client_ops ops = {.on_method = on_method, .on_message = on_message};
    const struct options *o = run->options;
    *c = (struct consumer){.run = run, .index = index, .dice = index + 1};
    c->queue_count = (max_u64(o->queues, o->consumers) - index + o->consumers - 1) / o->consumers;
    c->expected = xcalloc(c->queue_count * run->ledger.slots + 1, sizeof *c->expected);
    if (o->multi_ack_every || o->shuffle_acks)
        c->held = xcalloc(o->multi_ack_every + o->shuffle_acks, sizeof *c->held);
    run->busy_consumers++;
    client_open(&c->client, &run->clients, url, &ops);
}

void consumer_close(struct consumer *c)
{
    timer_stop(&c->poll);
    if (c->client.state != CLIENT_OPEN)
        return;
    ack_held(c);
    if (c->uncommitted)
        commit(c);
    client_close(&c->client);
}

void consumer_deinit(struct consumer *c)
{
    timer_stop(&c->poll);
    client_drop(&c->client);
    free(c->expected);
    free(c->held);
}

#include "broker/programs/warren-perf/churn.h"

#include "broker/amqp/reply.h"

#include <inttypes.h>
#include <stdio.h>

static struct churner *churner_of(struct client *client)
{
    return CONTAINER_OF(client, struct churner, client);
}

static void send_for_queue(struct churner *c, uint32_t id)
{
    char name[64];
    snprintf(name, sizeof name, "perf-%06x-%" PRIu64 "-%" PRIu64, c->run->ledger.run_id, c->index, c->cycles);
    client_send(&c->client, &(struct method){.id = id,
                                             .queue = slice_from(name),
                                             .durable = true,
                                             .table = buf_slice(&c->run->options->queue_args)});
}

/* A cycle starts and ends with an open channel. */
void churner_start(struct churner *c)
{
    struct run *run = c->run;
    c->began_ns = clock_ns();
    run->ledger.counts.sent++;
    run->unconfirmed++;
    if (run->options->churn == CHURN_CONNECTIONS)
        client_close(&c->client);
    else if (run->options->churn == CHURN_CHANNELS)
        client_send(&c->client, &(struct method){.id = CHANNEL_CLOSE, .reply_code = REPLY_SUCCESS});
    else
        send_for_queue(c, QUEUE_DECLARE);
}

static void end_cycle(struct client *client)
{
    struct churner *c = churner_of(client);
    struct run *run = c->run;
    if (!c->began_ns)
        return;
    run->sent_ns = run->received_ns = client->read_ns;
    histogram_add(&run->ledger.latency, client->read_ns - c->began_ns);
    run->ledger.counts.received++;
    run->unconfirmed--;
    c->began_ns = 0;
    if (++c->cycles != run->options->pmessages && run->publishing)
        churner_start(c);
    else
        run->busy_producers--;
}

static void on_method(struct client *client, const struct method *method)
{
    if (method->id == CHANNEL_CLOSE_OK)
        client_send(client, &(struct method){.id = CHANNEL_OPEN});
    else if (method->id == QUEUE_DECLARE_OK)
        send_for_queue(churner_of(client), QUEUE_DELETE);
    else
        end_cycle(client);
}

static void on_closed(struct client *client)
{
    struct churner *c = churner_of(client);
    if (c->began_ns)
        client_open(client, &c->run->clients, c->url, client->ops);
}

void churner_open(struct churner *c, struct run *run, uint64_t index, const struct url *url)
{
    static const struct client_ops ops = {.on_open = end_cycle, .on_method = on_method, .on_closed = on_closed};
    *c = (struct churner){.run = run, .url = url, .index = index};
    run->busy_producers++;
    client_open(&c->client, &run->clients, url, &ops);
}

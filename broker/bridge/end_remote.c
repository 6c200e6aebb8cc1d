/* An end at another broker: a client's connection. */
#include "broker/amqp/client.h"
#include "broker/amqp/reply.h"
#include "broker/bridge/contexts.h"
#include "broker/bridge/end.h"

#include <openssl/ssl.h>
#include <stdio.h>

struct remote {
    struct end end;
    struct url url;
    struct url_query query;
    struct clients clients;
    struct client client;
    struct timer patience;
};

static struct remote *remote_of(struct end *end)
{
    return CONTAINER_OF(end, struct remote, end);
}

static struct end *end_of(struct client *client)
{
    return &CONTAINER_OF(client, struct remote, client)->end;
}

static void on_failure(struct clients *clients)
{
    end_fail(&CONTAINER_OF(clients, struct remote, clients)->end, "%s", clients->failure.text);
}

static void on_patience_ended(struct timer *timer)
{
    client_fail(&CONTAINER_OF(timer, struct remote, patience)->client, "cannot connect: no answer in time");
}

static void on_open(struct client *client)
{
    struct remote *remote = remote_of(end_of(client));
    timer_stop(&remote->patience);
    snprintf(remote->end.cluster_name, sizeof remote->end.cluster_name, "%s", remote->clients.cluster_name);
    remote->end.state = END_OPEN;
    end_changed(&remote->end);
}

static void on_method(struct client *client, const struct method *method)
{
    if (method->id == QUEUE_DECLARE_OK)
        end_of(client)->messages = method->message_count;
    end_answered(end_of(client), NULL);
}

static bool expects_refusal(struct client *client)
{
    return end_of(client)->awaiting && end_of(client)->awaited != ASK_PLAIN;
}

static void on_refusal(struct client *client, const struct error *refusal)
{
    end_answered(end_of(client), refusal);
}

static void on_confirm(struct client *client, uint64_t tag, bool multiple, bool accepted)
{
    const struct end *end = end_of(client);
    if (end->state != END_FAILED)
        end->ops->on_confirm(end->owner, tag, multiple, accepted);
}

static void on_message(struct client *client, const struct arrival *arrival)
{
    struct end *end = end_of(client);
    if (arrival->method == BASIC_RETURN)
        end_returned(end, arrival->routing_key);
    else
        end->ops->on_message(end->owner, &(struct channel_delivery){.tag = arrival->delivery_tag,
                                                                    .redelivered = arrival->redelivered,
                                                                    .message = {.exchange = arrival->exchange,
                                                                                .routing_key = arrival->routing_key,
                                                                                .properties = arrival->properties,
                                                                                .body = arrival->body}});
}

static void on_drain(struct client *client)
{
    end_changed(end_of(client));
}

static void on_closed(struct client *client)
{
    end_of(client)->state = END_CLOSED;
    end_changed(end_of(client));
}

static void send_method(struct end *end, const struct method *method)
{
    client_send(&remote_of(end)->client, method);
}

static void publish(struct end *end, const struct message *message, bool mandatory)
{
    const struct client *client = &remote_of(end)->client;
    struct buf *out = stream_output(client->stream);
    method_put_inline(
        out, CLIENT_CHANNEL, BASIC_PUBLISH,
        &(struct method){.exchange = message->exchange, .routing_key = message->routing_key, .mandatory = mandatory});
    frame_put_content(out, CLIENT_CHANNEL, client->frame_max, message->properties, message->body);
}

static void ack(struct end *end, uint64_t last_tag)
{
    send_method(end, &(struct method){.id = BASIC_ACK, .delivery_tag = last_tag, .multiple = true});
}

static bool has_room(struct end *end)
{
    return !stream_congested(remote_of(end)->client.stream);
}

static void pause_deliveries(struct end *end, bool paused)
{
    client_pause(&remote_of(end)->client, paused);
}

static void close_in_order(struct end *end)
{
    end->state = END_CLOSING;
    client_pause(&remote_of(end)->client, false);
    client_close(&remote_of(end)->client);
}

static void release(struct end *end)
{
    struct remote *remote = remote_of(end);
    timer_stop(&remote->patience);
    client_drop(&remote->client);
    SSL_CTX_free(remote->clients.tls);
    free((char *)remote->clients.connection_name);
}

struct end *end_open_remote(const struct end *blank, const struct url *url, const struct url_query *query,
                            const char *name)
{
    static const struct end_kind kind = {send_method,      publish,        ack,    has_room,
                                         pause_deliveries, close_in_order, release};
    static const struct client_ops ops = {.on_open = on_open,
                                          .on_method = on_method,
                                          .expects_refusal = expects_refusal,
                                          .on_refusal = on_refusal,
                                          .on_confirm = on_confirm,
                                          .on_message = on_message,
                                          .on_drain = on_drain,
                                          .on_closed = on_closed};
    const struct bridges_options *options = blank->options;
    struct remote *remote = xmalloc(sizeof *remote);
    *remote = (struct remote){.end = *blank,
                              .url = *url,
                              .query = *query,
                              .clients = {.loop = options->loop,
                                          .net = options->net,
                                          .own_product = "Warren",
                                          .connection_name = xstrdup(name),
                                          .server_name = remote->query.server_name,
                                          .heartbeat_s = query->heartbeat_s,
                                          .max_body_bytes = options->max_message_bytes,
                                          .external = query->external,
                                          .on_failure = on_failure}};
    remote->end.kind = &kind;
    struct error error;
    struct client_tls tls = {query->cacertfile, query->certfile, query->keyfile, query->key_password, query->insecure};
    if (url->tls && !(remote->clients.tls = contexts_get(options->contexts, options->loop, &tls, &error))) {
        end_fail(&remote->end, "%s", error.text);
        return &remote->end;
    }
    client_open(&remote->client, &remote->clients, &remote->url, &ops);
    remote->client.keep_envelope = true;
    timer_start(options->loop, &remote->patience, query->connection_timeout_ms, on_patience_ended);
    return &remote->end;
}

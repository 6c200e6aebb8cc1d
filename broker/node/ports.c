#include "broker/node/ports.h"

#include "broker/front/upgrade.h"
#include "broker/node/node.h"

#include <openssl/ssl.h>

struct port {
    struct ports *ports;
    const struct front_listener *settings;
    void *server;
    struct listener *listener; /* NULL while it is closed. */
    SSL_CTX *tls;              /* NULL until it is needed. */
    struct upgrade_options upgrade;
};

struct ports {
    struct node *node;
    void *servers[FRONT_ENDS];
    struct list upgrades;
    size_t count;
    struct port each[];
};

struct ports *ports_new(struct node *node)
{
    struct ports *ports = xcalloc(1, sizeof *ports + node->front.listener_count * sizeof *ports->each);
    ports->node = node;
    ports->count = node->front.listener_count;
    list_init(&ports->upgrades);
    for (size_t i = 0; i < FRONT_ENDS; i++)
        ports->servers[i] = front_ends[i].open(node);
    for (size_t i = 0; i < ports->count; i++) {
        const struct front_listener *settings = &node->front.listeners[i];
        void *server = ports->servers[settings->end - front_ends];
        ports->each[i] = (struct port){.ports = ports,
                                       .settings = settings,
                                       .server = server,
                                       .upgrade = {.loop = node->loop,
                                                   .logs = &node->client_logs,
                                                   .timeout_ms = node->front.amqp.handshake_timeout_ms,
                                                   .path = settings->web_path,
                                                   .subprotocols = settings->end->subprotocols,
                                                   .text = settings->web_text,
                                                   .accept = settings->end->accept,
                                                   .owner = server}};
    }
    return ports;
}

void ports_free(struct ports *ports)
{
    for (size_t i = 0; i < ports->count; i++)
        SSL_CTX_free(ports->each[i].tls);
    for (size_t i = 0; i < FRONT_ENDS; i++)
        front_ends[i].free(ports->servers[i]);
    free(ports);
}

static void on_accept(void *owner, struct stream *stream)
{
    struct port *port = owner;
    SSL *tls = port->tls ? SSL_new(port->tls) : NULL;
    if (port->tls && !tls)
        stream_close(stream);
    else if (port->settings->web_path)
        upgrade_start(&port->upgrade, &port->ports->upgrades, stream, tls);
    else
        port->settings->end->accept(port->server, stream, tls);
}

static bool load_tls(struct port *port, struct error *error)
{
    SSL_CTX *context = tls_context_new(port->settings->tls, error);
    if (!context)
        return false;
    SSL_CTX_free(port->tls); /* Its connections keep their own references. */
    port->tls = context;
    return true;
}

/* AMQP's listeners open last, so that whoever waits for them finds the others open. */
bool ports_listen(struct ports *ports, struct error *error)
{
    for (size_t i = ports->count; i--;) {
        struct port *port = &ports->each[i];
        const struct front_listener *settings = port->settings;
        const char *host = front_host(settings);
        if (settings->tls && !port->tls && !load_tls(port, error))
            return false;
        port->listener = listener_new(ports->node->net, host, settings->address.port, on_accept, port, error);
        if (!port->listener)
            return false;
        log_info(&ports->node->log, "accepting %s%s%s clients on port %u of %s", settings->web_path ? "Web " : "",
                 settings->end->title, settings->tls ? " over TLS" : "", settings->address.port,
                 host ? host : "every interface");
    }
    return true;
}

void ports_unlisten(struct ports *ports)
{
    for (size_t i = 0; i < ports->count; i++) {
        if (ports->each[i].listener)
            listener_free(ports->each[i].listener);
        ports->each[i].listener = NULL;
    }
}

void ports_stop(struct ports *ports, const char *reason)
{
    ports_unlisten(ports);
    upgrades_stop(&ports->upgrades);
    for (size_t i = 0; i < FRONT_ENDS; i++)
        front_ends[i].stop(ports->servers[i], reason);
}

bool ports_reload_tls(struct ports *ports, struct error *error)
{
    for (size_t i = 0; i < ports->count; i++)
        if (ports->each[i].tls && !load_tls(&ports->each[i], error))
            return false;
    return true;
}

#include "broker/amqp/server.h"

#include "broker/amqp/connection.h"

#include <openssl/ssl.h>
#include <stdlib.h>

struct amqp_server {
    struct amqp_options options;
    SSL_CTX *tls; /* NULL until a listener needs it. */
    struct listener **listeners;
    size_t listener_count;
    struct list connections;
};

struct amqp_server *amqp_server_new(const struct amqp_options *options)
{
    ASSERT(options->frame_max >= FRAME_MIN_SIZE);
    struct amqp_server *server = xcalloc(1, sizeof *server);
    server->options = *options;
    list_init(&server->connections);
    return server;
}

void amqp_server_free(struct amqp_server *server)
{
    amqp_server_stop(server, "broker forced connection closure with reason 'shutdown'");
    SSL_CTX_free(server->tls);
    free(server->listeners);
    free(server);
}

static void accept_plain(void *owner, struct stream *stream)
{
    struct amqp_server *server = owner;
    connection_accept(&server->options, &server->connections, stream, NULL);
}

static void accept_tls(void *owner, struct stream *stream)
{
    struct amqp_server *server = owner;
    SSL *tls = SSL_new(server->tls);
    if (tls)
        connection_accept(&server->options, &server->connections, stream, tls);
    else
        stream_close(stream);
}

static bool load_tls(struct amqp_server *server, struct error *error)
{
    SSL_CTX *context = tls_context_new(&server->options.tls, error);
    if (!context)
        return false;
    SSL_CTX_free(server->tls); /* Its connections keep their own references. */
    server->tls = context;
    return true;
}

uint16_t amqp_server_listen(struct amqp_server *server, const char *address, uint16_t port, bool tls,
                            struct error *error)
{
    if (tls && !server->tls && !load_tls(server, error))
        return 0;
    struct listener *listener =
        listener_new(server->options.net, address, port, tls ? accept_tls : accept_plain, server, error);
    if (!listener)
        return 0;
    server->listeners = xrealloc(server->listeners, (server->listener_count + 1) * sizeof(struct listener *));
    server->listeners[server->listener_count++] = listener;
    return listener_port(listener);
}

void amqp_server_unlisten(struct amqp_server *server)
{
    while (server->listener_count)
        listener_free(server->listeners[--server->listener_count]);
}

void amqp_server_stop(struct amqp_server *server, const char *reason)
{
    amqp_server_unlisten(server);
    for (struct list *link; (link = list_pop(&server->connections));) {
        struct connection *conn = CONTAINER_OF(link, struct connection, link);
        connection_fail(conn, REPLY_CONNECTION_FORCED, 0, "%s", reason);
        connection_hang_up(conn);
    }
}

bool amqp_server_reload_tls(struct amqp_server *server, struct error *error)
{
    return !server->tls || load_tls(server, error);
}

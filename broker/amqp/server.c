#include "broker/amqp/server.h"

#include "broker/amqp/connection.h"

#include <stdlib.h>

struct amqp_server {
    struct amqp_options options;
    struct list connections;
};

void *amqp_server_new(const struct amqp_options *options)
{
    ASSERT(options->frame_max >= FRAME_MIN_SIZE);
    struct amqp_server *server = xcalloc(1, sizeof *server);
    server->options = *options;
    list_init(&server->connections);
    return server;
}

void amqp_server_free(void *server)
{
    free(server);
}

void amqp_server_accept(void *server, struct stream *stream, SSL *tls)
{
    struct amqp_server *amqp = server;
    connection_accept(&amqp->options, &amqp->connections, stream, tls);
}

void amqp_server_stop(void *server, const char *reason)
{
    for (struct list *link; (link = list_pop(&((struct amqp_server *)server)->connections));) {
        struct connection *conn = CONTAINER_OF(link, struct connection, link);
        connection_fail(conn, REPLY_CONNECTION_FORCED, 0, "%s", reason);
        connection_hang_up(conn);
    }
}

#include "broker/http/server.h"

#include "common/map.h"
#include "common/sockets.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>

enum {
    WRITE_BYTES = 256 * 1024,
    ACCEPT_PAUSE_US = 100 * 1000,
    /* Bodies are read before anyone has logged in. Together, the large ones may be this many times the limit on one. */
    BODIES_AT_ONCE = 4,
    LARGE_REQUEST_BYTES = 64 * 1024,
    LARGE_REPLY_BYTES = 1024 * 1024,
    MAX_QUERY_PARAMETERS = 256,
};

struct http_server {
    struct http_options options;
    struct evhttp *evhttp;
    SSL_CTX *tls;
    struct idmap clients; /* By connection. */
    struct list idle;     /* The clients that wait for no answer, longest first. */
    uint64_t held_bytes, reply_bytes;
};

struct client {
    struct http_server *server;
    struct bufferevent *socket;
    struct evhttp_connection *connection;
    struct evbuffer_cb_entry *meter;
    struct list link;
    enum { CLIENT_IDLE, CLIENT_SENDING, CLIENT_WAITING, CLIENT_READING, CLIENT_DROPPED } state;
    struct timer deadline;
    uint64_t held_bytes; /* Received since the last reply left. */
    uint64_t reply_bytes;
    size_t unsent_bytes; /* When the deadline was set. */
    struct open_call *call;
};

struct open_call {
    struct http_call call;
    struct client *client; /* NULL once it has gone, and then so has the request. */
    struct evhttp_request *request;
    struct evbuffer *body;
};

static void on_deadline(struct timer *timer);

static void allow(struct client *client, uint64_t time_ms)
{
    timer_start(client->server->options.loop, &client->deadline, time_ms, on_deadline);
}

static void drop(struct client *client)
{
    client->state = CLIENT_DROPPED;
    list_remove(&client->link);
    bufferevent_disable(client->socket, EV_READ);
    allow(client, 0);
}

static void on_deadline(struct timer *timer)
{
    struct client *client = CONTAINER_OF(timer, struct client, deadline);
    size_t unsent_bytes = evbuffer_get_length(bufferevent_get_output(client->socket));
    if (client->state == CLIENT_READING && unsent_bytes < client->unsent_bytes) {
        client->unsent_bytes = unsent_bytes;
        allow(client, client->server->options.limits.idle_ms);
        return;
    }
    client->state = CLIENT_DROPPED;
    evhttp_connection_free(client->connection);
}

static void count_reply(struct client *client, uint64_t bytes)
{
    client->server->reply_bytes += bytes - client->reply_bytes;
    client->reply_bytes = bytes;
}

static void release_bytes(struct client *client)
{
    count_reply(client, 0);
    client->server->held_bytes -= client->held_bytes;
    client->held_bytes = 0;
}

static void await_request(struct client *client)
{
    release_bytes(client);
    client->state = CLIENT_IDLE;
    list_push(&client->server->idle, &client->link);
    allow(client, client->server->options.limits.idle_ms);
}

static void on_input(UNUSED struct evbuffer *input, const struct evbuffer_cb_info *change, void *argument)
{
    struct client *client = argument;
    struct http_server *server = client->server;
    if (!change->n_added)
        return;
    client->held_bytes += change->n_added;
    server->held_bytes += change->n_added;
    if (client->state == CLIENT_IDLE) {
        client->state = CLIENT_SENDING;
        allow(client, server->options.limits.request_ms);
    }
    if (client->held_bytes > LARGE_REQUEST_BYTES &&
        server->held_bytes > BODIES_AT_ONCE * (server->options.limits.body_bytes + LARGE_REQUEST_BYTES))
        drop(client);
}

static void on_close(UNUSED struct evhttp_connection *connection, void *argument)
{
    struct client *client = argument;
    SSL *tls = bufferevent_openssl_get_ssl(client->socket);
    if (tls && SSL_is_init_finished(tls))
        SSL_shutdown(tls);
    ERR_clear_error();
    /* libevent has refused a request that may still be arriving. */
    if (client->state == CLIENT_SENDING)
        sockets_linger(client->server->options.net, bufferevent_getfd(client->socket));
    if (client->call) {
        /* A request that libevent has taken off its connection is ours to free. */
        if (!evhttp_request_get_connection(client->call->request))
            evhttp_request_free(client->call->request);
        client->call->client = NULL;
    }
    evbuffer_remove_cb_entry(bufferevent_get_input(client->socket), client->meter);
    release_bytes(client);
    timer_stop(&client->deadline);
    list_remove(&client->link);
    idmap_remove(&client->server->clients, (uintptr_t)client->connection);
    free(client);
}

/* libevent 2.1 does not report new connections. But each is the argument of its socket's callbacks, which are set by
 * the time that this runs, before the socket is first polled. */
static void adopt(UNUSED evutil_socket_t fd, UNUSED short what, void *argument)
{
    struct client *client = argument;
    struct http_server *server = client->server;
    void *connection;
    bufferevent_getcb(client->socket, NULL, NULL, NULL, &connection);
    bufferevent_decref(client->socket);
    if (!connection) {
        free(client);
        return;
    }
    client->connection = connection;
    client->meter = evbuffer_add_cb(bufferevent_get_input(client->socket), on_input, client);
    bufferevent_set_max_single_write(client->socket, WRITE_BYTES);
    evhttp_connection_set_closecb(connection, on_close, client);
    idmap_put(&server->clients, (uintptr_t)connection, client);
    await_request(client);
    if (server->clients.count > HTTP_MAX_CONNECTIONS)
        drop(CONTAINER_OF(server->idle.next, struct client, link));
}

static struct bufferevent *new_socket(struct event_base *base, void *argument)
{
    struct http_server *server = argument;
    struct bufferevent *socket = server->tls
                                     ? bufferevent_openssl_socket_new(base, -1, SSL_new(server->tls),
                                                                      BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE)
                                     : bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    ASSERT(socket);
    bufferevent_incref(socket);
    struct client *client = xmalloc(sizeof *client);
    *client = (struct client){.server = server, .socket = socket};
    int failed = event_base_once(base, -1, EV_TIMEOUT, adopt, client, NULL);
    ASSERT(!failed);
    return socket;
}

json_t *http_decode(struct slice encoded, bool plus_is_space)
{
    struct slice copy = slice_copy(encoded);
    size_t size;
    char *text = evhttp_uridecode((const char *)copy.data, plus_is_space, &size);
    json_t *string = text && strlen(text) == size ? json_string(text) : NULL;
    free(text);
    slice_free(copy);
    return string;
}

/* NULL if it has too many parameters. */
static json_t *read_query(const char *text)
{
    json_t *query = json_object();
    for (size_t count = 0; text && *(text += strspn(text, "&")); count++) {
        if (count == MAX_QUERY_PARAMETERS) {
            json_decref(query);
            return NULL;
        }
        size_t length = strcspn(text, "&"), name_length = strcspn(text, "&=");
        size_t value_at = min_u64(name_length + 1, length);
        json_t *name = http_decode(slice_of(text, name_length), true);
        json_t *value = http_decode(slice_of(text + value_at, length - value_at), true);
        if (name && value) {
            if (!json_object_get(query, json_string_value(name)))
                json_object_set_new(query, json_string_value(name), json_array());
            json_array_append(json_object_get(query, json_string_value(name)), value);
        }
        json_decref(name);
        json_decref(value);
        text += length;
    }
    return query;
}

static const char *method_of(const struct evhttp_request *request)
{
    switch (evhttp_request_get_command(request)) {
    case EVHTTP_REQ_POST:
        return "POST";
    case EVHTTP_REQ_PUT:
        return "PUT";
    case EVHTTP_REQ_DELETE:
        return "DELETE";
    case EVHTTP_REQ_OPTIONS:
        return "OPTIONS";
    case EVHTTP_REQ_PATCH:
        return "PATCH";
    default:
        return "GET";
    }
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct http_server *server = argument;
    struct client *client = idmap_get(&server->clients, (uintptr_t)evhttp_request_get_connection(request));
    if (client->state == CLIENT_DROPPED)
        return;
    client->state = CLIENT_WAITING;
    timer_stop(&client->deadline);
    list_remove(&client->link);
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    struct open_call *open = client->call = xmalloc(sizeof *open);
    *open = (struct open_call){.client = client, .request = request, .body = evbuffer_new()};
    ASSERT(open->body);
    evbuffer_add_buffer(open->body, evhttp_request_get_input_buffer(request));
    open->call = (struct http_call){.method = method_of(request),
                                    .path = xstrdup(evhttp_uri_get_path(uri) ? evhttp_uri_get_path(uri) : ""),
                                    .query = read_query(evhttp_uri_get_query(uri)),
                                    .body = slice_of(evbuffer_pullup(open->body, -1), evbuffer_get_length(open->body)),
                                    .peer = sockets_peer(bufferevent_getfd(client->socket)),
                                    .port = server->options.port,
                                    .secure = server->tls};
    if (open->call.query)
        server->options.on_call(server->options.owner, &open->call);
    else
        http_reply(&open->call, STATUS_URI_TOO_LONG, NULL, NULL);
}

const char *http_header(const struct http_call *call, const char *name)
{
    const struct open_call *open = CONTAINER_OF(call, struct open_call, call);
    return open->client ? evhttp_find_header(evhttp_request_get_input_headers(open->request), name) : NULL;
}

const char *http_query(const struct http_call *call, const char *name)
{
    return json_string_value(json_array_get(json_object_get(call->query, name), 0));
}

bool http_reserve(struct http_call *call, uint64_t bytes)
{
    struct client *client = CONTAINER_OF(call, struct open_call, call)->client;
    if (!client || bytes < LARGE_REPLY_BYTES)
        return client;
    uint64_t others = client->server->reply_bytes - client->reply_bytes;
    bool fits = others < LARGE_REPLY_BYTES || others + bytes <= client->server->options.limits.replies_bytes;
    count_reply(client, fits ? bytes : 0);
    return fits;
}

void http_set_header(struct http_call *call, const char *name, const char *value)
{
    const struct open_call *open = CONTAINER_OF(call, struct open_call, call);
    if (open->client && !strpbrk(value, "\r\n"))
        evhttp_add_header(evhttp_request_get_output_headers(open->request), name, value);
}

static void on_sent(UNUSED struct evhttp_request *request, void *argument)
{
    struct client *client = argument;
    if (client->state != CLIENT_DROPPED)
        await_request(client);
}

static void free_sent(const void *data, UNUSED size_t size, UNUSED void *argument)
{
    free((void *)data);
}

static void send_reply(struct open_call *open, enum http_status status, struct buf *body)
{
    struct client *client = open->client;
    count_reply(client, body->size);
    char length[sizeof "18446744073709551615"];
    snprintf(length, sizeof length, "%zu", body->size);
    if (status != STATUS_NO_CONTENT && status != STATUS_NOT_MODIFIED)
        http_set_header(&open->call, "Content-Length", length);
    http_set_header(&open->call, "X-Content-Type-Options", "nosniff");
    if (body->size && evhttp_request_get_command(open->request) != EVHTTP_REQ_HEAD) {
        evbuffer_add_reference(evhttp_request_get_output_buffer(open->request), body->data, body->size, free_sent,
                               NULL);
        *body = (struct buf){0};
    }
    client->call = NULL;
    if (client->state == CLIENT_WAITING) {
        client->state = CLIENT_READING;
        client->unsent_bytes = SIZE_MAX;
        allow(client, 0);
    }
    evhttp_request_set_on_complete_cb(open->request, on_sent, client);
    evhttp_send_reply(open->request, (int)status, NULL, NULL);
}

void http_reply(struct http_call *call, enum http_status status, const char *type, struct buf *body)
{
    struct open_call *open = CONTAINER_OF(call, struct open_call, call);
    struct buf nothing = {0};
    if (!body)
        body = &nothing;
    if (type)
        http_set_header(call, "Content-Type", type);
    if (open->client)
        send_reply(open, status, body);
    buf_deinit(body);
    evbuffer_free(open->body);
    json_decref(call->query);
    free((void *)call->path);
    free(open);
}

static void resume_accepting(UNUSED evutil_socket_t fd, UNUSED short what, void *listener)
{
    evconnlistener_enable(listener);
}

/* Descriptors have run out. */
static void pause_accepting(struct evconnlistener *listener, UNUSED void *evhttp)
{
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener,
                    &(struct timeval){.tv_usec = ACCEPT_PAUSE_US});
}

bool http_server_reload_tls(struct http_server *server, struct error *error)
{
    if (!server->options.tls)
        return true;
    SSL_CTX *context = tls_context_new(server->options.tls, error);
    if (!context)
        return false;
    SSL_CTX_free(server->tls);
    server->tls = context;
    return true;
}

static void configure(struct http_server *server, int fd)
{
    struct evhttp *evhttp = server->evhttp = evhttp_new(loop_base(server->options.loop));
    struct evconnlistener *listener =
        evconnlistener_new(loop_base(server->options.loop), NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC,
                           0 /* It is listening already. */, fd);
    ASSERT(evhttp && listener);
    evhttp_set_allowed_methods(evhttp, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST | EVHTTP_REQ_PUT |
                                           EVHTTP_REQ_DELETE | EVHTTP_REQ_OPTIONS | EVHTTP_REQ_PATCH);
    evhttp_set_max_headers_size(evhttp, HTTP_MAX_HEADER_BYTES);
    evhttp_set_max_body_size(evhttp, (ev_ssize_t)server->options.limits.body_bytes);
    evhttp_set_default_content_type(evhttp, NULL);
    evhttp_set_bevcb(evhttp, new_socket, server);
    evhttp_set_gencb(evhttp, on_request, server);
    evconnlistener_set_error_cb(listener, pause_accepting);
    struct evhttp_bound_socket *bound = evhttp_bind_listener(evhttp, listener);
    ASSERT(bound);
}

struct http_server *http_server_new(const struct http_options *options, struct error *error)
{
    struct http_server *server = xmalloc(sizeof *server);
    *server = (struct http_server){.options = *options};
    list_init(&server->idle);
    int fd = http_server_reload_tls(server, error) ? sockets_listen(options->address, options->port, error) : -1;
    if (fd < 0) {
        http_server_free(server);
        return NULL;
    }
    configure(server, fd);
    return server;
}

void http_server_free(struct http_server *server)
{
    if (!server)
        return;
    size_t position = 0;
    for (struct client *client; (client = idmap_next(&server->clients, &position));)
        client->state = CLIENT_DROPPED;
    if (server->evhttp)
        evhttp_free(server->evhttp);
    idmap_deinit(&server->clients);
    SSL_CTX_free(server->tls);
    free(server);
}

/* One HTTP or HTTPS listener, on libevent's server. It hands whole requests to its owner, and bounds what a client may
 * make the node hold: connections, bytes and time. */
#pragma once
#include "broker/amqp/tls.h"
#include "common/stream.h"

#include <jansson.h>

struct http_server;

enum http_status {
    STATUS_OK = 200,
    STATUS_CREATED = 201,
    STATUS_NO_CONTENT = 204,
    STATUS_MOVED = 301,
    STATUS_NOT_MODIFIED = 304,
    STATUS_BAD_REQUEST = 400,
    STATUS_UNAUTHORISED = 401,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_WRONG_METHOD = 405,
    STATUS_PRECONDITION_FAILED = 412,
    STATUS_URI_TOO_LONG = 414,
    STATUS_UNAVAILABLE = 503,
};

enum { HTTP_MAX_CONNECTIONS = 1000, HTTP_MAX_HEADER_BYTES = 32 * 1024 };

/* A request. It stays valid until http_reply, even if its client has gone. */
struct http_call {
    const char *method; /* HEAD is shown as GET, and the reply's body is dropped. */
    const char *path;   /* Still percent-encoded. */
    json_t *query;      /* Each name with an array of its values. What is not UTF-8 text is left out. */
    struct slice body;
    struct endpoint peer;
    uint16_t port; /* The listener's. */
    bool secure;
    bool open; /* For the owner to set: it needs no login. */
};

struct http_limits {
    uint64_t body_bytes;
    uint64_t replies_bytes; /* For http_reserve. */
    uint64_t request_ms;    /* From a request's first byte to its last. */
    uint64_t idle_ms;       /* Between requests, and while a client reads nothing of its reply. */
};

struct http_options {
    struct loop *loop;
    struct net *net;
    const char *address; /* NULL for every interface. */
    uint16_t port;
    const struct tls_options *tls; /* NULL for plain HTTP. Borrowed for the server's life. */
    struct http_limits limits;
    /* Answer each call once, now or later. */
    void (*on_call)(void *owner, struct http_call *call);
    void *owner;
};

/* NULL if the port is busy or the TLS files are unusable. */
struct http_server *http_server_new(const struct http_options *options, struct error *error);
/* Call once the loop has stopped. Calls that are open still need their http_reply. Accepts NULL. */
void http_server_free(struct http_server *server);
/* Reads the TLS files again, for new connections. On failure the old ones stay in use. */
MUST_USE bool http_server_reload_tls(struct http_server *server, struct error *error);

/* NULL if there is none. */
const char *http_header(const struct http_call *call, const char *name);
const char *http_query(const struct http_call *call, const char *name);

/* Says how much memory the reply takes while it is being made. False, with none reserved, if it is large and would
 * bring the replies that are being made or sent over their limit. A reply that is alone may be of any size. */
MUST_USE bool http_reserve(struct http_call *call, uint64_t bytes);

/* Adds a header to the reply. One with a line break in it is dropped. */
void http_set_header(struct http_call *call, const char *name, const char *value);
/* Ends the call. Takes the bytes of `body`, and leaves it empty. It and `type` may be NULL. */
void http_reply(struct http_call *call, enum http_status status, const char *type, struct buf *body);

/* A new string from percent-encoded text. NULL unless that is UTF-8 without a NUL. */
json_t *http_decode(struct slice encoded, bool plus_is_space);

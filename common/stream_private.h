/* What the files behind stream.h share: net.c (shared memory), listener.c, dial.c, stream.c, and its two layers,
 * stream_tls.c and stream_websocket.c. */
#pragma once
#include "common/stream.h"

#include <openssl/bio.h>
#include <sys/socket.h>

enum {
    STREAM_READ_BYTES = 512 * 1024, /* One read. Small enough to stay in the processor's cache while it is handled. */
    NET_SPARES = 64,
};

#define STREAM_CLOSED_BY_PEER "connection closed by the peer"

/* Bytes that are added at the end and used from the front. An empty spool holds no memory between passes. */
struct spool {
    struct buf buf;
    size_t used;
};

struct net {
    struct loop *loop;
    struct worker *resolver;
    struct list streams;
    struct buf input;      /* Lent to one stream at a time, for one on_data. */
    struct buf ciphertext; /* Likewise, while a TLS stream decrypts. */
    struct buf spares[NET_SPARES];
    size_t spare_count, spare_bytes;
    struct timer spare_expiry;
    BIO_METHOD *bio_method; /* NULL until a stream uses TLS. */
};

struct stream {
    struct net *net;
    struct list link;
    const struct stream_ops *ops; /* NULL before the start and once the owner has let go. */
    void *owner;
    int fd; /* -1 while there is no socket. */
    struct event *event;
    short watched;     /* What the event is registered for, or 0. */
    struct dial *dial; /* Not NULL while connecting. */

    struct spool input, output;
    SSL *tls;
    struct spool sealed;   /* Output that TLS has encrypted. */
    struct slice unopened; /* Input that TLS has yet to decrypt, during a read. */
    struct websocket *websocket;
    struct spool unframed; /* Output of this pass that has yet to be put in WebSocket frames. */

    struct task start, offer, flush, drain, reap;
    struct timer deadline; /* Of one attempt to connect. */
    struct timer linger;
    uint64_t bytes_read, bytes_written;
    struct endpoint peer;
    int write_error;
    char *held_end;       /* Why TLS ended, while input from before that has yet to be offered. */
    uint8_t paused_polls; /* How often input was ready during this pause. */
    bool outgoing, refused, ready, paused, offering, congested;
    bool waiting;     /* The pause is stream_wait's. */
    bool blocked;     /* The socket took less than it was given. */
    bool input_ended; /* Nothing more will be read. */
    bool finishing, output_ended, closed;
};

static inline size_t spool_size(const struct spool *spool)
{
    return spool->buf.size - spool->used;
}

static inline struct slice spool_slice(const struct spool *spool)
{
    return spool->used ? slice_of(spool->buf.data + spool->used, spool_size(spool)) : buf_slice(&spool->buf);
}

/* net.c */
/* The spool's buffer, to append to. One that has no memory gets a spare. */
struct buf *spool_open(struct net *net, struct spool *spool);
/* Removes bytes from the front in amortised constant time. The memory of an emptied spool becomes a spare. */
void spool_use(struct net *net, struct spool *spool, size_t size);
struct endpoint endpoint_of(const struct sockaddr *address);
/* The local end. Zeroed if there is no socket. */
struct endpoint endpoint_of_socket(int fd);
/* A non-blocking TCP socket that sends without delay. -1 on failure, with errno set. */
int net_socket(int family);
/* getaddrinfo for TCP. */
struct addrinfo;
int net_resolve(const char *host, uint16_t port, int flags, struct addrinfo **out);

/* stream.c */
struct stream *stream_new(struct net *net, int fd);
/* Registers the socket for these libevent flags, or for none. */
void stream_watch(struct stream *stream, short what);
void stream_drop_socket(struct stream *stream);
void stream_connected(struct stream *stream);
/* Stops reading and tells the owner. */
void stream_end(struct stream *stream, const char *why);
/* Frees a closed stream. */
void stream_free(struct stream *stream);

/* dial.c */
void dial_start(struct stream *stream);
/* The socket became writable: it has connected or failed. */
void dial_check(struct stream *stream);
void dial_cancel(struct stream *stream);

/* stream_tls.c. What TLS has to send collects in stream->sealed. On false the stream is over, and *why says why. */
void stream_tls_attach(struct stream *stream, SSL *tls);
/* Advances the handshake with all of the ciphertext, and appends the data in it to `plain`. */
bool stream_tls_open(struct stream *stream, struct slice ciphertext, struct buf *plain, struct error *why);
/* Encrypts as much output as one write can take. */
bool stream_tls_seal(struct stream *stream, struct error *why);

/* stream_websocket.c */
/* Replaces the frames that start at `from` with their payloads. On false the stream is over, and *why says why. */
bool stream_websocket_open(struct stream *stream, struct buf *input, size_t from, struct error *why);
struct buf *stream_websocket_output(struct stream *stream);
/* Moves stream->unframed to stream->output, with any pongs and the closing frame. */
void stream_websocket_seal(struct stream *stream);
/* Accepts NULL. */
void stream_websocket_free(struct websocket *websocket);

/* TCP listeners and connections, plain, TLS or WebSocket, on the loop. The only module that touches sockets.
 *
 * A stream reads one large piece per pass into memory that all streams share, and keeps only what its owner leaves.
 * Output is written once, when the pass ends. An idle stream holds no buffers. No function here runs a callback. */
#pragma once
#include "common/buf.h"
#include "common/error.h"
#include "common/loop.h"

#include <openssl/types.h>

/* What a node's streams share: the read buffer, spare output buffers and the thread that resolves names. */
struct net;
struct listener;
struct stream;

struct net *net_new(struct loop *loop);
/* Drops the streams that are still finishing. Owners close theirs first. */
void net_free(struct net *net);

struct stream_ops {
    /* Optional. Connected, and any TLS handshake is complete. */
    void (*on_ready)(void *owner);
    /* All unread input. Returns how much was used; the rest comes again with more input or after stream_resume.
     * The owner bounds the rest by refusing oversized frames. */
    size_t (*on_data)(void *owner, struct slice data);
    /* Optional. The stream was congested and no longer is. */
    void (*on_drain)(void *owner);
    /* The peer closed or the stream failed, noticed even while paused. The owner must call stream_close or
     * stream_finish, now or later. */
    void (*on_end)(void *owner, const char *why);
    /* Optional. stream_bytes_read or stream_bytes_written has grown. It must not touch the stream otherwise. */
    void (*on_traffic)(void *owner);
};

/* `address` is a host name, an IPv4 or IPv6 address, or NULL for every interface. Port 0 picks a free one.
 * on_accept owns the stream and must call stream_start or stream_close. When descriptors run out, accepting pauses
 * briefly. NULL on failure, with the address and the cause in *error. */
struct listener *listener_new(struct net *net, const char *address, uint16_t port,
                              void (*on_accept)(void *owner, struct stream *stream), void *owner, struct error *error);
uint16_t listener_port(const struct listener *listener);
void listener_free(struct listener *listener);

/* Resolves off the loop and tries each address. Call stream_start next; a failure comes as on_end. */
struct stream *stream_connect(struct net *net, const char *host, uint16_t port);

/* Begins I/O. `tls` is NULL, or an SSL object that the stream now owns; the stream sets its direction and BIOs.
 * For a stream that has started already it is stream_adopt, and `tls` is NULL. */
void stream_start(struct stream *stream, SSL *tls, const struct stream_ops *ops, void *owner);
/* Hands a started stream to another owner. Safe inside a callback; input left unused goes to the new owner. */
void stream_adopt(struct stream *stream, const struct stream_ops *ops, void *owner);

/* From now on the peer, a client, sends and gets WebSocket frames, and the owner only their payloads. Call it from the
 * on_data that uses up the handshake. With `text`, what follows each stream_output is one message, sent as text if it
 * is UTF-8. A `foreign` peer does not count as loopback. */
void stream_speak_websocket(struct stream *stream, bool text, bool foreign);

/* Ends all callbacks and drops unsent output. Safe inside any callback; the loop frees the stream later. */
void stream_close(struct stream *stream);
/* As stream_close, but first sends what is queued and lets the peer read it, for a bounded time. */
void stream_finish(struct stream *stream);

/* The buffer to append output to, valid until control returns to the loop. Bytes already in it must be left alone. */
struct buf *stream_output(struct stream *stream);
/* True while so much output waits that the owner should produce no more. on_drain follows. */
bool stream_congested(struct stream *stream);

/* Stops on_data and reading. Resuming offers the kept input again, in this pass or the next. */
void stream_pause(struct stream *stream);
/* As stream_pause, but an orderly close by the peer is reported only after the resume, once all input was offered.
 * Either may follow the other without a resume between them. */
void stream_wait(struct stream *stream);
void stream_resume(struct stream *stream);

/* True if connecting failed because every address refused it: the host is there and nothing listens. */
bool stream_refused(const struct stream *stream);

/* Bytes so far, for noticing silence and stalls. */
uint64_t stream_bytes_read(const struct stream *stream);
uint64_t stream_bytes_written(const struct stream *stream);

/* NULL on a plain stream. */
SSL *stream_tls(const struct stream *stream);

struct endpoint {
    char host[46]; /* An IPv4 address is shown as one even on an IPv6 socket. */
    uint16_t port;
    bool loopback;
    bool web; /* It speaks WebSocket. */
};

struct endpoint stream_peer(const struct stream *stream);
struct endpoint stream_local(const struct stream *stream);

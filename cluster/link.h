/* One encrypted connection that carries frames: a u32 length, then that many bytes, of which the first is a type.
 *
 * A *stamped* link tells its peer which transactions the sender had applied, in a frame that is sent only when that has
 * changed, and holds its input back until this node has applied them too. */
#pragma once
#include "cluster/lifecycle.h"
#include "cluster/psk.h"

/* Types below FRAME_HELLO are link services. The numbers never change. */
enum frame_type {
    FRAME_HELLO = 32,
    FRAME_REFUSAL = 33,
    FRAME_REPORT = 34,
    FRAME_TABLES = 35,
    FRAME_STAMP = 36,
    FRAME_PING = 37,
    FRAME_REQUEST = 38,
    FRAME_REPLY = 39,
};

enum { LINK_GREETING_BYTES = 4096 };

struct link_ops {
    /* Optional. The handshake is complete. */
    void (*on_open)(struct link *link);
    /* Returns false if the frame is malformed, which ends the link. */
    bool (*on_frame)(struct link *link, uint8_t type, struct slice payload);
    /* Optional. */
    void (*on_drain)(struct link *link);
    /* The link failed or its deadline passed. The owner must call link_close. */
    void (*on_end)(struct link *link, const char *why);
};

/* The owner may set the first four fields at any time. */
struct link {
    const struct link_ops *ops;
    void *owner;
    struct list item;
    size_t max_frame_bytes; /* LINK_GREETING_BYTES at first. */

    struct loop *loop;
    struct stream *stream;
    const struct mnesia *db; /* NULL unless stamped. */
    uint64_t stamp_sent, stamp_received;
    uint64_t bytes_noticed;
    struct buf *output; /* Of the frame being written. */
    size_t frame_at;
    bool open, held, paused, closed;
    struct timer deadline;
    struct task reap;
};

/* Takes a stream that was accepted or is connecting, and starts the handshake. */
struct link *link_new(struct loop *loop, struct stream *stream, struct psk *psk, const struct link_ops *ops,
                      void *owner);
/* Ends all callbacks and takes the link off its list. Safe inside any callback, and on NULL; the loop frees it. */
void link_close(struct link *link);
/* As link_close, but first sends what is queued. */
void link_finish(struct link *link);
/* As link_close, but the stream lives on with a new owner, who gets the input that no frame has used. */
void link_give_up_stream(struct link *link, const struct stream_ops *ops, void *owner);

/* The link ends after this long. 0 removes the deadline. */
void link_set_deadline(struct link *link, uint64_t delay_ms);

/* As link_begin, for any type. */
struct buf *link_begin_frame(struct link *link, enum frame_type type);
void link_send(struct link *link, enum frame_type type, struct slice payload);

/* Makes the link stamped, and holds its input until link_release. */
void link_stamp(struct link *link, const struct mnesia *db);
void link_release(struct link *link);
/* Call on a stamped link when this node has applied more. */
void link_catch_up(struct link *link);

/* True if bytes came since the last call. */
bool link_stirred(struct link *link);
/* True if the handshake failed because the peer has another cookie. */
bool link_wrong_cookie(const struct link *link);

/* What a handle and its queue's master say to each other. docs/formats/queues.md has the bytes.
 *
 *   handle                                        master
 *   ATTACH with what it holds and its consumers ->
 *                                               <- OPEN, once every node has had the chance to attach
 *   numbered ops, from the oldest unconfirmed   ->
 *                                               <- deliveries, answers, refusals, and CONFIRMED up to a number
 *
 * On one node these are function calls with the same values. */
#pragma once
#include "broker/queue/handle.h"
#include "common/ranges.h"

/* The numbers are sent, so they never change. */
enum queue_frame {
    OP_NOTHING = 1, /* Takes the place of one that needs no more sending. */
    OP_PUBLISH,
    OP_SETTLE,
    OP_CREDIT,
    OP_CONSUME,
    OP_CANCEL,
    OP_GET,
    OP_PURGE,
    OP_INSPECT,
    OP_DELETE,
    OP_REWIND, /* This and the next are about a stream's consumer group. */
    OP_FORGET,
    FRAME_ATTACH = 16,
    FRAME_ROLL_CALL, /* This and the next are about no one queue. */
    FRAME_PRESENT,
    EVENT_OPEN = 32,
    EVENT_CONFIRMED,
    EVENT_REFUSED,
    EVENT_DELIVERY,
    EVENT_ANSWER,
    EVENT_EVICTED,
};

enum op_flag {
    OP_IMMEDIATE = 1, /* OP_PUBLISH */
    OP_RESENT = 2,    /* OP_PUBLISH and OP_PURGE */
    OP_UNTRACKED = 4, /* It may be a repeat that cannot be recognised: one of another session, or a letter. */
    OP_NO_ACK = 1,    /* OP_CONSUME, OP_CREDIT and OP_GET */
    OP_EXCLUSIVE = 2,
    OP_PAUSED = 4,
    OP_ARGUMENTS = 8, /* OP_CONSUME on a stream, OP_REWIND and OP_FORGET */
    OP_AWAITED = 1,   /* OP_CANCEL: the handle will commit an auto-deletion. */
    OP_TOUCH = 1,     /* OP_INSPECT */
    OP_IF_UNUSED = 1, /* OP_DELETE */
    OP_IF_EMPTY = 2,
};

/* Besides its message, each delivery counts this much towards a window. */
enum { DELIVERY_OVERHEAD_BYTES = 64 };

struct terms {
    uint32_t prefetch;
    int32_t priority;
    uint64_t window_bytes; /* A remote consumer is sent messages until this many bytes have gone since it attached. */
};

struct op {
    uint64_t number;
    uint8_t kind;
    uint8_t flags; /* For OP_SETTLE, the settlement. */
    uint32_t consumer;
    union {
        struct {
            struct blob *message;
            struct publisher *publisher; /* This and the token stay in the handle. */
            uint64_t token;
        };
        struct range ids;
        struct {
            struct terms terms;
            struct blob *arguments; /* With OP_ARGUMENTS, a field table. The op's request or consumer owns it. */
        };
    };
};

/* The id of a delivery from a stream is the number of its reading, then its offset. */
enum { OFFSET_BITS = 48, READING_ALONE = 1 };

#define LAST_OFFSET ((UINT64_C(1) << OFFSET_BITS) - 1)

static inline uint64_t reading_id(uint16_t number, uint64_t offset)
{
    return (uint64_t)number << OFFSET_BITS | offset;
}

static inline uint16_t reading_number(uint64_t id)
{
    return (uint16_t)(id >> OFFSET_BITS);
}

static inline uint64_t reading_offset(uint64_t id)
{
    return id & LAST_OFFSET;
}

/* A consumer in FRAME_ATTACH. */
struct restoration {
    struct op op;  /* As OP_CONSUME. */
    uint64_t rank; /* Given by a master. A consumer that came earlier has a lower one. */
    uint32_t outstanding;
    uint64_t offset; /* Of a stream: where it goes on, unless its group knows better. */
};

enum verdict {
    VERDICT_DONE,
    VERDICT_DOOMED, /* The queue takes nothing more, and its row may be deleted while it has the version `stamp`. */
    VERDICT_IN_USE,
    VERDICT_NOT_EMPTY,
    VERDICT_EXCLUSIVE,
    VERDICT_UNSUPPORTED, /* By the queue's type. */
    VERDICT_NO_GROUP,
    VERDICT_GROUP_IN_USE,
    VERDICT_TOO_MANY_GROUPS,
    VERDICT_OTHER_FILTER,
    VERDICT_COUNT,
};

struct answer {
    uint64_t number;
    uint8_t verdict;
    uint32_t consumers;
    uint64_t messages; /* For OP_CONSUME on a stream and for OP_REWIND, the offset that was found. */
    uint64_t unacked, ready_bytes, unacked_bytes;
    uint64_t stamp; /* For OP_CONSUME, the rank. */
};

/* Where frames go. Those with another token belong to an attachment that has ended. */
struct wire_end {
    struct link *link;
    uint64_t queue;
    uint32_t token;
};

/* Append the rest of the frame to the result, then call link_end. */
static inline struct buf *protocol_begin(const struct wire_end *to, uint8_t kind)
{
    struct buf *out = link_begin(to->link, LINK_HANDLE);
    buf_u8(out, kind);
    buf_u64(out, to->queue);
    buf_u32(out, to->token);
    return out;
}

/* Each reader fails the cursor on malformed input. A message is then NULL, and otherwise the caller's to unref.
 * For an op, protocol_release does that. */
void protocol_put_op(struct buf *out, const struct op *op);
void protocol_read_op(struct cursor *c, uint8_t kind, struct op *out);
void protocol_release(const struct op *op);

void protocol_put_restoration(struct buf *out, const struct restoration *restoration);
void protocol_read_restoration(struct cursor *c, struct restoration *out);

/* Only the id, the counts and the message of an entry travel. It ends its frame. */
void protocol_put_entry(struct buf *out, const struct entry *entry);
void protocol_read_entry(struct cursor *c, struct entry *out);

void protocol_put_answer(struct buf *out, const struct answer *answer);
void protocol_read_answer(struct cursor *c, struct answer *out);

/* A message as one queue's copies hold it: an id, bytes, and the few facts that differ from queue to queue.
 *
 *   63      56 55                                    0
 *   |  lane   |               sequence               |
 *
 * A queue delivers in the order of ids, so lane 0 goes first. Each lane has its own rising sequence, which mostly
 * steps by one and jumps when the master changes. An id is never zero. */
#pragma once
#include "common/blob.h"

enum { ENTRY_SEQUENCE_BITS = 56, ENTRY_LANES = 256 };

struct entry {
    uint64_t id;
    struct blob *message;
    uint64_t deadline_ms; /* Wall time at which it expires, or zero. */
    uint32_t weight;      /* What it counts towards a queue's bytes. */
    uint32_t deliveries;  /* How often it was delivered and came back. */
    bool persistent;      /* It outlives a restart. */
    bool redelivered;     /* It may have been delivered before. */
};

static inline uint64_t entry_id(uint8_t lane, uint64_t sequence)
{
    return (uint64_t)lane << ENTRY_SEQUENCE_BITS | sequence;
}

static inline uint8_t entry_lane(uint64_t id)
{
    return (uint8_t)(id >> ENTRY_SEQUENCE_BITS);
}

static inline uint64_t entry_sequence(uint64_t id)
{
    return id & ((UINT64_C(1) << ENTRY_SEQUENCE_BITS) - 1);
}

enum entry_read {
    ENTRY_FOUND,
    ENTRY_NONE,
    ENTRY_LOADING, /* It is on disk. The reader is told when to ask again. */
};

/* What has become of the writes that a ticket stands for. Tickets never decrease, and ticket zero is always synced. */
enum ticket_state { TICKET_PENDING, TICKET_SYNCED, TICKET_FAILED };

/* What replicas say to each other. docs/formats/tables.md gives the layout. */
#pragma once
#include "mnesia-lite/journal.h"

/* The numbers never change. */
enum raft_message_type {
    RAFT_PRE_VOTE = 1, /* Would you vote for me in the next term? */
    RAFT_PRE_VOTE_REPLY,
    RAFT_VOTE,
    RAFT_VOTE_REPLY,
    RAFT_APPEND, /* Also the heartbeat. */
    RAFT_SNAPSHOT,
    RAFT_ACK, /* Answers both. */
    RAFT_TAKE_OVER,
    RAFT_PROPOSE,
};

/* Each type uses some of the fields. Times are in the clock of the node that first sent them. */
struct raft_message {
    uint8_t type;
    bool ok, ram;
    uint64_t term, life; /* The sender's. */
    /* Votes: the sender's last entry. Append: the entry before these. Snapshot: its last entry. Ack: the last entry
     * known to match the leader's or, if not ok, where to try next. */
    uint64_t index, index_term;
    uint64_t commit;
    uint64_t settled; /* Every member that holds a lease has applied this much. */
    uint64_t stored, applied;
    uint64_t round;         /* Raised when the leader starts again from a refusal, so that it heeds only the first. */
    uint64_t offset, total; /* Bytes of the snapshot. */
    uint64_t sent_ms, echo_ms;
    uint64_t lease_ms, lease_floor; /* A lease for this long after echo_ms, good once the floor is applied. */
    struct slice data;              /* Entries, a piece of a snapshot, or a batch. */
};

struct raft_wire_entry {
    uint64_t term;
    uint8_t kind;
    struct slice data;
};

void raft_message_encode(const struct raft_message *message, struct buf *out);
/* The data points into the bytes. Checks each entry of an append. */
MUST_USE bool raft_message_decode(struct slice bytes, struct raft_message *out);

void raft_entry_encode(const struct journal_entry *entry, struct buf *out);
struct raft_wire_entry raft_entry_decode(struct cursor *c);

/* Reads a term, index, stamp or time. Fails on one so large that arithmetic on it could wrap. */
uint64_t raft_read_count(struct cursor *c);

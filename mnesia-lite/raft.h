/* The Raft core: a state machine with no sockets, files or clock. The host sets `now_ms`, gives it events, and calls
 * raft_flush at the end of each pass, so that a pass sends each peer one message. Its hooks never call back into it.
 *
 * The log is replicated and applied while it is still being written here. What needs the disk waits for raft_stored:
 * a vote, this node's own part in a majority, and the `stored` index that it acknowledges.
 *
 * A *lease* lets a node answer for the cluster from its own tables. The leader's runs for lease_ms from the last
 * message that a majority acknowledged, and it grants none that outlasts its own. So all leases of a term have ended
 * lease_ms after the next election. An index is *settled* once each member has applied it or has no lease.
 *
 * The high half of a term is its *era*, which only raft_force raises. A log from an earlier era may hold committed
 * entries that the new era lacks, so its owner neither votes nor appends until a snapshot has replaced it. */
#pragma once
#include "mnesia-lite/message.h"

enum { RAFT_ERA_SHIFT = 32 };

struct raft_tuning {
    uint64_t heartbeat_ms;
    uint64_t election_ms; /* Silence from the leader starts an election after one to one and a half of these. */
    uint64_t stagger_ms;  /* Between the voters' turns to stand when the leader is known to be lost. */
    uint64_t lease_ms;
    uint64_t message_bytes; /* One entry may exceed it. */
    uint64_t window_bytes;  /* Sent to a peer and not yet acknowledged. */
    uint64_t keep_bytes;    /* Applied entries that stay in memory for peers that lag. */
    uint64_t backlog_bytes; /* Uncommitted entries beyond which proposals are dropped. */
};

struct raft_hooks {
    void *owner;
    void (*send)(void *owner, uint64_t node, struct slice message);
    /* See replica.h. */
    size_t (*plan)(void *owner, struct replica_wish wishes[REPLICA_MAX_SEATS]);
    /* An image of the state at `applied`. */
    struct blob *(*snapshot)(void *owner);
    /* Checks a leader's image, which must be of this index and term, and gives its roster. The host must put it in
     * force before it applies anything more. */
    bool (*accept)(void *owner, struct slice image, struct journal_point *point);
};

/* What must be on disk before it is acted on. */
struct raft_ballot {
    uint64_t life, term, vote;
};

/* The leader's view of another node. */
struct raft_peer {
    uint64_t node;
    uint64_t life; /* Zero until it has answered in this term. */
    bool ram;
    bool due; /* Send it something in this pass, even with nothing new. */
    uint64_t next;
    uint64_t window_from; /* The entries after this one count as in flight. */
    uint64_t matched, stored, applied;
    uint64_t round;
    uint64_t told_commit, told_settled;
    uint64_t heard_ms, sent_ms;
    uint64_t clock_ms; /* The latest reading of its clock. */
    uint64_t acked_ms; /* When we sent the latest message that it acknowledged. */
    uint64_t lease_until_ms;
    uint64_t owed, owed_ms; /* The commit index at some moment, which it must apply to count as keeping up. */
    uint64_t kept_up_ms;    /* The last such moment that it has caught up with. */
    struct blob *image;     /* While a snapshot is being sent. */
    uint64_t image_index, image_term, image_sent, image_acked;
};

struct raft_leading {
    struct raft_peer peers[2 * REPLICA_MAX_SEATS];
    size_t peer_count;
    uint64_t first_index; /* The empty entry that opened the term. */
    uint64_t since_ms;
    uint64_t heir, heir_until_ms; /* Who is being handed over to. */
    bool heir_told;
};

struct raft_following {
    uint64_t heard_ms;
    uint64_t matched; /* The log is known to equal the leader's up to here. */
    uint64_t round, clock_ms;
    bool ack_due;
    uint64_t told_stored, told_applied;
    uint64_t offer_floor, offer_until_ms; /* A lease that waits for entries to be applied. */
    struct buf image;                     /* The part of a snapshot that has arrived. */
    uint64_t image_index;
};

enum raft_role { RAFT_FOLLOWER, RAFT_PRE_CANDIDATE, RAFT_CANDIDATE, RAFT_LEADER };
enum raft_link_state { RAFT_LINK_DOWN, RAFT_LINK_UP, RAFT_LINK_GONE };

/* The host reads any field, and writes those up to `applied`. */
struct raft {
    uint64_t node;
    bool ram;
    struct raft_tuning tuning;
    struct raft_hooks hooks;
    uint64_t random;
    uint64_t now_ms;
    uint64_t applied;

    struct raft_ballot ballot, stored_ballot;
    struct journal journal;
    uint64_t stored;  /* The disk holds the log up to here. */
    uint64_t storing; /* It will hold it up to here once the write in progress succeeds. */
    uint64_t commit, settled;

    enum raft_role role;
    uint64_t leader;
    uint64_t started_ms, election_due_ms, patience_ms;
    uint64_t lease_until_ms;
    uint32_t supporters; /* One bit for each seat. */
    bool vote_reply_due;
    struct raft_following following;
    struct raft_leading *leading;
    struct ring links;
    struct buf outgoing, entries;
};

/* On a zeroed raft whose host's fields are set. It is then blank, in a new life. */
void raft_init(struct raft *raft);
void raft_deinit(struct raft *raft);
/* Takes up a stored life, after the host has filled the journal from the disk. */
void raft_recover(struct raft *raft, struct raft_ballot ballot, uint64_t commit);
/* Makes a blank node the only voter. The state at the journal's base is empty. */
void raft_found(struct raft *raft);
/* Starts a new era in which this node is the only voter. */
void raft_force(struct raft *raft);
/* Starts a new life with the same log, none of which counts as stored. Only for a node that does not vote. */
void raft_change_storage(struct raft *raft, bool ram);

void raft_link(struct raft *raft, uint64_t node, enum raft_link_state state);
enum raft_link_state raft_link_state(const struct raft *raft, uint64_t node);
/* False if the message is malformed. */
MUST_USE bool raft_receive(struct raft *raft, uint64_t node, struct slice bytes);
/* Appends a batch, or sends it to the leader. It may be lost either way. False if it certainly was. */
bool raft_propose(struct raft *raft, struct slice batch);
/* As replica_hand_over. */
bool raft_hand_over(struct raft *raft, uint64_t node);

/* The host is about to write the ballot and every entry after `stored`. Then it reports that write's success. */
void raft_storing(struct raft *raft);
void raft_stored(struct raft *raft, struct raft_ballot ballot);

/* Acts on the time, and sends what the pass has made due. The commit index may advance. */
void raft_flush(struct raft *raft);
/* When raft_flush is needed if nothing else happens. UINT64_MAX for never. */
uint64_t raft_deadline_ms(const struct raft *raft);

bool raft_sole_voter(const struct raft *raft);
bool raft_holds_lease(const struct raft *raft, uint64_t now_ms);
/* NULL unless this node leads and replicates to that one. */
struct raft_peer *raft_peer(const struct raft *raft, uint64_t node);

static inline bool raft_ballot_stored(const struct raft *raft)
{
    const struct raft_ballot *now = &raft->ballot, *stored = &raft->stored_ballot;
    return now->life == stored->life && now->term == stored->term && now->vote == stored->vote;
}

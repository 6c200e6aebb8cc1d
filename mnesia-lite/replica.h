/* One node's copy of the replicated tables, as the cluster drives it. It knows no sockets: the cluster carries its
 * messages, tells it which links are up, and says who should be a member.
 *
 * Each member has a *seat*, as a voter or a learner. Seats are not changed by hand. The leader asks for the *plan*, and
 * moves the seats towards it one committed change at a time:
 *
 * - A node that is new in the plan becomes a learner, and a voter once it has caught up, if the plan lets it vote.
 * - A RAM node votes only while the disk voters alone form a majority. The last disk voter keeps its vote.
 * - A node that has lost its log (a restarted RAM node, a wiped disk) is recognised under the same node id. Its old
 *   vote no longer counts; it is made a learner and then a voter again.
 * - A leader that is to lose its vote hands over first. No change is made that the voters now in touch cannot commit.
 *
 * So joining is a record that adds a node to the plan, leaving is its deletion, and giving up a vote is a flag in it.
 * No callback runs inside a function of this header, except where it says so. */
#pragma once
#include "common/error.h"
#include "common/log.h"
#include "common/loop.h"
#include "mnesia-lite/mnesia.h"

enum { REPLICA_MAX_SEATS = 32, REPLICA_MAX_MESSAGE_BYTES = MNESIA_MAX_TXN_BYTES + (1 << 20) };

struct replica_wish {
    uint64_t node;
    bool votes;
};

struct replica_hooks {
    void *owner;
    /* Queues a borrowed message on the link to a node. Only called for links that are up. Bulk is flow-controlled. */
    void (*send)(void *owner, uint64_t node, struct slice message);
    /* Lists who should have a seat, and returns how many; zero leaves the seats as they are. Called often, on a leader
     * whose tables are up to date: read the answer from the tables, and do nothing else. */
    size_t (*plan)(void *owner, struct replica_wish wishes[REPLICA_MAX_SEATS]);
    /* Optional. Something in replica_status changed. */
    void (*on_status)(void *owner);
    /* Optional. mnesia_applied changed. Runs after the subscribers, and before the calls that this completes. */
    void (*on_applied)(void *owner);
};

struct replica_options {
    struct loop *loop;
    const struct log *log;
    const char *path;     /* The database file, in a directory that exists and that the caller has locked. Copied. */
    bool ram;             /* Keeps nothing on disk, and removes the file if there is one. */
    uint64_t node;        /* Never zero. */
    uint64_t incarnation; /* Greater at each start of this node. */
    struct replica_hooks hooks;
};

/* Returns with the last known tables readable, or blank if nothing is stored. A blank replica waits for a leader whose
 * plan names it, which is all that joining takes. NULL if the file is unreadable, damaged or of a newer format. */
struct mnesia *replica_open(const struct replica_options *options, struct error *error);
/* Finishes writing. Calls that are still open become idle, and their `done` does not run. Not from a callback. */
void replica_close(struct mnesia *db);

/* Makes a blank disk replica the only voter of a new cluster. That is on disk once any transaction has succeeded. */
void replica_found(struct mnesia *db);

/* Makes the replica blank, on disk too, under this node id, which may be the same. All links count as down afterwards.
 * Subscribers hear the deletions inside this call; open calls end with MNESIA_UNAVAILABLE after it. Not from a callback
 * of this layer. False if the file cannot be removed, and then the tables are unchanged. */
MUST_USE bool replica_reset(struct mnesia *db, uint64_t node, struct error *error);

/* Changes where the replica is kept. Refused while this node votes: take its vote away in the plan first. */
MUST_USE bool replica_set_ram(struct mnesia *db, bool ram, struct error *error);

/* Makes this node the only voter, with all that its log holds; the other seats become learners. When those return they
 * take this node's tables, and lose what only they had. Refused on a blank or RAM replica. */
MUST_USE bool replica_force(struct mnesia *db, struct error *error);

/* Links are ordered and lose messages only by going down. They start down. Report only nodes of the same cluster; they
 * need no seat. Repeats are harmless. Losing the link to the leader starts an election at once. */
void replica_link(struct mnesia *db, uint64_t node, bool up);
/* The process of a node whose link is down has ended: its port refused a connection, or it said that it is stopping.
 * Replies then do not wait for its lease (1.5 s). Call it at each refusal, since only the present leader's counts.
 * Silence is no such proof. */
void replica_peer_gone(struct mnesia *db, uint64_t node);
/* The message is borrowed. False if it is malformed: close the link. */
MUST_USE bool replica_receive(struct mnesia *db, uint64_t node, struct slice message);

/* On the leader, hands over to that voter or, for node 0, to the one that is furthest ahead. on_status tells when
 * another leads. False if this node does not lead or no such voter is in touch. An attempt ends after about a second.
 */
bool replica_hand_over(struct mnesia *db, uint64_t node);

struct replica_seat {
    uint64_t node;
    bool voter;
};

struct replica_status {
    uint64_t leader; /* Zero while none is known. A leader that cannot hear a majority resigns within two seconds. */
    uint64_t term;
    bool blank;
    /* The tables are at least as new as any that this node saw before it started. Until then they may lack its last
     * moments: serve from them, but discard nothing on their word. True from the start on the only voter; otherwise it
     * takes a majority. It stays true until a reset. */
    bool trusted;
    bool disk_failing; /* The last write failed. It is retried, and meanwhile this node helps to commit nothing. */
    size_t seat_count;
    /* As committed and applied here, except that a node counts as a voter as soon as its promotion is proposed. */
    struct replica_seat seats[REPLICA_MAX_SEATS];
};

/* Borrowed until control returns to the loop. */
const struct replica_status *replica_status(const struct mnesia *db);
/* True if the status shows this node as a voter. */
bool replica_votes(const struct mnesia *db, uint64_t node);
/* On the leader, how many committed entries a seat has yet to apply. UINT64_MAX if that is not known. */
uint64_t replica_lag(const struct mnesia *db, uint64_t node);

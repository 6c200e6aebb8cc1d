/* The state that the parts of a group share. Private to group*.c and mirror*.c. */
#pragma once
#include "cluster/mirror.h"
#include "common/log_gate.h"
#include "common/map.h"
#include "common/ring.h"

/* Each frame starts with its type, the group's id and the number of the stream. docs/formats/queues.md has the rest. */
enum mirror_frame {
    MIRROR_BEGIN = 1,
    MIRROR_ADD,
    MIRROR_REMOVE,
    MIRROR_COUNT,
    MIRROR_NOTE,
    MIRROR_MARK,
    MIRROR_USED,
    MIRROR_END,
    MIRROR_POSITION,
    MIRROR_WANT, /* This and the following go from a slave to its master. */
    MIRROR_ACK,
    MIRROR_FAILED,
};

enum { MIRROR_PERSISTENT = 1, MIRROR_REDELIVERED = 2 };

/* Ids. Those up to `mark` may have been delivered; a slave knows only that field. */
struct lane {
    uint64_t next, delivered, mark;
    uint64_t doubt;     /* Earlier masters may have delivered up to here. */
    uint64_t announced; /* Entries and mark have been sent up to here. */
    uint64_t cleared;   /* And acknowledged up to here. */
};

enum feed_state {
    FEED_IDLE,
    FEED_COMPARING, /* The slave has not yet said what it lacks. */
    FEED_FETCHING,
    FEED_CURRENT, /* All was sent, up to `end_position`. */
};

/* A master's stream to one slave. */
struct feed {
    struct copy copy;  /* As the row has it. */
    struct link *link; /* NULL while idle. */
    enum feed_state state;
    uint32_t stream;
    bool failed;   /* It must leave the synchronised set before it starts again. */
    bool proposed; /* A transaction that records it as synchronised may yet take effect. */
    struct ranges missing;
    uint64_t end_position, asked, held, synced;
    uint64_t sent_bytes, synced_bytes;
    uint64_t progress_ms, retry_ms;
    uint64_t unlinked_ms; /* Since when it has been waited for without a link, or zero. */
};

/* What a master with slaves keeps. */
struct feeds {
    struct group *group;
    struct feed *items;
    size_t count;
    uint64_t version;  /* Of the row that the items match. */
    uint64_t index;    /* Of the log, at which the row had slaves. Zero until the first review. */
    bool unremembered; /* A review waits for that index to be stored. */
    bool changed;      /* The open position is not empty. */
    size_t awaited;    /* Of the items. */
    bool short_handed; /* A quorum group without a synchronised majority. */
    uint64_t position, held, synced;
    struct range removed;   /* Not yet sent. `first` is zero if there is none. */
    struct ring clearances; /* Of struct clearance. */
    struct task flush;
    struct timer watchdog;
    struct list stalled; /* In groups.stalled while a congested link or a rest holds up a fetch. */
};

/* A slave's end of the stream. */
struct intake {
    struct group *group;
    uint32_t stream;
    bool current; /* END has come. */
    enum {
        ORIGINS_FORGOTTEN,
        ORIGINS_KEPT,      /* They cover all but the provisional entries. */
        ORIGINS_FOLLOWING, /* The copy lacks nothing that came before, so they follow the stream. */
    } origins;
    uint64_t held, synced, synced_bytes;
    /* Paging fell behind here. Until this is synced, no more is reported as held, which slows transient publishers. */
    uint64_t congested;
    uint64_t ticket;     /* Of the writes since the last position. */
    struct ring batches; /* Of struct batch: positions that are not yet synced. */
    struct list waiting; /* In groups.waiting while there are any. */
};

struct group {
    struct groups *groups;
    void *owner;
    uint64_t id, version, epoch, master, copy_number;
    struct slice key, row;
    struct backlog *backlog;
    struct feeds *feeds;
    struct intake *intake;

    struct lane *lanes;
    uint16_t lane_count;
    struct origins origins;
    uint64_t stream_epoch; /* Of the last stream that it took as a slave. */
    /* Entries that a synchronised slave has been sent ahead of END, and that its origins do not cover. None can have
     * been confirmed, so if it is promoted first it drops them, and their handles send them again. */
    struct ranges provisional;
    bool marks_known, origins_known, used;

    bool leading, durable;
    bool quorum, ordered, manual_sync, sync_ordered, async_replication;
    uint64_t id_start, id_ceiling; /* Sequences. */
    uint64_t next_position;        /* While there are no feeds. */
    uint64_t heir;
    bool stepping_down;
    bool handing_over; /* A slave has been chosen to take over. */

    struct task review;
    struct mnesia_call proposal;
};

struct groups {
    struct groups_options options;
    struct idmap by_id;
    struct idmap tallies; /* By node, of size_t: how many groups it leads. */
    struct group *recent; /* Frames come in runs for one group. */
    uint32_t streams;
    struct list stalled, waiting;
    /* Catch-up works in turns, and rests after one if there are publishers to make way for. */
    uint64_t turn_ends_ms, rest_ends_ms;
    bool published; /* Since the turn began. */
    struct timer rest;
    struct log_gate lags; /* One slow node may fail the slaves of every queue at once. */
    struct mnesia_subscriber subscriber;
    struct cluster_watcher watcher;
};

static inline struct buf *mirror_frame_begin(struct link *link, enum mirror_frame type, uint64_t group, uint32_t stream)
{
    struct buf *out = link_begin(link, LINK_MIRROR);
    buf_u8(out, (uint8_t)type);
    buf_u64(out, group);
    buf_u32(out, stream);
    return out;
}

/* group_review.c: decides what to propose, in a task. */
void group_review_cancel(struct group *group);

/* mirror.c */
/* Makes the lane if it is new. Earlier pointers to lanes become invalid. */
struct lane *group_lane(struct group *group, uint8_t lane);
void mirror_lead(struct group *group, const struct placement *placement);
void mirror_yield(struct group *group);
/* Notes which deliveries the open position will allow, and then those that acknowledged positions do. */
void mirror_announce(struct group *group);
void mirror_clear(struct group *group);

/* mirror_feeds.c */
/* Makes the feeds match the row, and starts those that can start. */
void feeds_follow(struct group *group, const struct placement *placement);
void feeds_free(struct group *group);
/* NULL if the node has none. */
struct feed *feeds_find(const struct group *group, uint64_t node);
bool feed_caught_up(const struct feed *feed);
/* Has no slave count as caught up until it has synced all that was sent so far. */
void feeds_raise_bar(struct feeds *feeds);
/* True once this node, should it restart alone, would know that the group has slaves. Until then it might serve beside
 * a promoted one, so none may be recorded as synchronised. If false, a review follows. */
bool feeds_remembered(struct feeds *feeds);
/* The first closes the open position when the pass ends. The second only gives slaves that are fetching a turn. */
void feeds_flush_soon(struct feeds *feeds);
void feeds_fetch_soon(struct feeds *feeds);
/* Fetches before the store next trims its cache, which might otherwise drop a large message each time it is read. */
void feeds_loaded(struct feeds *feeds);
/* Gives every fetch that was held up another turn. */
void feeds_resume(struct groups *groups);
void feeds_send_removed(struct feeds *feeds);
void feed_send_entry(const struct group *group, struct feed *feed, const struct entry *entry, struct origin origin);
/* True if a slave that is catching up should get no more for now. */
bool feed_overloaded(const struct feed *feed, uint64_t limit_bytes);
void feeds_link_lost(struct group *group, uint64_t node);
bool feeds_receive(struct group *group, uint64_t node, uint8_t type, uint32_t stream, struct cursor *c);

/* mirror_intake.c */
void intake_free(struct group *group);
void intake_acknowledge(struct intake *intake, bool always);
bool intake_receive(struct group *group, uint64_t node, uint8_t type, uint32_t stream, struct cursor *c);

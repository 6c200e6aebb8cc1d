/* What the store's modules share, and nobody else sees. Only the loop's thread touches it.
 *
 * A backlog is cut into *pages* of PAGE_IDS consecutive ids. Each live id of a page is either *resident*, with a slot
 * in memory, or *indexed*, with its slot in the page's index on disk. A resident slot has its message, a place for it
 * in the log, or both. A page that holds memory is in one *pool*, which says what happens to it under pressure:
 *
 *   add -> FRESH --+--> DRAINING --> BARE --> LEAVING --> indexed, in no pool
 *                  |                                         |
 *               LOADED <------------ READING <---------------+ */
#pragma once
#include "broker/store/arrivals.h"
#include "broker/store/backlog.h"
#include "broker/store/bits.h"
#include "broker/store/frame.h"
#include "broker/store/segments.h"
#include "common/map.h"
#include "common/worker.h"

enum { PAGE_IDS = BITS };

enum slot_flag {
    SLOT_PERSISTENT = 1,
    SLOT_REDELIVERED = 2,
    SLOT_UNREAD = 4,  /* Its message was read ahead, and nobody has asked for it yet. */
    SLOT_TRIGGER = 8, /* Asking for it reads further ahead. */
    SLOT_MOVED = 16,  /* Compaction gave up its first place. */
};

struct slot {
    struct blob *message;
    uint64_t place; /* Zero until it is written. */
    uint64_t deadline_ms;
    uint32_t size, weight, deliveries;
    uint32_t flags;
};

/* A change to indexed slots, made when they are read. It sets `redelivered`. */
struct mark {
    uint8_t first, last;
    uint8_t deliveries; /* To add. */
};

/* So many bytes of the segment at `place` are needed. */
struct use {
    uint64_t place, bytes;
};

/* What is remembered of the slots that are on disk. */
struct index {
    struct bits ids; /* Never empty. */
    uint64_t place;
    uint32_t size;
    uint32_t use_count, mark_count;
    bool inexact;     /* The weights and uses still count ids that have gone. */
    bool redelivered; /* All of them are. */
    uint64_t weight, ready_weight, logged_weight;
    struct mark *marks;
    struct use uses[];
};

enum pool_kind {
    POOL_FRESH,    /* Holds messages as they were added. */
    POOL_LOADED,   /* Holds what was read back. */
    POOL_DRAINING, /* Gives up its messages once they are synced. */
    POOL_BARE,     /* Holds only slots. */
    POOL_LEAVING,  /* Gives up its slots once the batch with their index is synced. */
    POOL_READING,  /* Waits for a read. */
    POOL_COUNT,
};

struct pool {
    struct list pages; /* The least recently used comes first. */
    size_t bytes, limit;
};

struct page {
    struct backlog *backlog;
    uint64_t first_id;
    struct slot *slots; /* A ring that covers `capacity` ids from `base` on. */
    uint16_t base, capacity;
    bool chore;           /* Its index should be read, and its messages moved out of segments that are emptying. */
    uint32_t pooled_tick; /* When it entered its pool. */
    /* The index that is being written; or if `unchanged`, the one that was read, which then need not be written again.
     */
    bool unchanged, all_redelivered;
    uint32_t leaving_size;
    uint64_t leaving_place;
    struct index *index;
    struct pool *pool;
    size_t bytes;
    struct bits resident, ready;
    struct bits logged;    /* Recovery would bring these back. */
    struct bits unwritten; /* These go into the next batch. */
    struct list pool_link, write_link, chore_link;
    struct fetch *fetch; /* The read that is under way. */
};

struct backlog {
    struct store *store;
    struct page *tail, *recent; /* Last added to, and last looked up. Only the tail may be empty. */
    struct ranges live, ready;
    uint64_t live_weight, ready_weight;
    struct arrivals arrivals;
    struct idmap pages;    /* By first id, divided by PAGE_IDS. */
    struct idmap shelves;  /* The pages that are not among those. */
    struct ranges removed; /* Not yet in a batch. */
    struct backlog_key key;
    struct lookup *lookup; /* NULL unless it has a look-up index. */
    void (*on_loaded)(void *owner);
    void *owner;
    struct list removed_link, loaded_link, linger_link;
    struct list turn_link; /* While it waits for its turn to read, starting at `turn_id`. */
    uint64_t turn_id;
    bool turn_ready_only;
    uint32_t ahead_bytes;  /* Grows as it reads, and shrinks when what was read ahead goes unused. */
    uint32_t removed_tick; /* When an entry was last removed. */
    bool opened, damaged, lasting;
    bool logged;  /* The log may know its key. */
    bool waiting; /* The owner was given ENTRY_LOADING. */
};

/* Records on their way into a frame. */
struct records {
    struct buf bytes;
    const struct backlog *selected; /* What the next record is about. */
    bool dated;                     /* They have said what time it is. */
};

struct store {
    struct loop *loop;
    const struct log *log;
    struct disk *disk, *own_disk;
    struct file_buffers *buffers;
    char *directory;
    size_t segment_bytes, cache_bytes;
    uint64_t salt; /* Fixed by recovery, so workers may read it. */
    struct map backlogs;
    struct pool pools[POOL_COUNT];

    struct segments segments;
    struct segments spares; /* Settled, and waiting to be renamed and reused. */
    uint64_t end, synced;   /* The positions up to which the log is sealed, and is on disk. */

    /* What the next batch will hold. */
    uint64_t ticket;
    bool urgent; /* Somebody has that ticket, or memory depends on it. */
    struct records records;
    struct list unwritten; /* Pages. */
    struct list removed;   /* Backlogs. */

    struct list lingering; /* Backlogs whose tail may be empty. */
    struct task flush, tidy;
    struct timer timer;
    uint64_t tick;
    uint64_t opened_wall_ms;
    uint64_t horizon; /* The log's end when a client last changed it. Compaction stops here, or it could feed itself. */
    bool stale;       /* A checkpoint might free or compact a segment. */
    bool loss;        /* Records were lost, so a backlog that recovery did not find may have had entries. */
    bool running;     /* False while opening and closing, when nothing starts by itself. */

    struct commit *commit;
    struct reader *reader;
    struct keeper *keeper;
    struct lookups *lookups; /* NULL until a backlog has a look-up index. */
};

/* Asks for a round of writing and trimming at the end of this pass. */
void store_schedule(struct store *store);
/* Asks for a tick, which does what is in no hurry. */
void store_start_tick(struct store *store);

static inline void store_wake(struct store *store)
{
    if (UNLIKELY(!timer_pending(&store->timer)))
        store_start_tick(store);
}

/* Something on disk is no longer needed. */
static inline void store_note_garbage(struct store *store)
{
    store->stale = true;
    store->horizon = store->end;
}

/* The ticket of the next batch, which is then written without delay. */
static inline uint64_t store_hurry(struct store *store)
{
    if (!store->urgent) {
        store->urgent = true;
        store_schedule(store);
    }
    return store->ticket;
}

/* Finds or makes a backlog without opening it. */
struct backlog *backlog_get(struct store *store, struct backlog_key key);
/* Frees a backlog and leaves what is stored alone. */
void backlog_free(struct backlog *backlog);
/* Makes ids of a page live and ready in the backlog's sets. */
void backlog_admit(struct page *page, const struct bits *ids);
/* Sets `redelivered` and adds to `deliveries`, without a record. Returns whether any of the entries is logged. */
bool backlog_mark(struct backlog *backlog, uint64_t first, uint64_t last, uint8_t deliveries);
void backlog_set_damaged(struct backlog *backlog, bool damaged);

/* The state that the parts of a master share. Private to master*.c.
 *
 * A live entry is ready, or held by one attachment, or held as a dead letter until its targets have it. */
#pragma once
#include "broker/queue/death.h"
#include "broker/queue/master.h"
#include "broker/store/backlog.h"

/* A consumer, as its master knows it. */
struct taker {
    struct attachment *attachment;
    struct list link;   /* In the queue's takers, by rank. */
    struct list hungry; /* In `line` while it has room. */
    struct list *line;  /* The queue's hungry list. On a stream, its reading's, or NULL until it has one. */
    struct reading *reading;
    struct petition *petition;
    uint32_t id, outstanding;
    struct terms terms;
    uint64_t rank, sent_bytes;
    uint8_t flags; /* Of OP_CONSUME. */
};

/* Ops from `first` on are not confirmed until the ticket is synced and the slaves have reached the position. */
struct wait {
    uint64_t first, ticket, position;
    uint64_t stored;  /* The attachment's count before them. */
    struct range ids; /* Covers the entries that they added. With no slaves, it is enough that those are gone. */
    bool synced;
};

struct attachment {
    struct queue *queue;
    struct handle *local; /* NULL for another node's. */
    struct wire_end wire; /* Its link is NULL for this node's, and while severed. */
    uint64_t node, session;
    uint64_t applied, confirmed; /* Numbers of ops. */
    uint64_t stored_count;       /* How many of its publishes became entries. */
    struct ring waits;
    struct ranges held;
    struct ranges unanswered; /* Numbers of ops that wait for a lingering queue to end. */
    struct idmap takers;
    struct taker *recent;
    struct list link, severed, choked;
    uint64_t severed_ms;
    struct task confirm;
    struct store_waiter stored;
};

struct getter {
    struct attachment *attachment; /* NULL if it has gone. */
    uint64_t number;
};

struct letters {
    struct queue *queue;
    struct ring waiting; /* Of struct dying. */
    struct list sent;    /* Of struct letter. */
    uint64_t sent_bytes, refused_bytes;
    struct idmap arrears;
    struct list resting, due; /* Of those. */
    struct idmap holders;     /* By id: how many letters and arrears need an entry, besides the first. */
    bool moved;
    struct timer retry;
};

struct lengths {
    uint64_t ready, unacked;
};

struct queue {
    struct group *group;
    struct backlog *backlog;
    const struct rules *rules;
    const struct ranges *ready;
    struct loop *loop;
    struct handle *handle;
    struct history *history; /* This and the next are NULL unless it is a stream. */
    struct readings *readings;
    struct task work;
    struct lengths metered; /* What the handle's meter has. */
    struct list hungry;     /* The highest priority first, and among equals, whose turn it is. */
    int64_t budget_bytes;
    bool durable;
    bool gathering; /* The roll call has not ended. */
    bool sealed;    /* It is about to be deleted, and acts on nothing more. */
    bool lingering; /* It is sealed, and still sends its dead letters. */
    bool may_expire;
    bool awaits_removal; /* A removal may end a wait. */

    struct list attachments, takers;
    uint32_t taker_count;
    /* The single active consumer that was cancelled, while what was on its way to it may still come back. */
    struct attachment *parting;
    uint32_t parting_id;
    struct ring getters;
    struct ranges
        prompt;         /* Short-lived entries that had a consumer waiting, and so do not expire on their way to it. */
    struct ranges calm; /* Heads of lanes that are known not to be spent until `expiry` runs. */
    uint64_t unflushed_bytes;
    uint64_t expires_ms; /* The rule that `lease` was started under. */
    struct timer expiry;
    struct timer lease; /* Of x-expires, or once sealed, the next try at deletion. */
    struct mnesia_call deletion;
    uint64_t heir;       /* The slave that was asked to take over from a failing disk, or zero. */
    struct timer relief; /* Ends the wait for that, and then the pause before another. */
    struct list roll_call;
    uint64_t catching_up;    /* The slave that the log last named as behind, or zero. */
    struct letters *letters; /* NULL while there are none. */
    struct delays *delays;   /* Only in the hidden queue of a delayed exchange. */
};

/* master.c */
/* Delivers, expires and dead-letters, within one pass's budget. Runs callbacks. */
void queue_work(struct queue *queue);
void queue_work_soon(struct queue *queue);
void queue_remove(struct queue *queue, struct range ids);
/* Makes held entries ready. */
void queue_return(struct queue *queue, struct range ids, bool seen);
/* Renews the lease of an unused queue, or ends an auto-delete one. With `awaited`, a handle will commit that. */
void queue_review_use(struct queue *queue, bool awaited);
/* Carries out OP_PURGE, OP_INSPECT or OP_DELETE. */
void queue_request(struct attachment *from, const struct op *op);
/* An answer that has only the counts. */
struct answer queue_count(const struct queue *queue);
void queue_answer(struct attachment *to, uint64_t number, enum verdict verdict);

/* master_attachments.c */
void attachment_free(struct attachment *attachment);
void attachment_confirm_soon(struct attachment *attachment);
/* Holds back the confirm of an op, and sets the position itself. False if there is nothing to wait for. */
bool attachment_await(struct attachment *attachment, struct wait wait);
/* These reach the handle, so for this node's they run callbacks. */
void attachment_tell(struct attachment *to, enum queue_frame event, struct range numbers, enum outcome outcome);
void attachment_answer(struct attachment *to, const struct answer *answer, const struct entry *entry);

/* master_delivery.c */
/* NULL if exclusive use forbids it. A rank of zero gives it the next one. */
struct taker *taker_new(struct attachment *attachment, const struct restoration *restoration);
void taker_free(struct taker *taker);
/* Call when its room may have changed. */
void taker_review(struct taker *taker);
/* How many ready entries the consumers could take now, counted no further than `enough`. */
uint64_t queue_appetite(const struct queue *queue, uint64_t enough);
void queue_deliver(struct queue *queue);
/* The first in a line that can be sent a delivery now, or NULL; and sending it one, which may run a callback. */
struct taker *taker_next(struct list *line);
void taker_send(struct taker *taker, const struct entry *entry);

/* master_end.c */
/* Decides the queue's deletion. With `awaited`, a handle will commit that once it has its answer. */
void queue_seal(struct queue *queue, bool awaited);
/* The work of a lingering queue. */
void queue_linger(struct queue *queue);
/* Call when the disk has failed a publish. True if a slave is about to take over, in which case the publish should stay
 * unconfirmed for its handle to send again. queue_progressed follows if that comes to nothing. */
bool queue_seek_relief(struct queue *queue);

/* master_figures.c */
struct lengths queue_lengths(const struct queue *queue);
/* Call after each batch of changes. */
void queue_meter_lengths(struct queue *queue, struct lengths lengths);

/* master_limits.c */
/* True if a new message of this weight would pass a limit that refuses. */
bool queue_refuses(const struct queue *queue, uint32_t weight);
/* If the ready entry has expired or passed its delivery limit, takes it out and returns true. */
bool queue_drop_spent(struct queue *queue, const struct entry *entry);
/* Drops what is spent or over the limits at the head. */
void queue_tidy(struct queue *queue);

/* master_letters.c */
/* Dead-letters entries that are ready or that nobody else holds, or removes them if the queue has no such exchange. */
void letters_add(struct queue *queue, struct range ids, enum death_reason reason);
/* Dead-letters a message that was refused, unless too many are waiting. */
void letters_add_refused(struct queue *queue, struct blob *message);
/* Routes a delayed message from its exchange, and removes the held entry once the targets have it. Takes the message.
 */
void letters_forward(struct queue *queue, uint64_t id, struct blob *message, bool repeat);
/* A letter leaves, as a delivery does, only under a mark that the slaves hold. False until then; the queue's work
 * follows. Otherwise `redelivered` now says whether the entry's letter may be a repeat. */
bool letters_clear(struct queue *queue, struct entry *entry, uint32_t ahead);
/* False while enough are on their way, or the pass's budget is spent. The queue's work is called again after each. */
bool letters_have_room(const struct queue *queue);
/* True if a target has taken any since the last call. */
bool letters_send(struct queue *queue);
/* True if some have yet to be sent, or were refused. */
bool letters_unsent(const struct queue *queue);
void letters_free(struct queue *queue);

/* master_delays.c */
struct delays *delays_new(struct queue *queue);
/* Accepts NULL. */
void delays_free(struct delays *delays);
/* Gives a new entry its due time and its id, which is zero if there are none left. */
void delays_admit(struct delays *delays, const struct message *message, struct entry *entry);
/* Sends what is due, and prepares what soon will be. */
void delays_work(struct delays *delays);
/* Each target has answered a forwarded entry, or has it in its arrears. */
void delays_sent(struct delays *delays, uint64_t id);
/* Of the messages that some target has yet to accept. */
uint64_t delays_count(const struct delays *delays);

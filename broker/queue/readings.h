/* Who reads a stream, on its master. Private to master*.c and readings*.c.
 *
 * A *reading* is one way through the stream, with its own position and filter: that of a consumer that reads alone, or
 * of a consumer group. A group's is stored in a note of its name, and the messages that it hands out are held by
 * attachments as a queue's are. A lone consumer's is kept by its handle, which brings it to each new master.
 *
 * A *petition* is a consume, a rewind or a deletion that has yet to be answered. It may wait for a search by time, and
 * then for the group's note to be safe. */
#pragma once
#include "broker/queue/history.h"
#include "broker/queue/master_state.h"

struct reading {
    struct readings *readings;
    struct list hungry; /* Of its takers, as in a queue. */
    struct list turn;   /* In one of the three lists below, while any is hungry. */
    uint32_t members;
    struct blob *arguments; /* Those of the member that brought the filter. */
    struct filter *filter;
    struct ranges ready; /* Offsets, the last run without end. */
    uint16_t number;     /* In the ids of its deliveries. A rewind changes it, so that older ones settle nothing. */

    /* The rest is a group's. */
    struct slice name;
    struct ranges owed; /* Ready or held. */
    struct ranges seen; /* They may have been delivered before. */
    uint64_t note;
    uint64_t first_note; /* Since it was made or rewound. */
    struct list unsaved;
    /* Deliveries stay below a mark that is safe, so that a new master knows which to flag as redelivered. */
    uint64_t delivered, mark, safe_mark;
    uint64_t mark_note; /* The first that has the mark, until it is known to be safe. */
};

struct readings {
    struct queue *queue;
    struct history *history;
    bool loaded;
    struct list due, loading, waiting; /* Readings that can go on, that wait for a read, and for more to be safe. */
    struct list petitions;
    struct map groups;
    struct idmap numbers; /* Of the groups. */
    struct list unsaved;
    struct task save;
};

/* readings.c */
struct readings *readings_new(struct queue *queue, bool fresh);
/* After the last attachment. With `stopping`, it first stores the groups' last changes. */
void readings_free(struct readings *readings, bool stopping);
/* Goes on reading the notes, and joins the roll call when it has them all. */
void readings_load(struct readings *readings);
/* Answers and delivers, within the queue's budget. Runs callbacks. */
void readings_work(struct readings *readings);

struct reading *reading_new(struct readings *readings, uint64_t offset);
void reading_free(struct reading *reading);
/* Call when it may have something to deliver, and somebody to take it. */
void reading_wake(struct reading *reading);
/* The first member's filter becomes the reading's. Takes over the filter in any case. */
void reading_join(struct reading *reading, struct taker *taker, struct blob *arguments, struct filter *filter);
void reading_leave(struct taker *taker);

/* readings_groups.c */
/* A history_note_reader whose owner is the readings, and what follows the last note. */
void cohorts_read_note(void *owner, uint64_t id, struct slice name, struct slice value);
void cohorts_loaded(struct readings *readings);
void cohorts_save(struct readings *readings);
void cohorts_free(struct readings *readings);

/* NULL if the stream has too many. */
struct reading *cohort_new(struct readings *readings, struct slice name, uint64_t offset);
/* Each returns the note that must be safe for the change to last. */
uint64_t cohort_rewind(struct reading *group, uint64_t offset);
uint64_t cohort_delete(struct reading *group);

/* False until a mark that covers the offset is safe. */
bool cohort_may_deliver(struct reading *group, uint64_t offset);
/* Returns whether the message may have been delivered before. */
bool cohort_deliver(struct reading *group, struct attachment *to, uint64_t offset);
/* The group has no more need of these offsets. */
void cohort_finish(struct reading *group, struct range offsets);
/* Its last member has left. */
void cohort_rest(struct reading *group);

/* These take the ids of deliveries. */
/* Holds those that are ready. While the notes are being read, it only remembers the claim. */
void cohorts_claim(struct attachment *by, struct range ids);
void cohorts_settle(struct readings *readings, struct range ids, enum settlement settlement);

/* readings_petitions.c */
/* For a new taker. It is answered unless it has been accepted before. */
void petition_consume(struct taker *taker, const struct restoration *restoration);
/* For OP_REWIND and OP_FORGET. */
void petition_steer(struct attachment *from, const struct op *op);
/* The taker is about to be freed, or the attachment reset. */
void petition_withdraw(struct taker *taker);
void petitions_drop(struct attachment *from);
/* Runs callbacks. */
void petitions_work(struct readings *readings);

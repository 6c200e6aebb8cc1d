/* A stream's messages, on its master: their offsets and times, which of them readers may see, and their retention.
 *
 * A stream is a backlog with two lanes. One holds the messages, as entries whose `deadline_ms` is the time at which
 * they were added. The other holds *notes*: small named values, which are mirrored and stored as any entry is.
 *
 * Ids jump with each master, and offsets do not. The note without a name lists where each *run* of consecutive ids
 * starts. A copy that may take over holds a prefix of its master's messages, so a new master goes on from the offset
 * after its last. A message is *visible* once it is as safe as a confirmed one, and from then on keeps its offset.
 *
 * No function here runs a callback, unless it is given one. After ENTRY_LOADING, the queue's work is called again. */
#pragma once
#include "broker/queue/stream_arguments.h"
#include "cluster/entry.h"

struct history;
struct queue;

enum { HISTORY_NOTE_LANE, HISTORY_MESSAGE_LANE };

/* Unless it is fresh, it must be loaded before any other use. */
struct history *history_new(struct queue *queue, bool fresh);
void history_free(struct history *history);

/* Reports each named note, oldest first, and so perhaps several of one name. False if it must be called again. */
typedef void history_note_reader(void *owner, uint64_t id, struct slice name, struct slice value);
bool history_load(struct history *history, history_note_reader *on_note, void *owner);

/* Completes an entry that is about to be added as the next message. Its id stays zero if there is none left. */
void history_admit(struct history *history, struct entry *entry);

/* Adds a note, and returns its id. Zero if there is none left. */
uint64_t history_note(struct history *history, struct slice name, struct slice value);
/* Removes a note, if `old` is not zero, once its successor is safe. A note may be its own successor. */
void history_supersede(struct history *history, uint64_t old, uint64_t successor);
/* True if the note, and all that was added before it, is safe. Zero stands for all that an earlier master left. */
bool history_safe(const struct history *history, uint64_t note);

/* Takes in what the disk and the slaves have done. True if more has become safe. */
bool history_advance(struct history *history);
/* Removes the messages that are too old or too many, but never the newest visible one. */
void history_retain(struct history *history);
void history_rules_changed(struct history *history);

/* The first offset at or after `offset` that has a message, or else the next to be given out. */
uint64_t history_next(const struct history *history, uint64_t offset);
/* Offsets below this one are visible. */
uint64_t history_visible(const struct history *history);
/* Of the messages, visible or not. */
uint64_t history_count(const struct history *history);

/* As backlog_read, for a visible offset. */
MUST_USE enum entry_read history_read(struct history *history, uint64_t offset, struct entry *out);

uint64_t history_id(const struct history *history, uint64_t offset);
/* The id must be that of a message. */
uint64_t history_offset(const struct history *history, uint64_t id);
/* True if the live entry is a visible message. */
bool history_shows(const struct history *history, uint64_t id);

/* A search for the first message that was added at or after a time. */
struct seek {
    uint64_t time_ms;
    uint64_t low, high; /* The offset is between these. */
    uint64_t stride;    /* How far ahead of `low` it looks at most. */
};

/* A place outside the visible messages becomes the nearest end. */
struct seek history_seek(const struct history *history, struct start start);
/* True once seek->low is the offset. False while an index is being read. */
bool history_find(struct history *history, struct seek *seek);

/* A queue on the node where its master is: what the node and its handles call. master_state.h is the inside.
 *
 * Each node that uses the queue has one *attachment* to it, which owns that node's consumers and deliveries, and lasts
 * as long as the node's session. */
#pragma once
#include "broker/queue/state.h"

/* Unless it is fresh, the queue serves nobody until it has been through a roll call. */
struct queue *queue_new(struct handle *handle, bool fresh);
/* Leaves every entry ready. With `stopping`, those that were held are counted as delivered. */
void queue_free(struct queue *queue, bool stopping);
/* Ends the roll call of the queue that has this link. */
void queue_open(struct list *roll_call_link);

/* For the log and the counters. Call the first before the handle reviews a new master, and the second at each row. */
void queue_report_lead(struct queue *queue);
void queue_report_slaves(struct queue *queue);

/* None of these five runs a callback. */
void queue_rules_changed(struct queue *queue);
void queue_members_changed(struct queue *queue);
void queue_link_lost(struct queue *queue, uint64_t node);
/* Slaves have acknowledged more, or a read has finished. */
void queue_progressed(struct queue *queue);
/* OUTCOME_PENDING means that an event will tell. */
enum outcome queue_publish(struct attachment *from, uint64_t number, struct blob *message, uint8_t flags);

/* Each is false if the frame is malformed. */
MUST_USE bool queue_attach(struct queue *queue, uint64_t node, uint32_t token, struct cursor *c);
MUST_USE bool queue_receive(struct queue *queue, uint64_t node, uint32_t token, uint8_t kind, struct cursor *c);
/* Runs no callback for OP_SETTLE. */
void attachment_apply(struct attachment *from, const struct op *op);

/* Lets attachments go on after a link has drained, and drops those that have been out of reach for too long. */
void attachments_drained(struct queues *queues);
void attachments_sweep(struct queues *queues);
/* Frees what is left of dead letters, for the end of the broker. */
void letters_discard(struct queues *queues);

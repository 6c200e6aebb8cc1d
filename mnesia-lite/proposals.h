/* This process's transactions, from mnesia_submit until their callers have been told. state.h describes batches. */
#pragma once
#include "mnesia-lite/raft.h"
#include "mnesia-lite/state.h"

struct proposals {
    struct raft *raft;
    uint64_t incarnation, timeout_ms;
    uint64_t last_number;
    struct list batches; /* Not yet applied, oldest first. */
    struct list *unsent; /* The first of them that the present leader has not been given. */
    uint64_t sent_to, sent_in_term, progress_ms;
    struct list settling; /* Calls that wait for the other members. */
    struct list finished;
};

void proposals_init(struct proposals *proposals, struct raft *raft, uint64_t incarnation, uint64_t timeout_ms);
/* Open calls become idle. */
void proposals_deinit(struct proposals *proposals);

/* As mnesia_submit. */
void proposals_add(struct proposals *proposals, struct mnesia_txn *txn, enum mnesia_wait wait,
                   struct mnesia_call *call);
/* Gives up on what is overdue, and proposes what the leader may lack. */
void proposals_send(struct proposals *proposals);

/* Notes the outcome of the transaction at this position in one of our batches, which is being applied. */
void proposals_outcome(struct proposals *proposals, uint64_t number, size_t position, bool succeeded);
/* Our batches up to this number have been applied. An outcome that was not noted came in a snapshot, and is unknown. */
void proposals_applied(struct proposals *proposals, uint64_t number);
void proposals_give_up(struct proposals *proposals);

/* Runs the `done` of each call that has ended. */
void proposals_complete(struct proposals *proposals);
uint64_t proposals_deadline_ms(const struct proposals *proposals);

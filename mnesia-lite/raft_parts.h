/* What the files of the Raft core offer each other. */
#pragma once
#include "mnesia-lite/raft.h"

/* raft.c */
uint64_t raft_random(struct raft *raft);
/* Fills in who is speaking. Dropped if the link is down. */
void raft_send(struct raft *raft, uint64_t node, struct raft_message message);
/* Becomes a follower that knows no leader, in this term or a later one. */
void raft_step_down(struct raft *raft, uint64_t term);
/* The log is blank, or from an earlier era than the term. */
bool raft_log_outdated(const struct raft *raft);
void raft_append_roster(struct raft *raft, const struct roster *roster);

/* election.c */
/* The leader has just been heard from. */
void election_postpone(struct raft *raft);
/* There is reason to think that no leader exists, other than perhaps `lost`. */
void election_hasten(struct raft *raft, uint64_t lost);
bool election_may_stand(const struct raft *raft);
void election_stand(struct raft *raft);
void election_on_request(struct raft *raft, uint64_t node, const struct raft_message *request);
void election_on_reply(struct raft *raft, uint64_t node, const struct raft_message *reply);
void election_flush(struct raft *raft);

/* follower.c. False if the message contradicts what is committed, or is a broken snapshot. */
bool follower_on_append(struct raft *raft, uint64_t node, const struct raft_message *append);
bool follower_on_snapshot(struct raft *raft, uint64_t node, const struct raft_message *piece);
void follower_flush(struct raft *raft);

/* leader.c */
void leader_begin(struct raft *raft);
void leader_end(struct raft *raft);
void leader_on_link(struct raft *raft, uint64_t node);
/* False if it acknowledges what was never sent. */
bool leader_on_ack(struct raft *raft, uint64_t node, const struct raft_message *ack);
void leader_count_commits(struct raft *raft);
/* The greatest value of a peer's field that a majority of the voters has reached. `own` is this node's. */
uint64_t leader_majority_value(const struct raft *raft, size_t field_offset, uint64_t own);
bool leader_in_touch(const struct raft *raft, const struct raft_peer *peer);
void leader_flush(struct raft *raft);
uint64_t leader_deadline_ms(const struct raft *raft);

/* lease.c */
void lease_on_ack(struct raft *raft, struct raft_peer *peer);
/* Renews the leader's own lease, and advances the settled index. */
void lease_lead(struct raft *raft);
void lease_grant(struct raft *raft, struct raft_peer *peer, struct raft_message *append);
void lease_on_offer(struct raft *raft, const struct raft_message *append);
void lease_take_offer(struct raft *raft);
bool lease_keeping_up(const struct raft *raft, const struct raft_peer *peer);

/* steering.c. Takes one step towards the plan, if one is due and safe. */
void steering_step(struct raft *raft);

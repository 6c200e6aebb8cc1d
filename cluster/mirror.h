/* What a master tells its group as it changes its own copy, and what it must wait for in return.
 *
 * Changes go to each slave in one ordered stream. Those of one pass share a *position*, which slaves acknowledge
 * twice: when they hold them, and when they have synced them. With no slaves, every call here is a few instructions.
 *
 * No function here runs a callback. */
#pragma once
#include "cluster/group.h"
#include "cluster/mirror_origins.h"

bool mirror_has_slaves(const struct group *group);

/* The next id of a lane. Zero if the block is used up, which takes billions of messages without a majority. */
uint64_t mirror_next_id(struct group *group, uint8_t lane);

void mirror_add(struct group *group, const struct entry *entry, struct origin origin);
void mirror_remove(struct group *group, uint64_t first, uint64_t last);
void mirror_count_delivery(struct group *group, uint64_t first, uint64_t last);
/* Records a request that added no entry. `verdict` is zero, or the owner's reason for a refusal. */
void mirror_note(struct group *group, struct origin origin, uint8_t verdict);

/* True if the request was recorded before, by this master or an earlier one. */
bool mirror_repeats(const struct group *group, struct origin origin, uint8_t *verdict);
/* True if requests may have been forgotten, so that one that is sent again may repeat all the same. */
bool mirror_forgetful(const struct group *group);

/* The position of all changes so far. Zero, which is always reached, if there is nobody to wait for. */
uint64_t mirror_position(struct group *group);
bool mirror_reached(const struct group *group, uint64_t position, bool synced);

/* True if the entry may be delivered now: every synchronised slave holds it, and a mark that covers it. Otherwise
 * on_progress follows. Keeps the mark up to `ahead` entries in front. */
bool mirror_may_deliver(struct group *group, uint64_t id, uint32_t ahead);
/* Records a delivery. True if another master may have delivered the entry too. */
bool mirror_deliver(struct group *group, uint64_t id);
/* True if an earlier master, or an earlier life of this one, added the entry. */
bool mirror_inherited(const struct group *group, uint64_t id);
/* True while this master has slaves and no lease, so that a successor may be delivering too. */
bool mirror_may_be_replaced(const struct group *group);
/* Pulls the marks back to what was delivered, when nobody consumes any more. */
void mirror_retract_marks(struct group *group);

/* One fact that passes from master to master: whether the group has ever had a consumer. */
bool mirror_used(const struct group *group);
void mirror_set_used(struct group *group);

/* The records that say what backlogs hold. A batch has those of its changes, and a checkpoint has enough of the same
 * kinds to rebuild everything. docs/formats/store.md gives their layout. */
#pragma once
#include "broker/store/state.h"

void records_destroy(struct records *records, struct backlog *backlog);
void records_damage(struct records *records, struct backlog *backlog);
void records_loss(struct records *records, bool loss);
void records_count(struct records *records, struct backlog *backlog, uint64_t first, uint64_t last);
void records_remove(struct records *records, struct backlog *backlog, const struct ranges *ids);
/* Dates the entries that later slots of these records add. Only the first call writes. */
void records_time(struct records *records, uint64_t wall_ms);
/* The backlog's marks of arrival. They follow its slots. */
void records_arrivals(struct records *records, struct backlog *backlog);
/* Adds or replaces these resident slots, which have places. Writes nothing if there are none. */
void records_slots(struct records *records, const struct page *page, const struct bits *ids);
/* Replaces the whole page by the logged ids of this index. Writes nothing if there are none. */
void records_index(struct records *records, const struct page *page, const struct index *index);

/* Carries out records, as recovery does. False if they are malformed, having carried out those before the fault. */
MUST_USE bool records_apply(struct store *store, struct slice bytes);

/* The form of slots in a record, and the whole of an index's body. */
void slots_encode(const struct page *page, const struct bits *ids, struct buf *out);
/* Sets out[at] for each member of *ids. Fails the cursor on bad input. */
void slots_decode(struct cursor *c, struct bits *ids, struct slot out[PAGE_IDS]);

/* A disk replica's SQLite file. docs/formats/tables.md gives the schema. Calls block, and must not overlap. */
#pragma once
#include "mnesia-lite/engine.h"

struct disk;

/* Touches nothing. The first write creates the file. */
struct disk *disk_new(const char *path);
void disk_free(struct disk *disk);

/* Fills a blank engine, which stays blank if nothing is stored. A file that is refused is left as it was. */
MUST_USE bool disk_load(struct disk *disk, struct mnesia *db, struct error *error);
/* One transaction, synced before it returns. It may be tried again after a failure. Safe off the loop's thread. */
MUST_USE bool disk_write(struct disk *disk, const struct engine_write *write, struct error *error);
/* Succeeds if there is no file. */
MUST_USE bool disk_remove(struct disk *disk, struct error *error);

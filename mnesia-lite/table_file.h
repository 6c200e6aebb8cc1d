/* A disk replica's SQLite file. docs/formats/tables.md gives the schema. Calls block, and must not overlap. */
#pragma once
#include "mnesia-lite/engine.h"

struct table_file;

/* Touches nothing. The first write creates the file. */
struct table_file *table_file_new(const char *path);
void table_file_free(struct table_file *file);

/* Fills a blank engine, which stays blank if nothing is stored. A file that is refused is left as it was. */
MUST_USE bool table_file_load(struct table_file *file, struct mnesia *db, struct error *error);
/* One transaction, synced before it returns. It may be tried again after a failure. Safe off the loop's thread. */
MUST_USE bool table_file_write(struct table_file *file, const struct engine_write *write, struct error *error);
/* Succeeds if there is no file. */
MUST_USE bool table_file_remove(struct table_file *file, struct error *error);

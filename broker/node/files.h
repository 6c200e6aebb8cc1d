/* The files and directories that the programs handle themselves. Each error names the path and the cause. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

#include <jansson.h>

/* Appends the whole file, which may be a pipe. */
MUST_USE bool files_read(const char *path, size_t max_bytes, struct buf *out, struct error *error);
struct slice files_without_bom(struct slice text);
/* A new reference to the file's JSON object, or NULL. */
json_t *files_read_json(const char *path, struct error *error);

/* Appends the path of something in the user's home directory. */
MUST_USE bool files_in_home(const char *name, struct buf *out, struct error *error);

/* Creates the directory and its parents, and locks it until the returned descriptor is closed. -1 on failure. */
int files_lock_directory(const char *path, struct error *error);

/* Removes a directory and all in it, durably. One that is missing counts as removed. */
MUST_USE bool files_remove_directory(const char *path, struct error *error);

/* The files and directories that the programs handle themselves. Each error names the path and the cause. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

/* Appends the whole file, which may be a pipe, or "-" for standard input. */
MUST_USE bool files_read(const char *path, size_t max_bytes, struct buf *out, struct error *error);
struct slice files_without_bom(struct slice text);

bool files_is_folder(const char *path);
/* Visits the folder's entries whose names have this ending, in the order of their names, until a visit fails.
 * Leaves out those that start with a dot. */
typedef bool files_visitor(void *owner, const char *path, struct error *error);
MUST_USE bool files_each(const char *folder, const char *ending, files_visitor *visit, void *owner,
                         struct error *error);

/* Appends the path of something in the user's home directory. */
MUST_USE bool files_in_home(const char *name, struct buf *out, struct error *error);

/* Creates the directory and its parents, and locks it until the returned descriptor is closed. -1 on failure. */
int files_lock_directory(const char *path, struct error *error);

/* True if the directory exists and has a regular file directly in it. */
bool files_any_in(const char *directory);

/* Each is durable, and succeeds if there is nothing to do. */
/* An existing file keeps its contents. */
MUST_USE bool files_create(const char *path, struct error *error);
MUST_USE bool files_remove(const char *path, struct error *error);
/* Keeps the directory itself, which may be a link or a mount point. */
MUST_USE bool files_empty_directory(const char *path, struct error *error);

/* Reading definitions from files. Their items are the packed rows of packed.h. */
#pragma once
#include "common/error.h"
#include "common/slice.h"

#include <jansson.h>

/* A new reference to a JSON object or array, or NULL. `name` is for the error. */
json_t *definition_files_parse(const char *name, struct slice text, struct error *error);

/* A new reference to the definitions in a file, or NULL. For a folder, those of its *.json files joined in the order of
 * their names, so that they import as one whole. A later file's item replaces an earlier one of the same name. */
json_t *definition_files_read(const char *path, struct error *error);

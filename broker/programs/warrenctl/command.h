/* warrenctl's command line, read by the catalog. */
#pragma once
#include "broker/programs/warrenctl/catalog.h"
#include "broker/programs/warrenctl/options.h"

struct command {
    const char *node, *cookie_file; /* NULL unless given. */
    enum format format;
    bool quiet, no_headers, timed;
    uint64_t timeout_ms;               /* If `timed`. Zero means none. */
    const struct operation *operation; /* NULL only if the line was refused before it named one. */
    json_t *arguments;
    json_t *columns; /* From gaps_remove. */
};

/* The words end with NULL. May read a password or a file. The caller releases `arguments` and `columns` either way. */
MUST_USE bool command_read(const char *const *words, struct command *out, struct error *error);

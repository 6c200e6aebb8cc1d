/* warrenctl's command line, read by the table of operations. */
#pragma once
#include "broker/admin/operation.h"

struct command {
    const char *node, *cookie_file; /* NULL unless given. */
    bool json, quiet, no_headers, help, version;
    bool timed;
    uint64_t timeout_ms;               /* If `timed`. Zero means none. */
    const struct operation *operation; /* NULL if there is none, which only `help` and `version` allow. */
    json_t *arguments;
};

/* The words end with NULL. May read a password or a file. The caller releases `arguments` either way. */
MUST_USE bool command_read(const char *const *words, struct command *out, struct error *error);

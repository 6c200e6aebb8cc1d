/* The options that every command of warrenctl takes. */
#pragma once
#include "common/slice.h"

enum option_id {
    OPTION_NODE,
    OPTION_COOKIE_FILE,
    OPTION_VHOST,
    OPTION_TIMEOUT,
    OPTION_FORMATTER,
    OPTION_QUIET,
    OPTION_NO_HEADERS,
    OPTION_SILENT,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_HEADERS,
    OPTION_LONG_NAMES,
    OPTION_ERLANG_COOKIE,
    OPTIONS,
};

struct option {
    const char *name, *letter; /* With their dashes. There may be no letter. */
    const char *operand;       /* NULL if it takes no value. */
    const char *help;          /* NULL for one that is only there for rabbitmqctl's users. */
};

extern const struct option options[OPTIONS];

/* By its name or its letter. OPTIONS if there is none. */
enum option_id option_find(struct slice name);

enum format { FORMAT_TABS, FORMAT_ALIGNED, FORMAT_CSV, FORMAT_JSON, FORMATS };

extern const char *const format_names[FORMATS];

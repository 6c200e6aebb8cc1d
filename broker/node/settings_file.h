/* Settings in rabbitmq.conf's form: `key = value` lines, "#" comments, quoted values and $(VARIABLE). */
#pragma once
#include "broker/node/settings.h"

enum { SETTINGS_MAX_FILE_BYTES = 1 << 20 };

/* Stops at the first fault, which *error gives as "NAME:LINE: cause". Earlier lines stay set. */
MUST_USE bool settings_parse(struct settings *settings, const char *name, struct slice text, struct error *error);
/* For a folder, reads its *.conf files in the order of their names. */
MUST_USE bool settings_read_file(struct settings *settings, const char *path, struct error *error);

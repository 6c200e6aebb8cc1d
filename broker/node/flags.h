/* warren's command line, and the order of the sources of settings: a flag beats the environment, which beats the file.
 */
#pragma once
#include "broker/node/settings.h"

enum flags_action { FLAGS_RUN, FLAGS_CHECK, FLAGS_EXAMPLE, FLAGS_HELP, FLAGS_VERSION };

/* Both lists end with NULL, and the words do not include the program's name. For the first two actions, it fills the
 * settings from all three sources and completes them. */
MUST_USE bool flags_read(const char *const *words, const char *const *environment, struct settings *settings,
                         enum flags_action *action, struct error *error);

void flags_print_help(struct buf *out);

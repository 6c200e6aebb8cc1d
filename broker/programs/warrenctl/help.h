/* What warrenctl says about its own commands. The manual page and the shells' completion are made from this. */
#pragma once
#include "broker/programs/warrenctl/catalog.h"

/* In both, NULL stands for warrenctl as a whole. */
void help_put_usage(const struct operation *command, struct buf *out);
void help_put_page(const struct operation *command, struct buf *out);

/* Appends a line for each thing that the last of the words, an array of texts, could be the start of. */
void help_put_completions(const json_t *words, struct buf *out);

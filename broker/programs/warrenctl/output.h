/* What warrenctl prints. */
#pragma once
#include "broker/programs/warrenctl/command.h"

/* The list of commands, or the page of one. */
void output_help(const struct operation *operation, struct buf *out);
void output_usage(const struct operation *operation, struct buf *out);

void output_banner(const struct command *command, struct buf *out);
/* `result` may be NULL. */
void output_result(const struct command *command, json_t *result, struct buf *out);

/* What warrenctl prints for a command. */
#pragma once
#include "broker/programs/warrenctl/command.h"

void output_banner(const struct command *command, struct buf *out);
/* `result` may be NULL. */
void output_result(const struct command *command, json_t *result, struct buf *out);
